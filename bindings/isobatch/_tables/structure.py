"""The manifest's "structure": how the columns make up a PyG graph. The C++ reader skips it."""

from collections.abc import Sequence
from typing import Any

from isobatch._columns import rules
from isobatch._columns.block import (
    TENSOR_FORMS,
    Block,
    CountKey,
    FieldSpec,
    Path,
    Special,
    StoreSpec,
    Structure,
    is_edge_type,
)
from isobatch._columns.encoded import EncodedObjects, from_json_value, to_json_value
from isobatch._native import Column, Offsets
from isobatch._schema.layout import Layout

_STEPS = {dict: "key", list: "item"}
_FLAGS = {"has_batch": "adds_batch", "guessed": "guessed", "partial": "partial"}
SPECIAL_CLASSES = ("Tensor", "EdgeIndex", "Index")


def describe(layout: Layout) -> dict[str, Any]:
    """Attributes of one form are in the order of the manifest's fields or objects."""
    structure = layout.structure
    positions = {store.key: position for position, store in enumerate(structure.stores)}
    return {
        "class": structure.class_name,
        "custom_rules": structure.has_hooks,
        "stores": [
            {
                "type": to_json_value(store.key),
                "nodes": layout.nodes.get(store.key),
                **{key: bool(getattr(store, name)) for key, name in _FLAGS.items()},
            }
            for store in structure.stores
        ],
        "heterogeneous": structure.is_hetero,
        "attributes": [_describe_field(spec, positions[spec.store]) for spec in structure.fields],
    }


def _describe_field(spec: FieldSpec, store: int) -> dict[str, Any]:
    entry = {"store": store, "name": to_json_value(spec.path[0]), "form": spec.form}
    if len(spec.path) > 1:
        entry["within"] = [[_STEPS[kind], to_json_value(key)] for kind, key in spec.path[1:]]
    if spec.lanes and spec.lanes[0][0] == "inc":
        entry["increments"] = [count[3] for count in spec.lanes]
    if spec.special:
        entry["torch"] = {"class": spec.special.class_name, "dtype": spec.special.dtype_name}
    return entry


def _require(condition: object, text: str) -> None:
    if not condition:
        raise ValueError(text)


def _get(entry: Any, key: str, kind: type) -> Any:
    _require(type(entry) is dict and key in entry, f"'{key}' is missing")
    _require(type(entry[key]) is kind, f"'{key}' must be a {kind.__name__}")
    return entry[key]


def _at(entries: Sequence[Any], index: Any, what: str) -> Any:
    _require(type(index) is int and 0 <= index < len(entries), f"there is no {what} {index!r}")
    return entries[index]


def _check_paths(fields: Sequence[FieldSpec]) -> None:
    """The paths must be the leaves of nested dicts and lists, with each list in order."""
    branches: dict[Any, dict[Any, None]] = {}
    leaves = set()
    for spec in fields:
        path: Path = (spec.store, *spec.path)
        for depth in range(2, len(path)):
            known, (kind, key) = branches.setdefault(path[:depth], {}), path[depth]
            in_order = kind is dict or (kind, key) in known or key == len(known)
            _require(
                in_order and next(iter(known), (kind,))[0] is kind, f"{spec.label!r} is astray"
            )
            known[kind, key] = None
        leaves.add(path)
    _require(len(leaves) == len(fields) and leaves.isdisjoint(branches), "an attribute repeats")


