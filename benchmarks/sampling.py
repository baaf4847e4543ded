"""Sampling from one large graph, against PyG's loaders with pyg-lib where that is installed."""

import statistics
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from timing import drain, fastest, idle_epoch, medians, print_table, seconds, versus
from torch.nn.functional import cross_entropy
from torch_geometric import loader as pyg
from torch_geometric.data import Data, HeteroData
from torch_geometric.nn import GraphSAGE
from torch_geometric.typing import WITH_PYG_LIB

import isobatch
from isobatch.nn import masked_loss

FAN_OUTS, FEATURES = [15, 10], 128
LARGE_EDGES = (500_000, 5_000_000, 50_000_000)


def generated(nodes: int, edges: int, features: int = FEATURES) -> Data:
    """Sources have a heavy tail, and targets are uniform."""
    generator = torch.Generator().manual_seed(0)
    edge_index = torch.randint(nodes, (2, edges), generator=generator)
    edge_index[0] = edge_index[0].square() // nodes
    return Data(x=torch.rand(nodes, features, generator=generator), edge_index=edge_index)


def social(folder: Path | None, nodes: int) -> Data:
    if folder is None:
        return generated(nodes, 15 * nodes)
    edges = torch.from_numpy(np.load(folder / "github.npz")["edge_index"]).long()
    return Data(x=torch.rand(int(edges.max()) + 1, FEATURES), edge_index=edges)


def hetionet(folder: Path) -> HeteroData:
    data, counts = HeteroData(), {}
    for key, array in np.load(folder / "hetionet.npz").items():
        source, name, target = key.split("__")
        data[source, name, target].edge_index = torch.from_numpy(array).long()
        for node_type, ends in zip((source, target), array, strict=True):
            counts[node_type] = max(counts.get(node_type, 0), int(ends.max()) + 1)
    for node_type, count in counts.items():
        data[node_type].x = torch.rand(count, FEATURES)
    return data


def mean_nodes(loader: Any) -> float:
    return statistics.mean(isobatch.unpad(batch).num_nodes for batch in islice(loader, 20))


def compare(
    name: str, make: Callable[..., Any], peer: Callable[..., Any], rounds: int
) -> list[str]:
    built: list[Any] = []
    set_up = seconds(lambda: built.append(make()))
    (ours,) = built
    contenders = {"ours": partial(idle_epoch, ours)}
    if WITH_PYG_LIB:
        assert 0.9 < mean_nodes(ours) / mean_nodes(peer()) < 1.1
        peers = {workers: peer(num_workers=workers) for workers in (0, 2)}
        best = fastest(peers)
        contenders["PyG"] = partial(idle_epoch, peers[best])
    times = medians(contenders, rounds)
    own, fill = (
        times.pop("ours"),
        f"{max(v for k, v in ours.stats.fill.items() if 'nodes' in k):.0%}",
    )
    if not times:
        return [name, "needs pyg-lib", f"{own * 1e3:,.1f} ms", fill, f"{set_up * 1e3:,.0f} ms"]
    peer_time = f"{times['PyG'] * 1e3:,.0f} ms ({best})"
    return [name, peer_time, versus(times["PyG"], own), fill, f"{set_up * 1e3:,.0f} ms"]


def epochs(folder: Path | None, nodes: int, rounds: int, matching: str) -> Iterator[list[str]]:
    graph = social(folder, nodes)
    by_node = isobatch.FixedSizeNeighborLoader, pyg.NeighborLoader
    by_link = isobatch.FixedSizeLinkNeighborLoader, pyg.LinkNeighborLoader
    links = {"edge_label_index": graph.edge_index[:, ::16], "neg_sampling_ratio": 1.0}
    cases = {
        "1,024 seeds": (by_node, graph, {"batch_size": 1024}),
        "128 seeds": (by_node, graph, {"batch_size": 128}),
        "128 seeds, disjoint": (by_node, graph, {"batch_size": 128, "disjoint": True}),
        "256 links": (by_link, graph, {"batch_size": 256, **links}),
    }
    if folder is not None:
        typed = hetionet(folder)
        for size in (1024, 128):
            arguments = {"batch_size": size, "input_nodes": "Gene"}
            cases[f"Hetionet, {size:,} genes"] = (by_node, typed, arguments)
    for name, (classes, data, arguments) in cases.items():
        if matching in name:
            make, peer = (partial(c, data, FAN_OUTS, shuffle=True, **arguments) for c in classes)
            yield compare(name, make, peer, rounds)


