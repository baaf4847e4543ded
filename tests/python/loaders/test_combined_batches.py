"""Loaders with `options=`, which join the mini-batches of one call to an IPU."""

import pytest
import torch
from sampling_support import allow_trimming, web
from support import (
    Lazy,
    Stored,
    Stream,
    allow_sparse_batches,
    assert_same,
    every_source,
    flat,
    graph,
    hetero,
    iterations,
    members,
    numbered,
    packed,
    varied,
)

from isobatch import (
    DataLoader,
    FixedSizeDataLoader,
    FixedSizeNeighborLoader,
    FixedSizeOptions,
    FixedSizeStrategy,
    InvalidGraphError,
    IsobatchWarning,
    OverSizeError,
    OverSizeStrategy,
    unpad,
)
from isobatch._base.fillers import is_filler
from isobatch.ipu import Options

pytestmark = [allow_sparse_batches, allow_trimming]


def assert_joins(steps, batches, count):
    assert len(steps) * count == len(batches)
    for index, step in enumerate(steps):
        parts = batches[index * count : (index + 1) * count]
        sizes = [(b.num_nodes, b.num_edges, b.num_graphs) for b in (step, parts[0])]
        assert sizes[0] == sizes[1]
        for store, *sources in zip(step.stores, *(part.stores for part in parts), strict=True):
            for key, value in sources[0].items():
                if isinstance(value, torch.Tensor):
                    assert_same(store[key], torch.cat([source[key] for source in sources]), key)


@every_source
@pytest.mark.parametrize("strategy", FixedSizeStrategy)
def test_a_step_is_its_mini_batches_end_to_end(source, strategy):
    dataset = source(varied(29))
    arguments = {"nodes": 30, "graphs": 4, "strategy": strategy, "shuffle": True, "seed": 1}
    loader = packed(dataset, options=iterations(4), **arguments)
    length, steps = len(loader), list(loader)
    plain = packed(dataset, steps_per_epoch=4 * length, **arguments)
    assert_joins(steps, list(plain), 4)
    assert steps[0].edge_index.shape == (8, 30)
    assert steps[-1].graphs_mask.any()
    assert not steps[-1].graphs_mask[-4:].any()
    assert loader.stats == plain.stats
    assert loader.order.tolist() == flat(members(steps))


def test_iterations_replicas_and_accumulation_multiply_and_are_frozen():
    options = Options().deviceIterations(2).replicationFactor(3)
    options.Training.gradientAccumulation(5)
    assert next(iter(packed(varied(9), options=options))).x.shape == (30 * 20, 2)
    with pytest.raises(AttributeError, match="frozen"):
        options.deviceIterations(1)


@pytest.mark.parametrize("source", [Stored, list])
def test_heterogeneous_graphs(source):
    dataset = source([hetero(1 + i % 3, 2) for i in range(7)])
    steps = list(FixedSizeDataLoader(dataset, 3, options=iterations(3)))
    assert_joins(steps, list(FixedSizeDataLoader(dataset, 3, steps_per_epoch=6)), 3)


@pytest.mark.parametrize("source", [Stored, list])
def test_objects_and_the_other_parts_of_an_item_are_joined_too(source):
    graphs = [graph(2, name=name) for name in "abc"]
    (step,) = FixedSizeDataLoader(source(graphs), 2, options=iterations(3))
    assert step.name[::2] == ["a", "b", "c"]
    (pair,) = FixedSizeDataLoader([(g, g) for g in graphs], 2, options=iterations(3))
    assert_same(pair[1].x, step.x)


@pytest.mark.parametrize("source", [Stored, list, Stream])
@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({}, [[0, 1, 2, 3], [4, 5]]),
        ({"drop_last": True}, [[0, 1, 2, 3]]),
        ({"steps_per_epoch": 3}, [[0, 1, 2, 3], [4, 5], []]),
    ],
)
@pytest.mark.parametrize("strategy", [FixedSizeStrategy.PadToMax, FixedSizeStrategy.StreamPack])
def test_the_last_step(source, strategy, arguments, expected):
    dataset = source(numbered([3] * 6))
    loader = packed(dataset, graphs=3, strategy=strategy, options=iterations(2), **arguments)
    assert source is Stream or len(loader) == len(expected)
    assert members(loader) == expected
    assert loader.order.tolist() == flat(expected)
    assert loader.stats.num_graphs == len(flat(expected))
    assert {len(step.x) for step in loader} == {40}


def test_too_few_steps_are_counted_in_steps():
    with pytest.raises(OverSizeError, match="is 2, but this epoch needs 3"):
        iter(packed(varied(5), graphs=2, options=iterations(2), steps_per_epoch=2))


@pytest.mark.parametrize("source", [Stored, Lazy])
def test_ranks_take_equal_steps(source):
    dataset = source(varied(13))
    shares = [
        members(packed(dataset, graphs=2, options=iterations(3), rank=rank, world_size=4))
        for rank in range(4)
    ]
    assert [len(share) for share in shares] == [2] * 4
    assert sorted(flat(flat(shares))) == list(range(13))


def test_what_is_trimmed_adds_up():
    trims = {"over_size_strategy": OverSizeStrategy.TrimNodesAndEdges, "nodes": 5, "graphs": 2}
    loader = packed(Stored(numbered([6, 2, 9])), options=iterations(3), **trims)
    with pytest.warns(IsobatchWarning, match="lost 7 nodes"):
        (step,) = loader
    assert int(step.nodes_mask.sum()) == 10
    assert (loader.stats.num_trimmed, loader.stats.trimmed["nodes"]) == (2, 7)


@pytest.mark.parametrize("source", [Stored, list])
def test_an_error_costs_one_step(source):
    graphs = numbered([3] * 4)
    graphs[0].edge_index[0, 0] = 7
    steps = iter(packed(source(graphs), graphs=2, options=iterations(2)))
    with pytest.raises(InvalidGraphError, match="graph 0"):
        next(steps)
    assert members(steps) == [[2, 3]]


def test_samples_of_one_graph():
    data, budget = web(), FixedSizeOptions(120, 120)
    loader, plain = (
        FixedSizeNeighborLoader(
            data, [2], torch.arange(25), batch_size=5, fixed_size_options=budget, seed=0, **more
        )
        for more in ({"options": iterations(2)}, {})
    )
    steps = list(loader)
    assert len(loader) == len(steps) == 3
    assert_joins(steps[:2], list(plain)[:4], 2)
    assert is_filler(1, {"x": steps[2].x}, {})
    assert not is_filler(0, {"x": steps[2].x}, {})
    assert steps[2].seed_mask.tolist() == [True] * 5 + [False] * 5


def test_the_unpadded_loader_joins_graphs_of_one_size():
    graphs = numbered([3] * 9)
    loader = DataLoader(graphs, 2, options=iterations(2), drop_last=True)
    assert len(loader) == 2
    assert_joins(list(loader), list(DataLoader(graphs[:8], 2)), 2)
    with pytest.raises(ValueError, match="drop_last=True"):
        DataLoader(graphs, 2, options=iterations(2))
    with pytest.raises(ValueError, match=r"\[2, 2\] in one mini-batch and \[3, 2\]"):
        list(DataLoader(numbered([2, 3]), options=iterations(2)))


@pytest.mark.parametrize("source", [Stored, list])
def test_a_step_is_not_mistaken_for_one_batch(source):
    step = next(iter(packed(source(varied(9)), options=iterations(2))))
    with pytest.raises(ValueError, match="several mini-batches"):
        unpad(step)
    with pytest.raises(RuntimeError, match="Cannot reconstruct"):
        step.to_data_list()
