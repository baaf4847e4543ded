"""Records whatever decides a sampler's order, so that the order can be drawn again."""

import base64
import random
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import torch

from isobatch._epochs.samplers import is_stock, sampler_of
from isobatch._reading.randomness import Seeds, isolated_randomness


def _as_text(words: Any, dtype: str) -> str:
    return base64.b64encode(zlib.compress(np.asarray(words, dtype).tobytes(), 1)).decode()


def _as_array(text: str, dtype: str) -> Any:
    return np.frombuffer(zlib.decompress(base64.b64decode(text)), dtype).copy()


class RandomStates:
    """Saves and restores the generators that a sampler draws from.

    Its records hold only numbers, text, lists and dicts, so that a state can be saved as JSON.
    """

    def __init__(self, batch_sampler: Any, generator: torch.Generator | None = None) -> None:
        sampler = sampler_of(batch_sampler)
        self.is_stock = is_stock(batch_sampler)
        self._generators = [
            source
            for source in (generator, getattr(sampler, "generator", None))
            if isinstance(source, torch.Generator)
        ]
        # A packing sampler has seeds of its own. Other samplers' states often count the indices
        # that they have given, and loading one of those would shorten the next epoch.
        self._packers = [batch_sampler] if hasattr(batch_sampler, "_save_order") else []

    def record(self, *, with_globals: bool) -> dict[str, Any]:
        states: dict[str, Any] = {
            "generators": [_as_text(source.get_state(), "u1") for source in self._generators],
            "samplers": [packer._save_order() for packer in self._packers],
        }
        if with_globals:
            states["torch"] = _as_text(torch.get_rng_state(), "u1")
        if with_globals and not self.is_stock:
            name, words, *rest = np.random.get_state()  # noqa: NPY002
            states["numpy"] = [name, _as_text(words, "<u4"), *rest]
            version, python_words, gauss = random.getstate()
            states["python"] = [version, _as_text(python_words, "<u4"), gauss]
        return states

    def restore(self, states: dict[str, Any]) -> None:
        counts = len(states["generators"]), len(states["samplers"])
        if counts != (len(self._generators), len(self._packers)):
            raise ValueError("its sampler or generator differs")
        for source, text in zip(self._generators, states["generators"], strict=True):
            source.set_state(torch.from_numpy(_as_array(text, "u1")))
        if "torch" in states:
            torch.set_rng_state(torch.from_numpy(_as_array(states["torch"], "u1")))
        for packer, state in zip(self._packers, states["samplers"], strict=True):
            packer._load_order(state)
        if "numpy" in states:
            name, text, *rest = states["numpy"]
            np.random.set_state((name, _as_array(text, "<u4"), *rest))  # noqa: NPY002
            version, text, gauss = states["python"]
            random.setstate((version, tuple(_as_array(text, "<u4").tolist()), gauss))

    def check(self, states: dict[str, Any], seeds: Seeds | None = None) -> None:
        """Raises for a record that cannot be restored."""
        with self.borrowed(states, seeds, with_globals="torch" in states or not self.is_stock):
            return

    def seed(self, seed: int) -> None:
        for source in self._generators:
            source.manual_seed(seed)

    @contextmanager
    def borrowed(
        self,
        states: dict[str, Any] | None = None,
        seeds: Seeds | None = None,
        *,
        with_globals: bool = True,
    ) -> Iterator[None]:
        """Meanwhile the generators are as recorded, if a record is given; afterwards as now."""
        now = self.record(with_globals=False)
        try:
            with isolated_randomness(seeds) if with_globals else nullcontext():
                if states is not None:
                    self.restore(states)
                yield
        finally:
            self.restore(now)
