"""The models of the training benchmark, written with PyG alone."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import BatchNorm1d, Embedding, Linear, Module, ModuleList, ReLU, Sequential
from torch.nn import functional as F
from torch_geometric import nn as pyg

LAYERS = 3
# The rows of the table for each feature of an atom and of a bond.
ATOM_VALUES, BOND_VALUES = (119, 5, 12, 12, 10, 6, 8, 4, 4), (22, 6, 3)


class Regressor(Module):
    """One of PyG's model classes, a sum over each graph and a linear head."""

    def __init__(self, cls: type, width: int, **options: Any) -> None:
        super().__init__()
        self.gnn, self.head = cls(len(ATOM_VALUES), width, LAYERS, **options), Linear(width, 1)

    def forward(self, data: Any) -> Tensor:
        x = self.gnn(data.x.float(), data.edge_index)
        return self.head(pyg.global_add_pool(x, data.batch))


class Encoder(Module):
    def __init__(self, values: tuple[int, ...], width: int) -> None:
        super().__init__()
        self.tables = ModuleList(Embedding(count, width) for count in values)

    def forward(self, features: Tensor) -> Any:
        total = 0
        for column in range(features.shape[1]):
            total += self.tables[column](features[:, column])
        return total


class BondConv(pyg.MessagePassing):
    def __init__(self, width: int) -> None:
        super().__init__(aggr="add")
        wide = 2 * width
        self.mlp = Sequential(Linear(width, wide), BatchNorm1d(wide), ReLU(), Linear(wide, width))
        self.bonds, self.eps = Encoder(BOND_VALUES, width), torch.nn.Parameter(torch.zeros(1))

    def forward(self, x: Tensor, edge_index: Tensor, edge_attr: Tensor) -> Tensor:
        around = self.propagate(edge_index, x=x, edge_attr=self.bonds(edge_attr))
        return self.mlp((1 + self.eps) * x + around)

    def message(self, x_j: Tensor, edge_attr: Tensor) -> Tensor:
        return F.relu(x_j + edge_attr)

    def update(self, aggr_out: Tensor) -> Tensor:
        return aggr_out


class OgbGin(Module):
    """The shape of OGB's baseline: embedded atoms and bonds, and a layer of the user's own."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.atoms, self.head = Encoder(ATOM_VALUES, width), Linear(width, 1)
        self.convs = ModuleList(BondConv(width) for _ in range(LAYERS))
        self.norms = ModuleList(BatchNorm1d(width) for _ in range(LAYERS))

    def forward(self, data: Any) -> Tensor:
        x = self.atoms(data.x)
        for layer, (conv, norm) in enumerate(zip(self.convs, self.norms, strict=True)):
            x = norm(conv(x, data.edge_index, data.edge_attr))
            x = x if layer == LAYERS - 1 else F.relu(x)
        return self.head(pyg.global_mean_pool(x, data.batch))


MODELS: dict[str, Callable[[int], Module]] = {
    "GIN": partial(Regressor, pyg.GIN),
    "GIN with batch norm": partial(Regressor, pyg.GIN, norm="batch_norm"),
    "GCN": partial(Regressor, pyg.GCN),
    "GraphSAGE": partial(Regressor, pyg.GraphSAGE),
    "GAT, 4 heads": partial(Regressor, pyg.GAT, heads=4),
    "OGB-style GIN": OgbGin,
}
