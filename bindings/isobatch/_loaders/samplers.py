"""Batch samplers that pack graphs, for any PyTorch loader."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from weakref import ref

import numpy as np
from torch.utils.data import BatchSampler, Sampler, SequentialSampler

from isobatch import _native
from isobatch._base import checks
from isobatch._base.options import checked_budget
from isobatch._base.stats import StatsRecorder
from isobatch._base.warnings import warn
from isobatch._epochs.epoch import Epoch, Started
from isobatch._epochs.random_states import RandomStates
from isobatch._epochs.samplers import can_plan
from isobatch._epochs.upcoming import UpcomingOrder
from isobatch._loaders.measure import measure_items
from isobatch._native import DimensionKind
from isobatch._reading.datasets import as_indices, holds_its_items, read_in_place, transforms_of
from isobatch._schema.layout import Dimension
from isobatch._schema.packing import MAX_CAPACITY
from isobatch._schema.settings import Settings
from isobatch._schema.slots import typed_budget

_Capacity = int | Mapping[Any, int] | None
_Sizes = list[tuple[int, Dimension, _native.Offsets]]
"""Each dimension of each part of the items, with its sizes."""
_STREAMED_INDICES = 4096


class _Limit:
    """A sampler's limit. One that was left out reads as the most that a batch can have."""

    def __init__(self, kind: DimensionKind) -> None:
        self._kind = kind

    def __set__(self, sampler: "StreamPackingSampler", value: _Capacity) -> None:
        name = f"max_num_{self._kind.name.lower()}"
        sampler._stated[self._kind] = None if value is None else checked_budget(name, value, 0)

    def __get__(self, sampler: "StreamPackingSampler | None", _: type) -> Any:
        if sampler is None:
            return self
        if sampler._stated[self._kind] is not None:
            return sampler._stated[self._kind]
        totals = _totals([x for x in sampler._sizes() if x[1].kind == self._kind])
        return max((int(sizes.max()) for sizes in totals), default=0) * sampler.max_num_graphs


def _totals(sizes: _Sizes) -> list[Any]:
    """For each part of the items, each graph's size over all types."""
    totals: dict[int, Any] = {}
    for part, _, offsets in sizes:
        totals[part] = totals.get(part, 0) + offsets.sizes()
    return list(totals.values())


