"""Which of a model's values is the loss."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from torch import Tensor

from isobatch.ipu._errors import Error

_CAPTURE = threading.local()


def identity_loss(x: Tensor, reduction: str) -> Tensor:
    """Marks `x` as the loss, and returns it after the `reduction`: "sum", "mean" or "none".

    With "none", training minimises the sum. Off the device it only reduces.
    """
    if reduction not in ("sum", "mean", "none"):
        raise ValueError(f"reduction must be 'sum', 'mean' or 'none', not {reduction!r}")
    loss = x if reduction == "none" else x.sum() if reduction == "sum" else x.mean()
    getattr(_CAPTURE, "marked", []).append(loss)
    return loss


@contextmanager
def marked_losses() -> Iterator[list[Tensor]]:
    marked: list[Tensor] = []
    _CAPTURE.marked = marked
    try:
        yield marked
    finally:
        del _CAPTURE.marked


def find_loss(marked: list[Tensor], outputs: Mapping[str, Any]) -> Tensor:
    """The marked tensor, or else the returned scalar, that is not a term of another."""
    named = {f"identity_loss number {i + 1}": loss for i, loss in enumerate(marked)} or {
        path: x for path, x in outputs.items() if isinstance(x, Tensor) and x.dim() == 0
    }
    distinct = {id(x): (name, x) for name, x in named.items() if x.requires_grad}.values()
    terms = _nodes_before([x.grad_fn for _, x in distinct])
    final = {name: x for name, x in distinct if x.grad_fn not in terms}
    # A parameter that is returned beside a computed value is only reported.
    final = {name: x for name, x in final.items() if x.grad_fn is not None} or final
    if not final:
        raise Error(
            "the model has no loss that depends on a parameter. Its forward must return the loss "
            "as a scalar, or mark it with identity_loss. Is the model in training mode?"
        )
    if len(final) > 1:
        raise Error(
            f"the model has several losses: {', '.join(final)}. Mark the one to minimise, or "
            "their sum, with identity_loss"
        )
    ((name, loss),) = final.items()
    for other, x in () if marked else distinct:
        # A root or a multiple of the loss may be either a figure to report or the real objective.
        if x is not loss and x.grad_fn is not None and not _reaches_a_leaf(loss.grad_fn, x.grad_fn):
            raise Error(
                f"{name} is computed from {other} alone, so either may be the loss. Mark the one "
                "to minimise with identity_loss, or detach the other"
            )
    return loss


def _reaches_a_leaf(start: Any, avoiding: Any) -> bool:
    return any(hasattr(node, "variable") for node in _nodes_before([start], avoiding))


def _nodes_before(nodes: list[Any], avoiding: Any = None) -> set[Any]:
    found: set[Any] = set()
    pending = [node for node in nodes if node is not None]
    while pending:
        for node, _ in pending.pop().next_functions:
            if node is not None and node is not avoiding and node not in found:
                found.add(node)
                pending.append(node)
    return found
