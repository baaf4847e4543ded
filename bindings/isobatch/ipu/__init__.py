"""Runs and trains PyTorch models on the simulated IPU, under PopTorch's names.

The names that need PyTorch are imported on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from isobatch.ipu._environment import ipuHardwareIsAvailable, setLogLevel
from isobatch.ipu._errors import Error, OutOfMemoryError
from isobatch.ipu._options import Options, OutputMode
from isobatch.ipu._profile import Profile, ProfileStep

if TYPE_CHECKING:
    from isobatch.ipu import optim
    from isobatch.ipu._executor import PoplarExecutor, inferenceModel, trainingModel
    from isobatch.ipu._loss import identity_loss
    from isobatch.ipu._planning import DevicePlan, StrategyEstimate, plan

_MODULES = {
    "DevicePlan": "_planning",
    "PoplarExecutor": "_executor",
    "StrategyEstimate": "_planning",
    "identity_loss": "_loss",
    "inferenceModel": "_executor",
    "plan": "_planning",
    "trainingModel": "_executor",
}

_ONE_DEVICE = "a model runs on one simulated IPU, without pipelining or sharding"
_UNSUPPORTED = {
    **dict.fromkeys(
        ["BeginBlock", "Block", "PipelinedExecution", "ShardedExecution", "Stage"], _ONE_DEVICE
    ),
    "DataLoader": "use isobatch.DataLoader(dataset, batch_size, options=options)",
    "recomputationCheckpoint": "leave the call out",
}

__all__ = [
    "DevicePlan",
    "Error",
    "Options",
    "OutOfMemoryError",
    "OutputMode",
    "PoplarExecutor",
    "Profile",
    "ProfileStep",
    "StrategyEstimate",
    "identity_loss",
    "inferenceModel",
    "ipuHardwareIsAvailable",
    "optim",
    "plan",
    "setLogLevel",
    "trainingModel",
]


def __getattr__(name: str) -> Any:
    if name == "optim":
        return import_module("isobatch.ipu.optim")
    if name not in _MODULES:
        advice = f": {_UNSUPPORTED[name]}" if name in _UNSUPPORTED else ""
        raise AttributeError(f"module 'isobatch.ipu' has no attribute {name!r}{advice}")
    value = globals()[name] = getattr(import_module(f"isobatch.ipu.{_MODULES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
