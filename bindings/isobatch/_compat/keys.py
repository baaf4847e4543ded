"""Checks isobatch's copy of PyG's rules for keys against what PyG does."""

from functools import lru_cache
from typing import Any

import torch
from torch_geometric.data import Data, HeteroData

from isobatch._columns import rules
from isobatch._columns.block import StoreSpec

_SOURCES, _TARGETS = 1009, 1013


def _empty_store(role: str) -> tuple[Any, Any]:
    if role == "graph":
        graph = Data()
        return graph, graph.stores[0]
    graph = HeteroData()
    graph["source"].num_nodes, graph["target"].num_nodes = _SOURCES, _TARGETS
    typed = {"node": "other", "edge": ("source", "to", "target")}
    return graph, graph[typed[role]] if role in typed else graph.stores[0]


def _offsets_agree(role: Any, key: str) -> bool:
    graph, store = _empty_store(role)
    if role != "edge":
        store.num_nodes = _SOURCES
    value = torch.zeros(2, 3, dtype=torch.int64, device="cpu")
    found = torch.as_tensor(graph.__inc__(key, value, store)).flatten().tolist()
    if not rules.holds_indices(StoreSpec(None, role), key):
        return found == [0]
    return found == ([_SOURCES, _TARGETS] if role == "edge" else [_SOURCES])


def _counts_agree(role: str, keys: tuple[str, ...]) -> bool:
    _, store = _empty_store(role)
    for position, key in enumerate(keys):
        store[key] = torch.empty(2 + position, 2 + position, device="meta")
    counting = rules.node_count_key(keys)
    if counting is None:  # PyG can count by the last key only if it has not by an earlier one.
        store["last_node_key"] = torch.empty(1, device="meta")
    return bool(store.num_nodes == (1 if counting is None else 2 + keys.index(counting)))


@lru_cache(maxsize=4096)
def stock_rules_hold(role: str, keys: tuple[str, ...]) -> bool:
    """Whether PyG counts nodes and offsets these keys of a store as `rules` says.

    If not, every graph is asked, as one of a class with its own rules is.
    """
    keys = tuple(key for key in keys if key != "num_nodes")
    offsets_agree = all(_offsets_agree(role, key) for key in keys if "batch" not in key)
    return offsets_agree and (role not in ("graph", "node") or _counts_agree(role, keys))
