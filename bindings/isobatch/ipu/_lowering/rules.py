"""The table of rules. Each builds one of PyTorch's operators on the device.

A rule takes the program, the `Value` of its first result, and the operator's arguments, with an
`Operand` for each tensor. Its results are then cast, and reshaped or broadcast, to their `Value`s.
"""

from collections.abc import Callable
from typing import Any, TypeVar

from isobatch._compat.tracing import OpOverload

Rule = TypeVar("Rule", bound=Callable[..., Any])
_RULES: dict[str, Callable[..., Any]] = {}


class NotLowerable(Exception):
    """The operator has a rule, but not for these arguments."""


def rule(*names: str) -> Callable[[Rule], Rule]:
    """A name without a namespace is ATen's. It covers all overloads."""

    def register(function: Rule) -> Rule:
        _RULES.update({name if "." in name else f"aten.{name}": function for name in names})
        return function

    return register


def has_rule(op: OpOverload) -> bool:
    return str(op.overloadpacket) in _RULES


def rule_of(op: OpOverload) -> Callable[..., Any]:
    return _RULES[str(op.overloadpacket)]
