"""Generated graphs for demos, tests and benchmarks."""

from typing import Any

import torch
from torch_geometric.data import Data, InMemoryDataset

from isobatch._base import checks
from isobatch._columns.molecules import generate_molecules

__all__ = ["GeneratedMolecules"]


class GeneratedMolecules(InMemoryDataset):
    """Seeded random graphs with the sizes and dtypes of small molecules. They are not real.

    Each is a tree with a few rings. `x` is int64 [nodes, 9], with the atom type (0 to 7) first;
    `edge_attr` is int64 [edges, 3]; and `y` is float32 [1, 1]. The label is 1 if over 30% of the
    bonds join atoms of one type, so a model has to look at the edges to learn it.

    Args:
        num_graphs: How many to generate.
        seed: Decides the graphs.
        transform: Applied to each graph as it is read.
    """

    def __init__(self, num_graphs: int = 4096, seed: int = 0, transform: Any = None) -> None:
        super().__init__(None, transform)
        count = checks.count("num_graphs", num_graphs, 2)
        tensors, slices = generate_molecules(count, seed)
        self.data = Data(**{key: torch.from_numpy(value) for key, value in tensors.items()})
        self.slices = {key: torch.from_numpy(value) for key, value in slices.items()}

    @property
    def num_classes(self) -> int:
        return 2
