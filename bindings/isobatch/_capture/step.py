"""`capture_step`: decides for each call whether to watch it, run it, capture it or replay it."""

import functools
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any, Generic, ParamSpec, TypeVar

import torch
from torch import Tensor

from isobatch._base.warnings import WarnOnce
from isobatch._capture.arguments import Arguments, mapped
from isobatch._capture.cuda import Gpu
from isobatch._capture.optimizers import Optimizers
from isobatch._capture.reach import Place
from isobatch._capture.state import State, is_same, shallow_copy
from isobatch._capture.watch import Event, Modes, Watch, first_difference
from isobatch._compat.dispatch import version_of
from isobatch._masks.padding import StaticError
from isobatch._reading.randomness import other_random_states
from isobatch._static.dynamic_ops import is_users_frame

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

# Calls without a watch before a capture: one for torch.compile, and one for what it tunes.
_WARM_UPS = 2
# So many calls in a row that each differ from the last are an error, and no longer a start.
_MOST_CHANGES = 3
_MOST_WATCHED = 20


@dataclass
class _Call:
    """A watched call. Later ones do the same for as long as they start from the same state."""

    state: State
    values: dict[str, Any]
    trace: list[Event]
    has_used: Callable[[Any], bool]
    """It also keeps the tensors alive that a graph will read."""
    writes: list[tuple[Place, Any]]
    warm_ups: int = 0
    replay: Callable[[], None] | None = None
    result: Any = field(default=None, repr=False)
    older: dict[int, Tensor] = field(default_factory=dict)
    """The tensors that were there before the capture."""

    def write_again(self) -> None:
        """Leaves what the function would. Gradients aside, the next replay does not touch it."""

        def own(_: str, x: Tensor) -> Tensor:
            return x if id(x) in self.older else x.detach().clone()

        for place, value in self.writes:
            if place.write is None:
                continue
            if not place.is_gradient:
                place.write(mapped("", shallow_copy(value), own, lambda _, x: x, lambda _, x: x))
            elif place.read() is not value:
                place.write(value)

    def difference(self, arguments: Arguments) -> str | None:
        for name in arguments.values | self.values:
            if not is_same(arguments.values.get(name), self.values.get(name)):
                return name
        return self.state.difference()


def replays_on(device: torch.device) -> bool:
    return device.type == "cuda"


