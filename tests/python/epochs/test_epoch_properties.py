"""Whatever the strategy, sampler, ranks, steps and transform: each graph once, exact resuming."""

import copy
import json
from itertools import islice

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import Stored, flat, iterations, members, numbered, packed
from torch.utils.data import DistributedSampler, SubsetRandomSampler

from isobatch import FixedSizeStrategy, OverSizeError

pytestmark = pytest.mark.filterwarnings("ignore::isobatch.IsobatchWarning")
COUNT = 130
SIZES = [1, 1, 9, 9, *torch.randint(2, 8, (COUNT - 4,), generator=torch.manual_seed(0)).tolist()]
GRAPHS = numbered(SIZES)


def grown(data):
    data = copy.copy(data)
    data.x = torch.cat([data.x, torch.zeros(8, 2)])
    return data


TRANSFORMS = {
    "none": None,
    "same size": lambda data: data,
    # Past the graphs that a transform is tried on, so that only an epoch can show it.
    "some grow": lambda data: grown(data) if int(data.y) in range(70, 115, 9) else data,
    "all grow": grown,
}


class Shuffling:
    def __len__(self):
        return COUNT

    def __iter__(self):
        return iter(np.random.permutation(COUNT).tolist())


ORDERS = {
    "in order": dict,
    "shuffled": lambda: {"shuffle": True},
    "seeded": lambda: {"shuffle": True, "seed": 5},
    "subset": lambda: {"sampler": SubsetRandomSampler(range(COUNT))},
    "own": lambda: {"sampler": Shuffling()},
    "distributed": dict,
}


def loader_of(strategy, order, ranks, steps, joined, transform, rank=0):
    arguments = ORDERS[order]()
    if order == "distributed":
        arguments["sampler"] = DistributedSampler(GRAPHS, ranks, rank)
    elif ranks > 1:
        arguments |= {"rank": rank, "world_size": ranks}
    is_padded = strategy is FixedSizeStrategy.PadToMax
    return packed(
        Stored(GRAPHS, TRANSFORMS[transform]),
        *((120, 70, 8) if is_padded else (40, 60, 12)),
        strategy=strategy,
        steps_per_epoch=-(-72 // (ranks * joined)) + 3 if steps else None,
        options=iterations(joined) if joined > 1 else None,
        **arguments,
    )


def run(loader, epochs):
    found = []
    for epoch in epochs:
        loader.set_epoch(epoch)
        found.append(members(loader))
    return found


@settings(max_examples=settings().max_examples * 2)
@given(
    strategy=st.sampled_from(FixedSizeStrategy),
    order=st.sampled_from(sorted(ORDERS)),
    ranks=st.integers(1, 3),
    steps=st.booleans(),
    joined=st.sampled_from([1, 1, 3]),
    transform=st.sampled_from(sorted(TRANSFORMS)),
    saved_epoch=st.integers(0, 1),
    share=st.floats(0, 1),
)
def test_each_graph_once_equal_steps_and_exact_resuming(
    strategy, order, ranks, steps, joined, transform, saved_epoch, share
):
    def make(rank, seed):
        torch.manual_seed(seed), np.random.seed(seed)
        return loader_of(strategy, order, ranks, steps, joined, transform, rank)

    packs_on_arrival = transform == "all grow" and strategy is not FixedSizeStrategy.PadToMax
    if packs_on_arrival and ranks > 1 and not steps:
        with pytest.raises(ValueError, match="ranks cannot agree"):
            members(make(0, 0))
        return
    unbroken = [run(make(rank, rank), range(3)) for rank in range(ranks)]
    for epoch in zip(*unbroken, strict=True):
        assert sorted(flat(flat(epoch))) == list(range(COUNT))
        assert len({len(steps_of_rank) for steps_of_rank in epoch}) == 1

    first = make(0, 0)
    run(first, range(saved_epoch))
    first.set_epoch(saved_epoch)
    done = max(1, round(share * len(unbroken[0][saved_epoch])))
    assert members(islice(iter(first), done)) == unbroken[0][saved_epoch][:done]
    state = json.dumps(first.state_dict())
    for rank, expected in enumerate(unbroken):
        resumed = make(rank, 77)
        resumed.load_state_dict(json.loads(state))
        rest, *later = run(resumed, range(saved_epoch, 3))
        assert rest == expected[saved_epoch][done:]
        assert later == expected[saved_epoch + 1 :]


def test_resuming_at_every_step_of_an_epoch_that_is_packed_again():
    def make():
        return loader_of(FixedSizeStrategy.TightPack, "seeded", 1, False, 1, "some grow")

    loader = make()
    planned, expected = len(loader), members(loader)
    assert len(expected) > planned
    # Each loader is itself a resumed one, so the record of repacked batches must carry over.
    state = make().state_dict()
    for batch in expected:
        loader = make()
        loader.load_state_dict(state)
        assert members([next(iter(loader))]) == [batch]
        state = loader.state_dict()


def test_a_rank_that_outgrows_its_plan_is_told_what_to_set():
    def make(**steps):
        graphs, grows = Stored(GRAPHS), []
        graphs.transform = lambda data: grown(data) if grows else data
        loader = packed(graphs, 40, 60, 12, rank=0, world_size=2, **steps)
        grows.append(True)
        return loader

    with pytest.raises(OverSizeError, match=r"changed size .* Set steps_per_epoch above"):
        members(make())
    assert len(members(make(steps_per_epoch=40))) == 40
