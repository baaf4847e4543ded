"""What a user can say about one key of the graphs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, get_args

from isobatch._base import checks
from isobatch._moved import keeps_stored_path

Level: TypeAlias = Literal["node", "edge", "graph", "own"]


@keeps_stored_path
@dataclass(frozen=True, kw_only=True)
class Field:
    """Overrides what a loader infers about one key: `fields={"w": Field(level="edge")}`.

    Args:
        level: What the field has a row for: each `"node"`, each `"edge"`, the `"graph"` (the same
            number of rows in all graphs), or a length of its `"own"`.
        fill: The value of its padding: a number, or a tensor, array or list for one whole row. At
            the graph level it may also be the value of one whole graph, such as `torch.eye(3)`.
        offset: Whether it holds node indices, which a batch checks and offsets. The default
            follows PyG's `__inc__`.
        ignore_index: A negative index that stands for no node, such as -1. It is neither checked
            nor offset, and padding holds it. It implies `offset=True`.
    """

    level: Level | None = None
    fill: Any = None
    offset: bool | None = None
    ignore_index: int | None = None

    def __post_init__(self) -> None:
        if self.level is not None and self.level not in get_args(Level):
            raise ValueError(f"level must be one of {get_args(Level)}, not {self.level!r}")
        if self.fill is not None:
            object.__setattr__(self, "fill", checks.fill("fill", self.fill))
        if self.offset is not None and not isinstance(self.offset, bool):
            raise TypeError(f"offset must be True, False or None, not {self.offset!r}")
        if self.ignore_index is None:
            return
        ignored = checks.count("ignore_index", self.ignore_index, -(2**63))
        if ignored >= 0:
            raise ValueError(f"ignore_index must be negative, since {ignored} could name a node")
        if self.offset is False or self.fill not in (None, ignored):
            raise ValueError(
                "a field with an ignore_index is offset, and padded with that index. Leave out "
                "offset and fill"
            )
        for name, value in (("ignore_index", ignored), ("offset", True), ("fill", None)):
            object.__setattr__(self, name, value)


Fields: TypeAlias = Mapping[Any, Field]
"""By key, or by (node or edge type, key) for one type of a heterogeneous graph."""


_NO_OVERRIDE = Field()


def field_for(fields: Fields, store: Any, *names: str) -> Field:
    """The override of a key that has these names, of which the first counts most."""
    keys = (key for name in names for key in ((store, name), name))
    return next((fields[key] for key in keys if key in fields), _NO_OVERRIDE)


def checked_fields(fields: Fields | None) -> dict[Any, Field]:
    if fields is None:
        return {}
    if not isinstance(fields, Mapping):
        raise TypeError(f"fields must be a dict from keys to isobatch.Field, not {fields!r}")
    for key, field in fields.items():
        if not isinstance(field, Field):
            raise TypeError(f"fields[{key!r}] must be an isobatch.Field, not {field!r}")
    return dict(fields)
