"""PointNet++ labels the points of two shapes: it samples down, and interpolates back up."""

import torch
from example_data import meshes
from example_tools import fit, flags, packed_splits
from torch import Tensor
from torch_geometric.data import Batch, Data

from isobatch import GraphTable, make_static
from isobatch.nn import MLP, PointNetConv, fps, knn_interpolate, radius

Cloud = tuple[Tensor, Tensor, Tensor]
"""The points' features, positions and graphs."""


class SetAbstraction(torch.nn.Module):
    """Keeps well-spread points, each with a summary of those around it."""

    def __init__(self, ratio: float, reach: float, channels: list[int]) -> None:
        super().__init__()
        self.ratio, self.reach = ratio, reach
        self.conv = PointNetConv(MLP(channels), add_self_loops=False)

    def forward(self, x: Tensor, pos: Tensor, batch: Tensor) -> Cloud:
        # In a static model the samples fill a fixed number of slots. Spare ones are padding.
        kept = fps(pos, batch, self.ratio)
        pairs = radius(pos, pos[kept], self.reach, batch, batch[kept], max_num_neighbors=12)
        return self.conv((x, None), (pos, pos[kept]), pairs.flip(0)), pos[kept], batch[kept]


class FeaturePropagation(torch.nn.Module):
    """Carries features from the kept points back to those that they were sampled from."""

    def __init__(self, channels: list[int]) -> None:
        super().__init__()
        self.mlp = MLP(channels)

    def forward(self, coarse: Cloud, fine: Cloud) -> Cloud:
        (x, pos, batch), (own, fine_pos, fine_batch) = coarse, fine
        x = knn_interpolate(x, pos, fine_pos, batch, fine_batch)
        return self.mlp(torch.cat([x, own], dim=1)), fine_pos, fine_batch


class PointNet2(torch.nn.Module):
    def __init__(self, num_classes: int) -> None:
        super().__init__()
        self.down1 = SetAbstraction(0.4, 0.8, [1 + 3, 32, 32])
        self.down2 = SetAbstraction(0.25, 2.0, [32 + 3, 32, 32])
        self.up2 = FeaturePropagation([32 + 32, 32, 32])
        self.up1 = FeaturePropagation([32 + 1, 32, num_classes])

    def forward(self, batch: Batch) -> Tensor:
        points = torch.ones_like(batch.pos[:, :1]), batch.pos, batch.batch
        some = self.down1(*points)
        few = self.down2(*some)
        return self.up1(self.up2(few, some), points)[0]


def scene(shapes: list[Data]) -> Data:
    """Two random shapes side by side. A point's label is its shape."""
    parts, labels = [], []
    for place, label in enumerate(torch.randint(len(shapes), (2,)).tolist()):
        mesh, size = shapes[label], int(torch.randint(60, 100, ()))
        pos = mesh.pos[torch.randint(mesh.num_nodes, (size,))]
        parts.append((pos - pos.mean(0)) / pos.std() + torch.tensor([4.0 * place, 0, 0]))
        labels.append(torch.full((size,), label))
    return Data(pos=torch.cat(parts), y=torch.cat(labels))


def for_points(model: PointNet2, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
    return model(batch), batch.y, batch.nodes_mask


arguments = flags(__doc__, "a folder of .npz meshes", epochs=4).parse_args()
shapes = meshes(arguments.data)
dataset = GraphTable.from_dataset(scene(shapes) for _ in range(200))
model = make_static(PointNet2(len(shapes)))
fit(model, *packed_splits(dataset, 8), arguments.epochs, for_points)
