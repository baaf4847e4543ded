"""Runs samples without values, and compiles each launch for a GPU's architecture, such as 90."""

import sys
from unittest import mock

import torch
import triton
from op_support import SAMPLES, cast, with_gradients
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from isobatch._ops import registry

TYPES = {torch.float32: "*fp32", torch.float64: "*fp64", torch.int32: "*i32", torch.int64: "*i64"}
compiled = set()


def compile_launch(kernel, *arguments, grid, warmup, enable_fp_fusion, **constants):
    signature = dict.fromkeys(kernel.arg_names, "constexpr")
    for name, value in zip(kernel.arg_names, arguments, strict=False):
        # A launch makes constants of these.
        if value is None or (isinstance(value, int) and value == 1):
            constants[name] = value
        else:
            signature[name] = TYPES[value.dtype] if torch.is_tensor(value) else "i32"
    binary = triton.compile(
        ASTSource(kernel, signature, constants),
        target=GPUTarget("cuda", int(sys.argv[1]), 32),
        options={"enable_fp_fusion": enable_fp_fusion},
    )
    assert binary.asm["cubin"]
    assert binary.metadata.shared <= 96 * 1024
    compiled.add(kernel.__name__)


if __name__ == "__main__":
    registry.TRITON_DEVICES[:] = ["meta"]
    with mock.patch.object(triton.JITFunction, "run", compile_launch):
        for sample in [SAMPLES[name] for name in sys.argv[2:]]:
            for dtype, channels in [(torch.float32, 64), (torch.float64, 1)]:
                inputs = cast(sample.make(200, channels), dtype)
                with_gradients(sample.function, *[x.to("meta") for x in inputs])
    print(*sorted(compiled))
