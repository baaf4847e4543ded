"""Tells PyTorch how to take a batch apart, so that `torch.export` accepts one as an input."""

import json
from dataclasses import dataclass, field, replace
from importlib import import_module
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Batch, Data, HeteroData

from isobatch._collation.marks import EDGE_LENGTH, MASK_KEYS
from isobatch._collation.sampled_batch import SampledBatch
from isobatch._compat.batches import CLASS_LISTENERS, NUM_GRAPHS, graph_class
from isobatch._compat.graph_parts import (
    StoreParts,
    fields_of,
    put_together,
    pytree,
    taken_apart,
)
from isobatch._compat.stores import stores_of

# Of a store's own attributes, only these are the same in every batch of a loader.
_FIXED = (NUM_GRAPHS, MASK_KEYS, EDGE_LENGTH)


@dataclass(frozen=True)
class _BatchSpec:
    """A batch without its tensors. Those of one loader are equal."""

    cls: type
    tensors: tuple[tuple[Any, str], ...]
    counts: tuple[tuple[Any, str, Any], ...]
    # These only make a round trip lose nothing.
    stores: dict[Any, StoreParts] = field(compare=False, repr=False)
    attributes: dict[str, Any] = field(compare=False, repr=False)


def _holds_tensors(value: Any) -> bool:
    if isinstance(value, Tensor):
        return True
    leaves = pytree.tree_leaves(value) if isinstance(value, dict | list | tuple) else []
    return bool(leaves) and all(isinstance(leaf, Tensor) for leaf in leaves)


def _flatten(batch: Any) -> tuple[list[Any], _BatchSpec]:
    values, tensors, counts = [], [], []
    stores, attributes = taken_apart(batch)
    for key, (_, fields, own) in stores.items():
        for name, value in fields.items():
            if _holds_tensors(value):
                values.append(value)
                tensors.append((key, name))
                fields[name] = None
            elif isinstance(value, int):
                counts.append((key, name, value))
        counts += [(key, name, own[name]) for name in _FIXED if name in own]
    return values, _BatchSpec(type(batch), tuple(tensors), tuple(counts), stores, attributes)


def _flatten_with_keys(batch: Any) -> tuple[list[tuple[Any, Any]], _BatchSpec]:
    values, spec = _flatten(batch)
    names = ["_".join([*pytree.tree_leaves(key or ()), name]) for key, name in spec.tensors]
    return list(zip(map(pytree.MappingKey, names), values, strict=True)), spec


def _unflatten(values: Any, spec: _BatchSpec) -> Any:
    batch = put_together(spec.cls, spec.stores, spec.attributes)
    for (key, name), value in zip(spec.tensors, values, strict=True):
        fields_of(stores_of(batch)[key])[name] = value
    return batch


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value


def _dump(spec: _BatchSpec) -> str:
    base = graph_class(spec.cls)
    is_sample = issubclass(spec.cls, SampledBatch)
    return json.dumps([base.__module__, base.__name__, spec.tensors, spec.counts, is_sample])


def _load(text: str) -> _BatchSpec:
    module, name, tensors, counts, is_sample = _tuples(json.loads(text))
    batch = (SampledBatch if is_sample else Batch)(_base_cls=getattr(import_module(module), name))
    for key, field_name, value in [(*place, torch.empty(0)) for place in tensors] + list(counts):
        setattr(batch.stores[0] if key is None else batch[key], field_name, value)
    return replace(_flatten(batch)[1], tensors=tensors, counts=counts)


def register_batch_classes() -> None:
    """Registers every batch class. PyG makes one for each class of graph that it collates."""
    if pytree is None:
        return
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
