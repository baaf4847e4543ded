"""PopTorch's options, for the simulator."""

import copy
import os
from enum import Enum
from typing import Any, NoReturn

from isobatch._base import checks
from isobatch._base.warnings import warn
from isobatch.ipu._placement import PipelinedExecution

TARGETS = ("mk1", "mk2", "bow", "c600")
_MOST_TILES = 131_072
_MOST_TILE_BYTES = 2**32 - 1


class OutputMode(Enum):
    """Which of a call's mini-batches return their outputs."""

    Default = 0
    """`All` for inference and `Final` for training."""
    All = 1
    Sum = 2
    Final = 3
    EveryN = 4


class _Settings:
    """Values that are read as attributes, and changed only by the methods that check them."""

    _frozen = False

    def _set(self, **values: Any) -> None:
        if self._frozen:
            raise AttributeError(
                "these options are frozen, because a loader or a model already uses them;"
                " change `options.clone()` instead"
            )
        self.__dict__.update(values)

    def _refuse(self, problem: str) -> NoReturn:
        setters = [name for name in dir(type(self)) if name[0].islower() and not name.islower()]
        raise AttributeError(f"{problem}. The options are set by {', '.join(setters)}")

    def __getattr__(self, name: str) -> NoReturn:
        self._refuse(f"isobatch.ipu has no option {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        self._refuse(f"{name!r} cannot be assigned to")


class _TrainingOptions(_Settings):
    """`Options.Training`."""

    gradient_accumulation: int

    def __init__(self) -> None:
        self._set(gradient_accumulation=1)

    def gradientAccumulation(self, gradient_accumulation: int) -> "_TrainingOptions":
        """The mini-batches of each replica whose gradients are averaged for one update."""
        steps = checks.count("gradientAccumulation", gradient_accumulation, least=1)
        self._set(gradient_accumulation=steps)
        return self


class _PrecisionOptions(_Settings):
    """`Options.Precision`."""

    floating_point_exceptions = False

    def enableFloatingPointExceptions(self, enabled: bool) -> "_PrecisionOptions":
        """Whether a run is an error if NaN, an overflow or a division by zero reaches a result."""
        self._set(floating_point_exceptions=_flag("enableFloatingPointExceptions", enabled))
        return self

    def enableStochasticRounding(self, enabled: bool) -> "_PrecisionOptions":
        """Has no effect: the simulator rounds to the nearest."""
        _flag("enableStochasticRounding", enabled)
        self._set()
        return self

    def setPartialsType(self, dtype: Any) -> "_PrecisionOptions":
        """Has no effect: partial sums are float32, whatever `dtype` is."""
        self._set()
        return self


class Options(_Settings):
    """How a model runs on the simulated IPU, and how many mini-batches a loader joins for it.

    Setters chain. A loader or a model freezes the options that it is given.
    """

    Precision: _PrecisionOptions
    Training: _TrainingOptions
    device_iterations: int
    replication_factor: int
    output_mode: OutputMode
    output_return_period: int
    random_seed: int | None
    target: str
    num_tiles: int | None
    bytes_per_tile: int | None
    execution_strategy: PipelinedExecution | None = None

    def __init__(self) -> None:
        self._set(
            Precision=_PrecisionOptions(),
            Training=_TrainingOptions(),
            device_iterations=1,
            replication_factor=1,
            output_mode=OutputMode.Default,
            output_return_period=1,
            random_seed=None,
            target="mk2",
            num_tiles=None,
            bytes_per_tile=None,
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        """The first release stored no `Precision`."""
        self.__dict__.update({"Precision": _PrecisionOptions(), **state})

    def deviceIterations(self, device_iterations: int) -> "Options":
        """One call runs `device_iterations` iterations. In training, each ends with an update."""
        iterations = checks.count("deviceIterations", device_iterations, least=1)
        self._set(device_iterations=iterations)
        return self

    def replicationFactor(self, replication_factor: int) -> "Options":
        """Makes `replication_factor` data-parallel copies, which the simulator runs in turn."""
        replicas = checks.count("replicationFactor", replication_factor, least=1)
        self._set(replication_factor=replicas)
        return self

    def outputMode(
        self, output_mode: OutputMode, output_return_period: int | None = None
    ) -> "Options":
        """`output_mode` says which outputs a call returns.

        `output_return_period` is the N of `OutputMode.EveryN`.
        """
        checks.member("outputMode", output_mode, OutputMode)
        period = 1
        if output_mode is OutputMode.EveryN:
            period = checks.count("the period of OutputMode.EveryN", output_return_period, 1)
        elif output_return_period is not None:
            raise ValueError(f"only OutputMode.EveryN takes a period, and this is {output_mode}")
        self._set(output_mode=output_mode, output_return_period=period)
        return self

    def randomSeed(self, random_seed: int) -> "Options":
        """Passes `random_seed` to `torch.manual_seed`, whose generator the device draws from."""
        import torch

        seed = checks.seed("randomSeed", random_seed)
        self._set(random_seed=seed)
        torch.manual_seed(seed)
        return self

    def useTarget(
        self, target: str, *, num_tiles: int | None = None, bytes_per_tile: int | None = None
    ) -> "Options":
        """Simulates the chip `target`: "mk1", "mk2", "bow" or "c600".

        `num_tiles` and `bytes_per_tile` change its size.
        """
        if not isinstance(target, str) or target not in TARGETS:
            raise ValueError(f"the target must be one of {', '.join(TARGETS)}, not {target!r}")
        self._set(
            target=target,
            num_tiles=_size("num_tiles", num_tiles, _MOST_TILES),
            bytes_per_tile=_size("bytes_per_tile", bytes_per_tile, _MOST_TILE_BYTES),
        )
        return self

    def useIpuModel(self, use_model: bool) -> "Options":
        """The device is always the simulator, so `use_model=False` gives a warning."""
        self._set()
        if not _flag("useIpuModel", use_model):
            warn("useIpuModel(False) is ignored: isobatch has only the simulator, and uses no IPU")
        return self

    def enableExecutableCaching(self, path: str | os.PathLike[str] | None) -> "Options":
        """Has no effect: each executor compiles its model, and nothing is written to `path`."""
        if not (path is None or isinstance(path, str | os.PathLike)):
            raise TypeError(f"enableExecutableCaching takes a path or None, not {path!r}")
        self._set()
        return self

    def setExecutionStrategy(self, strategy: PipelinedExecution) -> "Options":
        """Notes `strategy`, a pipelined or a sharded one. One IPU runs the model even so."""
        if not isinstance(strategy, PipelinedExecution):
            raise TypeError(
                f"the strategy must be a PipelinedExecution or a ShardedExecution, not {strategy!r}"
            )
        self._set(execution_strategy=strategy)
        return self

    def autoRoundNumIPUs(self, auto_round_num_ipus: bool = True) -> "Options":
        """Has no effect, whatever `auto_round_num_ipus` is: no IPUs are reserved."""
        _flag("autoRoundNumIPUs", auto_round_num_ipus)
        self._set()
        return self

    def clone(self) -> "Options":
        """A copy that is not frozen."""
        result = copy.deepcopy(self)
        for settings in (result, result.Precision, result.Training):
            settings.__dict__.pop("_frozen", None)
        return result

    def __repr__(self) -> str:
        values = {**self.__dict__, **self.Precision.__dict__, **self.Training.__dict__}
        shown = (f"{k}={v!r}" for k, v in values.items() if k[0].islower())
        return f"Options({', '.join(shown)})"

    def _mini_batches(self) -> int:
        """How many mini-batches one call takes."""
        accumulation = self.Training.gradient_accumulation
        return self.device_iterations * self.replication_factor * accumulation

    def _freeze(self) -> None:
        for settings in (self, self.Precision, self.Training):
            settings.__dict__["_frozen"] = True


def checked_options(options: Options | None) -> Options:
    if not isinstance(options, Options | None):
        raise TypeError(f"options must be an isobatch.ipu.Options, not {options!r}")
    return Options() if options is None else options


def _flag(name: str, value: bool) -> bool:
    if not isinstance(value, bool):
        raise TypeError(f"{name} takes True or False, not {value!r}")
    return value


def _size(name: str, value: int | None, most: int) -> int | None:
    if value is None:
        return None
    size = checks.count(name, value, least=1)
    if size > most:
        raise ValueError(f"{name} must be at most {most}, not {size}")
    return size
