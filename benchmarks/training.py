"""Whole epochs of a model: stock PyG, against isobatch's loader with a static model."""

import copy
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from timing import medians, print_table, seconds, versus
from torch import Tensor
from torch.nn import Module
from torch.nn.functional import mse_loss
from torch_geometric.data import InMemoryDataset
from torch_geometric.loader import DataLoader as PygLoader
from training_models import MODELS

import isobatch
from isobatch import FixedSizeDataLoader, FixedSizeOptions, FixedSizeStrategy, make_static, nn

GRAPHS = 8192
# Each is a width, and the graphs of a batch.
SIZES = [(32, 64), (32, 256), (64, 64), (64, 256), (100, 128), (128, 64), (128, 256), (300, 64)]
SIZES += [(64, 8)]


def stock_loss(model: Module, batch: Any) -> Tensor:
    return mse_loss(model(batch), batch.y.float().view(-1, 1))


def static_loss(model: Module, batch: Any) -> Tensor:
    return nn.masked_loss(mse_loss, model(batch), batch.y.float().view(-1, 1), batch.graphs_mask)


def training(model: Module, loader: Any, loss: Callable[..., Tensor]) -> Callable[[], float]:
    optimizer = torch.optim.Adam(model.parameters(), fused=True)

    def train() -> None:
        for batch in loader:
            optimizer.zero_grad()
            loss(model, batch).backward()
            optimizer.step()

    return partial(seconds, train)


def evaluation(model: Module, loader: Any, loss: Callable[..., Tensor]) -> Callable[[], float]:
    model.eval()
    return partial(seconds, torch.no_grad()(lambda: sum(loss(model, batch) for batch in loader)))


class Contest:
    """One model at one size, with each side's loader."""

    def __init__(self, graphs: InMemoryDataset, name: str, width: int, per_batch: int) -> None:
        torch.manual_seed(0)
        self.fresh = partial(copy.deepcopy, MODELS[name](width))
        self.theirs = PygLoader(graphs, per_batch, shuffle=True)
        self.fixed = FixedSizeDataLoader(
            graphs,
            shuffle=True,
            fixed_size_options=FixedSizeOptions.plan(graphs, per_batch),
            fixed_size_strategy=FixedSizeStrategy.TightPack,
        )
        batch = next(iter(self.fixed))
        expected = stock_loss(self.fresh(), isobatch.unpad(batch))
        actual = static_loss(make_static(self.fresh()), batch)
        torch.testing.assert_close(actual, expected, rtol=1e-4, atol=0)

    def pair(self, epoch: Callable[..., Callable[[], float]]) -> dict[str, Callable[[], float]]:
        return {
            "PyG": epoch(self.fresh(), self.theirs, stock_loss),
            "static": epoch(make_static(self.fresh()), self.fixed, static_loss),
        }


def beside_peers(graphs: InMemoryDataset, names: list[str], rounds: int) -> Iterator[list[str]]:
    for name in names:
        contest = Contest(graphs, name, 128 if "OGB" in name else 64, 64)
        torch.compiler.reset()
        stock, static = contest.pair(training).values()
        their_compiled = torch.compile(contest.fresh(), dynamic=True)
        our_compiled = torch.compile(static_loss, fullgraph=True, dynamic=False)
        loader = isobatch.DataLoader(graphs, 64, shuffle=True)
        contenders = [
            stock,
            training(their_compiled, contest.theirs, stock_loss),
            training(contest.fresh(), loader, stock_loss),
            static,
            training(make_static(contest.fresh()), contest.fixed, our_compiled),
        ]
        peer, *times = medians(dict(enumerate(contenders)), rounds).values()
        yield [name, f"{peer * 1e3:,.0f} ms", *(versus(peer, time) for time in times)]


def by_size(graphs: InMemoryDataset, names: list[str], rounds: int) -> Iterator[list[object]]:
    for width, per_batch in SIZES:
        cells = []
        for name in names:
            contest = Contest(graphs, name, width, per_batch)
            times = [medians(contest.pair(epoch), rounds) for epoch in (training, evaluation)]
            cells.append(" / ".join(f"{pair['PyG'] / pair['static']:.1f}" for pair in times))
        yield [width, per_batch, *cells]


def run(stored: InMemoryDataset, rounds: int, matching: str = "") -> None:
    names = [name for name in MODELS if matching in name]
    header = ["Model", "PyG", "PyG, compiled", "`DataLoader` alone", "`make_static`"]
    rows = beside_peers(stored[:GRAPHS], names, rounds)
    print_table("A training epoch", [*header, "`make_static`, compiled"], rows)


def run_sizes(stored: InMemoryDataset, rounds: int, matching: str = "") -> None:
    names = [name for name in MODELS if matching in name]
    title = "Times as fast as PyG, in training / in evaluation"
    print_table(title, ["Width", "Graphs", *names], by_size(stored[:GRAPHS], names, rounds))
