"""Epochs over a dataset with a transform: PyG's own, against that of `isobatch.transforms`."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch_geometric.loader
import torch_geometric.transforms
from op_workloads import clouds, koala
from timing import fastest, idle_epoch, medians, print_table, versus
from torch_geometric.data import Data, InMemoryDataset
from workloads import fresh

import isobatch
import isobatch.transforms

MOLECULES = 8192


class Case(NamedTuple):
    """`make` takes either module of transforms."""

    name: str
    graphs: str
    make: Callable[[Any], list[Any]]
    is_random: bool = False


def identity(graph: Data) -> Data:
    return graph


CASES = [
    Case("`NormalizeFeatures`", "molecules", lambda T: [T.NormalizeFeatures()]),
    Case(
        "`AddSelfLoops`, `OneHotDegree(12)`",
        "molecules",
        lambda T: [T.AddSelfLoops(), T.OneHotDegree(12)],
    ),
    Case("`Cartesian`", "molecules", lambda T: [T.Cartesian()]),
    Case(
        "`RandomRotate`, `RandomJitter`, `Distance`",
        "molecules",
        lambda T: [T.RandomRotate(180), T.RandomJitter(0.01), T.Distance()],
        is_random=True,
    ),
    Case("`AddRandomWalkPE(20)`", "few molecules", lambda T: [T.AddRandomWalkPE(20)]),
    Case(
        "`SamplePoints(1024)`, `RandomRotate`, `RandomJitter`",
        "meshes",
        lambda T: [T.SamplePoints(1024), T.RandomRotate(180), T.RandomJitter(0.01)],
        is_random=True,
    ),
    Case("`KNNGraph(16)`", "clouds", lambda T: [T.KNNGraph(16)]),
    Case("An identity in Python", "molecules", lambda T: [identity]),
]


def _in_memory(graphs: list[Data]) -> InMemoryDataset:
    dataset = InMemoryDataset()
    dataset.data, dataset.slices = dataset.collate(graphs)
    return dataset


def _molecules(stored: InMemoryDataset, count: int) -> InMemoryDataset:
    graphs = list(fresh(stored)[:count])
    for graph in graphs:
        graph.x, graph.edge_attr = graph.x.float(), graph.edge_attr.float()
        graph.pos = torch.randn(graph.num_nodes, 3)
    return _in_memory(graphs)


def _check(case: Case, datasets: list[InMemoryDataset], size: int) -> None:
    theirs = next(iter(torch_geometric.loader.DataLoader(datasets[0], size)))
    ours = next(iter(isobatch.DataLoader(datasets[1], size)))
    for key, expected in theirs:
        found = ours[key]
        if case.graphs == "clouds" and key == "edge_index":  # Equally near points may swap.
            expected, found = (
                (ours.pos[e[0]] - ours.pos[e[1]]).norm(dim=1).view(-1, 16).sort().values
                for e in (expected, found)
            )
        agree = found.shape == expected.shape
        if not agree or not (case.is_random or torch.allclose(found, expected, atol=1e-5)):
            raise SystemExit(f"{case.name}: '{key}' differs from PyG's")


def _row(case: Case, stored: InMemoryDataset, rounds: int) -> list[object]:
    size = 64 if "molecules" in case.graphs else 32
    chains = [case.make(module) for module in (torch_geometric.transforms, isobatch.transforms)]
    transforms = [x[0] if len(x) == 1 else isobatch.transforms.Compose(x) for x in chains]
    theirs, ours = datasets = [fresh(stored, transform) for transform in transforms]
    _check(case, datasets, size)
    peers = {
        workers: torch_geometric.loader.DataLoader(theirs, size, True, num_workers=workers)
        for workers in (0, 2)
    }
    workers = fastest(peers)
    padded = isobatch.FixedSizeDataLoader(
        ours,
        shuffle=True,
        fixed_size_options=isobatch.FixedSizeOptions.plan(ours, size),
        fixed_size_strategy=isobatch.FixedSizeStrategy.TightPack,
    )
    peer, *times = medians(
        {
            "PyG": partial(idle_epoch, peers[workers]),
            "later": partial(idle_epoch, isobatch.DataLoader(ours, size, True)),
            "first": lambda: idle_epoch(
                isobatch.DataLoader(fresh(ours, transforms[1]), size, True)
            ),
            "padded": partial(idle_epoch, padded),
        },
        rounds,
    ).values()
    graphs = f"{len(stored):,} {case.graphs.split()[-1]}"
    return [
        case.name,
        graphs,
        f"{peer * 1e3:,.0f} ms ({workers})",
        *map(partial(versus, peer), times),
    ]


def _rows(stored: Any, folder: Path | None, rounds: int, matching: str) -> Iterator[list[object]]:
    count = min(len(stored), MOLECULES)
    makers = {
        "molecules": lambda: _molecules(stored, count),
        "few molecules": lambda: _molecules(stored, count // 8),
        "meshes": lambda: _in_memory([koala(folder)] * (count // 16)),
        "clouds": lambda: _in_memory([Data(pos=pos) for pos in clouds(folder, count // 16)]),
    }
    datasets: dict[str, InMemoryDataset] = {}
    can_search = find_spec("pyg_lib") and find_spec("torch_cluster")
    for case in CASES:
        if matching in case.name and (can_search or case.graphs != "clouds"):
            if case.graphs not in datasets:
                datasets[case.graphs] = makers[case.graphs]()
            yield _row(case, datasets[case.graphs], rounds)


def run(stored: Any, folder: Path | None, rounds: int, matching: str = "") -> None:
    loaders = ["`DataLoader`", "Its first epoch", "`FixedSizeDataLoader`"]
    header = ["Transform", "Graphs", "PyG (workers)", *loaders]
    print_table("An epoch with a transform", header, _rows(stored, folder, rounds, matching))
