"""A captured model: what capture hands to lowering.

A tensor is a strided view of a storage, as in PyTorch. So a view needs no operator, and an in-place
operator is a call whose result lies in a storage that exists already.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple

import torch
from torch import Tensor

from isobatch._compat.tracing import OpOverload


@dataclass(frozen=True)
class Value:
    """A tensor of the trace, as a view of a numbered storage."""

    storage: int
    storage_size: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    dtype: torch.dtype


class CallSite(NamedTuple):
    """The operator that the model or its backward pass called, before any decomposition."""

    op: str
    module: str
    is_backward: bool = False

    def __str__(self) -> str:
        return f"{self.op} in {'the backward pass of ' if self.is_backward else ''}{self.module}"


@dataclass(frozen=True)
class Call:
    """One operator of the trace, with `Value`s in place of tensors."""

    op: OpOverload
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    results: list[Value]
    """Empty for an assertion."""
    site: CallSite

    def operands(self) -> Iterator[Value]:
        for argument in (*self.args, *self.kwargs.values()):
            items = argument if isinstance(argument, list | tuple) else [argument]
            yield from (item for item in items if isinstance(item, Value))


class Origin(Enum):
    """Where the host gets a source's values from."""

    Argument = auto()
    State = auto()
    """A parameter, a buffer or another tensor that outlives the call."""
    Literal = auto()
    Noise = auto()


@dataclass(frozen=True, eq=False)
class Source:
    """A storage that the host fills, in row-major order."""

    name: str
    origin: Origin
    value: Value
    fetch: Callable[[Mapping[str, Tensor]], Tensor]
    """Takes a mini-batch's arguments."""
    requires_grad: bool = False


@dataclass(frozen=True)
class Update:
    """A side effect of the model, which the host repeats after a run."""

    value: Value
    apply: Callable[[Mapping[str, Tensor], Tensor], Any]
    """Takes a mini-batch's arguments and the value."""
    is_state: bool = True


@dataclass
class Trace:
    """One call of a model: its inputs, operators, outputs, gradients and side effects."""

    sources: dict[int, Source] = field(default_factory=dict)
    calls: list[Call] = field(default_factory=list)
    assumed: dict[Source, Tensor] = field(default_factory=dict)
    """The state whose values were read while compiling."""
    structure: Any = None
    """What the model returned, with each tensor's position in `outputs` as a scalar tensor."""
    outputs: list[Value] = field(default_factory=list)
    has_slots: bool = False
    """Whether some rows, whose number depends on the data, have fixed slots."""
    slots: dict[int, list[tuple[int, Value]]] = field(default_factory=dict)
    """By an output's position, its dimensions that have empty slots, and their masks."""
    loss: Value | None = None
    gradients: dict[Source, Value] = field(default_factory=dict)
    overwritten: list[Source] = field(default_factory=list)
    """The arguments and state that the model changes in place."""
    updates: list[Update] = field(default_factory=list)

    def results(self) -> list[Value]:
        """All that the host needs back, without repeats."""
        losses = [] if self.loss is None else [self.loss]
        changed = [update.value for update in self.updates]
        masks = [mask for dims in self.slots.values() for _, mask in dims]
        return list(
            dict.fromkeys([*self.outputs, *masks, *losses, *self.gradients.values(), *changed])
        )

    def outputs_in(self, results: Mapping[Value, Tensor]) -> list[Tensor]:
        """Without their empty slots."""
        outputs = [results[value] for value in self.outputs]
        for number, dims in self.slots.items():
            for dim, mask in dims:
                outputs[number] = outputs[number].index_select(dim, results[mask].nonzero()[:, 0])
        return outputs

    def part_for(self, value: Value) -> "Trace":
        """What computes one value, and no more."""
        part = Trace(calls=[call for call in self.calls if call.results], outputs=[value])
        part.calls = part.live_calls()
        used = {value.storage, *(x.storage for call in part.calls for x in call.operands())}
        part.sources = {storage: x for storage, x in self.sources.items() if storage in used}
        return part

    def live_calls(self) -> list[Call]:
        needed = {value.storage for value in self.results()}
        live = []
        for call in reversed(self.calls):
            if not call.results or any(value.storage in needed for value in call.results):
                needed.update(value.storage for value in call.operands())
                live.append(call)
        return live[::-1]
