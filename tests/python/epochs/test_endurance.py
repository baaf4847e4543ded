"""Long runs and many threads. benchmarks/endurance.py has longer ones, and their memory."""

import gc
import os
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from sampling_support import allow_trimming, contents, roomy, web
from support import Lazy, Stored, allow_sparse_batches, packed, varied

from isobatch import DataLoader, FixedSizeLinkNeighborLoader, FixedSizeNeighborLoader

pytestmark = [allow_sparse_batches, allow_trimming]
LOADERS = {
    "variable": lambda: DataLoader(Stored(varied(40)), 4, True, generator=torch.Generator()),
    "packed": lambda: packed(Stored(varied(40)), shuffle=True, seed=1),
    "rank": lambda: packed(Stored(varied(40)), shuffle=True, rank=1, world_size=2),
    "neighbours": lambda: FixedSizeNeighborLoader(web(), [2, 2], batch_size=8, seed=1),
    "links": lambda: FixedSizeLinkNeighborLoader(
        web(), [2], batch_size=40, fixed_size_options=roomy(99, 150), num_workers=2, seed=1
    ),
}
each_loader = pytest.mark.parametrize("make", LOADERS.values(), ids=LOADERS)
needs_proc = pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="no /proc")


def resources():
    return len(os.listdir("/proc/self/task")), len(os.listdir("/proc/self/fd"))


def assert_no_more_than(before, slack=0):
    # A thread that has been joined can stay listed for a moment.
    assert all(now <= then + slack + 2 for now, then in zip(resources(), before, strict=True))


@needs_proc
@each_loader
def test_epochs_and_abandoned_iterators_leave_nothing_behind(make):
    loader = make()
    list(loader)
    before = resources()
    gc.disable()
    try:
        for _ in range(20):
            assert len(loader) == sum(1 for _ in loader)
        assert_no_more_than(before)
        for _ in range(100):
            next(iter(loader))
        assert_no_more_than(before)
    finally:
        gc.enable()


@needs_proc
def test_workers_leave_nothing_behind():
    loader = packed(Lazy(varied(12)), num_workers=1)
    list(loader)
    before = resources()
    for _ in range(12):
        next(iter(loader))
    assert_no_more_than(before, slack=4)


@each_loader
def test_a_dropped_loader_is_freed_at_once(make):
    loader = make()
    next(iter(loader))
    alive = weakref.ref(loader)
    del loader
    assert alive() is None


def test_loaders_on_several_threads_at_once():
    def build():
        torch.manual_seed(0)
        return [make() for make in LOADERS.values() for _ in range(2)]

    def run(loader):
        return [contents(loader) for _ in range(15)]

    expected = list(map(run, build()))
    loaders, state = build(), torch.get_rng_state()
    with ThreadPoolExecutor(10) as pool:
        assert list(pool.map(run, loaders)) == expected
    assert torch.equal(torch.get_rng_state(), state)
