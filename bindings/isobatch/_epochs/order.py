"""Draws the order of an epoch from a sampler."""

import copy
import numbers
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
    Sampler,
    SequentialSampler,
)

from isobatch._epochs.dice import DRAW_ONCE, Dice, is_stock
from isobatch._epochs.randomness import (
    ReseedWatch,
    Seeds,
    draw_seed,
    draw_seeds,
    isolated_randomness,
    seeded_permutation,
)
from isobatch._epochs.sharding import sampler_of
from isobatch._native import Plan
from isobatch._reading.block import Indices
from isobatch._reading.datasets import as_indices

MAX_PLANNED = 2**28
"""A sampler of more indices than this is read as it goes, like one without a length."""

_seeding_lock = threading.RLock()


def _renew_lock() -> None:
    global _seeding_lock
    _seeding_lock = threading.RLock()


os.register_at_fork(after_in_child=_renew_lock)


class Draw(NamedTuple):
    order: Indices
    finish: Callable[[], object] | None = None
    """What the sampler would do to its generator when asked for one index more."""


def _is_plain_shuffle(sampler: Any) -> bool:
    return (
        type(sampler) is RandomSampler and not sampler.replacement and sampler._num_samples is None
    )


def covers_all(sampler: Any) -> bool:
    return type(sampler) in (SequentialSampler, DistributedSampler) or _is_plain_shuffle(sampler)


def can_plan(sampler: Any) -> bool:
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


def draw(sampler: Iterable[Any], size: int) -> Draw:
    """The sampler's indices into `size` graphs, drawn as iterating over it would draw them."""
    if type(sampler) is SequentialSampler:
        return Draw(as_indices(range(len(sampler)), size))
    if not _is_plain_shuffle(sampler):
        return Draw(as_indices(list(iter(sampler)), size))
    shuffle: Any = sampler
    count, generator = len(shuffle), shuffle.generator
    if generator is None:
        return Draw(as_indices(seeded_permutation(count, draw_seed()), size))
    order = as_indices(torch.randperm(count, generator=generator), size)
    return Draw(order, lambda: torch.randperm(count, generator=generator))


def draw_groups(batch_sampler: Any, size: int, *, regroup: bool) -> Plan:
    """A whole epoch of a batch sampler. With `regroup`, only the order of the graphs matters."""
    if type(batch_sampler) is not BatchSampler:
        groups = [list(group) for group in batch_sampler]
        starts = np.cumsum([0, *map(len, groups)])
        return Plan(as_indices(list(chain.from_iterable(groups)), size), starts)
    order, finish = draw(batch_sampler.sampler, size)
    if finish is not None:
        finish()
    return _grouped(batch_sampler, order, regroup)


def _grouped(batch_sampler: BatchSampler, order: Indices, regroup: bool) -> Plan:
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
    return _grouped(batch_sampler, order, regroup)


def _settings_of(value: Any, depth: int = 2) -> Any:
    """What a user may change about a sampler between `len()` and the epoch: its numbers."""
    if isinstance(value, torch.Tensor | np.ndarray):
        array = value.detach().cpu().double().numpy() if isinstance(value, torch.Tensor) else value
        return hash(array.tobytes())
    if isinstance(value, list | tuple):
        return list(value) if value and isinstance(value[0], numbers.Real) else len(value)
    if value is None or isinstance(value, numbers.Real | str | range):
        return value
    if depth == 2 or (depth > 0 and isinstance(value, Sampler)):
        parts = getattr(value, "__dict__", {})
        return can_plan(value) and len(value), {
            key: _settings_of(part, depth - 1) for key, part in parts.items()
        }
    return None


class _Drawn(NamedTuple):
    conditions: Any
    groups: Plan
    states: dict[str, Any]
    """Of the dice, before the draw."""


class UpcomingOrder:
    """The order of the next epoch, known before it starts, so that `len()` can be exact.

    The sampler runs once for each epoch, on random generators that the caller seeds or that were
    seeded when the epoch before it began. Looking ahead therefore changes neither the order nor
    the global random state.
    """

    def __init__(self, batch_sampler: Any, dice: Dice, is_seeded: bool, *, regroup: bool) -> None:
        """`is_seeded` says that `peek` and `take` will be given seeds."""
        self._batch_sampler = batch_sampler
        self._dice = dice
        self._regroup = regroup
        self._sampler = sampler_of(batch_sampler)
        stock = type(batch_sampler) is BatchSampler
        self._fixed = stock and type(self._sampler) is SequentialSampler
        self._stock = stock and type(self._sampler) in (RandomSampler, *DRAW_ONCE)
        generator = getattr(self._sampler, "generator", None)
        own_generator = self._stock and generator not in (None, torch.default_generator)
        self._draws_seeds = not (self._fixed or own_generator or is_seeded)
        self._watch = ReseedWatch(generator if own_generator else None)
        self._drawn: _Drawn | None = None
        self._draw_seeds()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_drawn": None}

    def _draw_seeds(self) -> None:
        self._seeds = draw_seeds(beyond_torch=not self._stock) if self._draws_seeds else None

    def _follow_reseeding(self) -> None:
        seed = self._watch.new_seed()
        if seed is not None and self._seeds is not None:
            self._seeds = self._seeds._replace(torch=seed)
        elif seed is not None:
            self._drawn = None

    def _draw(self, size: int, seeds: Seeds | None) -> _Drawn:
        if self._fixed:
            groups = draw_groups(self._batch_sampler, size, regroup=self._regroup)
            return _Drawn(None, groups, self._dice.record(with_globals=False))
        if seeds is None:
            self._follow_reseeding()
        else:
            self._seeds = seeds

        def conditions() -> Any:
            return self._seeds, size, _settings_of(self._sampler)

        if self._drawn is None or self._drawn.conditions != conditions():
            states = self._dice.record(with_globals=False)
            groups = draw_seeded(self._batch_sampler, size, self._seeds, regroup=self._regroup)
            self._drawn = _Drawn(conditions(), groups, states)
        return self._drawn

    def peek(self, size: int, seeds: Seeds | None = None) -> Plan:
        return self._draw(size, seeds).groups

    def take(self, size: int, seeds: Seeds | None = None) -> tuple[Plan, dict[str, Any]]:
        """The groups, and what it takes to draw them again."""
        drawn = self._draw(size, seeds)
        order = {"seeds": self._seeds and list(self._seeds), "states": drawn.states}
        self._drawn = None
        self._draw_seeds()
        return drawn.groups, order

    def save(self, states: dict[str, Any]) -> dict[str, Any]:
        """`states` are those of the dice now. A draw that no epoch has used does not count."""
        undone = {} if self._drawn is None else self._drawn.states
        return {"seeds": self._seeds and list(self._seeds), "states": {**states, **undone}}

    def load(self, saved: dict[str, Any]) -> None:
        self._seeds, self._drawn = saved["seeds"] and Seeds(*saved["seeds"]), None
        self._watch.accept_seed()
