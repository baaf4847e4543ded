"""`inferenceModel`, `trainingModel`, and the executor that they return."""

import threading
import time
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from isobatch._base.fillers import is_filler
from isobatch.ipu._environment import LOGGER
from isobatch.ipu._errors import Error
from isobatch.ipu._executable import Executable
from isobatch.ipu._inputs import Arguments, signature_of
from isobatch.ipu._options import Options, checked_options
from isobatch.ipu._outputs import Outputs
from isobatch.ipu._profile import Profile, check_fits
from isobatch.ipu._structure import map_leaves
from isobatch.ipu._training import Results, check_optimizer, update

_CHAINING = {
    "apply",
    "bfloat16",
    "cpu",
    "cuda",
    "double",
    "float",
    "half",
    "ipu",
    "requires_grad_",
    "share_memory",
    "to",
    "to_empty",
    "type",
}


class PoplarExecutor:
    """A model on the simulated IPU. It is called like the model, and has the model's attributes.

    The model's parameters and buffers are read before each mini-batch and are up to date after
    it, so several executors, and the model itself, can be used in any order.

    Args:
        model: Any `torch.nn.Module` whose operators the device has.
        options: How it runs. They are then frozen.
        optimizer: None for inference.
    """

    def __init__(
        self, model: torch.nn.Module, options: Options | None, optimizer: Optimizer | None
    ) -> None:
        self._model = model
        self._options = checked_options(options)
        self._optimizer = optimizer
        if optimizer is None and self._options.Training.gradient_accumulation != 1:
            raise Error("gradientAccumulation must be 1 for inference")
        self._options._freeze()
        self._signature = signature_of(model)
        self._executable: Executable | None = None
        self._is_attached = False
        self._lock = threading.RLock()

    @property
    def model(self) -> torch.nn.Module:
        """The model that it runs."""
        return self._model

    @property
    def options(self) -> Options:
        """Its options, which are frozen."""
        return self._options

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "_model":
            raise AttributeError(f"PoplarExecutor has no attribute {name!r}")
        found = getattr(self._model, name)
        return partial(self._chained, found) if name in _CHAINING else found

    def _chained(self, method: Any, /, *args: Any, **kwargs: Any) -> "PoplarExecutor":
        """`executor = executor.float()` must not leave the caller with a model on the CPU."""
        method(*args, **kwargs)
        return self

    def __setattr__(self, name: str, value: Any) -> None:
        if (
            not name.startswith("_")
            and not hasattr(type(self), name)
            and hasattr(self._model, name)
        ):
            setattr(self._model, name, value)
        else:
            super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        """A copy compiles again."""
        return {"model": self._model, "options": self._options, "optimizer": self._optimizer}

    def __setstate__(self, state: dict[str, Any]) -> None:
        PoplarExecutor.__init__(self, **state)

    def compile(self, *args: Any, **kwargs: Any) -> None:
        """Compiles for these arguments, as the first call would, and runs nothing."""
        with self._lock:
            self._prepare(args, kwargs)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Runs the model on one step's arguments, and compiles it first if need be."""
        with self._lock:
            executable, arguments = self._prepare(args, kwargs)
            outputs = Outputs(self._options, self._optimizer is not None)
            size = self._options._mini_batches() // self._options.device_iterations
            for first in range(0, self._options._mini_batches(), size):
                numbers = range(first, first + size)
                run = partial(self._run, executable, arguments, numbers, outputs)
                if self._optimizer is None:
                    list(run())
                else:
                    update(self._optimizer, executable.trace, run)
            joined = outputs.joined()
            return map_leaves(
                executable.trace.structure,
                lambda _, leaf: joined[int(leaf)] if isinstance(leaf, Tensor) else leaf,
                "output",
            )

    forward = __call__

    def _prepare(self, args: Any, kwargs: Any) -> tuple[Executable, Arguments]:
        arguments = Arguments(self._signature, args, kwargs, self._options._mini_batches())
        if self._executable is None:
            start = time.perf_counter()
            executable = Executable(
                self._model, arguments, self._options, self._optimizer is not None
            )
            check_fits(executable.profile)
            executable.warn_of_differences()
            self._executable = executable
            seconds = time.perf_counter() - start
            LOGGER.info("compiled %s in %.1f s", type(self._model).__name__, seconds)
            LOGGER.debug("%s", executable.profile)
        self._executable.expectation.check(arguments)
        self._executable.snapshot.check()
        self._is_attached = True
        return self._executable, arguments

    def _run(
        self,
        executable: Executable,
        arguments: Arguments,
        numbers: range,
        outputs: Outputs,
    ) -> Iterator[Results]:
        """Yields for the mini-batches that hold a graph."""
        trace, replicas, first = executable.trace, self._options.replication_factor, None
        for number in numbers:
            tensors = arguments.mini_batch(number)
            results = executable.run(tensors)
            is_real = not is_filler(number, arguments.tensors, tensors)
            outputs.add(number, trace.outputs_in(results), is_real)
            replica = number % replicas
            for change in trace.updates:
                if not change.is_state:
                    change.apply(tensors, results[change.value])
            if replica == 0:
                first = (tensors, results) if is_real else None
            # Replicas run side by side, so none sees the state that the first has changed.
            if replica == replicas - 1 and first is not None:
                for change in trace.updates:
                    if change.is_state:
                        change.apply(first[0], first[1][change.value])
            if is_real:
                yield results

    def profile(self) -> Profile:
        """The estimated cycles and the memory of one mini-batch. It needs no run."""
        return self._compiled("profile").profile

    def _compiled(self, method: str) -> Executable:
        if self._executable is None:
            raise Error(f"{method}() needs a compiled model: call compile(*args) first")
        return self._executable

    def train(self, mode: bool = True) -> "PoplarExecutor":
        """Calls the model's `train(mode)`. The program keeps the `mode` that it was compiled in."""
        if self._executable is not None:
            self._executable.snapshot.check_mode(mode)
        self._model.train(mode)
        return self

    def eval(self) -> "PoplarExecutor":
        """The same as `train(False)`."""
        return self.train(False)

    def setOptimizer(self, optimizer: Optimizer) -> None:
        """Updates with `optimizer` from now on. A scheduler's changes need no call."""
        if self._optimizer is None:
            raise Error("an inferenceModel has no optimizer")
        check_optimizer(optimizer, self._model)
        self._optimizer = optimizer

    def isCompiled(self) -> bool:
        """Whether it holds a program."""
        return self._executable is not None

    def isAttachedToDevice(self) -> bool:
        """Whether it has run or been attached since it was last detached."""
        return self._is_attached

    def attachToDevice(self) -> None:
        """Sets the flag of `isAttachedToDevice`. The model must be compiled."""
        self._compiled("attachToDevice")
        self._is_attached = True

    def detachFromDevice(self) -> None:
        """Keeps the program, and the next call attaches again. A simulator is never busy."""
        self._is_attached = False

    def copyWeightsToHost(self) -> None:
        """Has no effect: the model's weights are always up to date."""

    def copyWeightsToDevice(self) -> None:
        """Has no effect: every run reads the model's weights."""

    def destroy(self) -> None:
        """Frees the program and its memory. The next call compiles again."""
        with self._lock:
            self._executable, self._is_attached = None, False


