"""Which nodes and edges the neighbour loader draws."""

from collections import Counter
from itertools import combinations

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sampling_support import (
    BOUGHT,
    BUYS,
    KNOWS,
    allow_trimming,
    assert_sound,
    contents,
    needs_pyg_lib,
    node_store,
    real,
    roomy,
    shapes,
    shop,
    star,
    web,
    whole_neighbourhoods,
)
from scipy.stats import chisquare
from support import assert_same
from torch_geometric.data import Data
from torch_geometric.loader import NeighborLoader
from torch_geometric.nn import GraphSAGE, to_hetero
from torch_geometric.sampler import NumNeighbors
from torch_geometric.utils import is_undirected, to_undirected

from isobatch import FixedSizeNeighborLoader, FixedSizeOptions, IsobatchWarning, unpad

SUBGRAPHS = ["directional", "bidirectional", "induced"]


def one_batch(data, fan_outs, seeds, **arguments):
    count = len(seeds[1] if isinstance(seeds, tuple) else seeds)
    arguments.setdefault("fixed_size_options", roomy())
    (batch,) = FixedSizeNeighborLoader(data, fan_outs, seeds, batch_size=count, **arguments)
    return batch


def draws_from_the_hub(data, fan_out, times=3000, **arguments):
    """The edges that node 0 drew, each of many times."""
    options = FixedSizeOptions(times * (fan_out + 1) + 1, times * fan_out)
    batch = one_batch(data, [fan_out], [0] * times, fixed_size_options=options, **arguments)
    draws = [[] for _ in range(times)]
    for target, edge in zip(real(batch, "edge_index")[1], real(batch, "e_id"), strict=True):
        draws[target].append(int(edge))
    return draws


@allow_trimming
@given(
    seed=st.integers(0, 2**31),
    typed=st.booleans(),
    fan_outs=st.lists(st.integers(-1, 4), max_size=3),
    batch_size=st.integers(1, 9),
    budget=st.tuples(st.integers(10, 90), st.integers(0, 120)),
    subgraph_type=st.sampled_from(SUBGRAPHS),
    replace=st.booleans(),
    disjoint=st.booleans(),
)
def test_every_batch_is_part_of_the_graph(seed, typed, fan_outs, batch_size, budget, **arguments):
    torch.manual_seed(seed)
    data, seeds = shop() if typed else web(), torch.randint(30, (13,))
    loader = FixedSizeNeighborLoader(
        data,
        fan_outs,
        ("u", seeds) if typed else seeds,
        batch_size=batch_size,
        fixed_size_options=FixedSizeOptions(*budget),
        shuffle=True,
        **arguments,
    )
    batches, inputs = list(loader), []
    assert len(batches) == len(loader)
    assert len(set(map(shapes, batches))) == 1
    for batch in batches:
        assert_sound(batch, data, mirrored=arguments["subgraph_type"] == "bidirectional")
        store = node_store(batch, "u" if typed else None)
        assert store.batch_size == batch.batch_size == batch_size
        assert torch.equal(store.input_id == -1, ~store.seed_mask)
        chosen = store.input_id[store.seed_mask]
        assert torch.equal(store.n_id[:batch_size][store.seed_mask], seeds[chosen])
        assert ("ptr" in store) != arguments["disjoint"]
        assert batch.num_graphs == (batch_size + 1 if arguments["disjoint"] else 2)
        inputs += chosen.tolist()
    assert sorted(inputs) == list(range(13))


@pytest.mark.parametrize("typed", [False, True])
def test_all_neighbours_in_the_order_of_a_plain_search(typed):
    data, key = (shop(), "u") if typed else (web(), None)
    seeds = [7, 3, 20]
    batch = one_batch(data, [-1, -1], (key, seeds) if typed else seeds)
    nodes, edges = whole_neighbourhoods(data, {key: seeds}, 2)
    assert {s._key: real(s, "n_id").tolist() for s in batch.node_stores} == nodes
    assert {s._key: real(s, "e_id").tolist() for s in batch.edge_stores} == edges


