"""Fixed-size batches for any framework. Nothing here needs PyTorch."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from weakref import ref

import numpy as np
from numpy.typing import DTypeLike, NDArray

from isobatch import _native
from isobatch._base import checks
from isobatch._base.field import Fields
from isobatch._base.options import FixedSizeOptions, graph_slots, own_options
from isobatch._base.ranks import Rank, batches_at
from isobatch._base.stats import LoaderStats, Tally
from isobatch._base.strategies import FixedSizeStrategy, OverSizeStrategy
from isobatch._collation.array_collator import ArrayCollator
from isobatch._collation.lengths import lines_up
from isobatch._collation.levels import padded_layout
from isobatch._collation.planning import default_options
from isobatch._collation.settings import Settings
from isobatch._collation.slots import PaddingRules, Slots
from isobatch._epochs.epoch import Epoch, Started
from isobatch._epochs.packing import Packer, record, too_few_steps, warn_if_mostly_padding
from isobatch._packing import make_plan
from isobatch._reading.block import Block
from isobatch._resume import Position, Progress, budget_identity, checksum
from isobatch._table import GraphTable

ArrayBatch = dict[str, NDArray[Any]]
_MAX_SHUFFLED = 2**32 - 1
_PROBES = 16


class ArrayLoader:
    """Gives dicts of NumPy arrays in which every array has the same shape every time.

    The arrays are those of `FixedSizeDataLoader`'s batches. Fields that are not arrays, such as
    strings, are left out, so that a batch can be passed to a compiled function as it is.

    Args:
        dataset: A `GraphTable`. Anything else is read into one, by `GraphTable.from_dataset`.
        batch_size: The graph slots of a batch, the padding graph included. It equals
            `fixed_size_options.num_graphs`, which is its default; without options that is 2.
        shuffle: Whether each epoch has a new order.
        fixed_size_options: The budget. By default it is derived from the dataset.
        fixed_size_strategy: How the graphs of each batch are chosen.
        over_size_strategy: What happens to graphs that do not fit.
        add_pad_masks: Whether batches get `nodes_mask`, `edges_mask` and `graphs_mask`.
        follow_batch: Keys that get a `<key>_batch` and a `<key>_ptr` vector.
        exclude_keys: Keys to leave out.
        fields: Overrides by key; see `Field`.
        steps_per_epoch: Pins the length of an epoch, by adding fully masked batches.
        drop_last: Whether to drop a last batch that has graph slots to spare.
        index_dtype: With "int32", every array that would be int64 is int32, as JAX wants it. A
            value that does not fit raises `OverflowError`.
        rank: With `world_size`: this process takes its share of one plan that all ranks derive.
        world_size: The number of ranks.
        seed: With the number of the epoch, it decides the order.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = None,
        shuffle: bool = False,
        fixed_size_options: FixedSizeOptions | None = None,
        fixed_size_strategy: FixedSizeStrategy = FixedSizeStrategy.PadToMax,
        over_size_strategy: OverSizeStrategy = OverSizeStrategy.Error,
        add_pad_masks: bool = True,
        follow_batch: Iterable[str] | None = None,
        exclude_keys: Iterable[str] | None = None,
        *,
        fields: Fields | None = None,
        steps_per_epoch: int | None = None,
        drop_last: bool = False,
        index_dtype: DTypeLike = "int64",
        rank: int | None = None,
        world_size: int | None = None,
        seed: int = 0,
    ) -> None:
        checks.member("fixed_size_strategy", fixed_size_strategy, FixedSizeStrategy)
        checks.member("over_size_strategy", over_size_strategy, OverSizeStrategy)
        if steps_per_epoch is not None:
            steps_per_epoch = checks.count("steps_per_epoch", steps_per_epoch, 1)
        self.batch_size = graph_slots(batch_size, fixed_size_options)
        self._shuffle = bool(shuffle)
        self._seed = checks.seed("seed", seed)
        self._steps = steps_per_epoch
        self._int32 = _is_int32(index_dtype)
        self._packer = Packer(fixed_size_strategy, bool(drop_last))
        self._rules = PaddingRules(over_size_strategy, add_pad_masks)
        self._settings = Settings.of(follow_batch, exclude_keys, fields)
        self._is_rank = rank is not None or world_size is not None
        self._place = Rank.checked(rank, world_size) if self._is_rank else Rank()
        self._epoch = 0
        self._told: int | None = None
        self._progress = Progress()
        if type(dataset) is not GraphTable:
            dataset = GraphTable.from_dataset(dataset, exclude_keys=self._settings.exclude)
        self.dataset: GraphTable = dataset
        self._prepare(fixed_size_options and own_options(fixed_size_options))
        len(self)  # Raises now for a graph that fits no batch.

    def _prepare(self, options: FixedSizeOptions | None) -> None:
        """Makes all that cannot be pickled."""
        settings = self._settings
        block, whole = self.dataset._blocks_without(settings.exclude, for_pyg=False)
        # Splits of one table get one schema, unless a split was taken to leave damaged graphs out.
        basis = whole if whole is not block and lines_up(whole, settings.fields) else block
        layout = padded_layout(basis, settings.fields)
        if options is None:
            if block.size == 0:
                raise ValueError("the dataset is empty, so it has no sizes to derive a budget from")
            options = default_options([layout], [block], self.batch_size, self._packer.strategy)
        slots = self._slots = Slots(
            [basis], [layout], options, self._rules, settings, complete=True
        )
        self.fixed_size_options = slots.options
        sizes = [x.dimension.sizes(block) for x in slots.limits]
        self._problem = slots.problem(sizes, block.size)
        self._collator = ArrayCollator(block, layout, slots, settings, self._int32)
        self._planned: tuple[int, _native.Plan] | None = None
        self._running: ref[Epoch] | None = None
        self._tally: Tally | None = None

    def __getstate__(self) -> dict[str, Any]:
        made = ("_slots", "_problem", "_collator", "_planned", "_running", "_tally")
        return {name: value for name, value in vars(self).items() if name not in made}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._prepare(self.fixed_size_options)

    def set_epoch(self, epoch: int) -> None:
        """Sets the number of the next epoch. A loader without a rank counts on by itself."""
        self._epoch = self._told = checks.count("epoch", epoch)

    def _identity(self) -> dict[str, Any]:
        block, _ = self.dataset._blocks_without(self._settings.exclude, for_pyg=False)
        return {
            "kind": "ArrayLoader",
            "number of graphs": len(self.dataset),
            "checksum of graphs": _graphs_checksum(block),
            "budget": budget_identity(self.fixed_size_options),
            "fixed_size_strategy": self._packer.strategy.name,
            "over_size_strategy": self._rules.over_size.name,
            "steps_per_epoch": self._steps,
            "drop_last": self._packer.drop_last,
            "shuffle": self._shuffle,
            "seed": self._seed,
            "world size": self._place.world_size,
        }

    def state_dict(self) -> dict[str, Any]:
        """Where the latest iterator stands, in batches delivered. One rank's serves all."""
        return self._progress.save(self._identity(), {"epoch": self._epoch})

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Makes the next iterator continue where `state_dict()` was called."""
        with self._progress.loading(state_dict, self._identity()) as following:
            epoch = checks.count("epoch", following["epoch"])
            position = self._progress.resumable(None)
            if position is not None:
                epoch = checks.count("epoch", position.epoch)
            # Between epochs, a number that the user has already given comes first.
            if position is not None or not self._told:
                self._epoch = epoch

    def _make_plan(self, epoch: int) -> _native.Plan:
        """A pure function of the seed and the epoch, on every machine."""
        count, per_batch, strategy = len(self.dataset), self.batch_size - 1, self._packer.strategy
        digest = hashlib.sha256(f"{self._seed} {epoch}".encode()).digest()
        seed = int.from_bytes(digest[:8], "little") if self._shuffle else 0
        # TightPack shuffles by its seed.
        if not self._shuffle or strategy is FixedSizeStrategy.TightPack:
            groups = _native.Plan.chunks(np.arange(count), per_batch)
        elif count > _MAX_SHUFFLED:
            raise ValueError(f"at most {_MAX_SHUFFLED:,} graphs can be shuffled, not {count:,}")
        else:
            groups = _native.Plan.chunks(_native.permutation(count, seed % 2**32), per_batch)
        if self._packer.drop_last and not self._packer.regroups:
            groups = groups.resized(count // per_batch)
        return self._packer.end_epoch(make_plan(self._problem, groups, strategy, seed), self._slots)

    def _next_plan(self) -> _native.Plan:
        """Remembers the plan, which `len()` and then the epoch both ask for."""
        epoch = self._epoch if self._shuffle else 0
        if self._planned is None or self._planned[0] != epoch:
            self._planned = None  # Two plans of a huge table need not be held at once.
            whole = self._make_plan(epoch)
            plan = batches_at(
                whole, self._place.steps(len(whole), drop_last=self._packer.drop_last)
            )
            self._skipped = whole.skipped.tolist()
            self._plan_checksum = checksum(whole.graphs, whole.starts)
            if self._steps is not None and len(plan) > self._steps:
                raise too_few_steps(self._steps, len(plan))
            self._planned = epoch, plan if self._steps is None else plan.resized(self._steps)
        return self._planned[1]

    @property
    def stats(self) -> LoaderStats | None:
        """The fill and the losses of the running or last epoch; None before the first."""
        return None if self._tally is None else self._tally.stats()

    @property
    def order(self) -> NDArray[np.int64]:
        """The dataset index of each real graph of the running or last epoch, as delivered.

        Before the first epoch, it is the order that will be used.
        """
        return self._next_plan().graphs.copy() if self._tally is None else self._tally.order()

    def __len__(self) -> int:
        """The batches of the running epoch, or else of the next one."""
        epoch = self._running() if self._running else None
        return len(epoch if epoch is not None and epoch.running else self._next_plan())

    def __iter__(self) -> Iterator[ArrayBatch]:
        self._tally = None
        plan, slots, notices = self._next_plan(), self._slots, self._settings.notices
        position = self._progress.resumable(self._epoch) or Position({}, self._epoch)
        position.verify(self._plan_checksum)
        if position.delivered > len(plan):
            raise ValueError(
                f"the state has {position.delivered} batches delivered, but this epoch has only "
                f"{len(plan)}"
            )
        self._progress.enter(position)
        self._told = None
        # Ranks do not move on by themselves: they could drift apart.
        self._epoch += not self._is_rank
        tally = self._tally = Tally(notices)
        tally.planned_order = plan.graphs
        record(tally, slots, self._problem.totals(plan), len(plan.graphs), len(plan))
        tally.add_skipped(self._skipped)
        warn_if_mostly_padding(tally, slots, self._packer, notices)
        collator = self._collator
        ahead = collator.start(batches_at(plan, range(position.delivered, len(plan))))

        def deliver() -> ArrayBatch:
            collated = ahead.next()
            slots.observe(collated, tally)
            return collator.build(collated[0])

        epoch = Epoch(lambda: Started(iter(deliver, None), plan.__len__, position))
        self._running = ref(epoch)
        return epoch


def _graphs_checksum(block: Block) -> int:
    """Of a few graphs' sizes and integers. Floats may differ a little between machines."""
    probes = np.linspace(0, block.size - 1, min(block.size, _PROBES), dtype=np.int64)
    found = 0
    for column in block.take(probes).values:
        if isinstance(column, _native.Column):
            values = column.to_numpy().ravel() if "int" in column.type[0] else ()
            found = checksum(column.offsets.sizes(), values, start=found)
    return found


def _is_int32(index_dtype: Any) -> bool:
    try:
        name = np.dtype(index_dtype).name
    except TypeError:
        name = None
    if name not in ("int32", "int64"):
        raise ValueError(f'index_dtype must be "int32" or "int64", not {index_dtype!r}')
    return bool(name == "int32")
