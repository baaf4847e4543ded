"""Runs users' code outside an epoch without disturbing the global random generators."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch

from isobatch import _native
from isobatch._columns.block import Indices
from isobatch._compat.samplers import draw_seed

# From here on PyTorch shuffles with wider draws.
_NATIVE_PERMUTATION_LIMIT = (2**32 - 1) // 20


class Seeds(NamedTuple):
    """One for each global generator."""

    torch: int
    numpy: int
    python: int

    @classmethod
    def of(cls, seed: int) -> "Seeds":
        words = [_native.step_seed(seed, index) for index in range(3)]
        return cls(words[0] >> 1, words[1] >> 32, words[2] >> 1)

    def apply(self) -> None:
        """To the generators of PyTorch's CPU, NumPy and Python."""
        torch.default_generator.manual_seed(self.torch)
        np.random.seed(self.numpy)
        random.seed(self.python)


def _torch_permutation(count: int, seed: int) -> Indices:
    return torch.randperm(count, generator=torch.Generator().manual_seed(seed)).numpy()


@cache
def _native_permutation_agrees() -> bool:
    return np.array_equal(_native.permutation(1000, 7), _torch_permutation(1000, 2**40 + 7))


def seeded_permutation(count: int, seed: int) -> Indices:
    """What `torch.randperm` gives on a new generator.

    That function wakes OpenMP's threads, which then spin through most of an epoch.
    """
    if count < _NATIVE_PERMUTATION_LIMIT and _native_permutation_agrees():
        return _native.permutation(count, seed % 2**32)
    return _torch_permutation(count, seed)


def draw_seeds(*, beyond_torch: bool) -> Seeds:
    if not beyond_torch:
        return Seeds(draw_seed(), 0, 0)
    return Seeds(draw_seed(), int(np.random.randint(2**31)), random.getrandbits(63))


def other_random_states() -> dict[str, Any]:
    """Python's and NumPy's, by module. They compare equal until something is drawn."""
    _, keys, *position = np.random.get_state()
    return {"random": random.getstate(), "numpy.random": (bytes(keys), *position)}  # type: ignore[arg-type]


@contextmanager
def isolated_randomness(seeds: Seeds | None = None) -> Iterator[None]:
    """Restores the generators of PyTorch's CPU, NumPy and Python afterwards."""
    states = torch.get_rng_state(), np.random.get_state(), random.getstate()
    try:
        if seeds is not None:
            seeds.apply()
        yield
    finally:
        torch.set_rng_state(states[0])
        np.random.set_state(states[1])
        random.setstate(states[2])


class ReseedWatch:
    """Notices `manual_seed` on a generator: a new seed, or the old one with no draw since."""

    def __init__(self, generator: torch.Generator | None) -> None:
        self._generator = generator
        self.accept_seed()

    def accept_seed(self) -> None:
        self._seed = self._watched().initial_seed()

    def _watched(self) -> torch.Generator:
        return torch.default_generator if self._generator is None else self._generator

    def new_seed(self) -> int | None:
        generator = self._watched()
        seed, earlier = generator.initial_seed(), self._seed
        self._seed = seed
        fresh = torch.Generator(generator.device).manual_seed(seed).get_state()
        return seed if seed != earlier or torch.equal(generator.get_state(), fresh) else None
