"""Models of meshes and point clouds."""

import torch
import torch.nn.functional as F
import torch_geometric.transforms as T
from torch.nn import LayerNorm, Linear, Module, ModuleList, ReLU, Sequential
from torch_geometric.nn import (
    MLP,
    DynamicEdgeConv,
    PointNetConv,
    PointTransformerConv,
    SplineConv,
    avg_pool,
    fps,
    global_max_pool,
    global_mean_pool,
    graclus,
    knn,
    knn_graph,
    max_pool,
    max_pool_x,
    radius,
    voxel_grid,
)
from torch_geometric.utils import normalized_cut, scatter

from zoo.data import FEATURES

transform = T.Cartesian(cat=False)


def block(size, width):
    return Sequential(Linear(size, width), ReLU(), Linear(width, width), LayerNorm(width))


class MeshGraphNet(Module):
    def __init__(self, width, depth=3):
        super().__init__()
        self.nodes, self.edges = block(FEATURES, width), block(2, width)
        self.on_edges = ModuleList(block(3 * width, width) for _ in range(depth))
        self.on_nodes = ModuleList(block(2 * width, width) for _ in range(depth))
        self.decoder = Linear(width, 2)

    def forward(self, data):
        x, e = self.nodes(data.x), self.edges(data.edge_attr)
        senders, receivers = data.edge_index
        for on_edges, on_nodes in zip(self.on_edges, self.on_nodes, strict=True):
            e = e + on_edges(torch.cat([x[senders], x[receivers], e], dim=1))
            x = x + on_nodes(torch.cat([x, scatter(e, receivers, dim=0)], dim=1))
        return self.decoder(x)


class VoxelSplineNet(Module):
    def __init__(self, width):
        super().__init__()
        self.first = SplineConv(FEATURES, width // 2, dim=2, kernel_size=3)
        self.second = SplineConv(width // 2, width, dim=2, kernel_size=3)
        self.head = Linear(4 * width, 2)

    def forward(self, data):
        data.x = F.elu(self.first(data.x, data.edge_index, data.edge_attr))
        cluster = voxel_grid(data.pos, batch=data.batch, size=0.2, start=0, end=0.99)
        data.edge_attr = None
        data = max_pool(cluster, data, transform=transform)
        x = F.elu(self.second(data.x, data.edge_index, data.edge_attr))
        cluster = voxel_grid(data.pos, batch=data.batch, size=0.5, start=0, end=0.99)
        x, _ = max_pool_x(cluster, x, data.batch, size=4)
        return self.head(x.view(-1, self.head.in_features))


def cut_weights(edge_index, pos):
    row, col = edge_index
    return normalized_cut(edge_index, (pos[row] - pos[col]).norm(dim=1), num_nodes=pos.size(0))


class GraclusSplineNet(Module):
    def __init__(self, width):
        super().__init__()
        self.first = SplineConv(FEATURES, width // 2, dim=2, kernel_size=3)
        self.second = SplineConv(width // 2, width, dim=2, kernel_size=3)
        self.head = Linear(width, 2)

    def forward(self, data):
        data.x = F.elu(self.first(data.x, data.edge_index, data.edge_attr))
        cluster = graclus(data.edge_index, cut_weights(data.edge_index, data.pos), data.x.size(0))
        data.edge_attr = None
        data = avg_pool(cluster, data, transform=transform)
        x = F.elu(self.second(data.x, data.edge_index, data.edge_attr))
        cluster = graclus(data.edge_index, cut_weights(data.edge_index, data.pos), x.size(0))
        x, batch = max_pool_x(cluster, x, data.batch)
        return self.head(global_mean_pool(x, batch))


class DynamicGraphCNN(Module):
    def __init__(self, width, k=8):
        super().__init__()
        self.first = DynamicEdgeConv(MLP([6, width, width]), k)
        self.second = DynamicEdgeConv(MLP([2 * width, width]), k)
        self.lin, self.head = Linear(2 * width, 2 * width), MLP([2 * width, width, 2])

    def forward(self, data):
        first = self.first(data.pos, data.batch)
        x = self.lin(torch.cat([first, self.second(first, data.batch)], dim=1))
        return self.head(global_max_pool(x, data.batch))


class SetAbstraction(Module):
    def __init__(self, ratio, r, nn):
        super().__init__()
        self.ratio, self.r, self.conv = ratio, r, PointNetConv(nn, add_self_loops=False)

    def forward(self, x, pos, batch):
        index = fps(pos, batch, ratio=self.ratio, random_start=False)
        row, col = radius(pos, pos[index], self.r, batch, batch[index], max_num_neighbors=16)
        targets = None if x is None else x[index]
        x = self.conv((x, targets), (pos, pos[index]), torch.stack([col, row]))
        return x, pos[index], batch[index]


class PointNet2(Module):
    def __init__(self, width):
        super().__init__()
        self.first = SetAbstraction(0.5, 0.4, MLP([3, width, width]))
        self.second = SetAbstraction(0.25, 0.8, MLP([width + 3, width, 2 * width]))
        self.last, self.head = MLP([2 * width + 3, 2 * width, 4 * width]), Linear(4 * width, 2)

    def forward(self, data):
        x, pos, batch = self.second(*self.first(None, data.pos, data.batch))
        return self.head(global_max_pool(self.last(torch.cat([x, pos], dim=1)), batch))


class TransformerBlock(Module):
    def __init__(self, width, k):
        super().__init__()
        self.k = k
        positions, attention = MLP([3, width, width]), MLP([width, width, width])
        self.conv = PointTransformerConv(width, width, pos_nn=positions, attn_nn=attention)

    def forward(self, x, pos, batch):
        return self.conv(x, pos, knn_graph(pos, self.k, batch)).relu()


class PointTransformer(Module):
    def __init__(self, width, k=8):
        super().__init__()
        self.k = k
        self.lin, self.down = (
            MLP([3, width], plain_last=False),
            MLP([width, width], plain_last=False),
        )
        self.first, self.second = TransformerBlock(width, k), TransformerBlock(width, k)
        self.head = Linear(width, 2)

    def forward(self, data):
        pos, batch = data.pos, data.batch
        x = self.down(self.first(self.lin(pos), pos, batch))
        centres = fps(pos, batch, ratio=0.25, random_start=False)
        pairs = knn(pos, pos[centres], self.k, batch, batch[centres])
        x = scatter(x[pairs[1]], pairs[0], dim=0, dim_size=centres.size(0), reduce="max")
        x = self.second(x, pos[centres], batch[centres])
        return self.head(global_mean_pool(x, batch[centres]))
