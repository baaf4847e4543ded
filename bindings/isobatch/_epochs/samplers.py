"""What is known of PyTorch's samplers, and how a whole epoch is drawn from one."""

import copy
import os
import threading
from collections.abc import Callable, Iterable, Sized
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import (
    BatchSampler,
    DistributedSampler,
    RandomSampler,
    SequentialSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
)

from isobatch._columns.block import Indices
from isobatch._compat.samplers import KNOWS_SHUFFLE, draw_seed
from isobatch._epochs.order import Variation
from isobatch._native import Plan
from isobatch._reading.datasets import as_indices
from isobatch._reading.randomness import Seeds, isolated_randomness, seeded_permutation

MAX_PLANNED = 2**28
"""A sampler of more indices than this is read as it goes, like one without a length."""

DRAW_ONCE = (SubsetRandomSampler, WeightedRandomSampler, DistributedSampler)
"""Samplers that make all their random draws before their first index."""
_WRAPPED = ("sampler", "base_sampler", "batch_sampler")

_seeding_lock = threading.RLock()


def _renew_lock() -> None:
    global _seeding_lock
    _seeding_lock = threading.RLock()


os.register_at_fork(after_in_child=_renew_lock)


def sampler_of(batch_sampler: Any) -> Any:
    return getattr(batch_sampler, "sampler", getattr(batch_sampler, "base_sampler", batch_sampler))


def samplers_within(sampler: Any) -> list[Any]:
    """The sampler, the one that it wraps, and so on."""
    found: list[Any] = []
    while sampler is not None and all(sampler is not earlier for earlier in found):
        found.append(sampler)
        inner = (getattr(sampler, name, None) for name in _WRAPPED)
        sampler = next((part for part in inner if part is not None), None)
    return found


def distributed_within(sampler: Any) -> Any:
    return next((s for s in samplers_within(sampler) if isinstance(s, DistributedSampler)), None)


def is_stock(batch_sampler: Any) -> bool:
    """Whether iterating over it runs none of the user's code."""
    stock = (SequentialSampler, RandomSampler, range, list, *DRAW_ONCE)
    return type(batch_sampler) is BatchSampler and type(batch_sampler.sampler) in stock


class SamplerIndices(NamedTuple):
    """All that a sampler gives in one epoch."""

    order: Indices
    finish: Callable[[], object] | None = None
    """What the sampler would do to its generator when asked for one index more."""


def _permutes_all(sampler: Any) -> bool:
    if type(sampler) is not RandomSampler or sampler.replacement:
        return False
    return isinstance(sampler.data_source, Sized) and len(sampler) == len(sampler.data_source)


def _is_plain_shuffle(sampler: Any) -> bool:
    return KNOWS_SHUFFLE and _permutes_all(sampler)


def covers_all(batch_sampler: Any) -> bool:
    """Whether every epoch has every graph."""
    sampler: Any = batch_sampler.sampler if type(batch_sampler) is BatchSampler else None
    return type(sampler) in (SequentialSampler, DistributedSampler) or _permutes_all(sampler)


def variation_of(batch_sampler: Any) -> Variation:
    sampler: Any = batch_sampler.sampler if type(batch_sampler) is BatchSampler else None
    if type(sampler) in (SequentialSampler, range):
        return Variation.NONE
    if isinstance(sampler, DistributedSampler) and getattr(sampler, "shuffle", False):
        return Variation.SHUFFLED
    if type(sampler) is DistributedSampler:
        return Variation.NONE
    if type(sampler) is SubsetRandomSampler or _permutes_all(sampler):
        return Variation.SHUFFLED
    if type(sampler) is WeightedRandomSampler:
        takes_all = not sampler.replacement and len(sampler) == len(sampler.weights)
        return Variation.UNKNOWN if takes_all else Variation.RESAMPLED
    return Variation.RESAMPLED if type(sampler) is RandomSampler else Variation.UNKNOWN


def can_plan(sampler: Any) -> bool:
    """Whether a whole epoch can be drawn from it ahead: it has a length, and not a vast one."""
    if type(sampler) is BatchSampler:
        sampler = sampler.sampler
    try:
        return isinstance(sampler, Sized) and len(sampler) <= MAX_PLANNED
    except (TypeError, ValueError, NotImplementedError):
        return False


def largest_group(batch_sampler: Any) -> int:
    if isinstance(getattr(batch_sampler, "batch_size", None), int):
        return int(batch_sampler.batch_size)
    if not can_plan(batch_sampler):
        raise ValueError("a batch_sampler without a length needs batch_size or fixed_size_options")
    with isolated_randomness():
        return max((len(list(group)) for group in batch_sampler), default=1)


def draws_at_once(sampler: Any) -> bool:
    """Whether nobody can tell if all indices are taken with the first one."""
    if type(sampler) is RandomSampler and sampler.generator is None:
        return can_plan(sampler)
    return _is_plain_shuffle(sampler) or type(sampler) in (SequentialSampler, range, *DRAW_ONCE)


def draw(sampler: Iterable[Any], size: int) -> SamplerIndices:
    """The sampler's indices into `size` graphs, drawn as iterating over it would draw them."""
    if type(sampler) is SequentialSampler:
        return SamplerIndices(as_indices(range(len(sampler)), size))
    if not _is_plain_shuffle(sampler):
        return SamplerIndices(as_indices(list(iter(sampler)), size))
    shuffle: Any = sampler
    count, generator = len(shuffle), shuffle.generator
    if generator is None:
        return SamplerIndices(as_indices(seeded_permutation(count, draw_seed()), size))
    order = as_indices(torch.randperm(count, generator=generator), size)
    return SamplerIndices(order, lambda: torch.randperm(count, generator=generator))


def draw_groups(batch_sampler: Any, size: int, *, regroup: bool) -> Plan:
    """A whole epoch of a batch sampler. With `regroup`, only the order of the graphs matters."""
    if type(batch_sampler) is not BatchSampler:
        groups = [list(group) for group in batch_sampler]
        starts = np.cumsum([0, *map(len, groups)])
        return Plan(as_indices(list(chain.from_iterable(groups)), size), starts)
    order, finish = draw(batch_sampler.sampler, size)
    if finish is not None:
        finish()
    return grouped(batch_sampler, order, regroup)


def grouped(batch_sampler: BatchSampler, order: Indices, regroup: bool) -> Plan:
    plan = Plan.chunks(order, batch_sampler.batch_size)
    drops = batch_sampler.drop_last and not regroup
    return plan.resized(len(order) // batch_sampler.batch_size) if drops else plan


def draw_seeded(batch_sampler: Any, size: int, seeds: Seeds | None, *, regroup: bool) -> Plan:
    """As `draw_groups` with the global generators seeded, which it leaves as they were.

    PyTorch's own samplers get a private generator instead, so other threads cannot interfere.
    """
    if not is_stock(batch_sampler):
        with _seeding_lock, isolated_randomness(seeds):
            return draw_groups(batch_sampler, size, regroup=regroup)
    sampler = batch_sampler.sampler
    if seeds is None or getattr(sampler, "generator", False) not in (None, torch.default_generator):
        return draw_groups(batch_sampler, size, regroup=regroup)
    generator = torch.Generator().manual_seed(seeds.torch)
    if _is_plain_shuffle(sampler):
        order = as_indices(seeded_permutation(len(sampler), draw_seed(generator)), size)
    else:
        private = copy.copy(sampler)
        private.generator = generator
        order = draw(private, size).order
    return grouped(batch_sampler, order, regroup)
