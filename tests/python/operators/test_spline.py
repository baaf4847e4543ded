import copy
import itertools
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from ipu_support import Function, small
from op_support import identical, same, with_gradients, with_triton
from torch_geometric import nn as pyg
from torch_geometric.utils import to_torch_coo_tensor

from isobatch import ipu, nn


def cardinal(t, degree):
    """The Cox-de Boor recursion, on the knots 0, 1, ..., degree + 1."""
    if degree == 0:
        return ((t >= 0) & (t < 1)).to(t.dtype)
    return (t * cardinal(t, degree - 1) + (degree + 1 - t) * cardinal(t - 1, degree - 1)) / degree


def dense_basis(pseudo, sizes, opens, degree):
    """Every control point's basis function: [edges, control points]."""
    result = pseudo.new_ones(len(pseudo), 1)
    for u, size, is_open in zip(pseudo.T, sizes, opens, strict=True):
        knots = torch.arange(size + degree + 1)
        values = cardinal(u[:, None] * (size - degree * is_open) + degree - knots, degree)
        along = values.new_zeros(len(u), size).index_add(1, knots % size, values)
        result = (along[:, :, None] * result[:, None]).flatten(1)
    return result


def plain_layer(layer, x, edges, pseudo, weight):
    basis = dense_basis(
        pseudo, layer.kernel_size.tolist(), layer.is_open_spline.tolist(), layer.degree
    )
    messages = torch.einsum("ek,ei,kio->eo", basis, x[edges[0]], weight)
    return layer.aggr_module(messages, edges[1], dim_size=len(x)) + layer.lin(x) + layer.bias


def graph(nodes, edges, channels, dim):
    x = torch.randn(nodes, channels, dtype=torch.float64)
    return x, torch.randint(nodes, (2, edges)), torch.rand(edges, dim, dtype=torch.float64)


@with_triton
@given(
    degree=st.integers(1, 3),
    axes=st.lists(st.tuples(st.integers(1, 3), st.booleans()), min_size=1, max_size=4),
    widths=st.tuples(st.sampled_from([1, 3, 8, 17]), st.sampled_from([1, 2, 9])),
    aggr=st.sampled_from(["mean", "add", "max"]),
    edges=st.sampled_from([0, 7, 90]),
)
def test_the_layer_against_the_definition(each_form, degree, axes, widths, aggr, edges):
    if each_form == "triton":  # Its interpreter takes a while for each control point.
        axes, edges = axes[:2], min(edges, 30)
    sizes, opens = [size + degree * is_open for size, is_open in axes], [o for _, o in axes]
    layer = nn.SplineConv(*widths, len(axes), sizes, opens, degree, aggr).double()
    inputs = (*graph(12, edges, widths[0], len(axes)), layer.weight)
    if aggr == "max":  # Parallel edges would tie, but for rounding.
        inputs = (
            inputs[0],
            inputs[1].unique(dim=1),
            inputs[2][: inputs[1].unique(dim=1).shape[1]],
            inputs[3],
        )

    def ours(x, edges, pseudo, weight):
        return torch.func.functional_call(layer, {"weight": weight}, (x, edges, pseudo))

    expected = with_gradients(lambda *given: plain_layer(layer, *given), *inputs)
    for left, right in zip(with_gradients(ours, *inputs), expected, strict=True):
        same(left, right, rtol=1e-9, atol=1e-9)


def test_the_basis_has_pygs_layout(each_form):
    pseudo, sizes = torch.tensor([[0.3, 0.0], [1.0, 0.55]]), torch.tensor([5, 4])
    basis, index = nn.spline_basis(pseudo, sizes, torch.ones(2, dtype=torch.uint8), 1)
    same(basis, [[0.8, 0.2, 0, 0], [0, 0.35, 0, 0.65]], rtol=0, atol=1e-6)
    assert index.tolist() == [[1, 2, 6, 7], [8, 9, 13, 14]]


