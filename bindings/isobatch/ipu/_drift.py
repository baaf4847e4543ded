"""Changes to a model that its compiled program cannot follow."""

import copy
from typing import Any

from torch.nn import Module

from isobatch._base.warnings import WarnOnce
from isobatch.ipu._errors import Error

_REMEDY = "Call destroy(), so that the model is compiled again"


class ModelSnapshot:
    """The model's modules, mode and plain attributes, when it was compiled."""

    def __init__(self, model: Module, is_training: bool) -> None:
        self._model = model
        self._is_training = is_training
        self._modules = dict(model.named_modules(remove_duplicate=False))
        self._modes = {name: module.training for name, module in self._modules.items()}
        self._settings = [
            (f"{name}.{key}".lstrip("."), module, key, copy.copy(value))
            for name, module in model.named_modules()
            for key, value in vars(module).items()
            if _is_setting(value) and key != "training" and not key.startswith("_")
        ]
        self._warnings = WarnOnce()

    def check(self) -> None:
        modules = dict(self._model.named_modules(remove_duplicate=False))
        for name in self._modules | modules:
            if modules.get(name) is not self._modules.get(name):
                raise Error(f"the module '{name}' was replaced, added or removed. {_REMEDY}")
        for name, module, key, value in self._settings:
            now = vars(module).get(key)
            # What was None may be a place for the model's own results.
            has_changed = now != value if _is_setting(now) else value is not None
            if has_changed:
                self._warnings.warn(
                    name,
                    f"{name} is now {now!r}, but the program keeps {value!r}. {_REMEDY}, or hold "
                    "the value in a buffer",
                )
        if self._model.training == self._modes[""]:
            self._check_submodule_modes()
        # A trainer and a predictor share their model, so the other one's mode is no mistake.
        if self._model.training == self._is_training:
            self.check_mode(self._model.training)

    def _check_submodule_modes(self) -> None:
        for name, module in self._modules.items():
            if module.training != self._modes[name]:
                self._warnings.warn(
                    "modes",
                    f"'{name}' now has training={module.training}, but the program keeps the mode "
                    f"that it was compiled in. {_REMEDY}",
                )

    def check_mode(self, mode: bool) -> None:
        compiled = self._modes[""]
        if mode != compiled:
            self._warnings.warn(
                "training",
                f"the model was compiled with training={compiled}, and this executor goes on "
                "running it so. Use one executor for each mode",
            )


def _is_setting(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return len(value) > 0 and all(map(_is_setting, value))
    return isinstance(value, int | float | str | None) and value == value
