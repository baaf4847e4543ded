"""Training that the tests run in their own process, and as `torchrun training_runs.py FOLDER`."""

import sys
from pathlib import Path

import lightning
import torch
from lightning.pytorch.callbacks import BasePredictionWriter
from sampling_support import web
from support import Stored, flat, packed, varied
from torch import distributed
from torch.nn.functional import cross_entropy, mse_loss
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DistributedSampler, SubsetRandomSampler
from torch_geometric.nn import GIN, global_add_pool

from isobatch import (
    FixedSizeDataLoader,
    FixedSizeNeighborLoader,
    FixedSizeStrategy,
    NeighborLoader,
    make_static,
)
from isobatch.nn import masked_loss, masked_mean

GRAPHS = 41
LOSSES = {
    "mean": lambda out, y, mask, **how: masked_loss(mse_loss, out[:, 0], y.double(), mask, **how),
    "sum": lambda out, y, mask, **how: masked_loss(
        mse_loss, out[:, 0], y.double(), mask, reduction="sum", **how
    ),
    "classes": lambda out, y, mask, **how: masked_loss(
        cross_entropy, out, y % 2, mask, weight=torch.tensor([1.0, 3.0]).double(), **how
    ),
    "own": lambda out, y, mask, **how: masked_mean(out.square(), mask, **how),
}


class Regressor(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.gnn = GIN(2, 8, 2, 2).double()
        self.pool = global_add_pool

    def forward(self, batch):
        return self.pool(self.gnn(batch.x.double(), batch.edge_index), batch.batch)


def gradients(model, loss):
    model.zero_grad()
    loss.backward()
    return torch.cat([parameter.grad.flatten() for parameter in model.parameters()])


def ddp_steps(rank):
    """For each step: this rank's graphs, and the averaged gradients of each loss."""
    graphs, model = varied(GRAPHS), DistributedDataParallel(make_static(Regressor()))
    torch.manual_seed(rank)
    loader = packed(graphs, 24, 30, shuffle=True, rank=rank, seed=3)
    steps = []
    for batch in loader:
        found = {
            name: gradients(
                model, loss(model(batch), batch.y, batch.graphs_mask, across_ranks=True)
            )
            for name, loss in LOSSES.items()
        }
        steps.append((batch.y[batch.graphs_mask].tolist(), found))
    return steps


def labels_of(batch):
    if "input_id" in batch and "seed_mask" not in batch:
        return batch.y[: batch.batch_size], torch.ones(batch.batch_size, dtype=bool)
    mask = batch.get("seed_mask", batch.get("graphs_mask", torch.ones(len(batch), dtype=bool)))
    return batch.y[: len(mask)], mask


class Recorder(lightning.LightningModule):
    """Notes the labels of each step's graphs or seeds, by epoch."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1))
        self.steps, self.validated = [], []

    def training_step(self, batch, _):
        labels, mask = labels_of(batch)
        self.steps.append((self.current_epoch, labels[mask].tolist()))
        return masked_mean(self.weight * labels, mask, across_ranks=True)

    def validation_step(self, batch, number):
        if number == 0 and not self.trainer.sanity_checking:
            self.validated.append(self.current_epoch)

    def predict_step(self, batch, _):
        labels, mask = labels_of(batch)
        return labels[mask].tolist()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01)


def trainer_of(devices=1, **arguments):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    arguments = {"max_epochs": 2, "enable_checkpointing": "callbacks" in arguments, **arguments}
    return lightning.Trainer(accelerator="cpu", devices=devices, **quiet, **arguments)


def fitted(loader, validation=None, ckpt_path=None, **arguments):
    model = Recorder()
    trainer_of(**arguments).fit(model, loader, validation, ckpt_path=ckpt_path)
    return model


def fit(loader, **arguments):
    return fitted(loader, **arguments).steps


def predict(loader, **arguments):
    """For each step, the graphs that it held, and those that a prediction writer was told of."""
    told = []

    class Writer(BasePredictionWriter):
        def write_on_batch_end(self, trainer, module, prediction, indices, *_):
            told.append(indices)

    trainer = trainer_of(callbacks=[Writer()], enable_checkpointing=False, **arguments)
    return trainer.predict(Recorder(), loader), told


def lightning_loaders(rank):
    graphs, pinned = Stored(varied(GRAPHS)), {"steps_per_epoch": 7}
    tight = {"strategy": FixedSizeStrategy.TightPack}
    large = web(GRAPHS)
    large.y = torch.arange(GRAPHS)
    return {
        "injected": packed(graphs, 24, 30, shuffle=True, **tight),
        "wrapped": packed(graphs, 24, 30, sampler=SubsetRandomSampler(range(GRAPHS))),
        "pinned": packed(graphs, 24, 30, shuffle=True, **pinned),
        "sampler": packed(graphs, 24, 30, sampler=DistributedSampler(graphs, 2, rank)),
        "rank": packed(graphs, 24, 30, shuffle=True, rank=rank, world_size=2, **tight),
        "unpadded neighbours": NeighborLoader(
            large, [2], torch.arange(GRAPHS - 1), batch_size=9, shuffle=True
        ),
        "neighbours": FixedSizeNeighborLoader(large, [2], batch_size=9, shuffle=True),
    }


def main(folder):
    distributed.init_process_group("gloo")
    rank = distributed.get_rank()
    results = {"ddp": ddp_steps(rank)}
    for name, loader in lightning_loaders(rank).items():
        torch.manual_seed(rank)
        model = fitted(loader, packed(varied(5)), devices=2, strategy="ddp")
        results[name] = model.steps, model.validated
    graphs, tight = varied(GRAPHS), {"strategy": FixedSizeStrategy.TightPack, "shuffle": True}
    for name, loader in (
        ("padded", FixedSizeDataLoader(graphs, 4)),
        ("tight", packed(graphs, **tight)),
    ):
        held, told = predict(loader, devices=2, strategy="ddp")
        results[f"predicted {name}"] = held, told, loader.restore_order(flat(held))
    torch.save(results, folder / f"{rank}.pt")
    distributed.barrier()
    distributed.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
