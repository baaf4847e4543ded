"""Neighbour search and farthest point sampling. A program looks only at its own graphs' rows."""

import math
from functools import partial

import torch
import triton
import triton.language as tl
from torch import Tensor

from isobatch._ops import neighbors, points
from isobatch._ops.segments import positions
from isobatch._ops.triton_kernels.common import TILE, block, block_of, dense, launch

_NO_ROW = tl.constexpr(2**31 - 1)
_INFINITY = tl.constexpr(math.inf)


def _spans(graph_of_rows: Tensor, graphs: Tensor) -> tuple[Tensor, Tensor]:
    """For each of `graphs`, rows between which all of its own lie. Those of -1 are of none."""
    highest_so_far = graph_of_rows.cummax(0).values
    others_last = graph_of_rows.masked_fill(graph_of_rows < 0, torch.iinfo(torch.int64).max)
    lowest_to_come = others_last.flip(0).cummin(0).values.flip(0)
    begins = torch.searchsorted(highest_so_far, graphs)
    return begins, torch.searchsorted(lowest_to_come, graphs, right=True)


@triton.jit
def _first(distances, rows):
    """Each query's least distance, and the lowest row that has it."""
    least = tl.min(distances, 1)[:, None]
    return least, tl.min(tl.where(distances == least, rows, _NO_ROW), 1)[:, None]


@triton.jit
def _search(
    found, x, y, graph_x, graph_y, begins, ends, bounds, count_x, count_y, dimensions, k,
    SKIP_SELF: tl.constexpr, HAS_RADIUS: tl.constexpr,
    QUERIES: tl.constexpr, POINTS: tl.constexpr, SLOTS: tl.constexpr,
):  # fmt: skip
    """Keeps each query's `k` nearest in any order, and sorts them at the end.

    `x` and `y` are by coordinate. `bounds` holds the squared radius and the largest float.
    """
    query, slot = block(0, QUERIES), tl.arange(0, SLOTS)[None, :]
    graph = tl.load(graph_y + query, query < count_y, -2)
    begin = tl.min(tl.load(begins + query, graph >= 0, _NO_ROW), 0)
    end = tl.max(tl.load(ends + query, graph >= 0, 0), 0)
    # A slot beyond k is never the worst. An empty one has a row of its own, below 0.
    kept = tl.where(slot < k, _INFINITY, -1.0) + tl.zeros((QUERIES, SLOTS), x.dtype.element_ty)
    kept_rows = tl.zeros((QUERIES, SLOTS), tl.int32) - 1 - slot
    for start in range(begin, end, POINTS):
        point = start + tl.arange(0, POINTS)
        squares = tl.zeros((QUERIES, POINTS), x.dtype.element_ty)
        xs, ys = x + point, y + query
        for _ in range(dimensions):
            step = tl.load(ys, graph >= 0, 0)[:, None] - tl.load(xs, point < end, 0)[None, :]
            squares += step * step
            xs, ys = xs + count_x, ys + count_y
        allowed = graph[:, None] == tl.load(graph_x + point, point < end, -1)[None, :]
        if SKIP_SELF:
            allowed &= query[:, None] != point[None, :]
        if HAS_RADIUS:
            allowed &= squares < tl.load(bounds)
        squares = tl.where(allowed, tl.minimum(squares, tl.load(bounds + 1)), _INFINITY)
        rows, worst = point.to(tl.int32)[None, :], tl.max(kept, 1)[:, None]
        # Rows come in order, so one that only ties with the worst stays out.
        for _ in range(tl.minimum(tl.max(tl.sum((squares < worst).to(tl.int32), 1), 0), k)):
            least, row = _first(squares, rows)
            worst = tl.max(kept, 1)[:, None]
            last = tl.max(tl.where(kept == worst, kept_rows, -_NO_ROW), 1)[:, None]
            is_replaced = (kept_rows == last) & (least < worst)
            kept = tl.where(is_replaced, least, kept)
            kept_rows = tl.where(is_replaced, row, kept_rows)
            squares = tl.where(rows == row, _INFINITY, squares)
    kept = tl.where(slot < k, kept, _INFINITY)
    for rank in range(k):
        least, row = _first(kept, kept_rows)
        is_pair = (least < _INFINITY) & (query < count_y)[:, None]
        tl.store(found + query[:, None] * k + rank, row, is_pair)
        kept = tl.where(kept_rows == row, _INFINITY, kept)


