"""Which graphs a fixed-size loader puts in which batch."""

import copy
import inspect
import pickle
import random
from itertools import count, islice

import numpy as np
import pytest
import torch
from support import (
    Lazy,
    Stored,
    Stream,
    allow_sparse_batches,
    every_source,
    flat,
    graph,
    hetero,
    members,
    numbered,
    packed,
    shapes_of,
    varied,
)
from torch.utils.data import (
    BatchSampler,
    DistributedSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
)
from torch_geometric.loader import DataLoader as PygLoader
from torch_geometric.loader import DynamicBatchSampler

from isobatch import (
    FixedSizeDataLoader,
    FixedSizeOptions,
    FixedSizeStrategy,
    IsobatchWarning,
    OverSizeError,
    OverSizeStrategy,
    unpad,
)

pytestmark = allow_sparse_batches
PAD, STREAM = FixedSizeStrategy.PadToMax, FixedSizeStrategy.StreamPack


@every_source
def test_defaults(source):
    dataset = source(numbered([2, 5, 3]))
    assert members(FixedSizeDataLoader(dataset)) == [[0], [1], [2]]
    loader = FixedSizeDataLoader(dataset, 3)
    assert loader.fixed_size_options == FixedSizeOptions(11, 13, 3)
    assert (loader.batch_size, len(loader), members(loader)) == (3, 2, [[0, 1], [2]])
    assert members(FixedSizeDataLoader(dataset, 3, drop_last=True)) == [[0, 1]]
    assert "graphs_mask" not in next(iter(FixedSizeDataLoader(dataset, add_pad_masks=False)))


@every_source
def test_pad_to_max_shuffles_as_pyg_does(source):
    dataset = source(varied(20))
    ours, theirs = FixedSizeDataLoader(dataset, 4, True), PygLoader(dataset, 3, True)
    torch.manual_seed(1)
    expected = [batch.y.tolist() for _ in range(2) for batch in theirs]
    torch.manual_seed(1)
    assert members(ours) + members(ours) == expected


@every_source
def test_stream_packing(source):
    dataset = source(numbered([4, 4, 2, 7, 1, 1, 1, 1, 1]))
    assert members(packed(dataset, 10, 99, 5)) == [[0, 1], [2, 3], [4, 5, 6, 7], [8]]
    assert members(packed(dataset, 99, 10, 5)) == [[0, 1], [2], [3, 4], [5, 6, 7, 8]]
    assert members(packed(dataset, 10, 99, 5, drop_last=True))[-1] == [4, 5, 6, 7]
    assert members(packed(dataset, 10, 99, 5, sampler=[3, 3, 2])) == [[3], [3, 2]]
    assert flat(members(FixedSizeDataLoader(dataset, 4, fixed_size_strategy=STREAM))) == list(
        range(9)
    )


def test_eight_nodes_fit_ten_slots_whatever_the_graph_budget():
    assert members(packed(numbered([8]), 10, 10, 5)) == [[0]]


def test_each_type_has_its_own_budget():
    graphs = [hetero(4, 1), hetero(4, 1)]
    assert len(packed(graphs, {"u": 6, "i": 20}, 20)) == 2
    assert len(packed(graphs, {"u": 9, "i": 3}, 20)) == 1
    assert len(packed(graphs, 20, {("u", "buys", "i"): 5})) == 2
    with pytest.raises(ValueError, match="no budget for the type 'i'"):
        packed(graphs, {"u": 9}, 20)


@every_source
@pytest.mark.parametrize("strategy", FixedSizeStrategy)
def test_an_oversized_graph_is_an_error(source, strategy):
    with pytest.raises(RuntimeError, match="graph 2 has 9 nodes, but the budget is 6"):
        list(packed(source(numbered([2, 2, 9])), 6, 99, 2, strategy=strategy))


def test_an_oversized_graph_is_found_before_the_first_step():
    with pytest.raises(OverSizeError, match="graph 2 has 10 edges"):
        packed(Lazy(numbered([2, 2, 9])), 99, 9)
    assert members(packed(numbered([2, 2, 9]), 99, 9, sampler=[0, 1])) == [[0, 1]]


@every_source
@pytest.mark.parametrize("strategy", FixedSizeStrategy)
def test_skipping_is_counted_and_warned_of_once(source, strategy):
    loader = packed(
        source(numbered([9, 2, 2])),
        6,
        99,
        4,
        strategy=strategy,
        over_size_strategy=OverSizeStrategy.Skip,
    )
    with pytest.warns(IsobatchWarning) as caught:
        assert [len(loader), *map(sorted, members(loader) + members(loader))] == [1, [1, 2], [1, 2]]
    assert len([w for w in caught if "skipped" in str(w.message)]) == 1
    assert (loader.stats.skipped, loader.stats.fill["nodes"]) == ((0,), 4 / 6)


