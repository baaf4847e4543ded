"""Ways to run an operator, and one call of each with the inputs that it needs."""

from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from isobatch import _native, nn
from isobatch._ops import registry
from isobatch._ops.attention import segment_attention
from isobatch._ops.embedding import embedding_sum
from isobatch._ops.graph_attention import graph_attention
from isobatch._ops.linear import linear
from isobatch._ops.normalize import normalize
from isobatch._ops.propagate import propagate
from isobatch._ops.reduce import power_mean
from isobatch._ops.spline import spline_conv

FORMS = [*_native.supported_isas(), "portable"]
needs_triton = pytest.mark.skipif(not find_spec("triton"), reason="needs Triton")
TRITON = pytest.param("triton", marks=[pytest.mark.triton, needs_triton])
with_triton = pytest.mark.parametrize("each_form", [*FORMS, TRITON], indirect=True)
"""For the tests of an operator that has a Triton kernel."""


def _on_the_gpu(kernel):
    def run(*arguments):
        result = kernel(*tree_map_only(torch.Tensor, torch.Tensor.cuda, arguments))
        return tree_map_only(torch.Tensor, torch.Tensor.cpu, result)

    return run


@contextmanager
def _triton_kernels():
    """On a GPU if there is one, and otherwise in Triton's interpreter."""
    kernels = import_module("isobatch._ops.triton_kernels")
    with ExitStack() as stack:
        stack.enter_context(np.errstate(all="ignore"))
        stack.enter_context(mock.patch.object(registry, "TRITON_DEVICES", ["cpu"]))
        for name in kernels.__all__ if torch.cuda.is_available() else ():
            stack.enter_context(
                mock.patch.object(kernels, name, _on_the_gpu(getattr(kernels, name)))
            )
        yield


@contextmanager
def form(name):
    """An instruction set of the native kernels, "portable" or "triton"."""
    if name == "triton":
        with form("portable"), _triton_kernels():
            yield
        return
    if name == "portable":
        with mock.patch.object(registry, "runs_natively", lambda _: False):  # noqa: PT008
            yield
        return
    before = _native.active_isa()
    _native.set_active_isa(name)
    try:
        yield
    finally:
        _native.set_active_isa(before)


@contextmanager
def threads(count):
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


