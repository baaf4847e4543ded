"""Records one run of a model: what each module takes and gives, and which operators it uses."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor
from torch.nn import Module, functional
from torch.nn.parameter import is_lazy
from torch.overrides import TorchFunctionMode
from torch_geometric.data import Data, HeteroData

from isobatch._compat.graph_parts import fields_of
from isobatch._compat.rebind import module_of_globals
from isobatch._compat.stores import stores_of
from isobatch._compat.tracing import OpOverload, TorchDispatchMode, mutates, tree_leaves
from isobatch._static.dynamic_ops import code_at_fault, has_dynamic_shape, is_read, reads_a_value
from isobatch._static.forms.attention import BYPASSED
from isobatch.nn._propagation import is_plain_reduction

_DROPOUTS = {getattr(functional, name) for name in dir(functional) if "dropout" in name}
_REDUCTIONS = frozenset(
    [
        "amax",
        "amin",
        "batch_norm",
        "log_softmax",
        "logsumexp",
        "max",
        "mean",
        "median",
        "min",
        "norm",
        "prod",
        "softmax",
        "std",
        "std_mean",
        "sum",
        "var",
        "var_mean",
    ]
)
_NOISE = (
    "aten::rand",
    "aten::randn",
    "aten::rand_like",
    "aten::randn_like",
    "aten::normal_",
    "aten::uniform_",
)


def tensors_in(value: Any) -> list[Tensor]:
    """Of a batch, only the floating-point fields: the others differ by their padding."""
    is_batch: Callable[[Any], bool] = lambda leaf: isinstance(leaf, Data | HeteroData)  # noqa: E731
    found = []
    for leaf in tree_leaves(value, is_leaf=is_batch):
        if isinstance(leaf, Data | HeteroData):
            fields = [dict(fields_of(store)) for store in stores_of(leaf).values()]
            found += [x for x in tensors_in(fields) if x.is_floating_point()]
        elif isinstance(leaf, Tensor) and not is_lazy(leaf) and leaf.layout == torch.strided:
            found.append(leaf)
    return found


class Location(NamedTuple):
    """When and where in a model something happened."""

    time: int
    module: str
    pyg_function: str | None = None
    line: str = ""


class DynamicOp(NamedTuple):
    """An operator that keeps a model from being static."""

    location: Location
    kind: Literal["shape", "synchronisation"]
    operator: str


class Reduction(NamedTuple):
    """A call in the user's own code of a function that may mix rows."""

    location: Location
    name: str
    input: Tensor
    output: Tensor


@dataclass
class ModuleCall:
    """One call of a module, with copies of what it took and gave."""

    module: str
    caller: str
    started: int
    inputs: list[Tensor]
    outputs: list[Tensor] = field(default_factory=list)
    ended: int = 0


def _is_called_by_user() -> bool:
    """Whether the function that a mode is handling was called from the user's own code."""
    frame = inspect.currentframe()
    while frame is not None:
        module = module_of_globals(frame.f_globals)
        if module.startswith("torch.nn.modules."):
            return False
        if module != __name__ and module.partition(".")[0] != "torch":
            return module.partition(".")[0] not in ("isobatch", "torch_geometric")
        frame = frame.f_back
    return False


class Recording:
    """Records a run. So that two shapes can agree, dropout is off, noise is constant and sorts
    are stable."""

    def __init__(self, model: Module) -> None:
        self.calls: list[ModuleCall] = []
        self.events: list[DynamicOp] = []
        self.reductions: list[Reduction] = []
        self.random: list[str] = []
        self.first_bad_gradient: tuple[Location, str] | None = None
        self.running: list[ModuleCall] = []
        self.function: Any = "TorchScript", (), {}
        self.is_paused = False
        self.align: Callable[[str, bool, list[Tensor]], None] = lambda *_: None
        """May change a module's inputs, or with True its outputs, in place."""
        self._model = model
        self._time = 0

    @contextmanager
    def active(self) -> Iterator[None]:
        with ExitStack() as stack:
            for name, module in self._model.named_modules():
                is_fused = name.endswith("aggr_module") and is_plain_reduction(module)
                if is_fused or type(module) in BYPASSED:
                    continue  # A hook would keep its layer from the native kernel.
                # TorchScript hides these methods, but runs the hooks when Python calls it.
                stack.enter_context(
                    Module.register_forward_pre_hook(module, self._enter(name), with_kwargs=True)
                )
                stack.enter_context(Module.register_forward_hook(module, self._leave))
            stack.enter_context(_Functions(self))
            stack.enter_context(_Operators(self))
            yield

    def location(self) -> Location:
        self._time += 1
        return Location(
            self._time, self.running[-1].module if self.running else "", *code_at_fault()
        )

    def _enter(self, name: str) -> Callable[..., None]:
        def hook(_: Module, args: Any, kwargs: Any) -> None:
            time, caller, *_ = self.location()  # type: ignore[assignment]
            given = tensors_in([args, {k: v for k, v in kwargs.items() if k != "padding"}])
            self.running.append(ModuleCall(name, caller, time, self._kept(name, False, given)))

        return hook

    def _leave(self, module: Module, args: Any, output: Any) -> None:
        call = self.running.pop()
        call.outputs = self._kept(call.module, True, tensors_in(output))
        call.ended = self.location().time
        self.calls.append(call)

    def _kept(self, module: str, is_output: bool, tensors: list[Tensor]) -> list[Tensor]:
        self.is_paused = True
        self.align(module, is_output, tensors)
        self.is_paused = False
        return [x.detach().clone() for x in tensors]

    def follow_gradient(self, output: Tensor, function: str) -> None:
        location = self.location()

        def hook(given: Any, received: Any) -> None:
            self.is_paused = True  # The model itself may be taking a gradient.
            is_finite = [
                all(x.isfinite().all() for x in tensors_in(xs)) for xs in (received, given)
            ]
            self.is_paused = False
            if self.first_bad_gradient is None and is_finite == [True, False]:
                self.first_bad_gradient = location, function

        assert output.grad_fn is not None
        output.grad_fn.register_hook(hook)