@needs_pyg_lib
@pytest.mark.parametrize("typed", [False, True])
@pytest.mark.parametrize("mode", ["plain", "disjoint", "temporal"])
def test_all_neighbours_equal_those_of_pyg(typed, mode):
    data = shop() if typed else web()
    arguments = {"input_nodes": "u" if typed else None, "batch_size": 7}
    arguments["disjoint"] = mode == "disjoint"
    for store in data.edge_stores:
        store.edge_time = torch.randperm(store.num_edges)
        order = (store.edge_index[1] * 1000 + store.edge_time).argsort()
        for key in ("edge_index", "edge_attr", "edge_time"):
            store[key] = store[key][:, order] if key == "edge_index" else store[key][order]
    if mode == "temporal":
        arguments |= {"time_attr": "edge_time", "input_time": torch.arange(30 if typed else 60) * 4}
    ours = FixedSizeNeighborLoader(data, [-1, -1], fixed_size_options=roomy(), **arguments)
    theirs = NeighborLoader(data, [-1, -1], is_sorted=True, **arguments)
    for batch, expected in zip(ours, theirs, strict=True):
        assert_same(unpad(batch), expected)


@pytest.mark.parametrize("disjoint", [False, True])
@pytest.mark.parametrize("typed", [False, True])
def test_a_model_gives_repeated_seeds_their_full_graph_output(typed, disjoint):
    data, seeds = shop() if typed else web(), torch.tensor([5, 9, 5, 0, 9, 5, 1])
    model = GraphSAGE(3, 8, 2).double()
    if typed:
        data["i"].x = torch.randn(20, 3)
        model = to_hetero(model, data.metadata())

    def run(graph):
        if not typed:
            return model(graph.x.double(), graph.edge_index)
        return model({k: x.double() for k, x in graph.x_dict.items()}, graph.edge_index_dict)["u"]

    loader = FixedSizeNeighborLoader(
        data, [-1, -1], ("u", seeds) if typed else seeds, batch_size=4, disjoint=disjoint
    )
    outputs = [run(b)[:4][node_store(b, "u" if typed else None).seed_mask] for b in loader]
    torch.testing.assert_close(torch.cat(outputs), run(data)[seeds])


def test_every_set_of_neighbours_is_as_likely():
    counts = Counter(map(frozenset, draws_from_the_hub(star(7), 3)))
    assert set(counts) == set(map(frozenset, combinations(range(7), 3)))
    assert chisquare(list(counts.values())).pvalue > 1e-3


def test_with_replacement_every_sequence_is_as_likely():
    counts = Counter(map(tuple, draws_from_the_hub(star(4), 2, replace=True)))
    assert len(counts) == 16
    assert chisquare(list(counts.values())).pvalue > 1e-3


def test_a_node_of_degree_one_draws_the_full_fan_out_with_replacement():
    loader = FixedSizeNeighborLoader(star(1), [5], [0], replace=True)
    assert real(next(iter(loader)), "e_id").tolist() == [0] * 5


@pytest.mark.parametrize("weights", [[1.0, 2, 0, 3, 4], [1.0, 2, 0, 3, 4000]])
def test_weights_draw_one_edge_after_another(weights):
    data, total = star(5), sum(weights)
    data.w = torch.tensor(weights)
    counts = Counter(map(frozenset, draws_from_the_hub(data, 2, weight_attr="w")))
    assert set(counts) <= set(map(frozenset, combinations((0, 1, 3, 4), 2)))

    def chance(first, second):
        return weights[first] / total * weights[second] / (total - weights[first])

    expected = torch.tensor([chance(a, b) + chance(b, a) for a, b in counts], dtype=torch.float64)
    assert chisquare(list(counts.values()), expected / expected.sum() * 3000).pvalue > 1e-3


