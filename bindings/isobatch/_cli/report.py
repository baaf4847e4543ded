"""What `isobatch plan` finds, as the JSON document and as text."""

import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from isobatch import _native
from isobatch._base.strategies import FixedSizeStrategy
from isobatch._base.text import printable
from isobatch._cli.sources import OVERHEAD, SizedData
from isobatch._native import DimensionKind
from isobatch._schema.packing import pack
from isobatch._schema.planner import WELL_MORE, Demand

DIMENSIONS = ("nodes", "edges")
Report = dict[str, Any]
_OUTLIERS = 5
_KINDS = (DimensionKind.Nodes, DimensionKind.Edges)


class PlanRequest(NamedTuple):
    """The arguments of `isobatch plan`."""

    graphs_per_batch: int
    multiple_of: int
    max_bytes: int | None
    node_bytes: int | None
    edge_bytes: int | None
    exclude: list[str]


def _demands(source: SizedData, request: PlanRequest) -> list[Demand]:
    """With the bytes of features that the arguments give, in the place of the source's."""
    given = zip(_KINDS, (request.node_bytes, request.edge_bytes), strict=True)
    row_bytes = {kind: count + OVERHEAD[kind] for kind, count in given if count is not None}
    return [d._replace(row_bytes=row_bytes.get(d.kind, d.row_bytes)) for d in source.demands]


def _distribution(values: Any) -> dict[str, float]:
    median, p99 = np.percentile(values, [50, 99], method="higher")
    mean = round(float(values.mean()), 2)
    figures = int(values.min()), int(median), mean, int(p99), int(values.max()), int(values.sum())
    return dict(zip(("min", "median", "mean", "p99", "max", "total"), figures, strict=True))


def _outliers(source: SizedData) -> list[dict[str, Any]]:
    """The largest graphs relative to the mean, each size once."""
    sizes = source.sizes
    times_mean = (sizes / np.maximum(sizes.mean(axis=0), 1e-9)).max(axis=1)
    found = []
    for _ in range(_OUTLIERS):
        graph = int(times_mean.argmax())
        if times_mean[graph] < 0:
            break
        entry = {"graph": graph, "nodes": int(sizes[graph, 0]), "edges": int(sizes[graph, 1])}
        line = {} if source.lines is None else {"line": int(source.lines[graph])}
        found.append({**entry, **line, "times_mean": round(float(times_mean[graph]), 1)})
        times_mean[(sizes == sizes[graph]).all(axis=1)] = -1
    return found


def _try_strategy(
    source: SizedData,
    budget: _native.Options,
    strategy: FixedSizeStrategy,
    costs: _native.BudgetRequest,
    max_graphs: int | None = None,
) -> dict[str, Any]:
    slots, graphs = budget.slots, budget.num_graphs
    nodes, edges = (sum(slots[d.name] for d in source.demands if d.kind == k) for k in _KINDS)
    sizes = np.stack([demand.sizes.sizes() for demand in source.demands], axis=1)
    capacity = [slots[demand.name] - demand.spare for demand in source.demands]
    batches = len(pack(sizes, capacity, max_graphs=max_graphs or graphs - 1, strategy=strategy))
    real = *source.sizes.sum(axis=0).tolist(), len(source.sizes)
    fill = zip((*DIMENSIONS, "graphs"), real, (nodes, edges, graphs), strict=True)
    return {
        "num_nodes": nodes,
        "num_edges": edges,
        "num_graphs": graphs,
        "batches": batches,
        "graphs_per_batch": round(len(source.sizes) / batches, 2),
        "fill": {name: total / (slots * batches) if slots else 1.0 for name, total, slots in fill},
        "bytes_per_batch": int(costs.batch_bytes(budget)),
    }


def _cause_of_excess(source: SizedData, request: PlanRequest) -> str:
    demands = [d.sizes for d in source.demands if d.sizes.total]
    times_mean = [sizes.largest * len(sizes) / sizes.total for sizes in demands]
    # The tightest dimension decides how many graphs fit the room that the largest needs.
    if request.multiple_of > 1 and min(times_mean, default=0) <= request.graphs_per_batch:
        return f"--multiple-of {request.multiple_of} rounds the budget up; lower it"
    graph = int(demands[np.argmax(times_mean)].sizes().argmax()) if demands else 0
    place = f"graph {graph}" if source.lines is None else f"the graph on line {source.lines[graph]}"
    nodes, edges = source.sizes[graph]
    return (
        f"every batch needs room for {place}, with {nodes:,} nodes and {edges:,} edges; leave "
        "the largest graphs out for smaller batches"
    )


