"""Every epoch of a packing loader has one length, or else the loader warns."""

from itertools import islice

import numpy as np
import pytest
import torch
from size_sets import public_sets
from support import allow_sparse_batches, flat, members, numbered, packed, varied
from torch.utils.data import DistributedSampler, RandomSampler, SubsetRandomSampler

from isobatch import (
    ArrayLoader,
    FixedSizeDataLoader,
    FixedSizeOptions,
    FixedSizeStrategy,
    GraphTable,
    IsobatchWarning,
    OverSizeStrategy,
)

pytestmark = allow_sparse_batches
TIGHT, STREAM = FixedSizeStrategy.TightPack, FixedSizeStrategy.StreamPack
both_packers = pytest.mark.parametrize("strategy", [TIGHT, STREAM])


class Shuffling:
    def __len__(self):
        return 90

    def __iter__(self):
        return iter(np.random.permutation(90).tolist())


def uneven():
    return numbered(torch.randint(3, 15, (90,), generator=torch.manual_seed(0)).tolist())


def epochs_of(loader, count=12):
    found = []
    for epoch in range(count):
        loader.set_epoch(epoch)
        found.append(members(loader))
    return found


@both_packers
@pytest.mark.parametrize(
    "order",
    [
        lambda: {"shuffle": True},
        lambda: {"shuffle": True, "seed": 3},
        lambda: {"sampler": SubsetRandomSampler(range(90))},
        lambda: {"sampler": DistributedSampler(range(90), 1, 0)},
    ],
)
def test_every_epoch_has_the_first_length_every_graph_and_new_batch_mates(strategy, order):
    loader = packed(uneven(), 24, 27, strategy=strategy, **order())
    length, epochs = len(loader), epochs_of(loader)
    assert {len(epoch) for epoch in epochs} == {length}
    for epoch in epochs:
        assert sorted(flat(epoch)) == list(range(90))
        assert all(epoch)
    first, second = ({frozenset(b) for b in epoch if len(b) > 1} for epoch in epochs[:2])
    assert len(first & second) < len(first) / 4


def test_tight_packing_keeps_its_length_under_a_sampler_of_yours():
    loader = packed(uneven(), 24, 27, strategy=TIGHT, sampler=Shuffling())
    assert {len(epoch) for epoch in epochs_of(loader, 30)} == {len(loader)}


@both_packers
@pytest.mark.parametrize("drop_last", [False, True])
def test_the_length_is_the_same_for_every_seed_rank_and_kind_of_loader(strategy, drop_last):
    table, lengths = GraphTable.from_dataset(uneven()), set()
    for seed in range(12):
        for loader in (ArrayLoader, FixedSizeDataLoader):
            made = loader(
                table,
                shuffle=True,
                fixed_size_options=FixedSizeOptions(24, 27, 4),
                fixed_size_strategy=strategy,
                drop_last=drop_last,
                seed=seed,
                rank=seed % 2,
                world_size=2,
            )
            lengths |= {len(made), sum(1 for _ in made)}
    assert len(lengths) == 1


@both_packers
def test_the_length_will_do_as_steps_per_epoch(strategy):
    length = len(packed(uneven(), 24, 27, strategy=strategy, shuffle=True))
    loader = packed(uneven(), 24, 27, strategy=strategy, shuffle=True, steps_per_epoch=length)
    assert {(len(epoch), len(flat(epoch))) for epoch in epochs_of(loader, 30)} == {(length, 90)}


@pytest.mark.filterwarnings("ignore:.*were skipped")
@both_packers
def test_skipped_graphs_do_not_change_the_length(strategy):
    skip = OverSizeStrategy.Skip
    loader = packed(uneven(), 13, 27, strategy=strategy, shuffle=True, over_size_strategy=skip)
    assert len({(len(epoch), len(flat(epoch))) for epoch in epochs_of(loader)}) == 1


def test_the_length_follows_the_dataset():
    graphs = varied(40)
    loader = packed(graphs, 12, shuffle=True)
    before = len(loader)
    graphs += varied(40)
    assert len(loader) == len(list(loader)) > before + 10


@pytest.mark.parametrize(("sign", "text"), [(1, "stop it early"), (-1, "miss its end")])
def test_a_length_that_still_varies_is_warned_of_either_way(sign, text):
    sizes = [1] * 60 + [9] * 60
    order = list(range(60) if sign > 0 else range(60, 120))
    loader = packed(numbered(sizes), 12, sampler=order)
    length = len(loader)
    order[:] = range(60, 120) if sign > 0 else range(60)
    with pytest.warns(IsobatchWarning, match=f"gave {length} for an earlier .*{text}.*steps_per"):
        members(islice(loader, length))


def test_whoever_asks_in_every_epoch_is_not_warned():
    loader = packed(uneven(), 24, 27, sampler=RandomSampler(range(90), replacement=True))
    assert len({len(loader) for _ in range(12) for _ in loader}) > 1


def test_public_sizes_need_no_more_batches_than_documented(real_data):
    rows = public_sets(real_data)
    for (_, sizes, capacity, graphs), most in zip(rows, (3744, 1286, 457, 125, 37), strict=True):
        items = (
            {"num_nodes": n, "edge_index": np.zeros((2, e), np.int16)} for n, e in sizes.tolist()
        )
        loader = ArrayLoader(
            GraphTable.from_dataset(items),
            shuffle=True,
            fixed_size_options=FixedSizeOptions(capacity[0] + 1, capacity[1], graphs + 1),
            fixed_size_strategy=TIGHT,
        )
        lengths = {loader.set_epoch(epoch) or len(loader) for epoch in range(20)}
        assert len(lengths) == 1
        assert lengths.pop() <= most
