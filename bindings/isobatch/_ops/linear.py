"""A dense layer with its bias and its ReLU."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor
from torch.nn import functional

from isobatch._ops.registry import Operator, result_of_relu
from isobatch._ops.segments import widened


def unfused_linear(
    x: Tensor, weight: Tensor, bias: Tensor | None, root: Any, root_weight: Any, relu: bool
) -> Tensor:
    out = functional.linear(x, weight, bias)
    out = out if root is None else out + functional.linear(root, root_weight)
    return out.relu() if relu else out


def _linear(x: Tensor, *given: Any) -> Tensor:
    wide: list[Any] = [widened(v) if isinstance(v, Tensor) else v for v in (x, *given)]
    return unfused_linear(*wide).to(x.dtype)


def _gradients(grad: Tensor, result: Tensor | None, *given: Any) -> list[Tensor | None]:
    x, weight, _, root, root_weight, _, wanted = given
    grad = grad if result is None else grad.masked_fill(result <= 0, 0)
    return [
        grad @ weight if wanted[0] else None,
        grad.mT @ x if wanted[1] else None,
        grad.sum(0) if wanted[2] else None,
        grad @ root_weight if wanted[3] else None,
        grad.mT @ root if wanted[4] else None,
    ]


def _unread(_: Sequence[Any], wanted: Sequence[bool]) -> list[int]:
    """Each factor is read only for the other's gradient."""
    return [own for own, other in ((0, 1), (1, 0), (3, 4), (4, 3)) if not wanted[other]]


# `root` and `root_weight` are a second product, as that of a node's own row in GraphSAGE.
linear = Operator(
    "linear",
    "Tensor x, Tensor weight, Tensor? bias, Tensor? root, Tensor? root_weight, bool relu",
    shape=lambda x, weight, *_: x.new_empty(x.shape[0], weight.shape[0]),
    portable=_linear,
    differentiable=5,
    unread=_unread,
    saves=result_of_relu,
    gradients=_gradients,
)
