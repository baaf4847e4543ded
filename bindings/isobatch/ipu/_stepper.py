"""`TrainingStepper`: checks that a model trains on the simulated IPU as it does on the CPU."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from isobatch._base import checks
from isobatch.ipu import optim
from isobatch.ipu._executor import inferenceModel, module_of, trainingModel
from isobatch.ipu._options import Options, checked_options
from isobatch.ipu._structure import leaves_of

_TOLERANCE = 1e-4


class TrainingStepper:
    """Trains two copies of a model, on the CPU and on the simulated IPU, and compares them.

    A difference is an `AssertionError` that names the step and the tensor. Both copies draw the
    same random numbers, and the model itself is not changed.

    Args:
        model: In training mode, it returns its output and then its loss.
        lr: The learning rate.
        optimizer: A class, which is called with the parameters and `lr`.
        options: Those of the executor. A call must take one mini-batch.
        rtol: The relative tolerance; 1e-4 by default.
        atol: The absolute tolerance; 1e-4 by default.
        enable_fp_exception: Whether NaN, an overflow or a division by zero in a result is an error.
        equal_nan: Whether NaN equals NaN.
    """

    def __init__(
        self,
        model: torch.nn.Module,
        lr: float = 0.001,
        optimizer: Callable[..., torch.optim.Optimizer] = optim.Adam,
        options: Options | None = None,
        rtol: float | None = None,
        atol: float | None = None,
        enable_fp_exception: bool = True,
        equal_nan: bool = False,
    ) -> None:
        options = checked_options(options).clone()
        if options._mini_batches() != 1:
            raise ValueError(
                "TrainingStepper compares one mini-batch at a time, unlike the options"
            )
        options.Precision.enableFloatingPointExceptions(enable_fp_exception)
        self.rtol, self.atol = (_TOLERANCE if x is None else x for x in (rtol, atol))
        self.equal_nan = equal_nan
        self.cpu_model, self.ipu_model = (copy.deepcopy(module_of(model)) for _ in range(2))
        self._predictor = inferenceModel(self.ipu_model, options)
        self._optimizer, self._trainer = None, None
        if next(self.cpu_model.parameters(), None) is not None:
            self._optimizer = optimizer(self.cpu_model.parameters(), lr=lr)
            on_device = optimizer(self.ipu_model.parameters(), lr=lr)
            self._trainer = trainingModel(self.ipu_model, options, on_device)

    def run(self, steps: int, batch: Sequence[Any], ipu_batch: Sequence[Any] | None = None) -> None:
        """Takes `steps` updates, and compares outputs, losses and parameters after each.

        Args:
            steps: The number of updates.
            batch: The model's arguments.
            ipu_batch: Other arguments for the device, such as the same graphs with padding. The
                outputs are then compared in the rows that both have.
        """
        if self._optimizer is None or self._trainer is None:
            raise ValueError("the model has no parameter to train. Use run_inference")
        self.cpu_model.train()
        self.ipu_model.train()
        for step in range(checks.count("steps", steps, 1)):
            self._optimizer.zero_grad()
            with torch.random.fork_rng(devices=[]):
                expected = self.cpu_model(*_arguments(batch))
            if not isinstance(expected, tuple | list) or len(expected) != 2:
                raise TypeError("in training mode, the model must return its output and its loss")
            expected[1].sum().backward()
            self._optimizer.step()
            found = self._trainer(*_arguments(batch if ipu_batch is None else ipu_batch))
            weights = [dict(x.named_parameters()) for x in (self.ipu_model, self.cpu_model)]
            where = f"after step {step + 1}, the"
            self._compare(f"{where} output", found[0], expected[0], ipu_batch is not None)
            self._compare(f"{where} loss", found[1], expected[1])
            self._compare(f"{where} parameters", weights[0], weights[1])

    def run_inference(self, batch: Sequence[Any]) -> None:
        """Compares the outputs in evaluation mode, for the arguments `batch`."""
        self.ipu_model.eval()
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            expected = self.cpu_model.eval()(*_arguments(batch))
        self._compare("the output", self._predictor(*_arguments(batch)), expected)

    def _compare(self, name: str, found: Any, expected: Any, in_common: bool = False) -> None:
        ours, theirs = leaves_of(found, name), leaves_of(expected, name)
        if ours.keys() != theirs.keys():
            raise AssertionError(f"{name} has other parts on the device than on the CPU")
        for path, x in ours.items():
            y = theirs[path]
            if not isinstance(x, Tensor):
                continue
            if in_common and x.dim() > 0:
                x, y = x[: len(y)], y[: len(x)]
            torch.testing.assert_close(
                x.detach(),
                y.detach(),
                rtol=self.rtol,
                atol=self.atol,
                equal_nan=self.equal_nan,
                msg=f"{path} differs between the device and the CPU. ".__add__,
            )


def _arguments(batch: Any) -> Sequence[Any]:
    """A copy, since a model may write to its arguments."""
    return copy.deepcopy(batch if isinstance(batch, tuple | list) else [batch])
