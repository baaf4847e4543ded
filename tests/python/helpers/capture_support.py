"""The places where a captured step runs, and a small training run to capture."""

import copy
from contextlib import contextmanager, nullcontext
from typing import NamedTuple

import pytest
import torch
from emulated_cuda import emulated_cuda
from static_support import WIDTH, Model, padded_batches, random_graphs
from torch.nn import functional
from torch_geometric import nn as pyg

from isobatch import capture_step, make_static, nn

PLACES = ["cpu", "emulated", pytest.param("cuda", marks=pytest.mark.gpu)]
# A captured optimiser holds its rate and its count of steps in float32.
NEAR = {"rtol": 1e-4, "atol": 1e-5}


class Place(NamedTuple):
    device: str
    replays: bool


@contextmanager
def place_named(name):
    with emulated_cuda() if name == "emulated" else nullcontext():
        yield Place("cuda" if name == "cuda" else "cpu", name != "cpu")


def epoch(count=10):
    return padded_batches(random_graphs(3 * count), 3)


def network(dropout=0.0):
    def call(self, batch):
        x = self.norm(self.conv(batch.x, batch.edge_index)).tanh()
        return self.head(pyg.global_mean_pool(self.drop(x), batch.batch))

    return Model(
        call,
        conv=pyg.GCNConv(WIDTH, 5, bias=False),
        norm=torch.nn.BatchNorm1d(5),
        drop=torch.nn.Dropout(dropout),
        head=torch.nn.Linear(5, 1),
    ).double()


def loss_of(model, batch):
    return nn.masked_loss(functional.mse_loss, model(batch), batch.y, batch.graphs_mask)


def updating(model, optimizer, loss=loss_of):
    def train_step(batch):
        optimizer.zero_grad()
        value = loss(model, batch)
        value.backward()
        optimizer.step()
        return value

    return train_step


def adam(parameters):
    return torch.optim.Adam(parameters, 0.01)


class Run:
    """A model with its optimiser and its step, which is captured or plain."""

    def __init__(self, place, model, optimizer, make_step, is_captured):
        self.model = make_static(copy.deepcopy(model).to(place.device))
        self.optimizer = optimizer(self.model.parameters())
        plain = make_step(self.model, self.optimizer)
        self.step = capture_step(plain)
        if not is_captured:
            self.step = lambda batch, *more: plain(copy.copy(batch).to(place.device), *more)


def assert_as_plain(place, script, model=None, optimizer=adam, make_step=updating, **tolerance):
    """`script(run)` gives the same results, and leaves the same weights. Gives the captured run."""
    model, results = network() if model is None else model, []
    for is_captured in (False, True):
        torch.manual_seed(1)
        run = Run(place, model, optimizer, make_step, is_captured)
        results.append([script(run), run.model.state_dict()])
    torch.testing.assert_close(results[1], results[0], **(tolerance or NEAR))
    assert (run.step.num_replays > 0) == place.replays
    return run


def over(batches):
    return lambda run: [run.step(batch) for batch in batches]
