"""Plain loops in place of pyg-lib, so that PyG's own code can serve as the reference without it.

Where pyg-lib leaves a choice open, as among the points within a radius, they choose as isobatch's
documentation says.
"""

import itertools
import math
from contextlib import contextmanager

import pytest
import torch
import torch_geometric
from torch_geometric.nn.conv import spline_conv
from torch_geometric.nn.models import dimenet

HAS_HOOKS = hasattr(torch_geometric.nn.pool, "_batch_to_ptr")


def _ranges(ptr, rows):
    return list(
        itertools.starmap(range, itertools.pairwise([0, rows] if ptr is None else ptr.tolist()))
    )


def _search(x, y, ptr_x, ptr_y, most, r=math.inf, skips_self=False):
    distances, pairs = (y[:, None] - x).square().sum(2).tolist(), []
    for points, queries in zip(_ranges(ptr_x, len(x)), _ranges(ptr_y, len(y)), strict=True):
        for query in queries:
            row = distances[query]
            near = [p for p in points if row[p] < r * r and not (skips_self and p == query)]
            pairs += [(query, p) for p in sorted(near, key=row.__getitem__)[:most]]
    return torch.tensor(pairs, dtype=torch.int64).view(-1, 2).T


def fps(x, ptr, ratio, random_start):
    assert not random_start
    samples = []
    for points in _ranges(ptr, len(x)):
        own, taken = x[points.start : points.stop], [0]
        while len(taken) < math.ceil(torch.tensor(ratio, dtype=torch.float32) * len(own)):
            taken.append(int((own[:, None] - own[taken]).square().sum(2).amin(1).argmax()))
        samples += [points.start + row for row in taken]
    return torch.tensor(samples)


def grid_cluster(pos, size, start, end):
    start, end = pos.amin(0) if start is None else start, pos.amax(0) if end is None else end
    counts = ((end - start) / size).long() + 1
    return (((pos - start) / size).long() * (counts.cumprod(0) // counts)).sum(1)


def graclus_cluster(rowptr, col, weight):
    cluster = [-1] * (len(rowptr) - 1)
    for node, edges in enumerate(_ranges(rowptr, None)):
        if cluster[node] < 0:
            cluster[node] = node
            free = [edge for edge in edges if cluster[col[edge]] < 0]
            if free:
                cluster[col[free[0] if weight is None else max(free, key=weight.__getitem__)]] = (
                    node
                )
    return torch.tensor(cluster)


def linear_basis(pseudo, kernel_size, is_open, degree):
    assert degree == 1
    assert is_open.all()
    position = pseudo * (kernel_size - 1)
    low = position.detach().floor().long().clamp(max=kernel_size - 2)
    corners = torch.tensor(list(itertools.product((0, 1), repeat=pseudo.shape[1])))
    points = low[:, None] + corners
    share = (position - low)[:, None]
    basis = torch.where(corners == 1, share, 1 - share).prod(2)
    return basis, (points * (kernel_size.cumprod(0) // kernel_size)).sum(2)


def triplets(edge_index, num_nodes):
    edges = list(enumerate(edge_index.T.tolist()))
    paths = [
        (i, j, k, kj, ji) for ji, (j, i) in edges for kj, (k, end) in edges if end == j and k != i
    ]
    return edge_index[1], edge_index[0], *torch.tensor(paths, dtype=torch.int64).view(-1, 5).T


OPERATORS = {
    "fps": fps,
    "graclus_cluster": graclus_cluster,
    "grid_cluster": grid_cluster,
    "knn": lambda x, y, ptr_x, ptr_y, k, *_: _search(x, y, ptr_x, ptr_y, k),
    "nearest": lambda x, y, ptr_x, ptr_y: _search(y, x, ptr_y, ptr_x, 1)[1],
    "radius": lambda x, y, ptr_x, ptr_y, r, k, _, skip: _search(x, y, ptr_x, ptr_y, k, r, skip),
}


@contextmanager
def plain_extensions():
    with pytest.MonkeyPatch.context() as patch:
        for flag in ("FPS", "GRACLUS", "GRID_CLUSTER", "KNN", "NEAREST", "RADIUS"):
            patch.setattr(torch_geometric.typing, f"WITH_{flag}", True, raising=False)
        for name, function in OPERATORS.items():
            patch.setitem(vars(torch.ops.pyg), name, function)
        patch.setattr(dimenet, "triplets", triplets)
        patch.setattr(spline_conv, "spline_basis", linear_basis)
        patch.setattr(
            spline_conv,
            "spline_weighting",
            lambda x, weight, basis, index: torch.einsum("ei,esio,es->eo", x, weight[index], basis),
        )
        yield
