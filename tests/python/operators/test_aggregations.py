import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from op_support import identical, same, with_gradients, with_triton
from torch_geometric import EdgeIndex, utils
from torch_geometric import nn as pyg

from isobatch import nn

NAN, INF = math.nan, math.inf
INTERPOLATIONS = ["linear", "lower", "higher", "nearest", "midpoint"]
KINDS = {
    "Sum": (),
    "Mean": (),
    "Min": (),
    "Max": (),
    "Median": (),
    "Quantile": ([0.25, 0.5, 0.875],),
    "Sort": (3,),
    "PowerMean": (2.5,),
}
each_kind = pytest.mark.parametrize("kind", KINDS)


def make(module, kind):
    aggregation = getattr(module, f"{kind}Aggregation")(*KINDS[kind])
    if kind == "PowerMean" and not hasattr(pyg.PowerMeanAggregation(), "min_value"):
        aggregation.min_value = 0  # PyG 2.7.
    return aggregation


def column(*values):
    return torch.tensor(values, dtype=torch.float64)[:, None]


@st.composite
def segmented(draw):
    """Values with many ties, and an unsorted index."""
    sizes = draw(st.lists(st.integers(0, 9) | st.integers(60, 140), min_size=1, max_size=5))
    channels = draw(st.sampled_from([1, 2, 3, 4, 5, 8, 13, 35, 70]))
    random = np.random.default_rng(draw(st.integers(0, 999)))
    index = random.permutation(np.repeat(np.arange(len(sizes)), sizes))
    x = random.integers(-9, 10, (len(index), channels)) / 4
    return torch.from_numpy(x), torch.from_numpy(index), len(sizes)


def by_loop(x, index, count, reduce, empty):
    groups = [x[index == s] for s in range(count)]
    return torch.stack([reduce(rows) if len(rows) else empty + 0 * rows.sum() for rows in groups])


@given(segmented(), st.sampled_from(["sum", "mean", "min", "max"]))
def test_reductions_against_a_loop(each_form, data, reduce):
    x, index, count = data
    plain = getattr(torch, reduce if reduce in ("sum", "mean") else f"a{reduce}")
    empty = x.new_zeros(x.shape[1])
    expected = with_gradients(lambda x: by_loop(x, index, count, lambda r: plain(r, 0), empty), x)
    actual = with_gradients(lambda x: nn.scatter(x, index, 0, count, reduce), x)
    for ours, theirs in zip(actual, expected, strict=True):
        same(ours, theirs)


@with_triton
@given(
    segmented(), st.lists(st.floats(0, 1), min_size=1, max_size=3), st.sampled_from(INTERPOLATIONS)
)
def test_quantiles_against_numpy(each_form, data, q, method):
    x, index, count = data

    def quantiles(rows):
        return torch.from_numpy(np.quantile(rows.numpy(), q, axis=0, method=method)).flatten()

    expected = by_loop(x, index, count, quantiles, x.new_full((len(q) * x.shape[1],), 7))
    same(nn.QuantileAggregation(q, method, 7.0)(x, index, dim_size=count), expected)


