"""Copies of PyG's methods that need a native package, which call our functions instead."""

from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch_geometric import nn as pyg

from isobatch._compat.rebind import Rebinder


def _first(value: Any, *_: Any, **__: Any) -> Any:
    return value


def with_search(method: Any, knn: Callable[..., Tensor]) -> Any:
    """A method of `GravNetConv` or `XConv` that searches with `knn(x, y, k, batch_x, batch_y)`."""

    def as_in_pyg_lib(x: Tensor, y: Tensor, batch_x: Any, batch_y: Any, k: int, *_: Any) -> Tensor:
        return knn(x, y, k, batch_x, batch_y)

    def with_loops(x: Tensor, k: int, batch: Any, **_: Any) -> Tensor:
        return knn(x, x, k, batch, batch)

    # The offsets that pyg-lib takes would have a length that depends on the data.
    since_2_8 = {
        "torch_geometric.typing.WITH_KNN": True,
        "index2ptr": _first,
        "torch.ops.pyg.knn": as_in_pyg_lib,
    }
    return Rebinder({**since_2_8, "knn": knn, "knn_graph": with_loops})(method)


def _given_paths(pos: Tensor, batch: Any, **_: Any) -> Any:
    return batch


dimenet_by_atom: Callable[[Any, Tensor, Tensor, tuple[Tensor, ...]], Tensor] = Rebinder(
    {"radius_graph": _given_paths, "triplets": _first, "scatter": _first}
)(pyg.DimeNet.forward)
"""`DimeNet.forward` between its search and its sum: `(model, z, pos, triplets)` to atoms' rows."""

RadiusInteractionGraph: Any = pyg.models.schnet.RadiusInteractionGraph


def schnet_constructor(interaction_graph: type) -> Any:
    """`SchNet.__init__` with another default for `interaction_graph`."""
    return Rebinder({"RadiusInteractionGraph": interaction_graph})(pyg.SchNet.__init__)


def pretrained_schnet(cls: type) -> Any:
    """`SchNet.from_qm9_pretrained`, which builds a `cls`."""
    return Rebinder({"SchNet": cls})(pyg.SchNet.from_qm9_pretrained)
