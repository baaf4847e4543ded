"""Lists the public interface, in Python, in C++ and on the command line, as plain data."""

import argparse
import dataclasses
import enum
import inspect
import pkgutil
import re
from importlib import import_module
from pathlib import Path
from unittest import mock

import tree_sitter
import tree_sitter_cpp

# PyG writes these into a layer's class when the first instance is made.
GENERATED_METHODS = {"collect", "edge_collect"}


def public_modules(name="isobatch"):
    module = import_module(name)
    yield module
    for part in pkgutil.iter_modules(getattr(module, "__path__", ())):
        if not part.name.startswith("_"):
            yield from public_modules(f"{name}.{part.name}")


def is_ours(value):
    return getattr(value, "__module__", "").partition(".")[0] == "isobatch"


def _parameters(function):
    """Each as [name, kind, default], where a required one has no default."""
    try:
        found = inspect.signature(function).parameters.values()
    except ValueError:
        return []
    return [
        [p.name, p.kind.name, *([] if p.default is p.empty else [repr(p.default)])]
        for p in found
        if p.name != "self"
    ]


def _class_names(name, cls):
    for base in cls.__mro__[1:]:
        if not is_ours(base) or hasattr(import_module("isobatch"), base.__name__):
            yield f"{name} < {base.__module__.partition('.')[0]}.{base.__name__}", []
    if issubclass(cls, enum.Enum):
        yield from ((f"{name}.{member.name} = {member.value!r}", []) for member in cls)
        return
    yield name, _parameters(cls.__init__)
    fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
    yield from ((f"{name}.{field.name}", []) for field in fields if field.name[0] != "_")
    protocols = ("__call__", "__getitem__", "__iter__", "__len__", "__bool__", "__enter__")
    for key in sorted({*dir(cls)} - GENERATED_METHODS):
        is_public = not key.startswith("_") or key in protocols
        if is_public and any(key in vars(base) for base in cls.__mro__ if is_ours(base)):
            member = getattr(cls, key)
            yield f"{name}.{key}", _parameters(member) if inspect.isroutine(member) else []


def python_names():
    found = {}
    for module in public_modules():
        for key in module.__all__:
            name, value = f"{module.__name__}.{key}", getattr(module, key)
            if inspect.isclass(value) and is_ours(value):
                found.update(_class_names(name, value))
            elif not getattr(value, "__module__", "").startswith("torch_geometric.transforms"):
                found[name] = _parameters(value) if inspect.isfunction(value) else []
    options = import_module("isobatch.ipu").Options()
    for key in (key for key in dir(options) if key[0].isupper()):
        group = dict(_class_names(f"isobatch.ipu.Options().{key}", type(getattr(options, key))))
        found.update(entry for entry in group.items() if f"{key}." in entry[0])
    return found


def _commands(name, parser):
    positional = [a for a in parser._actions if not a.option_strings]
    yield name, [[a.metavar, "POSITIONAL_ONLY"] for a in positional if a.nargs != "?"]
    for action in parser._actions:
        yield from ((f"{name} {flag} = {action.default!r}", []) for flag in action.option_strings)
        if isinstance(action, argparse._SubParsersAction):
            for command, inner in action.choices.items():
                yield from _commands(f"{name} {command}", inner)


def command_names():
    from isobatch._cli.main import main

    parse = mock.patch.object(
        argparse.ArgumentParser, "parse_args", autospec=True, side_effect=SystemExit
    )
    with parse as called:
        try:
            main([])
        except SystemExit:
            return dict(_commands("isobatch", called.call_args.args[0]))


def _text(node):
    return " ".join(re.sub(r"\[\[.*?]]|//.*", "", node.text.decode()).split())


def _without_name(declaration):
    """A parameter's or a member's type, and its name."""
    inner = declaration.child_by_field_name("declarator")
    while inner is not None and inner.type not in ("identifier", "field_identifier"):
        inner = inner.child_by_field_name("declarator") or next(iter(inner.named_children), None)
    end = declaration.end_byte if inner is None else inner.start_byte
    written = declaration.text[: end - declaration.start_byte].decode().partition("=")[0]
    return " ".join(written.split()), "" if inner is None else _text(inner)