class CapturedStep(Generic[Parameters, Result]):
    """What `capture_step` returns."""

    def __init__(self, function: Callable[Parameters, Result], device: torch.device | None) -> None:
        functools.update_wrapper(self, function, updated=())
        self.num_replays = 0
        """How many calls a GPU has replayed."""
        self._function, self._device = function, device
        self._first: Arguments | None = None
        self._gpu: Gpu | None = None
        self._varying: set[str] = set()
        self._modes: Modes | None = None
        self._last: _Call | None = None
        self._known: _Call | None = None
        """A call that did the same as the one before it."""
        self._changes: dict[str, int] = {}
        self._calls = self._watched = 0
        self._warnings = WarnOnce()

    def __call__(self, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        arguments = Arguments(args, kwargs)
        first = self._first or self._start(arguments)
        arguments.check_shapes(first)
        self._calls += 1
        if found := arguments.varying_fields(first, self._varying):
            self._varying |= found
            self._known = self._last = None
        if self._gpu is None:
            tensors = [x.to(self._device) for x in arguments.tensors]
        else:
            tensors = self._gpu.load(arguments.tensors)
        known = self._known
        cause = None if known is None else known.difference(arguments)
        if known is None or arguments.is_fully_masked or cause is not None:
            result = self._watch(arguments, self._own(tensors), cause)
        else:
            result = self._repeat(known, arguments, tensors)
        return arguments.delivered(result)  # type: ignore[no-any-return]

    def _state(self, arguments: Arguments) -> State:
        return State({"the step": self._function, **arguments.values})

    def _start(self, arguments: Arguments) -> Arguments:
        if self._device is None:
            found = [x.device for x in (*self._state(arguments).tensors, *arguments.tensors)]
            self._device = next((x for x in found if x.type != "cpu"), torch.device("cpu"))
        self._device = device = torch.empty(0, device=self._device).device  # With its index.
        self._optimizers = Optimizers(device, adapts=replays_on(device))
        self._gpu = Gpu(device, arguments.tensors) if replays_on(device) else None
        self._first = arguments
        return arguments

    def _own(self, tensors: list[Tensor]) -> list[Tensor]:
        """The step may keep them, and the next batch overwrites those that a graph reads."""
        return tensors if self._gpu is None else [x.clone() for x in tensors]

    def _run(self, arguments: Arguments, tensors: list[Tensor]) -> Any:
        return arguments.call(self._function, [x.detach() for x in tensors], self._varying)

    @contextmanager
    def _outside_a_replay(self, watch: Watch | None = None) -> Iterator[None]:
        with ExitStack() as stack:
            if self._gpu is not None:
                stack.enter_context(self._gpu.aside())
            stack.enter_context(self._optimizers.active(watch))
            # A graph must make its own casts of the weights, and nobody else may keep them.
            torch.clear_autocast_cache()
            stack.callback(torch.clear_autocast_cache)
            yield

    def _repeat(self, known: _Call, arguments: Arguments, tensors: list[Tensor]) -> Any:
        self._changes, self._last = {}, None
        run = functools.partial(self._run, arguments, tensors)
        if self._gpu is None:
            return run()
        self._optimizers.send_rates()
        if known.replay is None:
            with self._outside_a_replay():
                if known.warm_ups < _WARM_UPS:
                    known.warm_ups += 1
                    return self._run(arguments, self._own(tensors))
                state = self._state(arguments)
                known.replay, known.result = _captured(self._gpu, run)
                known.writes = state.settle(known.has_used)
                known.older = {id(x): x for x in state.tensors}
        known.replay()
        self.num_replays += 1
        known.write_again()
        return known.result

    def _watch(self, arguments: Arguments, tensors: list[Tensor], changed: str | None) -> Any:
        assert self._device is not None
        last = self._last
        cause = "the start" if last is None else last.difference(arguments)
        state, draws = self._state(arguments), other_random_states()
        versions = [version_of(x) for x in tensors]
        watch = Watch(self._device, tensors, self._modes, arguments.is_fully_masked)
        with self._outside_a_replay(watch), watch.active():
            result = self._run(arguments, tensors)
        self._modes = watch.modes | (self._modes or {})
        for name, position in arguments.loose_tensors().items():
            if version_of(tensors[position]) != versions[position]:
                raise StaticError(
                    f"the step changes {name} in place, but on a GPU it works on a copy. Let the "
                    "function reach that tensor as it does the model, or return the new value"
                )
        if arguments.is_fully_masked:
            return result
        self._last = call = _Call(
            state, arguments.values, watch.trace, watch.has_used, state.settle(watch.has_used)
        )
        drawn = [name for name, now in other_random_states().items() if now != draws[name]]
        self._refuse_endless_changes(call, last, drawn)
        if last is not None and cause is None and call.trace == last.trace and not drawn:
            self._known = call
        self._watched += 1
        changed = changed or cause
        if self._watched > max(_MOST_WATCHED, self._calls // 4) and changed is not None:
            self._warnings.warn(
                "watched",
                f"{changed} keeps changing between calls, and the step can reach it, so a GPU runs "
                "the step plainly, and slowly. Keep it out of the function's reach, or hold it in "
                "a tensor that is changed in place, as zero_grad(set_to_none=False) does",
            )
        return result

    def _refuse_endless_changes(self, call: _Call, last: _Call | None, drawn: list[str]) -> None:
        """Results are right until then, since nothing is replayed while things change."""
        earlier = {} if last is None else {place.name: value for place, value in last.writes}
        problems = {
            name: f"the step draws from {name}, and a replay would repeat one draw. Draw with "
            "PyTorch on the model's device, and choose with torch.where"
            for name in drawn
        }
        for place, value in call.writes if last is not None else ():
            if not (place.is_gradient or is_same(value, earlier.get(place.name), any_tensor=True)):
                problems[place.name] = (
                    f"the step changes {place.name} in every call, but a replay runs no Python. "
                    "Step schedulers, count and log outside it, or add to a tensor in place"
                )
        if last is not None and call.trace != last.trace:
            problems[""] = first_difference(call.trace, last.trace)
        self._changes = {name: self._changes.get(name, 0) + 1 for name in problems}
        for name, count in self._changes.items():
            if count >= _MOST_CHANGES:
                raise StaticError(problems[name])


def _captured(gpu: Gpu, run: Callable[[], Any]) -> tuple[Callable[[], None], Any]:
    try:
        return gpu.capture(run)
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:
        # Ending a capture that has failed raises a second error.
        first = error.__context__ if isinstance(error.__context__, RuntimeError) else error
        frames = [x for x in traceback.walk_tb(first.__traceback__) if is_users_frame(x[0])]
        line = f"{frames[-1][0].f_code.co_filename}:{frames[-1][1]}: " if frames else ""
        raise StaticError(
            f"{line}CUDA cannot capture the step: {str(first).splitlines()[0]}. Move what waits "
            "for the GPU out of the step, and compile without a mode that captures graphs itself"
        ) from error


def capture_step(
    train_step: Callable[Parameters, Result], device: torch.device | str | int | None = None
) -> CapturedStep[Parameters, Result]:
    """A function that gives what `train_step` gives, and that a GPU replays as one CUDA graph.

    `train_step` takes a fixed-size batch. It may zero the gradients, run the model, the loss and
    the backward pass, and step an optimiser, or only run the model. Each batch is moved to
    `device`, which by default is that of the model. A fully masked batch updates no weights.

    Whatever a replay would freeze or break is a `StaticError`. On the CPU the function runs
    plainly, with the same checks.
    """
    if not callable(train_step):
        raise TypeError(f"capture_step takes a function, not a {type(train_step).__name__}")
    chosen = None if device is None else torch.device(device)
    if chosen is not None and chosen.type == "cuda" and not torch.cuda.is_available():
        raise ValueError(f"device is {chosen}, but PyTorch sees no GPU. `isobatch doctor` says why")
    return CapturedStep(train_step, chosen)
