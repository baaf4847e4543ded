"""Makes code that we do not own call other functions, and patches nothing.

    rebinder = Rebinder({torch_geometric.utils.scatter: our_scatter})
    Derived = rebinder.derived(SomeLayer)

`Derived` has copies of those methods of `SomeLayer` that reach `scatter`: under any alias, as
`utils.scatter`, through helpers, decorators or `super()`. A copy runs the original's bytecode with
globals of its own, which read through to the original's for every name that is not replaced.
"""

import builtins
import itertools
import sys
import warnings
import weakref
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from functools import partial
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, ModuleType
from typing import Any, TypeVar

from isobatch._compat.references import Reference, assigns_globals, references_of

_T = TypeVar("_T")
_Paths = dict[str, "_Paths"]
"""The attributes to replace below a name, as a tree."""

_MISSING: Any = object()
_NOT_FOLLOWED = frozenset(
    {"isobatch", "numpy", "scipy", "sympy", "torch", *sys.stdlib_module_names}
)
_NUMBERS = itertools.count()
_REGISTERED: dict[str, ModuleType] = {}
_DEFINITIONS = (BuiltinFunctionType, FunctionType, ModuleType, type)
_WITH_VARIABLES: "weakref.WeakValueDictionary[int, _Globals]" = weakref.WeakValueDictionary()


class _Globals(dict[str, Any]):
    """The globals of a copy. Later assignments to the original's names show in them."""

    def __init__(
        self, function: FunctionType, replaced: Collection[str], read: Callable[[str, Any], Any]
    ) -> None:
        original = function.__globals__
        super().__init__({key: value for key, value in original.items() if key.startswith("__")})
        self._original, self._replaced, self._read = original, replaced, read
        self._names = {ref.path[0] for ref in references_of(function.__code__)} - self.keys()
        self.module_name = module_of(function)
        # Dynamo looks a function's globals up in the module that `__name__` names.
        self["__name__"] = _register(_GlobalsModule(self))

        self.variables = [
            name
            for name in self._names
            if not self.module_name.startswith("torch_geometric.")
            and not isinstance(original.get(name, vars(builtins).get(name)), _DEFINITIONS)
        ]
        if self.variables:
            _WITH_VARIABLES[id(self)] = self

    def __contains__(self, name: object) -> bool:
        is_live = name in self._names and name in self._original
        return is_live or name in self._replaced or super().__contains__(name)

    def __getitem__(self, name: str) -> Any:
        if name in self._replaced:
            is_defined = name in self._original
            self[name] = self._read(name, self._original[name] if is_defined else None)
        elif name in self._names:
            self[name] = self._original[name]
        return super().__getitem__(name)


def refresh_globals() -> None:
    """After a graph break, Dynamo's guards read what the dictionaries themselves hold."""
    for reference in _WITH_VARIABLES.valuerefs():
        names = reference()
        if names is not None:
            names.update({name: names[name] for name in names.variables if name in names})


class _GlobalsModule(ModuleType):
    """Shows the globals of a copy to Dynamo, whose guards then see later assignments too."""

    def __init__(self, names: _Globals) -> None:
        super().__init__(names.module_name)
        self.names = weakref.ref(names)  # A copy may hold a model, through a closure.

    @property
    def __dict__(self) -> dict[str, Any]:  # type: ignore[override]
        return self.names() or {}

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name not in self.__dict__:
            raise AttributeError(name)
        return self.__dict__[name]


def _namespace(original: Any, replaced: dict[str, Any]) -> ModuleType:
    """Stands for a module or a class of which some attributes are replaced."""

    def read_through(name: str) -> Any:
        if name in ("__file__", "__path__"):
            raise AttributeError(name)
        return getattr(original, name)

    module = ModuleType("namespace")
    vars(module).update(replaced, __getattr__=read_through)
    return module


def _register(module: ModuleType) -> str:
    for name, old in list(_REGISTERED.items()):
        if isinstance(old, _GlobalsModule) and old.names() is None:
            sys.modules.pop(name, None)
            _REGISTERED.pop(name, None)
    module.__name__ = f"isobatch._rebound_{next(_NUMBERS)}"
    sys.modules[module.__name__] = _REGISTERED[module.__name__] = module
    return module.__name__


def module_of(function: FunctionType) -> str:
    """The module in which its code was written, whatever `functools.wraps` says."""
    return module_of_globals(function.__globals__)


def module_of_globals(names: dict[str, Any]) -> str:
    return names.module_name if isinstance(names, _Globals) else names.get("__name__", "")


def own_globals(function: FunctionType) -> dict[str, Any]:
    """For a copy, those of its original."""
    names = function.__globals__
    return names._original if isinstance(names, _Globals) else names


def is_followed(function: FunctionType) -> bool:
    """False for the libraries that never call what is replaced."""
    return module_of(function).partition(".")[0] not in _NOT_FOLLOWED


