"""Generated structures, and a plain search for their pairs."""

import itertools

import numpy as np
import torch
from torch_geometric.data import Data

CUTOFF = 2.5


def plain_pairs(pos, cell, pbc, r):
    """Tries every image that could be in reach. The rows are (i, j, *shift), in order."""
    pos, cell, pbc = (np.asarray(x) for x in (pos, cell, pbc))
    cell = cell * pbc[:, None]
    dual = np.linalg.pinv(cell)
    pairs = []
    for i, j in itertools.product(range(len(pos)), repeat=2):
        nearest = np.round((pos[i] - pos[j]) @ dual).astype(int)
        reach = np.ceil(r * np.linalg.norm(dual, axis=0)).astype(int) + 1
        spans = [
            range(n - k, n + k + 1) if p else [0]
            for n, k, p in zip(nearest, reach, pbc, strict=True)
        ]
        shifts = np.array(list(itertools.product(*spans)))
        within = np.square(pos[j] - pos[i] + shifts @ cell).sum(1) < r * r
        pairs += [(i, j, *shift) for shift in shifts[within].tolist() if i != j or any(shift)]
    return sorted(pairs)


def as_rows(edge_index, shifts):
    return sorted(map(tuple, np.concatenate([np.asarray(edge_index).T, shifts], 1).tolist()))


def crystals(count=12, *, with_edges=True):
    random, graphs = np.random.default_rng(0), []
    for number in range(count):
        atoms, cell = random.integers(1, 6), 3 * np.eye(3) + random.normal(0, 0.3, (3, 3))
        pos, pbc = random.random((atoms, 3)) @ cell, np.array([True, number % 3 > 0, True])
        graph = Data(
            z=torch.from_numpy(random.integers(1, 9, atoms)),
            pos=torch.from_numpy(pos),
            cell=torch.from_numpy(cell[None]),
            pbc=torch.from_numpy(pbc[None]),
            y=torch.tensor([float(number)], dtype=torch.float64),
        )
        if with_edges:
            pairs = torch.tensor(plain_pairs(pos, cell, pbc, CUTOFF), dtype=torch.int64).view(-1, 5)
            graph.edge_index, graph.shifts = pairs[:, :2].T.contiguous(), pairs[:, 2:].double()
        graphs.append(graph)
    return graphs


def vectors_of(pos, cell, batch, edge_index, shifts):
    first, second = edge_index[0], edge_index[1]
    return pos[second] - pos[first] + (shifts[:, :, None] * cell[batch[first]]).sum(1)
