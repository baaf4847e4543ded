"""One wild neighbour spoils a mean, but not a median. Here a tenth of the nodes are wild."""

from typing import Any

import torch
from example_data import citations
from example_tools import fit, flags
from torch import Tensor
from torch_geometric.data import Data

from isobatch.nn import MeanAggregation, MedianAggregation, SimpleConv


class Smoother(torch.nn.Module):
    def __init__(self, num_features: int, num_classes: int, aggregation: Any) -> None:
        super().__init__()
        self.linear = torch.nn.Linear(num_features, num_classes)
        self.conv = SimpleConv(aggregation, combine_root="self_loop")

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        return self.conv(self.linear(x), edge_index)


def for_nodes(model: Any, data: Data) -> tuple[Tensor, Tensor, Tensor]:
    return model(data.x, data.edge_index), data.y, data.mask


arguments = flags(__doc__, "an .npz file with x, y and edge_index", epochs=100).parse_args()
graph = citations(arguments.data)
is_wild = torch.rand(graph.num_nodes) < 0.1
spoilt = graph.clone()
spoilt.x = graph.x + 20 * is_wild[:, None] * torch.randn_like(graph.x)
graph.mask, spoilt.mask = graph.train_mask, ~graph.train_mask


for aggregation in (MeanAggregation(), MedianAggregation()):
    print(f"{aggregation}, trained on the clean graph and tested on the spoilt one")
    model = Smoother(graph.num_features, int(graph.y.max()) + 1, aggregation)
    fit(model, [graph], [spoilt], arguments.epochs, for_nodes)