@pytest.mark.parametrize(("degree", "is_open"), list(itertools.product([1, 2, 3], [True, False])))
def test_as_pygs_layer(degree, is_open):
    try:
        theirs = pyg.SplineConv(5, 4, 2, [5, 4], is_open, degree).double()
    except ImportError:
        pytest.skip("PyG's SplineConv needs a package that is not installed")
    ours = nn.SplineConv(5, 4, 2, [5, 4], is_open, degree).double()
    ours.load_state_dict(theirs.state_dict())
    inputs = graph(20, 80, 5, 2)
    for left, right in zip(
        with_gradients(ours, *inputs), with_gradients(theirs, *inputs), strict=True
    ):
        same(left, right)


def interpolate(pseudo, is_open=True):
    weight = torch.tensor([10.0, 20, 30, 40]).view(4, 1, 1)
    terms = nn.spline_basis(pseudo, torch.tensor([4]), torch.tensor([is_open]), 1)
    return nn.spline_weighting(torch.ones(len(pseudo), 1), weight, *terms)[:, 0]


@pytest.mark.parametrize("degree", [1, 2, 3])
@pytest.mark.parametrize("where", ["cpu", "device"])
def test_the_slope_at_an_open_end_is_the_one_from_inside(each_form, degree, where):
    weight = torch.tensor([10.0, 25, 30, 70, 20])
    ends, step = torch.tensor([[0.0], [1.0]]), torch.tensor([[1e-7], [-1e-7]], dtype=torch.float64)
    at_end, inside = (
        dense_basis(u, [5], [1], degree) @ weight.double() for u in (ends.double(), ends + step)
    )

    def curve(pseudo):
        terms = nn.spline_basis(pseudo, torch.tensor([5]), torch.tensor([1]), degree)
        out = nn.spline_weighting(torch.ones(2, 1), weight.view(5, 1, 1), *terms)[:, 0]
        return out, out.sum()

    model = Function(curve, ends)
    if where == "cpu":
        out, total = model()
        total.backward()
    else:
        out, _ = ipu.trainingModel(model, small(), torch.optim.SGD(model.parameters(), lr=0))()
    same(out.double(), at_end, rtol=1e-6, atol=0)
    same(model.values[0].grad.double(), (inside - at_end)[:, None] / step, rtol=1e-4, atol=0)


def test_coordinates_outside_the_unit_interval(each_form):
    pseudo = torch.tensor([-1e-6, 1.2, -0.5, math.nan, 0.5, 1, math.inf], requires_grad=True)
    out = interpolate(pseudo)
    identical(out, [10, 40, 10, math.nan, 25, 40, 40])
    assert torch.autograd.grad(out.sum(), pseudo)[0][[0, 1, 2, 4, 5]].tolist() == [0, 0, 0, 30, 30]
    identical(
        interpolate(torch.tensor([0.25, 1.25, -0.75, math.inf]), False), [20, 20, 20, math.nan]
    )


@pytest.mark.parametrize("widths", [(1, 1), (1, 32), (32, 1), (3, 5), (64, 64), (37, 29)])
def test_a_graph_ignores_its_place_and_its_mates(widths):
    layer = nn.SplineConv(*widths, 2, 3, root_weight=False)
    x, edges, pseudo = graph(30, 170, widths[0], 2)

    def result(nodes):
        other = graph(nodes + 1, 5 * nodes, widths[0], 2)
        joined = torch.cat([other[0], x]).float(), torch.cat([other[2], pseudo]).float()
        both = torch.cat([other[1], edges + nodes + 1], dim=1)
        out, by_x, by_pseudo = with_gradients(lambda x, u: layer(x, both, u)[-30:], *joined)
        return out, by_x[-30:], by_pseudo[-170:]

    for nodes in (1, 6, 700):
        for ours, alone in zip(result(nodes), result(0), strict=True):
            identical(ours, alone)


