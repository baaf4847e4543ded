"""The copies of functions and classes through which PyG's code calls isobatch's functions."""

import functools
import sys
from types import ModuleType

import pytest
import torch

from isobatch._compat.rebind import Rebinder


def old(x):
    return x + 1


def new(x):
    return x + 100


library = ModuleType("rebind_library")
library.old, library.inner = old, ModuleType("inner")
library.inner.old, library.other = old, lambda x: -x
alias, table, bound, SCALE, CALLS = old, {"key": old}, functools.partial(old), 1, 0


def helper(x):
    return alias(x)


def even(x, steps):
    return odd(x, steps - 1) if steps else x


def odd(x, steps):
    return even(old(x), steps - 1)


def closure():
    held, module = old, library

    def again(x, steps=1):
        return again(x, steps - 1) if steps else held(x) + module.old(x) - 100

    return again


def imports(x):
    from rebind_library import old as local

    return local(x)


def scaled(x):
    return SCALE * old(x)


def counts(x):
    global CALLS
    CALLS += 1
    return old(x)


class Base:
    def run(self, x):
        return old(x)

    @staticmethod
    def tool(x):
        return old(x)


class Child(Base):
    def run(self, x):
        return 2 * super().run(x)

    def explicit(self, x):
        return Base.run(self, x)

    @classmethod
    def by_class(cls, x):
        return old(x)

    @property
    def value(self):
        return old(0)


ROUTES = {
    "name": lambda x: old(x),
    "helper": lambda x: helper(x),
    "attribute": lambda x: library.old(x) + library.other(x) + x,
    "nested attribute": lambda x: library.inner.old(x),
    "class attribute": lambda x: Base.tool(x),
    "comprehension": lambda x: sum([old(value) for value in (x,)]),
    "table": lambda x: table["key"](x),
    "partial": lambda x: bound(x),
    "default": lambda x, function=old: function(x),
    "decorator": torch.no_grad()(helper),
    "recursion": lambda x: even(x, 2),
    "closure": closure(),
    "import": imports,
}


@pytest.mark.parametrize("route", ROUTES)
def test_a_copy_reaches_the_replacement_and_the_original_does_not(route, monkeypatch):
    monkeypatch.setitem(sys.modules, "rebind_library", library)
    function, x = ROUTES[route], torch.zeros(())
    before = function(x)
    copy = Rebinder({old: new})(function)
    assert copy(x) == 100
    assert torch.compile(lambda x: copy(x), backend="eager", fullgraph=True)(x) == 100
    assert function(x) == before != 100
    torch.compiler.reset()


def test_what_reaches_nothing_is_not_copied():
    rebinder = Rebinder({old: new})
    assert rebinder(library.other) is library.other
    assert rebinder.derived(torch.nn.Linear) is torch.nn.Linear


def test_a_string_names_a_function_or_a_spelling():
    assert Rebinder({f"{__name__}.old": new})(helper)(0) == 100
    assert Rebinder({"library.absent.f": new})(lambda x: library.absent.f(x))(0) == 100
    assert Rebinder({"SCALE": 7})(scaled)(0) == 7


def test_methods_are_reached_through_super_and_by_their_class():
    rebinder = Rebinder({old: new})
    child = rebinder.derived(Child)()
    assert isinstance(child, Child)
    assert type(child).__name__ == "Child"
    assert (child.run(0), child.explicit(0), child.tool(0)) == (200, 100, 100)
    assert (child.by_class(0), child.value) == (100, 100)
    assert Child().run(0) == 2
    assert rebinder.derived(Child, keep=["run"])().run(0) == 2


def test_a_copy_sees_later_assignments_to_globals(monkeypatch):
    copy, x = Rebinder({old: new})(scaled), torch.zeros(())
    compiled = torch.compile(lambda x: copy(x), backend="eager", fullgraph=True)
    assert copy(x) == compiled(x) == 100
    monkeypatch.setitem(globals(), "SCALE", 3)
    assert compiled(x) == copy(x) == 300
    assert torch.compile(copy, backend="eager", fullgraph=True)(x) == 300


def test_a_function_that_assigns_to_a_global_is_left_alone():
    assert Rebinder({old: new})(counts) is counts
