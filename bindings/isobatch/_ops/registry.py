"""Joins an operator's kernels, their backward passes and its portable form for PyTorch."""

import copy
import os
import threading
from collections.abc import Callable, Sequence
from importlib import import_module
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from isobatch._compat.dispatch import (
    is_batched_gradient,
    is_exporting,
    is_observed,
    is_transforming,
    plain_apply,
)
from isobatch._compat.dlpack import BRIDGE
from isobatch._native import OpCaller


def _openmp_library() -> str:
    """The library through which PyTorch's threads can be borrowed, or nothing."""
    choice = os.environ.get("ISOBATCH_THREADS") or "torch"
    if choice not in ("torch", "tbb"):
        raise ValueError(f"ISOBATCH_THREADS is {choice!r}, but must be 'torch' or 'tbb'")
    if choice == "tbb" or not torch.backends.openmp.is_available():
        return ""
    return str(next(Path(torch.__file__).with_name("lib").glob("libtorch_cpu.*"), ""))


def _triton_devices() -> list[str]:
    choice = os.environ.get("ISOBATCH_GPU_KERNELS") or "portable"
    if choice not in ("portable", "triton"):
        raise ValueError(f"ISOBATCH_GPU_KERNELS is {choice!r}, but must be 'portable' or 'triton'")
    return ["cuda"] if choice == "triton" else []


def _triton_kernel(name: str) -> Callable[..., Any]:
    """Triton is imported at the first call."""
    return lambda *given: getattr(import_module("isobatch._ops.triton_kernels"), name)(*given)


TRITON_DEVICES = _triton_devices()
KERNELS = OpCaller(BRIDGE, torch.get_num_threads, _openmp_library())
_LIBRARY = torch.library.Library("isobatch", "DEF")
_PLAIN_TYPES = frozenset({Tensor, torch.nn.Parameter, type(None), bool, int, float, str, list})


def runs_natively(x: Tensor) -> bool:
    """False where only PyTorch's own operators will do."""
    return x.is_cpu and not (is_exporting() or is_transforming())


def runs_in_triton(x: Tensor) -> bool:
    """Its sums are atomic, and so have no fixed order."""
    return (
        len(TRITON_DEVICES) > 0
        and x.device.type in TRITON_DEVICES
        and not (
            is_exporting() or is_transforming() or torch.are_deterministic_algorithms_enabled()
        )
    )


def result_of_relu(arguments: Sequence[Any], output: Any) -> Tensor | None:
    """What an operator saves whose last argument says whether it ends in a ReLU."""
    result: Tensor = output[0] if isinstance(output, tuple) else output
    return result if arguments[-1] else None


def _is_unobserved(arguments: Sequence[Any]) -> bool:
    """Whether the dispatcher would only pass the call on, which costs more than a small kernel."""
    return not (
        torch.compiler.is_compiling()
        or not _PLAIN_TYPES.issuperset(map(type, arguments))
        or is_observed()
    )


class Recorded(NamedTuple):
    """A call of a kernel. One that has no operator only changes its arguments in place."""

    operator: "Operator | None"
    kernel: Callable[..., Any]
    arguments: Sequence[Any]
    output: Any


class _Recording(threading.local):
    calls: list[Recorded] | None = None


RECORDING = _Recording()
"""Where this thread notes its calls, while a tape is being made."""


def run_in_place(kernel: Callable[..., None], *arguments: Any) -> None:
    kernel(*arguments)
    if RECORDING.calls is not None:
        RECORDING.calls.append(Recorded(None, kernel, arguments, None))


