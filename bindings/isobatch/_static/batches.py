"""Reads the masks of fixed-size batches, also under torch.compile."""

from typing import Any

from torch import Tensor
from torch_geometric.data import Data, HeteroData

from isobatch._collation.marks import EDGE_LENGTH, MASK_KEYS, TOO_WIDE, WIDTHS
from isobatch._compat.graph_parts import fields_of
from isobatch._compat.stores import stores_of
from isobatch._masks.padding import RUNNING, Level, Levels, Padding, StaticError
from isobatch._static.additions import check_additions

_KINDS = {"nodes_mask": "node", "edges_mask": "edge", "graphs_mask": "graph"}


def batches_in(values: Any) -> list[Any]:
    if isinstance(values, (Data, HeteroData)):
        return [values]
    if isinstance(values, dict):
        return batches_in(list(values.values()))
    if isinstance(values, (list, tuple)):
        return [batch for value in values for batch in batches_in(value)]
    return []


def _ends(stores: dict[Any, Any], edge_type: Any) -> tuple[Tensor, Tensor] | None:
    keys = (None, None) if edge_type is None else (edge_type[0], edge_type[-1])
    masks = [fields_of(stores[key]).get("nodes_mask") if key in stores else None for key in keys]
    return None if masks[0] is None or masks[1] is None else (masks[0], masks[1])


def _levels_of(batch: Any) -> list[Level]:
    stores = stores_of(batch)
    made = stores[None].__dict__.get(MASK_KEYS)
    widths = dict(stores[None].__dict__.get(WIDTHS) or ())
    too_wide = stores[None].__dict__.get(TOO_WIDE)
    graphs = fields_of(stores[None]).get("graphs_mask")
    levels = []
    for key, store in stores.items():
        fields = fields_of(store)
        names = [name for owner, name in made or () if owner == key and name not in _KINDS]
        for name in [name for name in (*_KINDS, *names) if name in fields]:
            kind, mask = _KINDS.get(name, name[: -len("_mask")]), fields[name]
            if kind == "node":
                vector = fields.get("batch")
                ptr = None if vector is None else fields.get("ptr")
                levels.append(
                    Level(
                        kind,
                        key,
                        mask,
                        vector,
                        graphs=graphs,
                        ptr=ptr,
                        width=widths.get(key),
                        too_wide=too_wide,
                    )
                )
            elif kind == "edge":
                edge_index, ends = fields.get("edge_index"), _ends(stores, key)
                levels.append(Level(kind, key, mask, None, edge_index, graphs=graphs, ends=ends))
            else:
                levels.append(Level(kind, key, mask, graphs=graphs))
    if (made is not None or levels) and "graphs_mask" not in fields_of(stores[None]):
        raise StaticError(
            "the batch is padded but has no graphs_mask. Load it with add_pad_masks=True, or "
            "collate it with add_masks_to_batch=True"
        )
    return levels


def padding_of(batches: list[Any], stated: Levels) -> Padding | None:
    """None if no batch has padding."""
    levels: list[Level] = []
    for batch in batches:
        for level in _levels_of(batch):
            if not [other for other in levels if other.mask is level.mask]:
                levels.append(level)
    masks = [level.mask for level in levels if level.kind == "graph"]
    lengths = [stores_of(batch)[None].__dict__.get(EDGE_LENGTH) for batch in batches]
    return Padding(levels, masks[0], stated, None not in lengths) if masks else None


class use_padding:
    """Inside this block, layers and functions of `isobatch.nn` take their masks from `batch`.

    A static model's `forward` does this itself. Use it for the model's other methods and its
    submodules, and around a backward pass that recomputes activations. It holds for this thread.
    Pass the static `model` too, so that its `levels` hold for functions, and modules that were
    put into it later are checked.
    """

    def __init__(self, batch: Any, model: Any = None) -> None:
        if model is not None and not hasattr(model, "_static_levels"):
            raise TypeError(f"model must come from make_static, unlike this {type(model).__name__}")
        self._model = model
        self._stated = {} if model is None else model._static_levels
        self._batches = batches_in(batch)
        if not self._batches:
            raise TypeError(f"use_padding takes a batch, not a {type(batch).__name__}")

    def __enter__(self) -> None:
        padding = padding_of(self._batches, self._stated)
        if padding is not None and self._model is not None:
            check_additions(self._model)
        RUNNING.stack.append(padding)

    def __exit__(self, *error: object) -> None:
        RUNNING.stack.pop()
