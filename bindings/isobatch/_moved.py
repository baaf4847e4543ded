"""Keeps the module paths that stored pickles name, wherever the code now lives."""

import sys
from importlib import import_module
from types import ModuleType
from typing import Any, TypeVar

_Stored = TypeVar("_Stored")

_HOMES = {
    "_field": "_base.field",
    "_helpers": "_static.helpers",
    "_notices": "_base.warnings",
    "_options": "_base.options",
    "_reading.block": "_columns.block",
    "_reading.encoded": "_columns.encoded",
    "_sampling.batch": "_collation.sampled_batch",
    "_static.padding": "_masks.padding",
    "_stats": "_base.stats",
    "_strategies": "_base.strategies",
    "_table": "_tables.table",
}


class _Alias(ModuleType):
    """Imports the module that it stands for when a pickle asks for one of its names."""

    def __getattr__(self, name: str) -> Any:
        home = "isobatch." + _HOMES[self.__name__.removeprefix("isobatch.")]
        # Tools ask every loaded module for `__file__` and the like, which must not load PyTorch.
        if name.startswith("__") and home not in sys.modules:
            raise AttributeError(name)
        return getattr(import_module(home), name)


def install_aliases() -> None:
    for path in _HOMES:
        sys.modules[f"isobatch.{path}"] = _Alias(f"isobatch.{path}")


def keeps_stored_path(stored: _Stored) -> _Stored:
    """Goes on pickling a class under its old path: `torch.load`'s allow-list compares paths."""
    (path,) = [old for old, home in _HOMES.items() if stored.__module__ == f"isobatch.{home}"]
    stored.__module__ = f"isobatch.{path}"
    return stored