class Calls(TorchDispatchMode):
    """Records the operators that run, with their arguments."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        self.seen.append((op, args))
        return op(*args, **(kwargs or {}))


def same(actual, expected, **tolerance):
    if not isinstance(expected, torch.Tensor):
        expected = torch.tensor(expected, dtype=actual.dtype)
    tolerance = tolerance or {"rtol": 1e-12, "atol": 1e-12}
    torch.testing.assert_close(actual, expected, equal_nan=True, **tolerance)


def identical(actual, expected):
    same(actual, expected, rtol=0, atol=0)


def with_gradients(function, *inputs, seed=1):
    """The result, and then the gradient of each floating-point input."""
    inputs = [x.detach().requires_grad_() if x.is_floating_point() else x for x in inputs]
    out = function(*inputs)
    if not out.requires_grad:
        return [out]
    grad = torch.randint(-8, 9, out.shape, generator=torch.Generator().manual_seed(seed)) / 4
    leaves = [x for x in inputs if x.requires_grad]
    return [out.detach(), *torch.autograd.grad(out, leaves, grad.to(out))]


@dataclass
class Sample:
    """`make(rows, channels)` gives the tensors that `function` takes."""

    function: Any
    make: Any
    is_differentiable: bool = True


SEGMENTS = 5


def _randn(*shape):
    return torch.randn(shape, dtype=torch.float64)


def _by_index(rows, channels):
    return _randn(rows, channels), torch.randint(SEGMENTS - 1, (rows,))


def _by_ptr(rows, channels):
    return _randn(rows, channels), torch.randint(rows + 1, (SEGMENTS + 1,)).sort().values


def _positive(rows, channels):
    x, index = _by_index(rows, channels)
    return x.abs() + 0.1, index, _randn(channels).abs() + 1


def _edges(rows, channels):
    return _randn(SEGMENTS, channels), torch.randint(SEGMENTS, (2, rows)), _randn(rows)


def _spline(rows, channels):
    return torch.rand(rows, 2, dtype=torch.float64), torch.tensor([5, 4]), torch.tensor([1, 0])


def _weighting(rows, channels):
    terms = _randn(rows, 3), torch.randint(6, (rows, 3))
    return _randn(rows, channels), _randn(6, channels, 4), *terms


def _convolution(rows, channels):
    x, edges, _ = _edges(rows, channels)
    return x, edges, torch.rand(rows, 2, dtype=torch.float64), _randn(12, channels, 4)


def _masked_rows(rows, channels):
    return _randn(rows, channels), _randn(channels), _randn(channels), torch.rand(rows) < 0.8


def _points(rows, channels):
    x, index = _by_index(rows, channels)
    return x, index.sort().values, torch.rand(rows) < 0.8


def _near_one(rows, channels):
    """Factors whose products stay within float16."""
    x, index = _by_index(rows, channels)
    return (x / (2 + rows)).exp() * x.sign(), index


def _two_clouds(rows, channels):
    """The positions are integers, since they have no gradient."""
    x, batch, mask = _points(rows, channels)
    queries = torch.randint(1000, (9, 2)), torch.randint(SEGMENTS, (9,)).sort().values
    return x, torch.randint(1000, (rows, 2)), batch, mask, *queries


def _weighted_edges(rows, channels):
    nodes = rows // 3 + 1
    x, cluster = _randn(nodes, channels), 7 * torch.randint(nodes // 2 + 1, (nodes,)) - 20
    return x, torch.randint(nodes, (2, rows)), _randn(rows), cluster, torch.rand(nodes) < 0.8


def _aggregate(module, key="index"):
    return lambda x, rows: module(x, **{key: rows}, dim_size=SEGMENTS)


def _power_mean(x, index, p):
    return power_mean(x, p, index, None, SEGMENTS, 1e-4, 100.0)


def _convolve(x, edges, pseudo, weight):
    sizes = torch.arange(3, 5, device=x.device)
    terms = nn.spline_basis(pseudo, sizes, sizes - 3, 2)
    return spline_conv(x, weight, *terms, edges[0], edges[1], SEGMENTS, "mean")


def _slots(search, argument):
    def function(x, batch, mask):
        edges, used = search(x, argument, batch, static=True, mask=mask)
        return torch.cat([edges, used[None].long()])

    return function


def _fps(x, batch, mask):
    index, used = nn.fps(x, batch, 0.3, False, SEGMENTS, static=True, mask=mask)
    return torch.stack([index, used.long()])


def _interpolate(x, pos_x, batch_x, mask, pos_y, batch_y):
    return nn.knn_interpolate(x, pos_x, pos_y, batch_x, batch_y, mask_x=mask)


def _nearest(x, batch, mask):
    return nn.nearest(x[::2], x[1::2], batch[::2], batch[1::2], mask_y=mask[1::2])


def _graclus(x, edges, weight, *_):
    return nn.graclus(edges, weight, x.shape[0], max_num_nodes=x.shape[0])


class _Graph(NamedTuple):
    x: torch.Tensor
    edge_index: torch.Tensor
    edge_attr: torch.Tensor
    pos: None
    batch: None


def _pool_graph(x, edges, weight, cluster, mask):
    graph = _Graph(x, edges, weight, None, None)
    pooled = nn.avg_pool(cluster, graph, static=True, mask=mask)
    signs = 1 - 2 * ((pooled.edge_index[0] + pooled.edge_index[1] // 2) % 2)
    return torch.cat([pooled.x.flatten(), pooled.edge_attr * signs * pooled.edges_mask])


def _triplets(x, edges, weight, *_):
    slots = 6 * edges.shape[1]
    paths = nn.triplets(edges, x.shape[0], max_num_triplets=slots, static=True, mask=weight > -1)
    return torch.stack([index.long() for index in paths[2:]])


def _gather(reduce):
    return lambda x, edges, weight: nn.gather_reduce(x, edges, weight, reduce=reduce)


def _sets(rows, channels):
    return *[_randn(rows, 2 * channels) for _ in range(3)], torch.randint(SEGMENTS, (rows,))


def _attend(*inputs):
    *heads, index = [x.unflatten(1, (2, x.shape[1] // 2)) if x.dim() > 1 else x for x in inputs]
    return segment_attention(*heads, index, index, None, SEGMENTS, len(index), 0.0).flatten(1)


def _layer(rows, channels):
    return _randn(rows, channels), _randn(4, channels), _randn(4), _randn(rows, 2), _randn(4, 2)


def _with_attributes(rows, channels):
    return *_edges(rows, channels)[:2], _randn(1), _randn(rows, channels)


def _propagate(x, edges, eps=None, attributes=None):
    how = ("symmetric", True) if eps is None else ("mean", False)
    return propagate(x, eps, attributes, None, edges, SEGMENTS, *how)[0]


def _attended(rows, channels):
    x, edges, _ = _edges(rows, 2 * channels)
    vectors = [_randn(1, 2, channels) / channels for _ in range(2)]
    return x, edges, _randn(rows, 2 * channels), *vectors, _randn(2 * channels)


def _over_edges(scoring):
    def function(x, edges, terms, first, second, bias):
        given = {
            "gat": (None, None, None, first, second, bias),
            "gatv2": (x.flip(0), None, terms, first, None, None),
            "transformer": (x.flip(0), x.flip(1), terms, None, None, None),
        }[scoring]
        is_gat = scoring == "gat"
        return graph_attention(x, *given, None, edges, SEGMENTS, 2, scoring, is_gat, 0.25, is_gat)

    def make(rows, channels):
        return [
            x if used else torch.zeros(1, dtype=torch.int64)
            for x, used in zip(_attended(rows, channels), uses, strict=True)
        ]

    uses = [True, True, scoring != "gat", scoring != "transformer", *[scoring == "gat"] * 2]
    return Sample(function, make)


def _tables(rows, channels):
    return _randn(7, channels), torch.randint(3, (rows, 2))


SAMPLES = {
    "linear": Sample(lambda *inputs: linear(*inputs, True), _layer),
    "propagate": Sample(_propagate, lambda *size: _edges(*size)[:2]),
    "propagate with attributes": Sample(_propagate, _with_attributes),
    **{name: _over_edges(name) for name in ("gat", "gatv2", "transformer")},
    "embeddings": Sample(lambda tables, index: embedding_sum(tables, index, [3, 4]), _tables),
    "normalize with a ReLU": Sample(
        lambda *inputs: normalize(*inputs, 1e-5, True)[0], _masked_rows
    ),
    "attention": Sample(_attend, _sets),
    "sum": Sample(_aggregate(nn.SumAggregation()), _by_index),
    "mean by ptr": Sample(_aggregate(nn.MeanAggregation(), "ptr"), _by_ptr),
    "min by ptr": Sample(_aggregate(nn.MinAggregation(), "ptr"), _by_ptr),
    "max": Sample(_aggregate(nn.MaxAggregation()), _by_index),
    "median": Sample(_aggregate(nn.MedianAggregation(-1.0)), _by_index),
    "quantiles by ptr": Sample(_aggregate(nn.QuantileAggregation([0.3, 0.9]), "ptr"), _by_ptr),
    "sort": Sample(_aggregate(nn.SortAggregation(3)), _by_index),
    "power mean": Sample(_power_mean, _positive),
    "gather mean": Sample(_gather("mean"), _edges),
    "gather max": Sample(_gather("max"), _edges),
    "dense batch": Sample(lambda x, i: nn.to_dense_batch(x, i, -1.0, 4, SEGMENTS)[0], _by_index),
    "average pool": Sample(lambda x, i: nn.avg_pool_x(i, x, i // 2, 3, 2)[0], _by_index),
    "max pool": Sample(lambda x, i: nn.max_pool_x(i, x, i // 2, 3, 2)[0], _by_index),
    "spline basis": Sample(lambda *inputs: nn.spline_basis(*inputs, 3)[0], _spline),
    "spline weighting": Sample(nn.spline_weighting, _weighting),
    "spline convolution": Sample(_convolve, _convolution),
    "normalize": Sample(lambda *inputs: normalize(*inputs, 1e-5, False)[0], _masked_rows),
    "knn": Sample(_slots(nn.knn_graph, 3), _points, False),
    "radius": Sample(_slots(nn.radius_graph, 2.0), _points, False),
    "softmax": Sample(lambda x, index: nn.softmax(x, index, None, SEGMENTS), _by_index),
    "softmax by ptr": Sample(lambda x, ptr: nn.softmax(x, ptr=ptr), _by_ptr),
    "product": Sample(lambda x, index: nn.scatter(x, index, 0, SEGMENTS, "mul"), _near_one),
    "argmax": Sample(lambda x, index: nn.scatter_argmax(x, index, 0, SEGMENTS), _by_index, False),
    "fps": Sample(_fps, _points, False),
    "nearest": Sample(_nearest, _points, False),
    "interpolation": Sample(_interpolate, _two_clouds),
    "voxels": Sample(lambda x, b, mask: nn.voxel_grid(x[:, :3], 0.5, b, mask=mask), _points, False),
    "graclus": Sample(_graclus, _weighted_edges, False),
    "pooled graph": Sample(_pool_graph, _weighted_edges),
    "triplets": Sample(_triplets, _weighted_edges, False),
}


class AllSamples(torch.nn.Module):
    """Runs every sample, since tracing has a large cost for each model."""

    def forward(self, inputs):
        return {name: sample.function(*inputs[name]) for name, sample in SAMPLES.items()}


def all_inputs(dtype=torch.float64):
    return {name: cast(sample.make(14, 3), dtype) for name, sample in SAMPLES.items()}


def cast(inputs, dtype):
    return [x.to(dtype) if x.is_floating_point() else x for x in inputs]
