"""PyG's transforms, of which isobatch's loaders run the common ones natively, on whole batches.

`import isobatch.transforms as T` replaces `import torch_geometric.transforms as T`. The classes
defined here are subclasses of PyG's, with its arguments, and `PeriodicRadiusGraph`; every other
name is PyG's own. Where PyG cannot be imported they still serve `ArrayLoader`, but cannot be called
on a graph.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from isobatch._columns.rules import names_shifts
from isobatch._native import InvalidGraphError, UnsupportedError
from isobatch._transforms.steps import steps_of


class _WithoutPyg:
    """Stands in for PyG's module. Each of its classes is an empty one."""

    __all__ = ()

    def __getattr__(self, name: str) -> type:
        return type(name, (), {})


try:
    import torch_geometric.transforms as _pyg
except ImportError:
    _pyg = _WithoutPyg()
_HAS_PYG = not isinstance(_pyg, _WithoutPyg)

if TYPE_CHECKING or _HAS_PYG:
    Compose = _pyg.Compose
else:

    @dataclass(eq=False)
    class Compose:
        """Runs transforms in turn."""

        transforms: list[Any]


class _Native:
    """Adds checks to a class of PyG's, whose code serves a single graph."""

    _needs: ClassVar[tuple[str, ...]] = ()

    def __post_init__(self) -> None:
        with suppress(UnsupportedError):
            steps_of(self)  # Raises for a setting that is out of range.

    def _check(self, data: Any) -> None:
        for key in self._needs:
            if not any(key in store for store in data.stores):
                name = type(self).__name__
                raise InvalidGraphError(f"{name} needs '{key}', which the graph does not have")

    def forward(self, data: Any) -> Any:
        self._check(data)
        return super().forward(data)  # type: ignore[misc]


class NormalizeFeatures(_Native, _pyg.NormalizeFeatures):
    """Subtracts the graph's smallest value, and divides each row by its sum if that exceeds 1.

    Args:
        attrs: The keys to normalise. By default, "x".
    """

    def __init__(self, attrs: list[str] | None = None) -> None:
        self.attrs = attrs or ["x"]


class Constant(_Native, _pyg.Constant):
    """Gives each node a constant feature.

    Args:
        value: The feature.
        cat: Whether it is appended to `x`, or replaces it.
        node_types: The types that get it. By default, all.
    """

    def __init__(
        self, value: float = 1.0, cat: bool = True, node_types: str | list[str] | None = None
    ) -> None:
        self.value, self.cat = value, cat
        self.node_types = [node_types] if isinstance(node_types, str) else node_types


@dataclass(eq=False, repr=False)
class OneHotDegree(_Native, _pyg.OneHotDegree):
    """Gives each node its degree as `max_degree + 1` one-hot features."""

    _needs = ("edge_index",)
    max_degree: int
    in_degree: bool = False
    cat: bool = True

    def _check(self, data: Any) -> None:
        super()._check(data)
        degrees = data.edge_index[int(bool(self.in_degree))].bincount(minlength=1)
        if (degree := int(degrees.max())) > self.max_degree:
            raise InvalidGraphError(
                f"OneHotDegree has max_degree={self.max_degree}, but node {int(degrees.argmax())} "
                f"has the degree {degree}"
            )


class _Scaled(_Native):
    """Describes edges by values that `norm` divides by `max_value`, or by the graph's largest."""

    _needs: ClassVar[tuple[str, ...]] = ("pos", "edge_index")

    def __init__(self, norm: bool = True, max_value: float | None = None, cat: bool = True) -> None:
        self.norm, self.max, self.cat = norm, max_value, cat


class _ScaledToInterval(_Scaled):
    """Adds edge features that can be scaled into an interval."""

    def __init__(
        self,
        norm: bool = True,
        max_value: float | None = None,
        cat: bool = True,
        interval: tuple[float, float] = (0.0, 1.0),
    ) -> None:
        super().__init__(norm, max_value, cat)
        self.interval = interval


class TargetIndegree(_Scaled, _pyg.TargetIndegree):
    """Gives each edge the in-degree of its target.

    Args:
        norm: Whether the values are scaled.
        max_value: What they are divided by. By default, the graph's largest.
        cat: Whether they are appended to `edge_attr`, or replace it.
    """

    _needs = ("edge_index",)


