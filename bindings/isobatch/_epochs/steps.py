"""The stages between a source's batches and the steps that users get. No PyTorch.

No stage is a generator, which would end at the first exception.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import count
from typing import Any

from isobatch._base.warnings import WarnOnce
from isobatch._native import OverSizeError


def fast_forward(batches: Iterator[Any], count: int, *, may_end: bool = False) -> Iterator[Any]:
    """Makes the batches that were delivered and discards them, as it does their errors."""
    for done in range(count):
        ended = False
        with suppress(Exception):
            ended = next(batches, batches) is batches
        if ended and may_end:
            break
        if ended:
            raise ValueError(
                f"the state has {count} batches delivered, but this epoch has only {done}"
            )
    return batches


class JoinedSteps(Iterator[Any]):
    """Joins mini-batches for an IPU. A step always takes `count`, so an error costs one step."""

    def __init__(
        self,
        batches: Iterator[Any],
        count: int,
        join: Callable[[Sequence[Any]], Any],
        fill: Callable[[], Any] | None,
        on_drop: Callable[[int], None] | None = None,
    ) -> None:
        """`fill` makes a mini-batch for a short last step, which is dropped without it."""
        self._batches, self._count = batches, count
        self._join, self._fill, self._on_drop = join, fill, on_drop

    def __next__(self) -> Any:
        taken, errors = [], []
        for _ in range(self._count):
            try:
                taken.append(next(self._batches))
            except StopIteration:
                break
            except Exception as error:
                errors.append(error)
        if errors:
            raise errors[0]
        if taken and self._fill is not None:
            taken += [self._fill() for _ in range(self._count - len(taken))]
        if len(taken) < self._count:
            if taken and self._on_drop is not None:
                self._on_drop(len(taken))
            raise StopIteration
        return self._join(taken)


def too_few_steps(steps_per_epoch: int | None, needed: int | str) -> OverSizeError:
    if steps_per_epoch is None:
        return OverSizeError(
            "graphs have changed size since the epoch was planned, so this rank needs more steps "
            "than the others take. Set steps_per_epoch above len(loader), to leave room for that"
        )
    return OverSizeError(
        f"steps_per_epoch is {steps_per_epoch}, but this epoch needs {needed} batches. Raise it: "
        "it adds fully masked batches, and never drops graphs"
    )


class FixedSteps(Iterator[Any]):
    """Gives exactly `count` steps: `fill` makes any that are missing, and one more is an error."""

    def __init__(
        self, steps: Iterator[Any], count: int, fill: Callable[[], Any], overflow: Exception
    ) -> None:
        self._steps, self._left, self._fill, self._overflow = steps, max(count, 0), fill, overflow

    def __next__(self) -> Any:
        is_over, self._left = self._left == 0, max(self._left - 1, 0)
        step = next(self._steps, None)
        if not is_over:
            return self._fill() if step is None else step
        if step is None:
            raise StopIteration
        self._steps = iter(())
        raise self._overflow


class LengthWatch:
    """Warns of an epoch that is not as long as `len()` last said. Trainers ask only once."""

    def __init__(self) -> None:
        self._announced: int | None = None

    def announce(self, length: int) -> int:
        self._announced = length
        return length

    def watch(
        self, steps: Iterator[Any], length: int, done: int, warnings: WarnOnce
    ) -> Iterator[Any]:
        announced = self._announced
        if announced is None or announced == length:
            return steps
        delivered = count(done + 1)

        # It waits for the last step that such a trainer takes: the user may yet ask again.
        def check(step: Any) -> Any:
            if next(delivered) == min(announced, length) and self._announced != length:
                loss = "stop it early" if length > announced else "miss its end, and not validate"
                warnings.warn(
                    "length",
                    f"this epoch has {length} batches, but len(loader) gave {announced} for an "
                    f"earlier one, and a trainer that asks only once will {loss}. Pin the length "
                    "with steps_per_epoch, set a little above len(loader)",
                )
            return step

        return map(check, steps)
