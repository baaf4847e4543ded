"""Runs several steps of a model as one operator, where nothing could tell the difference.

A class with a fused form holds it beside the `forward` that it stands for, as `_static_fusion`.
The form takes the module, whether to end in a ReLU, and the arguments of `forward`. If it cannot
do what `forward` would, it returns None before it has done anything. torch.compile traces it all.
"""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from torch_geometric import nn as pyg

from isobatch._compat.dispatch import has_modes, is_observed
from isobatch._compat.modules import (
    TrimToLayer,
    children_of,
    may_have_global_hooks,
    only_runs_forward,
)
from isobatch._masks.padding import current
from isobatch._ops import linear as ops
from isobatch._ops import registry
from isobatch.nn import aggr
from isobatch.nn._replay import replayed

Form = Callable[..., Tensor | None]

LINEARS = (torch.nn.Linear, pyg.Linear)
_TRANSPARENT = (
    *LINEARS,
    torch.nn.Dropout,
    torch.nn.Identity,
    torch.nn.ModuleList,
    torch.nn.ReLU,
    TrimToLayer,
)
_PLAIN_TYPES = (Tensor, torch.nn.Parameter)
# With fewer rows, PyTorch's call is cheaper. Larger weights need its blocking for the caches.
_LEAST_ROWS, _MOST_WEIGHTS = 128, 512 * 512


def is_unwatched(x: Any) -> bool:
    """Whether `x` is an ordinary CPU tensor, and no hook, mode or tracer would miss a step."""
    return (
        type(x) in _PLAIN_TYPES
        and x.layout == torch.strided
        and not x.is_nested
        and registry.runs_natively(x)
        and not torch.is_autocast_enabled("cpu")
        and (torch.compiler.is_compiling() or not has_modes())
        and not may_have_global_hooks()
    )


def can_fuse(x: Any) -> bool:
    return is_unwatched(x) and x.dim() == 2 and x.dtype in (torch.float32, torch.float64)


def is_like(other: Any, x: Tensor) -> bool:
    """Whether it too is a matrix that can be fused, given that `x` is."""
    return (
        type(other) in _PLAIN_TYPES
        and other.is_cpu
        and other.dtype == x.dtype
        and other.layout == torch.strided
        and other.dim() == 2
    )


def _form_of(module: Any) -> Form | None:
    cls = type(module)
    pair = getattr(cls, "_static_fusion", None)
    return pair[1] if pair and pair[0] is cls.forward and only_runs_forward(module) else None


def _is_transparent(module: Any) -> bool:
    is_known = type(module) in _TRANSPARENT or type(module).__module__ == aggr.__name__
    return only_runs_forward(module) if is_known else _form_of(module) is not None


def attempt(form: Form, module: Any, relu: bool, *args: Any, **kwargs: Any) -> Tensor | None:
    """Calls the form, or on a fixed-size batch repeats what it did before."""
    if torch.compiler.is_compiling() or not args or not children_of(module):
        return form(module, relu, *args, **kwargs)
    x = args[0][0] if type(args[0]) is tuple and args[0] else args[0]
    padding, run = current(), partial(form, module, relu, *args, **kwargs)
    if padding is None or registry.RECORDING.calls is not None or not can_fuse(x) or is_observed():
        return run()
    return replayed(module, _is_transparent, run, (relu, args, *kwargs.items()), padding)


def fused(module: Any, relu: bool, *args: Any, **kwargs: Any) -> Tensor | None:
    """What the module's fused form gives, if it has one."""
    form = _form_of(module)
    return None if form is None else attempt(form, module, relu, *args, **kwargs)


def with_fused_form(cls: Any, form: Form) -> type:
    """A base to put before `cls`, whose `forward` tries the form first."""

    @wraps(cls.forward)
    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        out = attempt(form, self, False, *args, **kwargs)
        return cls.forward(self, *args, **kwargs) if out is None else out

    return type("Fusing", (), {"forward": forward, "_static_fusion": (forward, form)})


def is_linear(module: Any) -> bool:
    """Whether its weight and its bias tell all that it does."""
    if type(module) in LINEARS:
        return only_runs_forward(module)
    return _form_of(module) is fused_linear


def _pays(x: Tensor, weight: Any) -> bool:
    return (
        x.shape[0] >= _LEAST_ROWS
        and is_like(weight, x)
        and weight.shape[1] == x.shape[1]
        and weight.numel() <= _MOST_WEIGHTS
    )


def linear(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    relu: bool = False,
    root: Tensor | None = None,
    root_weight: Tensor | None = None,
) -> Tensor:
    """For rows that can be fused. PyTorch takes the sizes at which it is faster, and any misfit."""
    pays = _pays(x, weight) and (root is None or _pays(root, root_weight))
    is_plain = bias is None or (type(bias) in _PLAIN_TYPES and bias.shape == weight.shape[:1])
    run = ops.linear if pays and is_plain else ops.unfused_linear
    return run(x, weight, bias, root, root_weight, relu)


def fused_linear(module: Any, relu: bool, x: Any = None, **others: Any) -> Tensor | None:
    return linear(x, module.weight, module.bias, relu) if can_fuse(x) and not others else None


def call(module: Any, x: Tensor) -> Tensor:
    """`module(x)`, for rows that can be fused."""
    return linear(x, module.weight, module.bias) if is_linear(module) else module(x)


def _is_relu(step: Any) -> bool:
    if type(step) is torch.nn.ReLU:
        return only_runs_forward(step)
    return step is torch.relu or step is functional.relu


def _does_nothing(step: Any) -> bool:
    if type(step) is torch.nn.Dropout:
        return (step.p == 0 or not step.training) and only_runs_forward(step)
    return type(step) is torch.nn.Identity and only_runs_forward(step)


class Step(NamedTuple):
    """A module or a function, and its arguments after the first."""

    run: Any
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] | None = None


def run_steps(steps: list[Step], relu: bool, x: Any) -> Tensor:
    """Passes `x` from step to step. One with a fused form takes over a ReLU that follows it."""
    steps = [step for step in steps if not _does_nothing(step.run)]
    steps += [Step(torch.relu)] if relu else []
    position = 0
    while position < len(steps):
        run, args, kwargs = steps[position]
        takes_relu = position + 1 < len(steps) and _is_relu(steps[position + 1].run)
        out = fused(run, takes_relu, x, *args, **(kwargs or {}))
        position += 2 if takes_relu and out is not None else 1
        x = run(x, *args, **(kwargs or {})) if out is None else out
    return x