def _nearest_rows(
    clouds: neighbors.Clouds, k: int, radius: float | None, skip_self: bool
) -> Tensor:
    if k > TILE:
        return neighbors.nearest_rows(clouds, k, radius, skip_self)
    x, y, graph_x, graph_y = clouds
    found = graph_y.new_full((len(y), k), -1)
    limits = math.inf if radius is None else radius * radius, torch.finfo(x.dtype).max
    bounds = torch.stack([x.new_full((), limit, dtype=torch.float64) for limit in limits]).to(
        x.dtype
    )
    slots = block_of(k, TILE)
    queries = min(TILE // slots, 16)
    launch(
        _search,
        (triton.cdiv(len(y), queries),),
        found,
        dense(x.T),
        dense(y.T.to(x.dtype)),
        graph_x,
        graph_y,
        *_spans(graph_x, graph_y),
        bounds,
        len(x),
        *y.shape,
        k,
        SKIP_SELF=skip_self,
        HAS_RADIUS=radius is not None,
        QUERIES=queries,
        POINTS=128,
        SLOTS=slots,
    )
    return found


neighbor_slots = partial(neighbors.slots_by, _nearest_rows)
nearest = partial(neighbors.nearest_by, neighbor_slots)


@triton.jit
def _sample(
    index, x, distances, graph_of_rows, begins, ends, counts, first_slots, rows, dimensions, slots,
    ROWS: tl.constexpr,
):  # fmt: skip
    """One graph's samples. `x` is by coordinate, and `distances` singles out the first sample."""
    graph = tl.program_id(0)
    begin, end = tl.load(begins + graph), tl.load(ends + graph)
    first_slot = tl.load(first_slots + graph)
    sample = begin
    for turn in range(tl.load(counts + graph)):
        largest, farthest = tl.full((), -1, x.dtype.element_ty), begin
        for start in range(begin, end, ROWS):
            row = start + tl.arange(0, ROWS)
            is_own = tl.load(graph_of_rows + row, row < end, -1) == graph
            nearest = tl.load(distances + row, is_own, -1)
            if turn > 0:
                squares, column = tl.zeros((ROWS,), x.dtype.element_ty), x
                for _ in range(dimensions):
                    step = tl.load(column + row, is_own, 0) - tl.load(column + sample)
                    squares += step * step
                    column += rows
                squares = tl.where(is_own & (row != sample), squares, -1)
                nearest = tl.where(turn == 1, squares, tl.minimum(nearest, squares))
                tl.store(distances + row, nearest, is_own)
            most = tl.max(nearest, 0)
            found = tl.min(tl.where(nearest == most, row, end), 0)
            farthest, largest = tl.where(most > largest, found, farthest), tl.maximum(most, largest)
        sample = farthest
        tl.store(index + first_slot + turn, sample, first_slot + turn < slots)
        tl.debug_barrier()  # The next turn reads what this one wrote.


def _samples(walk: points.Walk, slots: int, rounds: int) -> Tensor:
    x, graph, distances, counts = walk
    rows, graphs = len(x), len(counts)
    index = graph.new_full((slots,), max(rows - 1, 0))
    graph = graph.masked_fill(graph == graphs, -1)
    launch(
        _sample,
        (graphs,),
        index,
        dense(x.T),
        distances,
        graph,
        *_spans(graph, positions(graphs, x)),
        counts,
        counts.cumsum(0) - counts,
        *x.shape,
        slots,
        ROWS=TILE,
    )
    return index


farthest_points = partial(points.farthest_points_by, _samples)