@every_source
@pytest.mark.parametrize("strategy", FixedSizeStrategy)
def test_trimming(source, strategy):
    path = torch.stack([torch.arange(8), torch.arange(1, 9)])
    dataset = source([graph(9, edge_index=path, edge_attr=torch.arange(8))] * 2)

    def trim(nodes, edges, how):
        loader = packed(
            dataset, nodes, edges, 2, strategy=strategy, over_size_strategy=OverSizeStrategy[how]
        )
        with pytest.warns(IsobatchWarning) as caught:
            real = [unpad(batch) for batch in loader][1]
        assert len([w for w in caught if "and lost" in str(w.message)]) == 1
        assert loader.stats.num_trimmed == 2
        assert torch.equal(real.edge_index[0], real.edge_attr)
        return real.num_nodes, real.edge_attr.tolist(), loader.stats.trimmed

    assert trim(5, 9, "TrimNodes") == (4, [0, 1, 2], {"nodes": 10, "edges": 10})
    assert trim(10, 4, "TrimEdges") == (9, [0, 2, 4, 6], {"edges": 8})
    assert trim(6, 2, "TrimNodesAndEdges")[:2] == (5, [0, 2])
    for how, nodes, edges in (("TrimEdges", 5, 9), ("TrimNodes", 10, 4), ("TrimNodes", 8, 2)):
        with pytest.raises(OverSizeError, match="cannot trim that far"):
            list(
                packed(
                    dataset,
                    nodes,
                    edges,
                    2,
                    strategy=strategy,
                    over_size_strategy=OverSizeStrategy[how],
                )
            )


@pytest.mark.filterwarnings("ignore:.*and lost")
def test_trimming_keeps_other_indices_valid():
    trimming = {"over_size_strategy": OverSizeStrategy.TrimNodesAndEdges}
    mesh = graph(6, 0, face=torch.tensor([[0, 3], [1, 4], [2, 5]]))
    assert unpad(next(iter(packed([mesh], 5, **trimming)))).face.tolist() == [[0], [1], [2]]
    tree = [graph(n, 0, parent_index=torch.full((n,), n - 1)) for n in (6, 2)]
    with pytest.raises(OverSizeError, match="'parent_index' refers to number 5"):
        list(packed(tree, 5, **trimming))


class GlobalShuffle:
    def __iter__(self):
        order = np.random.permutation(60).tolist()
        random.shuffle(order)
        return (order[i] for i in torch.randperm(60))

    def __len__(self):
        return 60


SHUFFLES = {
    "shuffle": lambda: {"shuffle": True},
    "generator": lambda: {"shuffle": True, "generator": torch.Generator().manual_seed(1)},
    "weighted": lambda: {"sampler": WeightedRandomSampler(torch.ones(60), 70)},
    "custom": lambda: {"sampler": GlobalShuffle()},
}


def random_state():
    return torch.get_rng_state().tolist(), np.random.get_state()[1:3][1], random.getstate()


@pytest.mark.parametrize("shuffle", SHUFFLES.values(), ids=SHUFFLES)
@pytest.mark.parametrize("source", [Stored, list, Lazy])
def test_len_is_exact_and_changes_nothing(shuffle, source):
    dataset, runs = source(varied(60)), []
    for asks in (True, False):
        torch.manual_seed(0), np.random.seed(0), random.seed(0)
        loader, epochs = packed(dataset, 12, **shuffle()), []
        for _ in range(8):
            before = random_state()
            announced = len(loader) if asks else None
            assert random_state() == before
            torch.rand(3), np.random.rand(), random.random()
            during = [(len(loader) if asks else None, batch.y.tolist()) for batch in loader]
            assert not asks or {length for length, _ in during} == {announced} == {len(during)}
            epochs.append([labels for _, labels in during])
        runs.append(epochs)
    assert runs[0] == runs[1]
    assert len({str(epoch) for epoch in runs[0]}) == 8


def test_seeding_again_repeats_a_packed_epoch():
    generator = torch.Generator()
    for seed, arguments in (
        (torch.manual_seed, {}),
        (generator.manual_seed, {"generator": generator}),
    ):
        loader, orders = packed(varied(60), shuffle=True, **arguments), []
        for value in (1, 1, 2):
            len(loader)
            seed(value)
            orders.append(members(loader))
        assert orders[0] == orders[1] != orders[2] != members(loader)


def test_set_epoch_after_len_is_followed():
    sampler = DistributedSampler(range(60), 1, 0)
    loader = packed(varied(60), sampler=sampler)
    len(loader)
    sampler.set_epoch(4)
    assert flat(members(loader)) == list(sampler)


@pytest.mark.parametrize("source", [Stored, list, Lazy, Stream])
def test_steps_per_epoch_adds_masked_batches_and_drops_nothing(source):
    dataset = source([data.update({"name": "n"}) for data in numbered([4, 4, 4])])
    loader = packed(dataset, 10, steps_per_epoch=4)
    batches = list(loader)
    assert (len(loader), members(batches)) == (4, [[0, 1], [2], [], []])
    assert shapes_of(batches[3]) == shapes_of(batches[0])
    assert (loader.stats.num_batches, unpad(batches[3]).num_graphs) == (4, 0)
    with pytest.raises(OverSizeError, match="steps_per_epoch is 1"):
        list(packed(dataset, 10, steps_per_epoch=1))


