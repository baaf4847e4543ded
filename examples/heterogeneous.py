"""Papers and words as two node types, each with a budget and masks of its own."""

from typing import Any

import torch
from example_data import citations
from example_tools import fit, flags
from torch import Tensor
from torch_geometric.data import HeteroData
from torch_geometric.transforms import ToUndirected

from isobatch import FixedSizeNeighborLoader, make_static
from isobatch.nn import BatchNorm, SAGEConv, to_hetero


class Encoder(torch.nn.Module):
    def __init__(self, num_classes: int) -> None:
        super().__init__()
        self.first = SAGEConv(64, 64)
        self.norm = BatchNorm(64)
        self.second = SAGEConv(64, num_classes)

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        return self.second(self.norm(self.first(x, edge_index)).relu(), edge_index)


def for_papers(model: Any, batch: Any) -> tuple[Tensor, Tensor, Tensor]:
    scores = model(batch.x_dict, batch.edge_index_dict, padding=batch)["paper"]
    papers = batch["paper"]
    return scores[: papers.batch_size], papers.y[: papers.batch_size], papers.seed_mask


arguments = flags(__doc__, "an .npz file with x, y and edge_index", epochs=10).parse_args()
source, graph = citations(arguments.data), HeteroData()
# A paper has no features of its own: all that it knows comes along the edges.
graph["paper"].x, graph["paper"].y = torch.zeros(source.num_nodes, 64), source.y
graph["word"].x = torch.randn(source.num_features, 64)
graph["paper", "cites", "paper"].edge_index = source.edge_index
graph["paper", "has", "word"].edge_index = source.x.nonzero().t()
graph = ToUndirected()(graph)

train, test = (
    FixedSizeNeighborLoader(graph, [10, 10], ("paper", mask), batch_size=64, shuffle=True)
    for mask in (source.train_mask, ~source.train_mask)
)
print(train.fixed_size_options)
model = make_static(to_hetero(Encoder(int(source.y.max()) + 1), graph.metadata()))
fit(model, train, test, arguments.epochs, for_papers)
