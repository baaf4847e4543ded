"""What PyTorch is doing around an operator's call: exporting, transforming or observing it.

Where PyTorch no longer tells, each answer is the one that leads to the slower, safe route.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad, profiler

from isobatch._compat.private import optional


def _assume_so(*_: object) -> bool:
    return True


def _assert_on_host(condition: Tensor, message: str) -> None:
    if not condition:
        raise RuntimeError(message)


_has_transforms = optional("torch._C:_are_functorch_transforms_active", _assume_so)
_count_dispatch_modes = optional("torch._C:_len_torch_dispatch_stack", _assume_so)
_has_function_mode = optional("torch._C:_is_torch_function_mode_enabled", _assume_so)
_HAS_EXPORT_FLAG = hasattr(torch.compiler, "_is_exporting_flag")
_HAS_DUAL_LEVEL = hasattr(forward_ad, "_current_level")
_HAS_PROFILER_FLAG = hasattr(profiler, "_is_profiler_enabled")

is_batched_gradient: Callable[[Tensor], bool] = optional(
    "torch._C:_functorch.is_legacy_batchedtensor", _assume_so
)
"""Whether it comes from `torch.autograd.grad(..., is_grads_batched=True)`."""

assert_async: Callable[[Tensor, str], None] = optional("torch:_assert_async", _assert_on_host)
"""Raises a RuntimeError if a condition is false, and can be traced."""


def is_exporting() -> bool:
    if torch.jit.is_tracing():  # type: ignore[attr-defined]
        return True
    # Under torch.compile, older versions of the public function are always true.
    return torch.compiler._is_exporting_flag if _HAS_EXPORT_FLAG else torch.compiler.is_exporting()


def is_transforming() -> bool:
    """Whether a transform of `torch.func`, or forward-mode differentiation, is running."""
    return _has_transforms() or not _HAS_DUAL_LEVEL or forward_ad._current_level >= 0


def has_modes() -> bool:
    """Whether a mode, such as a counter of FLOPs, sees PyTorch's functions or operators."""
    return bool(_count_dispatch_modes() or _has_function_mode())


def is_observed() -> bool:
    """Whether a mode or the profiler would see a call that goes through the dispatcher."""
    return has_modes() or not _HAS_PROFILER_FLAG or profiler._is_profiler_enabled


def has_saved_tensor_hooks() -> bool:
    """Whether something, such as activation checkpointing, takes what autograd saves."""
    try:
        with torch.autograd.graph.disable_saved_tensors_hooks("probe"):
            return False
    except RuntimeError:
        return True


def version_of(x: Tensor) -> int:
    """Grows when it is changed in place, unless it was made in inference mode."""
    return 0 if x.is_inference() else x._version


def plain_apply(function: type[torch.autograd.Function]) -> Callable[..., Any]:
    """`function.apply` without its support for `torch.func`, which costs time in every call."""
    base: Any = super(torch.autograd.Function, function)
    apply: Callable[..., Any] = getattr(base, "apply", function.apply)
    return apply
