"""Keeps what was worked out about a module for as long as the module stays as it was."""

from typing import Any

from torch.nn import Module

from isobatch._native import still_hold

MEMO = "_static_memo"


class Snapshot:
    """What some dictionaries and lists hold, by identity."""

    def __init__(self, containers: list[Any]) -> None:
        self._containers = containers
        self._contents = [[*dict.values(x)] if isinstance(x, dict) else [*x] for x in containers]

    def is_current(self) -> bool:
        return still_hold(self._containers, self._contents)


def snapshot_of(module: Module) -> Snapshot:
    """Of each attribute, parameter, buffer, child and hook in the tree."""
    states = [vars(part) for part in module.modules()]
    held = [x for state in states for x in state.values() if isinstance(x, dict | list)]
    return Snapshot([*states, *held])


class Memo:
    """A module's notes. A copy or a pickle of the module has none."""

    def __init__(self, module: Module) -> None:
        self.owner = vars(module)
        self.notes: dict[str, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, ()


def notes_of(module: Module) -> dict[str, Any]:
    state = vars(module)
    memo = state.get(MEMO)
    if type(memo) is not Memo or memo.owner is not state:
        memo = state[MEMO] = Memo(module)
    return memo.notes
