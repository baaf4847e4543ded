"""The operators against their fastest peers, forward and with the backward pass."""

import statistics
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import graph_op_cases as graph_cases
import op_cases as cases
import op_workloads as workloads
import torch
from op_cases import Call, Case
from op_workloads import Segments
from timing import print_table, seconds
from torch_geometric.data import InMemoryDataset

from isobatch.nn import knn_graph

# A contender runs for about this long in each round, and gets no more rounds past the limit.
ROUND_SECONDS = 0.04
LIMIT_SECONDS = 4.0

Cases = dict[str, Callable[[], Case]]


def median_times(calls: dict[str, Call], rounds: int) -> dict[str, float]:
    samples: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            goal = sum(samples[name]) + ROUND_SECONDS
            while sum(samples[name]) < min(goal, LIMIT_SECONDS):
                samples[name].append(seconds(call))
    return {name: statistics.median(times) for name, times in samples.items()}


def compare(ours: Call, peers: dict[str, Call], rounds: int) -> list[str]:
    times = median_times({"": ours, **peers}, rounds)
    own = times.pop("")
    if not times:
        return ["none installed", f"{own * 1e3:,.2f} ms"]
    best = min(times, key=times.__getitem__)
    return [
        f"{best} {times[best] * 1e3:,.2f} ms",
        f"{own * 1e3:,.2f} ms, **{times[best] / own:,.1f}x**",
    ]


def with_backward(case: Case, call: Call) -> Call:
    grad = torch.randn_like(case.ours())
    return lambda: torch.autograd.grad(call(), case.leaves, grad, allow_unused=True)


def measure(case: Case, rounds: int) -> list[str]:
    with torch.no_grad():
        result = case.ours()
        for peer in case.peers.values():
            case.check(result, peer())
        forward = compare(case.ours, case.peers, rounds)
    if not case.leaves:
        return [*forward, "", ""]
    peers = {name: with_backward(case, call) for name, call in case.peers.items()}
    return [*forward, *compare(with_backward(case, case.ours), peers, rounds)]


def main_cases(stored: InMemoryDataset, folder: Path | None) -> Cases:
    batch = workloads.molecule_batch(stored)
    readout, messages = Segments(batch.batch, 256), Segments(batch.edge_index[1], batch.num_nodes)
    quartiles = [0.25, 0.5, 0.75]
    return {
        "Median, readout": partial(cases.aggregation, "Median", readout, 64),
        "Median, neighbours": partial(cases.aggregation, "Median", messages, 64),
        "Three quantiles, readout": partial(cases.aggregation, "Quantile", readout, 64, quartiles),
        "Three quantiles, neighbours": partial(
            cases.aggregation, "Quantile", messages, 64, quartiles
        ),
        "Sort": partial(cases.aggregation, "Sort", readout, 64, 30),
        "SplineConv": partial(cases.spline_conv, workloads.spline_mesh(folder), 64),
        "kNN, 3-D": partial(cases.knn, workloads.clouds(folder), 16),
        "kNN, 64-D": partial(cases.knn, torch.randn(32, 1024, 64), 16),
        "Radius": partial(cases.radius, workloads.clouds(folder), 0.15),
        "Gather and sum": partial(cases.gather_sum, batch.edge_index, batch.num_nodes, 64),
        "Sum, neighbours": partial(cases.aggregation, "Sum", messages, 64),
        "Max, neighbours": partial(cases.aggregation, "Max", messages, 64),
        "Power mean, neighbours": partial(cases.aggregation, "PowerMean", messages, 64, 2.5),
        "Dense batch": partial(cases.dense_batch, readout, 64),
    }