@with_triton
@given(segmented())
def test_a_tied_median_passes_its_gradient_to_one_row_in_stable_order(each_form, data):
    x, index, count = data

    def median(rows):
        return rows.sort(dim=0, stable=True).values[(len(rows) - 1) // 2]

    expected = with_gradients(
        lambda x: by_loop(x, index, count, median, x.new_zeros(x.shape[1])), x
    )
    actual = with_gradients(lambda x: nn.MedianAggregation()(x, index, dim_size=count), x)
    identical(actual[1], expected[1])


@with_triton
@given(segmented(), st.integers(0, 70))
def test_sort_against_a_loop(each_form, data, k):
    x, index, count = data

    def top(rows):
        order = sorted(range(len(rows)), key=lambda i: -rows[i, -1].item())[:k]
        return torch.cat([rows[order], rows.new_zeros(k - len(order), rows.shape[1])]).flatten()

    expected = with_gradients(
        lambda x: by_loop(x, index, count, top, x.new_zeros(k * x.shape[1])), x
    )
    actual = with_gradients(lambda x: nn.SortAggregation(k)(x, index, dim_size=count), x)
    for ours, theirs in zip(actual, expected, strict=True):
        identical(ours, theirs)


@pytest.mark.parametrize("channels", [1, 5, 19])
def test_long_segments(channels, each_form):
    index = torch.repeat_interleave(torch.tensor([3, 5000, 0, 1025, 700]))
    index = index[torch.randperm(len(index))]
    x = torch.randn(len(index), channels, dtype=torch.float64)
    q = torch.tensor([0.9, 0.1, 0.5, 0.5], dtype=torch.float64)
    pairs = [
        (nn.QuantileAggregation(q.tolist()), lambda rows: rows.quantile(q, 0).flatten(), 4),
        (nn.MeanAggregation(), lambda rows: rows.mean(0), 1),
        (nn.MaxAggregation(), lambda rows: rows.amax(0), 1),
    ]
    for module, plain, width in pairs:
        empty = x.new_zeros(width * channels)
        expected = with_gradients(lambda x, f=plain, e=empty: by_loop(x, index, 5, f, e), x)
        for ours, theirs in zip(with_gradients(module, x, index), expected, strict=True):
            same(ours, theirs)


@with_triton
@each_kind
def test_as_pyg_by_index_and_by_ptr(kind, each_form):
    ptr = torch.tensor([0, 4, 4, 11, 12, 30, 30])
    index = torch.repeat_interleave(ptr.diff())
    x = torch.randn(30, 6, dtype=torch.float64) + (4 if kind == "PowerMean" else 0)
    ours, theirs = make(nn, kind), make(pyg, kind)
    expected = with_gradients(lambda x: theirs(x, index, dim_size=6), x)
    for arguments in ({"index": index, "dim_size": 6}, {"ptr": ptr}, {"index": index, "ptr": ptr}):
        actual = with_gradients(lambda x, given=arguments: ours(x, **given), x)
        for left, right in zip(actual, expected, strict=True):
            same(left, right)
    same(ours(x), theirs(x))
    assert repr(ours) == repr(theirs)
    assert ours.state_dict().keys() == theirs.state_dict().keys()


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "Sort"])
@pytest.mark.parametrize(
    ("shape", "dim"), [((9,), 0), ((4, 9), -1), ((9, 2, 3), 0), ((2, 9, 3), -2), ((2, 3, 9), 2)]
)
def test_any_dim_as_pyg(kind, shape, dim):
    x, index = torch.rand(shape, dtype=torch.float64), torch.tensor([2, 0, 1, 0, 2, 2, 1, 0, 0])
    same(make(nn, kind)(x, index, dim=dim), make(pyg, kind)(x, index, dim=dim))


@with_triton
def test_sort_along_any_dim(each_form):
    x, ptr = torch.randn(2, 9, 3), torch.tensor([1, 4, 8])
    sort = nn.SortAggregation(2)
    expected = torch.stack([sort(rows, ptr=ptr) for rows in x])
    identical(sort(x, ptr=ptr, dim=1), expected)
    identical(sort(x[:, 1:8], torch.repeat_interleave(ptr.diff())), expected)
    identical(sort(x.transpose(0, 1), ptr=ptr, dim=0), expected.transpose(0, 1))
    identical(sort(x[0].T, ptr=ptr, dim=-1), expected[0].T)
    identical(sort(torch.tensor([1.0, 3, 2]), dim=0), [[3, 2]])


@each_kind
def test_inside_layers_and_multi_aggregation(kind):
    x = torch.rand(8, 4, dtype=torch.float64)
    edges = EdgeIndex(torch.randint(8, (2, 30)), sparse_size=(8, 8)).sort_by("col")[0]
    for wrap in (lambda a: a, lambda a: pyg.MultiAggregation([a, "sum", "std"])):
        expected = pyg.SimpleConv(wrap(make(pyg, kind)))(x, edges.as_tensor())
        for given_edges in (edges, edges.as_tensor().flip(1)):
            if kind == "Sort" and given_edges is not edges:
                given_edges = given_edges.flip(1)
            same(pyg.SimpleConv(wrap(make(nn, kind)))(x, given_edges), expected)


@each_kind
@pytest.mark.parametrize("channels", [1, 3, 20])
def test_a_segment_ignores_its_place_and_its_mates(kind, channels):
    module = make(nn, kind)
    own = torch.randn(1500, channels)

    def result(before, index):
        x = torch.cat([before, own])
        index = torch.cat([index, torch.full((len(own),), 7)])
        out, grad = with_gradients(lambda x: module(x, index)[7], x)
        return out, grad[len(before) :]

    expected = result(own[:0], torch.zeros(0, dtype=torch.int64))
    for index in (torch.randint(7, (13,)), torch.randint(7, (9001,))):
        actual = result(torch.full((len(index), channels), NAN), index)
        identical(actual[0], expected[0])
        identical(actual[1], expected[1])


@with_triton
@pytest.mark.parametrize("before", range(4))
def test_nearest_rounds_within_the_segment(before, each_form):
    x, index = column(*[0] * before, 10, 20), torch.tensor([0] * before + [1, 1])
    assert nn.QuantileAggregation(0.5, "nearest")(x, index)[1] == 10


def test_a_quantile_after_a_million_rows():
    x = torch.cat([torch.zeros(1_000_000, 1, dtype=torch.float64), column(0, 1000)])
    out = nn.QuantileAggregation(0.3)(x, ptr=torch.tensor([0, 1_000_000, 1_000_002]))
    assert out[1] == 300


