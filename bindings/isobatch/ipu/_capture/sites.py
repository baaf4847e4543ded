"""Finds the module that an operator belongs to. Hooks would do, but they turn fusion off."""

import inspect

import torch

from isobatch._compat.tracing import newest_autograd_node, running_autograd_node
from isobatch.ipu._trace import CallSite


class CallSites:
    """Names the module that is running, in the forward or the backward pass."""

    def __init__(self, model: torch.nn.Module) -> None:
        self._root = f"the model ({type(model).__name__})"
        self._labels = {
            id(module): f"'{name}' ({type(module).__name__})" if name else self._root
            for name, module in model.named_modules()
        }
        self._by_autograd_node: dict[int, str] = {}

    def of(self, op: str) -> CallSite:
        node = running_autograd_node()
        if node is not None:
            return CallSite(op, self._by_autograd_node.get(node, self._root), True)
        module = self._running_module()
        # An operator's autograd node is made just before the operator is dispatched.
        self._by_autograd_node.setdefault(newest_autograd_node(), module)
        return CallSite(op, module)

    def _running_module(self) -> str:
        frame = inspect.currentframe()
        while frame is not None:
            if frame.f_globals.get("__name__") == torch.nn.Module.__module__:
                label = self._labels.get(id(frame.f_locals.get("self")))
                if label is not None:
                    return label
            frame = frame.f_back
        return self._root
