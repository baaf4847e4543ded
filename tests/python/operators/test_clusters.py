"""voxel_grid, graclus, the pooling of graphs and triplets, against plain loops and PyG."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from op_support import FORMS, form, identical, same, with_gradients
from torch_geometric import EdgeIndex, Index, transforms
from torch_geometric import nn as pyg
from torch_geometric.data import Batch, Data

from isobatch import nn

NAN, INF, NODES = math.nan, math.inf, 9
nodes = st.integers(0, NODES - 1)


@st.composite
def edge_lists(draw):
    """With loops and repeated edges: `edge_index`, weights and a mask."""
    weights = st.sampled_from([0.0, 1.0, 1.0, 2.0, 0.5, INF, -1.0, NAN])
    rows = draw(st.lists(st.tuples(nodes, nodes, weights, st.integers(0, 4)), max_size=40))
    table = torch.tensor(rows, dtype=torch.float64).view(-1, 4)
    return table[:, :2].t().long(), table[:, 2], table[:, 3] > 0


def test_voxels_count_the_first_axis_fastest_and_the_graph_slowest(each_form):
    pos = torch.tensor([[0.0, 0], [11, 9], [2, 8], [2, 2], [8, 3]])
    batch = torch.tensor([0, 0, 0, 1, 1])
    assert nn.voxel_grid(pos, 5).tolist() == [0, 5, 3, 0, 1]
    assert nn.voxel_grid(pos, [5, 5], batch).tolist() == [0, 5, 3, 6, 7]
    assert nn.voxel_grid(pos, torch.tensor(5), batch, -1, [18, 14]).tolist() == [0, 10, 4, 16, 17]
    assert nn.voxel_grid(pos[:, 0].long(), 5, batch, end=19).tolist() == [0, 2, 0, 4, 5]
    assert nn.voxel_grid(pos[:0], 5, batch[:0]).shape == (0,)


def test_a_point_outside_the_grid_stays_in_its_graph(each_form):
    pos = torch.tensor([-9.0, 0, 2.5, 99, NAN, INF, -INF])
    batch = torch.ones(7, dtype=torch.int64)
    assert nn.voxel_grid(pos, 1, batch, 0, 2.9).tolist() == [3, 3, 5, 5, 3, 5, 3]
    assert nn.voxel_grid(pos, 1, batch, mask=pos.abs() != 9).tolist()[:3] == [100, 100, 102]
    assert nn.voxel_grid(pos[4:], 1, batch[4:]).tolist() == [1, 1, 1]


@given(edge_lists(), st.booleans())
def test_graclus_as_a_plain_loop(edges, is_weighted):
    edge_index, weight, mask = edges
    weights = weight.tolist() if is_weighted else [1] * len(weight)
    listed = zip(*edge_index.tolist(), weights, mask, strict=True)
    usable = sorted((u, -w, v) for u, v, w, counts in listed if counts and u != v and w >= 0)
    pairs = {}
    for u, _, v in usable:
        if u not in pairs and v not in pairs:
            pairs[u] = pairs[v] = min(u, v)
    for name in FORMS:
        with form(name):
            cluster = nn.graclus(edge_index, weight if is_weighted else None, NODES, mask=mask)
        assert cluster.tolist() == [pairs.get(node, node) for node in range(NODES)]


def test_graclus_of_a_path_needs_all_its_rounds(each_form):
    path = torch.stack([torch.arange(11), torch.arange(1, 12)])
    identical(nn.graclus(path), torch.arange(12) // 2 * 2)
    if each_form == "portable":
        with pytest.raises(RuntimeError, match="more nodes than max_num_nodes"):
            nn.graclus(path, max_num_nodes=11)


@given(
    edge_lists(),
    st.lists(st.sampled_from([-(2**63), -3, 0, 1, 2, 70, 2**63 - 1]), min_size=9, max_size=9),
    st.sampled_from(["max_pool", "avg_pool"]),
)
def test_pooling_as_pyg(edges, cluster, name):
    cluster, edge_index = torch.tensor(cluster), edges[0].contiguous()
    shapes = (NODES, 5), (NODES, 3), (edge_index.shape[1], 2)
    values = [torch.randn(shape, dtype=torch.float64) for shape in shapes]

    def pool(module, x, pos, edge_attr, **options):
        data = Data(x, edge_index, edge_attr, pos=pos, batch=cluster.sign() + 1)
        return getattr(module, name)(cluster, data, **options)

    def floats(module):
        def run(*inputs):
            pooled = pool(module, *inputs)
            return torch.cat([pooled[key].flatten() for key in ("x", "pos", "edge_attr")])

        return with_gradients(run, *values)

    expected = pool(pyg, *values)
    for each in FORMS:
        with form(each):
            torch.testing.assert_close(floats(nn), floats(pyg))
            actual, static = pool(nn, *values), pool(nn, *values, static=True)
        assert type(actual) is type(expected)
        torch.testing.assert_close(actual.to_dict(), expected.to_dict())
        identical(static.edge_index[:, static.edges_mask], expected.edge_index)
        same(static.edge_attr[static.edges_mask], expected.edge_attr)
        same(static.x[static.nodes_mask], expected.x)
        assert not static.nodes_mask[static.edge_index[:, ~static.edges_mask]].any()


def test_pooling_drops_masked_nodes_with_their_edges(each_form):
    x = torch.tensor([[1.0], [NAN], [3], [4]])
    data = Data(x, torch.tensor([[0, 1, 2, 3], [1, 3, 3, 0]]))
    pooled = nn.avg_pool(torch.tensor([5, 5, 5, 2]), data, mask=~x[:, 0].isnan())
    identical(pooled.x, [[4], [2]])
    assert pooled.edge_index.tolist() == [[0, 1], [1, 0]]


def test_pooling_of_bare_points_of_nothing_and_with_a_transform(each_form):
    cluster, pos = torch.tensor([3, 1, 3]), torch.tensor([[0.0], [5], [2]])
    assert nn.max_pool(cluster, Data(pos=pos)).to_dict().keys() == {"pos"}
    data = Batch.from_data_list([Data(pos=pos, edge_index=torch.tensor([[0], [1]]))])
    pooled = nn.max_pool(cluster, data, transforms.Distance(norm=False))
    identical(pooled.edge_attr, [[4]])
    empty = Data(pos[:0], data.edge_index[:, :0], batch=cluster[:0])
    assert nn.max_pool(cluster[:0], empty).x.shape == (0, 1)
    assert nn.max_pool(cluster[:0], empty, static=True).nodes_mask.tolist() == [False]


@pytest.mark.parametrize("name", ["max_pool_neighbor_x", "avg_pool_neighbor_x"])
@pytest.mark.parametrize("flow", ["source_to_target", "target_to_source"])
def test_pooling_of_neighbours_as_pyg(name, flow):
    data = Data(torch.randn(9, 5, dtype=torch.float64), torch.randint(8, (2, 20)))
    same(*(getattr(module, name)(data.clone(), flow).x for module in (nn, pyg)))


@given(edge_lists())
def test_triplets_as_a_plain_loop(edges):
    edge_index, _, mask = edges
    listed = [(e, *ends) for e, ends in enumerate(edge_index.t().tolist()) if mask[e]]
    paths = sorted(
        (ji, k, kj, i, j) for ji, j, i in listed for kj, k, to in listed if to == j and k != i
    )
    expected = torch.tensor(paths, dtype=torch.int64).view(-1, 5).t()[[3, 4, 1, 2, 0]]
    empty = torch.tensor([NODES - 1] * 3 + [max(len(mask) - 1, 0)] * 2)[:, None].expand(5, 2)
    for name in FORMS:
        with form(name):
            i, j, *found = nn.triplets(edge_index, NODES, mask=mask)
            slots = {"max_num_triplets": len(paths) + 2, "static": True}
            *in_slots, used = nn.triplets(edge_index, NODES, mask=mask, **slots)[2:]
        identical(torch.stack([j, i]), edge_index)
        identical(torch.stack(found), expected)
        identical(torch.stack(in_slots), torch.cat([expected, empty], 1))
        assert used.tolist() == [True] * len(paths) + [False] * 2


def test_pygs_index_classes_are_taken():
    edge_index, cluster = torch.randint(9, (2, 30)), torch.randint(4, (9,))

    def results(edges, index):
        pooled = nn.max_pool(index, Data(torch.ones(9, 1), edges))
        return nn.graclus(edges), pooled.edge_index, *nn.triplets(edges, 9)[2:]

    actual = results(EdgeIndex(edge_index), Index(cluster))
    for ours, expected in zip(actual, results(edge_index, cluster), strict=True):
        identical(ours, expected)


POS, IDS = torch.tensor([[0.0, 0], [1, 1], [2, 2]]), torch.tensor([0, 1, 2])
RING = torch.stack([IDS, IDS.roll(1)])


def test_too_many_triplets_are_never_cut(each_form):
    with pytest.raises((ValueError, RuntimeError), match=r"triplets: .* 2 slots"):
        nn.triplets(RING, 3, max_num_triplets=2, static=True)


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda: nn.voxel_grid(POS, 0), ValueError, "voxel_grid: size must be above 0, not 0"),
        (lambda: nn.voxel_grid(POS, NAN), ValueError, "voxel_grid: size must be finite"),
        (lambda: nn.voxel_grid(POS, [1] * 3), ValueError, "size has 3 values, but pos has 2"),
        (lambda: nn.voxel_grid(POS, 1, None, 2, 1), ValueError, "end, 1, is below start, 2"),
        (lambda: nn.voxel_grid(POS, 1e-12), ValueError, "more voxels than int64"),
        (lambda: nn.voxel_grid(POS, 1, -IDS), IndexError, "voxel_grid: batch holds -1"),
        (lambda: nn.graclus(RING, None, 2), IndexError, "graclus: .* holds 2"),
        (lambda: nn.graclus(RING, POS), ValueError, r"graclus: weight must have the shape \[3\]"),
        (lambda: nn.graclus(IDS), ValueError, "graclus: edge_index must be"),
        (lambda: nn.max_pool(IDS[:2], Data(None, RING)), IndexError, "pool_edges: .* holds 2"),
        (lambda: nn.max_pool(IDS[:2], Data(POS)), ValueError, r"shape \[3\], not \[2\]"),
        (lambda: nn.avg_pool(POS[:, 0], Data(POS)), ValueError, "cluster must be int32 or int64"),
        (lambda: nn.avg_pool(IDS, Data(batch=IDS[:2])), ValueError, "avg_pool: batch is"),
        (lambda: nn.triplets(RING, 2), IndexError, "triplets: .* holds 2"),
        (lambda: nn.triplets(RING, 3, static=True), ValueError, "needs max_num_triplets"),
    ],
)
def test_a_bad_argument_is_named(call, error, text):
    with pytest.raises(error, match=text):
        call()