@with_triton
@pytest.mark.parametrize("kind", ["Median", "Quantile", "Min", "Max", "PowerMean"])
@pytest.mark.parametrize("size", [3, 200])
def test_nan_stays_in_its_segment_and_channel(kind, size, each_form):
    x = torch.rand(2 * size, 2)
    x[1, 0] = NAN
    out = make(nn, kind)(x, torch.arange(2).repeat_interleave(size))
    assert out.isnan().view(2, -1, 2).all(1).tolist() == [[True, False], [False, False]]
    assert not out[:, 1::2].isnan().any()


@with_triton
def test_quantiles_of_extreme_values(each_form):
    module = nn.QuantileAggregation([0, 0.5, 1])
    identical(module(column(1, INF)), [[1, INF, INF]])
    identical(module(column(-INF, -INF)), [[-INF] * 3])
    identical(module(column(-1e308, 1e308)), [[-1e308, 0, 1e308]])


@with_triton
def test_empty_segments_take_the_fill_value(each_form):
    median = nn.MedianAggregation(fill_value=5.0)
    identical(median(column(1, 2), torch.tensor([1, 1]), dim_size=3), column(5, 1, 5))
    identical(median(column(), torch.zeros(0, dtype=torch.int64), dim_size=2), column(5, 5))
    assert median(column(), torch.zeros(0, dtype=torch.int64)).shape == (0, 1)


def test_a_checkpoint_brings_its_own_quantiles():
    module = nn.QuantileAggregation([0.5, 1 / 3])
    module.load_state_dict(pyg.QuantileAggregation([0.5, 1 / 3]).state_dict())
    same(module(column(0, 3)), [[1.5, 1]])
    module.load_state_dict(pyg.QuantileAggregation([0.3, 0.1]).state_dict())
    same(module(column(0, 1000)), [[300, 100]])


@with_triton
def test_sort_keeps_every_value_and_the_order_of_ties(each_form):
    identical(nn.SortAggregation(2)(column(1, -1e8).float()), [[1, -1e8]])
    identical(nn.SortAggregation(3)(column(1, -INF)), [[1, -INF, 0]])
    identical(nn.SortAggregation(3)(column(INF, 1, NAN)), [[NAN, INF, 1]])
    identical(nn.SortAggregation(1)(column(1, 2, 9), max_num_elements=2), [[9]])
    x = torch.stack([torch.arange(40.0), torch.ones(40)], dim=1)
    identical(nn.SortAggregation(40)(x), x.view(1, -1))


@pytest.mark.parametrize("p", [2, 0.5])
@pytest.mark.parametrize("clamp_min", [1e-4, 0, None])
def test_power_mean_of_zeros_has_finite_gradients(p, clamp_min, each_form):
    module = nn.PowerMeanAggregation(p, learn=True, clamp_min=clamp_min)
    x = torch.zeros(3, 2, requires_grad=True)
    module(x, torch.tensor([0, 0, 2])).sum().backward()
    assert x.grad.isfinite().all()
    assert module.p.grad.isfinite().all()


def test_power_mean_passes_no_gradient_where_it_gets_none():
    module = nn.PowerMeanAggregation(2, learn=True)
    x = torch.tensor([[NAN], [1], [2]], requires_grad=True)
    module(x, ptr=torch.tensor([0, 1, 3]))[1].sum().backward()
    assert x.grad[0] == 0
    assert module.p.grad.item() == pytest.approx(0.0762, abs=1e-4)
    overflowing = with_gradients(nn.PowerMeanAggregation(30), torch.tensor([[100.0], [50]]))
    identical(overflowing[1], [[0], [0]])


def test_power_mean_passes_no_gradient_at_a_bound(each_form):
    module = nn.PowerMeanAggregation(1.0, learn=True).double()
    module(column(0)).sum().backward()
    same(module.p.grad, [-1e-4 * math.log(1e-4)])


def test_power_mean_learns_an_exponent_for_each_channel(each_form):
    module = nn.PowerMeanAggregation(learn=True, channels=3, clamp_max=2).double()
    module.p.data = torch.tensor([1, -1.5, 3], dtype=torch.float64)
    x = (torch.randn(2, 20, 3, dtype=torch.float64) + 1).requires_grad_()
    plain = x.clamp(1e-4, 2).pow(module.p).mean(1, keepdim=True).clamp(1e-4, 2).pow(1 / module.p)
    out = module(x)
    same(out, plain)
    gradients = (torch.autograd.grad(y.sum(), [x, module.p]) for y in (out, plain))
    for ours, theirs in zip(*gradients, strict=True):
        same(ours, theirs)
    unclamped = nn.PowerMeanAggregation(2, clamp_min=None, clamp_max=None)
    identical(unclamped(column(-100, 700)), [[500]])


