"""The simulator's estimates for a compiled model."""

import json
import os
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from isobatch.ipu._errors import OutOfMemoryError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from isobatch.ipu._trace import CallSite

_SHOWN = 5


class ProfileStep(NamedTuple):
    """One round of sync, exchange and compute. An operator may take several.

    The cycles of a step in a loop are those of all its runs.
    """

    op: str
    module: str
    is_backward: bool
    compute_cycles: int
    exchange_cycles: int
    sync_cycles: int
    max_tile_bytes: int
    """What the fullest tile holds during the step."""

    @property
    def cycles(self) -> int:
        """Those of compute, exchange and sync together."""
        return self.compute_cycles + self.exchange_cycles + self.sync_cycles


@dataclass(frozen=True)
class Profile:
    """One mini-batch on one replica, with the backward pass in training. Cycles are estimates."""

    target: str
    clock_hz: float
    bytes_per_tile: int
    cycles: int
    """On the chip, without host I/O."""
    host_cycles: int
    """For streaming arguments, random numbers, outputs and gradients."""
    max_tile_bytes: int
    fullest_tile: int
    fullest_tile_contents: tuple[tuple[str, int], ...] = field(repr=False)
    """Names and bytes, largest first."""
    tile_bytes: tuple[int, ...] = field(repr=False)
    """The most that each tile holds."""
    steps: tuple[ProfileStep, ...] = field(repr=False)
    note: str | None = None
    """Says so if the model asks for several IPUs, since these figures are for one."""

    @property
    def fits(self) -> bool:
        """Whether every tile has the memory that it needs."""
        return self.max_tile_bytes <= self.bytes_per_tile

    @property
    def seconds(self) -> float:
        """The cycles as time."""
        return self.cycles / self.clock_hz

    @property
    def cycles_by_op(self) -> dict[str, int]:
        """Costliest first."""
        return _totals((step.op, step.cycles) for step in self.steps)

    @property
    def cycles_by_module(self) -> dict[str, int]:
        """Costliest first, each without its submodules."""
        return _totals((step.module, step.cycles) for step in self.steps)

    def summary(self) -> str:
        """The main figures as text. `print(profile)` shows the same."""
        parts = _totals(
            (kind, getattr(step, f"{kind}_cycles"))
            for step in self.steps
            for kind in ("compute", "exchange", "sync")
        )
        lines = [
            f"Simulated {self.target}: {len(self.tile_bytes):,} tiles of "
            f"{self.bytes_per_tile:,} bytes",
            *([] if self.note is None else [f"Note: {self.note}"]),
            f"Estimated cycles: {self.cycles:,} ({self.seconds * 1e6:,.1f} us) in "
            f"{len(self.steps):,} steps, and {self.host_cycles:,} more for host I/O",
            *_shares(parts.items(), self.cycles),
            "Costliest operators:",
            *_shares(self.cycles_by_op.items(), self.cycles),
            "Costliest modules:",
            *_shares(self.cycles_by_module.items(), self.cycles),
            f"Fullest tile: {self.max_tile_bytes:,} bytes on tile {self.fullest_tile}, "
            f"{self.max_tile_bytes / self.bytes_per_tile:.0%} of its memory",
            *_shares(self.fullest_tile_contents, self.max_tile_bytes),
        ]
        return "\n".join(lines)

    __str__ = summary

    def plot(self, path: str | os.PathLike[str] | None = None) -> "Figure":
        """Draws the memory by tile and the cycles by step, and saves them to `path` if given."""
        from isobatch.ipu._plot import draw

        figure = draw(self)
        if path is not None:
            figure.savefig(path, dpi=150)
        return figure


def _totals(amounts: Iterable[tuple[str, int]]) -> dict[str, int]:
    totals: Counter[str] = Counter()
    for name, amount in amounts:
        totals[name] += amount
    return dict(totals.most_common())


def _shares(amounts: Iterable[tuple[str, int]], total: int) -> list[str]:
    return [f"{n:>14,} {n / max(total, 1):>4.0%}  {name}" for name, n in list(amounts)[:_SHOWN]]


def read_profile(text: str, sites: Mapping[str, "CallSite"], note: str | None) -> Profile:
    found = json.loads(text)

    def step_of(step: dict[str, Any]) -> ProfileStep:
        site = sites.get(step["name"].partition("/")[0], ("outputs", "the model", False))
        cycles = [step["executions"] * step["cycles"][x] for x in ("compute", "exchange", "sync")]
        return ProfileStep._make([*site, *cycles, step["max_tile_bytes"]])

    return Profile(
        target=found["target"]["name"],
        clock_hz=found["target"]["clock_hz"],
        bytes_per_tile=found["target"]["bytes_per_tile"],
        cycles=found["cycles"]["on_chip"],
        host_cycles=found["cycles"]["host"],
        max_tile_bytes=found["max_tile_bytes"],
        fullest_tile=found["fullest_tile"],
        fullest_tile_contents=tuple(
            (x["name"], x["bytes"]) for x in found["fullest_tile_contents"]
        ),
        tile_bytes=tuple(found["tile_bytes"]),
        steps=tuple(
            step_of(step) for step in found["steps"] if step["kind"] in ("compute", "copy")
        ),
        note=note,
    )


def check_fits(profile: Profile, subject: str = "the model") -> None:
    if profile.fits:
        return
    largest = "\n".join(_shares(profile.fullest_tile_contents, profile.max_tile_bytes))
    error = OutOfMemoryError(
        f"{subject} does not fit: tile {profile.fullest_tile} needs {profile.max_tile_bytes:,} "
        f"bytes, but has {profile.bytes_per_tile:,}. The largest tensors on it are:\n{largest}"
    )
    error.profile = profile
    raise error
