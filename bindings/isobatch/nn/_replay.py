"""Records what a fused form does with batches of one shape, and then repeats it from a tape.

A form decides by the module, the kinds of its arguments and the batch's levels, never by a value.
So while those stay the same, it would make the same calls.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Module

from isobatch._compat.dispatch import has_saved_tensor_hooks, version_of
from isobatch._compat.snapshot import notes_of, snapshot_of
from isobatch._masks.padding import Padding
from isobatch._ops.registry import RECORDING, Recorded
from isobatch._ops.tape import Tape, tape_of

# A module that sees more kinds of call than this is not seeing one shape.
_MOST_TAPES = 8


class _Replay(NamedTuple):
    """A tape, and where its inputs come from after the arguments."""

    tape: Tape
    levels: list[int]
    held: list[Tensor]


def _kind_of(value: Any, tensors: list[Tensor]) -> Any:
    """All that a form may ask of an argument. New tensors are added to the list."""
    if isinstance(value, Tensor):
        for position, known in enumerate(tensors):
            if known is value:
                return "same as", position
        tensors.append(value)
        return type(value), value.shape, value.dtype, value.is_cpu, value.layout, value.is_neg()
    if type(value) is tuple or type(value) is list:
        return tuple([_kind_of(part, tensors) for part in value])
    if value is None or type(value) in (bool, int, str):
        return type(value), value
    raise TypeError


def _record(
    module: Module, run: Callable[[], Tensor | None], arguments: list[Tensor], padding: Padding
) -> tuple[Tensor | None, _Replay | None]:
    masks, held = (
        [level.mask for level in padding.levels],
        [*module.parameters(), *module.buffers()],
    )
    versions = [version_of(x) for x in (*arguments, *held)]
    recorded: list[Recorded] = []
    RECORDING.calls, differentiates = recorded, torch.is_grad_enabled()
    try:
        # Tensors made in inference mode would not tell whether they were changed in place.
        with torch.inference_mode(False), torch.set_grad_enabled(differentiates):
            out = run()
    finally:
        RECORDING.calls = None
    if out is None or len(recorded) < 2 or versions != [version_of(x) for x in (*arguments, *held)]:
        return out, None
    found = tape_of(recorded, arguments, [*masks, *held], out)
    if found is None:
        return out, None
    tape, used = found
    levels = [i for i in used if i < len(masks)]
    return out, _Replay(tape, levels, [held[i - len(masks)] for i in used[len(levels) :]])


def replayed(
    module: Module,
    is_transparent: Callable[[Module], bool],
    run: Callable[[], Tensor | None],
    given: tuple[Any, ...],
    padding: Padding,
) -> Tensor | None:
    """`run()`, which calls the module's form on what is `given`.

    Only a tree is recorded in which each module `is_transparent`: it has no effect but its result.
    """
    notes = notes_of(module)
    if "snapshot" not in notes or not notes["snapshot"].is_current():
        is_closed = all(is_transparent(part) for part in module.modules() if part is not module)
        for part in module.modules():
            notes_of(part)  # It would otherwise change the snapshot later.
        notes.update(snapshot=snapshot_of(module), replays={} if is_closed else None)
    replays: dict[Any, _Replay | None] | None = notes["replays"]
    # A checkpoint runs a module twice, and both runs must save the same tensors.
    if replays is None or (torch.is_grad_enabled() and has_saved_tensor_hooks()):
        return run()
    arguments: list[Tensor] = []
    try:
        key = _kind_of(given, arguments), torch.is_grad_enabled(), padding.outline()
    except TypeError:
        return run()
    replay = replays.get(key)
    if replay is not None:
        masks = [padding.levels[i].mask for i in replay.levels]
        out = replay.tape.run([*arguments, *masks, *replay.held])
        return run() if out is None else out
    if key in replays or len(replays) >= _MOST_TAPES:
        return run()
    out, replays[key] = _record(module, run, arguments, padding)
    return out
