"""Fused forms of the modules that only call others in turn."""

from functools import partial
from typing import Any

from torch import Tensor
from torch.nn import functional

from isobatch._compat.modules import children_of
from isobatch.nn._fusion import Step, can_fuse, run_steps


def sequential(module: Any, relu: bool, x: Any = None, **others: Any) -> Tensor | None:
    if others or not can_fuse(x):
        return None
    return run_steps([Step(child) for child in module], relu, x)


def _norm_and_activation(module: Any, norm: Any, batch: Any, batch_size: Any) -> list[Step]:
    steps = [Step(norm, (batch, batch_size) if module.supports_norm_batch else ())]
    act = module.act
    if act is None:
        return steps
    return [Step(act), *steps] if module.act_first else [*steps, Step(act)]


def _dropout(module: Any, layer: int) -> list[Step]:
    p = module.dropout[layer]
    return [Step(partial(functional.dropout, p=p))] if module.training and p != 0 else []


def mlp(
    module: Any,
    relu: bool,
    x: Any,
    batch: Tensor | None = None,
    batch_size: int | None = None,
    *more: Any,
    **others: Any,
) -> Tensor | None:
    if more or others or not can_fuse(x):
        return None
    lins, steps = list(children_of(module.lins).values()), []
    for layer, norm in enumerate(list(children_of(module.norms).values())):
        steps += [Step(lins[layer]), *_norm_and_activation(module, norm, batch, batch_size)]
        steps += _dropout(module, layer)
    if module.plain_last:
        steps += [Step(lins[-1]), *_dropout(module, -1)]
    return run_steps(steps, relu, x)


def basic_gnn(
    module: Any,
    relu: bool,
    x: Any,
    edge_index: Any,
    edge_weight: Tensor | None = None,
    edge_attr: Tensor | None = None,
    batch: Tensor | None = None,
    batch_size: int | None = None,
    *more: Any,
    **others: Any,
) -> Tensor | None:
    convs, norms, children = module.convs, module.norms, children_of(module)
    if more or others or not can_fuse(x) or len(convs) != len(norms):
        return None
    edges = {"edge_weight": edge_weight} if module.supports_edge_weight else {}
    if module.supports_edge_attr:
        edges["edge_attr"] = edge_attr
    layers = []
    for layer, (conv, norm) in enumerate(zip(convs, norms, strict=True)):
        steps = [Step(conv, (edge_index,), edges)]
        is_whole = layer < module.num_layers - 1 or module.jk_mode is not None
        if is_whole:
            steps += [*_norm_and_activation(module, norm, batch, batch_size), Step(module.dropout)]
        x = run_steps(steps, False, x)
        layers += [x] if is_whole else []
    x = module.jk(layers) if "jk" in children else x
    return run_steps([Step(module.lin)] if "lin" in children else [], relu, x)
