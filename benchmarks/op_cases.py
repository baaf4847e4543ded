"""Each operator beside its peers. A peer that is not installed is left out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch
import torch_geometric
from op_workloads import Segments
from torch import Tensor
from torch_geometric import nn as pyg
from torch_geometric.data import Data

from isobatch import nn

Call = Callable[[], Any]


def are_close(ours: Tensor, theirs: Tensor) -> None:
    # The peers' sums of a million float32 values are no better than this.
    torch.testing.assert_close(ours, theirs, rtol=0, atol=2e-3 * float(theirs.abs().max()))


@dataclass
class Case:
    ours: Call
    peers: dict[str, Call]
    leaves: Sequence[Tensor] = field(default_factory=tuple)
    check: Callable[[Any, Any], None] = are_close


def optional(name: str) -> Any:
    return import_module(name) if find_spec(name) else None


def aggregation(name: str, segments: Segments, channels: int, *args: Any, **kwargs: Any) -> Case:
    index, count = segments
    if name == "Sort":
        index = index.sort().values  # PyG takes no other.
    x = torch.randn(len(index), channels, requires_grad=True)
    ours, theirs = (getattr(m, f"{name}Aggregation")(*args, **kwargs) for m in (nn, pyg))
    if name == "PowerMean" and not hasattr(theirs, "min_value"):
        ours.min_value = 0  # As in PyG 2.7.
    peers = {"PyG": lambda: theirs(x, index, dim_size=count)}
    if name in ("Sum", "Mean", "Max") and (scatter := optional("torch_scatter")):
        peers["torch-scatter"] = lambda: scatter.scatter(x, index, 0, None, count, name.lower())
    return Case(lambda: ours(x, index, dim_size=count), peers, [x])


def dense_batch(segments: Segments, channels: int) -> Case:
    index, count = segments.index.sort().values, segments.count
    x = torch.randn(len(index), channels, requires_grad=True)
    sizes = {
        "batch_size": count,
        "max_num_nodes": min(int(index.bincount().max()), len(x) // count * 4),
    }
    theirs = torch_geometric.utils.to_dense_batch
    peers = {"PyG": lambda: theirs(x, index, **sizes)[0]}
    return Case(lambda: nn.to_dense_batch(x, index, **sizes)[0], peers, [x])


def gather_sum(edge_index: Tensor, nodes: int, channels: int) -> Case:
    x = torch.randn(nodes, channels, requires_grad=True)
    layer = pyg.SimpleConv(aggr="sum")
    peers = {"PyG": lambda: layer.propagate(edge_index, x=(x, x), edge_weight=None)}
    return Case(lambda: nn.gather_reduce(x, edge_index), peers, [x])


def spline_conv(mesh: Data, channels: int) -> Case:
    x = torch.randn(mesh.num_nodes, channels, requires_grad=True)
    arguments = (x, mesh.edge_index, mesh.edge_attr)
    ours = nn.SplineConv(channels, channels, dim=3, kernel_size=5)
    try:
        theirs = pyg.SplineConv(channels, channels, dim=3, kernel_size=5)
    except ImportError:
        return Case(lambda: ours(*arguments), {}, [x, *ours.parameters()])
    theirs.load_state_dict(ours.state_dict())
    leaves = [x, *ours.parameters(), *theirs.parameters()]
    return Case(lambda: ours(*arguments), {"PyG": lambda: theirs(*arguments)}, leaves)


def _search_peers(name: str, call: Callable[[Any], Tensor]) -> dict[str, Call]:
    has_search = getattr(torch_geometric.typing, "WITH_KNN", None)
    has_search = find_spec("torch_cluster") if has_search is None else has_search
    return {"PyG": lambda: call(getattr(pyg, name))} if has_search else {}


def knn(clouds: Tensor, k: int) -> Case:
    count, size, dimensions = clouds.shape
    x, batch = clouds.flatten(0, 1), torch.arange(count).repeat_interleave(size)
    first_rows = torch.arange(count)[:, None, None] * size

    def call(search: Any) -> Tensor:
        return search(x, x, k, batch, batch)[1]

    def scipy_tree() -> Tensor:
        workers = torch.get_num_threads()
        found = [spatial.KDTree(c).query(c, k, workers=workers)[1] for c in clouds.numpy()]
        return torch.stack([torch.from_numpy(rows) for rows in found]) + first_rows

    def all_pairs() -> Tensor:
        return (
            torch.stack([torch.cdist(c, c).topk(k, largest=False)[1] for c in clouds]) + first_rows
        )

    def are_as_near(ours: Tensor, theirs: Tensor) -> None:
        distances = (
            (x[rows.view(-1, k)] - x[:, None]).norm(dim=2).sort()[0] for rows in (ours, theirs)
        )
        are_close(*distances)

    peers = _search_peers("knn", call)
    if dimensions <= 16 and find_spec("scipy"):
        spatial = import_module("scipy.spatial")
        peers["SciPy"] = scipy_tree
    if size <= 4096:
        peers["cdist, topk"] = all_pairs
    return Case(lambda: call(nn.knn), peers, check=are_as_near)


def radius(clouds: Tensor, r: float) -> Case:
    count, size, _ = clouds.shape
    x, batch = clouds.flatten(0, 1), torch.arange(count).repeat_interleave(size)

    def call(search: Any) -> Tensor:
        return search(x, x, r, batch, batch)[0]

    def are_as_many(ours: Tensor, theirs: Tensor) -> None:
        assert abs(len(ours) - len(theirs)) <= 1e-4 * len(ours), (len(ours), len(theirs))

    return Case(lambda: call(nn.radius), _search_peers("radius", call), check=are_as_many)
