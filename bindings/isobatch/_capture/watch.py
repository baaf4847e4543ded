"""Watches one call of a step for what a capture would freeze or break, on any device."""

import inspect
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor
from torch.nn import Module
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.nn.parallel import DistributedDataParallel
from torch.nn.parameter import is_lazy
from torch.optim import Optimizer
from torch.overrides import TorchFunctionMode

from isobatch._capture.optimizers import is_capturable
from isobatch._capture.state import SCALARS
from isobatch._compat.rebind import module_of_globals
from isobatch._compat.tracing import OpOverload, TorchDispatchMode, storage_id, tree_leaves
from isobatch._masks.padding import StaticError
from isobatch._static.dynamic_ops import (
    code_at_fault,
    has_dynamic_shape,
    is_read,
    reads_a_value,
)

_DOWNLOADS = (Tensor.cpu, Tensor.__repr__, Tensor.__format__)
_CONSTRUCTORS = (torch.tensor, torch.as_tensor, Tensor.new_tensor)
_REMEDY_FOR_READS = (
    "Return the tensor, and read it outside the step. For a branch, use torch.where; for a model "
    "that counts its graphs or nodes, make_static"
)


class Event(NamedTuple):
    """An operator's call, or an optimiser's setting. A replay repeats each as it was."""

    line: str
    what: str
    details: tuple[str, ...]


Modes = dict[Module, set[bool]]
"""The values of `training` with which each module has run."""


def _is_in_optimizer() -> bool:
    """Whether the running operator is called by `torch.optim`, and not by a closure."""
    frame = inspect.currentframe()
    while frame is not None:
        module = module_of_globals(frame.f_globals)
        if module.startswith("torch.optim."):
            return True
        if module.partition(".")[0] not in ("torch", "isobatch"):
            return False
        frame = frame.f_back
    return False


def _generator_state(device: torch.device) -> bytes:
    state = torch.cuda.get_rng_state(device) if device.type == "cuda" else torch.get_rng_state()
    return state.numpy().tobytes()


def _storage_of(x: Tensor) -> int | None:
    is_plain = type(x) in (Tensor, torch.nn.Parameter) and x.layout == torch.strided
    return storage_id(x.untyped_storage()) if is_plain else None


