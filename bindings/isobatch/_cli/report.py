"""What `isobatch plan` finds, as the JSON document and as text."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from isobatch import _native
from isobatch._cli.sources import Source
from isobatch._options import FixedSizeOptions
from isobatch._packing import pack
from isobatch._strategies import FixedSizeStrategy

DIMENSIONS = ("nodes", "edges")
Report = dict[str, Any]
_OUTLIERS = 5
_INDEX = 8


class Request(NamedTuple):
    graphs_per_batch: int
    multiple_of: int
    max_bytes: int | None
    node_bytes: int | None
    edge_bytes: int | None


def _budget_request(source: Source, request: Request) -> _native.BudgetRequest:
    """Besides its features, a node has an entry in `batch`, an edge two in `edge_index`, and a
    graph one in `ptr`. Each has one in a mask."""
    node = source.node_bytes if request.node_bytes is None else request.node_bytes
    edge = source.edge_bytes if request.edge_bytes is None else request.edge_bytes
    nodes, edges = (_native.Offsets.from_sizes(np.ascontiguousarray(c)) for c in source.sizes.T)
    demands = [
        _native.Demand("nodes", nodes, 1, node + _INDEX + 1),
        _native.Demand("edges", edges, 0, edge + 2 * _INDEX + 1),
    ]
    per_graph = source.graph_bytes + _INDEX + 1
    return _native.BudgetRequest(
        len(source.sizes), demands, per_graph, _INDEX, request.multiple_of, request.max_bytes
    )


def _distribution(values: Any) -> dict[str, float]:
    median, p99 = np.percentile(values, [50, 99], method="higher")
    mean = round(float(values.mean()), 2)
    figures = int(values.min()), int(median), mean, int(p99), int(values.max()), int(values.sum())
    return dict(zip(("min", "median", "mean", "p99", "max", "total"), figures, strict=True))


def _outliers(source: Source) -> list[dict[str, Any]]:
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
    source: Source,
    budget: _native.Options,
    strategy: FixedSizeStrategy,
    costs: _native.BudgetRequest,
) -> dict[str, Any]:
    nodes, edges, graphs = budget.slots["nodes"], budget.slots["edges"], budget.num_graphs
    batches = len(pack(source.sizes, [nodes - 1, edges], max_graphs=graphs - 1, strategy=strategy))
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


def make_report(source: Source, request: Request) -> Report:
    costs = _budget_request(source, request)
    planned = costs.plan(request.graphs_per_batch)
    per_batch = min(request.graphs_per_batch, len(source.sizes))
    largest = zip(DIMENSIONS, source.sizes.max(axis=0).tolist(), strict=True)
    padded = _native.Options(
        {name: size * per_batch + 1 for name, size in largest}, per_batch + 1, 0, 0, 0
    )
    options = FixedSizeOptions(planned.slots["nodes"], planned.slots["edges"], planned.num_graphs)
    return {
        "data": source.name,
        "num_graphs": len(source.sizes),
        "sizes": dict(zip(DIMENSIONS, map(_distribution, source.sizes.T), strict=True)),
        "outliers": _outliers(source),
        "strategies": {
            strategy.name: _try_strategy(
                source,
                padded if strategy is FixedSizeStrategy.PadToMax else planned,
                strategy,
                costs,
            )
            for strategy in FixedSizeStrategy
        },
        "counts_features": bool(source.lines is None or request.node_bytes or request.edge_bytes),
        "options": json.loads(options.to_json()),
        "python": "loader = isobatch.FixedSizeDataLoader(dataset, shuffle=True, "
        f"fixed_size_options=isobatch.{options!r}, "
        "fixed_size_strategy=isobatch.FixedSizeStrategy.TightPack)",
    }


def _table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [[row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])] for row in rows]
    return "\n".join("  " + "   ".join(line) for line in lines)


def _bytes(count: float) -> str:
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
    rows.append(["bytes a batch", *(_bytes(r["bytes_per_batch"]) for r in results)])
    note = (
        "\n  Bytes count indices and masks only: add features with --node-bytes and --edge-bytes."
    )
    return _table(rows) + ("" if report["counts_features"] else note)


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
    name = report["data"] if report["data"].isprintable() else ascii(report["data"])
    return "\n\n".join(
        [
            f"{name}: {report['num_graphs']:,} graphs\n{_table(sizes)}",
            "The largest graphs. PadToMax keeps this much room for every graph; packing, once a "
            f"batch.\n{_table(outliers)}",
            f"One shuffled epoch\n{_strategy_table(report)}",
            f"In Python\n  {report['python']}",
        ]
    )
