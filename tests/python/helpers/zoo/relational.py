"""Models of graphs with several kinds of edge or node."""

from torch.nn import Linear, Module, ModuleDict, ModuleList
from torch_geometric.nn import HANConv, HGTConv, RGCNConv, global_mean_pool

from zoo.data import BONDS, EDGE_TYPES, FEATURES, NODE_TYPES


class RGCN(Module):
    def __init__(self, width):
        super().__init__()
        self.first = RGCNConv(FEATURES, width, BONDS, num_bases=2)
        self.second = RGCNConv(width, width, BONDS)
        self.head = Linear(width, 2)

    def forward(self, data):
        x = self.first(data.x, data.edge_index, data.edge_type).relu()
        x = self.second(x, data.edge_index, data.edge_type).relu()
        return self.head(global_mean_pool(x, data.batch))


class HAN(Module):
    def __init__(self, width):
        super().__init__()
        self.conv = HANConv(FEATURES, width, (NODE_TYPES, EDGE_TYPES), heads=2)
        self.head = Linear(width, 2)

    def forward(self, data):
        return self.head(self.conv(data.x_dict, data.edge_index_dict)["paper"])


class HGT(Module):
    def __init__(self, width):
        super().__init__()
        self.lins = ModuleDict({name: Linear(FEATURES, width) for name in NODE_TYPES})
        self.convs = ModuleList(
            HGTConv(width, width, (NODE_TYPES, EDGE_TYPES), 2) for _ in range(2)
        )
        self.head = Linear(width, 2)

    def forward(self, data):
        x_dict = {name: self.lins[name](x).relu() for name, x in data.x_dict.items()}
        for conv in self.convs:
            x_dict = conv(x_dict, data.edge_index_dict)
        return self.head(x_dict["author"])
