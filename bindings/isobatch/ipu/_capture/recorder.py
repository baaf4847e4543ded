"""The dispatch mode that sees each operator, and reduces it to those that can be lowered."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn

import torch
from torch import Tensor

from isobatch._compat.dispatch import assert_async
from isobatch._compat.tracing import (
    DynamicOutputShapeException,
    FakeTensor,
    FakeTensorMode,
    OpOverload,
    TorchDispatchMode,
    is_composite,
    mutates,
    run_composite,
    storage_id,
    tree_leaves,
    tree_map_only,
    without_modes,
)
from isobatch.ipu._capture import noise
from isobatch.ipu._capture.decompositions import decomposition_of
from isobatch.ipu._capture.sites import CallSites
from isobatch.ipu._capture.slots import Sizing, Slots
from isobatch.ipu._errors import Error
from isobatch.ipu._inputs import check_plain, describe
from isobatch.ipu._lowering import has_rule
from isobatch.ipu._trace import Call, CallSite, Origin, Source, Trace, Value

aten = torch.ops.aten
Fetch = Callable[[Mapping[str, Tensor]], Tensor]
Probe = Callable[[Trace], Tensor]
"""Runs a trace on the first mini-batch, and gives its one output."""

_VIEWS = {"aten._unsafe_view", "aten.unsafe_split", "aten.unsafe_split_with_sizes"}
_RESHAPED_IN_PLACE = {
    "aten.squeeze_",
    "aten.unsqueeze_",
    "aten.t_",
    "aten.transpose_",
    "aten.detach_",
}
_NO_MEMORY = re.compile("data is not allocated yet|Cannot access data pointer")
_STATIC_ADVICE = (
    "The device needs shapes and control flow that do not depend on data. Use make_static "
    "with a fixed-size loader, and mask with torch.where instead of filtering or branching"
)


class Recorder(TorchDispatchMode):
    """Records a model's operators on fake tensors. A real one that it touches becomes a source."""

    def __init__(
        self,
        model: torch.nn.Module,
        places: Mapping[int, tuple[str, Fetch]],
        probe: Probe,
        sizing: Sizing | None,
    ) -> None:
        """`places` gives the name of each of the model's tensors, by id, and finds it again.

        With a `sizing`, shapes may depend on the data: rows get slots, and sizes are pinned.
        """
        super().__init__()
        self.trace = Trace()
        self.written: set[int] = set()
        """The storages that a call has written to."""
        self._numbers: dict[int, int] = {}
        """By storage, a number for its contents. Equal calls on equal operands get one number."""
        self._contents: dict[str, int] = {}
        self.refusal: Error | None = None
        """Kept, because a model may catch an error and then fail in another way."""
        self._sizes = {
            size for x in model.state_dict().values() for size in getattr(x, "shape", ())
        }
        self.slots = None if sizing is None else Slots(sizing, self._sizes, self.refuse)
        self._watches_slots = True
        self._probe = probe
        self._places = places
        self._fake_mode = FakeTensorMode()
        self._sites = CallSites(model)
        self._site = CallSite("an output", "the model")
        self._depth = 0
        self._draw_numbers = noise.DrawNumbers()
        self._drawn: dict[Any, Tensor] = {}
        # These keep their tensors alive, so that no id is used twice.
        self._fakes: dict[int, tuple[Tensor, Tensor]] = {}
        self._storages: dict[int, tuple[int, Tensor]] = {}

    def add_source(self, name: str, origin: Origin, like: Tensor, fetch: Fetch) -> Tensor:
        with self._fake_mode:
            fake = torch.empty(like.shape, dtype=like.dtype, device="cpu")
        value = self.value_of(fake)
        is_trained = origin is Origin.State and like.requires_grad
        self.trace.sources[value.storage] = Source(name, origin, value, fetch, is_trained)
        return fake

    def value_of(self, tensor: Tensor) -> Value:
        fake = self._fake_of(tensor)
        storage = fake.untyped_storage()
        number, first = self._storages.setdefault(storage_id(storage), (len(self._storages), fake))
        if first.dtype != fake.dtype:
            self.refuse(f"cannot be lowered: it reads {first.dtype} as {fake.dtype}")
        self._sizes.update(fake.shape if self._watches_slots else ())
        size, offset = storage.nbytes() // fake.element_size(), int(fake.storage_offset())
        return Value(number, size, tuple(fake.shape), fake.stride(), offset, fake.dtype)

    def _fake_of(self, tensor: Tensor, origin: Origin = Origin.State) -> Tensor:
        if isinstance(tensor, FakeTensor):
            if tensor.fake_mode is not self._fake_mode:
                self.refuse("is given a fake tensor of another compilation")
            return tensor
        if id(tensor) not in self._fakes:
            name, fetch = self._places.get(id(tensor), ("a constant", lambda _: tensor))
            check_plain(name, tensor)
            self._fakes[id(tensor)] = tensor, self.add_source(name, origin, tensor, fetch)
        return self._fakes[id(tensor)][1]

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func.namespace in ("prim", "profiler"):
            return func(*args, **kwargs)
        if self._depth == 0:
            self.locate(str(func.overloadpacket))
        self._depth += 1
        try:
            return self._handle(func, args, kwargs)
        except DynamicOutputShapeException:
            self.refuse(f"gives a shape that depends on the data. {_STATIC_ADVICE}")
        finally:
            self._depth -= 1

    def locate(self, op: str) -> None:
        """Names what is running now, for errors and the profile."""
        self._site = self._sites.of(op)

    def refuse(self, problem: str) -> NoReturn:
        error = Error(f"{self._site} {problem}")
        self.refusal = self.refusal or error
        raise error from None

    def explain(self, error: Exception) -> None:
        """Refuses the model if one of its own errors may come from being compiled."""
        if isinstance(error, RuntimeError) and _NO_MEMORY.search(str(error)):
            problem = "is followed by a kernel that reads a tensor's memory, and cannot be lowered"
            self.refusal = Error(f"{self._site} {problem}: {error}")
        elif self.slots:
            problem = f"met rows whose number depends on the data ({self.slots}): {error}"
            self.refusal = Error(f"{self._site} {problem}. {_STATIC_ADVICE}")

    def _handle(self, op: OpOverload, args: Any, kwargs: dict[str, Any]) -> Any:
        name = str(op.overloadpacket)
        if op is aten.lift_fresh.default:
            return self._fake_of(args[0], Origin.Literal)
        if is_composite(op):
            with self:
                return run_composite(op, *args, **kwargs)
        if op is aten._local_scalar_dense.default:
            return self._read_number(args[0])
        if self.slots is not None and self._watches_slots and not mutates(op):
            with self._unwatched():
                self.slots.check_order(op, args, kwargs)
                form = self.slots.form_of(op, args, self._site, self._contents_of)
                if form is not None:
                    return form(*args, **kwargs)
        if op.is_view or name in _VIEWS or name in _RESHAPED_IN_PLACE:
            return self._checked(op, args, self._run_fake(op, args, kwargs))
        if noise.is_noise(op, args):
            return self._add_noise(op, args, kwargs)
        if mutates(op):
            return self._mutate(op, args, kwargs)
        decomposition = decomposition_of(op, prefer_own=has_rule(op))
        if decomposition is not None:
            done = self._decompose(decomposition, op, args, kwargs)
            if done is not NotImplemented:
                return done
        if not has_rule(op):
            self._refuse_op(op)
        results = self._run_fake(op, args, kwargs)
        if name == "isobatch.spline_basis":
            args = (args[0], *[self.read_now(x).long().tolist() for x in args[1:3]], args[3])
        self._record(op, args, kwargs, [x for x in tree_leaves(results) if x is not None])
        return self._checked(op, args, results)

    @contextmanager
    def _unwatched(self) -> Iterator[None]:
        """Records the operators that deal with slots, and leaves them as they are."""
        self._watches_slots = False
        try:
            with self:
                yield
        finally:
            self._watches_slots = True

    def _checked(self, op: OpOverload, args: Any, results: Any) -> Any:
        # The backward pass undoes what the forward pass was allowed to do.
        if self.slots is not None and self._watches_slots and not self._site.is_backward:
            with self._unwatched():
                self.slots.check(op, args, results)
        return results

    def _key_of(self, value: Value) -> str:
        """Equal for two tensors only if their values are equal in every run."""
        contents = self._numbers.get(value.storage, f"storage {value.storage}")
        return f"{contents} {value.shape} {value.strides} {value.offset} {value.dtype}"

    def _contents_of(self, tensor: Tensor) -> str:
        return self._key_of(self.value_of(tensor))

    def _refuse_op(self, op: OpOverload) -> NoReturn:
        if torch.Tag.data_dependent_output in op.tags:
            self.refuse(f"reads a tensor's value on the host. {_STATIC_ADVICE}")
        if (
            torch.Tag.dynamic_output_shape in op.tags
            or str(op.overloadpacket) == "isobatch.neighbors"
        ):
            raise DynamicOutputShapeException(op)
        self.refuse(f"cannot be lowered: the device has no {op}")

    def _run_fake(self, op: OpOverload, args: Any, kwargs: dict[str, Any]) -> Any:
        args, kwargs = tree_map_only(Tensor, self._fake_of, (args, kwargs))
        with self._fake_mode:
            return op(*args, **kwargs)

    def _record(
        self, op: OpOverload, args: Any, kwargs: dict[str, Any], results: list[Tensor]
    ) -> None:
        args, kwargs = tree_map_only(Tensor, self.value_of, (args, kwargs))
        values = [self.value_of(result) for result in results]
        call = Call(op, args, kwargs, values, self._site)
        if self.slots is not None:
            self._number_results(call)
        self.written.update(value.storage for value in values)
        self.trace.calls.append(call)

    def _number_results(self, call: Call) -> None:
        """So that the slots know a mask that is computed twice."""
        text = repr((call.op, *tree_map_only(Value, self._key_of, (call.args, call.kwargs))))
        for number, value in enumerate(call.results):
            is_new = value.storage not in self._numbers and value.storage not in self.trace.sources
            key = f"{text} {number} {self._key_of(replace(value, storage=-1) if is_new else value)}"
            self._numbers[value.storage] = self._contents.setdefault(key, len(self._contents))

    def _assign(self, target: Tensor, source: Tensor) -> Tensor:
        self._record(aten._to_copy.default, (source,), {}, [target])
        return target

    def _decompose(
        self, decomposition: Any, op: OpOverload, args: Any, kwargs: dict[str, Any]
    ) -> Any:
        """The results have the operator's own strides, and alias nothing, as the model expects."""
        expected = self._run_fake(op, args, kwargs)
        with self:
            found = decomposition(*args, **kwargs)
        if found is NotImplemented:
            return found
        if isinstance(expected, Tensor):
            return self._assign(expected, found)
        if expected is None:
            return None
        return type(expected)(
            x if like is None or x is None or like.shape != x.shape else self._assign(like, x)
            for like, x in zip(expected, found, strict=True)
        )

    def _mutate(self, op: OpOverload, args: Any, kwargs: dict[str, Any]) -> Any:
        name = op.overloadpacket.__name__
        if name in ("copy_", "copy_to"):
            self._run_fake(op, args, kwargs)
            return self._assign(args[0], args[1])
        if name == "_index_put_impl_":
            name, args = "index_put_", args[:4]
        if "out" in kwargs:
            target, pure = kwargs.pop("out"), op.overloadpacket
        else:
            is_in_place = name.endswith("_") and torch.Tag.inplace_view not in op.tags
            namespace = getattr(torch.ops, op.namespace)
            target, pure = args[0], getattr(namespace, name[:-1], None) if is_in_place else None
        if pure is None or not isinstance(target, Tensor):
            self._refuse_op(op)
        with self:
            result = pure(*args, **kwargs)
        if result.shape != target.shape or not torch.can_cast(result.dtype, target.dtype):
            self.refuse(f"cannot store {describe(result)} in {describe(target)}")
        return self._assign(target, result)

    def _add_noise(self, op: OpOverload, args: Any, kwargs: dict[str, Any]) -> Tensor:
        number = self._draw_numbers.next()
        if number is None:
            self.refuse("follows a change of the random seed. Seed before the call instead")
        result = args[0] if mutates(op) else self._run_fake(op, args, kwargs)
        key = (
            number,
            op,
            result.shape,
            result.dtype,
            *[x for x in args if isinstance(x, int | float)],
        )
        if key not in self._drawn:
            draw = partial(noise.draw, op, tree_map_only(Tensor, self.value_of, args), kwargs)
            name = f"the random numbers of {self._site}"
            self._drawn[key] = self.add_source(name, Origin.Noise, result, draw)
        return self._assign(result, self._drawn[key])

    def _read_number(self, tensor: Tensor) -> Any:
        """A size, or a fact about indices, is pinned: every run checks that it still holds."""
        value = self.value_of(tensor)
        part = self.trace.part_for(value)
        has_reals = any(x.value.dtype.is_floating_point for x in part.sources.values())
        is_size = not value.dtype.is_floating_point and not (
            value.dtype == torch.bool and has_reals
        )
        if self.slots is None or not is_size:
            return self.read_now(tensor).item()
        with without_modes(), torch.random.fork_rng(devices=[]):
            number = self._probe(part).item()
        problem = (
            f"it read {number} on the host when it was compiled, but the value has changed. Pass "
            "sizes as arguments, such as size=, dim_size= or max_num_nodes=, or use make_static"
        )
        with self:
            assert_async(tensor == number, problem)
        return number

    def read_now(self, tensor: Tensor) -> Tensor:
        """The values of a constant or a buffer, which then must not change."""
        value = self.value_of(tensor)
        source = self.trace.sources.get(value.storage)
        if (
            source is None
            or source.origin not in (Origin.State, Origin.Literal)
            or source.requires_grad
            or value.storage in self.written
        ):
            self.refuse(f"reads a tensor's value on the host. {_STATIC_ADVICE}")
        known = source.fetch({}).clone(memory_format=torch.contiguous_format)
        self.trace.assumed[source] = known
        return known.as_strided(value.shape, value.strides, value.offset)