class StreamPackingSampler(Sampler[list[int]]):
    """A batch sampler that adds graphs in order, and closes a batch when the next does not fit.

    The limits are real capacities: no slot is held back for padding. A lazy dataset's sizes are
    read again only if its length or its transform changes, so they must not be random.

    Args:
        data_source: A dataset of graphs.
        max_num_graphs: The most graphs in a batch.
        max_num_nodes: The most nodes in a batch: an int for all types together, or a dict by type.
            Left out, it is the largest graph's times `max_num_graphs`, which limits nothing.
        max_num_edges: The same for edges.
        base_sampler: The order of the graphs; sequential by default.
        allow_skip_data: Whether a graph that fits no batch is skipped, or an error.
        exclude_keys: Keys that are not looked at.
    """

    max_num_nodes = _Limit(DimensionKind.Nodes)
    max_num_edges = _Limit(DimensionKind.Edges)

    def __init__(
        self,
        data_source: Any,
        max_num_graphs: int,
        max_num_nodes: _Capacity = None,
        max_num_edges: _Capacity = None,
        base_sampler: Iterable[int] | None = None,
        allow_skip_data: bool = False,
        *,
        exclude_keys: Iterable[str] | None = None,
    ) -> None:
        self.data_source = data_source
        self.max_num_graphs = checks.count("max_num_graphs", max_num_graphs, 1)
        self._stated: dict[DimensionKind, _Capacity] = {}
        self.max_num_nodes, self.max_num_edges = max_num_nodes, max_num_edges
        self.base_sampler = SequentialSampler(data_source) if base_sampler is None else base_sampler
        self.allow_skip_data = allow_skip_data
        self.skipped: tuple[int, ...] = ()
        """The graphs left out of the running or last epoch."""
        self._settings = Settings.of(exclude_keys=exclude_keys)
        self._groups = BatchSampler(self.base_sampler, _STREAMED_INDICES, drop_last=False)
        self._states = RandomStates(self._groups)
        self._upcoming = None
        if can_plan(self._groups):
            self._upcoming = UpcomingOrder(self._groups, self._states, False, regroup=True)
        self._lazy_sizes: tuple[Any, _Sizes] | None = None
        """With the length and the transforms that they were read under."""
        self._running: ref[Epoch] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_running": None}

    def _save_order(self) -> dict[str, Any] | None:
        if self._upcoming is None:
            return None
        return self._upcoming.save(self._states.record(with_globals=False))

    def _load_order(self, saved: dict[str, Any]) -> None:
        if self._upcoming is not None:
            self._states.restore(saved["states"])
            self._upcoming.load(saved)

    def _sizes(self) -> _Sizes:
        dataset = self.data_source
        if len(dataset) == 0:
            return []
        state = len(dataset), transforms_of(dataset)
        if self._lazy_sizes is not None and self._lazy_sizes[0] == state:
            return self._lazy_sizes[1]
        measured, layouts = measure_items([dataset], self._settings)
        sizes = [
            (part, dimension, dimension.sizes(block))
            for part, (layout, block) in enumerate(zip(layouts, measured.blocks, strict=True))
            for dimension in layout.dimensions
        ]
        if not holds_its_items(dataset) and read_in_place(dataset, frozenset()) is None:
            self._lazy_sizes = state, sizes
        return sizes

    def _problem(self) -> _native.PackingProblem:
        stated = {kind: limit for kind, limit in self._stated.items() if limit is not None}
        sizes = self._sizes() if stated else []
        constraints = [x for limit in stated.items() for x in self._constraints(sizes, *limit)]
        over_size = _native.OverSize.Skip if self.allow_skip_data else _native.OverSize.Error
        return _native.PackingProblem(
            len(self.data_source), constraints, self.max_num_graphs, over_size, ()
        )

    def _constraints(
        self, measured: _Sizes, kind: DimensionKind, capacity: int | Mapping[Any, int]
    ) -> list[_native.Constraint]:
        noun = kind.name.lower()
        typed = [(part, d, sizes) for part, d, sizes in measured if d.kind == kind]
        if isinstance(capacity, Mapping):
            limits = [
                (d.name, s, typed_budget(capacity, f"max_num_{noun}", d.store)) for _, d, s in typed
            ]
        else:
            limits = [(noun, _native.Offsets.from_sizes(t), capacity) for t in _totals(typed)]
        return [
            _native.Constraint(name, kind, sizes, min(n, MAX_CAPACITY), 0)
            for name, sizes, n in limits
        ]

    def _note_skipped(self, recorder: StatsRecorder, plan: _native.Plan) -> None:
        recorder.add_skipped(plan.skipped.tolist())
        self.skipped = recorder.stats().skipped

    def _pack_stream(
        self, problem: _native.PackingProblem, recorder: StatsRecorder
    ) -> Iterator[list[int]]:
        waiting = np.empty(0, dtype=np.int64)
        for group in self._groups:
            order = np.concatenate([waiting, as_indices(group, len(self.data_source))])
            plan = problem.stream_pack(order)
            self._note_skipped(recorder, plan)
            yield from (plan[index].tolist() for index in range(len(plan) - 1))
            waiting = plan[len(plan) - 1] if len(plan) else order[:0]
        if len(waiting):
            yield waiting.tolist()

    def __iter__(self) -> Iterator[list[int]]:
        problem = self._problem()
        recorder = StatsRecorder(self._settings.warnings, listed_in="sampler.skipped")
        if self._upcoming is None:
            return Epoch(lambda: Started(self._pack_stream(problem, recorder), self.__len__))
        upcoming, size = self._upcoming, len(self.data_source)
        plan = problem.stream_pack(upcoming.peek(size).graphs)

        # PyTorch starts a sampler twice for its workers, so only the first batch uses the order up.
        def batches() -> Iterator[list[int]]:
            upcoming.take(size)
            self._note_skipped(recorder, plan)
            yield from (plan[index].tolist() for index in range(len(plan)))

        epoch = Epoch(lambda: Started(batches(), plan.__len__))
        self._running = ref(epoch)
        return epoch

    def __len__(self) -> int:
        """The batches of the running epoch, or else of the next one."""
        if self._upcoming is None:
            raise TypeError("the base sampler has no len(), so neither has this sampler")
        epoch = self._running() if self._running else None
        if epoch is not None and epoch.running:
            return len(epoch)
        return len(self._problem().stream_pack(self._upcoming.peek(len(self.data_source)).graphs))


class FixedBatchSampler(StreamPackingSampler):
    """The deprecated former name of `StreamPackingSampler`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        warn("FixedBatchSampler is now called StreamPackingSampler", DeprecationWarning)
        super().__init__(*args, **kwargs)
