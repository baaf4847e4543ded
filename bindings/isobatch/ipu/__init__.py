"""Runs and trains PyTorch models on the simulated IPU, under PopTorch's names.

The names that need PyTorch are imported on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from isobatch.ipu._environment import ipuHardwareIsAvailable, setLogLevel
from isobatch.ipu._errors import Error, OutOfMemoryError
from isobatch.ipu._options import Options, OutputMode
from isobatch.ipu._placement import (
    AutoStage,
    BeginBlock,
    Block,
    BlockFunction,
    PipelinedExecution,
    ShardedExecution,
    Stage,
    recomputationCheckpoint,
    removeBlocks,
)
from isobatch.ipu._profile import Profile, ProfileStep

if TYPE_CHECKING:
    from isobatch.ipu import optim
    from isobatch.ipu._executor import PoplarExecutor, inferenceModel, trainingModel
    from isobatch.ipu._loader import DataLoader, DataLoaderMode
    from isobatch.ipu._loss import identity_loss
    from isobatch.ipu._planning import DevicePlan, StrategyEstimate, plan
    from isobatch.ipu._points import fps, nearest

_MODULES = {
    "DataLoader": "_loader",
    "DataLoaderMode": "_loader",
    "DevicePlan": "_planning",
    "PoplarExecutor": "_executor",
    "StrategyEstimate": "_planning",
    "fps": "_points",
    "identity_loss": "_loss",
    "inferenceModel": "_executor",
    "nearest": "_points",
    "plan": "_planning",
    "trainingModel": "_executor",
}

__all__ = [
    "AutoStage",
    "BeginBlock",
    "Block",
    "BlockFunction",
    "DataLoader",
    "DataLoaderMode",
    "DevicePlan",
    "Error",
    "Options",
    "OutOfMemoryError",
    "OutputMode",
    "PipelinedExecution",
    "PoplarExecutor",
    "Profile",
    "ProfileStep",
    "ShardedExecution",
    "Stage",
    "StrategyEstimate",
    "fps",
    "identity_loss",
    "inferenceModel",
    "ipuHardwareIsAvailable",
    "nearest",
    "optim",
    "plan",
    "recomputationCheckpoint",
    "removeBlocks",
    "setLogLevel",
    "trainingModel",
]


def __getattr__(name: str) -> Any:
    if name == "optim":
        return import_module("isobatch.ipu.optim")
    if name not in _MODULES:
        raise AttributeError(f"module 'isobatch.ipu' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"isobatch.ipu.{_MODULES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
