"""The JSON form of `FixedSizeOptions`. Every later release must read what this writes."""

import json
import math
from collections.abc import Mapping
from typing import Any

VERSION = 1
_BUDGETS = ("num_nodes", "num_edges", "field_budgets", "max_graph_nodes")
_PAD_VALUES = ("node_pad_value", "edge_pad_value", "graph_pad_value")
_NOT_FINITE = ("nan", "inf", "-inf")


def _as_key(key: Any) -> Any:
    return tuple(map(_as_key, key)) if isinstance(key, list) else key


def encode(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Budgets by type become lists of [type, slots], since an edge type cannot be a JSON key."""
    document = {"version": VERSION, **arguments}
    for name in _BUDGETS:
        if isinstance(document.get(name), Mapping):
            document[name] = list(map(list, document[name].items()))
    for name in _PAD_VALUES:
        if not math.isfinite(document[name]):
            document[name] = str(document[name])
    for key, value in document["pad_graph_defaults"].items():
        try:
            survives = json.loads(json.dumps({key: value}, allow_nan=False)) == {key: value}
        except (TypeError, ValueError):
            survives = False
        if not survives:
            remedy = ". Give it as a list, with tolist()" if hasattr(value, "tolist") else ""
            raise TypeError(
                f"pad_graph_defaults[{key!r}] is {value!r}, which JSON cannot hold{remedy}"
            )
    return document


def decode(text: str | bytes) -> dict[str, Any]:
    """The constructor's arguments. It also takes the whole output of `isobatch plan --json`."""
    try:
        document = json.loads(text.removeprefix("\ufeff") if isinstance(text, str) else text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"the options are not valid JSON: {error}") from None
    if isinstance(document, dict) and isinstance(document.get("options"), dict):
        document = document["options"]
    if not isinstance(document, dict) or "num_nodes" not in document:
        raise ValueError("the options must be a JSON object with at least num_nodes")
    version = document.pop("version", VERSION)
    if version != VERSION:
        raise ValueError(f"the options have version {version!r}, but this isobatch reads {VERSION}")
    unknown = document.keys() - {*_BUDGETS, *_PAD_VALUES, "num_graphs", "pad_graph_defaults"}
    if unknown:
        raise ValueError(f"the options have unknown keys: {sorted(unknown)}")
    for name in _BUDGETS:
        if isinstance(document.get(name), list):
            try:
                document[name] = {_as_key(key): slots for key, slots in document[name]}
            except (TypeError, ValueError):
                raise ValueError(f"{name} must be a list of [type, slots]") from None
    for name in _PAD_VALUES:
        if document.get(name) in _NOT_FINITE:
            document[name] = float(document[name])
    return document
