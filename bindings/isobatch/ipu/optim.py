"""In place of `poptorch.optim`: PyTorch's optimisers, which take PopTorch's arguments too.

Updates run on the host, in the parameters' own precision. So the arguments that only choose a
precision are ignored: `loss_scaling`, `velocity_scaling`, `use_combined_accum`, and those that end
in `accum_type`. `max_grad_norm` clips the gradients' norm before each step.
"""

from typing import Any

import torch

__all__ = ["SGD", "Adam", "AdamW", "RMSprop"]

_PRECISION = (
    "accum_type",
    "first_order_momentum_accum_type",
    "loss_scaling",
    "second_order_momentum_accum_type",
    "use_combined_accum",
    "velocity_accum_type",
    "velocity_scaling",
)
# Any other value asks for an update rule that PyTorch does not have.
_FIXED = {"bias_correction": True, "use_tf_variant": False}


class _TakesPopTorchArguments(torch.optim.Optimizer):
    """Goes before PyTorch's class."""

    def __init__(self, *args: Any, max_grad_norm: float | None = None, **kwargs: Any) -> None:
        for name, only in _FIXED.items():
            if kwargs.pop(name, only) not in (only, None):
                raise ValueError(f"{name}={not only} changes the updates, and is not supported")
        # PopTorch takes None for "the default".
        given = {k: v for k, v in kwargs.items() if k not in _PRECISION and v is not None}
        super().__init__(*args, **given)
        if max_grad_norm is not None:
            if not max_grad_norm > 0:
                raise ValueError(f"max_grad_norm must be above 0, not {max_grad_norm}")
            self.defaults["max_grad_norm"] = max_grad_norm
            self.register_step_pre_hook(_clip)

    def __setstate__(self, state: dict[str, Any]) -> None:
        is_new = not hasattr(self, "defaults")
        super().__setstate__(state)
        if is_new and "max_grad_norm" in self.defaults:
            self.register_step_pre_hook(_clip)


def _clip(optimizer: torch.optim.Optimizer, *_: Any) -> None:
    parameters = [x for group in optimizer.param_groups for x in group["params"]]
    torch.nn.utils.clip_grad_norm_(parameters, optimizer.defaults["max_grad_norm"])


class SGD(_TakesPopTorchArguments, torch.optim.SGD):
    """`torch.optim.SGD`, with PopTorch's arguments."""


class Adam(_TakesPopTorchArguments, torch.optim.Adam):
    """`torch.optim.Adam`, with PopTorch's arguments."""


class AdamW(_TakesPopTorchArguments, torch.optim.AdamW):
    """`torch.optim.AdamW`, with PopTorch's arguments."""


class RMSprop(_TakesPopTorchArguments, torch.optim.RMSprop):
    """`torch.optim.RMSprop`, with PopTorch's arguments."""
