"""Reads the attributes of one store, across graphs, into fields."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch_geometric.typing import SparseTensor, TensorFrame

from isobatch._columns import rules
from isobatch._columns.block import Block, FieldSpec, Form, Path, Special, StoreSpec
from isobatch._columns.conform import fail_on_missing_key
from isobatch._compat.dlpack import BRIDGE
from isobatch._native import Column, InvalidGraphError, Offsets
from isobatch._reading.tensors import is_dense, read_irregular


def is_tensor_list(value: Any) -> bool:
    """Whether PyG joins a list element by element."""
    return (
        isinstance(value, Sequence)
        and not isinstance(value, str)
        and len(value) > 0
        and isinstance(value[0], Tensor | SparseTensor)
    )


@dataclass(slots=True)
class AttributeReader:
    """Reads one store's keys into `fields` and the block. A graph without the store gives None."""

    block: Block
    fields: list[FieldSpec]
    items: Sequence[Any]
    stores: list[Any]
    spec: StoreSpec
    present: Sequence[int]
    custom_offsets: bool
    copy_from_devices: bool

    def read(self, path: Path, key: str, values: list[Any]) -> None:
        model = values[self.present[0]]
        if isinstance(model, Tensor):
            self._read_tensors(path, key, values, model)
        elif isinstance(model, int | float):
            self._read_numbers(path, key, values)
        elif isinstance(model, Mapping) and len(model) > 0:
            self._read_mappings(path, values, model)
        elif is_tensor_list(model):
            self._read_lists(path, key, values, model)
        else:
            self._read_objects(path, values, model)

    def _add(self, spec: FieldSpec, value: Any) -> None:
        self.fields.append(spec)
        self.block.values.append(value)

    def _label(self, path: Path) -> str:
        return FieldSpec(self.spec.key, path, "object").label

    def _fail(self, position: int, path: Path, found: str, expected: str) -> NoReturn:
        spec = FieldSpec(self.spec.key, path, "object")
        raise InvalidGraphError(
            f"graph {self.block.id(position)}: '{spec.label}' is {found}, but {expected} in "
            f"graph {self.block.id(self.present[0])}. Make them agree, or {spec.exclusion}"
        )

    def _require(self, path: Path, values: list[Any], kind: Any, expected: str) -> None:
        for position in self.present:
            if not isinstance(values[position], kind):
                self._fail(position, path, f"a {type(values[position]).__name__}", expected)

    def _read_objects(self, path: Path, values: list[Any], model: Any) -> None:
        if isinstance(model, list | tuple | Mapping) and len(model) == 0:
            for position in self.present:
                value = values[position]
                if is_tensor_list(value) or (isinstance(value, Mapping) and len(value) > 0):
                    self._fail(position, path, f"of length {len(value)}", "empty")
        foreign = isinstance(model, SparseTensor | TensorFrame | Mapping)
        self._add(FieldSpec(self.spec.key, path, "foreign" if foreign else "object"), values)

    def _read_parts(self, path: Path, key: str, values: list[Any], step: tuple[type, Any]) -> None:
        parts = [None if value is None else value[step[1]] for value in values]
        if parts[self.present[0]] is not None:
            for position in self.present:
                if parts[position] is None:
                    self._fail(position, (*path, step), "None", "not None")
        self.read((*path, step), key, parts)

    def _read_mappings(self, path: Path, values: list[Any], model: Mapping[Any, Any]) -> None:
        self._require(path, values, Mapping, "a dict")
        for position in self.present:
            for key in model.keys() ^ values[position].keys():
                graphs = self.block.id(position), self.block.id(self.present[0])
                lacking, having = graphs if key in model else graphs[::-1]
                spec = FieldSpec(self.spec.key, (*path, (dict, key)), "object")
                fail_on_missing_key(spec, lacking, having)
        for key in model:
            self._read_parts(path, str(key), values, (dict, key))

    def _read_lists(self, path: Path, key: str, values: list[Any], model: Sequence[Any]) -> None:
        self._require(path, values, Sequence, "a list")
        for position in self.present:
            if len(values[position]) != len(model):
                found = f"a list of length {len(values[position])}"
                self._fail(position, path, found, f"of length {len(model)}")
        for index in range(len(model)):
            self._read_parts(path, key, values, (list, index))

    def _read_numbers(self, path: Path, key: str, values: list[Any]) -> None:
        whole = len(self.present) == len(values)
        try:
            tensor = torch.tensor(values if whole else [values[p] for p in self.present])
        except (TypeError, ValueError, RuntimeError, OverflowError):
            self._require(path, values, int | float, "a number")
            position = max(self.present, key=lambda p: abs(values[p]))
            raise InvalidGraphError(
                f"graph {self.block.id(position)}: '{self._label(path)}' is {values[position]}, "
                "which overflows int64. Store it as a string"
            ) from None
        sizes = Offsets.uniform(len(values), 1) if whole else self.block.spread(1, self.present)
        column = BRIDGE.read_flat(tensor, 0, sizes, tensor)
        assert column is not None
        self._add_column(path, key, "number", column, lambda position: values[position], None)

    def _read_tensors(self, path: Path, key: str, values: list[Any], model: Tensor) -> None:
        first = self.present[0]
        axis = self.items[first].__cat_dim__(key, model, self.stores[first])
        if isinstance(axis, tuple | list) or model.is_nested:
            self._add(FieldSpec(self.spec.key, path, "foreign"), values)
            return
        if model.dim() == 0:
            axis = None
        column, special = BRIDGE.read_pieces(values, axis), None
        if column is None:
            self._require(path, values, Tensor, "a tensor")
            tensors = [values[position] for position in self.present]
            if all(is_dense(t) and (t.is_cpu or self.copy_from_devices) for t in tensors):
                column, special = read_irregular(values, axis, self._label(path), self.block.id)
            if column is None:
                self._add(FieldSpec(self.spec.key, path, "foreign"), values)
                return
            if any(tensor.requires_grad for tensor in tensors):
                self.block.originals[len(self.fields)] = values
        if axis is None:
            self._add_column(path, key, "stacked", column, lambda p: values[p][None], special)
        else:
            self._add_column(path, key, "rows", column, values.__getitem__, special)

    def _add_column(
        self,
        path: Path,
        key: str,
        form: Form,
        column: Column,
        value_at: Callable[[int], Any],
        special: Special | None,
    ) -> None:
        if self.custom_offsets or ("batch" in key and form != "number"):
            spec = self._ask_for_offsets(
                FieldSpec(self.spec.key, path, form, column.type), key, value_at
            )
            if spec.lanes != () and not self.custom_offsets:
                spec = spec._replace(single=rules.is_single(column))
        else:
            spec = rules.stock_spec(self.spec, path, key, form, column)
        if special or len(self.fields) in self.block.originals:
            tracked = len(self.fields) in self.block.originals
            spec = spec._replace(special=special, records_gradients=tracked)
        self._add(spec, column)

    def _ask_for_offsets(
        self, spec: FieldSpec, key: str, value_at: Callable[[int], Any]
    ) -> FieldSpec:
        answers = [self._increment(p, key, value_at(p)) for p in self.present]
        stack = torch.stack if isinstance(answers[0], Tensor) else torch.tensor
        increments = stack(answers).cpu().numpy()
        if not increments.any():
            return spec
        if increments.dtype.kind not in "iub" or increments.min() < 0:
            return spec._replace(lanes=None)
        counts = [("inc", spec.store, spec.path, i) for i in range(increments[0].size)]
        for count, sizes in zip(counts, increments.reshape(len(answers), -1).T, strict=True):
            self.block.counts[count] = self.block.spread(sizes, self.present)
        return spec._replace(
            lanes=rules.broadcast_lanes(counts, increments.shape[1:], spec.type),
            checked="edge_index" in key or key in ("face", "edge_label_index"),
        )

    def _increment(self, position: int, key: str, value: Any) -> Any:
        if not self.custom_offsets and value.numel() == 0:
            return 0  # PyG's rule for a "batch" key takes a maximum, which fails on no values.
        return self.items[position].__inc__(key, value, self.stores[position])
