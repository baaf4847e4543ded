"""The pairs of atoms within a radius, across the faces of periodic cells."""

from typing import Any

import torch
from torch import Tensor

from isobatch._ops.registry import Operator
from isobatch._ops.slots import length_of


def _on_the_cpu(*arguments: Any) -> tuple[Tensor, ...]:
    """How many images a cell needs depends on its values, so no form has static shapes inside."""
    pos, *_ = given = [x.detach() if isinstance(x, Tensor) else x for x in arguments]
    given = given if pos.is_meta else [x.cpu() if isinstance(x, Tensor) else x for x in given]
    return tuple([x.to(pos.device) for x in periodic_pairs.native(*given)])


def _shape(pos: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    pairs = length_of(rest[-1])
    return (
        pos.new_empty(2, pairs, dtype=torch.int64),
        pos.new_empty(pairs, 3, dtype=torch.int32),
        pos.new_empty(pairs, dtype=torch.bool),
    )


periodic_pairs = Operator(
    "periodic_pairs",
    "Tensor pos, Tensor? batch, Tensor? mask, Tensor cell, Tensor pbc, float r, SymInt? slots",
    results="(Tensor, Tensor, Tensor)",
    shape=_shape,
    portable=_on_the_cpu,
    differentiable=0,
)