@dataclass(eq=False, repr=False)
class AddRandomWalkPE(_Native, _pyg.AddRandomWalkPE):
    """Gives each node the chance that a walk from it is back after 1 to `walk_length` steps."""

    _needs = ("edge_index",)
    walk_length: int
    attr_name: str | None = "random_walk_pe"


class _Moves(_Native):
    """Changes the positions."""

    _needs: ClassVar[tuple[str, ...]] = ("pos",)


class Center(_Moves, _pyg.Center):
    """Moves the mean of the positions to the origin."""


class NormalizeScale(_Moves, _pyg.NormalizeScale):
    """Centres the positions, and scales them into (-1, 1)."""


class LinearTransformation(_Moves, _pyg.LinearTransformation):
    """Multiplies each position by a square matrix.

    Args:
        matrix: The matrix, as [dimensions, dimensions].
    """

    def __init__(self, matrix: Any) -> None:
        shape = tuple(np.shape(matrix))
        if len(shape) != 2 or shape[0] != shape[1]:
            raise ValueError(f"LinearTransformation: the matrix must be square, not {list(shape)}")
        if _HAS_PYG:
            super().__init__(matrix)
        else:
            self.matrix = np.array(matrix).T


class Cartesian(_ScaledToInterval, _pyg.Cartesian):
    """Gives each edge its source's position less its target's.

    Args:
        norm: Whether the values are scaled.
        max_value: What they are divided by. By default, the graph's largest.
        cat: Whether they are appended to `edge_attr`, or replace it.
        interval: The range that they are scaled to.
    """


class Distance(_ScaledToInterval, _pyg.Distance):
    """Gives each edge its length.

    Args:
        norm: Whether the values are scaled.
        max_value: What they are divided by. By default, the graph's largest.
        cat: Whether they are appended to `edge_attr`, or replace it.
        interval: The range that they are scaled to.
    """


@dataclass(eq=False, repr=False)
class LocalCartesian(_Native, _pyg.LocalCartesian):
    """As `Cartesian`, but scaled among the edges of each target."""

    _needs = ("pos", "edge_index")
    norm: bool = True
    cat: bool = True
    interval: tuple[float, float] = (0.0, 1.0)


class Polar(_Scaled, _pyg.Polar):
    """Gives each edge in the plane its length and its angle.

    Args:
        norm: Whether the values are scaled.
        max_value: What they are divided by. By default, the graph's largest.
        cat: Whether they are appended to `edge_attr`, or replace it.
    """


class Spherical(_Scaled, _pyg.Spherical):
    """Gives each edge in space its length and its two angles.

    Args:
        norm: Whether the values are scaled.
        max_value: What they are divided by. By default, the graph's largest.
        cat: Whether they are appended to `edge_attr`, or replace it.
    """


class RandomRotate(_Moves, _pyg.RandomRotate):
    """Rotates about an axis, by an angle from the interval `degrees` or from ±`degrees`.

    Args:
        degrees: A number, or a pair of them.
        axis: The axis of a rotation in space: 0, 1 or 2.
    """

    def __init__(self, degrees: tuple[float, float] | float, axis: int = 0) -> None:
        if not isinstance(degrees, tuple | list):
            degrees = (-abs(degrees), abs(degrees))
        self.degrees, self.axis = _interval("RandomRotate: degrees", degrees), axis


@dataclass(eq=False, repr=False)
class RandomJitter(_Moves, _pyg.RandomJitter):
    """Moves each point on its own, by up to `translate` along each axis."""

    translate: float | Sequence[float]


class RandomScale(_Moves, _pyg.RandomScale):
    """Scales the positions by a factor from the interval `scales`."""

    def __init__(self, scales: tuple[float, float]) -> None:
        self.scales = _interval("RandomScale: scales", scales)


@dataclass(eq=False, repr=False)
class RandomFlip(_Moves, _pyg.RandomFlip):
    """Negates one coordinate of all positions, with the probability `p`."""

    axis: int
    p: float = 0.5


class RandomShear(_Moves, _pyg.RandomShear):
    """Shears the positions, by a factor from ±`shear` for each pair of axes."""

    def __init__(self, shear: float) -> None:
        self.shear = abs(shear)


@dataclass(eq=False, repr=False)
class SamplePoints(_Native, _pyg.SamplePoints):
    """Replaces a mesh's vertices by `num` points, drawn uniformly from its surface."""

    _needs = ("pos", "face")
    num: int
    remove_faces: bool = True
    include_normals: bool = False


