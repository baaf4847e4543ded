"""The softmax, the product and the row of an extreme, against PyTorch on each segment."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from op_support import FORMS, form, identical, same, with_gradients
from torch_geometric import utils

from isobatch import nn

NAN, INF, SEGMENTS = math.nan, math.inf, 4


@st.composite
def segmented(draw, values):
    index = draw(st.lists(st.integers(0, SEGMENTS - 1), max_size=12))
    channels = draw(st.sampled_from([1, 2, 3, 8, 11]))
    size = len(index) * channels
    x = draw(st.lists(st.sampled_from(values), min_size=size, max_size=size))
    return torch.tensor(x).double().view(-1, channels), torch.tensor(index, dtype=torch.int64)


@given(segmented([0.0, 0.5, -3.0, 40.0, -700.0, 1e300, -INF, -INF, NAN]))
def test_softmax_as_that_of_each_segment(case):
    x, index = case
    expected = torch.zeros_like(x)
    for segment in range(SEGMENTS):
        expected[index == segment] = x[index == segment].softmax(0)
    for name in FORMS:
        with form(name):
            same(nn.softmax(x, index), expected, rtol=1e-14, atol=1e-300)


@pytest.mark.parametrize("dim", [0, 1, -1])
@pytest.mark.parametrize("by_ptr", [False, True])
def test_softmax_as_pyg(dim, by_ptr, each_form):
    x, index = torch.randn(6, 6, 6, dtype=torch.float64), torch.tensor([0, 0, 0, 1, 3, 3])
    given = {"ptr": torch.tensor([0, 3, 4, 4, 6])} if by_ptr else {"index": index}
    ours = with_gradients(lambda x: nn.softmax(x, **given, dim=dim), x)
    torch.testing.assert_close(ours, with_gradients(lambda x: utils.softmax(x, index, dim=dim), x))


def test_softmax_gives_rows_outside_ptr_nothing(each_form):
    x = torch.tensor([NAN, 2, 2, INF])
    out, grad = with_gradients(lambda x: nn.softmax(x, ptr=torch.tensor([1, 3])), x)
    identical(out, [0, 0.5, 0.5, 0])
    identical(grad[[0, 3]], [0, 0])


@given(segmented([0.0, 1.0, -2.0, 0.5, 3.0]))
def test_a_product_and_its_gradient_with_zeros(case):
    x, index = case

    def plain(x):
        return torch.stack([x[index == segment].prod(0) for segment in range(SEGMENTS)])

    for name in FORMS:
        with form(name):
            ours = with_gradients(lambda x: nn.scatter(x, index, 0, SEGMENTS, "mul"), x)
        torch.testing.assert_close(ours, with_gradients(plain, x))


@given(segmented([0.0, -0.0, 1.0, 1.0, -2.0, INF, -INF, NAN]), st.sampled_from(["min", "max"]))
def test_the_row_of_an_extreme_is_the_first(case, reduce):
    x, index = case
    expected = torch.full((SEGMENTS, x.shape[1]), len(x))
    for segment in index.unique():
        rows = (index == segment).nonzero()[:, 0]
        expected[segment] = rows[getattr(x[rows], f"arg{reduce}")(0)]
    for name in FORMS:
        with form(name):
            identical(getattr(nn, f"scatter_arg{reduce}")(x.t(), index, 1, SEGMENTS).t(), expected)


def test_the_row_of_an_extreme_among_integers():
    x, index = torch.tensor([2**62, 2**62 + 1, -5, -5]), torch.tensor([0, 0, 2, 2])
    identical(nn.scatter_argmax(x, index), [1, 4, 2])
    identical(nn.scatter_argmin(x, index), [0, 4, 2])


X, INDEX = torch.zeros(3), torch.tensor([0, 2, 1])


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda: nn.softmax(X), ValueError, "softmax: either index or ptr"),
        (lambda: nn.softmax(X, INDEX, None, 2), IndexError, "softmax: index holds 2"),
        (lambda: nn.softmax(X, ptr=INDEX), ValueError, "softmax: ptr must not decrease"),
        (lambda: nn.softmax(X, INDEX, dim=1), ValueError, "softmax: dim is 1"),
        (lambda: nn.scatter(X, -INDEX, reduce="mul"), IndexError, "index holds -2"),
        (lambda: nn.scatter_argmin(X, INDEX, 0, 1), IndexError, "scatter_argmin: index holds 2"),
        (lambda: nn.scatter_argmax(X, INDEX[:2]), ValueError, "scatter_argmax: index must have"),
    ],
)
def test_a_bad_argument_is_named(call, error, text):
    with pytest.raises(error, match=text):
        call()
