"""CUDA graphs on the CPU. A capture records operators and undoes them, and a replay runs no Python.

So whatever a real graph would freeze is frozen here too. Streams and events do nothing, and
kernels are not CUDA's, so this says nothing of either.
"""

import sys
from contextlib import ExitStack, contextmanager, nullcontext
from unittest import mock

import torch
from op_support import form
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from isobatch._capture import step

HOST_VALUES = "an operation is not permitted when a stream is capturing"


def _written_by(op, args, kwargs):
    named = dict(zip([x.name for x in op._schema.arguments], args, strict=False)) | kwargs
    names = [x.name for x in op._schema.arguments if x.alias_info and x.alias_info.is_write]
    if "batch_norm" in op.name():
        names += ["running_mean", "running_var"]
    return [x for x in tree_leaves([named.get(name) for name in names]) if torch.is_tensor(x)]


class Graph(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls, self.undo = [], []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        is_upload = op is torch.ops.aten.lift_fresh.default and args[0].dim() > 0
        if is_upload or op in (
            torch.ops.aten._local_scalar_dense.default,
            torch.ops.aten.nonzero.default,
        ):
            raise RuntimeError(HOST_VALUES)
        # A graph holds addresses and strides, and not the tensors, which may be changed.
        given = tree_map_only(torch.Tensor, torch.Tensor.detach, (args, kwargs))
        self.undo += [(x, x.clone()) for x in _written_by(op, *given)]
        result = op(*args, **kwargs)
        if op.namespace != "profiler" and not (op.is_view or torch.Tag.inplace_view in op.tags):
            self.calls.append(
                (op, *given, tree_map_only(torch.Tensor, torch.Tensor.detach, result))
            )
        return result

    def replay(self):
        with torch.inference_mode(), torch.autocast("cpu", enabled=False):
            for op, args, kwargs, held in self.calls:
                for old, new in zip(
                    tree_leaves(held), tree_leaves(op(*args, **kwargs)), strict=True
                ):
                    if torch.is_tensor(old) and old.data_ptr() != new.data_ptr():
                        old.copy_(new)


@contextmanager
def _capturing(graph, **_):
    with torch.random.fork_rng(devices=[]), graph:
        yield
    with torch.inference_mode():
        for x, before in reversed(graph.undo):
            x.copy_(before)


class _Ordering:
    def __getattr__(self, name):
        return lambda *_: None


@contextmanager
def emulated_cuda():
    fakes = {
        "CUDAGraph": Graph,
        "graph": _capturing,
        "Stream": _Ordering,
        "Event": _Ordering,
        "current_stream": lambda *_: _Ordering(),
        "stream": lambda _: nullcontext(),
        "device": lambda _: nullcontext(),
    }
    fake_torch = mock.Mock(wraps=torch, cuda=mock.Mock(**fakes), uint8=torch.uint8)
    with ExitStack() as stack:
        stack.enter_context(form("portable"))
        stack.enter_context(mock.patch("isobatch._capture.cuda.torch", fake_torch))
        stack.enter_context(mock.patch.object(torch.Tensor, "pin_memory", lambda x: x))
        stack.enter_context(mock.patch.object(step, "replays_on", return_value=True))
        for name, module in list(sys.modules.items()):
            if name.startswith("torch.optim.") and "_get_capturable_supported_devices" in vars(
                module
            ):
                devices = mock.patch.object(
                    module, "_get_capturable_supported_devices", return_value=["cpu"]
                )
                stack.enter_context(devices)
        yield