class Operator:
    """Defines `isobatch::<name>`, and chooses for each call between its kernel and `portable`.

    Tensors come before its other arguments. The first `differentiable` arguments have gradients,
    and only the first result. `shape` and `portable` take the operator's arguments. With
    `in_triton`, `isobatch::triton_<name>` is the same operator with the kernels for a GPU.

    The backward pass takes `grad`, the arguments and `wanted`. Three settings adjust that:
    - `unread(arguments, wanted)` gives the positions of the tensors whose values it does not need.
      They are not kept alive, and may be changed in place.
    - `saves(arguments, output)` gives a result that it does need, or None. That follows `grad`.
    - `gradients` is its portable form, with an entry for each differentiable argument. Without
      one, `portable` is run again and differentiated.
    """

    def __init__(
        self,
        name: str,
        arguments: str,
        *,
        shape: Callable[..., Any],
        portable: Callable[..., Any],
        results: str = "Tensor",
        differentiable: int = 1,
        unread: Callable[[Sequence[Any], Sequence[bool]], Sequence[int]] = lambda *_: (),
        saves: Callable[[Sequence[Any], Any], Tensor | None] | None = None,
        gradients: Callable[..., Sequence[Tensor | None]] | None = None,
        takes_integers: bool = False,
        in_triton: bool = False,
    ) -> None:
        self.portable = portable
        self._takes_integers = takes_integers
        self._tensors = arguments.count("Tensor")
        self.differentiable = differentiable
        self.unread, self.saves, self._portable_gradients = unread, saves, gradients
        self._saved = int(saves is not None)
        self._is_triton = False
        self._triton = copy.copy(self) if in_triton else None
        self._register(name, arguments, results, shape)
        if self._triton is not None:
            self._triton._is_triton, self._triton._triton = True, None
            self._triton._register(name, arguments, results, shape)

    def _register(self, name: str, arguments: str, results: str, shape: Callable[..., Any]) -> None:
        def kernel_of(name: str) -> Any:
            return _triton_kernel(name) if self._is_triton else getattr(KERNELS, name)

        own, saved = f"triton_{name}" if self._is_triton else name, self._saved
        devices = ["CPU", "CUDA"] if self._is_triton else ["CPU"]
        self._kernel = kernel_of(name)
        self.native = _define(own, f"({arguments}) -> {results}", self._kernel, shape, devices)
        _LIBRARY.impl(own, self.portable, "CompositeExplicitAutograd")
        if self.differentiable == 0:
            return
        self.backward_kernel = kernel = kernel_of(f"{name}_backward")
        self.native_backward = _define(
            f"{own}_backward",
            f"(Tensor grad, {'Tensor? saved, ' * saved}{arguments}, bool[] wanted) -> Tensor[]",
            lambda *given: _select(kernel(*given), given[-1]),
            lambda _, *given: [x.new_empty(x.shape) for x in _select(given[saved:], given[-1])],
            devices,
        )
        torch.library.register_autograd(
            self.native, self._backward, setup_context=self._save, lib=_LIBRARY
        )
        methods = {"forward": staticmethod(self._forward), "backward": staticmethod(self._backward)}
        function = type(name.title().replace("_", ""), (torch.autograd.Function,), methods)
        self._apply = plain_apply(function)  # torch.func takes the portable form.

    def _has_kernel_for(self, x: Tensor) -> bool:
        return runs_in_triton(x) if self._is_triton else runs_natively(x)

    def __call__(self, *arguments: Any, **hints: Any) -> Any:
        """`hints` only save the portable form some work."""
        x = arguments[0]
        if not (self._has_kernel_for(x) and (self._takes_integers or x.is_floating_point())):
            other = self.portable if self._triton is None else self._triton
            return other(*arguments, **hints)
        if _is_unobserved(arguments):
            try:
                output = self._directly(arguments)
            except BufferError:
                pass  # The dispatcher resolves such a tensor, or says what is wrong with it.
            else:
                if RECORDING.calls is not None:
                    RECORDING.calls.append(Recorded(self, self._kernel, arguments, output))
                return output
        return self.native(*arguments)

    def _directly(self, arguments: Sequence[Any]) -> Any:
        for value in arguments[: self.differentiable] if torch.is_grad_enabled() else ():
            if value is not None and value.requires_grad:
                return self._apply(*arguments)
        return self._kernel(*arguments)

    def _forward(self, ctx: Any, *arguments: Any) -> Any:
        output = self._kernel(*arguments)
        self._save(ctx, arguments, output)
        return output

    def _save(self, ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        ctx.wanted = wanted = list(ctx.needs_input_grad[: self.differentiable])
        tensors, ctx.others = list(inputs[: self._tensors]), inputs[self._tensors :]
        for position in self.unread(inputs, wanted):
            x = tensors[position]
            tensors[position] = x if x is None else x.new_empty_strided(x.shape, (0,) * x.dim())
        if self.saves is not None:
            tensors.insert(0, self.saves(inputs, output))
        ctx.save_for_backward(*tensors)
        ctx.set_materialize_grads(False)
        if isinstance(output, tuple):
            ctx.mark_non_differentiable(*output[1:])

    def _backward(self, ctx: Any, grad: Tensor | None, *_: Any) -> tuple[Tensor | None, ...]:
        result: list[Tensor | None] = [None] * (self._tensors + len(ctx.others))
        if grad is not None:
            found = iter(self._gradients(grad, [*ctx.saved_tensors, *ctx.others], ctx.wanted))
            result[: self.differentiable] = [next(found) if w else None for w in ctx.wanted]
        return tuple(result)

    def _gradients(self, grad: Tensor, kept: list[Any], wanted: list[bool]) -> Any:
        given = (grad, *kept, wanted)
        if torch.is_grad_enabled() or not self._has_kernel_for(grad) or is_batched_gradient(grad):
            if self._portable_gradients is not None:
                return _select(self._portable_gradients(*given), wanted)
            return self._portable_backward(grad, kept[self._saved :], wanted)
        if _is_unobserved(given):
            try:
                return _select(self.backward_kernel(*given), wanted)
            except BufferError:
                pass
        return self.native_backward(*given)

    def _portable_backward(
        self, grad: Tensor, arguments: list[Any], wanted: Sequence[bool]
    ) -> Sequence[Tensor]:
        create_graph = torch.is_grad_enabled()
        with torch.enable_grad():
            for position in _select(range(len(wanted)), wanted):
                x = arguments[position]
                # A view of its own keeps an argument that depends on another from counting twice.
                arguments[position] = x.view_as(x) if x.requires_grad else torch.zeros_like(x)
                arguments[position].requires_grad_()
            output = self.portable(*arguments)
        return torch.autograd.grad(
            output[0] if isinstance(output, tuple) else output,
            _select(arguments, wanted),
            grad,
            create_graph=create_graph,
            materialize_grads=True,
        )


def _select(values: Sequence[Any], wanted: Sequence[bool]) -> list[Any]:
    return list(compress(values, wanted))


def _define(
    name: str,
    schema: str,
    kernel: Callable[..., Any],
    shape: Callable[..., Any],
    devices: list[str],
) -> Any:
    _LIBRARY.define(name + schema, tags=(torch.Tag.pt2_compliant_tag,))
    for device in devices:
        _LIBRARY.impl(name, kernel, device)
    torch.library.register_fake(f"isobatch::{name}", shape, lib=_LIBRARY)
    return getattr(torch.ops.isobatch, name).default
