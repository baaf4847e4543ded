"""Elementwise operators."""

import math
from functools import partial, reduce
from typing import Any

import torch

from isobatch._simulator import DeviceTensor
from isobatch.ipu._lowering.program import Operand, Program, type_for, wide_type
from isobatch.ipu._lowering.rules import NotLowerable, rule
from isobatch.ipu._trace import Value

_HALF = torch.finfo(torch.float16)
_FOR_BOOL = {"add": "or", "mul": "and", "maximum": "or", "minimum": "and"}
_POWERS = {0.5: "sqrt", -0.5: "rsqrt", -1: "reciprocal"}
_REAL_FUNCTIONS = "cos erf exp expm1 log log1p reciprocal rsqrt sigmoid sin sqrt tanh"


def _both(name: str) -> tuple[str, str]:
    return name, f"prims.{name}"


def _arithmetic_type(out: Value, *operands: Any) -> str:
    """As in PyTorch, a number is not rounded to half where that would lose it."""
    numbers = [abs(x) for x in operands if not isinstance(x, Operand)]
    if out.dtype == torch.float16 and any(x > _HALF.max or 0 < x < _HALF.tiny for x in numbers):
        return "float32"
    return wide_type(out.dtype)


def _function(op: str, p: Program, out: Value, x: Operand) -> DeviceTensor:
    return p.unary(op, p.cast(x, wide_type(out.dtype)))


def _whole(op: str, p: Program, out: Value, x: Operand) -> DeviceTensor:
    return p.unary(op, x.data) if x.dtype.is_floating_point else x.data


for _name in [*_REAL_FUNCTIONS.split(), "abs", "neg", "relu"]:
    rule(*_both(_name))(partial(_function, _name))
for _name in ("ceil", "floor"):
    rule(*_both(_name))(partial(_whole, _name))


def _truncated(p: Program, x: DeviceTensor) -> DeviceTensor:
    return p.select(p.binary("lt", x, 0), p.unary("ceil", x), p.unary("floor", x))


@rule(*_both("trunc"))
def _trunc(p: Program, out: Value, x: Operand) -> DeviceTensor:
    return _truncated(p, x.data) if x.dtype.is_floating_point else x.data


@rule(*_both("round"))
def _round(p: Program, out: Value, x: Operand, *, decimals: int = 0) -> DeviceTensor:
    """The device takes halves away from zero, and PyTorch to the even neighbour."""
    if not x.dtype.is_floating_point:
        return x.data
    scaled = p.binary("mul", x.data, 10.0**decimals) if decimals else x.data
    away = p.unary("round", scaled)
    is_tie = p.binary("eq", p.unary("abs", p.binary("sub", away, scaled)), 0.5)
    even = p.binary("mul", p.unary("round", p.binary("mul", scaled, 0.5)), 2)
    rounded = p.select(is_tie, even, away)
    return p.binary("div", rounded, 10.0**decimals) if decimals else rounded


def _arithmetic(op: str, p: Program, out: Value, x: Any, y: Any, alpha: float = 1) -> DeviceTensor:
    type = _arithmetic_type(out, x, y, alpha)
    left, right = p.cast(x, type), p.cast(y, type)
    if type == "bool":
        return p.binary(_FOR_BOOL[op], left, right if alpha else False)
    if alpha != 1:
        right = p.binary("mul", right, alpha)
    if op == "mul" and p.uniform.get(right) == 1:
        return left
    return p.binary(op, left, right)


for _name in ("add", "sub", "mul", "fmod", "atan2"):
    rule(*_both(_name))(partial(_arithmetic, _name))


@rule("rsub")
def _rsub(p: Program, out: Value, x: Any, y: Any, alpha: float = 1) -> DeviceTensor:
    return _arithmetic("sub", p, out, y, x, alpha)


def _rest(p: Program, x: DeviceTensor, y: DeviceTensor) -> tuple[DeviceTensor, DeviceTensor]:
    """C's remainder, and whether Python's differs from it."""
    rest = p.binary("fmod", x, y)
    signs_differ = p.binary("ne", p.binary("lt", rest, 0), p.binary("lt", y, 0))
    return rest, p.binary("and", signs_differ, p.binary("ne", rest, 0))


@rule(*_both("remainder"))
def _remainder(p: Program, out: Value, x: Any, y: Any) -> DeviceTensor:
    type = type_for(out.dtype, x, y)
    divisor = p.cast(y, type)
    rest, differs = _rest(p, p.cast(x, type), divisor)
    return p.select(differs, p.binary("add", rest, divisor), rest)


