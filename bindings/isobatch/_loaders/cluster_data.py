"""`ClusterData`: one large graph, partitioned by METIS."""

from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
import torch_geometric.loader
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.utils import remove_self_loops, to_undirected

from isobatch._base import checks
from isobatch._native import InvalidGraphError


class ClusterData(torch_geometric.loader.ClusterData):
    """PyG's `ClusterData`, with the METIS of `pip install isobatch[cluster]`.

    Without that package it uses pyg-lib or torch-sparse, as PyG does. It takes PyG's arguments. The
    partition ignores directions and loops; the clusters keep both.
    """

    def __init__(self, data: Any, num_parts: int, *args: Any, **kwargs: Any) -> None:
        if not isinstance(data, Data) or data.edge_index is None:
            raise TypeError("clusters are made from a homogeneous Data with an edge_index")
        count, edges = data.num_nodes, data.edge_index
        if checks.count("num_parts", num_parts, 1) > count:
            raise ValueError(f"{count} nodes cannot be split into {num_parts} parts")
        if edges.numel() and not 0 <= edges.min() <= edges.max() < count:
            raise InvalidGraphError(
                f"'edge_index' holds {edges.min()} to {edges.max()}, but an index must be at least "
                f"0 and below {count}, the number of nodes"
            )
        super().__init__(data, num_parts, *args, **kwargs)

    def _metis(self, edge_index: Tensor, num_nodes: int) -> Tensor:
        # METIS does not check that its graph is simple and undirected, and can crash on others.
        edges = to_undirected(remove_self_loops(edge_index.long())[0], num_nodes=num_nodes)
        if find_spec("pymetis") is None:
            try:
                return super()._metis(edges, num_nodes)  # type: ignore[no-any-return]
            except ImportError:
                raise ImportError("ClusterData needs METIS: pip install pymetis") from None
        import pymetis

        sources, targets = edges.cpu().numpy()
        starts = np.searchsorted(sources, np.arange(num_nodes + 1))
        graph = pymetis.CSRAdjacency(starts, np.ascontiguousarray(targets))
        _, parts = pymetis.part_graph(self.num_parts, graph, recursive=self.recursive)
        return torch.tensor(np.asarray(parts), dtype=torch.int64, device=edge_index.device)
