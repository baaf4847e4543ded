"""Tells PyTorch how to take a batch apart, so that `torch.export` accepts one as an input."""

import json
from dataclasses import dataclass, field, replace
from importlib import import_module
from typing import Any
from weakref import ref

import torch
from torch import Tensor
from torch.utils import _pytree as pytree
from torch_geometric.data import Batch, Data, HeteroData

from isobatch._collation.sampled_batch import SampledBatch
from isobatch._compat.batches import CLASS_LISTENERS
from isobatch._compat.stores import stores_of

# Of a store's own attributes, only these are the same in every batch of a loader.
_FIXED = ("_num_graphs", "_mask_keys")
_HOLDERS = ("_store", "_global_store", "_node_store_dict", "_edge_store_dict")


@dataclass(frozen=True)
class _Layout:
    """Batches of one loader have equal layouts. The rest only makes a round trip lose nothing."""

    cls: type
    tensors: tuple[tuple[Any, str], ...]
    counts: tuple[tuple[Any, str, Any], ...]
    stores: dict[Any, tuple[type, dict[str, Any], dict[str, Any]]] = field(
        compare=False, repr=False
    )
    """Each store's class, its fields without their tensors, and its own attributes."""
    state: dict[str, Any] = field(compare=False, repr=False)


def _holds_tensors(value: Any) -> bool:
    if isinstance(value, Tensor):
        return True
    leaves = pytree.tree_leaves(value) if isinstance(value, dict | list | tuple) else []
    return bool(leaves) and all(isinstance(leaf, Tensor) for leaf in leaves)


def _flatten(batch: Any) -> tuple[list[Any], _Layout]:
    values, tensors, counts, rest = [], [], [], {}
    for key, store in stores_of(batch).items():
        fields = dict(store._mapping)
        for name, value in fields.items():
            if _holds_tensors(value):
                values.append(value)
                tensors.append((key, name))
                fields[name] = None
            elif isinstance(value, int):
                counts.append((key, name, value))
        own = {k: v for k, v in vars(store).items() if k not in ("_mapping", "_parent")}
        counts += [(key, name, own[name]) for name in _FIXED if name in own]
        rest[key] = type(store), fields, own
    state = {k: v for k, v in vars(batch).items() if k not in _HOLDERS}
    return values, _Layout(type(batch), tuple(tensors), tuple(counts), rest, state)


def _flatten_with_keys(batch: Any) -> tuple[list[tuple[Any, Any]], _Layout]:
    values, layout = _flatten(batch)
    names = ["_".join([*pytree.tree_leaves(key or ()), name]) for key, name in layout.tensors]
    return list(zip(map(pytree.MappingKey, names), values, strict=True)), layout


def _unflatten(values: Any, layout: _Layout) -> Any:
    """Without PyG's constructors, which a strict export cannot trace."""
    batch: Any = object.__new__(layout.cls)
    stores: dict[Any, Any] = {}
    for key, (cls, fields, own) in layout.stores.items():
        stores[key] = object.__new__(cls)
        for name, value in {**own, "_mapping": dict(fields), "_parent": ref(batch)}.items():
            stores[key].__dict__[name] = value
    for (key, name), value in zip(layout.tensors, values, strict=True):
        stores[key].__dict__["_mapping"][name] = value
    state = {**layout.state, "_store": stores[None]}
    if issubclass(layout.cls, HeteroData):
        state = {
            **layout.state,
            "_global_store": stores[None],
            "_node_store_dict": {k: v for k, v in stores.items() if isinstance(k, str)},
            "_edge_store_dict": {k: v for k, v in stores.items() if isinstance(k, tuple)},
        }
    for name, value in state.items():
        batch.__dict__[name] = value
    return batch


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value


def _dump(layout: _Layout) -> str:
    base = layout.cls.__bases__[-1]
    is_sample = issubclass(layout.cls, SampledBatch)
    return json.dumps([base.__module__, base.__name__, layout.tensors, layout.counts, is_sample])


def _load(text: str) -> _Layout:
    module, name, tensors, counts, is_sample = _tuples(json.loads(text))
    batch = (SampledBatch if is_sample else Batch)(_base_cls=getattr(import_module(module), name))
    for key, field_name, value in [(*place, torch.empty(0)) for place in tensors] + list(counts):
        setattr(batch.stores[0] if key is None else batch[key], field_name, value)
    return replace(_flatten(batch)[1], tensors=tensors, counts=counts)


def register_batch_classes() -> None:
    """PyG makes one batch class for each class of graph, when it first collates one."""
    CLASS_LISTENERS.add(register_batch_classes)
    for base in (Data, HeteroData):
        Batch(_base_cls=base)
        SampledBatch(_base_cls=base)
    for cls in (*Batch.__subclasses__(), *SampledBatch.__subclasses__()):
        if cls not in pytree.SUPPORTED_NODES and issubclass(cls, Data | HeteroData):
            pytree.register_pytree_node(
                cls,
                _flatten,
                _unflatten,
                serialized_type_name=f"torch_geometric.data.{cls.__name__}",
                to_dumpable_context=_dump,
                from_dumpable_context=_load,
                flatten_with_keys_fn=_flatten_with_keys,
            )