def graph_op_cases(stored: InMemoryDataset, folder: Path | None) -> Cases:
    batch = workloads.molecule_batch(stored)
    readout, messages = Segments(batch.batch, 256), Segments(batch.edge_index[1], batch.num_nodes)
    clouds, meshes = workloads.clouds(folder), workloads.mesh_batch(folder)
    return {
        "Farthest points": partial(graph_cases.fps, clouds, 512),
        "Farthest points, one large cloud": partial(
            graph_cases.fps, workloads.surface_points(folder, 100_000)[None], 4096
        ),
        "Farthest points, clouds of 20": partial(graph_cases.fps, torch.randn(400, 20, 3), 10),
        "Farthest points, 64-D": partial(graph_cases.fps, torch.randn(8, 1024, 64), 256),
        "Nearest": partial(graph_cases.nearest, clouds, 256),
        "Interpolation": partial(graph_cases.interpolation, clouds, 256, 128),
        "Voxel grid": partial(graph_cases.voxel_grid, clouds, 0.1),
        "Graclus": partial(graph_cases.graclus, meshes),
        "Max pool": partial(graph_cases.pool, "max_pool", meshes, 64),
        "Average pool": partial(graph_cases.pool, "avg_pool", meshes, 64),
        "Softmax, neighbours, 1 head": partial(graph_cases.softmax, messages, 1),
        "Softmax, neighbours, 8 heads": partial(graph_cases.softmax, messages, 8),
        "Softmax, readout": partial(graph_cases.softmax, readout, 64),
        "Product, neighbours": partial(graph_cases.product, messages, 64),
        "Arg-max, neighbours": partial(graph_cases.argmax, messages, 64),
        "Arg-max, readout, 1 channel": partial(graph_cases.argmax, readout, 1),
        "Triplets, bonds": partial(graph_cases.triplets, batch.edge_index, batch.num_nodes),
        "Triplets, 16 neighbours": lambda: graph_cases.triplets(
            knn_graph(torch.randn(batch.num_nodes, 3), 16, batch.batch), batch.num_nodes
        ),
    }


def shape_cases(stored: InMemoryDataset, folder: Path | None) -> Cases:
    batch = workloads.molecule_batch(stored)
    messages = Segments(batch.edge_index[1], batch.num_nodes)
    shapes = {f"{c} channels": (messages, c) for c in (1, 3, 513)}
    shapes |= {f"a million rows of {c}": (workloads.one_segment(), c) for c in (1, 16)}
    shapes["a hub"] = (workloads.hub(), 64)
    found: Cases = {}
    for shape, (segments, channels) in shapes.items():
        for name, *arguments in (("Median",), ("Sum",), ("Mean",), ("Max",), ("PowerMean", 2)):
            found[f"{name}, {shape}"] = partial(
                cases.aggregation, name, segments, channels, *arguments
            )
        # PyG pads every segment to the largest, so it gets a hub that it can hold.
        few = workloads.hub(250, 2000) if shape == "a hub" else segments
        found[f"Sort, {shape}"] = partial(cases.aggregation, "Sort", few, channels, 30)
        found[f"Dense batch, {shape}"] = partial(cases.dense_batch, segments, channels)
        nodes = max(segments.count, batch.num_nodes)
        edges = torch.stack([torch.randint_like(segments.index, nodes), segments.index])
        found[f"Gather and sum, {shape}"] = partial(cases.gather_sum, edges, nodes, channels)
    mesh = workloads.spline_mesh(folder)
    found |= {f"SplineConv, {c} channels": partial(cases.spline_conv, mesh, c) for c in (1, 3)}
    patch = mesh.edge_subgraph(torch.arange(128)).subgraph(torch.arange(mesh.num_nodes))
    found["SplineConv, 513 channels, 128 edges"] = partial(cases.spline_conv, patch, 513)
    for dimensions, size in ((1, 1024), (513, 1024), (3, 20)):
        clouds = torch.randn(8192 // size, size, dimensions)
        found[f"kNN, {dimensions}-D, clouds of {size}"] = partial(cases.knn, clouds, 16)
    found["kNN, 200,000 points"] = partial(cases.knn, torch.rand(1, 200_000, 3), 16)
    found["Radius, 200,000 points"] = partial(cases.radius, torch.rand(1, 200_000, 3), 0.025)
    return found


def spline_rates(folder: Path | None, rounds: int) -> Iterator[list[str]]:
    mesh = workloads.spline_mesh(folder)
    square = torch.randn(1024, 1024)
    calls = {"torch.mm": lambda: square @ square, "SplineConv": cases.spline_conv(mesh, 64).ours}
    flops = {"torch.mm": 2 * 1024**3, "SplineConv": 2 * mesh.num_edges * 8 * 64 * 64}
    with torch.no_grad():
        for name, time in median_times(calls, rounds).items():
            yield [name, f"{flops[name] / time / 1e9:,.0f}"]


def run(stored: InMemoryDataset, folder: Path | None, rounds: int, matching: str = "") -> None:
    torch.manual_seed(0)
    header = ["Workload", "Fastest peer", "isobatch", "Peer, with backward", "isobatch"]
    tables = {
        "Operators": main_cases,
        "Sampling, pooling and attention": graph_op_cases,
        "Other shapes": shape_cases,
    }
    for title, make in tables.items():
        chosen = {name: case for name, case in make(stored, folder).items() if matching in name}
        print_table(title, header, ([n, *measure(case(), rounds)] for n, case in chosen.items()))
    if matching in "SplineConv":
        print_table("Arithmetic", ["Forward pass", "GFLOP/s"], spline_rates(folder, rounds))
