"""`TightPack`, through `pack` and through the loader."""

from itertools import combinations

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from size_sets import generated_sets, public_sets
from support import (
    Lazy,
    Stored,
    Stream,
    allow_sparse_batches,
    every_source,
    flat,
    hetero,
    members,
    packed,
    varied,
)
from torch.utils.data import WeightedRandomSampler
from torch_geometric.transforms import AddSelfLoops

from isobatch import FixedSizeStrategy, IsobatchWarning, OverSizeError, pack

pytestmark = allow_sparse_batches
TIGHT, STREAM = FixedSizeStrategy.TightPack, FixedSizeStrategy.StreamPack
GENERATED = {case.name: case for case in generated_sets(6000)}


def pack_set(case, **arguments):
    batches = pack(case.sizes, case.capacity, max_graphs=case.max_graphs, **arguments)
    check(batches, case.sizes, case.capacity, case.max_graphs)
    return batches


def check(batches, sizes, capacity, max_graphs):
    assert sorted(flat(batches)) == list(range(len(sizes)))
    assert all(0 < len(b) <= max_graphs and (sizes[b].sum(0) <= capacity).all() for b in batches)


def test_public_sizes_pack_at_the_bound(real_data):
    cases = list(public_sets(real_data))
    assert [case.bound for case in cases] == [3743, 1286, 456, 125, 37]
    for case in cases:
        for arguments in ({"seed": 0}, {"seed": 1}, {"seed": 2}, {"shuffle": False}):
            assert len(pack_set(case, **arguments)) <= case.bound + max(1, case.bound // 1000)


@pytest.mark.parametrize(
    ("name", "excess"), list(zip(GENERATED, [0, 0.012, 0, 0.003, 0.045, 0.03], strict=True))
)
def test_generated_sizes_pack_near_the_bound(name, excess):
    case = GENERATED[name]
    assert len(pack_set(case)) <= case.bound * (1 + excess) + 1


@given(
    st.integers(0, 300), st.integers(0, 5), st.integers(1, 20), st.booleans(), st.integers(0, 999)
)
def test_any_sizes_pack_validly_and_no_worse_than_streaming(
    count, dimensions, max_graphs, shuffle, seed
):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(0, rng.integers(1, 60, dimensions), (count, dimensions))
    capacity = sizes.max(0, initial=0) + rng.integers(0, 100, dimensions)
    arguments = {"max_graphs": max_graphs, "shuffle": shuffle, "seed": seed * shuffle}
    tight, stream = (pack(sizes, capacity, strategy=s, **arguments) for s in (TIGHT, STREAM))
    check(tight, sizes, capacity, max_graphs)
    check(stream, sizes, capacity, max_graphs)
    assert len(tight) <= len(stream)


@pytest.mark.parametrize("case", GENERATED.values(), ids=GENERATED)
def test_it_is_a_good_shuffle_even_of_sorted_sizes(case):
    case = case._replace(sizes=case.sizes[np.argsort(case.sizes[:, 0])])
    first, again, second = (pack_set(case, seed=seed) for seed in (1, 1, 2))
    assert list(map(list, first)) == list(map(list, again))
    mates = [
        {pair for b in epoch for pair in combinations(sorted(b), 2)} for epoch in (first, second)
    ]
    by_chance = len(mates[0]) / (len(case.sizes) ** 2 / 2)
    assert len(mates[0] & mates[1]) / len(mates[0]) < 3 * by_chance + (
        0.25 if len(first) > 2000 else 0.01
    )
    position = np.empty((2, len(case.sizes)))
    for row, epoch in zip(position, (first, second), strict=True):
        row[np.concatenate(epoch)] = np.arange(len(row))
    assert np.abs(np.corrcoef([*position, case.sizes[:, 0]]) - np.eye(3)).max() < 0.06


def test_no_pair_stays_together_even_with_two_graphs_a_batch():
    sizes = np.random.default_rng(0).integers(1, 1000, (3000, 2))
    epochs = [pack(sizes, [1000, 1000], max_graphs=32, seed=2**64 - 1 - seed) for seed in range(8)]
    mates = [{pair for b in epoch for pair in combinations(sorted(b), 2)} for epoch in epochs]
    assert len(mates[0] & mates[1]) < 0.2 * len(mates[0])
    assert not set.intersection(*mates)


def test_few_batches_reach_the_bound_in_nearly_every_epoch():
    nodes = np.random.default_rng(1).lognormal(3, 0.8, 3000).astype(int) + 2
    sizes = np.stack([nodes, nodes * (nodes - 1)], axis=1)
    capacity = (sizes.sum(0) / 11.94).astype(int)
    assert sum(len(pack(sizes, capacity, max_graphs=300, seed=s)) > 12 for s in range(100)) <= 1


def test_without_shuffling_the_seed_is_ignored():
    case = GENERATED["Pareto tail, 128 a batch"]
    with pytest.warns(IsobatchWarning, match="seed is not used"):
        plans = [flat(pack_set(case, shuffle=False, seed=seed)) for seed in (0, 5)]
    assert plans[0] == plans[1]
    batches = pack([3, 3, 1], 6, max_graphs=2, strategy=FixedSizeStrategy.PadToMax, shuffle=False)
    assert list(map(list, batches)) == [[0, 1], [2]]


@pytest.mark.parametrize(
    ("sizes", "capacity", "error", "text"),
    [
        ([[1, 9]], [5, 5], OverSizeError, r"sizes\[0, 1\] is 9, but capacity\[1\] is 5"),
        ([[1], [-2]], [5], ValueError, "graph 1 has the size -2"),
        ([[1.5]], [5], TypeError, "integers"),
        ([[1, 2]], [5], ValueError, r"\[1, 2\] and \[1\]"),
        ([[1]], [-1], ValueError, r"capacity\[0\]"),
    ],
)
def test_bad_input(sizes, capacity, error, text):
    with pytest.raises(error, match=text):
        pack(sizes, capacity, max_graphs=4)


@every_source
@pytest.mark.parametrize("shuffle", [False, True])
def test_the_loader_reports_its_order_and_restores_results(source, shuffle):
    graphs = varied(100)
    loader, epochs = packed(source(graphs), 13, 99, strategy=TIGHT, shuffle=shuffle), []
    announced = loader.order.tolist()
    for _ in range(2):
        length, labels = len(loader), flat(batches := members(loader))
        assert length == len(batches) <= -(-sum(g.num_nodes for g in graphs) // 12) + 1
        assert loader.order.tolist() == labels
        for results in (labels, torch.tensor(labels), np.array(labels)):
            assert list(loader.restore_order(results)) == list(range(100))
        epochs.append(labels)
    assert epochs[0] == announced
    assert (epochs[0] != epochs[1]) == shuffle
    assert loader.stats.fill["nodes"] == sum(g.num_nodes for g in graphs) / (13 * length)
    with pytest.raises(ValueError, match="99 results, but the epoch had 100"):
        loader.restore_order(labels[1:])


def test_the_loader_draws_from_a_sampler_with_repeats():
    def sampler():
        return WeightedRandomSampler(
            torch.arange(20.0), 200, generator=torch.Generator().manual_seed(1)
        )

    loader = packed(Stored(varied(20)), strategy=TIGHT, sampler=sampler())
    assert sorted(flat(members(loader))) == sorted(sampler())


def test_a_stream_from_several_workers_is_numbered_as_it_arrives():
    loader = packed(Stream(varied(56)), strategy=TIGHT, num_workers=2)
    arrived = flat(members(packed(Stream(varied(56)), num_workers=2)))
    assert loader.restore_order(flat(members(loader))) == arrived


def test_every_type_is_packed():
    graphs = [hetero(7, 1), hetero(7, 1), hetero(1, 7), hetero(1, 7)] * 10
    assert len(packed(graphs, 9, strategy=TIGHT)) == 20 < len(packed(graphs, 9))


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.usefixtures("forking")
def test_graphs_that_arrive_unplanned_are_packed_tightly_too(workers):
    graphs = varied(600)
    for dataset in (Lazy(graphs, AddSelfLoops()), Stream(graphs))[: 1 if workers else 2]:
        tight, stream = (
            packed(dataset, 13, 99, strategy=s, num_workers=workers) for s in (TIGHT, STREAM)
        )
        batches = members(tight)
        assert tight.restore_order(flat(batches)) == list(range(600))
        assert len(batches) < 0.9 * len(members(stream))