class Watch:
    """Raises a `StaticError` at the line at fault, and keeps a trace to compare with the next."""

    def __init__(
        self, device: torch.device, inputs: list[Tensor], modes: Modes | None, is_masked: bool
    ) -> None:
        """`modes` are those of the first call, or None if this is it."""
        self.trace: list[Event] = []
        self.modes: Modes = {}
        self.outside: dict[int, Tensor] = {}
        """The tensors that the call used and did not make. Held, they keep their identities."""
        self.function: Any = "TorchScript", (), {}
        self._device, self._first_modes, self._is_masked = device, modes, is_masked
        self._sources = {_storage_of(x): f"argument {i}" for i, x in enumerate(inputs)}
        self._optimizer: Optimizer | None = None
        self._thread = threading.get_ident()
        self._is_paused = self._has_exchanged = False
        self._error: StaticError | None = None
        self._draws = _generator_state(device)

    @contextmanager
    def active(self) -> Iterator[None]:
        with ExitStack() as stack:
            stack.enter_context(warnings.catch_warnings())
            warnings.filterwarnings("ignore", ".*global hooks on modules")
            # A compiled function would hide its operators.
            stack.enter_context(torch.compiler.set_stance("force_eager"))
            stack.enter_context(register_module_forward_pre_hook(self._see_module))
            stack.enter_context(_Functions(self))
            stack.enter_context(_Operators(self))
            yield
        if self._error is not None:  # The step has caught it.
            raise self._error

    @property
    def skips_updates(self) -> bool:
        """After an exchange, the gradients are those of the other ranks' graphs."""
        return self._is_masked and not self._has_exchanged

    def has_used(self, value: Any) -> bool:
        """Whether it holds a tensor that was there before the call, and that the call used."""
        return any(
            isinstance(x, Tensor) and _storage_of(x) in self.outside for x in tree_leaves(value)
        )

    @contextmanager
    def paused(self) -> Iterator[None]:
        before, self._is_paused = self._is_paused, True
        try:
            yield
        finally:
            self._is_paused = before

    @contextmanager
    def stepping(self, optimizer: Optimizer) -> Iterator[None]:
        line, name = self._line(), type(optimizer).__name__
        for group in optimizer.param_groups:
            for key, value in group.items():
                if key != "params" and not (key == "lr" and is_capturable(optimizer)):
                    self.trace.append(Event(line, f"{name}'s {key!r}", self._described(value)))
        before, self._optimizer = self._optimizer, optimizer
        try:
            yield
        finally:
            self._optimizer = before

    @staticmethod
    def _line() -> str:
        return code_at_fault()[1] or "the backward pass"

    def _refuse(self, problem: str, remedy: str) -> NoReturn:
        optimizer = self._optimizer
        if optimizer is not None and not is_capturable(optimizer):
            problem = f"the optimiser {type(optimizer).__name__} is not capturable: it {problem}"
            remedy = "Use SGD, or one with the setting `capturable`, such as Adam or RMSprop"
        else:
            problem = f"the step {problem}"
        self._error = self._error or StaticError(f"{self._line()}: {problem}. {remedy}")
        raise self._error

    def _refuse_upload(self) -> None:
        # The first call may set something up once.
        if self._first_modes is not None:
            self._refuse(
                "makes a tensor of values on the host, which a GPU cannot copy in a replay",
                "Make it once outside the step, on the model's device, as a buffer would be. For a "
                "list of indices, use a slice or such a tensor, and for x[index] = 0, index_fill_",
            )

    def _is_exempt(self) -> bool:
        """PyTorch's own optimisers take another route when they are captured."""
        is_trusted = self._optimizer is not None and is_capturable(self._optimizer)
        return self._is_paused or (is_trusted and _is_in_optimizer())

    def _see_module(self, module: Module, _: Any) -> None:
        if threading.get_ident() != self._thread:
            return
        if isinstance(module, DistributedDataParallel):
            self._refuse(
                "runs DistributedDataParallel, whose exchange of gradients is not captured",
                "Call the step plainly, or use the bare model and all_reduce its gradients",
            )
        self.modes.setdefault(module, set()).add(module.training)
        if module.training not in (self._first_modes or {}).get(module, [module.training]):
            now, then = ("train", "eval") if module.training else ("eval", "train")
            self._refuse(
                f"runs {type(module).__name__} after {now}(), but first ran it after {then}()",
                f"Call {then}() before this step, and capture_step again for the other mode",
            )

    def see_function(self, function: Any, args: Any, kwargs: Any) -> None:
        name = getattr(function, "__name__", str(function))
        self.function = name, args, kwargs
        names_host = function is Tensor.to and "cpu" in [
            x for x in (*args, *kwargs.values()) if isinstance(x, str) and self._device.type != x
        ]
        is_download = function in _DOWNLOADS or names_host or is_read(function, args, kwargs)
        if is_download and not self._is_exempt():
            self._refuse(f"reads a tensor on the host ({name})", _REMEDY_FOR_READS)
        if function in _CONSTRUCTORS and args and not isinstance(args[-1], Tensor):
            is_placed = function is Tensor.new_tensor or kwargs.get("device") is not None
            if is_placed and not self._is_exempt():
                self._refuse_upload()

    def run_operator(self, op: OpOverload, args: Any, kwargs: Any) -> Any:
        if self._is_exempt():
            return op(*args, **kwargs)
        name = self.function[0]
        if has_dynamic_shape(op, args, kwargs):
            self._refuse(
                f"makes a tensor whose shape depends on values ({op.name()})",
                "Keep every row, and mask with torch.where, isobatch.nn.masked_loss or "
                "masked_mean. For a model, use make_static",
            )
        if op.name() == "isobatch::periodic_pairs":
            self._refuse(
                "calls periodic_radius_graph, which runs on the host",
                "Let the loader find the edges, with isobatch.transforms.PeriodicRadiusGraph",
            )
        if reads_a_value(op, self.function):
            self._refuse(f"reads a tensor on the host ({name})", _REMEDY_FOR_READS)
        if op.name().startswith("aten::index_put") and self._puts_a_number(args):
            self._refuse_upload()
        self._has_exchanged |= "c10d" in op.namespace
        if op is torch.ops.aten.lift_fresh.default:
            details = self._see_constant(args[0])
        else:
            details = self._described([args, kwargs])
        self.trace.append(Event(self._line(), op.name(), details))
        given = [x for x in tree_leaves([args, kwargs]) if isinstance(x, Tensor)]
        is_random = torch.Tag.nondeterministic_seeded in op.tags
        result = self._draw(op, args, kwargs) if is_random else op(*args, **kwargs)
        made = [x for x in tree_leaves(result) if isinstance(x, Tensor)]
        self._check_devices(op, given, made)
        for storage in {*map(_storage_of, made)} - {*map(_storage_of, given)}:
            self._sources[storage] = f"result {len(self.trace)}"
        return result

    def _draw(self, op: OpOverload, args: Any, kwargs: Any) -> Any:
        with self.paused():
            is_own = any(isinstance(x, torch.Generator) for x in tree_leaves([args, kwargs]))
            if is_own or _generator_state(self._device) != self._draws:
                self._refuse(
                    "draws from a generator of its own, or from one that it has set, and a replay "
                    "would not",
                    "Use PyTorch's default generator, and seed it outside the step. Give a "
                    "checkpoint preserve_rng_state=False",
                )
            result = op(*args, **kwargs)
            self._draws = _generator_state(self._device)
        return result

    def _puts_a_number(self, args: Any) -> bool:
        """As `x[index] = 0` does, which copies the number to a GPU unless the index is a mask."""
        is_mask = [index.dtype == torch.bool for index in args[1] if index is not None]
        return is_mask != [True] and self._sources.get(_storage_of(args[2])) == "a constant"

    def _see_constant(self, x: Tensor) -> tuple[str, ...]:
        self._sources[_storage_of(x)] = "a constant"
        if x.dim() > 0 and x.numel() > 0:
            self._refuse_upload()
        return (repr(x.item()),) if x.is_cpu and x.dim() == 0 else ()

    def _check_devices(self, op: OpOverload, given: list[Tensor], made: list[Tensor]) -> None:
        """Beside a GPU, a tensor on the host may only be a number that the call itself states."""
        on_host = [x for x in (*given, *made) if not is_lazy(x) and x.is_cpu and x.numel() > 0]
        if self._device.type == "cpu" or not on_host:
            return
        # Attention keeps its seeds on the host, except while it is captured.
        is_on_host = all(x.is_cpu for x in made)
        if made and is_on_host and not all(x.is_cpu for x in given):
            self._refuse(f"copies a tensor to the host ({self.function[0]})", _REMEDY_FOR_READS)
        is_draw = is_on_host and torch.Tag.nondeterministic_seeded in op.tags
        is_constant = not is_draw and all(
            x.dim() == 0 and _storage_of(x) not in self.outside for x in on_host
        )
        if not is_constant and self._first_modes is not None:
            self._refuse(
                f"uses a tensor on the host ({self.function[0]}), which a replay would not read",
                f"Keep it on {self._device}",
            )

    def _described(self, values: Any) -> tuple[str, ...]:
        return tuple(map(self._description, tree_leaves(values)))

    def _description(self, value: Any) -> str:
        if not isinstance(value, Tensor) or is_lazy(value):
            return repr(value) if isinstance(value, SCALARS) else type(value).__name__
        storage = _storage_of(value)
        if storage is not None and storage not in self._sources:
            self._sources[storage], self.outside[storage] = f"tensor {storage:#x}", value
        return f"{self._sources.get(storage)} {list(value.shape)}"


