"""What the examples share: their flags, packed loaders, and a loop that trains a classifier."""

import argparse
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from isobatch import FixedSizeDataLoader, FixedSizeOptions, FixedSizeStrategy
from isobatch.nn import masked_loss

Predict = Callable[[Any, Any], tuple[Tensor, Tensor, Tensor]]
"""From a model and a batch to the scores, the labels, and a mask of the real ones."""


def flags(description: str | None, data: str, epochs: int) -> argparse.ArgumentParser:
    """Also seeds PyTorch, so that a run can be repeated."""
    torch.manual_seed(0)
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, help=f"{data}; by default, generated data")
    parser.add_argument("--epochs", type=int, default=epochs)
    return parser


def packed_splits(
    dataset: Any, graphs_per_batch: int = 32, **arguments: Any
) -> tuple[FixedSizeDataLoader, FixedSizeDataLoader]:
    """A training and a test loader, whose batches all have one shape."""
    train, test = dataset[: len(dataset) * 4 // 5], dataset[len(dataset) * 4 // 5 :]
    packing: dict[str, Any] = {
        "fixed_size_options": FixedSizeOptions.plan([train, test], graphs_per_batch),
        "fixed_size_strategy": FixedSizeStrategy.TightPack,
    }
    return (
        FixedSizeDataLoader(train, shuffle=True, **packing, **arguments),
        FixedSizeDataLoader(test, **packing),
    )


def for_graphs(model: Any, batch: Any) -> tuple[Tensor, Tensor, Tensor]:
    return model(batch), batch.y, batch.graphs_mask


@torch.no_grad()
def accuracy(model: Any, loader: Iterable[Any], predict: Predict = for_graphs) -> float:
    model.eval()
    results = (predict(model, batch) for batch in loader)
    hits = torch.cat([(scores.argmax(1) == labels)[mask] for scores, labels, mask in results])
    return hits.float().mean().item()


def fit(
    model: Any,
    train: Iterable[Any],
    test: Iterable[Any],
    epochs: int,
    predict: Predict = for_graphs,
) -> None:
    print(f"Untrained: test accuracy {accuracy(model, test, predict):.1%}")
    optimizer = torch.optim.Adam(model.parameters(), lr=5e-3)
    for _ in range(epochs):
        model.train()
        for batch in train:
            optimizer.zero_grad()
            masked_loss(cross_entropy, *predict(model, batch)).backward()
            optimizer.step()
    print(f"Trained: test accuracy {accuracy(model, test, predict):.1%}")
