"""PyTorch's operators on the simulated IPU, against the CPU."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from ipu_support import Function, assert_as_cpu, small
from op_support import SAMPLES, cast
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from isobatch import ipu, nn


def _written_in_parts(x, y, i):
    out = x.new_zeros(5, 8)
    out[:, ::2] = x
    row = out[1]
    row.mul_(y[0].repeat(2))
    out[2:4, 1] += y[:2, 0]
    out.t()[7].fill_(3)
    return out, row


def _assigned(x, y, i):
    out = x.clone()
    out[i[:1]] = y[:1]
    out[out > 1] = -2.0
    out[:, i[:2] % 4] = 0.5
    return out


# x and y are [5, 4] parameters, and i holds 7 indices below 5.
CASES = {
    "arithmetic": lambda x, y, i: (x + y, torch.sub(x, y[0], alpha=2), 1 - x * y, x / y, -x / 3),
    "powers": lambda x, y, i: (x**2, x**3, x.abs() ** -0.5, x.abs() ** y, 2**x, i**2, i**0),
    "functions": lambda x, y, i: [
        f(x.abs() + 0.1)
        for f in (torch.exp, torch.log, torch.sqrt, torch.rsqrt, torch.sin, torch.cos, torch.tanh,
                  torch.erf, torch.expm1, torch.log1p, torch.log2, torch.log10, torch.exp2,
                  torch.reciprocal, torch.sigmoid)
    ],
    "angles": lambda x, y, i: (
        x.atan2(y), x.atan(), x.tanh().asin(), x.tanh().acos(), x.sinh(), x.cosh(), x.tanh().tan(),
    ),
    "attention": lambda x, y, i: F.scaled_dot_product_attention(
        x[None, None], y[None, None], y[None, None]
    ),
    "activations": lambda x, y, i: [
        f(x)
        for f in (F.relu, F.leaky_relu, F.elu, F.selu, F.gelu, F.silu, F.softplus, F.mish,
                  F.hardtanh, F.logsigmoid, F.hardswish, F.glu)
    ],
    "prelu": lambda x, y, i: F.prelu(x, y[0]),
    "rounding": lambda x, y, i: [
        f(z) for f in (torch.round, torch.floor, torch.ceil, torch.trunc, torch.sign)
        for z in (x.detach() * 3, i - 2.5)
    ],
    "division": lambda x, y, i: (
        (i - 3) // 2, (i - 3) % 3, (i - 3) % -3, torch.div(i - 3, 2, rounding_mode="trunc"), i / 2,
        x.detach() // 0.3, x % 0.7, x.fmod(0.7), torch.div(x.detach(), 0.3, rounding_mode="trunc"),
    ),
    "large integers": lambda x, y, i: (
        i * 2**40 + 7, (i * 2**30).sum(), (i * 2**33).max(), (i + 2**35).sort()[0], ~i,
        i.masked_fill(i > 2, 2**62), i > 2**40, (x.detach() * 1e12).long(), (i * 2**32)[i],
        i + torch.tensor(2**50),
    ),
    "small integers": lambda x, y, i: (i.byte() * 100, (i * 50).to(torch.int8), i.int() - 1),
    "comparisons": lambda x, y, i: (
        x > y, x <= 0, i == 2, i != 2.5, i < 2.5, i[:4] >= x, x.isnan(),
    ),
    "logic": lambda x, y, i: (
        (x > 0) & (y > 0), (x > 0) | (y > 0), (x > 0) ^ (y > 0), ~(x > 0), (x > 0).any(1),
        (x > -2).all(), torch.logical_and(i, i - 1), (x > 0) + (y > 0), (x / 0).isfinite(),
    ),
    "selection": lambda x, y, i: (
        torch.where(x > 0, x, y), x.clamp(-0.5, 0.5), x.clamp(min=y), x.maximum(y), x.minimum(y),
        x.masked_fill(y > 0, -math.inf).exp(), x.lerp(y, 0.3), x.addcmul(x, y, value=2),
        (x.detach() / 0).nan_to_num(0, 1, -1),
    ),
    "sums": lambda x, y, i: (
        x.sum(), x.sum(0), x.mean(-1, keepdim=True), x.mean(), x.var(0), x.std(), (x > 0).sum(),
        x.norm(dim=1), x.logsumexp(1), x.sum().sum(0), x.detach().prod(1), x[:0].sum(0),
    ),
    "extremes": lambda x, y, i: (
        x.max(), x.amin(0), *x.max(1), *x.min(0, keepdim=True), x.argmax(), i.argmin(), i.max(),
        x.relu().amax(1), x.relu().argmin(1),
    ),
    "scans": lambda x, y, i: (x.cumsum(0), x.cumsum(1), i.cumsum(0), x.detach().cumprod(0)),
    "sorting": lambda x, y, i: (
        *x.sort(0), *x.sort(descending=True), *i.sort(stable=True), *x.topk(2), x.argsort(0),
        *i.sort(stable=True, descending=True), *x.detach().log().sort(stable=True),
        *(i > 2).sort(stable=True), *x[0, 0].topk(1),
    ),
    "products": lambda x, y, i: (
        x @ y.T, x.T @ y, F.linear(x, y, y[:, 0]), x @ y[0], x[0] @ y[0], i[None] @ i[:, None],
        x.view(5, 2, 2) @ y.view(5, 2, 2), torch.einsum("ab,cb->ca", x, y),
        torch.addmm(x[:4], x.T, y, beta=0.5, alpha=2), x[:, :0] @ y[:, :0].T,
    ),
    "softmax": lambda x, y, i: (x.softmax(0), x.log_softmax(1), F.normalize(x)),
    "norms": lambda x, y, i: (
        F.layer_norm(x, (4,), y[0], y[1]), F.batch_norm(x, None, None, y[0], y[1], True),
        F.group_norm(x, 1, y[0], y[1]), F.cosine_similarity(x, y),
    ),
    "losses": lambda x, y, i: (
        F.mse_loss(x, y), F.l1_loss(x, y), F.smooth_l1_loss(x, y), F.huber_loss(x, y),
        F.cross_entropy(x, i[:5] % 4, label_smoothing=0.1),
        F.cross_entropy(x, torch.where(i[:5] > 3, -100, i[:5]), y[0].detach().abs()),
        F.binary_cross_entropy_with_logits(x, y.detach().sigmoid()),
        F.binary_cross_entropy(x.sigmoid(), y.detach().sigmoid()),
    ),
    "views": lambda x, y, i: (
        x.T.reshape(2, 10), x[1:, ::2], x[None].expand(3, 5, 4), *x.split(3), x.diagonal(),
        *y.unbind(1), (x.T + 1).T.reshape(-1), x.detach().unfold(0, 2, 2), x[:0],
    ),
    "joins": lambda x, y, i: (
        torch.cat([x, y], 1), torch.stack([x, y], -1), x.repeat(2, 1, 2), x.flip(0, 1),
        F.pad(x, (1, 2, 0, 1), value=3), x.tril(), torch.cat([i, i[:0], i * 2**33]),
        x.repeat_interleave(2, 0), x.roll(2, 0),
    ),
    "factories": lambda x, y, i: (
        torch.arange(2, 9, 3), torch.linspace(0, 1, 4) * x, torch.eye(4), torch.full((2,), 7),
        torch.tensor([1.0, 2, 3, 4]).mul_(2) * y, F.one_hot(i, 5), torch.ones_like(i),
    ),
    "out": lambda x, y, i: torch.add(i, 2, out=torch.empty_like(i)),
    "checkpoint": lambda x, y, i: F.dropout(
        checkpoint(lambda z: F.dropout(z * y, 0.5).tanh(), F.dropout(x, 0.5), use_reentrant=False)
    ),
    "in place": _written_in_parts,
    "assignment": _assigned,
    "gathers": lambda x, y, i: (
        x[i], x[-i], x[:, i % 4], x[i, i % 4], x.index_select(1, i % 4), F.embedding(i, x, 1),
        x.gather(1, (i[:6] % 4).view(3, 2)), x.gather(0, i[:, None].expand(7, 4)), i[i],
        x.view(5, 2, 2)[i, :, i % 2], x.view(5, 2, 2)[:, i[:, None] % 2, i % 2], x[i[0, None]],
        (x > 0)[i], x[i[:0]],
    ),
    "scatters": lambda x, y, i: (
        x.index_add(0, i[:5], y, alpha=2), x.scatter_add(1, (i[:6] % 4).view(3, 2), y[:3, :2]),
        x.index_put((i[:5],), y, accumulate=True), x.scatter(0, i[None, :4], y[:1]),
        x.scatter(1, i[:5, None] % 4, 9.0), i.scatter_add(0, i, i), (i > 9).scatter(0, i, True),
        x.index_copy(0, i[:1], y[:1]), x.index_fill(0, i[:2], 1),
        i.scatter_reduce(0, i, -i, "amin"),
    ),
    "scatter_reduce": lambda x, y, i: [
        x.scatter_reduce(0, i[:5, None].expand(5, 4), y, how, include_self=keeps)
        for how in ("sum", "mean", "amin", "amax") for keeps in (True, False)
    ],
    "noise": lambda x, y, i: (
        F.dropout(x.T, 0.4), torch.rand(3), torch.randn_like(x) * y, torch.randint(9, (4,)),
        torch.empty(30).normal_(), x[torch.randperm(5)], F.dropout(y, 0.5),
        torch.normal(x.detach(), 2),
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", CASES)
def test_operators(name):
    model = Function(CASES[name], torch.randn(5, 4), torch.randn(5, 4))
    assert_as_cpu(model, [(torch.tensor([3, 0, 4, 3, 1, 1, 3]),), (torch.randint(5, (7,)),)])


def test_half_precision():
    def function(x, weight, i):
        return (x @ weight).relu()[i].mean(0), x.detach().softmax(1) * 1e-3 * 1e5, x.softmax(1)

    model = Function(function, torch.randn(5, 4).half(), torch.randn(4, 3).half())
    assert_as_cpu(model, [(torch.tensor([3, 0, 3]),)], rtol=1e-2, atol=2e-2)


def test_forces_need_a_second_derivative():
    def function(weight, pos):
        with torch.enable_grad():
            pos = pos.detach().requires_grad_()
            energy = (pos @ weight).tanh().sum()
            return torch.autograd.grad(energy, pos, create_graph=True)[0]

    assert_as_cpu(Function(function, torch.randn(3, 4)), [(torch.randn(6, 3),)])


VIEWS = [
    lambda x, n: x.transpose(0, n % x.dim()),
    lambda x, n: x.movedim(n % x.dim(), -1),
    lambda x, n: x[n % len(x) :],
    lambda x, n: x[..., :: n % 3 + 1],
    lambda x, n: x.unsqueeze(n % x.dim()),
    lambda x, n: x.reshape(x.shape[-1], -1),
    lambda x, n: x.clone(),
    lambda x, n: x.add_(n),
    lambda x, n: x.mul_(x.flip(0)),
    lambda x, n: x[:1].zero_(),
]


@given(
    st.lists(st.tuples(st.sampled_from(VIEWS), st.integers(0, 9), st.integers(0, 9)), max_size=8)
)
def test_views_and_writes_alias_as_on_the_cpu(steps):
    def function(x):
        tensors = [x + 0]
        for step, source, n in steps:
            tensors.append(step(tensors[source % len(tensors)], n))
        return tensors

    x = torch.arange(24.0).view(2, 3, 4)
    torch.testing.assert_close(ipu.inferenceModel(Function(function), small(3))(x), function(x))


@given(
    st.integers(1, 300),
    st.integers(0, 500),
    st.integers(1, 40),
    st.sampled_from([1, 5, 64, 1472]),
    st.sampled_from(["sum", "mean", "amax"]),
)
def test_message_passing_at_any_size(nodes, edges, width, tiles, how):
    def function(x, weight, source, target):
        messages = (x @ weight).index_select(0, source)
        index = target[:, None].expand_as(messages)
        return torch.zeros_like(x).scatter_reduce(0, index, messages, how, include_self=False)

    args = torch.randn(nodes, width), torch.randn(width, width), *torch.randint(nodes, (2, edges))
    actual = ipu.inferenceModel(Function(function), small(tiles))(*args)
    torch.testing.assert_close(actual, function(*args), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(
    "name",
    [
        "softmax",
        "argmax",
        "fps",
        "nearest",
        "interpolation",
        "voxels",
        "graclus",
        "pooled graph",
        "triplets",
    ],
)
def test_an_operator_of_points_or_clusters(name):
    x, *rest = cast(SAMPLES[name].make(8, 3), torch.float32)
    assert_as_cpu(Function(SAMPLES[name].function, x), [rest])


@settings(max_examples=15)
@given(st.data())
def test_convolutions(data):
    def sizes(least, most):
        return data.draw(st.lists(st.integers(least, most), min_size=dims, max_size=dims))

    dims, groups, transposed = map(data.draw, (st.integers(1, 3), st.integers(1, 2), st.booleans()))
    kernel, stride, padding, dilation = sizes(1, 3), sizes(1, 2), sizes(0, 1), sizes(1, 2)
    extra = [step - 1 if transposed else 0 for step in stride]
    x = torch.randn(2, 2 * groups, *sizes(5, 6))
    weight = (
        torch.randn(2 * groups, 3, *kernel) if transposed else torch.randn(3 * groups, 2, *kernel)
    )
    settings = stride, padding, dilation, transposed, extra, groups
    model = Function(
        lambda *x: torch.convolution(*x, *settings), x, weight, torch.randn(3 * groups)
    )
    assert_as_cpu(model, [()], rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(
    "pool",
    [
        lambda x: F.max_pool1d(x[0, 0], 2),
        lambda x: F.max_pool1d(x[0, 0], 3, 2, 1, ceil_mode=True, return_indices=True),
        lambda x: F.max_pool2d(x[0], (2, 3), 1, dilation=2, return_indices=True),
        lambda x: F.max_pool2d(x[0], 2, 3, 1, ceil_mode=True),
        lambda x: F.max_pool3d(x, 2, padding=1),
    ],
)
def test_max_pooling_with_ties(pool):
    assert_as_cpu(Function(pool, torch.randint(4, (1, 2, 3, 5, 8)).float()), [()])


@pytest.mark.parametrize(
    "product",
    [
        lambda x, i: nn.scatter(x, i, 0, 6, "mul"),
        lambda x, i: x[:6].scatter_reduce(0, i[:, None].expand_as(x), x, "prod"),
        lambda x, i: x[:6].scatter_reduce(
            0, i[:, None].expand_as(x), x, "prod", include_self=False
        ),
        lambda x, i: nn.scatter(i + 1, i, 0, 6, "mul"),
    ],
)
def test_products_with_zeros_and_empty_segments(product):
    index = torch.tensor([0, 0, 0, 2, 2, 3, 4, 4, 0])
    assert_as_cpu(Function(product, torch.randint(-2, 3, (9, 8)).float()), [(index,)])


def test_order_is_limited_only_by_the_chips_memory():
    x, index = torch.randn(120_000, 2), torch.randint(3, (120_000,)).clamp(max=1)

    def ordered(x, index):
        pools = nn.QuantileAggregation([0.2, 0.5]), nn.SortAggregation(3)
        return [pool(x, index, dim_size=3) for pool in pools], x[:, 0].sort(stable=True)[1]

    torch.testing.assert_close(ipu.inferenceModel(Function(ordered))(x, index), ordered(x, index))