def module_of(model: Any) -> torch.nn.Module:
    module = model.model if isinstance(model, PoplarExecutor) else model
    if not isinstance(module, torch.nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, not a {type(model).__name__}")
    return module


def inferenceModel(model: torch.nn.Module, options: Options | None = None) -> PoplarExecutor:
    """Runs `model` on the simulated IPU, in the mode that it has at the first call.

    Args:
        model: Any `torch.nn.Module` whose operators the device has.
        options: How it runs. They are then frozen.
    """
    return PoplarExecutor(module_of(model), options, None)


def trainingModel(
    model: torch.nn.Module, options: Options | None = None, optimizer: Optimizer | None = None
) -> PoplarExecutor:
    """Trains `model`: a call runs forward and backward on the device, then `optimizer` on the host.

    The model must return its loss as a scalar, or mark it with `identity_loss`. The default
    optimiser is SGD with a learning rate of 0.01.

    Args:
        model: Any `torch.nn.Module` whose operators the device has.
        options: How it runs. They are then frozen.
        optimizer: Any `torch.optim.Optimizer` over the model's parameters.
    """
    module = module_of(model)
    if optimizer is None:
        optimizer = torch.optim.SGD(module.parameters(), lr=0.01)
    check_optimizer(optimizer, module)
    return PoplarExecutor(module, options, optimizer)
