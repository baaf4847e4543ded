"""What isobatch assumes of PyTorch's samplers and of Lightning's wrappers around them."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from torch.utils.data import DistributedSampler, RandomSampler

_SEVEN: Any = range(7)


def draw_seed(generator: torch.Generator | None = None) -> int:
    """One draw, the same as PyTorch's loaders and samplers make."""
    return int(torch.empty((), dtype=torch.int64).random_(generator=generator).item())


def _shuffles_by_one_permutation() -> bool:
    """Whether `RandomSampler` draws a seed if it has no generator, and then two permutations."""
    with torch.random.fork_rng(devices=[]):
        ours = torch.Generator()
        ours.set_state(torch.get_rng_state())
        seeded = torch.Generator().manual_seed(draw_seed(ours))
        found = [list(RandomSampler(range(9))), torch.get_rng_state().tolist()]
    expected = [torch.randperm(9, generator=seeded).tolist(), ours.get_state().tolist()]
    theirs = torch.Generator()
    theirs.set_state(ours.get_state())
    found += [list(RandomSampler(range(9), generator=theirs)), theirs.get_state().tolist()]
    first, _ = (torch.randperm(9, generator=ours).tolist() for _ in range(2))
    return found == [*expected, first, ours.get_state().tolist()]


# Asked now, since the question borrows the global generator, which other threads may later use.
KNOWS_SHUFFLE = _shuffles_by_one_permutation()
"""If not, a `RandomSampler` is iterated like any other."""


@cache
def _attributes_of_a_share() -> list[str]:
    whole, share = (vars(DistributedSampler(_SEVEN, *place)) for place in ((1, 0), (3, 1)))
    return [name for name, value in whole.items() if share[name] != value]


@contextmanager
def undivided(sampler: DistributedSampler[Any]) -> Iterator[None]:
    """Meanwhile the sampler is the only rank. `gives_every_index` says whether that works."""
    attributes, whole = vars(sampler), vars(DistributedSampler(sampler.dataset, 1, 0))
    before = {name: attributes[name] for name in _attributes_of_a_share() if name in attributes}
    attributes.update({name: whole[name] for name in before})
    try:
        yield
    finally:
        attributes.update(before)


@cache
def gives_every_index() -> bool:
    """Whether PyTorch's own `DistributedSampler` does while it is `undivided`."""
    sampler: DistributedSampler[int] = DistributedSampler(_SEVEN, 3, 1)
    with undivided(sampler):
        return len(sampler) == 7 and sorted(sampler) == list(range(7))


def records_predictions(batch_sampler: Any) -> bool:
    """Whether it is the wrapper from which Lightning's prediction writers get their indices."""
    return type(batch_sampler).__name__ == "_IndexBatchSamplerWrapper" or hasattr(
        batch_sampler, "seen_batch_indices"
    )


def report_predictions(batch_sampler: Any, indices: list[list[int]]) -> None:
    batch_sampler.seen_batch_indices = indices


def unwrapped(sampler: Any) -> Any:
    """The loader's own sampler, from the one that Lightning gives each rank."""
    return getattr(getattr(sampler, "dataset", None), "_sampler", sampler)
