"""A call's arguments: their mini-batches, and whether they are like the compiled ones."""

import inspect
from typing import Any

import torch
from torch import Tensor
from torch_geometric import EdgeIndex, Index

from isobatch._base.fillers import MASK
from isobatch._static.root import StaticModel
from isobatch.ipu._errors import Error
from isobatch.ipu._structure import CONSTANTS, Visitor, leaves_of, map_leaves

_REMEDY = "An executor is compiled once: call destroy(), or wrap the model again"


def signature_of(model: torch.nn.Module) -> inspect.Signature:
    if not isinstance(model, StaticModel):
        return inspect.signature(model.forward)
    own = inspect.signature(model._model_forward)
    padding = inspect.Parameter("padding", inspect.Parameter.KEYWORD_ONLY, default=None)
    return own.replace(parameters=sorted([*own.parameters.values(), padding], key=lambda p: p.kind))


def describe(value: Any) -> str:
    if isinstance(value, Tensor):
        return f"{str(value.dtype).removeprefix('torch.')} of shape {list(value.shape)}"
    return repr(value)


def check_plain(name: str, tensor: Tensor) -> None:
    if not tensor.is_cpu or tensor.layout != torch.strided or tensor.is_nested:
        raise Error(
            f"{name} must be a dense tensor on the CPU, not {tensor.layout} on {tensor.device}"
        )


def _takes(signature: inspect.Signature, keyword: str) -> bool:
    return any(p.name == keyword or p.kind is p.VAR_KEYWORD for p in signature.parameters.values())


class Arguments:
    """A call's arguments. Each leaf has a path from its parameter's name, such as `batch.x`."""

    def __init__(
        self, signature: inspect.Signature, args: Any, kwargs: Any, mini_batches: int
    ) -> None:
        self._signature = signature
        for_executor = {}
        if MASK in kwargs and not _takes(signature, MASK):
            kwargs = dict(kwargs)
            for_executor[MASK] = kwargs.pop(MASK)
        self._given = signature.bind(*args, **kwargs).arguments
        self._by_keyword = set(kwargs)
        self._count = mini_batches
        self.leaves: dict[str, Any] = {}
        for name, value in (self._given | for_executor).items():
            self.leaves |= leaves_of(value, name)
        for path, leaf in self.leaves.items():
            if not isinstance(leaf, (Tensor, *CONSTANTS)):
                raise TypeError(
                    f"{path} is a {type(leaf).__name__}. A model may take tensors, batches, "
                    "numbers and strings, in tuples, lists, dicts and dataclasses"
                )
        self.tensors = {k: v for k, v in self.leaves.items() if isinstance(v, Tensor)}
        for path, tensor in self.tensors.items():
            check_plain(path, tensor)
            if mini_batches > 1 and (tensor.dim() == 0 or tensor.shape[0] % mini_batches != 0):
                raise Error(
                    f"{path} has the shape {list(tensor.shape)}, but its first dimension must hold "
                    f"{mini_batches} mini-batches (deviceIterations x replicationFactor x "
                    "gradientAccumulation). Give the loader the same options"
                )

    def mini_batch(self, number: int) -> dict[str, Tensor]:
        parts = {}
        for path, tensor in self.tensors.items():
            part = tensor.as_tensor() if isinstance(tensor, EdgeIndex | Index) else tensor
            if self._count > 1:
                rows = part.shape[0] // self._count
                part = part.narrow(0, number * rows, rows)
            parts[path] = part
        return parts

    def mapped(self, visit: Visitor) -> tuple[tuple[Any, ...], dict[str, Any]]:
        values = {name: map_leaves(value, visit, name) for name, value in self._given.items()}
        named = {name: values.pop(name) for name in list(values) if self._was_keyword(name)}
        bound = inspect.BoundArguments(self._signature, values)
        return bound.args, {**bound.kwargs, **named}

    def _was_keyword(self, name: str) -> bool:
        parameter = self._signature.parameters[name]
        return name in self._by_keyword and parameter.kind is parameter.POSITIONAL_OR_KEYWORD

    def originals(self) -> dict[str, str]:
        """For each tensor, the first path that leads to the same object."""
        first: dict[int, str] = {}
        return {path: first.setdefault(id(tensor), path) for path, tensor in self.tensors.items()}


class Expectation:
    """What the arguments of every call must be like. It keeps none of their tensors."""

    def __init__(self, arguments: Arguments) -> None:
        self._leaves = {
            path: value.new_empty(()).expand(value.shape) if isinstance(value, Tensor) else value
            for path, value in arguments.leaves.items()
        }
        self._shared = {k: v for k, v in arguments.originals().items() if k != v}

    def check(self, arguments: Arguments) -> None:
        given = arguments.leaves
        if given.keys() != self._leaves.keys():
            new, lost = given.keys() - self._leaves.keys(), self._leaves.keys() - given.keys()
            changes = [f"{path} is new" for path in sorted(new)]
            changes += [f"{path} is missing" for path in sorted(lost)]
            raise Error(f"the arguments have changed: {', '.join(changes)}. {_REMEDY}")
        for path, expected in self._leaves.items():
            if not _is_alike(given[path], expected):
                raise Error(
                    f"{path} is {describe(given[path])}, but the model was compiled for "
                    f"{describe(expected)}. {_REMEDY}"
                )
        for path, original in self._shared.items():
            if given[path] is not given[original] and not torch.equal(given[path], given[original]):
                raise Error(
                    f"{path} and {original} differ, but were one tensor when the model was "
                    f"compiled. {_REMEDY}"
                )


def _is_alike(given: Any, expected: Any) -> bool:
    if isinstance(given, Tensor) and isinstance(expected, Tensor):
        return given.shape == expected.shape and given.dtype == expected.dtype
    if type(given) is not type(expected):
        return False
    return bool(given == expected or (given != given and expected != expected))
