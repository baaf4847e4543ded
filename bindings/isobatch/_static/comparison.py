"""Runs a model on a padded batch and on its real graphs, and says what went wrong where."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from isobatch._masks.padding import RUNNING
from isobatch._static.batches import batches_in, padding_of
from isobatch._static.differences import (
    Aligner,
    Tolerance,
    describe,
    first_divergence,
    first_leak,
    magnitude,
    real_part,
)
from isobatch._static.fixes import FOR_GRADIENTS, fix_for, fix_for_error, fix_for_reduction
from isobatch._static.recording import DynamicOp, Location, Recording, tensors_in
from isobatch._static.report import Finding, Kind
from isobatch._static.root import StaticModel

Forward = Callable[[Any, Any], Any]

_LAST = 2**62


def irregular_gradients(outputs: list[Tensor], sources: list[Tensor]) -> list[Tensor]:
    """Of a fixed, irregular sum of the outputs. There are none if it has no gradient."""
    terms = [
        (x.flatten() * torch.arange(1, x.numel() + 1, device=x.device).sin()).sum()
        for x in outputs
        if x.requires_grad
    ]
    return [*torch.autograd.grad(terms, sources, materialize_grads=True)] if terms else []


class Run:
    """One pass of a model over a batch of its own."""

    def __init__(self, model: Module, batch: Any) -> None:
        self.model, self.batch, self.recording = model, batch, Recording(model)
        self.outputs: list[Tensor] = []
        self.inputs = [x.detach().requires_grad_() for x in tensors_in(batch)]
        # Copies, so that the model may write to them.
        copies = {
            id(x): leaf.clone() for x, leaf in zip(tensors_in(batch), self.inputs, strict=True)
        }
        for part in batches_in(batch):
            part.apply(lambda x: copies.get(id(x), x))

    def forward(self, forward: Forward) -> None:
        self.outputs = tensors_in(self.call(forward, self.recording.active()))

    def call(self, forward: Forward, context: AbstractContextManager[Any] | None = None) -> Any:
        is_static = isinstance(self.model, StaticModel)
        if isinstance(self.model, StaticModel):
            RUNNING.stack.append(padding_of(batches_in(self.batch), self.model._static_levels))
        try:
            with context or nullcontext():
                return forward(self.model, self.batch)
        finally:
            if is_static:
                RUNNING.stack.pop()

    def gradients(self, outputs: list[Tensor]) -> dict[str, Tensor]:
        """Inputs are named by their position."""
        leaves = {name: p for name, p in self.model.named_parameters() if p.requires_grad}
        sources = leaves | {f"#{i}": x for i, x in enumerate(self.inputs)}
        found = irregular_gradients(outputs, list(sources.values()))
        return dict(zip(sources, found, strict=False))


class Comparison:
    """Makes the padded run, and reports how it differs from `plain`, which has been run."""

    def __init__(self, padded: Run, plain: Run, tolerance: Tolerance) -> None:
        self.padded, self.plain, self.tolerance = padded, plain, tolerance
        self.notes: list[str] = []
        self._modules = dict(padded.model.named_modules())
        padded.recording.align = Aligner(plain.recording.calls, tolerance)

    def findings(self, forward: Forward) -> list[Finding]:
        found: list[tuple[int, Finding]] = []
        try:
            self.padded.forward(forward)
        except Exception as error:
            fix = fix_for_error(error)
            cause = f"fails on the padded batch with {type(error).__name__}: {error}"
            found.append(self._finding(self.padded.recording.location(), "error", cause, fix))
        else:
            found += self._compare()
        found += map(self._from_event, self.padded.recording.events)
        return [finding for _, finding in sorted(found, key=lambda pair: pair[0])]

    def _finding(
        self, location: Location, kind: Kind, cause: str, fix: str | None = None
    ) -> tuple[int, Finding]:
        module = self._modules[location.module]
        cause += f" ({location.line})" if location.line else ""
        fix = fix or fix_for(module, location, kind)
        return location.time, Finding(location.module, type(module).__name__, kind, cause, fix)

    def _leak(self, module: Location, kind: Kind, cause: str) -> tuple[int, Finding]:
        """At the user's reduction that took padding in, unless the runs had diverged before it."""
        reduction = first_leak(
            self.padded.recording.reductions, self.plain.recording.reductions, self.tolerance
        )
        if reduction is None or reduction.location.time > module.time:
            return self._finding(module, kind, cause)
        is_static = hasattr(self._modules[reduction.location.module], "_static_site")
        fix = fix_for_reduction(reduction.name, is_static)
        return self._finding(reduction.location, kind, f"{cause}, through {reduction.name}", fix)

    def _from_event(self, event: DynamicOp) -> tuple[int, Finding]:
        through = (
            f" through PyG's {event.location.pyg_function}" if event.location.pyg_function else ""
        )
        if event.kind == "shape":
            cause = f"makes a shape that depends on the data, with {event.operator}{through}"
        else:
            cause = f"reads a tensor's value on the host, with {event.operator}{through}"
        return self._finding(event.location, event.kind, cause)

    def _compare(self) -> Iterator[tuple[int, Finding]]:
        ours, theirs = self.padded.outputs, self.plain.outputs
        if self.plain.recording.random:
            self.notes.append(
                f"'{self.plain.recording.random[0] or 'the model'}' makes random choices that "
                f"cannot be turned off, so results were not compared in {self._mode()} mode"
            )
            return
        if not theirs:
            raise ValueError("check_static: the forward pass returned no tensor to compare")
        pairs = list(zip(ours, theirs, strict=False))
        error = (
            max(self.tolerance.error(*pair) for pair in pairs)
            if len(ours) == len(theirs)
            else torch.inf
        )
        if error > 0:
            cause = f"lets padding into real rows in {self._mode()} mode"
            cause += f", so the model's output is off {describe(error)}"
            yield self._leak(self._where_runs_diverge(), "output", cause)
        else:
            yield from self._compare_gradients([real_part(*pair) for pair in pairs])
        buffers = dict(self.plain.model.named_buffers())
        for name, buffer in self.padded.model.named_buffers():
            error = self.tolerance.error(buffer, buffers[name], 1e-3) if name in buffers else 0
            if error > 0:
                module, _, key = name.rpartition(".")
                cause = f"lets padding into its buffer '{key}', which is off {describe(error)}"
                yield self._finding(Location(_LAST, module), "buffer", cause)
                return

    def _mode(self) -> str:
        return "training" if self.padded.model.training else "evaluation"

    def _where_runs_diverge(self) -> Location:
        padding = padding_of(batches_in(self.padded.batch), {})
        slots = {level.mask.shape[0] for level in padding.levels} if padding else set()
        divergence = first_divergence(
            self.padded.recording.calls, self.plain.recording.calls, self.tolerance, slots
        )
        return (
            Location(_LAST, "")
            if divergence is None
            else Location(divergence.time, divergence.module)
        )

    def _compare_gradients(self, outputs: list[Any]) -> Iterator[tuple[int, Finding]]:
        ours, theirs = self.padded.gradients(outputs), self.plain.gradients(self.plain.outputs)
        bad = self.padded.recording.first_bad_gradient
        if bad is not None and self.plain.recording.first_bad_gradient is None:
            cause = f"gives padding a gradient that is not finite, in {bad[1]}"
            yield self._finding(bad[0], "gradient", cause, FOR_GRADIENTS)
            return
        # A gradient that cancels, like that of a bias before a norm, is all rounding.
        scale = 1e-2 * max(map(magnitude, theirs.values()), default=0)
        ended = {call.module: call.ended for call in self.padded.recording.calls}
        wrong = [
            (ended.get(name.rpartition(".")[0], 0) * ("#" not in name), name, error)
            for name in ours.keys() & theirs.keys()
            if (error := self.tolerance.error(ours[name], theirs[name], scale)) > 0
        ]
        if wrong:
            _, name, error = max(wrong)
            what = "an input" if "#" in name else f"'{name}'"
            cause = f"lets padding into the gradient of {what}, which is off {describe(error)}"
            yield self._leak(Location(_LAST, name.rpartition(".")[0]), "gradient", cause)
