"""What the pipeline asks of a source, which makes an epoch's batches. No PyTorch."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

from isobatch._base.stats import StatsRecorder
from isobatch._native import Offsets, PackingProblem, Plan, step_seed
from isobatch._schema.budget import Budget

if TYPE_CHECKING:
    from isobatch._reading.datasets import InPlaceColumns

Loader = TypeVar("Loader")


@dataclass(frozen=True, slots=True)
class Sizes:
    """The sizes of all graphs, from which an epoch can be planned."""

    budget: Budget
    offsets: list[Offsets]
    """For each of the budget's limits."""
    count: int
    is_certain: bool = True
    """False if a transform was run on a sample only, and may yet resize other graphs."""
    columns: "InPlaceColumns | None" = None
    """The dataset's own memory, if it is read in place."""

    def problem(self) -> PackingProblem:
        return self.budget.problem(self.offsets, self.count)


class Request(NamedTuple):
    """The dataset indices of one batch."""

    indices: list[Any]
    seed: int | None = None
    """With it, a worker's random draws for this batch do not depend on its earlier batches."""

    @classmethod
    def of(cls, indices: Iterable[Any]) -> "Request":
        return indices if isinstance(indices, Request) else cls(list(indices))


@dataclass(frozen=True, slots=True)
class Share:
    """The batches that this rank has yet to deliver. Iterating gives a request for each."""

    plan: Plan
    positions: range
    """Of those batches in `whole`. Any further ones stand for fully masked batches."""
    whole: Plan
    """The epoch of all ranks."""
    seed: int

    def seed_of(self, batch: int) -> int:
        return step_seed(self.seed, self.positions[batch])

    def __iter__(self) -> Iterator[Request]:
        return (Request(self.plan[i].tolist(), self.seed_of(i)) for i in range(len(self.plan)))


@dataclass(frozen=True, slots=True)
class Task:
    """One epoch's work for a source."""

    share: Share | None
    """None if the sampler or the dataset is a stream, which the source reads as it goes."""
    sizes: Sizes | None
    """None if the share holds the sampler's groups as they are, and not a packed plan."""
    seed: int
    recorder: StatsRecorder
    note_repacking: Callable[[int, int], None]
    """Takes a batch of the share whose graphs have changed size, and how many batches it became."""


class Source(Generic[Loader]):
    """Makes batches. It holds no reference to its loader, so that dropping that frees it."""

    def measure(self) -> Sizes | None:
        """Looks at the data anew. None if sizes are unknown until the graphs are fetched."""
        return None

    def new_recorder(self) -> StatsRecorder:
        raise NotImplementedError

    def batches(self, loader: Loader, task: Task) -> Iterator[Any]:
        """The task's batches. The iterator carries on after an exception, which costs one."""
        raise NotImplementedError

    def masked_batch(self, recorder: StatsRecorder) -> Any:
        """Fills an epoch whose `batches` end early."""
        raise NotImplementedError

    def join(self, batches: Sequence[Any]) -> Any:
        """One step of an IPU, from its mini-batches."""
        raise NotImplementedError

    def joined_batches(self, loader: Loader, task: Task, count: int) -> Iterator[Any] | None:
        """Steps of `count` mini-batches, if there is a faster way to them than `join`."""
        return None
