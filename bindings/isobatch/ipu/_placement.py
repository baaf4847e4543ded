"""PopTorch's annotations for placing a model on several IPUs.

They change no result. The simulator runs the whole model on one IPU, and says so.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import ContextDecorator, contextmanager
from enum import Enum
from typing import Any, TypeVar

from isobatch._base import checks

_Layer = TypeVar("_Layer")
_BEGINS_BLOCK = "_ipu_block"
_CAPTURE = threading.local()


class AutoStage(Enum):
    """How an execution strategy numbers the stages that it is not given."""

    SameAsIpu = 0
    AutoIncrement = 1


class Block(ContextDecorator):
    """Marks the code inside a `with` statement, or a decorated function, as one part of a model.

    Args:
        user_id: The name by which a `Stage` refers to it.
        ipu_id: The IPU that PopTorch would run it on.
    """

    def __init__(self, user_id: str | None = None, ipu_id: int | None = None) -> None:
        self.user_id = user_id
        self.ipu_id = None if ipu_id is None else checks.count("ipu_id", ipu_id)

    def __enter__(self) -> None:
        getattr(_CAPTURE, "blocks", []).append(self)

    def __exit__(self, *error: object) -> None:
        pass

    @staticmethod
    def start(user_id: str | None = None, ipu_id: int | None = None) -> None:
        """Begins a block that lasts until the next. `user_id` and `ipu_id` are as in `Block`."""
        Block(user_id, ipu_id).__enter__()

    @staticmethod
    def useAutoId() -> None:
        """Has no effect: blocks need no names here."""


def BlockFunction(
    user_id: str | None = None, ipu_id: int | None = None
) -> Callable[[_Layer], _Layer]:
    """A decorator that runs a function inside `Block(user_id, ipu_id)`.

    Args:
        user_id: The name by which a `Stage` refers to the block.
        ipu_id: The IPU that PopTorch would run it on.
    """
    decorator: Any = Block(user_id, ipu_id)
    return decorator  # type: ignore[no-any-return]


def BeginBlock(
    layer_to_call: _Layer, user_id: str | None = None, ipu_id: int | None = None
) -> _Layer:
    """Marks the module `layer_to_call` as the start of `Block(user_id, ipu_id)`, and returns it.

    Args:
        layer_to_call: The module.
        user_id: The name by which a `Stage` refers to the block.
        ipu_id: The IPU that PopTorch would run it on.
    """
    setattr(layer_to_call, _BEGINS_BLOCK, (user_id, Block(user_id, ipu_id).ipu_id))
    return layer_to_call


def removeBlocks(module: Any) -> None:
    """Takes the marks of `BeginBlock` off `module` and its submodules."""
    for inner in module.modules():
        vars(inner).pop(_BEGINS_BLOCK, None)


class Stage:
    """The blocks that PopTorch would run together.

    Args:
        *block_ids: The `user_id` of each.
    """

    def __init__(self, *block_ids: str) -> None:
        self.blocks = list(block_ids)
        self.ipu_id: int | None = None

    def ipu(self, ipu: int) -> "Stage":
        """Notes the number `ipu` of its IPU, and returns the stage."""
        self.ipu_id = checks.count("ipu", ipu)
        return self


class PipelinedExecution:
    """A strategy for `Options.setExecutionStrategy`: PopTorch would overlap the stages.

    Args:
        *args: One `AutoStage`, or the stages in order: each a `Stage` or a block's name.
    """

    def __init__(self, *args: AutoStage | Stage | str) -> None:
        for given in args:
            if not isinstance(given, AutoStage | Stage | str):
                raise TypeError(f"a stage is a Stage or a block's name, not {given!r}")
        named = [x for x in args if not isinstance(x, AutoStage)]
        self._stages = [Stage(x) if isinstance(x, str) else x for x in named]

    def stage(self, block_id: str) -> Stage:
        """The stage that has the block `block_id`."""
        if not any(block_id in stage.blocks for stage in self._stages):
            self._stages.append(Stage(block_id))
        return next(stage for stage in self._stages if block_id in stage.blocks)


class ShardedExecution(PipelinedExecution):
    """As `PipelinedExecution`, for stages that PopTorch would run one after another."""


def recomputationCheckpoint(*tensors: Any) -> Any:
    """Returns its `tensors`: one as it is, and several as a tuple. Nothing is recomputed."""
    return tensors[0] if len(tensors) == 1 else tensors


@contextmanager
def entered_blocks(model: Any) -> Iterator[list[Block]]:
    """Lists the blocks that the model's modules begin, and those that are entered meanwhile."""
    marks = [vars(module).get(_BEGINS_BLOCK) for module in model.modules()]
    _CAPTURE.blocks = [Block(*mark) for mark in marks if mark is not None]
    try:
        yield _CAPTURE.blocks
    finally:
        del _CAPTURE.blocks


def placement_note(blocks: list[Block], strategy: PipelinedExecution | None) -> str | None:
    if not blocks and strategy is None:
        return None
    asked = ["blocks"] * bool(blocks) + [type(strategy).__name__] * (strategy is not None)
    return (
        f"the whole model runs on one simulated IPU, whatever its {' and '.join(asked)} ask for. "
        "The results are the same, but the cycles and the memory are those of one IPU"
    )
