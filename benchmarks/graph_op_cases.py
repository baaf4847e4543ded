"""The operators that sample, pool and weigh a graph's nodes and edges, beside their peers."""

from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import torch
from op_cases import Call, Case, are_close, optional
from op_workloads import Segments
from torch import Tensor
from torch_geometric import nn as pyg
from torch_geometric import utils
from torch_geometric.data import Batch
from torch_geometric.nn.models import dimenet

from isobatch import nn


def _are_equal(ours: Any, theirs: Any) -> None:
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


def _if_pyg_runs(call: Call) -> dict[str, Call]:
    try:
        call()
    except ImportError:
        return {}
    return {"PyG": call}


def _beside_pyg(name: str, call: Callable[[Any], Any], **options: Any) -> Case:
    ours, theirs = getattr(nn, name), getattr(pyg, name)
    return Case(lambda: call(ours), _if_pyg_runs(lambda: call(theirs)), **options)


def _flat(clouds: Tensor) -> tuple[Tensor, Tensor]:
    return clouds.flatten(0, 1), torch.arange(len(clouds)).repeat_interleave(clouds.shape[1])


def fps(clouds: Tensor, samples: int) -> Case:
    count, size, _ = clouds.shape
    (x, batch), first_rows = _flat(clouds), torch.arange(count)[:, None] * size

    def cover_as_well(ours: Tensor, theirs: Tensor) -> None:
        """The peers start elsewhere, so only the farthest that any point is left can agree."""
        gaps = [
            (x - x[rows][nn.nearest(x, x[rows], batch, batch[rows])]).norm(dim=1).max()
            for rows in (ours, theirs)
        ]
        torch.testing.assert_close(*gaps, rtol=0.25, atol=0)
        assert len(ours) == len(theirs) == count * samples

    def in_buckets(height: int) -> Call:
        sample = fpsample.bucket_fps_kdline_sampling

        def call() -> Tensor:
            found = [sample(cloud, samples, height).view("int64") for cloud in clouds.numpy()]
            return (torch.stack([torch.from_numpy(rows) for rows in found]) + first_rows).flatten()

        return call

    ratio = (samples - 0.5) / size
    case = _beside_pyg("fps", lambda sample: sample(x, batch, ratio), check=cover_as_well)
    if clouds.shape[2] <= 8 and (fpsample := optional("fpsample")):
        heights = [height for height in (3, 5, 7, 9) if 2**height < size]
        case.peers |= {f"fpsample (h={height})": in_buckets(height) for height in heights}
    return case


def nearest(clouds: Tensor, centres: int) -> Case:
    few = clouds[:, :centres].contiguous()
    (x, batch_x), (y, batch_y) = _flat(clouds), _flat(few)
    first_rows = torch.arange(len(clouds))[:, None] * centres

    def are_as_near(ours: Tensor, theirs: Tensor) -> None:
        distances = [(x - y[rows.flatten()]).square().sum(1) for rows in (ours, theirs)]
        are_close(*distances)

    def scipy_tree() -> Tensor:
        pairs = zip(few.numpy(), clouds.numpy(), strict=True)
        found = [spatial.KDTree(points).query(queries)[1] for points, queries in pairs]
        return torch.stack([torch.from_numpy(rows) for rows in found]) + first_rows

    case = _beside_pyg("nearest", lambda find: find(x, y, batch_x, batch_y), check=are_as_near)
    case.peers["cdist, argmin"] = lambda: torch.cdist(clouds, few).argmin(2) + first_rows
    if find_spec("scipy"):
        spatial = optional("scipy.spatial")
        case.peers["SciPy"] = scipy_tree
    return case


def interpolation(clouds: Tensor, centres: int, channels: int) -> Case:
    # The noise breaks the ties of a symmetric mesh, which the peer decides in its own way.
    pos_x, batch_x = _flat(clouds[:, :centres] + 1e-3 * torch.randn_like(clouds[:, :centres]))
    pos_y, batch_y = _flat(clouds)
    x = torch.randn(len(pos_x), channels, requires_grad=True)
    arguments = (x, pos_x, pos_y, batch_x, batch_y)
    return _beside_pyg("knn_interpolate", lambda carry: carry(*arguments), leaves=[x])


def voxel_grid(clouds: Tensor, size: float) -> Case:
    pos, batch = _flat(clouds)
    return _beside_pyg("voxel_grid", lambda grid: grid(pos, size, batch), check=_are_equal)


def graclus(meshes: Batch) -> Case:
    edges, nodes = meshes.edge_index, meshes.num_nodes
    weight = utils.normalized_cut(edges, nn.edge_length(meshes.pos, edges), nodes)

    def pair_as_many(ours: Tensor, theirs: Tensor) -> None:
        clusters = len(ours.unique()), len(theirs.unique())
        assert clusters[0] < 1.02 * clusters[1], clusters

    return _beside_pyg("graclus", lambda match: match(edges, weight, nodes), check=pair_as_many)


def pool(name: str, meshes: Batch, channels: int) -> Case:
    data, cluster = meshes.clone(), nn.graclus(meshes.edge_index)
    data.x = torch.randn(data.num_nodes, channels, requires_grad=True)
    return _beside_pyg(name, lambda coarsen: coarsen(cluster, data).x, leaves=[data.x])


def softmax(segments: Segments, channels: int) -> Case:
    index, count = segments
    x = torch.randn(len(index), channels, requires_grad=True)
    peers = {"PyG": lambda: utils.softmax(x, index, None, count)}
    if (index.diff() >= 0).all():
        ptr = utils.cumsum(index.bincount(minlength=count))
        peers["PyG by ptr"] = lambda: utils.softmax(x, None, ptr)
    if scatter := optional("torch_scatter"):
        peers["torch-scatter"] = lambda: scatter.scatter_softmax(x, index, 0, count)
    return Case(lambda: nn.softmax(x, index, None, count), peers, [x])


def product(segments: Segments, channels: int) -> Case:
    index, count = segments
    x = torch.randn(len(index), channels, requires_grad=True)
    peers = {"PyG": lambda: utils.scatter(x, index, 0, count, "mul")}
    if scatter := optional("torch_scatter"):
        peers["torch-scatter"] = lambda: scatter.scatter_mul(x, index, 0, None, count)
    return Case(lambda: nn.scatter(x, index, 0, count, "mul"), peers, [x])


def argmax(segments: Segments, channels: int) -> Case:
    index, count = segments
    x, peers = torch.randn(len(index), channels).squeeze(1), {}
    if scatter := optional("torch_scatter"):
        peers["torch-scatter"] = lambda: scatter.scatter_max(x, index, 0, None, count)[1]
    return Case(lambda: nn.scatter_argmax(x, index, 0, count), peers, check=_are_equal)


def triplets(edge_index: Tensor, nodes: int) -> Case:
    peers = _if_pyg_runs(lambda: dimenet.triplets(edge_index, nodes))
    return Case(lambda: nn.triplets(edge_index, nodes), peers, check=_are_equal)
