"""Draws the next epoch's order ahead of time, without disturbing anything."""

import numbers
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import BatchSampler, RandomSampler, Sampler, SequentialSampler

from isobatch._epochs.random_states import RandomStates
from isobatch._epochs.samplers import DRAW_ONCE, can_plan, draw_groups, draw_seeded, sampler_of
from isobatch._native import Plan
from isobatch._reading.randomness import ReseedWatch, Seeds, draw_seeds


def _settings_of(value: Any, depth: int = 2) -> Any:
    """What a user may change about a sampler between `len()` and the epoch: its numbers."""
    if isinstance(value, torch.Tensor | np.ndarray):
        array = value.detach().cpu().double().numpy() if isinstance(value, torch.Tensor) else value
        return hash(array.tobytes())
    if isinstance(value, list | tuple):
        if value and isinstance(value[0], list | tuple | range | np.ndarray | torch.Tensor):
            return [_settings_of(part, 0) for part in value]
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
    """An order that no epoch has used yet."""

    conditions: Any
    groups: Plan
    states: dict[str, Any]
    """Of the generators, before the draw."""


class UpcomingOrder:
    """The order of the next epoch, known before it starts, so that `len()` can be exact.

    The sampler runs once for each epoch, on random generators that the caller seeds or that were
    seeded when the epoch before it began. Looking ahead therefore changes neither the order nor
    the global random state.
    """

    def __init__(
        self, batch_sampler: Any, states: RandomStates, is_seeded: bool, *, regroup: bool
    ) -> None:
        """`is_seeded` says that `peek` and `take` will be given seeds."""
        self._batch_sampler = batch_sampler
        self._states = states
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
            return _Drawn(None, groups, self._states.record(with_globals=False))
        if seeds is None:
            self._follow_reseeding()
        else:
            self._seeds = seeds

        def conditions() -> Any:
            outer = getattr(self._batch_sampler, "__dict__", {}).values()
            own = [_settings_of(x, 0) for x in outer if self._batch_sampler is not self._sampler]
            return self._seeds, size, _settings_of(self._sampler), own

        if self._drawn is None or self._drawn.conditions != conditions():
            states = self._states.record(with_globals=False)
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
        """`states` are the generators' now. A draw that no epoch has used does not count."""
        undone = {} if self._drawn is None else self._drawn.states
        return {"seeds": self._seeds and list(self._seeds), "states": {**states, **undone}}

    def load(self, saved: dict[str, Any]) -> None:
        self._seeds, self._drawn = saved["seeds"] and Seeds(*saved["seeds"]), None
        self._watch.accept_seed()