@every_source
def test_batch_sampler(source):
    dataset, groups = source(varied(6)), [[5, 0, 1], [2]]
    assert members(FixedSizeDataLoader(dataset, batch_sampler=groups)) == groups
    assert (
        members(packed(dataset, 99, 99, strategy=PAD, batch_size=1, batch_sampler=groups)) == groups
    )
    with pytest.raises(OverSizeError, match="3 graphs"):
        list(packed(dataset, 99, 99, 3, strategy=PAD, batch_sampler=groups))


@pytest.mark.parametrize("strategy", FixedSizeStrategy)
def test_an_endless_sampler_is_packed_as_it_goes(strategy):
    loader = packed(
        Stored(numbered([3, 3])), 7, 99, 3, strategy=strategy, sampler=(i % 2 for i in count())
    )
    assert list(map(len, members(islice(loader, 40)))) == [2] * 40
    with pytest.raises(TypeError, match="len"):
        len(loader)


@pytest.mark.parametrize("strategy", FixedSizeStrategy)
def test_public_attributes_rebuild_the_loader(strategy):
    loader = FixedSizeDataLoader(
        Stored(varied(9)), 4, fixed_size_strategy=strategy, follow_batch=["x"]
    )
    names = {
        *inspect.signature(FixedSizeDataLoader).parameters,
        *inspect.signature(torch.utils.data.DataLoader).parameters,
    }
    attributes = {name: value for name, value in vars(loader).items() if name in names}
    assert type(loader.batch_sampler) is BatchSampler
    for changes in ({"batch_sampler": None}, {"batch_size": 1, "sampler": None}):
        assert members(FixedSizeDataLoader(**{**attributes, **changes})) == members(loader)
    assert (
        members(pickle.loads(pickle.dumps(loader)))
        == members(copy.deepcopy(loader))
        == members(loader)
    )
    assert shapes_of(loader.collate_fn(varied(2))) == shapes_of(next(iter(loader)))


def test_mostly_padding_is_said_once_with_the_remedy():
    loader = FixedSizeDataLoader(numbered([50] + [1] * 9), 3)
    with pytest.warns(IsobatchWarning, match="only 12% of the slots for nodes.*Pack") as caught:
        list(loader), list(loader)
    assert len(caught) == 1
    assert caught[0].filename == __file__


def test_a_budget_too_large_to_allocate_is_refused():
    with pytest.raises(ValueError, match=r"9999900000 edges is too large to allocate.*num_edges"):
        FixedSizeDataLoader(varied(2), fixed_size_options=FixedSizeOptions(100_000))
    with pytest.raises(ValueError, match="GB of memory"):
        packed([graph(2, x=torch.ones(2, 10**5))], 10**9)


@pytest.mark.parametrize(
    ("arguments", "error", "text"),
    [
        ({"batch_size": 1}, ValueError, "counts the padding graph"),
        ({"batch_size": 2.0}, TypeError, "integer"),
        (
            {"batch_size": 3, "fixed_size_options": FixedSizeOptions(9)},
            ValueError,
            "make them equal",
        ),
        ({"fixed_size_options": {"num_nodes": 9}}, TypeError, "must be a FixedSizeOptions"),
        ({"fixed_size_options": FixedSizeOptions({"u": 9})}, ValueError, "homogeneous"),
        ({"fixed_size_strategy": "StreamPack"}, TypeError, "FixedSizeStrategy.StreamPack"),
        ({"steps_per_epoch": 0}, ValueError, "at least 1"),
        ({"fields": {"x": "node"}}, TypeError, "isobatch.Field"),
        ({"options": object()}, TypeError, "isobatch.ipu.Options"),
    ],
)
def test_bad_arguments(arguments, error, text):
    with pytest.raises(error, match=text):
        FixedSizeDataLoader(varied(2), **arguments)


def test_empty_datasets():
    for dataset in ([], Stored(varied(2))[:0]):
        assert (len(packed(dataset)), list(packed(dataset))) == (0, [])
        with pytest.raises(ValueError, match="empty"):
            FixedSizeDataLoader(dataset)


def test_changes_to_a_sampler_after_len_are_followed():
    indices, weighted = [0, 1], WeightedRandomSampler(torch.eye(9)[0], 2)
    loaders = [
        packed(varied(9), sampler=s) for s in (indices, SubsetRandomSampler(indices), weighted)
    ]
    assert list(map(len, loaders)) == [1, 1, 1]
    indices[:] = [7, 7]
    weighted.weights[:] = torch.eye(9)[7]
    assert list(map(members, loaders)) == [[[7, 7]]] * 3


def test_samplers_and_datasets_that_cannot_be_planned():
    graphs = numbered([4, 4, 4])
    assert members(packed(graphs, strategy=PAD, batch_sampler=DynamicBatchSampler(graphs, 8))) == [
        [0, 1],
        [2],
    ]
    assert members(packed(dict(zip("abc", graphs, strict=True)), sampler=["c", "a"])) == [[2, 0]]

    class ByPair(Lazy):
        def __getitem__(self, pair):
            return self.graphs[sum(pair)]

    assert members(packed(ByPair(graphs), strategy=PAD, sampler=[(1, 1), (0, 1)])) == [[2, 1]]
