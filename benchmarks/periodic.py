"""Periodic neighbour lists, beside vesin. The crystals are generated."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
import vesin
from ase.build import bulk
from timing import medians, print_table, seconds, versus

from isobatch import nn

CUTOFF = 5.0
_ELEMENTS = ("Al", "Cu", "Fe", "Mg", "Na", "Si", "Ti", "W")


def small_crystals(count: int) -> list[Any]:
    random, found = np.random.default_rng(0), []
    for _ in range(count):
        atoms = bulk(random.choice(_ELEMENTS)).repeat(random.integers([2, 1, 1], [5, 4, 4]))
        atoms.set_cell(atoms.cell @ (np.eye(3) + random.normal(0, 0.03, (3, 3))), scale_atoms=True)
        atoms.rattle(0.05, rng=random)
        found.append(atoms)
    return found


def copper(side: int) -> list[Any]:
    atoms = bulk("Cu", cubic=True).repeat(side)
    atoms.rattle(0.02, seed=0)
    return [atoms]


def row_of(name: str, structures: list[Any], rounds: int) -> list[str]:
    arrays = [(atoms.positions, atoms.cell.array) for atoms in structures]
    pos, cell = (torch.from_numpy(np.concatenate(part)) for part in zip(*arrays, strict=True))
    batch = torch.repeat_interleave(torch.tensor(list(map(len, structures))))
    ours = partial(nn.periodic_radius_graph, pos, CUTOFF, cell, True, batch)
    calculator = vesin.NeighborList(cutoff=CUTOFF, full_list=True)

    def theirs() -> int:
        # Without a copy, which is its fastest form.
        return sum(len(calculator.compute(*x, True, "PS", copy=False)[0]) for x in arrays)

    pairs = ours()[0].shape[1]
    assert pairs == theirs()
    peer, own = medians({call: partial(seconds, call) for call in (theirs, ours)}, rounds).values()
    return [name, f"{len(pos):,}", f"{pairs:,}", f"{peer * 1e3:,.1f} ms", versus(peer, own)]


def rows(scale: float, rounds: int) -> Iterator[list[str]]:
    count = max(round(1000 * scale), 1)
    yield row_of(f"{count:,} strained crystals", small_crystals(count), rounds)
    for side in (13, 29):
        yield row_of("One copper crystal", copper(max(round(side * scale), 2)), rounds)


def run(scale: float, rounds: int) -> None:
    header = ["Workload", "Atoms", "Pairs", "vesin", "isobatch"]
    print_table(f"Periodic pairs within {CUTOFF} Å", header, rows(scale, rounds))
