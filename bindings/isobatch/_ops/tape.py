"""Runs a recorded series of operator calls again, as one node of autograd.

Around a kernel of a graph network, Python and autograd cost as much as the kernel itself. On a
tape, each tensor has a slot: first the inputs, and then each call's results.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from isobatch._compat.dispatch import is_batched_gradient, is_observed, plain_apply, version_of
from isobatch._ops.registry import Operator, Recorded, runs_natively

# Beyond this, copying an input costs more than a tape saves.
_MOST_COPIED = 2**18


class _Call(NamedTuple):
    """One call, with None in place of its tensors."""

    operator: Operator | None
    """None for a kernel that only changes its arguments in place."""
    kernel: Any
    arguments: list[Any]
    links: list[tuple[int, int]]
    """Each tensor's position among the arguments, and its slot."""
    results: range

    def filled(self, values: Sequence[Any]) -> list[Any]:
        arguments = self.arguments.copy()
        for position, slot in self.links:
            arguments[position] = values[slot]
        return arguments


class _Reversed(NamedTuple):
    """A call's backward pass. Its arguments start with `grad`."""

    call: _Call
    wanted: list[tuple[int, int]]
    """The position and the slot of each gradient that it makes."""


class _Plan:
    """What a run keeps and differentiates, given which inputs need a gradient."""

    def __init__(self, tape: "Tape", needs: tuple[bool, ...]) -> None:
        needed = {slot for slot, need in enumerate(needs) if need}
        self.backward: list[_Reversed] = []
        for call in tape.calls:
            operator = call.operator
            count = 0 if operator is None else operator.differentiable
            wanted = [(at, slot) for at, slot in call.links if at < count and slot in needed]
            if operator is not None and wanted:
                needed.add(call.results[0])
                self.backward.insert(0, _Reversed(tape.reversed(call, wanted), wanted))
        read = {slot for step in self.backward for _, slot in step.call.links}
        self.is_differentiable = tape.output in needed
        # Second derivatives start again from the inputs, though the user may since have changed
        # one that no backward pass reads. So it is copied, or if it needs no gradient, watched.
        unread = [slot for slot in range(tape.num_arguments) if slot not in read]
        self.copied = [slot for slot in unread if needs[slot]]
        self.watched = [slot for slot in unread if not needs[slot]]
        differentiated = [call for call in tape.calls if call.operator is not None]
        inputs = {slot for call in differentiated for _, slot in call.links if slot < len(needs)}
        self.kept = sorted(read | inputs.difference(self.watched)) if self.backward else []
        self.pays = all(tape.blanks[slot].numel() <= _MOST_COPIED for slot in self.copied)
        last_reader = {slot: i for i, call in enumerate(tape.calls) for _, slot in call.links}
        self.freed: list[list[int]] = [[] for _ in tape.calls]
        for slot in last_reader.keys() - {tape.output, *self.kept}:
            self.freed[last_reader[slot]].append(slot)


class Tape:
    """The calls that led from some inputs to a result."""

    def __init__(
        self, calls: list[_Call], blanks: list[Tensor], num_arguments: int, output: int
    ) -> None:
        self.calls, self.output = calls, output
        self.blanks = blanks
        """For each slot, a tensor that has only its shape and dtype."""
        self.num_arguments = num_arguments
        """The first inputs. The others, such as parameters, are not changed during a step."""
        self._plans: dict[tuple[bool, ...], _Plan] = {}

    def run(self, inputs: list[Tensor]) -> Tensor | None:
        """None if the operators had better run one by one."""
        differentiates = torch.is_grad_enabled()
        needs = (
            tuple([x.requires_grad for x in inputs]) if differentiates else (False,) * len(inputs)
        )
        plan = self._plans.get(needs) or self._plans.setdefault(needs, _Plan(self, needs))
        if not plan.is_differentiable:
            return self.values(plan, inputs)[self.output]  # type: ignore[no-any-return]
        if not plan.pays:
            return None
        for slot in plan.copied:
            inputs[slot] = inputs[slot].clone()
        return _replay(self, plan, *inputs)  # type: ignore[no-any-return]

    def values(self, plan: _Plan, inputs: Sequence[Tensor]) -> list[Any]:
        values: list[Any] = list(inputs)
        for call, freed in zip(self.calls, plan.freed, strict=True):
            out = call.kernel(*call.filled(values))
            values += out if type(out) is tuple else [out]
            for slot in freed:
                values[slot] = None
        return values

    def reversed(self, call: _Call, wanted: list[tuple[int, int]]) -> _Call:
        operator = call.operator
        assert operator is not None
        flags = [position in dict(wanted) for position in range(operator.differentiable)]
        arguments = call.filled(self.blanks)
        unread, start = operator.unread(arguments, flags), 1 + (operator.saves is not None)
        links = [
            (start + position, slot) for position, slot in call.links if position not in unread
        ]
        if operator.saves is not None:
            saved: Any = operator.saves(arguments, tuple(call.results))
            links += [] if saved is None else [(1, saved)]
        given = [*[None] * start, *arguments, flags]
        return _Call(operator, operator.backward_kernel, given, links, call.results)

    def traced_gradients(self, grad: Tensor, inputs: list[Any], needs: Sequence[bool]) -> list[Any]:
        """Through each operator's own node, for a backward pass that is itself watched."""
        create_graph = torch.is_grad_enabled()
        with torch.enable_grad():
            # A view of its own keeps an input that depends on another from counting twice.
            values = [x.view_as(x) if need else x for x, need in zip(inputs, needs, strict=True)]
            sources = [x for x, need in zip(values, needs, strict=True) if need]
            for call in self.calls:
                out = None if call.operator is None else call.operator(*call.filled(values))
                values += out if type(out) is tuple else [out]
        found = iter(
            torch.autograd.grad(
                values[self.output], sources, grad, create_graph=create_graph, allow_unused=True
            )
        )
        return [next(found) if need else None for need in needs]


