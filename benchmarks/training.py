"""Whole training epochs: stock PyG, against isobatch's loader with a static model."""

import copy
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from timing import medians, print_table, seconds, versus
from torch import Tensor
from torch.nn.functional import mse_loss
from torch_geometric import nn as pyg
from torch_geometric.data import InMemoryDataset
from torch_geometric.loader import DataLoader as PygLoader

import isobatch
from isobatch import FixedSizeDataLoader, FixedSizeOptions, FixedSizeStrategy, make_static, nn

GRAPHS, GRAPHS_PER_BATCH, WIDTH = 8192, 64, 64
MODELS = {
    "GIN": (pyg.GIN, {}),
    "GIN with batch norm": (pyg.GIN, {"norm": "batch_norm"}),
    "GCN": (pyg.GCN, {}),
    "GraphSAGE": (pyg.GraphSAGE, {}),
    "GAT, 4 heads": (pyg.GAT, {"heads": 4}),
}


class Regressor(torch.nn.Module):
    def __init__(self, name: str) -> None:
        super().__init__()
        cls, options = MODELS[name]
        self.gnn = cls(9, WIDTH, num_layers=3, **options)
        self.pool = pyg.global_add_pool
        self.head = torch.nn.Linear(WIDTH, 1)

    def forward(self, x: Tensor, edge_index: Tensor, batch: Tensor) -> Tensor:
        return self.head(self.pool(self.gnn(x.float(), edge_index), batch))


def stock_loss(model: torch.nn.Module, batch: Any) -> Tensor:
    return mse_loss(model(batch.x, batch.edge_index, batch.batch), batch.y.float().view(-1, 1))


def static_loss(model: torch.nn.Module, batch: Any) -> Tensor:
    out = model(batch.x, batch.edge_index, batch.batch, padding=batch)
    return nn.masked_loss(mse_loss, out, batch.y.float().view(-1, 1), batch.graphs_mask)


def epoch(model: torch.nn.Module, loader: Any, loss: Callable[..., Tensor]) -> Callable[[], float]:
    optimizer = torch.optim.Adam(model.parameters())

    def train() -> None:
        for batch in loader:
            optimizer.zero_grad()
            loss(model, batch).backward()
            optimizer.step()

    return partial(seconds, train)


def rows(stored: InMemoryDataset, rounds: int, matching: str) -> Iterator[list[str]]:
    graphs = stored[:GRAPHS]
    fixed = FixedSizeDataLoader(
        graphs,
        shuffle=True,
        fixed_size_options=FixedSizeOptions.plan(graphs, GRAPHS_PER_BATCH),
        fixed_size_strategy=FixedSizeStrategy.TightPack,
    )
    theirs, ours = (
        cls(graphs, GRAPHS_PER_BATCH, shuffle=True) for cls in (PygLoader, isobatch.DataLoader)
    )
    for name in (name for name in MODELS if matching in name):
        model, batch = Regressor(name), next(iter(fixed))
        fresh = partial(copy.deepcopy, model)
        expected = stock_loss(fresh(), isobatch.unpad(batch))
        torch.testing.assert_close(
            static_loss(make_static(fresh()), batch), expected, rtol=1e-4, atol=0
        )
        torch.compiler.reset()
        compiled = torch.compile(static_loss, fullgraph=True, dynamic=False)
        contenders = {
            "PyG": epoch(fresh(), theirs, stock_loss),
            "loader": epoch(fresh(), ours, stock_loss),
            "eager": epoch(make_static(fresh()), fixed, static_loss),
            "compiled": epoch(make_static(fresh()), fixed, compiled),
        }
        peer, *times = medians(contenders, rounds).values()
        yield [name, f"{peer * 1e3:,.0f} ms", *(versus(peer, time) for time in times)]


def run(stored: InMemoryDataset, rounds: int, matching: str = "") -> None:
    header = ["Model", "PyG", "`DataLoader` alone", "`make_static`", "`make_static`, compiled"]
    print_table("A training epoch", header, rows(stored, rounds, matching))
