"""The comparison of a model on the simulated IPU with the same model on the CPU."""

import copy

import torch
from torch.utils._pytree import tree_leaves

from isobatch import ipu

CLOSE = {"rtol": 2e-4, "atol": 2e-4, "equal_nan": True}


def small(tiles=8, **sizes):
    """Few tiles compile quickly, and still split the work."""
    return ipu.Options().useTarget("mk2", num_tiles=tiles, **sizes)


def loss_of(outputs):
    """Each element gets a weight of its own, so that no misplaced gradient cancels out."""
    terms = [
        (x.flatten().float() * (torch.arange(x.numel()) + 1.0).cos()).sum()
        for x in tree_leaves(outputs)
        if x.requires_grad
    ]
    return sum(terms) if terms else None


class WithLoss(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.inner = model

    def forward(self, *args):
        outputs = self.inner(*args)
        return outputs, ipu.identity_loss(loss_of(outputs), "none")


def gradients_of(model):
    return {
        name: torch.zeros_like(x) if x.grad is None else x.grad
        for name, x in model.named_parameters()
    }


def seeded(function, *args):
    torch.manual_seed(1)
    return function(*args)


def assert_as_cpu(model, calls, options=None, **tolerances):
    """Outputs, gradients and buffers in training, where there is a gradient; then inference."""
    close = CLOSE | tolerances
    reference = copy.deepcopy(model)
    if loss_of(copy.deepcopy(model)(*calls[0])) is not None:
        optimizer = torch.optim.SGD(model.parameters(), lr=0)
        trainer = ipu.trainingModel(WithLoss(model), options or small(), optimizer)
        for args in calls:
            reference.zero_grad()
            expected = seeded(reference, *args)
            loss_of(expected).backward()
            torch.testing.assert_close(seeded(trainer, *args)[0], expected, **close)
            torch.testing.assert_close(gradients_of(model), gradients_of(reference), **close)
            torch.testing.assert_close(model.state_dict(), reference.state_dict(), **close)
    executor = ipu.inferenceModel(model.eval(), options or small())
    reference.eval()
    for args in calls:
        torch.testing.assert_close(seeded(executor, *args), seeded(reference, *args), **close)


class Function(torch.nn.Module):
    """`function(*parameters, *arguments)`."""

    def __init__(self, function, *parameters):
        super().__init__()
        self.function = function
        self.values = torch.nn.ParameterList([x.clone() for x in parameters])

    def forward(self, *args):
        return self.function(*self.values, *args)
