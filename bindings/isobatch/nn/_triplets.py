"""The paths of two edges that DimeNet measures its angles on."""

from torch import Tensor

from isobatch._base import checks
from isobatch._compat.dispatch import assert_async
from isobatch._masks.padding import Level, Padding, StaticError, current
from isobatch._ops import triplets as ops
from isobatch.nn import _rows, _slots


def _most_triplets(padding: Padding, edge_index: Tensor, nodes: int) -> int:
    """A search leads k edges into each node, and so at most k paths through each edge."""
    for level in padding.levels:
        if level.edge_index is edge_index and level.kind in ("knn_graph", "radius_graph"):
            return edge_index.shape[1] * (edge_index.shape[1] // max(nodes, 1))
    raise StaticError(
        "triplets cannot tell how many paths these edges may have. Pass the most that a batch has "
        "as max_num_triplets="
    )


def exact_triplets(
    edge_index: Tensor, nodes: int, mask: Tensor | None = None
) -> tuple[Tensor, ...]:
    """Without empty slots, in a static model too."""
    source, target = _rows.ends_of("triplets", edge_index, "source_to_target")
    return target, source, *ops.triplets(source, target, mask, nodes, None)[:5]


def triplets(
    edge_index: Tensor,
    num_nodes: int,
    *,
    max_num_triplets: int | None = None,
    static: bool = False,
    mask: Tensor | None = None,
) -> tuple[Tensor, ...]:
    """The paths k -> j -> i with k != i, as `(i, j, idx_i, idx_j, idx_k, idx_kj, idx_ji)`.

    `i` and `j` are the edges' targets and sources. The others hold each path's three nodes and two
    edges, ordered by `idx_ji` and then by `idx_k`. Edges that `mask` rules out are in no path.

    With `static=True` the paths fill `max_num_triplets` slots, and their mask is an eighth result.
    An empty slot holds the last node and the last edge. A static model always has such slots; for
    the edges of `knn_graph` or `radius_graph`, it knows how many.

    Args:
        edge_index: The edges, as [2, edges].
        num_nodes: The number of nodes.
        max_num_triplets: The slots for paths. More paths are an error.
        static: Whether the result fills a fixed number of slots, and comes with their mask.
        mask: False for the edges that are in no path.
    """
    op, padding = "triplets", current()
    source, target = _rows.ends_of(op, edge_index, "source_to_target")
    nodes = checks.count(f"{op}: num_nodes", num_nodes)
    if padding is None and not static:
        return exact_triplets(edge_index, nodes, mask)
    if max_num_triplets is not None:
        slots = checks.count(f"{op}: max_num_triplets", max_num_triplets)
    elif padding is not None:
        slots = _most_triplets(padding, edge_index, nodes)
    else:
        raise ValueError(f"{op}: static=True needs max_num_triplets")
    if padding is None:
        return target, source, *ops.triplets(source, target, mask, nodes, slots)

    own = [level.mask for level in padding.levels if level.edge_index is edge_index]
    real = own[0] if own else padding.mask_of(padding.site(op), source.shape[0])
    if real is not None:
        mask = real if mask is None else real & mask
    *paths, used = ops.triplets(source, target, mask, nodes, _slots.distinct_size(padding, slots))
    padding.add(Level(op, None, used))
    if static:
        return target, source, *paths, used
    is_safe = used.all() if real is None else used.all() | ~real[-1:].all()
    assert_async(is_safe, f"{op}: empty slots need a padding edge, but the batch has none")
    return target, source, *paths
