"""Neighbour lists of crystals, slabs and molecules."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from isobatch._base import checks
from isobatch._masks.padding import Level, StaticError, current
from isobatch._ops.periodic import periodic_pairs
from isobatch.nn import _slots
from isobatch.nn._neighbors import points_of, without_padding

_NAME = "periodic_radius_graph"


def _cells(cell: Tensor) -> Tensor:
    if not isinstance(cell, Tensor):
        raise TypeError(f"{_NAME}: cell must be a tensor, not a {type(cell).__name__}")
    if cell.dim() not in (2, 3) or cell.shape[-1] != 3 or cell.shape[-2] % 3 != 0:
        raise ValueError(
            f"{_NAME}: cell must have the shape [graphs, 3, 3], not {list(cell.shape)}"
        )
    cells = cell.detach().unflatten(0, (-1, 3)) if cell.dim() == 2 else cell.detach()
    return cells if cells.is_floating_point() else cells.double()


def _flags(pbc: Any, cells: Tensor) -> Tensor:
    if not isinstance(pbc, Tensor):
        axes = list(pbc) if hasattr(pbc, "__len__") else [pbc] * 3
        pbc = torch.tensor([list(x) if hasattr(x, "__len__") else bool(x) for x in axes])
    graphs, flags = cells.shape[0], pbc.bool()
    if flags.shape in ((), (3,), (1, 3)):
        return flags.expand(graphs, 3)
    if flags.shape not in ((graphs, 3), (3 * graphs,)):
        raise ValueError(
            f"{_NAME}: pbc must be a bool, or have the shape [3] or [{graphs}, 3], not "
            f"{list(flags.shape)}"
        )
    return flags.reshape(graphs, 3)


def periodic_radius_graph(
    pos: Tensor,
    r: float,
    cell: Tensor,
    pbc: bool | Sequence[bool] | Tensor = True,
    batch: Tensor | None = None,
    *,
    max_num_edges: int | None = None,
    static: bool = False,
    mask: Tensor | None = None,
) -> Any:
    """Every directed pair of atoms that are strictly nearer than `r`, as `(edge_index, shifts)`.

    An edge's vector is `pos[edge_index[1]] - pos[edge_index[0]] + shifts.to(cell.dtype) @ cell`,
    with its graph's cell. The shifts are int32, and `edge_index[0]` ascends.

    Args:
        pos: [atoms, 3]. They need not lie in the cell.
        r: The cutoff.
        cell: [graphs, 3, 3], with the vectors as rows. That of an open axis may be 0.
        pbc: Whether the axes are periodic: for all, for each of the three, or as [graphs, 3].
        batch: Each atom's graph, in ascending order.
        max_num_edges: The slots of a static result. More pairs are an error.
        static: Whether to return `(edge_index, shifts, mask)` in `max_num_edges` slots, of which
            the empty ones join the last two atoms. In a static model the pairs always fill that
            many, and the empty ones are padding.
        mask: The atoms that count.
    """
    padding, atoms, cells = current(), points_of(pos, batch, mask), _cells(cell)
    slots = (
        None if max_num_edges is None else checks.count(f"{_NAME}: max_num_edges", max_num_edges)
    )
    if slots is None and (static or padding is not None):
        raise StaticError(f"{_NAME}: a result of a fixed size needs max_num_edges")
    if padding is not None:
        atoms = without_padding(atoms, padding, _NAME)
        slots = slots if static or slots is None else _slots.distinct_size(padding, slots)
    elif slots is not None and not static:
        slots = None
    given = atoms.coordinates, atoms.batch, atoms.mask, cells, _flags(pbc, cells)
    edge_index, shifts, used = periodic_pairs(*given, float(r), slots)
    if padding is not None:
        assert atoms.real is not None
        sides = (atoms.coordinates, atoms.real), (atoms.coordinates, atoms.real)
        edge_index = _slots.edges_onto_padding(padding, _NAME, edge_index, used, *sides)
        padding.add(Level(_NAME, None, used, None, edge_index, ends=(atoms.real, atoms.real)))
    return (edge_index, shifts, used) if static else (edge_index, shifts)