def _function_in(node):
    while node is not None and node.type != "function_declarator":
        is_reference = node.type == "reference_declarator"
        node = node.named_children[0] if is_reference else node.child_by_field_name("declarator")
    return node


def _cpp_function(scope, node, function):
    result = re.sub(
        r"\[\[.*?]]|\b(inline|constexpr|explicit)\b",
        "",
        node.text[: function.start_byte - node.start_byte].decode(),
    )
    parameters = []
    for parameter in function.child_by_field_name("parameters").named_children:
        default = parameter.child_by_field_name("default_value")
        written = [] if default is None else [_text(default)]
        parameters.append([_without_name(parameter)[0], "POSITIONAL_ONLY", *written])
    const = " const" if any(part.type == "type_qualifier" for part in function.children) else ""
    name = f"{scope}{_text(function.child_by_field_name('declarator'))}(){const}"
    return f"{name} -> {' '.join(result.split())}", parameters


def _cpp_declarations(body, scope="", is_public=True):
    """A data member and an enumerator have their position too, which initialisers rely on."""
    position = 0
    for node in body.named_children:
        named, inner = (node.child_by_field_name(key) for key in ("name", "body"))
        if node.type == "access_specifier":
            is_public = _text(node) == "public"
        elif not is_public or (named is not None and _text(named).endswith("detail")):
            continue
        elif node.type in ("template_declaration", "preproc_if", "preproc_ifdef"):
            yield from _cpp_declarations(node, scope)
        elif named is not None and inner is not None:
            yield scope + _text(named), []
            is_class = node.type == "class_specifier"
            yield from _cpp_declarations(inner, f"{scope}{_text(named)}::", not is_class)
        elif node.type == "alias_declaration":
            yield scope + _text(node), []
        elif node.type == "enumerator":
            yield f"{scope}{_text(node)} at {position}", []
            position += 1
        elif node.type not in ("declaration", "field_declaration", "function_definition"):
            continue
        elif (function := _function_in(node)) is not None:
            yield _cpp_function(scope, node, function)
        elif node.child_by_field_name("declarator") is None:
            yield from _cpp_declarations(node, scope)
        elif node.type == "field_declaration" and "static" not in _text(node):
            yield f"{scope}{_text(node)} at {position}", []
            position += 1
        else:
            yield scope + _text(node), []


def cpp_names(root: Path):
    """By header and name, the parameters of each overload."""
    parser = tree_sitter.Parser(tree_sitter.Language(tree_sitter_cpp.language()))
    found = {}
    for folder in sorted(root.glob("*/include")):
        for header in sorted(folder.rglob("*.hpp")):
            path = header.relative_to(folder).as_posix()
            if "detail" in path:
                continue
            found[path] = [[]]
            for name, parameters in _cpp_declarations(parser.parse(header.read_bytes()).root_node):
                overloads = found.setdefault(f"{path}: {name}", [])
                overloads += [] if parameters in overloads else [parameters]
    return found


def public_names(root):
    """By name, a list of overloads."""
    single = {**python_names(), **command_names()}
    return {name: [parameters] for name, parameters in single.items()} | cpp_names(root)


def still_takes(now, released):
    """Whether every call that the `released` parameters took means the same to those of `now`."""

    def is_kept(old, new):
        return old[0] == new[0] and old[2:] in ([], new[2:])

    def positional(parameters):
        return [p for p in parameters if p[1].startswith("POSITIONAL")]

    before, after = positional(released), positional(now)
    if len(after) < len(before) or not all(map(is_kept, before, after)):
        return False
    if any(old[1] != new[1] for old, new in zip(before, after, strict=False)):
        return False
    others = [p for p in now if p not in after[: len(before)]]
    for old in (p for p in released if p not in before):
        is_open = old[1].startswith("VAR")
        match = next((p for p in others if (p[1] == old[1] if is_open else is_kept(old, p))), None)
        if match is None:
            return False
        others.remove(match)
    return all(len(p) == 3 or p[1].startswith("VAR") for p in others)


def broken_names(now, released):
    return [
        name
        for name, overloads in released.items()
        if not all(any(still_takes(new, old) for new in now.get(name, ())) for old in overloads)
    ]
