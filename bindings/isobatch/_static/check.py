"""`check_static`: runs a model with and without padding, and reports what differs."""

import copy
import inspect
from collections.abc import Iterable
from itertools import islice
from typing import Any

import torch
from torch.nn import Module

from isobatch._base import checks
from isobatch._collation.marks import MASK_KEYS
from isobatch._collation.sampled_batch import with_repeats_last
from isobatch._collation.unpad import unpad
from isobatch._compat.modules import uncompiled
from isobatch._compat.stores import stores_of
from isobatch._static.batches import batches_in, padding_of
from isobatch._static.cloning import clone_tree
from isobatch._static.comparison import Comparison, Forward, Run
from isobatch._static.convert import substituted
from isobatch._static.differences import Tolerance
from isobatch._static.fused_check import fusion_findings
from isobatch._static.recording import tensors_in
from isobatch._static.report import Finding, StaticReport
from isobatch._static.root import StaticModel, static_model, stock_of, with_forward
from isobatch._static.unsupported import refusal


class _IgnoresPadding:
    """Lets a stock model be called as its static form is."""

    _model_forward: Any

    def forward(self, *args: Any, padding: Any = None, **kwargs: Any) -> Any:
        return self._model_forward(*args, **kwargs)


def _needs_edge_features(module: Module) -> bool:
    message = getattr(module, "message", None)
    takes = getattr(message, "__annotations__", {}).get("edge_attr") is torch.Tensor
    return takes or bool(getattr(module, "edge_dim", None))


def _default_forward(model: Module) -> Forward:
    """Passes the batch, or those of its fields that the model's arguments name."""
    parameters = inspect.signature(model.forward).parameters
    names = [
        name
        for name, p in parameters.items()
        if p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    ]
    if len(names) <= 1 and not {"x", "pos", "input", "x_dict"}.intersection(names):
        return lambda module, batch: module(batch)
    has_edge_features = any(map(_needs_edge_features, model.modules()))
    optional = [
        n
        for n in ("batch", "edge_attr")[: 1 + has_edge_features]
        if n in parameters and n not in names
    ]

    def field(batch: Any, name: str) -> Any:
        name = "x" if name == "input" else name
        value = getattr(batch, name, None)
        if value is None and hasattr(batch, "node_types") and hasattr(batch, "collect"):
            value = batch.collect(name, allow_empty=True) or None
            if name.startswith("edge_label") and value is not None and len(value) == 1:
                (value,) = value.values()  # The links to predict are of one type.
        if value is None and name in names:
            raise ValueError(
                f"check_static: the batch has no '{name}' for the model's forward. Say how to call "
                "it, with forward=lambda model, batch: ..."
            )
        return value

    return lambda module, batch: module(
        *[field(batch, name) for name in names], **{name: field(batch, name) for name in optional}
    )


def _copy_of(batch: Any, in_float64: bool) -> Any:
    batch = copy.deepcopy(batch)
    for part in batches_in(batch) if in_float64 else ():
        part.apply(lambda x: x.double() if x.is_floating_point() else x)
    return batch


def _real_graphs(batch: Any, model: Module) -> Any:
    """With masks that are all true, since the model may read them."""
    plain = unpad(batch)
    if any(isinstance(module, StaticModel) for module in model.modules()):
        return plain  # Masks would tell that part to expect spare nodes.
    for padded, real in zip(batches_in(batch), batches_in(plain), strict=True):
        for key, name in getattr(padded, MASK_KEYS, ()):
            mask = stores_of(padded)[key][name]
            stores_of(real)[key][name] = mask[mask]
    return plain


def _duplicate(model: Module) -> Module:
    """Activations that a module has kept cannot be copied with their history."""
    kept = [x for module in model.modules() for x in tensors_in(list(vars(module).values()))]
    result = copy.deepcopy(model, {id(x): x.detach().clone() for x in kept if not x.is_leaf})
    for parameter in result.parameters():
        if parameter.grad_fn is not None:  # TorchScript copies a parameter with a history.
            parameter.detach_().requires_grad_()
    return result


def _with_own_operators(forward: Forward) -> Forward:
    """For a stock model that needs a package of PyG's: isobatch's operators serve it, unmasked."""

    def call(model: Module, batch: Any) -> Any:
        with substituted(model):
            return forward(model, batch)

    return call


