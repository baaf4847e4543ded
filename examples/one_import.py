"""A PyG script that trains a GIN on molecules, with one import changed."""

import torch
from example_data import molecules
from example_tools import flags
from torch_geometric.nn import GIN, global_mean_pool

from isobatch import DataLoader  # was: from torch_geometric.loader import DataLoader

arguments = flags(__doc__, "a TU folder", epochs=10).parse_args()
dataset = molecules(arguments.data)
split = len(dataset) * 4 // 5
train = DataLoader(dataset[:split], batch_size=32, shuffle=True)
test = DataLoader(dataset[split:], batch_size=256)

model = GIN(dataset.num_features, 32, 3, out_channels=dataset.num_classes, norm="batch_norm")
optimizer = torch.optim.Adam(model.parameters(), lr=5e-3)


@torch.no_grad()
def accuracy() -> float:
    model.eval()
    guesses = [global_mean_pool(model(b.x, b.edge_index), b.batch).argmax(1) == b.y for b in test]
    return torch.cat(guesses).float().mean().item()


print(f"Untrained: test accuracy {accuracy():.1%}")
for _ in range(arguments.epochs):
    model.train()
    for batch in train:
        optimizer.zero_grad()
        scores = global_mean_pool(model(batch.x, batch.edge_index), batch.batch)
        torch.nn.functional.cross_entropy(scores, batch.y).backward()
        optimizer.step()
print(f"Trained: test accuracy {accuracy():.1%}")
