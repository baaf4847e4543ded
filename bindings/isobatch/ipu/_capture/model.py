"""Captures one call of a model, with its backward pass and its side effects."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import partial
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from isobatch._base.warnings import warn
from isobatch._compat.tracing import without_fake_logs
from isobatch._reading.randomness import other_random_states
from isobatch._static.convert import substituted
from isobatch.ipu._capture.agreement import agreed_trace
from isobatch.ipu._capture.host_access import HostAccess
from isobatch.ipu._capture.recorder import Probe, Recorder
from isobatch.ipu._capture.slots import Sizing
from isobatch.ipu._capture.state import places_of, reassign, restored
from isobatch.ipu._errors import Error
from isobatch.ipu._inputs import Arguments
from isobatch.ipu._loss import find_loss, marked_losses
from isobatch.ipu._structure import CONSTANTS, leaves_of, map_leaves
from isobatch.ipu._trace import Origin, Source, Trace, Update


def capture(model: torch.nn.Module, arguments: Arguments, is_training: bool, probe: Probe) -> Trace:
    """Leaves the model and the random state as they are.

    A model that lowers as it is written keeps its own operators. Any other gets isobatch's layers
    and functions for PyG's, unless `make_static` has seen to that.
    """
    try:
        return _capture(model, arguments, is_training, probe, None)
    except Exception:
        if any(hasattr(module, "_static_site") for module in model.modules()):
            raise
    return agreed_trace(partial(_capture, model, arguments, is_training, probe))


def _capture(
    model: torch.nn.Module,
    arguments: Arguments,
    is_training: bool,
    probe: Probe,
    sizing: Sizing | None,
) -> Trace:
    recorder = Recorder(model, places_of(model), probe, sizing)
    trace, generators = recorder.trace, other_random_states()
    with torch.inference_mode(False), torch.set_grad_enabled(is_training):
        args, kwargs = _fake_arguments(recorder, arguments)
        try:
            with (
                torch.random.fork_rng(devices=[]),
                _plain_kernels(),
                without_fake_logs(),
                restored(model) as assigned,
                nullcontext() if sizing is None else substituted(model),
                marked_losses() as marked,
                recorder,
                HostAccess(recorder),
            ):
                returned = model(*args, **kwargs)
                loss = find_loss(marked, leaves_of(returned, "output")) if is_training else None
                gradients = {} if loss is None else _differentiate(loss, trace)
        except Exception as error:
            if recorder.refusal is None and not isinstance(error, Error):
                recorder.explain(error)
            if recorder.refusal is None or error is recorder.refusal:
                raise
            raise recorder.refusal from error
        if recorder.refusal is not None:
            raise recorder.refusal

        trace.has_slots = bool(recorder.slots)
        trace.structure = map_leaves(returned, partial(_add_output, recorder), "output")
        trace.loss = None if loss is None else recorder.value_of(loss)
        trace.gradients = {source: recorder.value_of(x) for source, x in gradients.items()}
        trace.overwritten = [
            source
            for storage, source in trace.sources.items()
            if storage in recorder.written and source.origin in (Origin.Argument, Origin.State)
        ]
        trace.updates = [
            Update(source.value, partial(_overwrite, source), source.origin is Origin.State)
            for source in trace.overwritten
        ] + [Update(recorder.value_of(x), partial(reassign, model, path)) for path, x in assigned]
    if other_random_states() != generators:
        warn(
            "the model drew from Python's or NumPy's random generator while it was compiled, and "
            "every run repeats that draw. Use torch.rand and its relatives"
        )
    return trace


def _fake_arguments(recorder: Recorder, arguments: Arguments) -> tuple[Any, dict[str, Any]]:
    """A static model knows a batch's vectors by identity, so one tensor gets one fake."""
    first, originals = arguments.mini_batch(0), arguments.originals()
    fakes = {
        path: recorder.add_source(path, Origin.Argument, first[path], itemgetter(path))
        for path in dict.fromkeys(originals.values())
    }
    return arguments.mapped(lambda path, leaf: fakes[originals[path]] if path in first else leaf)


@contextmanager
def _plain_kernels() -> Iterator[None]:
    """Keeps attention and recurrent layers from choosing fused kernels that only the CPU has."""
    backends: Any = torch.backends
    before = backends.mha.get_fastpath_enabled(), backends.mkldnn.enabled
    backends.mha.set_fastpath_enabled(False)
    backends.mkldnn.enabled = False
    try:
        with sdpa_kernel(SDPBackend.MATH):
            yield
    finally:
        backends.mha.set_fastpath_enabled(before[0])
        backends.mkldnn.enabled = before[1]


def _differentiate(loss: Tensor, trace: Trace) -> dict[Source, Tensor]:
    trained = [source for source in trace.sources.values() if source.requires_grad]
    if not trained:
        raise Error("the model uses no parameter that requires a gradient")
    # The model may have replaced a buffer by now, but not a parameter.
    leaves = [source.fetch({}) for source in trained]
    for source, leaf in zip(trained, leaves, strict=True):
        if not leaf.is_leaf:
            raise Error(
                f"{source.name} was computed from a parameter before the call, so its gradient "
                "would be lost. Compute it in forward, or detach it"
            )
    found = torch.autograd.grad(loss, leaves, torch.ones_like(loss), allow_unused=True)
    return {source: x for source, x in zip(trained, found, strict=True) if x is not None}


def _add_output(recorder: Recorder, path: str, leaf: Any) -> Any:
    if isinstance(leaf, CONSTANTS):
        return leaf
    if not isinstance(leaf, Tensor):
        raise Error(
            f"{path} is a {type(leaf).__name__}. A model may return tensors, numbers and batches, "
            "in tuples, lists, dicts and dataclasses"
        )
    for dim, mask in [] if recorder.slots is None else recorder.slots.masks_of(leaf):
        dims = recorder.trace.slots.setdefault(len(recorder.trace.outputs), [])
        dims.append((dim, recorder.value_of(mask)))
    recorder.trace.outputs.append(recorder.value_of(leaf))
    return torch.tensor(len(recorder.trace.outputs) - 1, device="cpu")


def _overwrite(source: Source, arguments: Mapping[str, Tensor], value: Tensor) -> None:
    source.fetch(arguments).detach().copy_(value)