class _Functions(TorchFunctionMode):
    """Sees the functions that the model calls, and turns dropout off."""

    def __init__(self, recording: Recording) -> None:
        super().__init__()
        self.recording = recording

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs, recording = kwargs or {}, self.recording
        if function in _DROPOUTS:
            return args[0] if args else kwargs["input"]
        name = getattr(function, "__name__", str(function))
        if is_read(function, args, kwargs):
            recording.events.append(DynamicOp(recording.location(), "synchronisation", name))
        recording.function = name, args, kwargs
        if _scatters_extremes(name, args, kwargs):
            result = _scatter_extremes(*args, **kwargs)
            result = args[0].copy_(result) if name.endswith("_") else result
        else:
            result = function(*args, **kwargs)
        if name in _REDUCTIONS and args and not recording.is_paused and _is_called_by_user():
            given, made = tensors_in(args[0]), tensors_in(result)
            if given and made:
                copies = given[0].detach().clone(), made[0].detach().clone()
                recording.reductions.append(Reduction(recording.location(), name, *copies))
        is_new = isinstance(result, Tensor) and not any(result is x for x in args)
        if is_new and result.grad_fn is not None:
            recording.follow_gradient(result, name)
        return result


def _scatters_extremes(name: str, args: Any, kwargs: Any) -> bool:
    """Whether it is a minimum or maximum by index, called as PyG calls it."""
    return (
        name in ("scatter_reduce", "scatter_reduce_")
        and len(args) == 4
        and kwargs.get("reduce") in ("amin", "amax")
        and kwargs.get("include_self") is False
        and args[0].is_floating_point()
    )


def _scatter_extremes(start: Tensor, dim: int, index: Tensor, x: Tensor, **how: Any) -> Tensor:
    """PyTorch gives `start` a share of the gradient where it ties, and our kernels do not."""
    best = torch.full_like(start, torch.nan).scatter_reduce(dim, index, x, **how)
    is_used = torch.zeros_like(start, dtype=torch.bool).scatter(dim, index, True)
    return torch.where(is_used, best, start)


class _Operators(TorchDispatchMode):
    """Sees the operators behind those functions, and makes noise constant."""

    def __init__(self, recording: Recording) -> None:
        super().__init__()
        self.recording = recording

    def __torch_dispatch__(
        self, op: OpOverload, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs, recording = kwargs or {}, self.recording
        if recording.is_paused:
            return op(*args, **kwargs)
        if op.name().partition(".")[0] in _NOISE:
            return op(*args, **kwargs).fill_(0.5)
        if op.overloadpacket is torch.ops.aten.sort and not mutates(op):
            named = dict(zip(("dim", "descending"), args[1:], strict=False)) | kwargs
            return torch.ops.aten.sort.stable(args[0], **{**named, "stable": True})
        if _is_random(op, recording.function):
            recording.random.append(recording.location().module)
        elif has_dynamic_shape(op, args, kwargs):
            recording.events.append(DynamicOp(recording.location(), "shape", op.name()))
        elif reads_a_value(op, recording.function):
            recording.events.append(
                DynamicOp(recording.location(), "synchronisation", recording.function[0])
            )
        return op(*args, **kwargs)


def _is_random(op: OpOverload, call: Any) -> bool:
    """Attention and recurrent operators have the tag for their dropout, which is off."""
    if "rrelu" in op.name():
        return bool(call[2].get("training"))
    has_dropout = "attention" in op.name() or "rnn" in op.name()
    return torch.Tag.nondeterministic_seeded in op.tags and not has_dropout
