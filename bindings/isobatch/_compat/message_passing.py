"""What a layer of PyG does between `propagate` and its result, found out by running probes."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

from torch_geometric.nn import MessagePassing

from isobatch._compat.modules import may_have_hooks, registry_of
from isobatch._compat.references import references_of


def _hook_registry(step: str) -> str | None:
    register = getattr(MessagePassing, f"register_{step}_hook", None)
    # Constructing `MessagePassing` itself would make PyG generate a `propagate` for that class.
    probe = type("Probe", (MessagePassing,), {"propagate": lambda self: None})
    return register and registry_of(probe(), lambda layer: register(layer, print))


_HOOKS = tuple(
    _hook_registry(f"{step}_{time}")
    for step in ("aggregate", "message", "propagate")
    for time in ("forward_pre", "forward")
)


def may_have_message_hooks(layer: MessagePassing) -> bool:
    return may_have_hooks(layer, _HOOKS)


def aggregate_pre_hooks(layer: MessagePassing) -> list[Any]:
    return [] if _HOOKS[0] is None else list(getattr(layer, _HOOKS[0]).values())


def copy_attention_weights(source: Any, layer: MessagePassing) -> None:
    """Those that `RGATConv.message` leaves for `forward` to return."""
    layer._alpha = source._alpha


def is_pygs_propagate(propagate: Callable[..., Any]) -> bool:
    """PyG generates a module for each class's `propagate`, unless the class has its own."""
    module = propagate.__module__
    return module.endswith("_propagate") or module == MessagePassing.__module__


class PlainMessage(NamedTuple):
    """A `message` that is `x_j`, or `x_j` times a column of weights."""

    weight: str | None
    """The name of the argument that holds the weights."""
    weight_is_optional: bool = False


class _Term:
    """Stands for a tensor, and spells out the few operations that a plain message may use."""

    def __init__(self, text: str) -> None:
        self.text = text

    def view(self, *shape: int) -> "_Term":
        return _Term(f"{self.text}{shape}")

    reshape = view

    def __mul__(self, other: "_Term") -> "_Term":
        return _Term("*".join(sorted([self.text, other.text])))

    def __bool__(self) -> bool:
        raise TypeError("a plain message does not branch on its arguments")


def _spelled(message: Callable[..., Any], **arguments: _Term | None) -> str | None:
    try:
        return str(message(None, x_j=_Term("x_j"), **arguments).text)
    except Exception:
        return None


@functools.cache
def plain_message(message: Callable[..., Any]) -> PlainMessage | None:
    """Runs a layer's `message` on stand-ins, without the layer. None if it does anything else."""
    if not inspect.isfunction(message) or references_of(message.__code__):
        return None  # With a global, it could do something else the next time.
    names = [name for name in list(inspect.signature(message).parameters)[1:] if name != "x_j"]
    if not names:
        return PlainMessage(None) if _spelled(message) == "x_j" else None
    weight = names[0]
    is_collected = weight.endswith(("_i", "_j")) or weight in MessagePassing.special_args
    if (
        len(names) > 1
        or is_collected
        or _spelled(message, **{weight: _Term("w")}) != "w(-1, 1)*x_j"
    ):
        return None
    return PlainMessage(weight, _spelled(message, **{weight: None}) == "x_j")
