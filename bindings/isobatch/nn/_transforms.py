"""Runs the transform that a pooling function is given, inside a static model."""

from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch_geometric import transforms

from isobatch._compat.rebind import Rebinder


def _on_device(x: Tensor) -> Tensor:
    return x.detach()


# These scale by a maximum that they read on the host. Padding edges have the length 0.
_SCALING = {
    cls: Rebinder({"float": _on_device})(cls.forward)
    for cls in (transforms.Cartesian, transforms.Distance)
}


def _apply(transform: Callable[[Any], Any], graph: Any) -> Any:
    cls: Any = type(transform)
    if cls is transforms.Compose:
        for step in transform.transforms:  # type: ignore[attr-defined]
            graph = _apply(step, graph)
        return graph
    if cls.__module__ == "isobatch.transforms" and cls.__name__ not in ("KNNGraph", "RadiusGraph"):
        cls = getattr(transforms, cls.__name__)  # Ours adds only checks, some on the host.
    if cls in _SCALING:
        return _SCALING[cls](transform, graph)
    # The graph is new, so it needs no copy, which torch.compile could not trace.
    copies_first = cls.__call__ is transforms.BaseTransform.__call__
    return cls.forward(transform, graph) if copies_first else transform(graph)


def transformed(transform: Callable[[Any], Any], graph: Any, real_edges: Tensor | None) -> Any:
    """`transform(graph)`. Padding edges get the attributes 0, where a scale may have made NaN."""
    graph = _apply(transform, graph)
    attr = graph.edge_attr
    if real_edges is not None and attr is not None and attr.shape[0] == real_edges.shape[0]:
        graph.edge_attr = attr.masked_fill(~real_edges.view(-1, *[1] * (attr.dim() - 1)), 0)
    return graph
