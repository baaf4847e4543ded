"""A small program that turns the native collator's arrays into Python values."""

from collections.abc import Callable, Hashable
from operator import itemgetter
from typing import Any, NamedTuple, TypeAlias

from isobatch._columns.block import Block, Indices, Path
from isobatch._native import OutputKind


class Selection(NamedTuple):
    """The real graphs of a batch."""

    block: Block
    graphs: Indices
    trimmed: bool


Slot: TypeAlias = int
Step: TypeAlias = Callable[[list[Any], Selection], Any]
Tree: TypeAlias = "Slot | dict[tuple[type, Any], Tree]"


def put(tree: dict[Any, Any], path: Path, slot: Slot) -> None:
    """Files a slot under an attribute's name and the containers that follow it."""
    steps = [(dict, path[0]), *path[1:]]
    for step in steps[:-1]:
        tree = tree.setdefault(step, {})
    tree[steps[-1]] = slot


class Recipe:
    """The steps from native arrays to a batch's values.

    Every value has a slot in one list: native arrays from the front, others from the back.
    """

    def __init__(self) -> None:
        self.outputs: list[tuple[OutputKind, int]] = []
        self.reads_selection = False
        self._steps: list[tuple[Slot, Step]] = []
        self._shared: dict[Hashable, Slot] = {}

    def native(self, kind: OutputKind, index: int, share_as: Hashable = None) -> Slot:
        """Requests an array. Only those that users do not write to may be shared."""
        if share_as in self._shared:
            return self._shared[share_as]
        self.outputs.append((kind, index))
        if share_as is not None:
            self._shared[share_as] = len(self.outputs) - 1
        return len(self.outputs) - 1

    def step(self, step: Step, *, reads_selection: bool = False) -> Slot:
        self.reads_selection |= reads_selection
        self._steps.append((-1 - len(self._steps), step))
        return self._steps[-1][0]

    def convert(self, slot: Slot, function: Callable[[Any], Any]) -> Slot:
        return self.step(lambda values, _: function(values[slot]))

    def container(self, tree: Tree) -> Slot:
        """The slot of the nested lists and dicts that `put` described."""
        if isinstance(tree, int):
            return tree
        keys = [key for _, key in tree]
        slots = [self.container(branch) for branch in tree.values()]
        if any(kind is list for kind, _ in tree):
            return self.step(lambda values, _: [values[slot] for slot in slots])
        if len(slots) < 2:
            return self.step(lambda values, _: {keys[0]: values[slots[0]]} if keys else {})
        pick = itemgetter(*slots)
        return self.step(lambda values, _: dict(zip(keys, pick(values))))  # noqa: B905

    def run(self, values: list[Any], selection: Any) -> None:
        """Completes `values`, which starts as the native arrays."""
        values += self._steps  # Only to make room.
        for slot, step in self._steps:
            values[slot] = step(values, selection)
