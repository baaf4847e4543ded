"""The graph classifier of the examples that are about something other than the model."""

import torch
from torch import Tensor
from torch_geometric.data import Batch

from isobatch.nn import GIN, global_mean_pool


class Classifier(torch.nn.Module):
    def __init__(self, num_features: int, num_classes: int) -> None:
        super().__init__()
        self.gin = GIN(num_features, 32, num_layers=2, norm="batch_norm")
        self.head = torch.nn.Linear(32, num_classes)

    def forward(self, batch: Batch) -> Tensor:
        x = self.gin(batch.x, batch.edge_index).relu()
        return self.head(global_mean_pool(x, batch.batch))
