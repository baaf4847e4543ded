"""Draws a profile."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import StrMethodFormatter

from isobatch.ipu._profile import Profile

_COLOURS = {"compute": "#2166ac", "exchange": "#e08214", "sync": "#8c96a0"}
_KIB = 1024


def _draw_memory(axes: Any, profile: Profile) -> None:
    axes.stairs(np.array(profile.tile_bytes) / _KIB, fill=True, color=_COLOURS["compute"])
    limit = profile.bytes_per_tile / _KIB
    # A limit that is far away would flatten the tiles.
    if profile.max_tile_bytes > profile.bytes_per_tile / 4:
        axes.axhline(limit, color="#b2182b", linestyle="--", linewidth=1)
    title = f"Peak memory by tile: at most {profile.max_tile_bytes / _KIB:,.0f} of {limit:,.0f} KiB"
    axes.set_title(title, loc="left")
    axes.set(xlabel="Tile", ylabel="KiB")


def _draw_cycles(axes: Any, profile: Profile) -> None:
    below = np.zeros(len(profile.steps))
    for kind in ("sync", "exchange", "compute") if profile.steps else ():
        above = below + [getattr(step, f"{kind}_cycles") for step in profile.steps]
        axes.stairs(above, baseline=below, fill=True, color=_COLOURS[kind], label=kind)
        below = above
    backward = [i for i, step in enumerate(profile.steps) if step.is_backward]
    if backward:
        axes.axvspan(
            backward[0], backward[-1] + 1, color="#f0f0f0", zorder=0, label="backward pass"
        )
    if profile.steps:
        axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=4, frameon=False, borderpad=0)
    axes.set_title(f"Estimated cycles by step: {profile.cycles:,} in all", loc="left")
    axes.set(xlabel="Step", ylabel="Cycles")
    axes.yaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))


def draw(profile: Profile) -> Figure:
    figure = Figure(figsize=(10, 5.5), layout="constrained")
    for axes, draw_on in zip(figure.subplots(2), (_draw_memory, _draw_cycles), strict=True):
        draw_on(axes, profile)
        axes.margins(x=0)
        axes.spines[["top", "right"]].set_visible(False)
    return figure