def test_fan_outs_by_edge_type():
    data, fan_outs = shop(), {BUYS: [0, 1], "i__rev_buys__u": [2, 0], KNOWS: [0, 0]}
    batch = one_batch(data, fan_outs, ("u", [0, 1, 2, 3]))
    degrees = torch.bincount(data[BOUGHT].edge_index[1], minlength=30)[:4]
    assert batch[BOUGHT].edges_mask.sum() == degrees.clamp(max=2).sum()
    assert batch[BUYS].edges_mask.sum() == batch["i"].nodes_mask.sum()
    assert not batch[KNOWS].edges_mask.any()
    by_default = one_batch(data, NumNeighbors({BOUGHT: [2]}, default=[0]), ("u", [0, 1, 2, 3]))
    assert by_default[BOUGHT].edges_mask.sum() == batch[BOUGHT].edges_mask.sum()


def test_an_induced_sample_has_every_edge_between_its_nodes():
    data = web()
    batch = one_batch(data, [2, 2], [1, 2, 3], subgraph_type="induced")
    inside = torch.isin(data.edge_index, real(batch, "n_id")).all(0).nonzero().flatten()
    assert sorted(real(batch, "e_id").tolist()) == inside.tolist()


def test_a_reversed_edge_has_its_own_attributes():
    data = web()
    data.edge_index = to_undirected(data.edge_index)
    data.edge_attr = torch.randn(data.edge_index.size(1))
    batch = one_batch(data, [2, 2], [1, 2, 3], subgraph_type="bidirectional")
    assert_sound(batch, data)
    assert is_undirected(real(batch, "edge_index"))
    typed = one_batch(shop(), [2], ("u", [1, 2]), subgraph_type="bidirectional")
    pairs = [set(map(tuple, real(typed[k], "edge_index").t().tolist())) for k in (BUYS, BOUGHT)]
    assert pairs[0] == {(b, a) for a, b in pairs[1]} != set()


@pytest.mark.parametrize("dtype", [torch.int64, torch.float32])
@pytest.mark.parametrize("level", ["node", "edge"])
def test_no_seed_sees_its_future(level, dtype):
    data = web()
    data.time = (torch.randperm(60 if level == "node" else 240) - 30).to(dtype)
    seeds, times = torch.arange(8), torch.tensor([-40, -10, 0, 10, 20, 29, 100, 300])
    batch = one_batch(data, [-1, -1], seeds, time_attr="time", input_time=times)
    assert torch.equal(batch.seed_time, times)
    edge_times = data.time[data.edge_index[0]] if level == "node" else data.time
    graphs = batch.batch[real(batch, "edge_index")[1]]
    for seed, time in zip(seeds.tolist(), times, strict=True):
        past = (edge_times <= time).nonzero().flatten()
        _, edges = whole_neighbourhoods(
            Data(edge_index=data.edge_index[:, past]), {None: [seed]}, 2
        )
        assert sorted(real(batch, "e_id")[graphs == seed].tolist()) == sorted(
            past[edges[None]].tolist()
        )


def test_the_latest_neighbours_before_a_seeds_own_time():
    data = star(6)
    data.time = torch.tensor([35, 60, 10, 30, 20, 50, 35])
    batch = one_batch(data, [2], [0], time_attr="time", temporal_strategy="last")
    assert real(batch, "n_id").tolist() == [0, 3, 6]


@pytest.mark.parametrize("workers", [1, 3])
def test_a_seed_gives_the_same_batches_on_any_threads(workers):
    data, before = web(), torch.get_num_threads()

    def epochs(threads, **arguments):
        torch.set_num_threads(threads)
        torch.manual_seed(5)
        loader = FixedSizeNeighborLoader(data, [2, 2], batch_size=8, shuffle=True, **arguments)
        return [contents(loader) for _ in range(2)]

    try:
        first, second = epochs(1)
        assert first != second
        assert epochs(2, num_workers=workers) == [first, second]
    finally:
        torch.set_num_threads(before)


