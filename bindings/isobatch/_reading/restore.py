"""Copies a dataset into a block of its own, and graphs back out of that."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch_geometric import EdgeIndex
from torch_geometric.data import Batch, HeteroData

from isobatch._bridge import BRIDGE
from isobatch._reading import conform
from isobatch._reading.block import TENSOR_FORMS, Block, FieldSpec, Path
from isobatch._reading.chunk import GRAPH
from isobatch._reading.datasets import read_in_place
from isobatch._reading.scan import scan
from isobatch._reading.tensors import restore


def _copy(value: Any) -> Any:
    return value.detach().clone() if isinstance(value, torch.Tensor) else copy.deepcopy(value)


def _detached(block: Block) -> Block:
    block = block.compact()
    fields = tuple(spec._replace(records_gradients=False) for spec in block.structure.fields)
    values = [
        list(map(_copy, value)) if isinstance(value, list) else value for value in block.values
    ]
    structure = block.structure._replace(fields=fields)
    return replace(block, structure=structure, values=values, originals={})


def snapshot(dataset: Any, show: bool | None) -> Block:
    source = read_in_place(dataset, frozenset())
    if source is not None and source.block.size > 0:
        return _detached(source.block)
    blocks = []
    for chunk in scan(dataset, frozenset(), show=show):
        if chunk.tree != GRAPH:
            raise TypeError("a table holds Data or HeteroData objects, not tuples or plain values")
        blocks.append(_detached(chunk.blocks[0]))
    if not blocks:
        raise ValueError("a table needs at least one graph")
    return replace(conform.join(blocks).compact(), ids=())


def _value_of(block: Block, index: int, spec: FieldSpec) -> Any:
    """The field of a block of one graph; None if that graph lacks the field's type."""
    if spec.form == "count":
        return block.counts["nodes", spec.store].total
    if spec.form not in TENSOR_FORMS:
        return _copy(block.values[index][0])
    tensor = BRIDGE.to_tensor(block.values[index])
    if spec.special:
        tensor = restore(tensor, spec.special)
    if isinstance(tensor, EdgeIndex) and spec.lanes and spec.lanes[0] in block.counts:
        rows, columns = (block.counts[spec.lanes[end]].total for end in (0, -1))
        tensor.sparse_resize_(rows, columns)
    if spec.form == "rows" or len(tensor) != 1:
        return tensor
    return tensor[0] if spec.form == "stacked" else tensor.item()


def _place(store: Any, path: Path, value: Any) -> None:
    holder, key = store, path[0]
    for kind, step in path[1:]:
        if isinstance(holder, list) and key == len(holder):
            holder.append(kind())
        elif not isinstance(holder, list) and key not in holder:
            holder[key] = kind()
        holder, key = holder[key], step
    if isinstance(holder, list):
        holder.append(value)
    else:
        holder[key] = value


def restore_graph(block: Block, position: int) -> Any:
    one = block.take(np.array([position]))
    cls: Any = block.structure.cls
    try:
        graph = cls()
    except TypeError:  # The class requires arguments, which PyG's Batch fills with None.
        graph = cls.__new__(cls)
        vars(graph).update(vars(Batch(_base_cls=cls)))
        graph.stores[0]._parent = graph
    for index, spec in enumerate(block.structure.fields):
        typed = isinstance(graph, HeteroData) and spec.store is not None
        _place(
            graph[spec.store] if typed else graph.stores[0], spec.path, _value_of(one, index, spec)
        )
    return graph


def count_classes(block: Block) -> int:
    for spec, column in zip(block.structure.fields, block.values, strict=True):
        if spec[:2] != (None, ("y",)) or spec.form not in TENSOR_FORMS:
            continue
        labels = BRIDGE.to_tensor(column)
        if labels.numel() != len(labels):
            return int(labels.size(-1))
        return len(torch.unique(labels)) if labels.is_floating_point() else int(labels.max()) + 1
    return 0