@rule(*_both("div"))
def _div(
    p: Program, out: Value, x: Any, y: Any, *, rounding_mode: str | None = None
) -> DeviceTensor:
    type = _arithmetic_type(out, x, y)
    left, right = p.cast(x, type), p.cast(y, type)
    is_real = out.dtype.is_floating_point
    if rounding_mode is None or (rounding_mode == "trunc" and not is_real):
        return p.binary("div", left, right)
    if rounding_mode == "trunc":
        return _truncated(p, p.binary("div", left, right))
    rest, differs = _rest(p, left, right)
    exact = p.binary("div", p.binary("sub", left, rest), right)
    floored = p.binary("sub", p.unary("round", exact) if is_real else exact, differs)
    if not is_real:
        return floored
    return p.select(p.binary("eq", right, 0), p.binary("div", left, right), floored)


@rule(*_both("pow"))
def _pow(p: Program, out: Value, x: Any, y: Any) -> DeviceTensor:
    base = p.cast(x, wide_type(out.dtype))
    is_number = not isinstance(y, Operand)
    if is_number and (y in (1, 2, 3) or (not out.dtype.is_floating_point and 0 <= y < 64)):
        factors = [base] * int(y) or [p.cast(1, base.type)]
        return reduce(partial(p.binary, "mul"), factors)
    if not out.dtype.is_floating_point:
        raise NotLowerable("an integer's exponent must be a number from 0 to 63")
    return p.unary(_POWERS[y], base) if is_number and y in _POWERS else p.binary("pow", base, y)


def _extreme(op: str, p: Program, out: Value, x: Any, y: Any) -> DeviceTensor:
    type = type_for(out.dtype, x, y)
    return p.binary(_FOR_BOOL[op] if type == "bool" else op, p.cast(x, type), y)


rule(*_both("maximum"), "clamp_min")(partial(_extreme, "maximum"))
rule(*_both("minimum"), "clamp_max")(partial(_extreme, "minimum"))


def _compare(op: str, p: Program, out: Value, x: Any, y: Any) -> DeviceTensor:
    samples = [
        torch.empty([0] * min(len(z.shape), 1), dtype=z.dtype) if isinstance(z, Operand) else z
        for z in (x, y)
    ]
    return p.binary(op, p.cast(x, type_for(torch.result_type(*samples), x, y)), y)


for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    rule(*_both(_name))(partial(_compare, _name))


def _logical(op: str, p: Program, out: Value, x: Any, y: Any) -> DeviceTensor:
    if out.dtype != torch.bool:
        raise NotLowerable("the device has bitwise operations only for bool")
    return p.binary(op, p.cast(x, "bool"), y)


for _name, _op in (("and", "and"), ("or", "or"), ("xor", "ne")):
    rule(*_both(f"bitwise_{_name}"), f"logical_{_name}")(partial(_logical, _op))


@rule(*_both("bitwise_not"), "logical_not")
def _not(p: Program, out: Value, x: Operand) -> DeviceTensor:
    if out.dtype == torch.bool:
        return p.unary("not", p.cast(x, "bool"))
    return p.binary("sub", p.cast(-1, x.data.type), x)


@rule("prims.isfinite")
def _isfinite(p: Program, out: Value, x: Operand) -> DeviceTensor:
    return p.binary("lt", p.unary("abs", p.cast(x, "float32")), math.inf)


@rule(*_both("where"))
def _where(p: Program, out: Value, condition: Operand, x: Any, y: Any) -> DeviceTensor:
    return p.select(p.cast(condition, "bool"), p.cast(x, type_for(out.dtype, x, y)), y)


@rule("_to_copy", "clone", "lift_fresh_copy", "prims.convert_element_type", "prims.clone")
def _copy(p: Program, out: Value, x: Operand, *_: Any, **options: Any) -> DeviceTensor:
    device = options.get("device")
    if device is not None and torch.device(device).type != "cpu":
        raise NotLowerable(f"it moves a tensor to {device}")
    return x.data


@rule("_assert_async")
def _assert(p: Program, _: None, x: Operand, message: str = "an assertion failed") -> None:
    p.require(p.cast(x, "bool"), 1, math.inf, message.replace("{", "{{").replace("}", "}}"))
