"""Reads a model's source for what stays data-dependent after conversion. It runs nothing."""

import ast
import functools
import inspect
import linecache
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType
from typing import NamedTuple

from torch.jit import ScriptModule
from torch.nn import Module
from torch_geometric.nn import MessagePassing

from isobatch._compat.rebind import is_followed, module_of, resolve
from isobatch._compat.references import assigns_globals, references_of
from isobatch._static.convert import REBINDER, with_forms

_READS = ("item", "numpy", "tolist")
_FILTERS = ("argwhere", "bincount", "masked_select", "nonzero", "unique", "unique_consecutive")
_REDUCTIONS = ("all", "any", "max", "mean", "min", "sum")
_STEPS = ("forward", "message", "aggregate", "update", "edge_update")
_ON_HOST = "reads a tensor's value on the host"
_DYNAMIC = "has a shape that depends on the data"


class Leftover(NamedTuple):
    """A line that keeps a model from being static."""

    file: str
    line: int
    problem: str


@functools.lru_cache(maxsize=32)
def _definitions(source: str) -> dict[tuple[int, str], list[ast.AST]]:
    """The bodies of a file's functions, by their first lines and names."""
    found: dict[tuple[int, str], list[ast.AST]] = {}
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except SyntaxError:
        return found
    for node in nodes:
        if isinstance(node, ast.FunctionDef):
            first = min([node.lineno, *[decorator.lineno for decorator in node.decorator_list]])
            found[first, node.name] = list(node.body)
        elif isinstance(node, ast.Lambda):
            found.setdefault((node.lineno, "<lambda>"), []).append(node.body)
    return found


def _runs_by_default(node: ast.AST) -> Iterator[ast.AST]:
    """The nodes below one, but for errors and for what only stands in for a missing argument."""
    yield node
    children = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.If | ast.IfExp):
        test = ast.unparse(node.test)
        if test.endswith(" is None") or "sparse" in test.lower():
            body = node.body if isinstance(node.body, list) else [node.body]
            children = [child for child in children if child not in body]
    for child in children:
        if not isinstance(child, ast.Raise):
            yield from _runs_by_default(child)


def _nodes_of(code: CodeType) -> list[ast.AST]:
    definitions = _definitions("".join(linecache.getlines(code.co_filename)))
    body = definitions.get((code.co_firstlineno, code.co_name), [])
    return [node for statement in body for node in _runs_by_default(statement)]


def _method_called(node: ast.AST) -> str:
    return (
        node.func.attr
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute)
        else ""
    )


def _is_mask(index: ast.AST) -> bool:
    if isinstance(index, ast.Tuple):
        return any(map(_is_mask, index.elts))
    if isinstance(index, ast.UnaryOp):
        return isinstance(index.op, ast.Invert)
    name = getattr(index, "id", None) or getattr(index, "attr", "")
    return isinstance(index, ast.Compare) or name.endswith("mask")


def _problem(node: ast.AST) -> str | None:
    # With arguments it is something else, such as the layer for a node type named "item".
    if _method_called(node) in _READS and not getattr(node, "args", None):
        return _ON_HOST
    if isinstance(node, ast.Call) and getattr(node.func, "id", "") in ("bool", "float", "int"):
        methods = {_method_called(part) for part in ast.walk(node)}
        return _ON_HOST if methods & set(_REDUCTIONS) and not methods & set(_READS) else None
    is_read = isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Load)
    subscript = node.target if isinstance(node, ast.AugAssign) else node if is_read else None
    if isinstance(subscript, ast.Subscript) and _is_mask(subscript.slice):
        return _DYNAMIC
    return _DYNAMIC if _method_called(node) in _FILTERS else None


def _is_pygs_tool(function: FunctionType) -> bool:
    """A finding in there is reported at the line that calls it."""
    module = module_of(function)
    return module.startswith("torch_geometric.") and ".nn.models." not in module


class _Reader:
    """Follows one module's code through the functions and methods that it calls."""

    def __init__(self, cls: type) -> None:
        self._cls = cls
        self._found: dict[FunctionType, list[Leftover]] = {}

    def method(self, name: str) -> list[Leftover]:
        """PyG's own layers are known from the tests of `docs/pyg-layers.md`."""
        methods = [
            inspect.unwrap(vars(cls)[name]) for cls in self._cls.__mro__ if name in vars(cls)
        ]
        own = [x for x in methods[:1] if isinstance(x, FunctionType) and not _is_pygs_tool(x)]
        return [leftover for function in own for leftover in self.function(function)]

    def function(self, function: FunctionType) -> list[Leftover]:
        if REBINDER.replacement(function) is not None:
            return []
        function = inspect.unwrap(function)
        if not isinstance(function, FunctionType) or not is_followed(function):
            return []
        if function not in self._found:
            self._found[function] = []  # It may call itself.
            self._found[function] = list(self._read(function))
        return self._found[function]

    def _read(self, function: FunctionType) -> Iterator[Leftover]:
        code, lines = function.__code__, set()
        for node in _nodes_of(code):
            line, problem = getattr(node, "lineno", 0), _problem(node)
            lines.add(line)
            if problem is not None:
                yield Leftover(code.co_filename, line, f"`{ast.unparse(node)}` {problem}")
            if isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "self":
                yield from self.method(node.attr)
        for reference in references_of(code):
            for _, value in resolve(function, reference) if reference.line in lines else ():
                if not isinstance(value, FunctionType):
                    continue
                name, inner, problem = value.__name__, self.function(value), None
                if assigns_globals(code) and REBINDER(value) is not value:
                    problem = f"{name} is not converted in a function with a `global` statement"
                elif inner and _is_pygs_tool(value):
                    problem = f"PyG's {name} has no static form"
                yield from (
                    [Leftover(code.co_filename, reference.line, problem)] if problem else inner
                )


def leftovers_in(modules: Iterable[Module]) -> list[Leftover]:
    """One for each line, in the order of the modules, which must be stock ones."""
    found: dict[tuple[str, int], Leftover] = {}
    readers: dict[type, _Reader] = {}
    for module in modules:
        if isinstance(module, ScriptModule):
            continue
        cls: type = type(module)
        reader = readers.setdefault(cls, _Reader(with_forms(cls)))
        steps = _STEPS if isinstance(module, MessagePassing) else _STEPS[:1]
        held = [x for x in vars(module).values() if isinstance(x, FunctionType)]
        for leftovers in [*map(reader.method, steps), *map(reader.function, held)]:
            for leftover in leftovers:
                found.setdefault((leftover.file, leftover.line), leftover)
    return list(found.values())
