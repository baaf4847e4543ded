"""fps, nearest and knn_interpolate, against plain loops."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from op_support import FORMS, form, identical, same, with_gradients, with_triton

from isobatch import nn

NAN, INF = math.nan, math.inf
# Few distinct values, so that most clouds have ties and duplicates.
coordinates = st.sampled_from([0.0, 0.0, 1.0, 1.0, 2.0, -1.5, 3.0, 7.0, NAN, INF])


@st.composite
def clouds(draw):
    rows = draw(st.lists(st.tuples(st.integers(0, 3), coordinates, coordinates, st.integers(0, 5))))
    table = torch.tensor(sorted(rows, key=lambda row: row[0]), dtype=torch.float64).view(-1, 4)
    return table[:, 1:3], table[:, 0].long(), table[:, 3] > 0


def usable(x, batch, mask, graph):
    return ((batch == graph) & mask & x.isfinite().all(1)).nonzero()[:, 0]


def farthest(points, count, first=0):
    points, distances, taken = points.numpy(), np.inf, [first]
    while len(taken) < count:
        distances = np.minimum(distances, sum(np.square(points - points[taken[-1]]).T))
        distances[taken[-1]] = -1
        taken.append(int(distances.argmax()))
    return taken[:count]


@with_triton
@given(clouds(), st.sampled_from([0.125, 0.5, 0.75, 1.0]))
def test_fps_as_a_plain_loop(each_form, cloud, ratio):
    x, batch, mask = cloud
    expected = []
    for graph in range(4):
        rows = usable(*cloud, graph)
        expected += rows[farthest(x[rows], math.ceil(ratio * len(rows)))].tolist()
    assert nn.fps(x, batch, ratio, False, mask=mask).tolist() == expected
    index, used = nn.fps(x, batch, ratio, False, 4, static=True, mask=mask)
    empty = len(index) - len(expected)
    assert index.tolist() == expected + [len(x) - 1] * empty
    assert used.tolist() == [True] * len(expected) + [False] * empty


def test_fps_of_a_large_cloud_is_exact():
    x = torch.randn(6000, 3) * torch.rand(6000, 1)
    assert nn.fps(x, None, 0.05, False).tolist() == farthest(x, 300)


@with_triton
def test_fps_counts_as_its_peers_do(each_form):
    """In float64, 0.07 * 100 would round up to 8."""
    assert len(nn.fps(torch.randn(100, 2, 2), ratio=0.07)) == 7
    assert len(nn.fps(torch.randn(5), ratio=1e-60)) == 1


@with_triton
def test_fps_starts_anywhere_and_follows_the_seed(each_form):
    x, batch = torch.randn(200, 3), torch.arange(40).repeat_interleave(5)
    torch.manual_seed(1)
    index = nn.fps(x, batch, 0.6)
    torch.manual_seed(1)
    identical(nn.fps(x, batch, 0.6, max_num_nodes=5), index)
    assert set((index[::3] % 5).tolist()) == set(range(5))
    for points, taken in zip(x.view(40, 5, 3), (index.view(40, 3) % 5).tolist(), strict=True):
        assert taken == farthest(points, 3, taken[0])


def distances_to(cloud, query, graph):
    rows = usable(*cloud, graph).tolist() if query.isfinite().all() else []
    return sorted((float((cloud[0][row] - query).square().sum()), row) for row in rows)


@given(clouds(), clouds())
def test_nearest_as_a_plain_loop(queries, points):
    found = [
        distances_to(points, x, graph) if counts else []
        for x, graph, counts in zip(*queries, strict=True)
    ]
    masks = {"mask_x": queries[2], "mask_y": points[2]}
    for name in FORMS:
        with form(name):
            index = nn.nearest(queries[0], points[0], queries[1], points[1], **masks)
        assert index.tolist() == [pairs[0][1] if pairs else -1 for pairs in found]


@given(clouds(), clouds(), st.integers(0, 4))
def test_interpolation_as_a_plain_loop(points, queries, k):
    weights = torch.zeros(len(queries[0]), len(points[0]), dtype=torch.float64)
    for i, (query, graph, counts) in enumerate(zip(*queries, strict=True)):
        for distance, row in distances_to(points, query, graph)[: k * bool(counts)]:
            weights[i, row] = 1 / max(distance, 1e-16)
    weights /= weights.sum(1, keepdim=True).clamp(min=1e-300)
    x = torch.randn(len(points[0]), 6, dtype=torch.float64)
    given = (points[0], queries[0], points[1], queries[1], k)

    def interpolate(values):
        return nn.knn_interpolate(values, *given, mask_x=points[2], mask_y=queries[2])

    expected = with_gradients(lambda values: weights @ values, x)
    x[weights.sum(0) == 0] = NAN  # A point that is nobody's neighbour has no effect.
    for name in FORMS:
        with form(name):
            for ours, theirs in zip(with_gradients(interpolate, x), expected, strict=True):
                same(ours, theirs)


def test_interpolation_gives_positions_no_gradient(each_form):
    x, pos = torch.randn(5, 2, 3).half().requires_grad_(), torch.randn(5, 3, requires_grad=True)
    out = nn.knn_interpolate(x, pos, pos[:4] + 1)
    assert (out.shape, out.dtype) == ((4, 2, 3), torch.float32)
    assert torch.autograd.grad(out.sum(), [x, pos], allow_unused=True)[1] is None


X, BATCH = torch.zeros(3, 2), torch.tensor([0, 1, 1])


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda: nn.fps(X, ratio=0), ValueError, "fps: ratio must be above 0.*not 0"),
        (lambda: nn.fps(X, ratio=NAN), ValueError, "fps: ratio.*not nan"),
        (lambda: nn.fps(X, ratio=2), ValueError, "fps: ratio.*not 2"),
        (lambda: nn.fps(X, BATCH.flip(0)), ValueError, "fps: the batch of x must be sorted"),
        (lambda: nn.fps(X, BATCH, batch_size=1), IndexError, "fps: the batch of x holds 1"),
        (lambda: nn.fps(X, BATCH[:2]), ValueError, r"fps: the batch of x .*\[3\], not \[2\]"),
        (lambda: nn.fps(X, mask=BATCH), ValueError, "fps: the mask of x must be bool"),
        (lambda: nn.nearest(X, X[:, :1]), ValueError, r"nearest: y must have the shape \[\*, 2\]"),
        (lambda: nn.nearest(X, X, BATCH), ValueError, "nearest: .*both batch_x and batch_y"),
        (lambda: nn.nearest(X, X, BATCH, 1 - BATCH), ValueError, "nearest: the batch of y must"),
        (lambda: nn.knn_interpolate(X[:2], X, X), ValueError, "knn_interpolate: pos_x must"),
        (lambda: nn.knn_interpolate(X, X, X, k=-1), ValueError, "knn_interpolate: k must"),
    ],
)
def test_a_bad_argument_is_named(call, error, text):
    with pytest.raises(error, match=text):
        call()


def test_the_portable_fps_refuses_a_graph_beyond_its_bound():
    with form("portable"), pytest.raises(RuntimeError, match="more points than max_num_nodes"):
        nn.fps(torch.randn(20, 3), max_num_nodes=5)
