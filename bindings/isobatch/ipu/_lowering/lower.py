"""Builds a whole trace, with the streams that join it to the host."""

import math
from typing import Any, NamedTuple

import torch

from isobatch._simulator import DeviceEngine, DeviceTensor
from isobatch.ipu._errors import Error
from isobatch.ipu._lowering.memory import Memory
from isobatch.ipu._lowering.program import Check, Operand, Program, narrow_type, type_for, wide_type
from isobatch.ipu._lowering.rules import NotLowerable, rule_of
from isobatch.ipu._options import Options
from isobatch.ipu._trace import Call, CallSite, Origin, Source, Trace, Value

_SMALL_INTEGERS = (torch.uint8, torch.int8, torch.int16)


class Lowered(NamedTuple):
    """A trace as a device program. Its engine takes arrays for inputs, results and checks."""

    engine: DeviceEngine
    inputs: list[tuple[Source, str]]
    """Each with its type on the device."""
    results: dict[Value, DeviceTensor]
    checks: dict[Check, str]
    sites: dict[str, CallSite]
    """By the part of a step's name before its first slash."""


class _Lowering:
    """Builds a trace's calls one after another."""

    def __init__(self, trace: Trace, options: Options) -> None:
        self.program = Program(options)
        self.inputs: list[tuple[Source, str]] = []
        self.sites: dict[str, CallSite] = {}
        self._sources = trace.sources
        self._memory = Memory(self.program)

    def add_input(self, storage: int) -> None:
        source = self._sources.get(storage)
        if source is None or storage in self._memory or 0 in source.value.shape:
            return
        try:
            type = narrow_type(source.value.dtype)
        except NotLowerable as error:
            raise Error(f"{source.name} cannot be used: {error}") from None
        if source.origin is Origin.Literal and source.value.dtype == torch.int64:
            type = type_for(torch.int64, *map(int, source.fetch({}).aminmax()))
        graph = self.program.graph
        graph.name = source.name
        is_resident = source.origin in (Origin.State, Origin.Literal)
        self._memory.store(source.value, graph.input(type, source.value.shape, is_resident))
        self.inputs.append((source, type))

    def load(self, value: Value) -> DeviceTensor:
        return self._memory.load(value, narrow_type(value.dtype))

    def add_call(self, call: Call) -> None:
        for value in (*call.operands(), *call.results):
            self.add_input(value.storage)
        name = self.program.graph.name = str(call.site).replace("/", "|")
        self.sites[name] = call.site
        if call.results and all(0 in value.shape for value in call.results):
            return
        try:
            kwargs = {key: self._operand(x) for key, x in call.kwargs.items()}
            first = call.results[0] if call.results else None
            found = rule_of(call.op)(self.program, first, *map(self._operand, call.args), **kwargs)
            tensors = [found] if isinstance(found, DeviceTensor) else found or []
            for value, tensor in zip(call.results, tensors, strict=True):
                self._memory.store(value, self._conformed(tensor, value))
        except (NotLowerable, RuntimeError, ValueError) as error:
            raise Error(f"{call.site} cannot be lowered: {error}") from None

    def _operand(self, argument: Any) -> Any:
        if isinstance(argument, Value):
            return Operand(self.load(argument), argument.dtype, argument.strides)
        if isinstance(argument, list | tuple):
            return [self._operand(item) for item in argument]
        return argument

    def _conformed(self, tensor: DeviceTensor, value: Value) -> DeviceTensor:
        p = self.program
        fits = tensor.type in ("bool", "int32")
        tensor = p.cast(tensor, narrow_type(value.dtype) if fits else wide_type(value.dtype))
        if value.dtype in _SMALL_INTEGERS:
            # They are held in 32 bits, but wrap around as PyTorch's do.
            limits = torch.iinfo(value.dtype)
            span = limits.max - limits.min + 1
            shifted = p.binary("add", p.binary("fmod", tensor, span), span - limits.min)
            tensor = p.binary("add", p.binary("fmod", shifted, span), limits.min)
        if math.prod(tensor.shape) == math.prod(value.shape):
            return p.reshape(tensor, value.shape)
        return p.expand(tensor, value.shape)


def lower(trace: Trace, options: Options) -> Lowered:
    lowering = _Lowering(trace, options)
    calls, wanted = trace.live_calls(), trace.results()
    # Arguments arrive before the first step. Random numbers arrive where they are used.
    for value in [*(x for call in calls for x in call.operands()), *wanted]:
        source = trace.sources.get(value.storage)
        if source is not None and source.origin is not Origin.Noise:
            lowering.add_input(value.storage)
    for call in calls:
        lowering.add_call(call)
    program = lowering.program
    program.graph.name = "results"
    results = {value: lowering.load(value) for value in wanted}
    for tensor in [*results.values(), *(check.tensor for check in program.checks)]:
        program.graph.output(tensor)
    try:
        engine = DeviceEngine(program.graph)
    except RuntimeError as error:
        raise Error(f"the device cannot build the program: {error}") from None
    return Lowered(engine, lowering.inputs, results, program.checks, lowering.sites)
