"""The examples' datasets: read from a path, or else generated."""

import math
import shutil
import tempfile
from pathlib import Path

import numpy as np
import torch
from torch.nn.functional import one_hot
from torch_geometric.data import Data, InMemoryDataset
from torch_geometric.datasets import TUDataset
from torch_geometric.utils import to_undirected

from isobatch import GraphTable
from isobatch.datasets import GeneratedMolecules


def read_tu_folder(folder: Path) -> InMemoryDataset:
    """Works on a copy, because PyG writes beside the files."""
    edge_files = [*folder.glob("*_A.txt"), *folder.glob("raw/*_A.txt")]
    if not edge_files:
        raise SystemExit(f"{folder} is not a TU folder: it has no NAME_A.txt or raw/NAME_A.txt")
    name, source = edge_files[0].name.removesuffix("_A.txt"), edge_files[0].parent
    for part in ("graph_indicator", "graph_labels"):
        if not (source / f"{name}_{part}.txt").exists():
            raise SystemExit(f"{source} has no {name}_{part}.txt")
    with tempfile.TemporaryDirectory() as root:
        raw = Path(root, name, "raw")
        raw.mkdir(parents=True)
        for file in source.glob(f"{name}_*.txt"):
            shutil.copyfile(file, raw / file.name)
        return TUDataset(root, name)


def molecules(folder: Path | None) -> GraphTable:
    """Shuffled graphs, with a one-hot `x` and a class in `y`."""
    source = GeneratedMolecules(2000) if folder is None else read_tu_folder(folder)

    def prepare(graph: Data) -> Data:
        x = one_hot(graph.x[:, 0], 8).float() if folder is None else graph.x
        x = torch.ones(graph.num_nodes, 1) if x is None else x
        return Data(x=x, edge_index=graph.edge_index, y=graph.y.view(1).long())

    return GraphTable.from_dataset(map(prepare, source.shuffle()))


def citations(file: Path | None) -> Data:
    """One graph of papers: their words in `x`, their topic in `y`, and a `train_mask` for half."""
    if file is None:
        papers, topics, words = 2000, 5, 100
        y = torch.arange(papers) % topics
        on_topic = y[:, None] == torch.arange(words) % topics
        x = torch.bernoulli(0.05 + 0.15 * on_topic)
        source, target = torch.randint(papers, (2, 5 * papers))
        same_topic = target - y[target] + y[source]
        target = torch.where(torch.rand(len(source)) < 0.9, same_topic, target)
        graph = Data(x=x, y=y, edge_index=to_undirected(torch.stack([source, target])))
    else:
        x, y, edges = (torch.from_numpy(np.load(file)[key]) for key in ("x", "y", "edge_index"))
        graph = Data(x=x.float(), y=y.long(), edge_index=edges.long())
    graph.train_mask = torch.rand(graph.num_nodes) < 0.5
    return graph


def _torus(thickness: float, ripple: float, side: int = 48) -> Data:
    grid = torch.arange(side * side).view(side, side)
    around, across = (2 * math.pi / side * steps.flatten() for steps in (grid // side, grid % side))
    tube = thickness + ripple * (8 * around).sin()
    radius = 1 + tube * across.cos()
    pos = torch.stack([radius * around.cos(), radius * around.sin(), tube * across.sin()], dim=1)
    right, below, corner = grid.roll(-1, 1), grid.roll(-1, 0), grid.roll((-1, -1), (0, 1))
    face = torch.cat([torch.stack([grid, right, corner]), torch.stack([grid, corner, below])], 1)
    return Data(pos=pos, face=face.flatten(1))


def meshes(folder: Path | None) -> list[Data]:
    """Each `.npz` file's `pos` and `face`, or a thin smooth torus and a thick rippled one."""
    if folder is None:
        return [_torus(0.25, 0.0), _torus(0.6, 0.2)]
    files = [np.load(file) for file in sorted(folder.glob("*.npz"))]
    if len(files) < 2:
        raise SystemExit(f"{folder} must hold two or more .npz files, with pos and face")
    return [
        Data(pos=torch.tensor(f["pos"]).float(), face=torch.tensor(f["face"]).long()) for f in files
    ]
