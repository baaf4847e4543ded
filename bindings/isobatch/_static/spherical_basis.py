"""Lets a static DimeNet be pickled, though PyG's holds functions that SymPy generated."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor
from torch.nn import Module
from torch_geometric.nn.models.dimenet import SphericalBasisLayer


@functools.cache
def _layer(num_spherical: int, num_radial: int) -> Module:
    layer: Module = SphericalBasisLayer(num_spherical, num_radial)
    return layer


def basis_functions(name: str, num_spherical: int, num_radial: int) -> list[Callable[..., Tensor]]:
    """Generates a list of functions again. Pickles refer to this."""
    return list(getattr(_layer(num_spherical, num_radial), name))


class _Recipe(NamedTuple):
    """Is unpickled as the functions that it describes."""

    name: str
    num_spherical: int
    num_radial: int

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return basis_functions, tuple(self)


def prepare_for_pickle(clone: Module) -> Module:
    """Puts recipes in place of the functions, so the model is then good for nothing else."""
    if type(clone) is SphericalBasisLayer:
        state = vars(clone)
        for name in ("bessel_funcs", "sph_funcs"):
            state[name] = _Recipe(name, state["num_spherical"], state["num_radial"])
    for child in clone.children():
        if not hasattr(child, "_static_levels"):  # That one prepares a clone of its own.
            prepare_for_pickle(child)
    return clone
