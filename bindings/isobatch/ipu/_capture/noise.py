"""Random operators.

The host draws in the model's order and layout, so a seed gives the CPU's numbers.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from isobatch._compat.tracing import OpOverload, tree_map_only
from isobatch.ipu._trace import Value

# These read nothing of a tensor but its layout.
_IN_PLACE = {"bernoulli_", "exponential_", "geometric_", "normal_", "random_", "uniform_"}
_FACTORIES = {"rand", "rand_like", "randint", "randint_like", "randn", "randn_like", "randperm"}


def is_noise(op: OpOverload, args: Any) -> bool:
    is_named = (
        op.overloadpacket.__name__ in _IN_PLACE | _FACTORIES or op is torch.ops.aten.bernoulli.p
    )
    return is_named and not any(isinstance(x, Tensor) for x in args[1:])


def draw(op: OpOverload, layouts: Any, kwargs: dict[str, Any], _: Mapping[str, Tensor]) -> Any:
    return op(*tree_map_only(Value, _empty_like, layouts), **kwargs)


def _empty_like(value: Value) -> Tensor:
    return torch.empty_strided(value.shape, value.strides, dtype=value.dtype, device="cpu")


class DrawNumbers:
    """Numbers the draws by the global generator's state.

    Activation checkpointing winds the generator back, and must then get the same numbers again.
    """

    def __init__(self) -> None:
        self._numbers = {_state(): 0}

    def next(self) -> int | None:
        """None if the model has seeded the generator. It advances the generator."""
        number = self._numbers.get(_state())
        if number is not None:
            torch.rand(1, device="cpu")
            self._numbers[_state()] = number + 1
        return number


def _state() -> bytes:
    return torch.get_rng_state().numpy().tobytes()
