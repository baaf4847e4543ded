"""The reference is made of docstrings, so each public name needs one that has its arguments."""

import dataclasses
import enum
import inspect
import re
from importlib import import_module

import pytest
from conftest import ROOT
from released_names import GENERATED_METHODS, is_ours

MODULES = re.findall(r"(?m)^::: (\S+)", (ROOT / "docs" / "reference.md").read_text())


def documented(value):
    """Each function with the text that must explain it, unless PyG or PyTorch does."""
    if not inspect.isclass(value):
        yield value, value.__doc__
        return
    is_record = issubclass(value, enum.Enum | tuple) or dataclasses.is_dataclass(value)
    is_explained = is_record or re.search("PyG's|torch.optim", value.__doc__ or "")
    has_arguments = is_ours(value.__init__) and not is_explained
    yield value.__init__ if has_arguments else lambda: None, value.__doc__
    inherited = {name for base in value.__mro__ if not is_ours(base) for name in vars(base)}
    for name in set(dir(value)) - inherited - GENERATED_METHODS:
        member = inspect.getattr_static(value, name)
        function = getattr(member, "__func__", getattr(member, "fget", member))
        if not name.startswith("_") and inspect.isfunction(function) and is_ours(function):
            yield function, function.__doc__


def unexplained(function, text):
    names = set(inspect.signature(function).parameters) - {"self", "cls", "args", "kwargs"}
    missing = [x for x in names if not re.search(rf"(?m)`\**{x}\b|^\s+\**{x}:", text or "")]
    return missing if text else ["everything"]


@pytest.mark.parametrize("module", MODULES)
def test_every_public_name_explains_its_arguments(module):
    values = [getattr(import_module(module), name) for name in import_module(module).__all__]
    found = {
        f"{value.__name__}: {function.__name__}": unexplained(function, text)
        for value in filter(is_ours, values)
        for function, text in documented(value)
    }
    assert found
    assert {name: missing for name, missing in found.items() if missing} == {}


def test_a_missing_argument_is_noticed():
    assert unexplained(lambda x, y: None, "Doubles `x`.") == ["y"]
