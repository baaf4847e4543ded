"""The host's part of an update: it averages the device's gradients and calls the optimiser."""

import inspect
from collections.abc import Callable, Iterable

import torch
from torch import Tensor
from torch.optim import Optimizer

from isobatch.ipu._errors import Error
from isobatch.ipu._trace import Trace, Value

Results = dict[Value, Tensor]


def check_optimizer(optimizer: Optimizer, model: torch.nn.Module) -> None:
    if not isinstance(optimizer, Optimizer):
        raise TypeError(f"optimizer must be a torch.optim.Optimizer, not {optimizer!r}")
    held = {id(x) for group in optimizer.param_groups for x in group["params"]}
    if held.isdisjoint(map(id, model.parameters())):
        raise Error("the optimizer has none of the model's parameters")


def update(optimizer: Optimizer, trace: Trace, run: Callable[[], Iterable[Results]]) -> None:
    """`run` gives the results of the mini-batches that count. Without any, nothing changes."""
    if _needs_closure(optimizer):
        optimizer.step(lambda: _set_gradients(optimizer, trace, run()) or 0.0)
    elif _set_gradients(optimizer, trace, run()) is not None:
        optimizer.step()


def _needs_closure(optimizer: Optimizer) -> bool:
    closure = inspect.signature(type(optimizer).step).parameters.get("closure")
    return closure is not None and closure.default is closure.empty


def _set_gradients(optimizer: Optimizer, trace: Trace, runs: Iterable[Results]) -> float | None:
    """Returns the mean loss."""
    assert trace.loss is not None
    totals: dict[Value, Tensor] = {}
    count = 0
    for results in runs:
        count += 1
        for value in dict.fromkeys([trace.loss, *trace.gradients.values()]):
            # In float32, so that a sum of halves cannot overflow.
            totals[value] = results[value].float() + totals[value] if count > 1 else results[value]
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            parameter.grad = None
    if count == 0:
        return None
    for source, value in trace.gradients.items():
        parameter = source.fetch({})
        if parameter.requires_grad:
            mean = (totals[value] / count).to(parameter.dtype)
            is_sparse = isinstance(optimizer, torch.optim.SparseAdam)
            parameter.grad = mean.to_sparse(1) if is_sparse else mean
    return float(totals[trace.loss].sum()) / count
