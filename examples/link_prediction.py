"""Tells held-out citations from random pairs of papers, with negatives drawn by the loader."""

from typing import Any

import torch
from example_data import citations
from example_tools import fit, flags
from torch import Tensor
from torch_geometric.transforms import RandomLinkSplit

from isobatch import FixedSizeLinkNeighborLoader
from isobatch.nn import GraphSAGE


def for_links(model: Any, batch: Any) -> tuple[Tensor, Tensor, Tensor]:
    sources, targets = model(batch.x, batch.edge_index)[batch.edge_label_index]
    near = 1 - (sources - targets).square().sum(dim=1)
    return torch.stack([-near, near], dim=1), batch.edge_label.long(), batch.edge_label_mask


arguments = flags(__doc__, "an .npz file with x, y and edge_index", epochs=10).parse_args()
graph = citations(arguments.data)
# The links to predict are kept out of the edges that the model sees.
split = RandomLinkSplit(0.0, 0.1, True, disjoint_train_ratio=0.3, neg_sampling_ratio=0.0)
train_graph, _, test_graph = split(graph)
train, test = (
    FixedSizeLinkNeighborLoader(
        part,
        [10, 5],
        edge_label_index=part.edge_label_index,
        neg_sampling_ratio=1.0,
        batch_size=128,
        shuffle=True,
    )
    for part in (train_graph, test_graph)
)
fit(GraphSAGE(graph.num_features, 32, num_layers=2), train, test, arguments.epochs, for_links)
