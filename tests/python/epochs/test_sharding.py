"""Ranks as loaders in one process. test_distributed.py runs real ones."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sampling_support import OneHopSampler, allow_trimming, assert_sound, contents, shapes, web
from support import (
    SOURCES,
    Lazy,
    Stream,
    allow_sparse_batches,
    flat,
    members,
    numbered,
    packed,
    shapes_of,
    varied,
)
from torch.utils.data import (
    BatchSampler,
    DistributedSampler,
    RandomSampler,
    Sampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
)
from torch_geometric.data import Data

from isobatch import (
    DataLoader,
    FixedSizeDataLoader,
    FixedSizeNeighborLoader,
    FixedSizeOptions,
    FixedSizeStrategy,
    IsobatchWarning,
    StreamPackingSampler,
)

pytestmark = [allow_sparse_batches, allow_trimming]


def ranks(make, world_size):
    """Each has global generators of its own, as a process would."""
    loaders = []
    for rank in range(world_size):
        torch.manual_seed(1000 + rank)
        loaders.append(make(rank=rank, world_size=world_size))
    return loaders


def assert_each_once(loaders, expected):
    lengths, epochs = list(map(len, loaders)), list(map(members, loaders))
    assert list(map(len, epochs)) == lengths == [lengths[0]] * len(loaders)
    assert sorted(flat(flat(epochs))) == list(expected)
    return epochs


@given(
    count=st.integers(1, 40),
    world_size=st.integers(1, 5),
    source=st.sampled_from(list(SOURCES.values())),
    strategy=st.sampled_from(FixedSizeStrategy),
    shuffle=st.booleans(),
)
def test_ranks_take_equal_steps_and_see_each_graph_once(count, world_size, source, **arguments):
    graphs = varied(max(count, 2))
    loaders = ranks(
        lambda **place: packed(source(graphs), 25, 40, 4, **arguments, **place), world_size
    )
    epochs = assert_each_once(loaders, range(len(graphs)))
    alone = members(packed(graphs, 25, 40, 4, **arguments, rank=0, world_size=1))
    assert [batch for step in zip(*epochs, strict=True) for batch in step if batch] == alone
    assert [loader.order.tolist() for loader in loaders] == list(map(flat, epochs))
    assert len({repr(shapes_of(batch)) for loader in loaders for batch in loader}) == 1


@pytest.mark.parametrize("through_sampler", [False, True])
def test_alternating_sizes_give_equal_steps(through_sampler):
    graphs = numbered([4, 1] * 4)

    def make(rank, world_size):
        if through_sampler:
            return packed(graphs, 5, sampler=DistributedSampler(graphs, 2, rank, shuffle=False))
        return packed(graphs, 5, rank=rank, world_size=world_size)

    assert assert_each_once(ranks(make, 2), range(8)) == [
        [[0], [2], [4], [6]],
        [[1], [3], [5], [7]],
    ]


SAMPLERS = {
    "distributed": lambda g, rank, size: {"sampler": DistributedSampler(g, size, rank)},
    "distributed and rank": lambda g, rank, size: {
        "sampler": DistributedSampler(g, size, rank),
        "rank": rank,
        "world_size": size,
    },
    "distributed in batches": lambda g, rank, size: {
        "batch_sampler": BatchSampler(DistributedSampler(g, size, rank), 3, False)
    },
    "distributed and packed": lambda g, rank, size: {
        "batch_sampler": StreamPackingSampler(g, 3, 12, None, DistributedSampler(g, size, rank))
    },
    "random": lambda g, rank, size: {
        "sampler": SubsetRandomSampler(range(len(g))),
        "rank": rank,
        "world_size": size,
    },
    "random and packed": lambda g, rank, size: {
        "batch_sampler": StreamPackingSampler(g, 3, 12, None, RandomSampler(g)),
        "rank": rank,
        "world_size": size,
    },
}


@pytest.mark.parametrize("strategy", FixedSizeStrategy)
@pytest.mark.parametrize("sampler", SAMPLERS.values(), ids=SAMPLERS)
def test_samplers_are_sharded_once(sampler, strategy):
    graphs = varied(37)

    def make(rank, world_size):
        return packed(graphs, 25, 40, 4, strategy=strategy, **sampler(graphs, rank, world_size))

    loaders, epochs = ranks(make, 3), []
    for epoch in (0, 1, 1):
        for loader in loaders:
            loader.set_epoch(epoch)
        epochs.append(assert_each_once(loaders, range(37)))
    assert epochs[0] != epochs[1] == epochs[2]


def test_the_order_follows_from_the_seed_and_the_epoch_alone():
    def order(seed, epoch):
        loader = packed(varied(30), shuffle=True, rank=0, world_size=2, **seed)
        before, batches = torch.get_rng_state(), iter(loader)
        loader.sampler.set_epoch(epoch)
        found = members(batches)
        assert torch.equal(torch.get_rng_state(), before)
        return found

    assert order({}, 3) == order({"seed": 0}, 3) != order({"seed": 7}, 3) != order({"seed": 7}, 4)


def test_a_seed_alone_does_not_shard_and_moves_on_by_itself():
    loader, told = (packed(varied(30), shuffle=True, seed=3) for _ in range(2))
    first, second = members(loader), members(loader)
    assert sorted(flat(first)) == list(range(30))
    told.set_epoch(1)
    assert first != second == members(told)


def test_drop_last_leaves_no_masked_batch():
    def make(**place):
        return FixedSizeDataLoader(varied(23), 5, drop_last=True, **place)

    epochs = assert_each_once(ranks(make, 2), range(16))
    assert {len(batch) for batch in flat(epochs)} == {4}


def test_graphs_of_changing_size_need_a_number_of_steps():
    def make(**arguments):
        def grow(data):
            return Data(x=data.x.repeat(2, 1), edge_index=data.edge_index, y=data.y)

        return packed(Lazy(varied(30), grow), 40, shuffle=True, **arguments)

    with pytest.raises(ValueError, match="cannot agree on a number of steps"):
        list(make(rank=0, world_size=2))
    assert_each_once(ranks(lambda **place: make(steps_per_epoch=8, **place), 2), range(30))


@pytest.mark.parametrize("user_code", [False, True])
def test_ranks_of_a_neighbour_loader(user_code):
    data = web()
    sampler = OneHopSampler(data.edge_index) if user_code else None

    def make(**place):
        return FixedSizeNeighborLoader(
            data, [2, 2], batch_size=16, shuffle=True, neighbor_sampler=sampler, **place
        )

    epochs = list(map(list, ranks(make, 3)))
    batches = flat(zip(*epochs, strict=True))
    assert contents(batches[:4]) == contents(make(rank=0, world_size=1))
    assert sorted(flat(b.input_id[b.seed_mask].tolist() for b in batches)) == list(range(60))
    assert len(set(map(shapes, batches))) == 1
    for batch in batches[4:]:
        assert_sound(batch, data)
        assert not batch.graphs_mask.any()


class Wrapper(Sampler):
    def __init__(self, sampler):
        self.sampler = sampler

    def __len__(self):
        return len(self.sampler)

    def __iter__(self):
        return iter(self.sampler)


def test_a_wrapped_distributed_sampler_is_sharded_once():
    graphs = varied(23)
    samplers = [Wrapper(Wrapper(DistributedSampler(graphs, 3, rank))) for rank in range(3)]
    loaders = [packed(graphs, sampler=sampler) for sampler in samplers]
    shares = [members(loader) for loader in loaders]
    assert len(set(map(len, shares))) == 1
    assert sorted(flat(flat(shares))) == list(range(23))
    loaders[0].set_epoch(1)
    assert members(loaders[0]) != shares[0]


def test_a_wrapper_that_keeps_its_share_is_refused():
    class Listed(list):
        sampler = DistributedSampler(range(9), 3, 0)

    with pytest.raises(ValueError, match="Listed gives one rank's share"):
        packed(varied(9), sampler=Listed(Listed.sampler))


def test_packing_each_share_on_its_own_warns():
    graphs = varied(9)
    sampler = StreamPackingSampler(graphs, 4, 20, base_sampler=DistributedSampler(graphs, 2, 0))
    with pytest.warns(IsobatchWarning, match="different numbers of batches"):
        DataLoader(graphs, batch_sampler=sampler)


@pytest.mark.parametrize(
    "order", [{"shuffle": True}, {"sampler": WeightedRandomSampler(range(20), 30)}]
)
def test_a_seeded_order_never_touches_the_global_generator(order, monkeypatch):
    """So the draws of other threads neither change it nor are undone by it."""
    graphs = varied(20)
    loader, expected = packed(graphs, seed=3, **order), members(packed(graphs, seed=3, **order))
    monkeypatch.setattr(torch, "set_rng_state", lambda _: pytest.fail("the generator was set"))
    before = torch.get_rng_state()
    assert members(loader) == expected
    assert torch.equal(torch.get_rng_state(), before)


class FixedShare(DistributedSampler):
    def __iter__(self):
        return iter(range(0, len(self.dataset), 2))


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ({"rank": 0}, "rank and world_size go together"),
        ({"rank": 2, "world_size": 2}, "rank must be below world_size"),
        ({"rank": 0, "world_size": 0}, "world_size must be at least 1"),
        ({"seed": -1}, "seed must be at least 0"),
        ({"rank": 0, "world_size": 2, "sampler": DistributedSampler(range(8), 2, 1)}, "only one"),
        ({"rank": 0, "world_size": 2, "sampler": iter(range(8))}, "a sampler that has a len"),
        ({"sampler": FixedShare(range(8), 2, 0)}, "cannot agree on one plan"),
        ({"rank": 0, "world_size": 2, "dataset": Stream([])}, "need a dataset with indices"),
    ],
)
def test_bad_arguments(arguments, text):
    arguments = {
        "dataset": varied(8),
        "fixed_size_options": FixedSizeOptions(20, 30, 3),
        **arguments,
    }
    with pytest.raises(ValueError, match=text):
        FixedSizeDataLoader(**arguments)


def test_a_seed_may_have_all_64_bits():
    orders = [
        FixedSizeDataLoader(numbered([2] * 30), 4, shuffle=True, seed=seed).order.tolist()
        for seed in (2**64 - 1, 2**64 - 1, 2**64 - 2)
    ]
    assert orders[0] == orders[1] != orders[2]
