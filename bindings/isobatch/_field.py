from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, get_args

from isobatch import _arguments

Level: TypeAlias = Literal["node", "edge", "graph", "own"]


@dataclass(frozen=True, kw_only=True)
class Field:
    """Overrides what a loader infers about one key: `fields={"w": Field(level="edge")}`.

    Args:
        level: What the field has a row for: each `"node"`, each `"edge"`, the `"graph"` (the same
            number of rows in all graphs), or a length of its `"own"`.
        fill: The value of its padding.
        offset: Whether it holds node indices, which a batch checks and offsets. The default
            follows PyG's `__inc__`.
    """

    level: Level | None = None
    fill: float | None = None
    offset: bool | None = None

    def __post_init__(self) -> None:
        if self.level is not None and self.level not in get_args(Level):
            raise ValueError(f"level must be one of {get_args(Level)}, not {self.level!r}")
        if self.fill is not None:
            object.__setattr__(self, "fill", _arguments.pad_value("fill", self.fill))
        if self.offset is not None and not isinstance(self.offset, bool):
            raise TypeError(f"offset must be True, False or None, not {self.offset!r}")


Fields: TypeAlias = Mapping[Any, Field]
"""By key, or by (node or edge type, key) for one type of a heterogeneous graph."""


def checked_fields(fields: Fields | None) -> dict[Any, Field]:
    if fields is None:
        return {}
    if not isinstance(fields, Mapping):
        raise TypeError(f"fields must be a dict from keys to isobatch.Field, not {fields!r}")
    for key, field in fields.items():
        if not isinstance(field, Field):
            raise TypeError(f"fields[{key!r}] must be an isobatch.Field, not {field!r}")
    return dict(fields)
