"""Makes PyTorch's optimisers capturable while they step, and leaves them as the user set them."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.optim import SGD, Optimizer
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)


def is_capturable(optimizer: Optimizer) -> bool:
    """Whether it has a form that takes its learning rate and its count of steps from tensors."""
    return isinstance(optimizer, SGD) or "capturable" in optimizer.defaults


class Observer(Protocol):
    """What is told of each optimiser's step."""

    @property
    def skips_updates(self) -> bool: ...

    def stepping(self, optimizer: Optimizer) -> Any: ...

    def paused(self) -> Any: ...


class _Rate:
    """A group's learning rate on the device."""

    def __init__(self, optimizer: Optimizer, index: int, device: torch.device) -> None:
        self._optimizer, self._index = optimizer, index
        with torch.inference_mode(False):
            self.tensor = torch.zeros((), dtype=torch.float32, device=device)
        self._sent = 0.0

    def send(self) -> None:
        rate = float(self._optimizer.param_groups[self._index]["lr"])
        if rate != self._sent:
            self.tensor.fill_(rate)
            self._sent = rate


class Optimizers:
    """Those that one step uses. They are found as they step."""

    def __init__(self, device: torch.device, adapts: bool) -> None:
        self._device, self._adapts = device, adapts
        self._rates: dict[tuple[Optimizer, int], _Rate] = {}

    def send_rates(self) -> None:
        """Before a capture and each replay."""
        for rate in self._rates.values():
            rate.send()

    @contextmanager
    def active(self, observer: Observer | None = None) -> Iterator[None]:
        thread = threading.get_ident()
        steps: list[ExitStack] = []

        def before(optimizer: Optimizer, *_: Any) -> None:
            if threading.get_ident() != thread:
                return
            steps.append(step := stack.enter_context(ExitStack()))
            if observer is not None:
                step.enter_context(observer.stepping(optimizer))
            with ExitStack() if observer is None else observer.paused():
                for index, group in enumerate(optimizer.param_groups):
                    settings = self._settings(optimizer, index)
                    if observer is not None and observer.skips_updates:
                        settings["params"] = []
                    step.callback(group.update, {key: group.get(key) for key in settings})
                    group.update(settings)

        def after(*_: Any) -> None:
            if threading.get_ident() == thread:
                steps.pop().close()

        with ExitStack() as stack:
            stack.enter_context(warnings.catch_warnings())
            warnings.filterwarnings("ignore", ".*constructed with capturable=True")
            stack.enter_context(register_optimizer_step_pre_hook(before))
            stack.enter_context(register_optimizer_step_post_hook(after))
            yield

    def _settings(self, optimizer: Optimizer, index: int) -> dict[str, Any]:
        if not (self._adapts and is_capturable(optimizer)):
            return {}
        group = optimizer.param_groups[index]
        # Only these forms take the rate from the device.
        settings: dict[str, Any] = {"capturable": True, "foreach": not group.get("fused")}
        if isinstance(optimizer, SGD):
            settings = {"fused": True, "foreach": False}
        for parameter in group["params"]:
            state = optimizer.state.get(parameter, {})
            state.update(
                {k: x.to(parameter.device) for k, x in state.items() if torch.is_tensor(x)}
            )
        if not (isinstance(group["lr"], Tensor) and group["lr"].device == self._device):
            if (optimizer, index) not in self._rates:
                self._rates[optimizer, index] = _Rate(optimizer, index, self._device)
            self._rates[optimizer, index].send()
            settings["lr"] = self._rates[optimizer, index].tensor
        return settings
