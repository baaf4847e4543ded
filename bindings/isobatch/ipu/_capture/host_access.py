"""Catches the methods and kernels that reach a tensor's memory without an operator."""

from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from isobatch._compat.tracing import OpOverload, without_modes
from isobatch.ipu._capture.extensions import KERNELS, PACKAGES
from isobatch.ipu._capture.recorder import Recorder

_READS = (Tensor.tolist, Tensor.numpy, Tensor.__array__)
_PACKET = type(torch.ops.aten.add)
_SET_DATA = Tensor.data.__set__  # type: ignore[attr-defined]


class HostAccess(TorchFunctionMode):
    """Lets the recorder decide on `tolist`, `numpy`, assignments to `data` and foreign kernels."""

    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func == _SET_DATA:
            self._recorder.locate("an assignment to Tensor.data")
            self._recorder.refuse("cannot be lowered. Use copy_ under torch.no_grad()")
        if isinstance(func, OpOverload | _PACKET) and str(func).partition(".")[0] in PACKAGES:
            return self._kernel(".".join(str(func).split(".")[:2]), args, kwargs or {})
        if func not in _READS:
            return func(*args, **(kwargs or {}))
        self._recorder.locate(f"Tensor.{func.__name__}")
        with without_modes():
            return func(self._recorder.read_now(args[0]), *args[1:], **(kwargs or {}))

    def _kernel(self, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        result = KERNELS[name](*args, **kwargs) if name in KERNELS else NotImplemented
        if result is NotImplemented:
            self._recorder.locate(name)
            reason = (
                " with these arguments" if name in KERNELS else ": the device has no such kernel"
            )
            self._recorder.refuse(f"cannot be lowered{reason}")
        return result