def tree(seeds, fan):
    """Each seed has `fan` neighbours of its own, and so has each of those."""
    count = seeds * (1 + fan + fan * fan)
    children = torch.arange(seeds, count)
    return Data(edge_index=torch.stack([children, (children - seeds) // fan]), num_nodes=count)


@pytest.mark.parametrize("disjoint", [False, True])
@pytest.mark.parametrize(("nodes", "edges"), [(41, 999), (999, 36), (13, 999), (999, 8), (5, 0)])
def test_trimming_takes_from_the_outermost_hop_and_evenly(nodes, edges, disjoint):
    loader = FixedSizeNeighborLoader(
        tree(4, 5),
        [-1, -1],
        range(4),
        batch_size=4,
        fixed_size_options=FixedSizeOptions(nodes, edges),
        disjoint=disjoint,
    )
    with pytest.warns(IsobatchWarning, match=r"1 sample\(s\) did not fit"):
        (batch,) = loader
    kept, ids = min(nodes - 5, edges), real(batch, "n_id")
    assert ids[:4].tolist() == [0, 1, 2, 3]
    inner, outer = ids[(ids >= 4) & (ids < 24)], ids[ids >= 24]
    assert torch.bincount((inner - 4) // 5, minlength=4).tolist() == [min(kept, 20) // 4] * 4
    assert torch.bincount((outer - 24) // 25, minlength=4).tolist() == [max(kept - 20, 0) // 4] * 4
    assert len(((outer - 4) // 5).unique()) == len(outer)
    assert unpad(batch).num_sampled_nodes == [4, len(inner), len(outer)]
    assert loader.stats.trimmed == {"nodes": 120 - kept, "edges": 120 - kept}


@allow_trimming
def test_trimming_leaves_neighbours_uniform():
    loader = FixedSizeNeighborLoader(
        star(6), [-1], [0] * 1500, fixed_size_options=FixedSizeOptions(9, 2)
    )
    counts = Counter(frozenset(batch.e_id.tolist()) for batch in loader)
    assert len(counts) == 15
    assert chisquare(list(counts.values())).pvalue > 1e-3


@allow_trimming
@pytest.mark.parametrize("subgraph_type", SUBGRAPHS[1:])
def test_trimming_keeps_an_undirected_sample_undirected(subgraph_type):
    data = Data(edge_index=to_undirected(web().edge_index), num_nodes=60)
    options = FixedSizeOptions(25, 41)
    batch = one_batch(data, [4, 4], [1, 2], subgraph_type=subgraph_type, fixed_size_options=options)
    assert batch.edges_mask.sum() >= 40
    assert is_undirected(real(batch, "edge_index"))


@pytest.mark.parametrize("kind", [{}, {"disjoint": True}, {"time_attr": "t"}])
def test_an_induced_sample_has_all_edges_of_a_hub(kind):
    ends = torch.stack([torch.randint(3000, (9000,)), torch.randint(3, (9000,))])
    data = Data(
        edge_index=torch.cat([ends, ends.flip(0)], 1), t=torch.randint(9, (3000,)), num_nodes=3000
    )
    data.t[:3] = 0
    loader = FixedSizeNeighborLoader(
        data,
        [2, 2],
        torch.arange(9, 21),
        batch_size=4,
        subgraph_type="induced",
        fixed_size_options=roomy(),
        **kind,
    )
    for sample in map(unpad, loader):
        graphs, expected = sample.get("batch", torch.zeros_like(sample.n_id)), []
        for graph in graphs.unique():
            is_inside = torch.isin(data.edge_index, sample.n_id[graphs == graph]).all(0)
            expected += is_inside.nonzero().flatten().tolist()
        assert sorted(sample.e_id.tolist()) == sorted(expected)
        assert torch.equal(sample.n_id[sample.edge_index], data.edge_index[:, sample.e_id])
