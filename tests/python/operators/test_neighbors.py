import math
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from op_support import Calls, form, identical, with_triton

from isobatch import nn


def plain_pairs(x, y, k, r=None, allowed=None):
    """Sorts all distances, in float64."""
    x, y = x.double().numpy(), y.double().numpy()
    pairs = []
    for i, query in enumerate(y):
        distances = np.square(x - query).sum(1)
        keep = np.ones(len(x), bool) if allowed is None else allowed[i].numpy()
        keep = keep if r is None else keep & (distances < r * r)
        order = np.argsort(distances, kind="stable")
        pairs += [(i, j) for j in order[keep[order]][:k]]
    return torch.tensor(pairs, dtype=torch.int64).view(-1, 2).T


def assert_slots_hold(slots, pairs, k, points):
    edges, mask = slots
    identical(edges[:, mask], pairs)
    identical(edges[0], torch.arange(len(mask)) // max(k, 1))
    assert ((edges[1] >= 0) & (edges[1] < max(points, 1))).all()


def affordable(cloud, form, most):
    """Triton's interpreter can take only so many queries."""
    return [part[:: len(part) // most + 1] for part in cloud] if form == "triton" else cloud


@st.composite
def clouds(draw, dimensions):
    """Points on a coarse grid, so that distances are exact and often tie."""
    sizes = draw(st.lists(st.integers(0, 12) | st.integers(65, 150), min_size=3, max_size=3))
    random = np.random.default_rng(draw(st.integers(0, 999)))
    x = torch.from_numpy(random.integers(-3, 4, (sum(sizes), dimensions))).float()
    return (
        x,
        torch.repeat_interleave(torch.tensor(sizes)),
        torch.from_numpy(random.random(len(x)) < 0.9),
    )


@with_triton
@given(
    st.data(), st.sampled_from([1, 2, 3, 9, 20]), st.integers(0, 80), st.none() | st.integers(0, 12)
)
def test_against_sorting_all_distances(each_form, data, dimensions, k, r):
    x, batch_x, mask_x = data.draw(clouds(dimensions))
    y, batch_y, mask_y = affordable(data.draw(clouds(dimensions)), each_form, 16)
    allowed = (batch_y[:, None] == batch_x) & mask_x & mask_y[:, None]
    options = {"batch_x": batch_x, "batch_y": batch_y, "mask_x": mask_x, "mask_y": mask_y}

    def search(**more):
        if r is None:
            return nn.knn(x, y, k, **options, **more)
        return nn.radius(x, y, r, max_num_neighbors=k, **options, **more)

    expected = plain_pairs(x, y, k, r, allowed)
    identical(search(), expected)
    slots = search(static=True)
    assert slots[0].shape == (2, len(y) * k)
    assert_slots_hold(slots, expected, k, len(x))


@given(st.data(), st.integers(1, 20), st.booleans())
def test_the_portable_form_searches_graph_by_graph(data, k, is_shuffled):
    (x, batch_x, mask_x), (y, batch_y, _) = (data.draw(clouds(2)) for _ in range(2))
    batch_x = batch_x[torch.randperm(len(x))] if is_shuffled else batch_x
    width = int(batch_x[mask_x].bincount(minlength=1).max())
    search = partial(nn.knn, x, y, k, batch_x, batch_y, static=True, mask_x=mask_x)
    with form("portable"), Calls() as calls:
        slots = search(max_num_nodes=width)
    expected = plain_pairs(x, y, k, None, (batch_y[:, None] == batch_x) & mask_x)
    assert_slots_hold(slots, expected, k, len(x))
    compared = [args[0].shape[1] for op, args in calls.seen if op is torch.ops.aten.topk.default]
    assert max(compared, default=0) <= max(width, k)


def test_a_graph_beyond_the_stated_size_is_never_cut():
    x, batch = torch.randn(9, 2), torch.arange(9) // 5
    with form("portable"), pytest.raises(RuntimeError, match="more points than its max_num_nodes"):
        nn.knn_graph(x, 2, batch, static=True, max_num_nodes=4)


@with_triton
@given(clouds(2), st.integers(1, 9), st.booleans())
def test_graphs_against_sorting_all_distances(each_form, cloud, k, loop):
    x, batch, mask = affordable(cloud, each_form, 40)
    allowed = (batch[:, None] == batch) & mask & mask[:, None]
    allowed &= loop | ~torch.eye(len(x), dtype=torch.bool)
    identical(
        nn.knn_graph(x, k, batch, loop, mask=mask), plain_pairs(x, x, k, None, allowed).flip(0)
    )
    actual = nn.radius_graph(x, 2, batch, loop, k, "target_to_source", mask=mask)
    identical(actual, plain_pairs(x, x, k, 2, allowed))


@pytest.mark.parametrize("dimensions", [3, 12, 40])
@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-25, 0), (1e25, 0), (1e-2, 1e3)])
def test_large_clouds_are_exact(dimensions, scale, offset):
    x = torch.randn(3000, dimensions) * scale + offset * torch.randint(-1, 2, (3000, 1))
    identical(nn.knn(x, x[:150] + scale / 8, 9), plain_pairs(x, x[:150] + scale / 8, 9))
    identical(nn.knn(x, x, 5)[:, :500], plain_pairs(x, x[:100], 5))


def test_very_many_duplicates():
    x = torch.zeros(200_000, 3)
    x[::2] = 1
    found = nn.knn_graph(x, 2)[0].view(-1, 2)
    assert found[:4].tolist() == [[2, 4], [3, 5], [0, 4], [1, 5]]
    assert found[-2:].tolist() == [[0, 2], [1, 3]]


