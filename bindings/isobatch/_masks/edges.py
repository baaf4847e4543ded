"""Finds the nodes that some edges join, and tells the edges that are real from padding."""

from torch import Tensor

from isobatch._masks.padding import Level, Padding, StaticError

Ends = tuple[Tensor, Tensor]
"""The masks of the nodes that the two rows of an `edge_index` name."""


def find_ends(padding: Padding, edge_index: Tensor, num_nodes: int | None = None) -> Ends | None:
    """By the tensor itself, by `num_nodes`, by its number of edges, or as the only nodes."""
    own = padding.level_of_edges(edge_index)
    known = [own] if own is not None else padding.with_rows(edge_index.shape[1])
    found = [level.ends for level in known if level.ends is not None]
    if num_nodes is not None:
        found = [ends for ends in found if num_nodes in (ends[0].shape[0], ends[1].shape[0])]
    if not found:
        nodes = [level for level in padding.levels if level.kind == "node"]
        if num_nodes is not None:
            nodes = [x for x in padding.with_rows(num_nodes) if x.kind in ("node", "graph")]
        found = [(level.mask, level.mask) for level in nodes]
    others = [ends for ends in found if ends[0] is not found[0][0] or ends[1] is not found[0][1]]
    return found[0] if found and not others else None


def ends_of(padding: Padding, op: str, edge_index: Tensor, num_nodes: int | None = None) -> Ends:
    ends = find_ends(padding, edge_index, num_nodes)
    if ends is None:
        raise StaticError(
            f"{op} cannot tell which nodes its {edge_index.shape[1]} edges join: the batch has "
            f"{padding.sizes()}. Pass num_nodes=, if it takes that. If the edges never have "
            "padding, give the module that calls it the level None"
        )
    return ends


def nodes_of(padding: Padding, op: str, edge_index: Tensor, num_nodes: int | None = None) -> Tensor:
    """The mask of the one set of nodes that the edges join."""
    first, second = ends_of(padding, op, edge_index, num_nodes)
    if first is not second:
        raise StaticError(
            f"{op} got edges between two sets of nodes. A loop would there join unrelated nodes, "
            "even of two graphs. In a layer, set add_self_loops=False"
        )
    return first


def real_edges(padding: Padding, edge_index: Tensor, ends: Ends) -> Tensor:
    own = padding.level_of_edges(edge_index)
    return ends[0][edge_index[0]] & ends[1][edge_index[1]] if own is None else own.mask


def add_edges(
    padding: Padding, op: str, edge_index: Tensor, mask: Tensor, ends: Ends, origin: Tensor | None
) -> None:
    """Makes a level of new edges. Those that `op` always makes of one `origin` share their mask."""
    source = None if origin is None else padding.level_of_edges(origin)
    is_lasting = source is not None and source.kind == "edge"
    signature = (op, padding.position_of(source)) if source is not None and is_lasting else None
    padding.add(Level(op, None, mask, edge_index=edge_index, signature=signature, ends=ends))
    if padding.layer_edges is not None and padding.layer_edges.mask.shape == mask.shape:
        padding.layer_edges = None  # The layer's rows may now be of either.
