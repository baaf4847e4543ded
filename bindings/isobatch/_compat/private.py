"""Looks private names up so that one that has gone costs speed or one feature, never an import."""

from importlib import import_module
from typing import Any, NoReturn


def optional(path: str, default: Any = None) -> Any:
    """What `path`, written as `"module:attribute.attribute"`, names, or `default`."""
    module, _, attributes = path.partition(":")
    try:
        value = import_module(module)
        for name in attributes.split("."):
            value = getattr(value, name)
    except (ImportError, AttributeError):
        return default
    return value


def required(path: str, feature: str) -> Any:
    """As `optional`. What stands in can be a base class, and raises an error when it is called."""

    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise ImportError(
            f"{feature} needs {path.replace(':', '.')}, which the installed version lacks. Upgrade "
            f"isobatch, or install an older {path.partition(':')[0].partition('.')[0]}"
        )

    return optional(path) or type("Missing", (Exception,), {"__new__": refuse})
