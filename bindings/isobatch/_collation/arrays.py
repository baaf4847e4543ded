"""Collation into flat dicts of NumPy arrays. Nothing here needs PyTorch."""

from typing import Any

from numpy.typing import NDArray

from isobatch import _native
from isobatch._columns.arrays import array_dtype
from isobatch._columns.block import Block, label
from isobatch._native import OutputKind
from isobatch._schema.budget import Budget
from isobatch._schema.outputs import Output, outputs_of
from isobatch._schema.settings import Settings
from isobatch._transforms.transformed import Transformed

ArrayBatch = dict[str, NDArray[Any]]


def _key_of(output: Output) -> str:
    """A flat string, since JAX sorts a dict's keys: "x", or "paper.x" for a type."""
    name, spec = output.path[0], output.field
    name = name if spec is None else spec.name + name.removeprefix(spec.path[0])
    return label(output.store, str(name))


class ArrayCollator:
    """Collates one block under a budget. Fields that are not arrays are left out."""

    def __init__(
        self, graphs: Block | Transformed, budget: Budget, settings: Settings, int32: bool
    ) -> None:
        block = graphs if isinstance(graphs, Block) else graphs.block
        self.budget, self.sizes = budget, budget.sizes([block])
        layout, schema, padding = budget.parts[0]
        numbers = {index: number for number, index in enumerate(layout.placements)}
        self._outputs: dict[str, tuple[OutputKind, int]] = {}
        self._views: dict[str, Any] = {}
        """The dtypes that the native code has only the bits of."""
        masks = budget.rules.add_masks
        for output in outputs_of(layout, settings.follow_batch, padded=True, masks=masks):
            key, spec, position = _key_of(output), output.field, output.position
            if spec is not None and spec.form in ("object", "count"):
                if output.kind is not OutputKind.Field:
                    settings.ignore(f"follow_batch for '{spec.label}'", "a batch holds only arrays")
                continue
            # As in PyG, the batch vector takes the place of a field of its name.
            if key in self._outputs and (spec is not None or output.path != ("batch",)):
                raise ValueError(
                    f"two arrays of a batch would have the key '{key}'. Rename the field, or list "
                    "it in exclude_keys"
                )
            if spec is not None and output.kind is OutputKind.Field:
                position, dtype = numbers[position], array_dtype(spec)
                if spec.type[0] == "bfloat16":
                    self._views[key] = dtype
            self._outputs[key] = output.kind, position
        self._native = _native.Collator(schema, padding, list(self._outputs.values()))
        self._bridge = _native.NumpyBridge(list(self._outputs), int32)
        self._graphs = layout.native_table(schema, block) if isinstance(graphs, Block) else graphs

    def start(self, plan: _native.Plan, seed: int) -> _native.Prefetcher:
        """`seed` decides the draws of a transform."""
        graphs, (layout, schema, _) = self._graphs, self.budget.parts[0]
        table = graphs.table(layout, schema, seed) if isinstance(graphs, Transformed) else graphs
        return _native.Prefetcher(self._native, self._bridge, table, plan, None, 1)

    def build(self, arrays: list[NDArray[Any]]) -> ArrayBatch:
        batch = dict(zip(self._outputs, arrays, strict=True))
        for key, dtype in self._views.items():
            batch[key] = batch[key].view(dtype)
        return batch
