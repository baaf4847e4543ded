"""Floating-point exceptions: finds the operators that made a result NaN or infinite.

Layers make infinities on purpose and then mask them, so only what reaches a result counts.
"""

import math
from collections.abc import Iterable, Iterator, Mapping

from torch import Tensor

from isobatch._compat.tracing import tree_leaves
from isobatch.ipu._trace import Call, Trace, Value


def with_every_value(trace: Trace) -> Trace:
    calls = trace.live_calls()
    values = [*trace.results(), *(x for call in calls for x in (*call.operands(), *call.results))]
    return Trace(trace.sources, calls, outputs=[x for x in values if x.dtype.is_floating_point])


def _fault_of(call: Call, values: Mapping[Value, Tensor]) -> str | None:
    given, made = (
        [values[x] for x in side if x in values] for side in (call.operands(), call.results)
    )
    numbers = [x for x in tree_leaves((call.args, call.kwargs)) if isinstance(x, float)]
    if not all(map(math.isfinite, numbers)) or any(x.isnan().any() for x in given):
        return None
    if any(x.isnan().any() for x in made):
        return "gave NaN"
    if any(x.isinf().any() for x in made) and not any(x.isinf().any() for x in given):
        return "overflowed or divided by zero"
    return None


def faults_in(trace: Trace, values: Mapping[Value, Tensor]) -> Iterator[str]:
    """Takes the results of `with_every_value`, and follows what is not finite back to its start."""

    def storages(found: Iterable[Value]) -> set[int]:
        return {x.storage for x in found if x in values and not values[x].isfinite().all()}

    suspects = {x.storage for x in trace.results()}
    for call in reversed(trace.calls):
        if suspects & storages(call.results):
            suspects |= storages(call.operands())
            if (fault := _fault_of(call, values)) is not None:
                yield f"{call.site} {fault}"
    for source in trace.sources.values():
        if (
            source.value.storage in suspects
            and source.value in values
            and values[source.value].isnan().any()
        ):
            yield f"{source.name} holds NaN"
