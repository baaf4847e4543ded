"""PyG's models of molecules, running PyG's code on our search and our triplets."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric import nn as pyg

from isobatch._compat import searches
from isobatch._compat.dispatch import is_observed
from isobatch._masks.padding import current
from isobatch._ops.registry import runs_natively
from isobatch.nn._masked import edge_length
from isobatch.nn._neighbors import radius_graph
from isobatch.nn._pool import global_add_pool
from isobatch.nn._triplets import exact_triplets, triplets


def _edges(
    pos: Tensor, batch: Tensor | None, cutoff: float, most: int
) -> tuple[Tensor, Tensor | None]:
    """The edges within the cutoff, and their mask if they fill fixed slots.

    Most slots are empty, and these models show their edges to nobody. So where nothing traces or
    watches the shapes, which is in eager runs on the CPU, only the real edges are kept.
    """
    padding = current()
    edge_index = radius_graph(pos, cutoff, batch, max_num_neighbors=most)
    if padding is None:
        return edge_index, None
    level = padding.levels[-1]
    if not runs_natively(pos) or torch.compiler.is_compiling() or is_observed():
        return edge_index, level.mask
    edge_index, mask = edge_index[:, level.mask], level.mask[level.mask]
    padding.levels = [*padding.levels[:-1], level._replace(mask=mask, edge_index=edge_index)]
    return edge_index, None


class RadiusInteractionGraph(searches.RadiusInteractionGraph):
    """SchNet's edges and their lengths, whose derivatives are finite on padding too."""

    def forward(self, pos: Tensor, batch: Tensor) -> tuple[Tensor, Tensor]:
        edge_index, _ = _edges(pos, batch, self.cutoff, self.max_num_neighbors)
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
        atoms = z.shape[0]
        edge_index, real = _edges(pos, batch, self.cutoff, self.max_num_neighbors)
        if real is not None:
            # A length or an angle of 0 would make gradients NaN. The extra atoms stand at a right
            # angle, and beyond the cutoff, where no message passes.
            paths = _onto_extra_atoms(triplets(edge_index, atoms, static=True), real, atoms)
            z = torch.cat([z, z.new_zeros(3)])
            pos = torch.cat([pos, pos.new_full((3, 3), 2 * self.cutoff).tril(-1)])
        else:
            paths = exact_triplets(edge_index, atoms)
        out = global_add_pool(searches.dimenet_by_atom(self, z, pos, paths)[:atoms], batch)
        return out[0] if batch is None else out


class DimeNetPlusPlus(DimeNet, pyg.DimeNetPlusPlus):
    """PyG's `DimeNetPlusPlus`, which needs no further package."""
