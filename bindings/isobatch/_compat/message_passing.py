"""What a layer of PyG does between `propagate` and its result, found out by running probes."""

import functools
import inspect
from collections.abc import Callable
from itertools import permutations
from typing import Any, NamedTuple

import torch
from torch_geometric.nn import MessagePassing

from isobatch._compat.modules import may_have_hooks, registry_of
from isobatch._compat.rebind import resolve
from isobatch._compat.references import references_of


def _hook_registry(step: str) -> str | None:
    register = getattr(MessagePassing, f"register_{step}_hook", None)
    # Constructing `MessagePassing` itself would make PyG generate a `propagate` for that class.
    probe = type("Probe", (MessagePassing,), {"propagate": lambda self: None})
    return register and registry_of(probe(), lambda layer: register(layer, print))


_HOOKS = tuple(
    _hook_registry(f"{step}_{time}")
    for step in ("aggregate", "edge_update", "message", "propagate")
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
    """A `message` that is `x_j` or `relu(x_j + addend)`, perhaps times a column of weights."""

    weight: str | None
    """The name of the argument that holds the weights."""
    weight_is_optional: bool = False
    addend: str | None = None


_RELUS = (torch.relu, torch.nn.functional.relu)


class _Term:
    """Stands for a tensor, and spells out the few operations that a plain message may use."""

    def __init__(self, text: str) -> None:
        self.text = text

    def view(self, *shape: int) -> "_Term":
        return _Term(f"{self.text}{shape}")

    reshape = view

    def relu(self) -> "_Term":
        return _Term(f"relu({self.text})")

    def __add__(self, other: "_Term") -> "_Term":
        return _Term(f"({'+'.join(sorted([self.text, other.text]))})")

    def __mul__(self, other: "_Term") -> "_Term":
        return _Term("*".join(sorted([self.text, other.text])))

    def __bool__(self) -> bool:
        raise TypeError("a plain message does not branch on its arguments")

    @classmethod
    def __torch_function__(cls, function: Any, _: Any, args: Any, kwargs: Any = None) -> Any:
        is_relu = function in _RELUS and not (kwargs or {}).get("inplace")
        return args[0].relu() if is_relu else NotImplemented


def _is_closed(method: Any) -> bool:
    """Whether it names nothing but a ReLU. With another global, it could change its mind."""
    return inspect.isfunction(method) and all(
        any(value is relu for _, value in resolve(method, reference) for relu in _RELUS)
        for reference in references_of(method.__code__)
    )


def _spelled(method: Callable[..., Any], *arguments: _Term, **named: _Term | None) -> str | None:
    """Runs a layer's method on stand-ins, without the layer."""
    try:
        return str(method(None, *arguments, **named).text)
    except Exception:
        return None


def _as_plain(
    message: Callable[..., Any], weight: str | None, addend: str | None
) -> PlainMessage | None:
    given = {"x_j": _Term("j"), **({addend: _Term("e")} if addend else {})}
    body = "relu((e+j))" if addend else "j"
    if weight is None:
        return PlainMessage(None, False, addend) if _spelled(message, **given) == body else None
    if _spelled(message, **given, **{weight: _Term("w")}) != f"{body}*w(-1, 1)":
        return None
    return PlainMessage(weight, _spelled(message, **given, **{weight: None}) == body, addend)


@functools.cache
def plain_message(message: Callable[..., Any]) -> PlainMessage | None:
    """What a layer's `message` computes, or None if it does anything else."""
    if not _is_closed(message):
        return None
    names = [name for name in list(inspect.signature(message).parameters)[1:] if name != "x_j"]
    is_collected = any(x.endswith(("_i", "_j")) or x in MessagePassing.special_args for x in names)
    if len(names) > 2 or is_collected:
        return None
    roles = permutations([*names, None, None][:2])
    return next(filter(None, (_as_plain(message, *pair) for pair in roles)), None)


def is_plain_update(update: Callable[..., Any]) -> bool:
    """Whether a layer's `update` returns its one argument."""
    if not _is_closed(update) or len(inspect.signature(update).parameters) != 2:
        return False
    return _spelled(update, _Term("out")) == "out"
