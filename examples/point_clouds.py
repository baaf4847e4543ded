"""Classifies point clouds of varying size, with a kNN graph that is built inside the model."""

import torch
from example_data import meshes
from example_tools import fit, flags, packed_splits
from torch import Tensor
from torch_geometric.data import Batch, Data

from isobatch import GraphTable, make_static
from isobatch.nn import MLP, EdgeConv, global_mean_pool, knn_graph


class CloudClassifier(torch.nn.Module):
    def __init__(self, num_classes: int) -> None:
        super().__init__()
        self.conv = EdgeConv(MLP([2 * 3, 32, 32]))
        self.head = MLP([32, 32, num_classes])

    def forward(self, batch: Batch) -> Tensor:
        # In a static model this always gives k edges a point, and padding is nobody's neighbour.
        edge_index = knn_graph(batch.pos, 6, batch.batch)
        x = self.conv(batch.pos, edge_index).relu()
        return self.head(global_mean_pool(x, batch.batch))


def cloud(mesh: Data, label: int) -> Data:
    size = int(torch.randint(60, 120, ()))
    pos = mesh.pos[torch.randint(mesh.num_nodes, (size,))]
    return Data(pos=(pos - pos.mean(0)) / pos.std(), y=torch.tensor([label]))


arguments = flags(__doc__, "a folder of .npz meshes", epochs=10).parse_args()
shapes = meshes(arguments.data)
labels = torch.randint(len(shapes), (500,)).tolist()
dataset = GraphTable.from_dataset(cloud(shapes[label], label) for label in labels)
fit(make_static(CloudClassifier(len(shapes))), *packed_splits(dataset, 16), arguments.epochs)