def content_of(cell: CellType, empty: Any = _MISSING) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return empty


def _root(function: FunctionType, reference: Reference) -> Any:
    name = reference.path[0]
    if reference.scope == "import":
        return sys.modules.get(name, _MISSING)
    if reference.scope == "closure":
        return content_of((function.__closure__ or ())[function.__code__.co_freevars.index(name)])
    names = function.__globals__
    return names[name] if name in names else _MISSING  # noqa: SIM401 (`get` skips __getitem__)


def _attribute(namespace: Any, name: str) -> Any:
    """A lazy module may warn or fail for a name that the code would never come to use."""
    if name in vars(namespace) and isinstance(namespace, ModuleType):
        return vars(namespace)[name]
    with warnings.catch_warnings(), suppress(Exception):
        warnings.simplefilter("ignore")
        return getattr(namespace, name)
    return _MISSING


def resolve(function: FunctionType, reference: Reference) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Each start of the reference's path with its value, as far as modules and classes lead."""
    value = _root(function, reference)
    for length, name in enumerate(reference.path, 1):
        if length > 1:
            if not isinstance(value, ModuleType | type):
                return
            value = _attribute(value, name)
        if value is _MISSING:
            return
        yield reference.path[:length], value


def _parts(value: Any) -> list[Any]:
    """What a wrapper or a table of functions holds."""
    kind = type(value)
    if kind is partial:
        return [value.func, value.args, value.keywords]
    if kind in (staticmethod, classmethod):
        return [value.__func__]
    if kind is property:
        return [value.fget, value.fset, value.fdel]
    # A long one is data.
    if kind in (list, tuple, dict) and len(value) <= 256:
        return list(value.values() if kind is dict else value)
    return []


def _from_parts(like: Any, parts: list[Any]) -> Any:
    kind = type(like)
    if kind is partial:
        return partial(parts[0], *parts[1], **parts[2])
    if kind is dict:
        return dict(zip(like, parts, strict=True))
    return kind(parts) if kind in (list, tuple) else kind(*parts)


def _renamed(code: CodeType, names: Mapping[str, str]) -> CodeType:
    """Always a new object, since Dynamo keeps what it compiled on the code."""
    return code.replace(
        co_names=tuple(names.get(name, name) for name in code.co_names),
        co_consts=tuple(
            _renamed(c, names) if isinstance(c, CodeType) else c for c in code.co_consts
        ),
    )


