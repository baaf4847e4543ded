"""Models that predict a property of each molecule."""

import torch
import torch.nn.functional as F
from torch.nn import GRU, BatchNorm1d, Embedding, Linear, Module, ModuleList, ReLU, Sequential
from torch_geometric import utils
from torch_geometric.nn import (
    AttentiveFP,
    BatchNorm,
    DimeNetPlusPlus,
    GINEConv,
    GPSConv,
    MessagePassing,
    NNConv,
    PNAConv,
    SchNet,
    Set2Set,
    global_add_pool,
    global_mean_pool,
)

from zoo.data import BONDS, EDGE_FEATURES, ELEMENTS, FEATURES


def mlp(width):
    return Sequential(
        Linear(width, 2 * width), BatchNorm1d(2 * width), ReLU(), Linear(2 * width, width)
    )


class BondGINConv(MessagePassing):
    def __init__(self, width):
        super().__init__(aggr="add")
        self.mlp, self.bonds = mlp(width), Embedding(BONDS, width)
        self.eps = torch.nn.Parameter(torch.zeros(1))

    def forward(self, x, edge_index, bond):
        return self.mlp((1 + self.eps) * x + self.propagate(edge_index, x=x, e=self.bonds(bond)))

    def message(self, x_j, e):
        return F.relu(x_j + e)


class VirtualNodeGIN(Module):
    def __init__(self, width, depth=3):
        super().__init__()
        self.atoms, self.virtual = Embedding(ELEMENTS, width), Embedding(1, width)
        self.convs = ModuleList(BondGINConv(width) for _ in range(depth))
        self.norms = ModuleList(BatchNorm1d(width) for _ in range(depth))
        self.updates = ModuleList(mlp(width) for _ in range(depth - 1))
        self.head = Linear(width, 1)

    def forward(self, data):
        x = self.atoms(data.z)
        virtual = self.virtual(data.z.new_zeros(data.num_graphs))
        for layer, (conv, norm) in enumerate(zip(self.convs, self.norms, strict=True)):
            x = x + virtual[data.batch]
            if layer < len(self.updates):
                virtual = self.updates[layer](global_add_pool(x, data.batch) + virtual)
            x = F.relu(norm(conv(x, data.edge_index, data.edge_type)))
        return self.head(global_mean_pool(x, data.batch))


class PNA(Module):
    def __init__(self, width, depth=2):
        super().__init__()
        self.atoms, self.bonds = Embedding(ELEMENTS, width), Embedding(BONDS, width)
        how = ["mean", "min", "max", "std"], ["identity", "amplification", "attenuation"]
        degrees = torch.tensor([0, 30, 40, 20, 10])
        self.convs = ModuleList(
            PNAConv(width, width, *how, degrees, edge_dim=width, towers=2) for _ in range(depth)
        )
        self.norms = ModuleList(BatchNorm(width) for _ in range(depth))
        self.lin, self.head = Linear(FEATURES, width), Linear(width, 1)

    def forward(self, data):
        x, edge_attr = self.atoms(data.z) + self.lin(data.x), self.bonds(data.edge_type)
        for conv, norm in zip(self.convs, self.norms, strict=True):
            x = F.relu(norm(conv(x, data.edge_index, edge_attr)))
        return self.head(global_add_pool(x, data.batch))


class Fingerprint(Module):
    def __init__(self, width):
        super().__init__()
        self.net = AttentiveFP(FEATURES, width, 1, EDGE_FEATURES, num_layers=2, num_timesteps=2)

    def forward(self, data):
        return self.net(data.x, data.edge_index, data.edge_attr, data.batch)


class GPS(Module):
    def __init__(self, width, depth=2):
        super().__init__()
        self.lin, self.bonds = Linear(FEATURES, width), Embedding(BONDS, width)
        self.convs = ModuleList(
            GPSConv(width, GINEConv(Sequential(Linear(width, width), ReLU())), heads=4)
            for _ in range(depth)
        )
        self.head = Linear(width, 1)

    def forward(self, data):
        x, edge_attr = self.lin(data.x), self.bonds(data.edge_type)
        for conv in self.convs:
            x = conv(x, data.edge_index, data.batch, edge_attr=edge_attr)
        return self.head(global_add_pool(x, data.batch))


class GatedGCNLayer(MessagePassing):
    def __init__(self, width):
        super().__init__()
        self.A, self.B, self.C, self.D, self.E = (Linear(width, width) for _ in range(5))
        self.node_norm, self.edge_norm = BatchNorm1d(width), BatchNorm1d(width)

    def forward(self, x, e, edge_index):
        gates = self.edge_updater(edge_index, Dx=self.D(x), Ex=self.E(x), Ce=self.C(e))
        out = self.A(x) + self.propagate(edge_index, Bx=self.B(x), sigma=gates.sigmoid())
        return x + F.relu(self.node_norm(out)), e + F.relu(self.edge_norm(gates))

    def edge_update(self, Dx_i, Ex_j, Ce):
        return Dx_i + Ex_j + Ce

    def message(self, Bx_j, sigma):
        return sigma * Bx_j

    def aggregate(self, inputs, index, sigma, dim_size):
        total = utils.scatter(sigma, index, 0, dim_size, reduce="sum")
        return utils.scatter(inputs, index, 0, dim_size, reduce="sum") / (total + 1e-6)


class GatedGCN(Module):
    def __init__(self, width, depth=3):
        super().__init__()
        self.nodes, self.edges = Linear(FEATURES, width), Linear(EDGE_FEATURES, width)
        self.layers = ModuleList(GatedGCNLayer(width) for _ in range(depth))
        self.head = Linear(width, 1)

    def forward(self, data):
        x, e = self.nodes(data.x), self.edges(data.edge_attr)
        for layer in self.layers:
            x, e = layer(x, e, data.edge_index)
        return self.head(global_mean_pool(x, data.batch))


class MPNN(Module):
    def __init__(self, width):
        super().__init__()
        width //= 2
        self.lin = Linear(FEATURES, width)
        kernel = Sequential(Linear(EDGE_FEATURES, width), ReLU(), Linear(width, width * width))
        self.conv, self.gru = NNConv(width, width, kernel, aggr="mean"), GRU(width, width)
        self.readout, self.head = Set2Set(width, processing_steps=2), Linear(2 * width, 1)

    def forward(self, data):
        x = F.relu(self.lin(data.x))
        state = x.unsqueeze(0)
        for _ in range(2):
            message = F.relu(self.conv(x, data.edge_index, data.edge_attr))
            x, state = self.gru(message.unsqueeze(0), state)
            x = x.squeeze(0)
        return self.head(self.readout(x, data.batch))


class SchNetEnergy(Module):
    def __init__(self, width):
        super().__init__()
        self.net = SchNet(width, width, num_interactions=2, num_gaussians=width // 2, cutoff=5.0)

    def forward(self, data):
        return self.net(data.z, data.pos, data.batch)


class DimeNetEnergy(Module):
    def __init__(self, width):
        super().__init__()
        self.net = DimeNetPlusPlus(
            hidden_channels=width,
            out_channels=1,
            num_blocks=1,
            int_emb_size=width // 2,
            basis_emb_size=4,
            out_emb_channels=width,
            num_spherical=2,
            num_radial=2,
            num_after_skip=1,
            num_output_layers=1,
            output_initializer="glorot_orthogonal",
        )

    def forward(self, data):
        return self.net(data.z, data.pos, data.batch)