def drop_in(folder: Path | None, nodes: int, rounds: int, matching: str) -> Iterator[list[str]]:
    graph = social(folder, nodes)
    cases = {f"{size:,} seeds": (FAN_OUTS, size, True) for size in (1024, 128)}
    cases |= {f"All neighbours of {size:,}": ([-1], size, False) for size in (64, 256, 1024)}
    for name, (fan_outs, size, shuffle) in cases.items():
        if matching not in f"NeighborLoader, {name}":
            continue
        make, peer = (
            partial(cls, graph, fan_outs, batch_size=size, shuffle=shuffle)
            for cls in (isobatch.NeighborLoader, pyg.NeighborLoader)
        )
        ours, set_up = make(), f"{seconds(make) * 1e3:,.0f} ms"
        contenders = {"ours": partial(idle_epoch, ours)}
        if not WITH_PYG_LIB:
            yield [
                name,
                "needs pyg-lib",
                f"{medians(contenders, rounds)['ours'] * 1e3:,.1f} ms",
                set_up,
            ]
            continue
        assert 0.9 < mean_nodes(ours) / mean_nodes(peer()) < 1.1
        peers = {workers: peer(num_workers=workers) for workers in (0, 2)}
        best = fastest(peers)
        times = medians({**contenders, "PyG": partial(idle_epoch, peers[best])}, rounds)
        yield [
            name,
            f"{times['PyG'] * 1e3:,.0f} ms ({best})",
            versus(times["PyG"], times["ours"]),
            set_up,
        ]


def scaling(edge_counts: tuple[int, ...], rounds: int) -> Iterator[list[str]]:
    for edges in edge_counts:
        nodes = edges // 25
        graph, built = generated(nodes, edges), []
        make = partial(
            isobatch.FixedSizeNeighborLoader,
            graph,
            FAN_OUTS,
            torch.randint(nodes, (6400,)),
            batch_size=32,
        )
        set_up = seconds(lambda built=built, make=make: built.append(make()))
        loader = built[0]
        time = medians({0: partial(seconds, partial(drain, loader))}, rounds)[0] / len(loader)
        size = loader._source.graph.index_bytes
        yield [
            f"{nodes:,}, {edges:,}",
            f"{mean_nodes(loader):,.0f}",
            f"{time * 1e6:,.0f} µs",
            f"{size / 1e6:,.0f} MB",
            f"{16 * (nodes + edges) / 1e6:,.0f} MB",
            f"{set_up:,.2f} s",
        ]


def accuracy(graph: Data, make: Callable[..., Any], seed: int) -> float:
    torch.manual_seed(seed)
    train, test = torch.randperm(graph.num_nodes).tensor_split([1000])
    loader = make(graph, FAN_OUTS, train, batch_size=128, shuffle=True)
    model = GraphSAGE(graph.num_features, 64, 2, int(graph.y.max()) + 1, dropout=0.5)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for batch in (batch for _ in range(3) for batch in loader):
        size = batch.batch_size
        mask = batch.get("seed_mask", torch.ones(size, dtype=torch.bool))
        optimizer.zero_grad()
        out = model(batch.x, batch.edge_index)
        masked_loss(cross_entropy, out[:size], batch.y[:size], mask).backward()
        optimizer.step()
    guesses = model.eval()(graph.x, graph.edge_index).argmax(dim=1)
    return float((guesses == graph.y)[test].float().mean())


def cora(folder: Path) -> Data:
    arrays = {key: torch.from_numpy(array) for key, array in np.load(folder / "cora.npz").items()}
    return Data(x=arrays["x"].float(), y=arrays["y"].long(), edge_index=arrays["edge_index"].long())


def accuracies(folder: Path) -> Iterator[list[str]]:
    graph = cora(folder)
    for make in [isobatch.FixedSizeNeighborLoader, pyg.NeighborLoader][: 1 + WITH_PYG_LIB]:
        found = [accuracy(graph, make, seed) for seed in range(10)]
        yield [
            f"`{make.__name__}`",
            f"{statistics.mean(found):.1%}",
            f"{statistics.stdev(found):.1%}",
        ]


def run(folder: Path | None, nodes: int, rounds: int, matching: str = "") -> None:
    """`nodes` is the size of the generated graph, which scales the large ones too."""
    warnings.simplefilter("ignore", isobatch.IsobatchWarning)
    header = ["Batch", "PyG (workers)", "isobatch", "Node slots filled", "Set-up"]
    print_table("An epoch of samples", header, epochs(folder, nodes, rounds, matching))
    header = ["Batch", "PyG (workers)", "isobatch", "Set-up"]
    print_table("NeighborLoader", header, drop_in(folder, nodes, rounds, matching))
    if matching in "Large graphs":
        sizes = LARGE_EDGES if nodes > 30_000 else (25 * nodes,)
        header = ["Nodes, edges", "Sampled nodes", "A batch", "Index", "16 bytes each", "Set-up"]
        print_table("Large graphs", header, scaling(sizes, rounds))
    if folder is not None and matching in "Cora":
        print_table("GraphSAGE on Cora", ["Loader", "Accuracy", "Deviation"], accuracies(folder))
