"""Classifiers of graphs that select, sort or attend over nodes."""

import torch
import torch.nn.functional as F
import torch_geometric.nn as gnn
from torch.nn import BatchNorm1d, Conv1d, Linear, Module, ModuleList
from torch_geometric.nn import global_max_pool as gmp
from torch_geometric.nn import global_mean_pool as gap

from zoo.data import FEATURES


def readout(x, batch):
    return torch.cat([gmp(x, batch), gap(x, batch)], dim=1)


class Hierarchy(Module):
    def __init__(self, width, conv, pool, ratio):
        super().__init__()
        self.convs = ModuleList(conv(size, width) for size in (FEATURES, width, width))
        self.norms = ModuleList(BatchNorm1d(width) for _ in range(3))
        self.pools = ModuleList(pool(width, ratio=ratio) for _ in range(3))
        self.head = gnn.MLP([2 * width, width, 2])

    def forward(self, data):
        x, edge_index, batch, summary = data.x, data.edge_index, data.batch, 0
        for conv, norm, pool in zip(self.convs, self.norms, self.pools, strict=True):
            x = F.elu(norm(conv(x, edge_index)))
            x, edge_index, _, batch, _, _ = pool(x, edge_index, None, batch)
            summary = summary + readout(x, batch)
        return F.log_softmax(self.head(summary), dim=-1)


class TopKNet(Hierarchy):
    def __init__(self, width):
        super().__init__(width, gnn.GraphConv, gnn.TopKPooling, 0.8)


class SAGNet(Hierarchy):
    def __init__(self, width):
        super().__init__(width, gnn.GCNConv, gnn.SAGPooling, 0.5)


class MultisetNet(Module):
    def __init__(self, width):
        super().__init__()
        self.convs = ModuleList([gnn.GCNConv(FEATURES, width), gnn.GCNConv(width, width)])
        self.pool = gnn.GraphMultisetTransformer(2 * width, k=4, heads=4)
        self.head = Linear(2 * width, 2)

    def forward(self, data):
        first = self.convs[0](data.x, data.edge_index).relu()
        second = self.convs[1](first, data.edge_index).relu()
        return self.head(self.pool(torch.cat([first, second], dim=-1), data.batch))


class SortPoolNet(Module):
    def __init__(self, width, k=10):
        super().__init__()
        sizes = [(FEATURES, width), (width, width), (width, 1)]
        self.convs = ModuleList(gnn.GCNConv(*size) for size in sizes)
        self.pool = gnn.SortAggregation(k)
        self.first, self.second = Conv1d(1, 8, 2 * width + 1, 2 * width + 1), Conv1d(8, 8, 3)
        self.head = Linear(8 * (k // 2 - 2), 2)

    def forward(self, data):
        xs = [data.x]
        for conv in self.convs:
            xs.append(conv(xs[-1], data.edge_index).tanh())
        x = self.pool(torch.cat(xs[1:], dim=-1), data.batch).unsqueeze(1)
        x = self.second(F.max_pool1d(self.first(x).relu(), 2)).relu()
        return self.head(x.flatten(1))