def _warnings(source: SizedData, request: PlanRequest, strategies: dict[str, Any]) -> Iterator[str]:
    """Where the figures do not follow the arguments."""
    asked, given = request.graphs_per_batch, strategies["TightPack"]["graphs_per_batch"]
    if given > WELL_MORE * asked:
        cause = _cause_of_excess(source, request)
        yield f"A batch holds {given:,.1f} graphs, and not {asked:,}: {cause}."
    if asked > len(source.sizes):
        yield f"A batch cannot hold {asked:,} graphs: the data has {len(source.sizes):,}."
    if request.max_bytes and strategies["PadToMax"]["bytes_per_batch"] > request.max_bytes:
        yield "PadToMax takes more than --max-bytes, which limits only the packed batches."
    for kind, name, count in zip(
        _KINDS, DIMENSIONS, (request.node_bytes, request.edge_bytes), strict=True
    ):
        if count is not None and all(demand.kind != kind for demand in source.demands):
            yield f"--{name[:-1]}-bytes changes nothing: the graphs have no {name}."


def make_report(source: SizedData, request: PlanRequest) -> Report:
    demands = [demand.native() for demand in _demands(source, request)]
    costs = _native.BudgetRequest(
        len(source.sizes),
        demands,
        source.graph_bytes,
        source.batch_bytes,
        request.multiple_of,
        request.max_bytes,
    )
    planned = costs.plan(request.graphs_per_batch)
    per_batch = min(request.graphs_per_batch, len(source.sizes))
    step = request.multiple_of

    def padded_slots(size: int, spare: int = 1) -> int:
        return (size * per_batch + max(spare, 1) + step - 1) // step * step

    largest = {d.name: padded_slots(d.sizes.largest, d.spare) for d in source.demands}
    padded = _native.Options(largest, padded_slots(1), 0, 0, 0)
    strategies = {
        strategy.name: _try_strategy(source, planned, strategy, costs)
        if strategy is not FixedSizeStrategy.PadToMax
        else _try_strategy(source, padded, strategy, costs, per_batch)
        for strategy in FixedSizeStrategy
    }
    options = source.options(planned)
    exclude = f"exclude_keys={request.exclude!r}, " if request.exclude else ""
    geometry = f"padding_edge_length={source.edge_length!r}, " if source.edge_length else ""
    return {
        "data": source.name,
        "num_graphs": len(source.sizes),
        "sizes": dict(zip(DIMENSIONS, map(_distribution, source.sizes.T), strict=True)),
        "outliers": _outliers(source),
        "strategies": strategies,
        "warnings": list(_warnings(source, request, strategies)),
        "counts_features": source.lines is None
        or (request.node_bytes, request.edge_bytes) != (None, None),
        "options": json.loads(options.to_json()),
        "python": "loader = isobatch.FixedSizeDataLoader(dataset, shuffle=True, "
        f"{exclude}{geometry}fixed_size_options=isobatch.{options!r}, "
        "fixed_size_strategy=isobatch.FixedSizeStrategy.TightPack)",
    }


def as_columns(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [[row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])] for row in rows]
    return "\n".join("  " + "   ".join(line) for line in lines)


def as_bytes(count: float) -> str:
    for unit in ("B", "kB", "MB"):
        if count < 1000:
            return f"{count:,.{unit != 'B':d}f} {unit}"
        count /= 1000
    return f"{count:,.1f} GB"


def _strategy_table(report: Report) -> str:
    results = list(report["strategies"].values())
    rows = [["", *report["strategies"]]]
    for name in (*DIMENSIONS, "graphs"):
        rows.append([f"{name[:-1]} slots", *(f"{r[f'num_{name}']:,}" for r in results)])
    rows.append(["batches", *(f"{r['batches']:,}" for r in results)])
    rows.append(["graphs a batch", *(f"{r['graphs_per_batch']:,.1f}" for r in results)])
    for name in (*DIMENSIONS, "graphs"):
        rows.append([f"{name[:-1]} fill", *(f"{r['fill'][name]:.1%}" for r in results)])
    rows.append(["bytes a batch", *(as_bytes(r["bytes_per_batch"]) for r in results)])
    note = (
        "\n  Bytes count indices and masks only: add features with --node-bytes and --edge-bytes."
    )
    return as_columns(rows) + ("" if report["counts_features"] else note)


def as_text(report: Report) -> str:
    sizes = [["", *report["sizes"]["nodes"]]]
    for name, figures in report["sizes"].items():
        sizes.append(
            [name, *(f"{v:,.1f}" if k == "mean" else f"{v:,}" for k, v in figures.items())]
        )
    outliers = [["", *DIMENSIONS, "times the mean"]]
    for entry in report["outliers"]:
        place = f"line {entry['line']}" if "line" in entry else f"graph {entry['graph']}"
        outliers.append(
            [place, *(f"{entry[name]:,}" for name in DIMENSIONS), f"{entry['times_mean']:.1f}"]
        )
    return "\n\n".join(
        [
            f"{printable(report['data'])}: {report['num_graphs']:,} graphs\n{as_columns(sizes)}",
            "The largest graphs. PadToMax keeps this much room for every graph; packing, once a "
            f"batch.\n{as_columns(outliers)}",
            f"One shuffled epoch\n{_strategy_table(report)}",
            *(f"Warning: {text}" for text in report["warnings"]),
            f"In Python\n  {report['python']}",
        ]
    )
