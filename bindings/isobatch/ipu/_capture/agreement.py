"""Captures a model with several numbers of slots, until its program does not depend on them."""

from collections.abc import Callable, Iterator
from itertools import zip_longest
from typing import Any

import torch

from isobatch._compat.tracing import tree_leaves
from isobatch.ipu._capture.slots import ADVICE, Searches, Sizing
from isobatch.ipu._errors import Error
from isobatch.ipu._structure import leaves_of
from isobatch.ipu._trace import Call, Origin, Trace

# A capture in which a size coincides with another spoils two pairs.
_MOST_CAPTURES = 6


def _numbers(call: Call) -> list[str]:
    """Those that it computes with. Shapes and indices may rightly follow the slots."""
    is_real = any(x.dtype.is_floating_point for x in call.results)
    given: Any = ()
    if any(name in call.op.name() for name in ("full", "fill", "scalar_tensor")):
        given = call.args[-1:] if is_real else ()
    elif torch.Tag.pointwise in call.op.tags:
        # isobatch's own operators compare counts with their slots.
        is_count = not call.results[0].shape and not call.site.op.startswith("isobatch.")
        given = call.args if is_real or is_count else ()
    factors = [call.kwargs.get(name) for name in ("alpha", "beta")] if is_real else []
    return [repr(x) for x in tree_leaves((given, factors)) if isinstance(x, int | float)]


def _outline(trace: Trace) -> Iterator[tuple[Any, Any]]:
    """Places in the program, each with what must not depend on the slots there."""
    yield from ((call.site, (call.op, _numbers(call))) for call in trace.calls)
    for source in trace.sources.values():
        if source.origin is Origin.Literal:
            yield "a tensor that the model makes", repr(source.fetch({}).tolist())
    yield "an output", repr(leaves_of(trace.structure, "output"))
    yield "an output", {number: [dim for dim, _ in dims] for number, dims in trace.slots.items()}


def _difference(first: Trace, second: Trace) -> Any:
    pairs = zip_longest(_outline(first), _outline(second), fillvalue=("an output", None))
    return next((ours[0] for ours, theirs in pairs if ours != theirs), None)


def _agreed(capture: Callable[[Sizing], Trace], searches: Searches) -> Trace:
    last: Trace | Error | None = None
    place = "it"
    for skipped in range(_MOST_CAPTURES):
        try:
            trace = capture(Sizing(skipped, searches))
        except Error as error:
            if isinstance(last, Error):
                raise last from last.__cause__
            last = error
            continue
        if not trace.has_slots:
            return trace
        if isinstance(last, Trace) and (place := _difference(last, trace)) is None:
            return last
        last = trace
    raise Error(
        f"{place} computes with a number of rows that depends on the data, such as the length of "
        f"x[mask]. Count with mask.sum(). {ADVICE}"
    )


def agreed_trace(capture: Callable[[Sizing], Trace]) -> Trace:
    """A model that cannot skip a search's empty slots may still run while there are none."""
    searches = Searches()
    try:
        return _agreed(capture, searches)
    except Error:
        if not searches.were_met:
            raise
    searches.are_full = True
    return _agreed(capture, searches)
