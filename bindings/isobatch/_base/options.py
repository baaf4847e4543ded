"""`FixedSizeOptions`: the budget as users state it."""

import inspect
import json
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from isobatch._base import checks, options_json
from isobatch._base.field import Fields
from isobatch._moved import keeps_stored_path

NodeType: TypeAlias = str
EdgeType: TypeAlias = tuple[str, str, str]


def checked_budget(name: str, value: Any, least: int) -> Any:
    if isinstance(value, Mapping):
        return {key: checks.count(f"{name}[{key!r}]", n, least) for key, n in value.items()}
    return checks.count(name, value, least)


def _by_key(name: str, value: Any) -> dict[Any, Any]:
    if value is not None and not isinstance(value, Mapping):
        raise TypeError(f"{name} must be a dict by key, not {value!r}")
    return dict(value or {})


def _total(budget: int | Mapping[Any, int], types: int) -> int:
    return sum(budget.values()) if isinstance(budget, Mapping) else budget * types


@keeps_stored_path
class FixedSizeOptions:
    """The slots of a fixed-size batch, padding included, and the values that padding takes.

    A loader keeps one node of each type and one graph for padding, so a batch holds up to
    `num_nodes - 1` real nodes, `num_edges` real edges and `num_graphs - 1` real graphs.

    Args:
        num_nodes: An int, which then holds for each node type, or a dict by node type.
        num_edges: The same for edges. The default is N(N - 1), for N nodes in all.
        num_graphs: At least 2.
        node_pad_value: The padding of node-level fields; 0 by default, like the next two.
        edge_pad_value: The padding of edge-level fields.
        graph_pad_value: The padding of graph-level fields.
        pad_graph_defaults: By key, what padding graphs hold in a field of whole graphs: a number or
            a tensor, or any object where the field is no tensor. Such a field holds the value of
            the batch's first graph by default.
        field_budgets: By key or (type, key), the slots of fields with a length of their own, such
            as `face`. A loader derives those that are left out.
        max_graph_nodes: The nodes of the largest graph, as an int or by node type: the width of a
            static model's dense batches. A loader measures it if it is left out.
    """

    max_graph_nodes: int | dict[NodeType, int] | None = None
    _type_counts = (1, 1)
    """The node and edge types that an int stands for. A loader sets it in its own copy."""

    def __init__(
        self,
        num_nodes: int | Mapping[NodeType, int],
        num_edges: int | Mapping[EdgeType, int] | None = None,
        num_graphs: int = 2,
        node_pad_value: float | None = None,
        edge_pad_value: float | None = None,
        graph_pad_value: float | None = None,
        pad_graph_defaults: Mapping[str, Any] | None = None,
        *,
        field_budgets: Mapping[Any, int] | None = None,
        max_graph_nodes: int | Mapping[NodeType, int] | None = None,
    ) -> None:
        def pad(name: str, value: float | None) -> float:
            return 0 if value is None else checks.pad_value(name, value)

        self.num_nodes: int | dict[NodeType, int] = checked_budget("num_nodes", num_nodes, 1)
        if num_edges is None:
            num_edges = self.total_num_nodes * (self.total_num_nodes - 1)
        self.num_edges: int | dict[EdgeType, int] = checked_budget("num_edges", num_edges, 0)
        self.num_graphs = checks.graph_budget("num_graphs", num_graphs)
        self.node_pad_value = pad("node_pad_value", node_pad_value)
        self.edge_pad_value = pad("edge_pad_value", edge_pad_value)
        self.graph_pad_value = pad("graph_pad_value", graph_pad_value)
        self.pad_graph_defaults = _by_key("pad_graph_defaults", pad_graph_defaults)
        self.field_budgets: dict[Any, int] = checked_budget(
            "field_budgets", _by_key("field_budgets", field_budgets), 0
        )
        if max_graph_nodes is not None:
            self.max_graph_nodes = checked_budget("max_graph_nodes", max_graph_nodes, 0)

    @classmethod
    def from_dataset(
        cls,
        dataset: Any,
        batch_size: int,
        sample_limit: int | None = None,
        progress_bar: bool | None = None,
        *,
        fields: Fields | None = None,
        exclude_keys: Iterable[str] | None = None,
        padding_edge_length: float | None = None,
    ) -> "FixedSizeOptions":
        """Room for any `batch_size - 1` graphs: the largest graph times that, plus one, per type.

        Args:
            dataset: Anything that a loader takes.
            batch_size: Becomes `num_graphs`.
            sample_limit: Reads only this many graphs, from the start.
            progress_bar: By default a bar appears on a terminal, if the pass is long.
            fields: As for the loaders.
            exclude_keys: As for the loaders.
            padding_edge_length: As for the loaders, which then keep a second node for padding.
        """
        from isobatch._loaders.measure import measure_dataset

        return measure_dataset(
            dataset,
            batch_size,
            sample_limit,
            progress_bar,
            fields,
            exclude_keys,
            padding_edge_length,
        )

    @classmethod
    def from_loader(cls, loader: Iterable[Any], sample_limit: int = 1000) -> "FixedSizeOptions":
        """A budget that the largest of `sample_limit` batches of `loader` fits into.

        A shorter loader is run again, since shuffling or sampling gives it new batches.
        """
        from isobatch._loaders.measure_batches import measure_loader

        return measure_loader(loader, sample_limit)

    @classmethod
    def plan(
        cls,
        dataset: Any,
        graphs_per_batch: float,
        *,
        multiple_of: int = 1,
        max_bytes: int | None = None,
        fields: Fields | None = None,
        exclude_keys: Iterable[str] | None = None,
        padding_edge_length: float | None = None,
    ) -> "FixedSizeOptions":
        """The budget that wastes least while `TightPack` averages `graphs_per_batch` real graphs.

        The average is within 5% of that, unless the largest graph forces more, `max_bytes` forces
        fewer, or whole batches and `multiple_of` allow nothing so close.

        Args:
            dataset: Anything that a loader takes, or a list or dict of several, such as
                `[train, validation, test]`, so that one shape serves all.
            graphs_per_batch: At least 1.
            multiple_of: Divides every number of slots, `num_graphs` included.
            max_bytes: The most that the tensors of one batch may take.
            fields: As for the loaders.
            exclude_keys: As for the loaders.
            padding_edge_length: As for the loaders, which then keep a second node for padding.
        """
        from isobatch._loaders.measure import plan_options

        return plan_options(
            dataset,
            graphs_per_batch,
            multiple_of,
            max_bytes,
            fields,
            exclude_keys,
            padding_edge_length,
        )

    def to_json(self) -> str:
        """The options as JSON text, which `from_json` reads in this and every later release."""
        return json.dumps(options_json.encode(self.__getstate__()))

    @classmethod
    def from_json(cls, text: str | bytes) -> "FixedSizeOptions":
        """Reads `text` that `to_json` or `isobatch plan --json` wrote."""
        return cls(**options_json.decode(text))

    def is_hetero(self) -> bool:
        """Whether a budget is given by type."""
        return isinstance(self.num_nodes, Mapping) or isinstance(self.num_edges, Mapping)

    def to_hetero(
        self, node_types: Iterable[NodeType], edge_types: Iterable[EdgeType]
    ) -> "FixedSizeOptions":
        """Gives each of `node_types` and `edge_types` the budget that was an int.

        It changes the options in place, and returns them.
        """
        if not isinstance(self.num_nodes, Mapping):
            self.num_nodes = dict.fromkeys(node_types, self.num_nodes)
        if not isinstance(self.num_edges, Mapping):
            self.num_edges = dict.fromkeys(edge_types, self.num_edges)
        return self

    @property
    def total_num_nodes(self) -> int:
        """The node slots of all types together."""
        return _total(self.num_nodes, self._type_counts[0])

    @property
    def total_num_edges(self) -> int:
        """The edge slots of all types together."""
        return _total(self.num_edges, self._type_counts[1])

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_type_counts"}

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, FixedSizeOptions):
            return NotImplemented

        def comparable(options: FixedSizeOptions) -> list[Any]:
            defaults = options.pad_graph_defaults.items()
            plain = {k: v.tolist() if hasattr(v, "tolist") else v for k, v in defaults}
            values = {**options.__getstate__(), "pad_graph_defaults": plain}
            values.pop("max_graph_nodes", None)
            return ["nan" if value != value else value for value in values.values()]

        # A width that is left out is measured, so it agrees with any.
        widths = self.max_graph_nodes, other.max_graph_nodes
        return comparable(self) == comparable(other) and (None in widths or widths[0] == widths[1])

    __hash__ = None  # type: ignore[assignment]

    def __repr__(self) -> str:
        shown = {k: v for k, v in self.__getstate__().items() if v or k.startswith("num_")}
        return f"FixedSizeOptions({', '.join(f'{k}={v!r}' for k, v in shown.items())})"


def own_options(options: Any) -> FixedSizeOptions:
    """A checked copy, which the caller's later changes do not reach."""
    if not isinstance(options, FixedSizeOptions):
        raise TypeError(f"fixed_size_options must be a FixedSizeOptions, not {options!r}")
    names = inspect.signature(FixedSizeOptions).parameters
    return FixedSizeOptions(**{name: getattr(options, name) for name in names})


def graph_slots(batch_size: Any, options: Any) -> int:
    """The number that `batch_size` and the options both state."""
    if options is not None:
        options = own_options(options)
    if batch_size is None:
        return 2 if options is None else int(options.num_graphs)
    slots = checks.graph_budget("batch_size", batch_size)
    if options is not None and options.num_graphs != slots:
        raise ValueError(
            f"batch_size is {slots}, but fixed_size_options.num_graphs is {options.num_graphs}. "
            "Both count the graph slots of a batch: leave batch_size out, or make them equal"
        )
    return slots
