"""GraphSAGE on samples of one large graph. Every batch has the same shape."""

from typing import Any

from example_data import citations
from example_tools import fit, flags
from torch import Tensor

from isobatch import FixedSizeNeighborLoader
from isobatch.nn import GraphSAGE


def for_seeds(model: Any, batch: Any) -> tuple[Tensor, Tensor, Tensor]:
    # Seeds come first. In a short last batch, only the mask tells them from their neighbours.
    seeds = slice(batch.batch_size)
    return model(batch.x, batch.edge_index)[seeds], batch.y[seeds], batch.seed_mask


arguments = flags(__doc__, "an .npz file with x, y and edge_index", epochs=5).parse_args()
graph = citations(arguments.data)
train = FixedSizeNeighborLoader(graph, [10, 5], graph.train_mask, batch_size=64, shuffle=True)
test = FixedSizeNeighborLoader(graph, [-1, -1], ~graph.train_mask, batch_size=256)
print(train.fixed_size_options)

model = GraphSAGE(graph.num_features, 64, num_layers=2, out_channels=int(graph.y.max()) + 1)
fit(model, train, test, arguments.epochs, for_seeds)
