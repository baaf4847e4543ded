"""What a key's name says of its level, for a dataset of graphs and for one large graph alike."""

from collections.abc import Collection

from isobatch._columns.rules import E_KEYS, N_KEYS

FEATURE_LEVELS = {"x": "node", "edge_attr": "edge", "edge_weight": "edge"}
"""Keys that are of this level whatever their length."""
OWN_KEYS = frozenset({"face", "edge_label_index", "edge_label", "hyperedge_index"})
_LIKELY_NODE_KEYS = frozenset({"y", "z", "normal", "time"})
# These have three rows, which in a dataset of three-atom molecules is also the number of nodes.
_GRAPH_KEYS = frozenset(
    {"box", "cell", "dipole", "lattice", "pbc", "polarizability", "stress", "virial", "virials"}
)


def level_by_name(name: str, fitting: Collection[str], rows: int | None) -> str | None:
    """Chooses among the levels that a field's length fits. `rows` is that length, if constant."""
    for level, keys in (("edge", E_KEYS), ("node", N_KEYS), ("graph", _GRAPH_KEYS)):
        if level in fitting and (level in name or name in keys):
            return level
    # Isolated atoms and dimers have as many nodes as graphs, or as edges.
    of_atoms = {"forces": "node", "shifts": "edge"}
    of_atoms |= dict.fromkeys(("energy", "stress", "virial"), "graph") if rows == 1 else {}
    for word, level in of_atoms.items():
        if word in name and level in fitting:
            return level
    is_label = name == "y" and "graph" in fitting
    is_of_nodes = name in _LIKELY_NODE_KEYS or name.endswith("_mask")
    if is_of_nodes and "node" in fitting and not (is_label and rows == 1):
        return "node"
    return "graph" if is_label else None