def _working_copy(
    model: Module, batch: Any, forward: Forward, takes_padding: bool
) -> tuple[Module, bool]:
    """A copy with its lazy parameters made, and whether it can run in float64."""

    def attempt(in_float64: bool) -> Module:
        result = _duplicate(model)
        for module in result.modules():
            if getattr(module, "cached", False) is True:
                module.cached = False  # type: ignore[assignment]
            if isinstance(module, torch.nn.MultiheadAttention | torch.nn.RNNBase):
                module.dropout = 0.0
        result = result.double() if in_float64 else result
        caller = with_forward(clone_tree(result), _IgnoresPadding) if takes_padding else result
        forward(caller.eval(), _copy_of(batch, in_float64))
        return result

    try:
        return attempt(True), True
    except (RuntimeError, TypeError):
        pass
    return attempt(False), False


def check_static(
    model: Module, loader: Iterable[Any], forward: Forward | None = None, *, num_batches: int = 3
) -> StaticReport:
    """Checks that `model` is static, and that padding does not change what it computes.

    It runs copies of the model on the loader's first batches, with and without their padding, in
    training and in evaluation mode, and compares outputs, gradients and buffers. For a model from
    `make_static`, the unpadded run is the original's. It also looks for shapes that depend on the
    data and for reads of values on the host. Dropout is turned off, noise is made constant, and
    float64 is used if the model can run in it. Each fused module is then compared with itself,
    unfused.

    `forward(model, batch)` returns the model's output, with its real rows first. By default the
    model gets the batch, or the fields that its arguments name.

    Args:
        model: A static or a stock model. It is not changed.
        loader: Gives fixed-size batches.
        forward: Calls the model on a batch.
        num_batches: How many batches to try.
    """
    if not isinstance(model, Module):
        raise TypeError(f"check_static takes a torch.nn.Module, not a {type(model).__name__}")
    model = uncompiled(model)
    levels = model._static_levels if isinstance(model, StaticModel) else None
    original = model if levels is None else stock_of(model)
    forward = forward or _default_forward(original)
    findings = [
        Finding(
            name,
            type(module).__name__,
            "output",
            "keeps its first batch's edges",
            "set cached=False",
        )
        for name, module in original.named_modules()
        if getattr(module, "cached", False) is True and refusal(module)
    ]
    notes: list[str] = []
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        is_batch = bool(batches_in(loader)) and not isinstance(loader, list | tuple)
        batches = (
            [loader]
            if is_batch
            else list(islice(loader, checks.count("num_batches", num_batches, 1)))
        )
        if not batches or any(padding_of(batches_in(batch), {}) is None for batch in batches):
            raise ValueError(
                "check_static needs fixed-size batches, as FixedSizeDataLoader gives them"
            )
        batches = [with_repeats_last(b) for b in batches if batches_in(b)[0].graphs_mask.any()]
        if not batches:
            raise ValueError("check_static: the batches hold nothing but padding")
        first, plainly = _real_graphs(batches[0], original), forward
        try:
            base, in_float64 = _working_copy(original, first, plainly, levels is not None)
        except ImportError:
            if levels is None:
                raise
            plainly = _with_own_operators(forward)
            base, in_float64 = _working_copy(original, first, plainly, True)
        widths = [torch.finfo(p.dtype).eps for p in base.parameters() if p.is_floating_point()]
        tolerance = Tolerance(1e-7 if in_float64 else max([2e-3, *(8 * eps for eps in widths)]))
        for batch, training in ((b, mode) for b in batches for mode in (True, False)):
            plain, padded = _duplicate(base), _duplicate(base)
            if isinstance(model, StaticModel):
                plain, padded = (
                    with_forward(plain, _IgnoresPadding),
                    static_model(padded, model._static_levels, model._static_skipped),
                )
            reference = Run(
                plain.train(training), _copy_of(_real_graphs(batch, original), in_float64)
            )
            reference.forward(plainly)
            comparison = Comparison(
                Run(padded.train(training), _copy_of(batch, in_float64)), reference, tolerance
            )
            findings += comparison.findings(forward)
            notes += comparison.notes
        # In float32, rounding would flip a ReLU too often for the gradients to be compared.
        static: Any = model
        for training in (True, False) if isinstance(model, StaticModel) and in_float64 else ():
            twins = [
                static_model(_duplicate(base), static._static_levels, static._static_skipped).train(
                    training
                )
                for _ in range(2)
            ]
            run = Run(twins[0], _copy_of(batches[0], True))
            findings = findings or fusion_findings(run, twins[1], forward, tolerance)
    distinct = {
        (finding.module, finding.kind, finding.fix): finding for finding in reversed(findings)
    }
    kept = [
        finding
        for finding in findings
        if distinct[finding.module, finding.kind, finding.fix] is finding
    ]
    return StaticReport(tuple(kept), len(batches), tuple(dict.fromkeys(notes)))