@dataclass(eq=False, repr=False)
class FixedPoints(_Native, _pyg.FixedPoints):
    """Keeps `num` random points of a cloud, with their features."""

    num: int
    replace: bool = True
    allow_duplicates: bool = False


@dataclass(eq=False, repr=False)
class AddSelfLoops(_Native, _pyg.AddSelfLoops):
    """Adds a loop at each node, and its row of the edge attribute `attr`."""

    attr: str = "edge_weight"
    fill_value: Any = 1.0


@dataclass(eq=False, repr=False)
class ToUndirected(_Native, _pyg.ToUndirected):
    """Adds each edge's reverse, and merges equal edges by `reduce`."""

    reduce: str = "add"
    merge: bool = True


@dataclass(eq=False, repr=False)
class FaceToEdge(_Native, _pyg.FaceToEdge):
    """Joins the corners of each triangle or tetrahedron by edges."""

    _needs = ("face",)
    remove_faces: bool = True


@dataclass(eq=False, repr=False)
class KNNGraph(_Native, _pyg.KNNGraph):
    """Joins each point to its `k` nearest, by `isobatch.nn.knn_graph`."""

    _needs = ("pos",)
    k: int = 6
    loop: bool = False
    force_undirected: bool = False
    flow: str = "source_to_target"
    cosine: bool = False
    num_workers: int = 1

    def forward(self, data: Any) -> Any:
        from torch_geometric.utils import to_undirected

        from isobatch.nn import knn_graph

        self._check(data)
        edges = knn_graph(data.pos, self.k, data.batch, self.loop, self.flow, self.cosine)
        if self.force_undirected:
            edges = to_undirected(edges, num_nodes=data.num_nodes)
        data.edge_index, data.edge_attr = edges, None
        return data


@dataclass(eq=False, repr=False)
class RadiusGraph(_Native, _pyg.RadiusGraph):
    """Joins each point to its nearest within `r`, by `isobatch.nn.radius_graph`."""

    _needs = ("pos",)
    r: float
    loop: bool = False
    max_num_neighbors: int = 32
    flow: str = "source_to_target"
    num_workers: int = 1

    def forward(self, data: Any) -> Any:
        from isobatch.nn import radius_graph

        self._check(data)
        most = self.max_num_neighbors
        data.edge_index = radius_graph(data.pos, self.r, data.batch, self.loop, most, self.flow)
        data.edge_attr = None
        return data


@dataclass(eq=False, repr=False)
class PeriodicRadiusGraph(_Native, _pyg.BaseTransform):
    """Gives a structure the `edge_index` and `shifts` of `isobatch.nn.periodic_radius_graph`.

    It reads `pos`, `cell` and `pbc`. Without `pbc`, all axes are periodic.
    """

    _needs = ("pos", "cell")
    r: float

    def forward(self, data: Any) -> Any:
        from isobatch.nn import periodic_radius_graph

        self._check(data)
        for key in data.edge_attrs() if "edge_index" in data else ():
            if names_shifts(key):
                del data[key]
        cell, pbc = data.cell.reshape(-1, 3, 3), getattr(data, "pbc", True)
        data.edge_index, data.shifts = periodic_radius_graph(
            data.pos, self.r, cell, pbc, data.batch
        )
        data.edge_attr = None
        return data

    def __repr__(self) -> str:
        return f"PeriodicRadiusGraph(r={self.r})"


class VirtualNode(_Native, _pyg.VirtualNode):
    """Adds a node that is joined to all others, by edges of two new types."""

    _needs = ("edge_index",)


def _interval(name: str, ends: Any) -> Any:
    if not isinstance(ends, tuple | list) or len(ends) != 2:
        raise ValueError(f"{name} must be a pair of numbers, not {ends!r}")
    return ends


_OURS = [n for n, cls in list(vars().items()) if isinstance(cls, type) and issubclass(cls, _Native)]
__all__ = sorted({"Compose", *_pyg.__all__, *(name for name in _OURS if name[0] != "_")})


def __getattr__(name: str) -> Any:
    if _HAS_PYG and not name.startswith("_") and hasattr(_pyg, name):
        return getattr(_pyg, name)
    raise AttributeError(f"module 'isobatch.transforms' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
