"""Finds the sizes of a lazy dataset's graphs, if they are the same in every epoch."""

from typing import Any, NamedTuple

import numpy as np
from torch.utils.data import Subset

from isobatch._columns.block import TENSOR_FORMS, Block, Indices
from isobatch._native import InvalidGraphError, Offsets
from isobatch._reading.chunk import Chunk
from isobatch._reading.datasets import read_sizes, without_transforms
from isobatch._reading.randomness import Seeds, isolated_randomness

SAMPLE_SIZE = 64
"""The graphs that a lazy dataset is judged by, when they are not all read."""
_EXTREMES = 2


class StableSizes(NamedTuple):
    """The sizes of all graphs of a lazy dataset."""

    sizes: Chunk
    is_certain: bool
    """False if its transform was run on a sample only."""


def stable_sizes(
    dataset: Any, exclude: frozenset[str], *, transforms_all: bool
) -> StableSizes | None:
    """None if reading a graph again, or without its transform, gives other sizes.

    Without `transforms_all`, a transform runs on the first graphs, and the largest and smallest.
    """
    stored = without_transforms(dataset)
    first = np.arange(min(SAMPLE_SIZE, len(dataset)))
    sample = _read(dataset, exclude, SAMPLE_SIZE)
    try:
        with isolated_randomness(Seeds(1, 1, 1)):
            again = _read(stored, exclude, SAMPLE_SIZE)
    except (InvalidGraphError, TypeError):  # Only the transform makes graphs of the items.
        return None
    if _resize(sample, again, first) is None:
        return None
    if stored is dataset or transforms_all:
        return StableSizes(_read(dataset, exclude), is_certain=True)
    measured = _read(stored, exclude)
    extremes = np.setdiff1d(_extremes(measured), first)
    if len(extremes) > 0:
        probe = _read(Subset(dataset, extremes.tolist()), exclude)
        sample = Chunk.join([sample, probe], sizes_only=True)
    resized = _resize(sample, measured, np.concatenate([first, extremes]))
    pairs = zip(sample.blocks, measured.blocks, strict=True)
    if resized and any(len(a.structure.stores) != len(b.structure.stores) for a, b in pairs):
        return StableSizes(_read(dataset, exclude), is_certain=True)  # The sample lacks a type.
    return None if resized is None else StableSizes(resized, is_certain=False)


def _read(dataset: Any, exclude: frozenset[str], limit: int | None = None) -> Chunk:
    measured = read_sizes(dataset, exclude, limit)
    assert measured is not None
    return measured


def _all_sizes(block: Block) -> dict[Any, Offsets]:
    fields = enumerate(block.structure.fields)
    return {
        **{f[:2]: block.lengths(i) for i, f in fields if f.form in TENSOR_FORMS},
        **block.counts,
    }


def _extremes(measured: Chunk) -> Indices:
    found = [np.empty(0, dtype=np.int64)]
    for block in measured.blocks:
        for sizes in _all_sizes(block).values():
            ranked = np.argsort(sizes.sizes(), kind="stable")
            found += [ranked[:_EXTREMES], ranked[-_EXTREMES:]]
    return np.concatenate(found)


def _resize(sample: Chunk, stored: Chunk, positions: Indices) -> Chunk | None:
    """The sample's structure with all stored graphs' sizes, if they match at `positions`."""
    if sample.tree != stored.tree:
        return None
    pairs = zip(sample.blocks, stored.blocks, strict=True)
    blocks = [block for pair in pairs if (block := _resize_block(*pair, positions)) is not None]
    return Chunk(sample.tree, blocks) if len(blocks) == len(sample.blocks) else None


def _resize_block(sample: Block, stored: Block, positions: Indices) -> Block | None:
    known, matched = _all_sizes(stored), {}
    for key, sizes in _all_sizes(sample).items():
        # A field that the transform adds may be as long as any that is stored, or a single row.
        candidates = (
            [known[key]] if key in known else [Offsets.uniform(stored.size, 1), *known.values()]
        )
        match = next(
            (c for c in candidates if c.take(positions).first_difference(sizes) is None), None
        )
        if match is None:
            return None
        matched[key] = match
    values = [
        matched[spec[:2]] if spec.form in TENSOR_FORMS else value and value[:1] * stored.size
        for spec, value in zip(sample.structure.fields, sample.values, strict=True)
    ]
    counts = {key: matched[key] for key in sample.counts}
    return Block(sample.structure, stored.size, values, counts, left_out=sample.left_out)
