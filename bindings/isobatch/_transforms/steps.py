"""Reads a transform's settings as steps: plain values from which native transforms are made."""

from collections.abc import Callable
from numbers import Real
from typing import Any, TypeAlias

from isobatch._native import Transform, UnsupportedError

Step: TypeAlias = tuple[Any, ...]
"""The name of a function of the native `Transform`, and its arguments."""

_OURS, _STOCK = "isobatch.transforms", "torch_geometric.transforms."


def _numbers(values: Any) -> Any:
    """Nested lists in place of a tensor or an array."""
    if getattr(values, "requires_grad", False):
        raise UnsupportedError("native transforms record no gradients")
    return values.tolist() if hasattr(values, "tolist") else values


def _loop_fill(value: Any) -> Any:
    value = 1.0 if value is None else _numbers(value)
    return [value] if isinstance(value, Real) else value


def _constant(t: Any) -> Step:
    if t.node_types is not None:
        raise UnsupportedError("native transforms know no node types")
    return "constant", t.value, t.cat


def _from_neighbors(t: Any) -> bool:
    if t.flow not in ("source_to_target", "target_to_source"):
        raise ValueError(
            f'{type(t).__name__}: flow must be "source_to_target" or "target_to_source", not '
            f"{t.flow!r}"
        )
    return bool(t.flow == "source_to_target")


def _knn_graph(t: Any) -> Step:
    return "knn_graph", t.k, t.loop, t.force_undirected, _from_neighbors(t), t.cosine


def _random_jitter(t: Any) -> Step:
    limits = _numbers(t.translate)
    return "random_jitter", limits if isinstance(limits, Real) else tuple(limits)


_READERS: dict[str, Callable[[Any], Step]] = {
    "AddRandomWalkPE": lambda t: ("add_random_walk_pe", t.walk_length, t.attr_name),
    "AddSelfLoops": lambda t: ("add_self_loops", t.attr, _loop_fill(t.fill_value)),
    "Cartesian": lambda t: ("cartesian", t.norm, t.max, t.cat, tuple(t.interval)),
    "Center": lambda t: ("center",),
    "Constant": _constant,
    "Distance": lambda t: ("distance", t.norm, t.max, t.cat, tuple(t.interval)),
    "FaceToEdge": lambda t: ("face_to_edge", t.remove_faces),
    "FixedPoints": lambda t: ("fixed_points", t.num, t.replace, t.allow_duplicates),
    "KNNGraph": _knn_graph,
    "LinearTransformation": lambda t: ("linear_transformation", _numbers(t.matrix.T)),
    "LocalCartesian": lambda t: ("local_cartesian", t.norm, t.cat, tuple(t.interval)),
    "NormalizeFeatures": lambda t: ("normalize_features", tuple(t.attrs)),
    "NormalizeScale": lambda t: ("normalize_scale",),
    "OneHotDegree": lambda t: ("one_hot_degree", t.max_degree, t.in_degree, t.cat),
    "PeriodicRadiusGraph": lambda t: ("periodic_radius_graph", t.r),
    "Polar": lambda t: ("polar", t.norm, t.max, t.cat),
    "RadiusGraph": lambda t: ("radius_graph", t.r, t.loop, t.max_num_neighbors, _from_neighbors(t)),
    "RandomFlip": lambda t: ("random_flip", t.axis, t.p),
    "RandomJitter": _random_jitter,
    "RandomRotate": lambda t: ("random_rotate", tuple(t.degrees), t.axis),
    "RandomScale": lambda t: ("random_scale", tuple(t.scales)),
    "RandomShear": lambda t: ("random_shear", t.shear),
    "SamplePoints": lambda t: ("sample_points", t.num, t.remove_faces, t.include_normals),
    "Spherical": lambda t: ("spherical", t.norm, t.max, t.cat),
    "TargetIndegree": lambda t: ("target_indegree", t.norm, t.max, t.cat),
    "ToUndirected": lambda t: ("to_undirected", t.reduce),
    "VirtualNode": lambda t: ("virtual_node",),
}


def _name_of(transform: Any, *, stock: bool) -> str | None:
    """Its class's name, if it runs only our code or, with `stock`, PyG's. A subclass may not."""
    cls = type(transform)
    is_known = cls.__module__ == _OURS or (stock and cls.__module__.startswith(_STOCK))
    return cls.__name__ if is_known and "forward" not in vars(transform) else None


def parts_of(transform: Any) -> list[Any]:
    """The transforms that run in turn, with every `Compose` opened."""
    if _name_of(transform, stock=True) != "Compose":
        return [] if transform is None else [transform]
    return [part for inner in transform.transforms for part in parts_of(inner)]


def stock_names(transform: Any) -> list[str]:
    """Those of its parts that are PyG's own."""
    parts = [part for part in parts_of(transform) if _name_of(part, stock=False) is None]
    return list(dict.fromkeys(type(part).__name__ for part in parts))


def native_transform(step: Step) -> Transform:
    made: Transform = getattr(Transform, step[0])(*step[1:])
    return made


def steps_of(transform: Any, *, stock: bool = False) -> list[Step]:
    """With `stock`, PyG's classes count as ours of the same name.

    Raises:
        UnsupportedError: Some part has no native form.
        ValueError: A setting is out of range.
    """
    steps = []
    for part in parts_of(transform):
        reader = _READERS.get(_name_of(part, stock=stock) or "")
        if reader is None:
            raise UnsupportedError(f"{part!r} is not a native transform of isobatch.transforms")
        try:
            steps.append(reader(part))
            native_transform(steps[-1])
        except TypeError:
            name = type(part).__name__
            raise UnsupportedError(f"{name} has no native form for {vars(part)}") from None
    return steps


def may_be_inexact(steps: list[Step]) -> bool:
    """Whether measuring may give upper bounds in place of sizes."""
    transforms = map(native_transform, steps)
    return any(transform.searches or transform.sizes_need_values for transform in transforms)
