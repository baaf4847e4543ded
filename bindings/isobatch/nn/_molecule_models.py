"""PyG's models of molecules, running PyG's code on our search and our triplets."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric import nn as pyg

from isobatch._compat import searches
from isobatch._masks.padding import current
from isobatch.nn._masked import edge_length
from isobatch.nn._neighbors import radius_graph
from isobatch.nn._pool import global_add_pool
from isobatch.nn._triplets import triplets


class RadiusInteractionGraph(searches.RadiusInteractionGraph):
    """SchNet's edges and their lengths, whose derivatives are finite on padding too."""

    def forward(self, pos: Tensor, batch: Tensor) -> tuple[Tensor, Tensor]:
        edge_index = radius_graph(pos, self.cutoff, batch, max_num_neighbors=self.max_num_neighbors)
        return edge_index, edge_length(pos, edge_index)


class SchNet(pyg.SchNet):
    """PyG's `SchNet`, which needs no further package."""

    __init__ = searches.schnet_constructor(RadiusInteractionGraph)

    @classmethod
    def from_qm9_pretrained(cls, root: str, dataset: Any, target: int) -> Any:
        """The published model for one target of QM9, and its splits. It needs SchNetPack."""
        return searches.pretrained_schnet(cls)(root, dataset, target)


def _onto_extra_atoms(
    paths: tuple[Tensor, ...], real_edges: Tensor, atoms: int
) -> tuple[Tensor, ...]:
    """Static triplets, whose empty slots hold three extra atoms and an extra edge between two."""
    *indices, real_paths = paths
    edges = real_edges.shape[0]
    ends = [
        torch.cat([index.masked_fill(~real_edges, atom), index.new_full((1,), atom)])
        for index, atom in zip(indices[:2], (atoms, atoms + 1), strict=True)
    ]
    extras = (atoms, atoms + 1, atoms + 2, edges, edges)
    pairs = zip(indices[2:], extras, strict=True)
    return (*ends, *[index.masked_fill(~real_paths, extra) for index, extra in pairs])


class DimeNet(pyg.DimeNet):
    """PyG's `DimeNet`, which needs no further package."""

    def forward(self, z: Tensor, pos: Tensor, batch: Tensor | None = None) -> Tensor:
        atoms, is_static = z.shape[0], current() is not None
        found = radius_graph(
            pos, self.cutoff, batch, max_num_neighbors=self.max_num_neighbors, static=is_static
        )
        if is_static:
            # A length or an angle of 0 would make gradients NaN. The extra atoms stand at a right
            # angle, and beyond the cutoff, where no message passes.
            paths = _onto_extra_atoms(triplets(found[0], atoms, static=True), found[1], atoms)
            z = torch.cat([z, z.new_zeros(3)])
            pos = torch.cat([pos, pos.new_full((3, 3), 2 * self.cutoff).tril(-1)])
        else:
            paths = triplets(found, atoms)
        out = global_add_pool(searches.dimenet_by_atom(self, z, pos, paths)[:atoms], batch)
        return out[0] if batch is None else out


class DimeNetPlusPlus(DimeNet, pyg.DimeNetPlusPlus):
    """PyG's `DimeNetPlusPlus`, which needs no further package."""
