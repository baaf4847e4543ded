"""`make_static`: checks its arguments, converts the model, and says what it could not convert."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from torch.jit import ScriptModule
from torch.nn import Module

from isobatch import nn
from isobatch._base import checks
from isobatch._base.warnings import warn
from isobatch._masks.padding import Levels, StaticError
from isobatch._static.additions import reads_its_level, scripted_norms
from isobatch._static.check import check_static
from isobatch._static.convert import converted_modules
from isobatch._static.leftovers import leftovers_in
from isobatch._static.root import StaticModel, static_model, stock_of

ModuleType = TypeVar("ModuleType", bound=Module)
_FUNCTIONS_WITH_LEVELS = [
    "avg_pool",
    "avg_pool_x",
    "degree",
    "filter_adj",
    "fps",
    "global_add_pool",
    "global_max_pool",
    "global_mean_pool",
    "knn",
    "knn_graph",
    "knn_interpolate",
    "max_pool",
    "max_pool_x",
    "nearest",
    "periodic_radius_graph",
    "radius",
    "radius_graph",
    "scatter",
    "scatter_argmax",
    "scatter_argmin",
    "softmax",
    "to_dense_adj",
    "to_dense_batch",
    "topk",
    "triplets",
    "voxel_grid",
]


def _check_levels(model: Module, levels: Levels) -> None:
    names = {name for name, _ in model.named_modules()} | {*_FUNCTIONS_WITH_LEVELS}
    names |= {name for name in nn.__all__ if name.islower()}
    for name, level in levels.items():
        if name not in names:
            raise StaticError(f"levels names {name!r}, which is no module of the model")
        if not isinstance(level, str | tuple | None):
            raise TypeError(f"the level of {name!r} must be a name, a type or None, not {level!r}")
        if isinstance(level, tuple) and len(level) != 3:
            if len(level) != 2:
                raise TypeError(
                    f"the level of {name!r} must be (level, rows of each), not {level!r}"
                )
            checks.count(f"the rows of each in the level of {name!r}", level[1], 1)


def _warn_of_unread_levels(static: Module, levels: Levels) -> None:
    modules = dict(static.named_modules())
    for name, level in levels.items():
        if name in _FUNCTIONS_WITH_LEVELS:
            continue
        if name not in modules:
            warn(f"levels names the function {name}, which uses no mask, so the entry is ignored")
        elif level is not None and not any(
            reads_its_level(type(m)) for m in modules[name].modules()
        ):
            warn(
                f"levels names {name!r}, which holds no norm or aggregation, so the entry is "
                "ignored. For a function that it calls, give the function's name"
            )


def _warn_of_leftovers(modules: list[Module]) -> None:
    for file, line, problem in leftovers_in(modules):
        warn(
            f"{file}:{line}: {problem}, so the model is not static where this line runs. "
            "check_static gives a replacement"
        )
    for name in scripted_norms(modules):
        warn(f"the model holds {name} as TorchScript, which is not converted and sees the padding")


def make_static(
    model: ModuleType,
    levels: Mapping[str, Any] | None = None,
    *,
    skip: Iterable[str] = (),
    check: Iterable[Any] | None = None,
    forward: Callable[[Any, Any], Any] | None = None,
) -> ModuleType:
    """A model that computes on fixed-size batches what `model` computes on their real graphs.

    It shares the parameters and buffers of `model`, has the same `state_dict` keys, and leaves
    `model` working. Call it with the model's own arguments and `padding=batch`, which is not needed
    if one of the arguments is the batch.

    With a loader as `check`, the result goes through `check_static`, and the first finding is a
    `StaticError`. Without one, each line that can be seen to depend on the data gets a warning.
    `forward(model, batch)` tells the check how to call a model whose arguments are not the batch or
    its fields. `skip` names modules to leave as they are; those inside them are still converted.

    A norm finds its mask by its number of rows. Where that is not enough, `levels` maps the name of
    a module, and so of all inside it, to "node", "edge", "graph", a node or an edge type, or a
    field with a length of its own. `("node", 3)` means three rows in a row for each node, and None
    leaves the module, and all inside it, to take padding for data.
    """
    if not isinstance(model, Module):
        raise TypeError(f"make_static takes a torch.nn.Module, not a {type(model).__name__}")
    if isinstance(model, ScriptModule):
        raise StaticError(
            "the model is TorchScript, which cannot be changed. Convert the Python module"
        )
    if forward is not None and check is None:
        raise ValueError("make_static: forward= is for the check, so it needs check=loader")
    stated, skipped = dict(levels or {}), set(checks.keys("skip", skip))
    source: Module = model
    if isinstance(model, StaticModel):
        source, stated = stock_of(model), model._static_levels | stated
        skipped |= set(model._static_skipped)
    if "padding" in inspect.signature(source.forward).parameters:
        raise StaticError(f"{type(source).__name__}.forward has an argument 'padding'. Rename it")
    _check_levels(source, stated)
    for name in sorted(skipped - {name for name, _ in source.named_modules()}):
        raise StaticError(f"skip names {name!r}, which is no module of the model")
    root: ModuleType = static_model(source, stated, tuple(sorted(skipped)))
    _warn_of_unread_levels(root, dict(levels or {}))
    if check is None:
        _warn_of_leftovers(converted_modules(source, stated, skipped))
        return root
    report = check_static(root, check, forward)
    if report.findings:
        raise StaticError(str(report.findings[0]))
    for note in report.notes:
        warn(f"the model could not be checked in full: {note}")
    return root
