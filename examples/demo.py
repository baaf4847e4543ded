"""Trains a small GIN on fixed-size batches, and times the loader beside PyG's."""

import argparse
import statistics
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from example_data import read_tu_folder
from torch import Tensor
from torch_geometric.data import Batch
from torch_geometric.loader import DataLoader as PygLoader

from isobatch import (
    FixedSizeDataLoader,
    FixedSizeOptions,
    FixedSizeStrategy,
    check_static,
    make_static,
)
from isobatch.datasets import GeneratedMolecules
from isobatch.nn import GIN, global_mean_pool, masked_loss

GRAPHS_PER_BATCH = 32
WIDTH = 32


class Classifier(torch.nn.Module):
    def __init__(self, num_classes: int) -> None:
        super().__init__()
        self.embed = torch.nn.LazyLinear(WIDTH)
        self.gin = GIN(WIDTH, WIDTH, num_layers=2, norm="batch_norm")
        self.head = torch.nn.Linear(WIDTH, num_classes)

    def forward(self, batch: Batch) -> Tensor:
        if batch.x is None:
            x = torch.ones(batch.num_nodes, 1)
        else:
            x = batch.x if batch.x.is_floating_point() else F.one_hot(batch.x[:, 0], 8).float()
        x = self.gin(self.embed(x), batch.edge_index).relu()
        return self.head(global_mean_pool(x, batch.batch))


@torch.no_grad()
def accuracy(model: Classifier, loader: FixedSizeDataLoader) -> float:
    model.eval()
    hits = [(model(batch).argmax(1) == batch.y.view(-1))[batch.graphs_mask] for batch in loader]
    return torch.cat(hits).float().mean().item()


def epoch_seconds(loader: Iterable[Any]) -> float:
    times = []
    for _ in range(4):
        start = time.perf_counter()
        for _ in loader:
            pass
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a TU folder; by default, generated molecules")
    parser.add_argument("--epochs", type=int, default=10)
    arguments = parser.parse_args()

    torch.manual_seed(0)
    dataset = read_tu_folder(arguments.data) if arguments.data else GeneratedMolecules(8192)
    dataset = dataset.shuffle()
    train_set, test_set = dataset[:0.8], dataset[0.8:]
    options = FixedSizeOptions.plan([train_set, test_set], GRAPHS_PER_BATCH)
    packing = {"fixed_size_options": options, "fixed_size_strategy": FixedSizeStrategy.TightPack}
    train = FixedSizeDataLoader(train_set, shuffle=True, **packing)
    test = FixedSizeDataLoader(test_set, **packing)
    print(f"{dataset}\n{options}")

    shapes = {repr(batch) for batch in train}
    print(f"{train.stats.num_batches} batches, {len(shapes)} shape: {', '.join(shapes)}")
    print("Fill:", ", ".join(f"{name} {share:.1%}" for name, share in train.stats.fill.items()))
    ours = epoch_seconds(train)
    theirs = epoch_seconds(PygLoader(train_set, GRAPHS_PER_BATCH, shuffle=True))
    print(
        f"Loading an epoch: {ours * 1e3:.1f} ms, PyG {theirs * 1e3:.1f} ms ({theirs / ours:.0f}x)"
    )

    model = make_static(Classifier(dataset.num_classes))
    print(check_static(model, train))
    print(f"Untrained: test accuracy {accuracy(model, test):.1%}")
    optimizer = torch.optim.Adam(model.parameters(), lr=5e-3)
    for epoch in range(1, arguments.epochs + 1):
        model.train()
        for batch in train:
            optimizer.zero_grad()
            labels = batch.y.view(-1).long()
            masked_loss(F.cross_entropy, model(batch), labels, batch.graphs_mask).backward()
            optimizer.step()
        print(f"Epoch {epoch}: test accuracy {accuracy(model, test):.1%}")


if __name__ == "__main__":
    main()
