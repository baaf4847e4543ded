"""The inputs that the operators are timed on."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Batch, Data, InMemoryDataset
from torch_geometric.transforms import Cartesian, FaceToEdge, SamplePoints


class Segments(NamedTuple):
    index: Tensor
    count: int


def molecule_batch(stored: InMemoryDataset) -> Batch:
    return Batch.from_data_list([stored[i] for i in range(256)])


def _torus(rings: int, sides: int) -> Data:
    grid = torch.arange(rings * sides).view(rings, sides)
    right, down = grid.roll(-1, 0), grid.roll(-1, 1)
    upper, lower = torch.stack([grid, right, down]), torch.stack([right, right.roll(-1, 1), down])
    u, v = (
        (steps.flatten() + 0.6 * torch.rand(rings * sides)) * 2 * torch.pi / count
        for steps, count in ((grid // sides, rings), (grid % sides, sides))
    )
    pos = torch.stack([(2 + v.cos()) * u.cos(), (2 + v.cos()) * u.sin(), v.sin()], dim=1)
    return Data(pos=pos, face=torch.cat([upper.flatten(1), lower.flatten(1)], dim=1))


def _mesh(folder: Path | None, name: str, rings: int, sides: int) -> Data:
    """Without the real mesh, a generated torus with about as many vertices."""
    if folder is None:
        return _torus(rings, sides)
    arrays = np.load(folder / "meshes" / f"{name}.npz")
    return Data(pos=torch.tensor(arrays["pos"]).float(), face=torch.tensor(arrays["face"]).long())


def koala(folder: Path | None) -> Data:
    return _mesh(folder, "koala", 89, 40)


def spline_mesh(folder: Path | None) -> Data:
    return Cartesian()(FaceToEdge()(koala(folder)))


def clouds(folder: Path | None, count: int = 32, size: int = 1024) -> Tensor:
    """[clouds, points, 3]."""
    pos = _mesh(folder, "spot", 160, 72).pos
    return torch.stack([pos[torch.randperm(len(pos))[:size]] for _ in range(count)])


def mesh_batch(folder: Path | None, count: int = 8) -> Batch:
    return Batch.from_data_list([spline_mesh(folder)] * count)


def surface_points(folder: Path | None, size: int) -> Tensor:
    return SamplePoints(size)(_mesh(folder, "spot", 160, 72)).pos


def one_segment(rows: int = 1_000_000) -> Segments:
    return Segments(torch.zeros(rows, dtype=torch.int64), 1)


def hub(small: int = 5000, hub_rows: int = 20_000) -> Segments:
    """One large segment among many of about four rows, unsorted."""
    index = torch.cat([torch.randint(small, (4 * small,)), torch.full((hub_rows,), small // 2)])
    return Segments(index[torch.randperm(len(index))], small)
