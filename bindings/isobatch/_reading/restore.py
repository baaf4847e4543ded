"""PyG's graphs back out of a block."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch_geometric import EdgeIndex, Index
from torch_geometric.data import Data, HeteroData

from isobatch._columns.block import TENSOR_FORMS, Block, FieldSpec, Special, Structure, place
from isobatch._columns.copies import copy_object
from isobatch._columns.dtypes import carrier
from isobatch._columns.rules import stores_without_counts
from isobatch._compat.batches import empty_graph
from isobatch._compat.dlpack import BRIDGE
from isobatch._native import InvalidTableError
from isobatch._reading.chunk import leaves_of
from isobatch._reading.tensors import restore

_TENSOR_CLASSES = {cls.__name__: cls for cls in (torch.Tensor, EdgeIndex, Index)}


def _with_class(spec: FieldSpec) -> FieldSpec:
    if spec.special is None:
        return spec
    dtype = vars(torch).get(spec.special.dtype_name)
    if not isinstance(dtype, torch.dtype) or dtype.itemsize != carrier(spec.type[0]).itemsize:
        raise InvalidTableError(
            f"the manifest gives '{spec.label}' the dtype {spec.special.dtype_name!r}, which this "
            f"PyTorch cannot make from {spec.type[0]}"
        )
    cls = _TENSOR_CLASSES[spec.special.class_name]
    return spec._replace(special=Special(cls, dtype, torch.device("cpu")))


def with_classes(structure: Structure, data_class: type | None) -> Structure:
    """Puts classes in the place of their names. It never imports what a table names."""
    base = HeteroData if structure.is_hetero else Data
    if data_class is None and structure.has_hooks:
        raise TypeError(
            f"these graphs were of the class {structure.class_name}, which has its own rules for "
            "batching, and a table holds no code. Pass that class to GraphTable.open as data_class"
        )
    cls = data_class or base
    if not isinstance(cls, type) or not issubclass(cls, base):
        raise TypeError(f"data_class must be a subclass of {base.__name__}, not {cls!r}")
    return structure._replace(cls=cls, fields=tuple(map(_with_class, structure.fields)))


def _value_of(block: Block, index: int, spec: FieldSpec) -> Any:
    """The field of a block of one graph; None if that graph lacks the field's type."""
    if spec.form == "count":
        return block.counts["nodes", spec.store].total
    if spec.form not in TENSOR_FORMS:
        return copy_object(block.values[index][0])
    tensor = BRIDGE.to_tensor(block.values[index])
    if spec.special:
        tensor = restore(tensor, spec.special)
    if isinstance(tensor, EdgeIndex) and spec.lanes and spec.lanes[0] in block.counts:
        rows, columns = (block.counts[spec.lanes[end]].total for end in (0, -1))
        tensor.sparse_resize_(rows, columns)
    if spec.form == "rows" or len(tensor) != 1:
        return tensor
    return tensor[0] if spec.form == "stacked" else tensor.item()


def restore_graph(block: Block, position: int) -> Any:
    one = block.take(np.array([position]))
    graph = empty_graph(block.structure.cls)
    for index, spec in enumerate(block.structure.fields):
        typed = isinstance(graph, HeteroData) and spec.store is not None
        place(
            graph[spec.store] if typed else graph.stores[0], spec.path, _value_of(one, index, spec)
        )
    for store in stores_without_counts(block.structure):
        (graph if store is None else graph[store]).num_nodes = one.counts["nodes", store].total
    return graph


def stored_labels(block: Block) -> torch.Tensor | None:
    for spec, column in zip(block.structure.fields, block.values, strict=True):
        if spec[:2] == (None, ("y",)) and spec.form in TENSOR_FORMS:
            return BRIDGE.to_tensor(column)  # type: ignore[no-any-return]
    return None


def labels_of(items: Iterable[Any]) -> torch.Tensor | None:
    graphs = (graph for item in items for graph in leaves_of(item, Data))
    labels = [torch.atleast_1d(torch.as_tensor(graph.y)) for graph in graphs if "y" in graph]
    return torch.cat(labels) if labels else None


def count_classes(labels: torch.Tensor | None) -> int:
    if labels is None:
        return 0
    if labels.numel() != len(labels):
        return int(labels.size(-1))
    return len(torch.unique(labels)) if labels.is_floating_point() else int(labels.max()) + 1