class _Functions(TorchFunctionMode):
    def __init__(self, watch: Watch) -> None:
        super().__init__()
        self.watch = watch

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        self.watch.see_function(function, args, kwargs or {})
        return function(*args, **(kwargs or {}))


class _Operators(TorchDispatchMode):
    def __init__(self, watch: Watch) -> None:
        super().__init__()
        self.watch = watch

    def __torch_dispatch__(
        self, op: OpOverload, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        return self.watch.run_operator(op, args, kwargs or {})


def first_difference(new: list[Event], old: list[Event]) -> str:
    """An error's text, for two traces that differ."""
    now, then = next((pair for pair in zip(new, old, strict=False) if pair[0] != pair[1]), (0, 0))
    if not (isinstance(now, Event) and isinstance(then, Event)) or now[:2] != then[:2]:
        line = (now if isinstance(now, Event) else max(new, old, key=len)[-1]).line
        return (
            f"{line}: the step runs other operators from call to call, and a replay would repeat "
            "one call's. Choose with torch.where, or capture a function for each case. Gradients "
            "that accumulate need zero_grad(set_to_none=False)"
        )
    pairs = zip(now.details, then.details, strict=False)
    is_now, was = next((pair for pair in pairs if pair[0] != pair[1]), ("more or less", "before"))
    if "::" not in now.what:
        return (
            f"{now.line}: {now.what} changes with every call, and a replay follows only the "
            "learning rate of a capturable optimiser. Give OneCycleLR and CyclicLR "
            "cycle_momentum=False"
        )
    if is_now.startswith("tensor "):
        return (
            f"{now.line}: {now.what} takes another tensor in every call, and a replay would keep "
            "one. Update it in place, with += or copy_, or pass it as an argument. Gradients "
            "that accumulate need zero_grad(set_to_none=False)"
        )
    return (
        f"{now.line}: {now.what} takes {is_now} in one call and {was} in another, and a replay "
        "would keep one. Pass a number that changes as a tensor, and draw random ones with PyTorch"
    )
