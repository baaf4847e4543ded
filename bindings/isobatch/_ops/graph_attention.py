"""Attention over each node's edges: the scores, their softmax and the weighted sum."""

from typing import Any

from torch import Tensor
from torch.nn.functional import leaky_relu

from isobatch._ops.propagate import slots_of, sum_into
from isobatch._ops.registry import Operator, result_of_relu
from isobatch._ops.segments import widened, with_extra_row
from isobatch._ops.softmax import segment_softmax


def _graph_attention(*given: Any) -> Tensor:
    tensors: list[Any] = [x if x is None else widened(x) for x in given[:8]]
    values, queries, keys, terms, source_vector, target_vector, bias, kept = tensors
    edge_index, size, heads, scoring, loops, slope, relu = given[8:]
    source, target = slots_of(edge_index, values.shape[0], size, loops)

    def by_edge(x: Tensor, index: Tensor) -> Any:
        return with_extra_row(x, 0).index_select(0, index).unflatten(1, (heads, -1))

    sent, asked = by_edge(values, source), by_edge(values if queries is None else queries, target)
    own = 0 if terms is None else terms.unflatten(1, (heads, -1))
    if scoring == "gat":
        sums = (sent * source_vector + asked * target_vector).sum(-1, keepdim=True)
        scores = leaky_relu(sums + own, slope)[..., 0]
    elif scoring == "gatv2":
        scores = (leaky_relu(sent + asked + own, slope) * source_vector).sum(-1)
    else:
        scores = (asked * (by_edge(keys, source) + own)).sum(-1) / sent.shape[-1] ** 0.5
        sent = sent + own
    weights = segment_softmax.portable(scores, target, None, size)
    weights = weights if kept is None else weights * kept
    out = sum_into(sent * weights[..., None], target, size).flatten(1)
    out = out if bias is None else out + bias
    return (out.relu() if relu else out).to(given[0].dtype)


# `GraphAttention` in C++ explains the arguments.
graph_attention = Operator(
    "graph_attention",
    "Tensor values, Tensor? queries, Tensor? keys, Tensor? edge_terms, Tensor? source_vector, "
    "Tensor? target_vector, Tensor? bias, Tensor? kept, Tensor edge_index, SymInt size, int heads, "
    "str scoring, bool loops, float negative_slope, bool relu",
    shape=lambda values, *rest: values.new_empty(rest[8], values.shape[1]),
    portable=_graph_attention,
    differentiable=7,
    saves=result_of_relu,
)
