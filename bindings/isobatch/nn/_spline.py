"""Convolution with B-spline kernels (Fey et al., SplineCNN, 2018)."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.parameter import Parameter, UninitializedParameter
from torch_geometric.nn import Linear, MessagePassing

from isobatch._base import checks
from isobatch._compat.modules import StateDictEvents
from isobatch._ops import spline as ops
from isobatch.nn import _propagation, _rows


def _check_degree(op: str, degree: int) -> None:
    if degree not in (1, 2, 3):
        raise ValueError(f"{op}: degree must be 1, 2 or 3, not {degree!r}")


def _check_floating(op: str, name: str, x: Tensor) -> None:
    if not x.is_floating_point():
        raise ValueError(f"{op}: {name} must be floating-point, not {x.dtype}")


def spline_basis(
    pseudo: Tensor, kernel_size: Tensor, is_open_spline: Tensor, degree: int = 1
) -> tuple[Tensor, Tensor]:
    """The B-splines that are not zero at each edge's coordinates, and their control points.

    Both results are [edges, (degree + 1) ** coordinates]. An open spline clamps its coordinate to
    [0, 1], and a closed one has the period 1.

    Args:
        pseudo: The edges' coordinates, as [edges, coordinates].
        kernel_size: The control points along each coordinate.
        is_open_spline: For each coordinate, whether its spline is open.
        degree: 1, 2 or 3.
    """
    _check_degree("spline_basis", degree)
    _check_floating("spline_basis", "pseudo", pseudo)
    pseudo = pseudo[:, None] if pseudo.dim() == 1 else pseudo
    basis, weight_index = ops.spline_basis(pseudo, kernel_size, is_open_spline, degree)
    return basis, weight_index


def spline_weighting(x: Tensor, weight: Tensor, basis: Tensor, weight_index: Tensor) -> Tensor:
    """Row e is `x[e]` times the sum over s of `basis[e, s] * weight[weight_index[e, s]]`.

    Args:
        x: A row of features for each edge.
        weight: A matrix for each control point, as [points, in, out].
        basis: The first result of `spline_basis`.
        weight_index: Its second.
    """
    _check_floating("spline_weighting", "x", x)
    result: Tensor = ops.spline_weighting(_rows.promoted(x, weight), weight, basis, weight_index)
    return result


def _per_coordinate(name: str, value: Any, dim: int) -> list[Any]:
    """As in PyG, a short list is continued with its last entry."""
    values = value.tolist() if hasattr(value, "tolist") else value
    values = list(values) if isinstance(values, Sequence) else [values]
    if not 1 <= len(values) <= dim:
        raise ValueError(f"SplineConv: {name} has {len(values)} entries, but dim is {dim}")
    return values + values[-1:] * (dim - len(values))


class SplineConv(StateDictEvents, MessagePassing):
    """PyG's `SplineConv`. With a sum or a mean, it stores no message for each edge.

    `edge_attr` holds each edge's `dim` pseudo-coordinates, in [0, 1].
    """

    def __init__(
        self,
        in_channels: int | tuple[int, int],
        out_channels: int,
        dim: int,
        kernel_size: int | list[int],
        is_open_spline: bool | list[bool] = True,
        degree: int = 1,
        aggr: Any = "mean",
        root_weight: bool = True,
        bias: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(aggr=aggr, **kwargs)
        _check_degree("SplineConv", degree)
        self.in_channels, self.out_channels = in_channels, out_channels
        self.dim = checks.count("SplineConv: dim", dim, 1)
        self.degree, self.root_weight = degree, root_weight

        sizes = _per_coordinate("kernel_size", kernel_size, dim)
        opens = _per_coordinate("is_open_spline", is_open_spline, dim)
        for size, is_open in zip(sizes, opens, strict=True):
            kind = f"an open spline of degree {degree}" if is_open else "a closed spline"
            checks.count(
                f"SplineConv: the kernel_size of {kind}", size, degree + 1 if is_open else 1
            )
        self.K = math.prod(sizes)
        self.register_buffer("kernel_size", torch.tensor(sizes, dtype=torch.int64))
        self.register_buffer("is_open_spline", torch.tensor(opens, dtype=torch.uint8))

        widths = (in_channels, in_channels) if isinstance(in_channels, int) else in_channels
        shape = (self.K, widths[0], out_channels)
        self.weight = Parameter(torch.empty(shape)) if widths[0] > 0 else UninitializedParameter()
        if root_weight:
            self.lin = Linear(widths[1], out_channels, bias=False, weight_initializer="uniform")
        self.register_parameter("bias", Parameter(torch.empty(out_channels)) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        if not isinstance(self.weight, UninitializedParameter):
            self._draw_weight()
        if self.root_weight:
            self.lin.reset_parameters()
        if self.bias is not None:
            torch.nn.init.zeros_(self.bias)

    def forward(
        self,
        x: Tensor | tuple[Tensor, Tensor | None],
        edge_index: Any,
        edge_attr: Tensor | None = None,
        size: tuple[int, int] | None = None,
    ) -> Tensor:
        sources, targets = (x, x) if isinstance(x, Tensor) else x
        if isinstance(self.weight, UninitializedParameter):
            self.weight.materialize((self.K, sources.shape[-1], self.out_channels))
            self._draw_weight()
        reduce = _propagation.fusable_reduction(self, edge_index, x)
        is_plain = type(self).message is SplineConv.message and sources.dim() == 2
        out: Tensor
        if reduce in ("sum", "mean") and is_plain:
            sources, count = _propagation.sources_and_count(
                self, edge_index, size, (sources, targets)
            )
            _check_floating("SplineConv", "x", sources)
            ends = _rows.ends_of("SplineConv", edge_index, self.flow)
            sources = _rows.promoted(sources, self.weight)
            out = ops.spline_conv(
                sources, self.weight, *self._basis(edge_attr), *ends, count, reduce
            )
        else:
            out = self.propagate(edge_index, x=(sources, targets), edge_attr=edge_attr, size=size)
        if targets is not None and self.root_weight:
            out = out + self.lin(targets)
        return out if self.bias is None else out + self.bias

    def message(self, x_j: Tensor, edge_attr: Tensor) -> Tensor:
        return spline_weighting(x_j, self.weight, *self._basis(edge_attr))

    def _basis(self, pseudo: Tensor | None) -> tuple[Tensor, Tensor]:
        if pseudo is None:
            raise ValueError("SplineConv: edge_attr must hold the edges' pseudo-coordinates")
        _check_floating("SplineConv", "edge_attr", pseudo)
        # A 16-bit basis would lose more than the layer's other roundings together.
        dtype = torch.promote_types(
            torch.promote_types(pseudo.dtype, self.weight.dtype), torch.float32
        )
        return spline_basis(pseudo.to(dtype), self.kernel_size, self.is_open_spline, self.degree)

    def _draw_weight(self) -> None:
        bound = 1 / math.sqrt(self.K * self.weight.shape[1])
        torch.nn.init.uniform_(self.weight, -bound, bound)

    def _has_lazy_state(self) -> bool:
        return isinstance(self.weight, UninitializedParameter)

    def _before_load(self, state: dict[str, Any], prefix: str) -> None:
        stored: Any = state.get(prefix + "weight")
        has_values = stored is not None and not isinstance(stored, UninitializedParameter)
        if isinstance(self.weight, UninitializedParameter) and has_values:
            self.weight.materialize(stored.shape)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.in_channels}, {self.out_channels}, dim={self.dim})"