def test_integers_are_reduced_exactly():
    x, index = torch.tensor([[2**60 + 1], [-3], [5]]), torch.tensor([0, 0, 2])
    identical(nn.scatter(x, index), [[2**60 - 2], [0], [5]])
    identical(nn.scatter(x, index, reduce="max"), [[2**60 + 1], [0], [5]])
    identical(nn.MedianAggregation()(x, index), [[-3], [0], [5]])
    identical(nn.SortAggregation(1)(x, index), [[2**60 + 1], [0], [5]])


def test_segment_and_the_other_reductions_of_scatter():
    x = torch.randn(2, 6, 3)
    identical(nn.segment(x, torch.tensor([[1, 3, 3]]), "max")[:, 0], x[:, 1:3].amax(1))
    index = torch.tensor([1, 1])
    identical(nn.scatter(x, index, reduce="mul"), utils.scatter(x, index, reduce="mul"))


@with_triton
@pytest.mark.parametrize("reduce", ["sum", "mean", "min", "max"])
@pytest.mark.parametrize("channels", [1, 24])
def test_gather_reduce_as_message_passing(reduce, channels, each_form):
    graphs = torch.arange(400).repeat_interleave(9)
    edges = torch.randint(6, (2, len(graphs))) + 6 * graphs
    x, weight = torch.randn(2400, channels).double(), torch.randn(len(graphs)).double()
    for flow in ("source_to_target", "target_to_source"):
        layer = pyg.SimpleConv(reduce, flow=flow)
        expected = with_gradients(layer, x, edges, weight)
        options = {"reduce": reduce, "flow": flow}
        actual = with_gradients(lambda *a, o=options: nn.gather_reduce(*a, **o), x, edges, weight)
        for ours, theirs in zip(actual, expected, strict=True):
            same(ours, theirs)
    bipartite = nn.gather_reduce(
        x[None], torch.tensor([[5], [1]]), dim_size=2, dim=1, reduce=reduce
    )
    identical(bipartite[0], torch.stack([x[5] * 0, x[5]]))


X, INDEX = torch.ones(3, 2), torch.tensor([0, 1, 1])


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (
            lambda: nn.scatter(X, INDEX, 0, 1),
            IndexError,
            "segment_reduce: index holds 1 at position 1",
        ),
        (lambda: nn.MedianAggregation()(X, -INDEX), IndexError, "quantile: index holds -1"),
        (lambda: nn.SortAggregation(1)(X, INDEX[:2]), ValueError, r"sort_pool: .*\[3\], not \[2\]"),
        (lambda: nn.scatter(X, INDEX.float()), ValueError, "int32 or int64, not float32"),
        (lambda: nn.scatter(X, INDEX, 0, -1), ValueError, "at least 0, not -1"),
        (lambda: nn.scatter(X, INDEX, 0, 2**50), ValueError, "would not fit"),
        (lambda: nn.scatter(X, INDEX, 2), ValueError, "dim is 2"),
        (lambda: nn.scatter(X, INDEX, reduce="sums"), ValueError, "'sums'"),
        (lambda: nn.segment(X, torch.tensor([0, 4])), IndexError, "ptr holds 4"),
        (lambda: nn.segment(X, torch.tensor([0, 2, 1])), ValueError, "1 follows 2"),
        (lambda: nn.segment(X, INDEX[:0]), ValueError, "length of ptr"),
        (lambda: nn.gather_reduce(X, torch.tensor([[3], [0]])), IndexError, "source index holds 3"),
        (lambda: nn.gather_reduce(X, torch.tensor([[0], [7]])), IndexError, "target index holds 7"),
        (lambda: nn.gather_reduce(X, INDEX), ValueError, r"\[2, \*\]"),
        (lambda: nn.gather_reduce(X, INDEX.expand(2, 3), X[0]), ValueError, "edge_weight"),
        (lambda: nn.SortAggregation(-1), ValueError, "k must be at least 0"),
        (lambda: nn.SortAggregation(2**50)(X), ValueError, "would not fit"),
        (lambda: nn.PowerMeanAggregation(0), ValueError, "p must not be 0"),
        (lambda: nn.PowerMeanAggregation(2, True, 3)(X), ValueError, "3 channels"),
    ],
)
def test_bad_arguments_are_named(call, error, text):
    with pytest.raises(error, match=text):
        call()


def test_a_quantile_refuses_a_fill_value_that_its_dtype_cannot_hold():
    x, index = torch.ones(1, 1, dtype=torch.float16), torch.tensor([0])
    with pytest.raises(ValueError, match=r"float16 cannot hold the fill_value 1234567\.5"):
        nn.QuantileAggregation(0.5, fill_value=1234567.5)(x, index, dim_size=2)
