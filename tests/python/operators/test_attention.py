"""Attention within segments, against PyTorch's attention on one segment after another."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from op_support import FORMS, form, identical, same, threads, with_gradients
from torch.nn.functional import scaled_dot_product_attention

from isobatch._ops.attention import segment_attention


def inputs(queries, keys, segments, channels, heads=2):
    rows = [torch.randn(n, heads, channels, dtype=torch.float64) for n in (queries, keys, keys)]
    return *rows, torch.randint(segments + 1, (queries,)), torch.randint(segments + 1, (keys,))


def attention(segments, seed=None, dropout=0.0):
    return lambda *given: segment_attention(*given, seed, segments, len(given[1]), dropout)


def plain(segments):
    def attend(queries, keys, values, query_index, key_index):
        out = 0 * (queries + keys.sum() + values.sum())
        for segment in range(segments):
            own, theirs = query_index == segment, key_index == segment
            if theirs.any():
                parts = [x.transpose(0, 1) for x in (queries[own], keys[theirs], values[theirs])]
                out = out.index_put((own,), scaled_dot_product_attention(*parts).transpose(0, 1))
        return out

    return attend


@settings(max_examples=40)
@given(st.integers(0, 80), st.integers(0, 80), st.integers(1, 6), st.integers(1, 19))
def test_every_form_is_attention_within_each_segment(queries, keys, segments, channels):
    torch.manual_seed(queries)
    given = inputs(queries, keys, segments, channels)
    expected = with_gradients(plain(segments), *given)
    for name in FORMS:
        with form(name):
            torch.testing.assert_close(
                with_gradients(attention(segments), *given), expected, rtol=1e-10, atol=1e-10
            )


@pytest.mark.parametrize("dropout", [0.3, 1.0])
def test_dropout_keeps_its_share_and_the_forms_drop_the_same_weights(dropout):
    given, seed = inputs(90, 70, 2, 5), torch.tensor(2**31 - 2)
    expected = with_gradients(attention(2, seed, dropout), *given)
    with form("portable"):
        torch.testing.assert_close(with_gradients(attention(2, seed, dropout), *given), expected)
    # With equal scores and one-hot values, the result holds the weights.
    zeros, index = torch.zeros(200, 2, 200), torch.zeros(200, dtype=torch.int64)
    first, second = (
        attention(1, seed - n, dropout)(zeros, zeros, torch.eye(200)[:, None] + zeros, index, index)
        for n in (0, 1)
    )
    for kept, share in ((first > 0, 1), (first * second > 0, 2), (first.prod(1) > 0, 2)):
        assert kept.double().mean() == pytest.approx((1 - dropout) ** share, abs=0.01)
    assert first.sum(2).mean() == pytest.approx(float(dropout < 1), abs=0.01)


def test_threads_dtypes_and_second_derivatives():
    given = inputs(900, 900, 20, 16)
    results = []
    for count in (1, 2):
        with threads(count):
            results.append(with_gradients(attention(20), *given))
    for pair in zip(*results, strict=True):
        identical(*pair)
    for dtype, tolerance in ((torch.float32, 1e-5), (torch.bfloat16, 5e-2)):
        narrow = [x.to(dtype) if x.is_floating_point() else x.int() for x in given]
        same(attention(20)(*narrow), results[0][0].to(dtype), rtol=tolerance, atol=tolerance)
    small = [x.requires_grad_(x.is_floating_point()) for x in inputs(4, 5, 1, 2, heads=1)]
    assert torch.autograd.gradgradcheck(attention(1), small)


def test_bad_arguments():
    given = inputs(4, 40, 2, 3)
    with pytest.raises(IndexError, match="segment_attention: an index is"):
        attention(0)(*given)
    with form("portable"), pytest.raises(RuntimeError, match="more than 2 keys"):
        segment_attention(*given, None, 2, 2, 0.0)
