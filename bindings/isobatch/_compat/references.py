"""Reads from a function's bytecode which names outside itself it uses, and on which lines."""

import dis
import functools
from collections.abc import Iterator
from types import CodeType
from typing import Literal, NamedTuple

Scope = Literal["global", "closure", "import"]

_SCOPES: dict[str, Scope] = {"LOAD_GLOBAL": "global", "LOAD_DEREF": "closure"}
_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")


class Reference(NamedTuple):
    """One use of a name: `utils.scatter` has the path `("utils", "scatter")`.

    For `from a.b import c` inside the function, the path is `("a.b", "c")`.
    """

    scope: Scope
    path: tuple[str, ...]
    line: int


def nested_code(code: CodeType) -> Iterator[CodeType]:
    """The code itself, and that of its lambdas, comprehensions and inner functions."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


def _instructions(code: CodeType) -> Iterator[tuple[dis.Instruction, int]]:
    starts, line = dict(dis.findlinestarts(code)), code.co_firstlineno
    for instruction in dis.get_instructions(code):
        line = starts.get(instruction.offset) or line
        if instruction.opname != "EXTENDED_ARG":
            yield instruction, line


@functools.lru_cache(maxsize=4096)
def references_of(code: CodeType) -> tuple[Reference, ...]:
    found: list[Reference] = []
    for part in nested_code(code):
        is_in_path, module = False, ""
        for instruction, line in _instructions(part):
            operation, name = instruction.opname, instruction.argval
            if is_in_path and operation in _ATTRIBUTE_LOADS:
                found[-1] = found[-1]._replace(path=(*found[-1].path, name))
                continue
            scope = _SCOPES.get(operation)
            is_in_path = scope == "global" or (scope == "closure" and name in code.co_freevars)
            if scope is not None and is_in_path:
                found.append(Reference(scope, (name,), line))
            elif operation == "IMPORT_NAME":
                module = name
            elif operation == "IMPORT_FROM":
                found.append(Reference("import", (module, name), line))
    return tuple(found)


@functools.lru_cache(maxsize=4096)
def assigns_globals(code: CodeType) -> bool:
    """Whether it has a `global` statement that takes effect."""
    return any(
        instruction.opname in ("STORE_GLOBAL", "DELETE_GLOBAL")
        for part in nested_code(code)
        for instruction in dis.get_instructions(part)
    )
