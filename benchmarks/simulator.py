"""Training on the simulated Mk2: the time to compile, and a step beside the CPU's."""

import copy
import shutil
import statistics
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
from timing import medians, print_table, seconds
from torch import Tensor
from torch.nn import functional
from torch_geometric import nn as pyg
from torch_geometric.datasets import TUDataset

from isobatch import FixedSizeDataLoader, FixedSizeOptions, FixedSizeStrategy, ipu, make_static, nn
from isobatch.datasets import GeneratedMolecules

MODELS = ("GIN", "GCN", "GraphSAGE", "GAT")
GRAPHS_PER_BATCH, WIDTH, MUTAG_GRAPHS = 32, 64, 188


class Classifier(torch.nn.Module):
    def __init__(self, features: int, name: str = "GIN") -> None:
        super().__init__()
        self.gnn = getattr(pyg, name)(features, WIDTH, num_layers=3, norm="batch_norm", dropout=0.1)
        self.head = torch.nn.Linear(WIDTH, 2)

    def forward(self, batch: Any) -> tuple[Tensor, Tensor]:
        x = self.gnn(batch.x.float(), batch.edge_index)
        out = self.head(nn.global_mean_pool(x, batch.batch))
        labels = batch.y.flatten().long()
        return out, nn.masked_loss(functional.cross_entropy, out, labels, batch.graphs_mask)


def loader_of(dataset: Any) -> FixedSizeDataLoader:
    budget = FixedSizeOptions.plan(dataset, GRAPHS_PER_BATCH)
    return FixedSizeDataLoader(dataset, None, True, budget, FixedSizeStrategy.TightPack)


def mutag(data: Path) -> TUDataset:
    """PyG writes beside a dataset, so it gets a copy."""
    with tempfile.TemporaryDirectory() as folder:
        raw = Path(folder, "MUTAG", "raw")
        raw.mkdir(parents=True)
        for file in (data / "tu" / "MUTAG" / "raw").iterdir():
            shutil.copyfile(file, raw / file.name)
        return TUDataset(folder, "MUTAG")


def row(name: str, dataset: Any, rounds: int) -> list[str]:
    batches = list(loader_of(dataset))
    model = make_static(Classifier(dataset.num_features, name))
    on_cpu = copy.deepcopy(model)
    optimizer = torch.optim.Adam(on_cpu.parameters())
    trainer = ipu.trainingModel(model, optimizer=torch.optim.Adam(model.parameters()))

    def compile_again() -> float:
        trainer.destroy()
        return seconds(partial(trainer.compile, batches[0]))

    def cpu_epoch() -> None:
        for batch in batches:
            optimizer.zero_grad()
            on_cpu(batch)[1].backward()
            optimizer.step()

    compilations = [compile_again() for _ in range(rounds)]
    epochs = {"cpu": cpu_epoch, "ipu": lambda: list(map(trainer, batches))}
    times = medians({key: partial(seconds, epoch) for key, epoch in epochs.items()}, rounds)
    cpu, simulated = (time / len(batches) for time in times.values())
    return [
        name,
        f"{statistics.median(compilations):.2f} s (first: {compilations[0]:.2f} s)",
        f"{cpu * 1e3:.1f} ms",
        f"{simulated * 1e3:.1f} ms",
        f"{simulated / cpu:.1f}x",
        f"{trainer.profile().cycles:,}",
    ]


def rows(data: Path | None, rounds: int, matching: str) -> Iterator[list[str]]:
    dataset = GeneratedMolecules(MUTAG_GRAPHS) if data is None else mutag(data)
    return (row(name, dataset, rounds) for name in MODELS if matching in name)


def run(data: Path | None, rounds: int, matching: str = "") -> None:
    header = ["Model", "Compiling", "A step on the CPU", "On the simulator", "Ratio", "Cycles"]
    source = "generated molecules" if data is None else "MUTAG"
    print_table(f"The simulated Mk2, on {source}", header, rows(data, rounds, matching))