class StructureReader:
    """Raises one of `DECODING_ERRORS` if the structure does not match the columns."""

    def __init__(
        self,
        manifest: dict[str, Any],
        sizes: list[Offsets],
        columns: list[Column],
        objects: list[EncodedObjects],
    ) -> None:
        self._manifest = manifest
        self._entry = _get(manifest, "structure", dict)
        self._sizes = sizes
        self._columns = list(zip(manifest["fields"], columns, strict=True))[::-1]
        self._objects = objects[::-1]
        self._counts: dict[CountKey, Offsets] = {}
        self._nodes: dict[int, CountKey] = {}
        self._has_hooks = _get(self._entry, "custom_rules", bool)

    def read(self) -> Block:
        hetero = _get(self._entry, "heterogeneous", bool)
        stores = [self._store(entry, hetero) for entry in _get(self._entry, "stores", list)]
        _require(stores and stores[0].key is None, "the first store must have the type null")
        _require(len({store.key for store in stores}) == len(stores), "a store repeats")
        read = [self._field(entry, stores) for entry in _get(self._entry, "attributes", list)]
        _require(read and not self._columns and not self._objects, "a column has no attribute")
        fields, values = zip(*read, strict=True)
        _check_paths(fields)
        name = _get(self._entry, "class", str)
        structure = Structure(name, tuple(stores), fields, self._has_hooks)
        return Block(structure, self._manifest["num_graphs"], list(values), self._counts)

    def _store(self, entry: Any, hetero: bool) -> StoreSpec:
        flags = {name: _get(entry, key, bool) for key, name in _FLAGS.items()}
        key, nodes = from_json_value(entry["type"]), entry["nodes"]
        role: Any = "global" if hetero else "graph"
        if key is not None:
            role = "node" if type(key) is str else "edge"
            _require(hetero and (role == "node" or is_edge_type(key)), f"{key!r} is no valid type")
        if nodes is not None:
            self._counts["nodes", key] = _at(self._sizes, nodes, "dimension")
            self._nodes[nodes] = ("nodes", key)
        return StoreSpec(key, role, counted=nodes is not None, **flags)

    def _field(self, entry: Any, stores: list[StoreSpec]) -> tuple[FieldSpec, Any]:
        store = _at(stores, _get(entry, "store", int), "store")
        spec = FieldSpec(store.key, self._path(entry), _get(entry, "form", str))
        if spec.form == "count":
            _require(store.counted and spec.path == ("num_nodes",), "a count has no nodes")
            return spec, None
        _require(spec.form in (*TENSOR_FORMS, "object"), f"{spec.form!r} is no form")
        pending = self._objects if spec.form == "object" else self._columns
        _require(pending, f"{spec.label!r} has no column")
        if spec.form == "object":
            return spec, self._objects.pop()
        stored, column = self._columns.pop()
        spec = spec._replace(type=column.type, checked=stored["check_range"])
        _require(spec.form == "rows" or spec.type[1] == (), f"{spec.label!r} cannot be stacked")
        _require(spec.form != "number" or spec.type[2] == (), f"{spec.label!r} is no number")
        spec = spec._replace(lanes=self._lanes(entry, spec, stored["offset_by"]))
        by_name = "increments" not in entry
        if spec.lanes and (by_name or not self._has_hooks) and rules.is_single(column):
            spec = spec._replace(checked=by_name, single=True)
        if "torch" in entry:
            names = [_get(entry["torch"], key, str) for key in ("class", "dtype")]
            _require(names[0] in SPECIAL_CLASSES, f"{names[0]!r} is no known class of tensor")
            spec = spec._replace(special=Special(names[0], names[1], None))
        return spec, column

    @staticmethod
    def _path(entry: Any) -> Path:
        path = [from_json_value(entry["name"])]
        _require(type(path[0]) is str, "a name must be a string")
        for kind, key in _get(entry, "within", list) if "within" in entry else ():
            _require(kind == "key" or (kind == "item" and type(key) is int), "a step is invalid")
            path.append((dict if kind == "key" else list, from_json_value(key)))
        return tuple(path)

    def _lanes(self, entry: Any, spec: FieldSpec, targets: list[int]) -> tuple[CountKey, ...]:
        if "increments" not in entry:
            _require(self._nodes.keys() >= set(targets), f"{spec.label!r} indexes no nodes")
            return tuple(self._nodes[target] for target in targets)
        lanes = []
        for position, target in zip(_get(entry, "increments", list), targets, strict=True):
            _require(type(position) is int, "an increment must be an integer")
            lanes.append(("inc", spec.store, spec.path, position))
            self._counts[lanes[-1]] = self._sizes[target]
        return tuple(lanes)
