"""Draws the manual's pictures: the ratios of docs/benchmarks.md, and a padded batch."""

import re
from pathlib import Path

import torch
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from torch_geometric.data import Data

from isobatch import FixedSizeCollater, FixedSizeOptions

DOCS = Path(__file__).parents[1] / "docs"
BLUE, ORANGE, GREY = "#2166ac", "#e08214", "#d9dde1"
HEADLINES = {
    "Training epoch, GIN": "GIN |",
    "Training epoch, GCN": "GCN |",
    "Training epoch, GAT": "GAT, 4 heads |",
    "Loading, 256 graphs a batch": "`InMemoryDataset` | 256",
    "Loading, 32 graphs a batch": "`InMemoryDataset` | 32",
    "Loading a list, 256 a batch": "List of `Data` | 256",
    "Neighbour sampling, 128 seeds": "128 seeds |",
    "SplineConv": "SplineConv | PyG",
    "Median aggregation": "Median, readout",
    "Sort aggregation": "Sort | PyG",
    "kNN in 3-D": "kNN, 3-D |",
    "Gather and sum": "Gather and sum | PyG",
}
"""By label: how the row begins whose ratio it shows: the first, or that of `make_static`."""


def ratios() -> dict[str, float]:
    page = (DOCS / "benchmarks.md").read_text()
    found = {}
    for label, row in HEADLINES.items():
        line = re.findall(rf"(?m)^\| {re.escape(row)}.*x\*\*", page)[0]
        found[label] = float(re.findall(r"\*\*([\d.]+)x", line)[2 if "Training" in label else 0])
    return found


def speed_chart() -> Figure:
    figure, found = Figure(figsize=(7, 3.4), layout="constrained"), ratios()
    axes = figure.subplots()
    bars = axes.barh(list(found), [ratio - 1 for ratio in found.values()], left=1, color=BLUE)
    axes.bar_label(bars, [f"{r:.{int(r < 10)}f}x" for r in found.values()], padding=3)
    axes.set(xscale="log", xlim=(1, 500), xlabel="Times as fast as the fastest peer (log scale)")
    axes.set_xticks([1, 10, 100], ["1x", "10x", "100x"])
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    return figure


def padded_batch() -> Figure:
    graphs = [
        Data(edge_index=torch.tensor([[0, 1, 2, 0], [1, 2, 0, 1]]), num_nodes=3),
        Data(edge_index=torch.tensor([[0], [1]]), num_nodes=2),
    ]
    batch = FixedSizeCollater(FixedSizeOptions(8, 8, 4), add_masks_to_batch=True)(graphs)
    edges = [f"{source}→{target}" for source, target in batch.edge_index.t().tolist()]
    rows = {
        "8 node slots": (range(8), batch.batch),
        "8 edge slots": (edges, batch.batch[batch.edge_index[0]]),
        "4 graph slots": (["first", "second", "padding", "padding"], range(4)),
    }
    figure = Figure(figsize=(7, 1.6), layout="constrained")
    axes = figure.subplots()
    for row, (texts, owners) in enumerate(rows.values()):
        for slot, (text, owner) in enumerate(zip(texts, owners, strict=True)):
            colour = (BLUE, ORANGE, GREY, GREY)[owner]
            axes.add_patch(Rectangle((slot, row - 0.4), 0.96, 0.8, color=colour, linewidth=0))
            ink = "white" if colour == BLUE else "black"
            axes.text(slot + 0.48, row, text, ha="center", va="center", color=ink)
    axes.set(xlim=(0, 8), ylim=(2.5, -0.5), xticks=[], yticks=range(3), yticklabels=list(rows))
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    return figure


if __name__ == "__main__":
    speed_chart().savefig(DOCS / "speed.png", dpi=130)
    padded_batch().savefig(DOCS / "padded-batch.png", dpi=130)
