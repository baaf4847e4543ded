"""Draws a dataset's sizes, and how each strategy fills its batches."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter, PercentFormatter

from isobatch._base.text import printable
from isobatch._cli.report import DIMENSIONS, Report
from isobatch._cli.sources import SizedData

_COLOURS = {"nodes": "#2166ac", "edges": "#e08214", "graphs": "#8c96a0"}
_INK = "#333333"
_BINS = 48
_STYLE: Any = {
    "axes.edgecolor": "#999999",
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 11,
    "axes.titleweight": "bold",
    "figure.constrained_layout.h_pad": 0.1,
    "figure.constrained_layout.w_pad": 0.15,
    "font.size": 9.5,
    "text.color": _INK,
    "text.parse_math": False,
    "text.usetex": False,
}


def _draw_sizes(axes: Any, name: str, values: Any, figures: dict[str, float]) -> None:
    low, high = int(values.min()), int(values.max())
    long_tail = high > 8 * max(figures["median"], 1)
    # Bins end between possible sizes: edges, for one, often come in pairs.
    step = max(int(np.gcd.reduce(values)), 1)
    first, last = max(low // step, int(long_tail)), high // step + 1
    width = -(-(last - first) // _BINS)
    spaced = (
        np.geomspace(first, last, _BINS) if long_tail else np.arange(first, last + width, width)
    )
    bounds = (np.unique(np.round(spaced)) - 0.5) * step
    counts, _ = np.histogram(np.maximum(values, first * step), bounds)
    # Rounding makes bins uneven on a log scale, so heights are graphs per unit of the axis.
    heights = counts / np.diff(np.log(bounds) if long_tail else bounds)
    axes.stairs(heights / heights.max(), bounds, fill=True, color=_COLOURS[name], alpha=0.85)
    if long_tail:
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 3) if high < 1e4 * first else (1,)))
        axes.xaxis.set_minor_formatter(NullFormatter())
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}"))
    for label, value, top in (("mean", figures["mean"], 1.2), ("largest", high, 1.08)):
        position = max(value, bounds[0])
        axes.vlines(position, 0, top, color=_INK, linewidth=0.8, linestyle="--")
        axes.text(position, top, f"{label} {value:,.0f}", ha="center", va="bottom")
    title = f"{name.capitalize()} in a graph{' (log scale)' * long_tail}"
    axes.set(ylim=(0, 1.36), yticks=[], title=title)
    axes.margins(x=0.08)
    axes.spines["left"].set_visible(False)


def _draw_fill(axes: Any, strategies: dict[str, Any]) -> None:
    labels = []
    for row, (strategy, result) in enumerate(strategies.items()):
        for offset, (name, share) in enumerate(result["fill"].items(), -1):
            y = row + 0.26 * offset
            axes.barh(y, 1, 0.23, color="#eceff1")
            axes.barh(y, share, 0.23, color=_COLOURS[name])
            axes.text(1.012, y, f"{share:.1%} of {result[f'num_{name}']:,} {name}", va="center")
        labels.append(f"{strategy}\n{result['batches']:,} batch{'es' * (result['batches'] > 1)}")
    axes.set_yticks(range(len(labels)), labels)
    axes.tick_params(axis="y", length=0)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.set(xlim=(0, 1), title="Slots of a batch that hold real data")
    axes.invert_yaxis()
    axes.spines["left"].set_visible(False)


def draw(source: SizedData, report: Report, path: Path) -> None:
    with rc_context(_STYLE):
        figure = Figure(figsize=(11.5, 5.2), dpi=130, layout="constrained")
        formats = figure.canvas.get_supported_filetypes()
        if path.suffix[1:].lower() not in formats.keys() - {"pgf"}:
            raise ValueError(
                f"{path}: a plot's name must end in a format, such as .png, .svg or .pdf"
            )
        panels = figure.subplot_mosaic(
            [[name, "fill"] for name in DIMENSIONS], gridspec_kw={"wspace": 0.06}
        )
        for name, values in zip(DIMENSIONS, source.sizes.T, strict=True):
            _draw_sizes(panels[name], name, values, report["sizes"][name])
        _draw_fill(panels["fill"], report["strategies"])
        title = f"{report['data']}: {report['num_graphs']:,} graphs"
        figure.suptitle(printable(title), x=0.013, ha="left", fontsize=13, fontweight="bold")
        figure.savefig(path)
