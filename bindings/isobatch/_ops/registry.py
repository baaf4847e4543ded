"""Joins a native kernel, its backward pass and its portable form into one PyTorch operator."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from isobatch._compat.dispatch import is_batched_gradient, is_observed, is_transforming, plain_apply
from isobatch._compat.dispatch import is_exporting as is_exporting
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


KERNELS = OpCaller(BRIDGE, torch.get_num_threads, _openmp_library())
_LIBRARY = torch.library.Library("isobatch", "DEF")
_PLAIN_TYPES = frozenset({Tensor, torch.nn.Parameter, type(None), bool, int, float, str, list})


def runs_natively(x: Tensor) -> bool:
    """False where only PyTorch's own operators will do."""
    return x.is_cpu and not (is_exporting() or is_transforming())


def _is_unobserved(arguments: Sequence[Any]) -> bool:
    """Whether the dispatcher would only pass the call on, which costs more than a small kernel."""
    return not (
        torch.compiler.is_compiling()
        or not _PLAIN_TYPES.issuperset(map(type, arguments))
        or is_observed()
    )


class Operator:
    """Defines `isobatch::<name>`, and chooses for each call between its kernel and `portable`.

    Tensors come before its other arguments. The first `differentiable` arguments have gradients,
    and only the first result. `shape` and `portable` take the operator's arguments.
    `reads_first(arguments, wanted)` says whether the backward pass needs the first argument's
    values: if not, they are not kept alive, and may be changed in place.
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
        reads_first: Callable[[Sequence[Any], Sequence[bool]], bool] | None = None,
        takes_integers: bool = False,
    ) -> None:
        self.portable = portable
        self._takes_integers = takes_integers
        self._tensors = arguments.count("Tensor")
        self._differentiable = differentiable
        self._reads_first = reads_first
        self._kernel = getattr(KERNELS, name)
        self.native = _define(name, f"({arguments}) -> {results}", self._kernel, shape)
        _LIBRARY.impl(name, portable, "CompositeExplicitAutograd")
        if differentiable == 0:
            return
        kernel = getattr(KERNELS, f"{name}_backward")
        self._backward_kernel = lambda *given: _select(kernel(*given), given[-1])
        self.native_backward = _define(
            f"{name}_backward",
            f"(Tensor grad, {arguments}, bool[] wanted) -> Tensor[]",
            self._backward_kernel,
            lambda _, *given: [x.new_empty(x.shape) for x in _select(given, given[-1])],
        )
        torch.library.register_autograd(
            self.native, self._backward, setup_context=self._save, lib=_LIBRARY
        )
        methods = {"forward": staticmethod(self._forward), "backward": staticmethod(self._backward)}
        function = type(name.title().replace("_", ""), (torch.autograd.Function,), methods)
        self._record = plain_apply(function)  # torch.func takes the portable form.

    def __call__(self, *arguments: Any) -> Any:
        x = arguments[0]
        if not (runs_natively(x) and (self._takes_integers or x.is_floating_point())):
            return self.portable(*arguments)
        if _is_unobserved(arguments):
            try:
                for value in arguments[: self._differentiable] if torch.is_grad_enabled() else ():
                    if value is not None and value.requires_grad:
                        return self._record(*arguments)
                return self._kernel(*arguments)
            except BufferError:
                pass  # The dispatcher resolves such a tensor, or says what is wrong with it.
        return self.native(*arguments)

    def _forward(self, ctx: Any, *arguments: Any) -> Any:
        output = self._kernel(*arguments)
        self._save(ctx, arguments, output)
        return output

    def _save(self, ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        ctx.wanted = wanted = list(ctx.needs_input_grad[: self._differentiable])
        count = self._tensors
        tensors, ctx.others = inputs[:count], inputs[count:]
        if self._reads_first is not None and not self._reads_first(inputs, wanted):
            x = inputs[0]
            tensors = (x.new_empty_strided(x.shape, (0,) * x.dim()), *tensors[1:])
        ctx.save_for_backward(*tensors)
        ctx.set_materialize_grads(False)
        if isinstance(output, tuple):
            ctx.mark_non_differentiable(*output[1:])

    def _backward(self, ctx: Any, grad: Tensor | None, *_: Any) -> tuple[Tensor | None, ...]:
        arguments = [*ctx.saved_tensors, *ctx.others]
        result: list[Tensor | None] = [None] * len(arguments)
        if grad is not None:
            found = iter(self._gradients(grad, arguments, ctx.wanted))
            result[: self._differentiable] = [next(found) if w else None for w in ctx.wanted]
        return tuple(result)

    def _gradients(self, grad: Tensor, arguments: list[Any], wanted: list[bool]) -> Any:
        if torch.is_grad_enabled() or not runs_natively(grad) or is_batched_gradient(grad):
            return self._portable_backward(grad, arguments, wanted)
        given = (grad, *arguments, wanted)
        if _is_unobserved(given):
            try:
                return self._backward_kernel(*given)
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
    return [value for value, keep in zip(values, wanted, strict=False) if keep]


def _define(name: str, schema: str, kernel: Callable[..., Any], shape: Callable[..., Any]) -> Any:
    _LIBRARY.define(name + schema, tags=(torch.Tag.pt2_compliant_tag,))
    _LIBRARY.impl(name, kernel, "CPU")
    torch.library.register_fake(f"isobatch::{name}", shape, lib=_LIBRARY)
    return getattr(torch.ops.isobatch, name).default
