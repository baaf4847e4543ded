"""The arguments that all loaders and collaters share, and warnings for those that do nothing."""

import difflib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from isobatch._base import checks
from isobatch._base.field import Field, Fields, checked_fields
from isobatch._base.options import FixedSizeOptions
from isobatch._base.warnings import WarnOnce
from isobatch._columns.block import TENSOR_FORMS, Block
from isobatch._schema.geometry import checked_length
from isobatch._schema.layout import Layout

TypedKeys = set[tuple[Any, Any]]
"""The type and the name of each key that there is."""


@dataclass(frozen=True, slots=True)
class Settings:
    """What a loader was told about keys, and the warnings that it has given."""

    follow_batch: frozenset[str]
    exclude: frozenset[str]
    fields: Fields
    warnings: WarnOnce
    takes_fields: bool = True
    """False for a drop-in loader, which has no `fields` or `exclude_keys` to settle a doubt."""
    edge_length: float | None = None

    @classmethod
    def of(
        cls,
        follow_batch: Iterable[str] | None = None,
        exclude_keys: Iterable[str] | None = None,
        fields: Fields | None = None,
        padding_edge_length: float | None = None,
    ) -> "Settings":
        return cls(
            checks.keys("follow_batch", follow_batch),
            checks.keys("exclude_keys", exclude_keys),
            checked_fields(fields),
            WarnOnce(),
            edge_length=checked_length(padding_edge_length),
        )

    def ignore(self, argument: str, reason: str) -> None:
        self.warnings.warn(argument, f"{argument} is not used: {reason}")

    def report(
        self,
        layouts: Sequence[Layout],
        blocks: Sequence[Block],
        options: FixedSizeOptions | None = None,
    ) -> None:
        """Warns of what the layouts noticed, and of arguments that do nothing to their fields."""
        for layout in layouts:
            self.warnings.warn_all(layout.warnings)
            for spec in layout.structure.fields:
                if spec.form not in TENSOR_FORMS and layout.override(spec) not in _TRUE_OF_OBJECTS:
                    self.ignore(
                        f"the Field of '{spec.label}'",
                        "that is no dense tensor. Padding graphs take other objects from the "
                        "budget's pad_graph_defaults",
                    )
        self.report_unknown(
            keys_of(layouts), frozenset().union(*(b.left_out for b in blocks)), options
        )

    def report_unknown(
        self, typed: TypedKeys, left_out: frozenset[str], options: FixedSizeOptions | None = None
    ) -> None:
        names = {name for _, name in typed}
        arguments: dict[str, Iterable[Any]] = {
            "follow_batch": self.follow_batch,
            "fields": self.fields,
        }
        if options is not None:
            arguments["pad_graph_defaults"] = options.pad_graph_defaults
            arguments["field_budgets"] = options.field_budgets
        for argument, keys in arguments.items():
            for key in keys:
                name = key[-1] if isinstance(key, tuple) and key else key
                if key not in names and key not in typed and name not in self.exclude:
                    self._warn_of_unknown(argument, key, names)
        # A key that only later graphs have is rightly excluded, so only a likely typo is reported.
        for key in self.exclude - left_out:
            if difflib.get_close_matches(str(key), names - self.exclude, cutoff=_LIKELY_TYPO):
                self._warn_of_unknown("exclude_keys", key, names)

    def _warn_of_unknown(self, argument: str, key: Any, names: set[str]) -> None:
        self.warnings.warn(f"{argument} {key}", no_such_key(argument, key, names))


def no_such_key(argument: str, key: Any, names: set[str]) -> str:
    close = difflib.get_close_matches(str(key), names, n=1)
    hint = f"Did you mean '{close[0]}'?" if close else f"They have {sorted(names)}"
    return f"{argument} names {key!r}, but the graphs have no such key. {hint}"


_LIKELY_TYPO = 0.8
_TRUE_OF_OBJECTS = [
    Field(),
    Field(offset=False),
    Field(level="graph"),
    Field(level="graph", offset=False),
]


def keys_of(layouts: Sequence[Layout]) -> TypedKeys:
    specs = [spec for layout in layouts for spec in layout.structure.fields]
    return {(spec.store, name) for spec in specs for name in (spec.name, spec.path[0])}
