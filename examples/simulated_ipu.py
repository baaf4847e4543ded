"""Trains on the simulated IPU, and shows where the cycles and the memory go."""

from pathlib import Path

import torch
from example_data import molecules
from example_model import Classifier
from example_tools import accuracy, flags, packed_splits
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch_geometric.data import Batch

from isobatch import ipu, make_static
from isobatch.nn import masked_loss


class WithLoss(Classifier):
    """On an IPU, the loss is part of the model."""

    def forward(self, batch: Batch) -> Tensor:
        scores = super().forward(batch)
        if not self.training:
            return scores
        return masked_loss(cross_entropy, scores, batch.y, batch.graphs_mask)


parser = flags(__doc__, "a TU folder", epochs=5)
parser.add_argument("--plot", type=Path, help="a picture of the profile")
arguments = parser.parse_args()
dataset = molecules(arguments.data)
options = ipu.Options().deviceIterations(4)
train, test = packed_splits(dataset, options=options)

model = make_static(WithLoss(dataset.num_features, dataset.num_classes))
predictor = ipu.inferenceModel(model.eval())
print(f"Untrained: test accuracy {accuracy(predictor, test):.1%}")

trainer = ipu.trainingModel(model.train(), options, torch.optim.Adam(model.parameters(), lr=5e-3))
for _ in range(arguments.epochs):
    for step in train:
        trainer(step)  # Four mini-batches, and four updates.
print(f"Trained: test accuracy {accuracy(predictor, test):.1%}")

print(trainer.profile())
if arguments.plot:
    trainer.profile().plot(arguments.plot)