@pytest.mark.parametrize("dimensions", [3, 20])
@pytest.mark.parametrize("share", [0.03, 0.5, 1])
@pytest.mark.parametrize(("k", "r"), [(1, None), (9, None), (40, None), (9, 1.5)])
def test_duplicates_among_other_points_tie_by_index(dimensions, share, k, r):
    x = torch.randn(4000, dimensions)
    places = torch.randint(-1, 2, (6, dimensions)).float()[torch.randint(6, (4000,))]
    x = torch.where(torch.rand(4000, 1) < share, places, x)
    x[::2] = torch.where(x[::2] == 0, -0.0, x[::2])
    if r is None:
        graph, pairs = nn.knn_graph(x, k), nn.knn(x, x[:60], k)
    else:
        graph, pairs = (
            nn.radius_graph(x, r, max_num_neighbors=k),
            nn.radius(x, x[:60], r, None, None, k),
        )
    identical(pairs, plain_pairs(x, x[:60], k, r))
    others = ~torch.eye(60, 4000, dtype=torch.bool)
    identical(graph[:, graph[1] < 60].flip(0), plain_pairs(x, x[:60], k, r, others))


@with_triton
def test_too_few_points_leave_masked_self_loops(each_form):
    edges, mask = nn.knn_graph(torch.tensor([0.0, 1, 5]), 2, torch.tensor([0, 0, 1]), static=True)
    assert edges.tolist() == [[1, 0, 0, 1, 2, 2], [0, 0, 1, 1, 2, 2]]
    assert mask.tolist() == [True, False, True, False, False, False]


@with_triton
def test_ties_on_a_grid_go_by_index(each_form):
    grid = torch.cartesian_prod(torch.arange(6), torch.arange(6))
    assert nn.knn_graph(grid, 6)[0].view(36, 6)[14].tolist() == [8, 13, 15, 20, 7, 9]


@with_triton
def test_sixteen_bit_and_distant_points_are_exact(each_form):
    far = torch.tensor([0.0, 300, 900]).half()
    assert nn.knn_graph(far, 1).tolist() == [[1, 0, 1], [0, 1, 2]]
    x = 1000 + torch.rand(40, 3) / 4
    identical(nn.radius(x, x, 0.1), plain_pairs(x, x, 32, 0.1))


@with_triton
def test_a_radius_keeps_the_nearest_strictly_inside(each_form):
    x, y = torch.tensor([0.9, 0.5, 0.1, 1.0]), torch.tensor([0.0])
    assert nn.radius(x, y, 1, max_num_neighbors=1).tolist() == [[0], [2]]
    assert nn.radius(x, y, 1, max_num_neighbors=9)[1].tolist() == [2, 1, 0]


def test_a_huge_limit_costs_nothing():
    x = torch.arange(1000.0)
    assert nn.radius_graph(x, 1.5, max_num_neighbors=2**62).shape == (2, 1998)


@with_triton
def test_points_that_are_not_finite_are_left_out(each_form):
    x = torch.tensor([0.0, math.nan, 1, math.inf])
    assert nn.knn_graph(x, 3).tolist() == [[2, 0], [0, 2]]


@with_triton
def test_cosine_ranks_by_angle(each_form):
    x, y = torch.randn(90, 5, dtype=torch.float64), torch.randn(7, 5, dtype=torch.float64)
    x[3] = 0
    similarity = torch.cosine_similarity(y[:, None], x, dim=2)
    identical(nn.knn(x, y, 90, cosine=True)[1].view(7, 90), similarity.argsort(1, descending=True))


X = torch.rand(4, 2)


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (
            lambda: nn.knn_graph(X, 1, torch.tensor([0, 1, 0, 1])),
            ValueError,
            "knn: .* must be sorted",
        ),
        (lambda: nn.knn_graph(X, 1, torch.arange(4), batch_size=3), IndexError, "holds 3"),
        (lambda: nn.knn_graph(X, 1, torch.arange(3)), ValueError, r"shape \[4\]"),
        (lambda: nn.knn(X, X, 1, torch.arange(4)), ValueError, "both batch_x and batch_y"),
        (lambda: nn.knn(X, X.T, 1), ValueError, r"y must have the shape \[\*, 2\]"),
        (lambda: nn.knn_graph(X, -1), ValueError, "k must be at least 0"),
        (lambda: nn.knn_graph(X, 2**50, static=True), ValueError, "would not fit"),
        (
            lambda: nn.knn_graph(torch.ones(10**6), 10**6, torch.zeros(10**6).long()),
            ValueError,
            "would not fit",
        ),
        (lambda: nn.knn_graph(X, 1, flow="up"), ValueError, "'up'"),
        (lambda: nn.knn_graph(X, 1, mask=torch.ones(4)), ValueError, "must be bool"),
        (lambda: nn.radius_graph(X, math.nan), ValueError, "r must be at least 0"),
    ],
)
def test_bad_arguments_are_named(call, error, text):
    with pytest.raises(error, match=text):
        call()


@pytest.mark.parametrize("r", [0.4, 10.0])
@pytest.mark.parametrize("dimensions", [3, 20])
def test_a_search_may_want_all_points(r, dimensions):
    x = torch.rand(300, dimensions, generator=torch.Generator().manual_seed(0))
    identical(nn.radius(x, x, r, max_num_neighbors=300), plain_pairs(x, x, 300, r))
    identical(nn.knn(x, x[:9], 10**6), plain_pairs(x, x[:9], 300))