class Rebinder:
    """Copies functions and classes so that they use `replacements`.

    A key is a function or a class, or a string. A string stands for the function of that module and
    name, as in `"torch_scatter.scatter.scatter_add"`, and for whatever the code spells so, as in
    `"torch.ops.pyg.knn"` or `"WITH_KNN"`, even if nothing has that name.

    The code of PyTorch, NumPy, isobatch and the standard library is not entered, and neither is a
    function that assigns to a global variable, since its copy would assign to another.
    """

    def __init__(self, replacements: Mapping[Any, Any]) -> None:
        self._by_name = {key: new for key, new in replacements.items() if isinstance(key, str)}
        self._by_identity = {
            key: new for key, new in replacements.items() if not isinstance(key, str)
        }
        self._copies: dict[FunctionType, FunctionType] = {}
        self._classes: dict[tuple[type, frozenset[str]], type] = {}

    def __call__(self, value: _T) -> _T:
        """The replacement of a value, or its copy, or the value if it reaches nothing replaced."""
        new: Any = self.replacement(value)
        if new is not None:
            return new  # type: ignore[no-any-return]
        if isinstance(value, FunctionType):
            if value not in self._copies:
                self._copies[value] = self._copy(value) if self._changes(value) else value
            return self._copies[value]  # type: ignore[return-value]
        if not self._changes(value):
            return value
        return _from_parts(value, [self(part) for part in _parts(value)])  # type: ignore[no-any-return]

    def replacement(self, value: Any) -> Any:
        """What `replacements` gives for a function or a class, or None."""
        if not isinstance(value, FunctionType | type):
            return None
        name = f"{value.__module__}.{value.__qualname__}"
        return self._by_identity.get(value) or self._by_name.get(name)

    def derived(self, cls: type[_T], keep: Collection[str] = ()) -> type[_T]:
        """A subclass with copies of the methods that need one, or `cls` if none does.

        Each base that needs copies gets a subclass too, just before it in the order of method
        resolution, so that `super()` finds them. The methods named in `keep` stay as they are.
        """
        key = cls, frozenset(keep)
        if key not in self._classes:
            own = vars(cls)
            members = {
                name: new
                for name, member in own.items()
                if name not in keep
                and name not in ("__annotations__", "__class__")
                and not isinstance(member, type)
                and (new := self(member)) is not member
            }
            bases = [new for base in cls.__bases__ if (new := self.derived(base, keep)) is not base]
            self._classes[key] = subclass(cls, (cls, *bases), members) if members or bases else cls
        return self._classes[key]

    def _spelling(self, reference: Reference) -> tuple[str, ...] | None:
        """The start of the reference's path that `replacements` names as a string."""
        starts = (reference.path[:length] for length in range(1, len(reference.path) + 1))
        return next((start for start in starts if ".".join(start) in self._by_name), None)

    def _changes(self, start: Any) -> bool:
        """Whether anything replaced can be reached from a value."""
        seen, waiting = {}, [start]
        while waiting:
            value = waiting.pop()
            if id(value) in seen:
                continue
            seen[id(value)] = value
            if self.replacement(value) is not None:
                return True
            if not isinstance(value, FunctionType):
                waiting += _parts(value)
            elif value in self._copies:
                if self._copies[value] is not value:
                    return True
            elif not assigns_globals(value.__code__):
                cells = map(content_of, value.__closure__ or ())
                waiting += [held for held in cells if not isinstance(held, type)]
                if is_followed(value):
                    references = references_of(value.__code__)
                    if any(map(self._spelling, references)):
                        return True
                    waiting += [value.__defaults__, value.__kwdefaults__]
                    waiting += [
                        found
                        for reference in references
                        if reference.path[0] != "__class__"
                        for _, found in resolve(value, reference)
                    ]
        self._copies.update({f: f for f in seen.values() if isinstance(f, FunctionType)})
        return False

    def _replaced_paths(self, function: FunctionType) -> dict[str, _Paths]:
        """By scope."""
        found: dict[str, _Paths] = {"global": {}, "closure": {}, "import": {}}
        references = references_of(function.__code__) if is_followed(function) else ()
        # A class that is called, or given to `isinstance` or `super`, must stay a class.
        bare = {reference.path for reference in references}
        for reference in references:
            steps = list(resolve(function, reference))
            path = self._spelling(reference) or next((p for p, v in steps if self._changes(v)), ())
            if any(isinstance(v, type) and p in bare and len(p) < len(path) for p, v in steps):
                continue
            tree = found[reference.scope]
            for name in path:
                tree = tree.setdefault(name, {})
        return found

    def _replaced(self, spelling: str, value: Any, below: _Paths) -> Any:
        if spelling in self._by_name:
            return self._by_name[spelling]
        if not below:
            return self(value)
        attributes = {
            name: self._replaced(f"{spelling}.{name}", getattr(value, name, None), rest)
            for name, rest in below.items()
        }
        return _namespace(value, attributes)

    def _copy(self, function: FunctionType) -> FunctionType:
        paths = self._replaced_paths(function)
        known: dict[str, tuple[Any, Any]] = {}

        def read(name: str, value: Any) -> Any:
            if name not in known or known[name][0] is not value:
                known[name] = value, self._replaced(name, value, paths["global"][name])
            return known[name][1]

        imports = {name: _namespace(sys.modules.get(name), {}) for name in paths["import"]}
        code = _renamed(function.__code__, {k: _register(v) for k, v in imports.items()})
        old_cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        new_cells = {
            name: CellType()
            for name, cell in old_cells.items()
            if name != "__class__" and (name in paths["closure"] or self._changes(content_of(cell)))
        }
        replaced = paths["global"]
        names = _Globals(function, replaced, read) if replaced else function.__globals__
        cells = tuple((old_cells | new_cells).values())
        # It is known before its parts are copied, which may lead back to it.
        copy = self._copies[function] = FunctionType(code, names, function.__name__, None, cells)
        for name, cell in new_cells.items():
            below = paths["closure"].get(name, {})
            cell.cell_contents = self._replaced(name, content_of(old_cells[name]), below)
        for name, module in imports.items():
            for attribute, below in paths["import"][name].items():
                value = getattr(module, attribute, None)
                setattr(module, attribute, self._replaced(f"{name}.{attribute}", value, below))
        for name in ("__module__", "__qualname__", "__doc__", "__annotations__"):
            setattr(copy, name, getattr(function, name))
        copy.__defaults__ = self(function.__defaults__)
        copy.__kwdefaults__ = self(function.__kwdefaults__)
        vars(copy).update(vars(function))
        # Without these, PyG and TorchScript cannot resolve annotations that are strings.
        vars(copy).setdefault("__wrapped__", function)
        return copy


def subclass(named_like: type, bases: tuple[type, ...], members: Mapping[str, Any]) -> type:
    """A class that passes for `named_like` in messages, and where PyG looks for its source."""
    passed_on = ("__module__", "__doc__", "__firstlineno__")
    names = {key: value for key, value in vars(named_like).items() if key in passed_on}
    names["__qualname__"] = named_like.__qualname__
    return type(named_like)(named_like.__name__, bases, {**names, **members})