class _Replay(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tape: Tape, plan: _Plan, *inputs: Tensor) -> Any:
        values = tape.values(plan, inputs)
        ctx.tape, ctx.plan = tape, plan
        ctx.watched = [(inputs[slot], version_of(inputs[slot])) for slot in plan.watched]
        ctx.save_for_backward(*[values[slot] for slot in plan.kept])
        return values[tape.output]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        tape, plan, needs = ctx.tape, ctx.plan, ctx.needs_input_grad[2:]
        values: Any = dict(zip(plan.kept, ctx.saved_tensors, strict=True))
        is_plain = type(grad) is Tensor and not (grad.is_neg() or is_batched_gradient(grad))
        if torch.is_grad_enabled() or is_observed() or not (is_plain and runs_natively(grad)):
            for slot, (x, version) in zip(plan.watched, ctx.watched, strict=True):
                if version_of(x) != version:
                    raise RuntimeError(
                        "a layer's input was changed in place before its backward pass"
                    )
                values[slot] = x
            inputs = [values.get(slot) for slot in range(len(needs))]
            return None, None, *tape.traced_gradients(grad, inputs, needs)
        grads = {tape.output: grad}
        for call, wanted in plan.backward:
            arguments = call.filled(values)
            arguments[0] = grads.pop(call.results[0])
            found = call.kernel(*arguments)
            for position, slot in wanted:
                grads[slot] = (
                    grads[slot].add_(found[position]) if slot in grads else found[position]
                )
        return None, None, *map(grads.get, range(len(needs)))


_replay = plain_apply(_Replay)


def tape_of(
    recorded: list[Recorded], arguments: list[Tensor], others: list[Tensor], output: Tensor
) -> tuple[Tape, list[int]] | None:
    """The tape, and which of the `others` are its inputs after the `arguments`.

    None if anything else has made or changed a tensor that the calls took, or the output.
    """
    taken = {id(x) for call in recorded for x in call.arguments}
    used = list({id(x): i for i, x in enumerate(others) if id(x) in taken}.values())
    tensors: list[Any] = [*arguments, *[others[i] for i in used]]
    calls = []
    for operator, kernel, given, out in recorded:
        slots = {id(x): slot for slot, x in enumerate(tensors)}
        links = [(at, slots.get(id(x), -1)) for at, x in enumerate(given) if isinstance(x, Tensor)]
        results = out if type(out) is tuple else (out,)
        is_changed = any(x is not None and version_of(x) != 0 for x in results)
        if is_changed or any(slot < 0 for _, slot in links):
            return None
        blank = [None if isinstance(x, Tensor) else x for x in given]
        calls.append(
            _Call(operator, kernel, blank, links, range(len(tensors), len(tensors) + len(results)))
        )
        tensors += results
    made = [call.results[0] for call in calls if call.operator is not None]
    read = {slot for call in calls for _, slot in call.links}
    if not made or tensors[made[-1]] is not output or not read.issuperset(made[:-1]):
        return None
    blanks: list[Any] = [
        x if x is None else x.new_empty_strided(x.shape, (0,) * x.dim()) for x in tensors
    ]
    return Tape(calls, blanks, len(arguments), made[-1]), used
