"""Trains on several processes. Stop it at any time: the same command goes on from that step.

torchrun --standalone --nproc-per-node 2 examples/distributed_resume.py --checkpoint run.pt
"""

from pathlib import Path

import torch
import torch.distributed as dist
from example_data import molecules
from example_model import Classifier
from example_tools import accuracy, flags, packed_splits
from torch.nn.functional import cross_entropy
from torch.nn.parallel import DistributedDataParallel

from isobatch import make_static
from isobatch.nn import masked_loss

parser = flags(__doc__, "a TU folder", epochs=10)
parser.add_argument("--checkpoint", type=Path, required=True)
parser.add_argument("--stop-after", type=int, help="steps, as if the run were interrupted")
arguments = parser.parse_args()

dist.init_process_group("gloo")
rank = dist.get_rank()
dataset = molecules(arguments.data)
train, test = packed_splits(dataset, 16, rank=rank, world_size=dist.get_world_size())
model = make_static(Classifier(dataset.num_features, dataset.num_classes))
optimizer = torch.optim.Adam(model.parameters(), lr=5e-3)
parts = {"model": model, "optimizer": optimizer, "loader": train}


def report(when: str) -> None:
    if rank == 0:
        print(f"{when}: test accuracy {accuracy(model, test):.1%}")


def save(epoch: int) -> None:
    """One rank's state serves all. The rename keeps a whole checkpoint there at all times."""
    unfinished = arguments.checkpoint.with_suffix(".unfinished")
    torch.save({"epoch": epoch} | {name: p.state_dict() for name, p in parts.items()}, unfinished)
    unfinished.replace(arguments.checkpoint)


def run(first_epoch: int) -> None:
    parallel, steps = DistributedDataParallel(model.train()), 0
    for epoch in range(first_epoch, arguments.epochs):
        train.set_epoch(epoch)
        for batch in train:
            optimizer.zero_grad()
            scores, mask = parallel(batch), batch.graphs_mask
            masked_loss(cross_entropy, scores, batch.y, mask, across_ranks=True).backward()
            optimizer.step()
            if rank == 0:
                save(epoch)
            steps += 1
            if steps == arguments.stop_after:
                return


saved = torch.load(arguments.checkpoint) if arguments.checkpoint.exists() else None
if saved is not None:
    for name, part in parts.items():
        part.load_state_dict(saved[name])
report("Untrained" if saved is None else "Resumed")
run(0 if saved is None else saved["epoch"])
report("Trained")
dist.destroy_process_group()
