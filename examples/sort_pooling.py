"""DGCNN: sort each graph's nodes, keep the first few, and convolve along them."""

import torch
from example_data import molecules
from example_tools import fit, flags, packed_splits
from torch import Tensor, nn
from torch_geometric.data import Batch

from isobatch import make_static
from isobatch.nn import GraphConv, SortAggregation

KEPT, WIDTH = 20, 32


class DGCNN(nn.Module):
    def __init__(self, num_features: int, num_classes: int) -> None:
        super().__init__()
        sizes = [(num_features, WIDTH), (WIDTH, WIDTH), (WIDTH, 1)]
        self.convs = nn.ModuleList(GraphConv(*size) for size in sizes)
        self.sort = SortAggregation(KEPT)
        channels = 2 * WIDTH + 1
        self.head = nn.Sequential(
            nn.Conv1d(1, 16, kernel_size=channels, stride=channels),  # One node at a time.
            nn.ReLU(),
            nn.AvgPool1d(5),
            nn.Flatten(),
            nn.Linear(16 * KEPT // 5, num_classes),
        )

    def forward(self, batch: Batch) -> Tensor:
        layers = [batch.x]
        for conv in self.convs:
            layers.append(conv(layers[-1], batch.edge_index).tanh())
        # The last channel decides the order. The static model gives a row for each graph slot.
        return self.head(self.sort(torch.cat(layers[1:], dim=1), batch.batch).unsqueeze(1))


arguments = flags(__doc__, "a TU folder", epochs=20).parse_args()
dataset = molecules(arguments.data)
model = make_static(DGCNN(dataset.num_features, dataset.num_classes))
fit(model, *packed_splits(dataset), arguments.epochs)
