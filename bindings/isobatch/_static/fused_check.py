"""Compares each fused module with its unfused self, on what it gets inside the model.

A recorded run cannot do that, since its hooks and modes turn fusion off.
"""

from collections.abc import Iterator
from contextlib import ExitStack, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch.overrides import BaseTorchFunctionMode
from torch_geometric.nn import JumpingKnowledge, MessagePassing

from isobatch._compat.tracing import tree_map_only
from isobatch._masks.padding import current
from isobatch._static.comparison import Forward, Run, irregular_gradients
from isobatch._static.differences import Tolerance, describe, magnitude
from isobatch._static.recording import tensors_in
from isobatch._static.report import Finding, Kind
from isobatch.nn._propagation import FusesMessages


def _has_ties(module: Module) -> bool:
    """Whether rounding may decide which of two equal values it picks."""
    is_picking = isinstance(module, MessagePassing) and module.aggr not in ("add", "sum", "mean")
    return is_picking or isinstance(module, JumpingKnowledge)


def _results(module: Module, given: Any, is_fused: bool) -> tuple[list[Tensor], list[Tensor]]:
    """Its outputs and its gradients, under the same random draws each time."""
    leaves: dict[int, Tensor] = {}

    def own(x: Tensor) -> Tensor:
        if x.is_floating_point() and x.requires_grad and id(x) not in leaves:
            leaves[id(x)] = x.detach().requires_grad_()
            copies[id(x)] = leaves[id(x)].clone()
        return copies.get(id(x), x)

    copies: dict[int, Tensor] = {}
    args, kwargs = tree_map_only(Tensor, own, given)
    padding: Any = current()
    levels = padding.levels
    with torch.random.fork_rng(devices=[]), nullcontext() if is_fused else BaseTorchFunctionMode():
        outputs = tensors_in(module(*args, **kwargs))
    padding.levels = levels
    sources = [*leaves.values(), *(p for p in module.parameters() if p.requires_grad)]
    return outputs, irregular_gradients(outputs, sources)


def _errors(module: Module, given: Any, tolerance: Tolerance) -> Iterator[tuple[Kind, float]]:
    outputs, gradients = _results(module, given, False)
    scale = 1e-2 * max(map(magnitude, gradients), default=0)
    for _ in range(2):  # The second call may come from a tape.
        ours = _results(module, given, True)
        yield from (("output", tolerance.error(*x)) for x in zip(ours[0], outputs, strict=True))
        for pair in zip(ours[1], gradients, strict=True):
            yield "gradient", tolerance.error(*pair, scale)


def fusion_findings(
    run: Run, twin: Module, forward: Forward, tolerance: Tolerance
) -> list[Finding]:
    """`twin` is a copy of the run's model. The innermost module at fault comes first."""
    found: list[Finding] = []

    def check(name: str, _: Module, args: Any, kwargs: Any) -> None:
        module = twin.get_submodule(name)
        for kind, error in _errors(module, (args, kwargs), tolerance):
            if error > 0:
                cause = f"is off {describe(error)} when it is fused, which is a fault of isobatch"
                found.insert(
                    0, Finding(name, type(module).__name__, kind, cause, f"pass skip=[{name!r}]")
                )
                return

    with ExitStack() as stack:
        for name, module in run.model.named_modules():
            can_fuse = hasattr(module, "_static_fusion") or isinstance(module, FusesMessages)
            if can_fuse and not any(map(_has_ties, module.modules())):
                hook = partial(check, name)
                stack.enter_context(module.register_forward_pre_hook(hook, with_kwargs=True))
        run.call(forward)
    return found