def test_the_fused_layer_equals_message_passing():
    x, edges, pseudo = graph(9, 30, 4, 2)
    edges[1] %= 5
    layer = nn.SplineConv((4, 3), 6, 2, 3).double()
    hooked, messages = copy.deepcopy(layer), []
    hooked.register_message_forward_hook(lambda _, __, out: messages.append(out))
    for pair, size in (((x, x[:5, :3]), None), ((x, None), (9, 5)), ((x, None), None)):
        same(layer(pair, edges, pseudo, size), hooked(pair, edges, pseudo, size))
    assert len(messages) == 3
    reverse = nn.SplineConv(4, 6, 2, 3, root_weight=False, flow="target_to_source").double()
    for pair in (x, (x, x[:5] * 2)):
        expected = reverse.propagate(edges, x=pair, edge_attr=pseudo, size=None)
        same(reverse(pair, edges, pseudo), expected)
    with pytest.raises(ValueError, match="size says 8 nodes, but x has 9"):
        layer((x, None), edges, pseudo, (8, 5))


def test_a_sparse_adjacency_holds_the_coordinates():
    x, edges, pseudo = graph(9, 30, 4, 2)
    edges = edges.unique(dim=1)
    pseudo, layer = pseudo[: edges.shape[1]], nn.SplineConv(4, 2, 2, 3).double()
    same(layer(x, to_torch_coo_tensor(edges.flip(0), pseudo, (9, 9))), layer(x, edges, pseudo))


def test_state_and_lazy_widths():
    layer, lazy = nn.SplineConv(4, 2, 2, [3, 5]), nn.SplineConv(-1, 2, 2, [3, 5])
    keys = ["weight", "bias", "kernel_size", "is_open_spline", "lin.weight"]
    assert list(layer.state_dict()) == list(lazy.state_dict()) == keys
    assert 0.9 / math.sqrt(60) < layer.weight.abs().max() <= 1 / math.sqrt(60)
    x, edges, pseudo = graph(9, 30, 4, 2)
    assert copy.deepcopy(lazy)(x.float(), edges, pseudo.float()).shape == (9, 2)
    lazy.load_state_dict(layer.state_dict())
    identical(lazy.double()(x, edges, pseudo), layer.double()(x, edges, pseudo))


def test_the_layer_compiles_once():
    layer = nn.SplineConv(4, 2, 2, 3).double()
    torch._dynamo.reset()
    compiled = torch.compile(layer, fullgraph=True, dynamic=False, backend="aot_eager")
    compiled(*graph(9, 30, 4, 2))
    inputs = graph(9, 30, 4, 2)
    with torch.compiler.set_stance("fail_on_recompile"):
        same(compiled(*inputs), layer(*inputs))


U, ONE = torch.rand(2, 1), torch.tensor([1])


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (
            lambda: nn.spline_basis(U, ONE * 0, ONE * 0, 1),
            ValueError,
            "kernel_size must be at least 1",
        ),
        (lambda: nn.spline_basis(U, ONE * 2, ONE, 2), ValueError, "above that, not 2"),
        (lambda: nn.spline_basis(U, ONE * 9, ONE, 4), ValueError, "degree must be 1, 2 or 3"),
        (lambda: nn.spline_basis(U, ONE.repeat(2), ONE, 1), ValueError, r"kernel_size .* \[1\]"),
        (
            lambda: nn.spline_basis(U.repeat(1, 21), ONE.repeat(21), ONE.repeat(21) * 0, 1),
            ValueError,
            r"2\^20",
        ),
        (
            lambda: nn.spline_weighting(U, torch.ones(1, 1, 1), U, ONE.expand(2, 1)),
            IndexError,
            "holds 1",
        ),
        (
            lambda: nn.spline_weighting(U, torch.ones(2, 3, 1), U, ONE.expand(2, 1)),
            ValueError,
            r"\[\*, 3\]",
        ),
        (lambda: nn.SplineConv(1, 1, 1, 0, False), ValueError, "at least 1, not 0"),
        (lambda: nn.SplineConv(1, 1, 1, 2, degree=2), ValueError, "at least 3, not 2"),
        (lambda: nn.SplineConv(1, 1, 1, 2)(U, ONE.expand(2, 2)), ValueError, "edge_attr"),
        (lambda: nn.SplineConv(1, 1, 1, 2)(U, ONE.expand(2, 2) * 2, U), IndexError, "holds 2"),
    ],
)
def test_bad_arguments_are_named(call, error, text):
    with pytest.raises(error, match=text):
        call()
