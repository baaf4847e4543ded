"""Catches the methods that reach a tensor's memory without an operator."""

from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode

from isobatch._compat.tracing import without_modes
from isobatch.ipu._capture.recorder import Recorder

_READS = (Tensor.tolist, Tensor.numpy, Tensor.__array__)
_SET_DATA = Tensor.data.__set__  # type: ignore[attr-defined]


class HostAccess(TorchFunctionMode):
    """Lets the recorder decide on `tolist`, `numpy` and assignments to `data`."""

    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func == _SET_DATA:
            self._recorder.locate("an assignment to Tensor.data")
            self._recorder.refuse("cannot be lowered. Use copy_ under torch.no_grad()")
        if func not in _READS:
            return func(*args, **(kwargs or {}))
        self._recorder.locate(f"Tensor.{func.__name__}")
        with without_modes():
            return func(self._recorder.read_now(args[0]), *args[1:], **(kwargs or {}))
