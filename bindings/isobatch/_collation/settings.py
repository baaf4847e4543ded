"""The arguments that all loaders and collaters share."""

import difflib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from isobatch import _arguments
from isobatch._collation.layout import Layout
from isobatch._field import Fields, checked_fields
from isobatch._notices import Notices


@dataclass(frozen=True, slots=True)
class Settings:
    follow_batch: frozenset[str]
    exclude: frozenset[str]
    fields: Fields
    notices: Notices

    @classmethod
    def of(
        cls,
        follow_batch: Iterable[str] | None = None,
        exclude_keys: Iterable[str] | None = None,
        fields: Fields | None = None,
    ) -> "Settings":
        return cls(
            _arguments.keys("follow_batch", follow_batch),
            _arguments.keys("exclude_keys", exclude_keys),
            checked_fields(fields),
            Notices(),
        )

    def report(self, layouts: Sequence[Layout]) -> None:
        """Warns of what the layouts noticed, and of arguments that name no key of theirs."""
        specs = [spec for layout in layouts for spec in layout.structure.fields]
        for layout in layouts:
            self.notices.give_all(layout.notices)
        self.report_unknown({(s.store, name) for s in specs for name in (s.name, s.path[0])})

    def report_unknown(self, typed: set[tuple[Any, Any]]) -> None:
        """`typed` has the type and the name of each key that there is."""
        names = {name for _, name in typed}
        for argument, keys in (("follow_batch", self.follow_batch), ("fields", self.fields)):
            for key in keys:
                if key in names or key in typed or key in self.exclude:
                    continue
                close = difflib.get_close_matches(str(key), names, n=1)
                hint = f"Did you mean '{close[0]}'?" if close else f"They have {sorted(names)}"
                text = f"{argument} names {key!r}, but the graphs have no such key. {hint}"
                self.notices.give(f"{argument} {key}", text)
