"""A compiled model, and one run of it on one mini-batch."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from isobatch import _native, _simulator
from isobatch._base.warnings import warn
from isobatch.ipu._capture.model import capture
from isobatch.ipu._drift import ModelSnapshot
from isobatch.ipu._errors import Error
from isobatch.ipu._faults import faults_in, with_every_value
from isobatch.ipu._inputs import Arguments, Expectation, check_plain, describe
from isobatch.ipu._lowering.lower import lower
from isobatch.ipu._lowering.program import INT32
from isobatch.ipu._options import Options
from isobatch.ipu._placement import entered_blocks, placement_note
from isobatch.ipu._profile import read_profile
from isobatch.ipu._trace import Origin, Source, Trace, Value

_FAULTS_SHOWN = 3


class Runner:
    """A trace on the device, which keeps nothing between runs."""

    def __init__(self, trace: Trace, options: Options, is_training: bool = False) -> None:
        self.trace, self._options, self._is_training = trace, options, is_training
        _follow_torch_threads()
        self._lowered = lower(trace, options)

    def run(self, arguments: Mapping[str, Tensor]) -> dict[Value, Tensor]:
        # Random numbers that nothing reads are drawn too, as on the CPU.
        fetched = {source: self._fetch(source, arguments) for source in self.trace.sources.values()}
        _check_apart(self.trace.overwritten, fetched)
        results = self._run_on(fetched)
        if self._options.Precision.floating_point_exceptions:
            self._check_finite(fetched, results)
        return results

    def _check_finite(
        self, fetched: Mapping[Source, Tensor], results: Mapping[Value, Tensor]
    ) -> None:
        others = [x for value, x in results.items() if value not in self.trace.outputs]
        if all(x.isfinite().all() for x in [*self.trace.outputs_in(results), *others]):
            return
        values = Runner(with_every_value(self.trace), self._options)._run_on(fetched)
        if faults := list(dict.fromkeys(faults_in(self.trace, values))):
            raise Error(f"floating-point exception: {'; '.join(faults[:_FAULTS_SHOWN])}")

    def _run_on(self, fetched: Mapping[Source, Tensor]) -> dict[Value, Tensor]:
        lowered = self._lowered
        inputs = [_for_device(source, fetched[source], type) for source, type in lowered.inputs]
        results = [np.empty(x.shape, x.type) for x in lowered.results.values()]
        checked = [np.empty((), check.tensor.type) for check in lowered.checks]
        _follow_torch_threads()
        try:
            lowered.engine.run([*inputs, *results, *checked])
        except RuntimeError as error:
            raise Error(f"the run failed in {error}") from None
        for (check, site), found in zip(lowered.checks.items(), checked, strict=True):
            if not check.low <= found.item() <= check.high:
                raise Error(f"the run failed in {site}: {check.problem.format(found.item())}")
        return {
            value: torch.from_numpy(array).to(value.dtype)
            for value, array in zip(lowered.results, results, strict=True)
        }

    def _fetch(self, source: Source, arguments: Mapping[str, Tensor]) -> Tensor:
        tensor = source.fetch(arguments)
        if source.origin is not Origin.State:
            return tensor
        value, problem = source.value, None
        if not isinstance(tensor, Tensor) or (tensor.shape, tensor.dtype) != (
            value.shape,
            value.dtype,
        ):
            problem = f"is now {describe(tensor)}, not {value.dtype} of shape {list(value.shape)}"
        elif self._is_training and tensor.requires_grad and not source.requires_grad:
            problem = "now requires a gradient"
        elif source in self.trace.assumed and not torch.equal(tensor, self.trace.assumed[source]):
            problem = "has changed, but its values are part of the program"
        if problem is not None:
            raise Error(
                f"{source.name} {problem}. Call destroy(), so that the model is compiled again"
            )
        check_plain(source.name, tensor)
        return tensor


class Executable(Runner):
    """A model compiled for the device."""

    def __init__(
        self, model: torch.nn.Module, arguments: Arguments, options: Options, is_training: bool
    ) -> None:
        def probe(part: Trace) -> Tensor:
            return Runner(part, options).run(arguments.mini_batch(0))[part.outputs[0]]

        self.expectation = Expectation(arguments)
        with entered_blocks(model) as blocks:
            super().__init__(capture(model, arguments, is_training, probe), options, is_training)
        self.snapshot = ModelSnapshot(model, is_training)
        note = placement_note(blocks, options.execution_strategy)
        self.profile = read_profile(self._lowered.engine.profile(), self._lowered.sites, note)

    def warn_of_differences(self) -> None:
        doubles = [x.name for x, _ in self._lowered.inputs if x.value.dtype == torch.float64]
        if doubles:
            warn(f"the device has no float64, so it rounds {', '.join(doubles)} to float32")
        if self.profile.note is not None:
            warn(self.profile.note)


def _follow_torch_threads() -> None:
    """Only `_native` knows of a fork from before the simulator was loaded, and then says 1."""
    _native.set_num_threads(torch.get_num_threads())
    _simulator.set_num_threads(_native.num_threads())


def _check_apart(overwritten: list[Source], fetched: Mapping[Source, Tensor]) -> None:
    """Each source has memory of its own on the device, so none would see a change to another."""
    if not overwritten:
        return
    by_storage: dict[int, list[Source]] = {}
    for source, tensor in fetched.items():
        by_storage.setdefault(tensor.untyped_storage().data_ptr(), []).append(source)
    for source in overwritten:
        tensor = fetched[source]
        for other in by_storage[tensor.untyped_storage().data_ptr()]:
            if other is not source and np.shares_memory(
                _borrowed(tensor), _borrowed(fetched[other])
            ):
                raise Error(
                    f"the model changes {source.name} in place, and {other.name} shares its "
                    "memory. Take the view inside forward, or clone one of them"
                )


def _borrowed(tensor: Tensor) -> NDArray[Any]:
    """A view to use at once. `Tensor.numpy` would forbid resizing the tensor for ever."""
    return np.from_dlpack(tensor.detach().resolve_neg())


def _for_device(source: Source, tensor: Tensor, type: str) -> NDArray[Any]:
    """A copy: the engine runs without the GIL, while other threads may move a tensor's memory."""
    array = tensor.detach().clone(memory_format=torch.contiguous_format).numpy()
    if array.dtype == np.int64 and type == "int32":
        for extreme in (array.min(), array.max()):
            if not INT32.min <= extreme <= INT32.max:
                raise Error(f"{source.name} holds {extreme}, which does not fit in 32 bits")
    return np.ascontiguousarray(array, dtype=type)
