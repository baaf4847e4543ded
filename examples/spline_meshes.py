"""SplineConv tells from a small patch of surface which mesh it was cut from."""

import torch
from example_data import meshes
from example_tools import fit, flags, packed_splits
from torch import Tensor
from torch_geometric.data import Batch, Data
from torch_geometric.transforms import Cartesian, FaceToEdge
from torch_geometric.utils import k_hop_subgraph

from isobatch import GraphTable, make_static
from isobatch.nn import SplineConv, global_mean_pool


class PatchClassifier(torch.nn.Module):
    def __init__(self, num_classes: int) -> None:
        super().__init__()
        self.first = SplineConv(1, 16, dim=3, kernel_size=5)
        self.second = SplineConv(16, 32, dim=3, kernel_size=5)
        self.head = torch.nn.Linear(32, num_classes)

    def forward(self, batch: Batch) -> Tensor:
        # The only input is the geometry: each edge's direction chooses its filter.
        x = self.first(batch.x, batch.edge_index, batch.edge_attr).relu()
        x = self.second(x, batch.edge_index, batch.edge_attr).relu()
        return self.head(global_mean_pool(x, batch.batch))


def patch(mesh: Data, label: int) -> Data:
    centre = int(torch.randint(mesh.num_nodes, ()))
    nodes, edge_index, *_ = k_hop_subgraph(centre, 3, mesh.edge_index, relabel_nodes=True)
    x = torch.ones(len(nodes), 1)
    return Cartesian()(Data(x, edge_index, y=torch.tensor([label]), pos=mesh.pos[nodes]))


arguments = flags(__doc__, "a folder of .npz meshes", epochs=20).parse_args()
shapes = [FaceToEdge()(mesh) for mesh in meshes(arguments.data)]
labels = torch.randint(len(shapes), (500,)).tolist()
dataset = GraphTable.from_dataset(patch(shapes[label], label) for label in labels)
fit(make_static(PatchClassifier(len(shapes))), *packed_splits(dataset, 16), arguments.epochs)
