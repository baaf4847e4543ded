"""What holds for the Triton kernels alone. They meet the references as a form of each operator."""

import math
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from op_support import SAMPLES, TRITON, Calls, cast, form, identical, same, with_gradients

from isobatch import nn

pytestmark = TRITON.marks
NAMES = ["median", "quantiles by ptr", "sort", "gather mean", "gather max", "spline weighting"]
NAMES += ["spline convolution", "knn", "radius", "fps", "nearest"]
each_sample = pytest.mark.parametrize("sample", [SAMPLES[name] for name in NAMES], ids=NAMES)


def assert_as_native(function, *inputs, **tolerance):
    expected = with_gradients(function, *inputs)
    with form("triton"), Calls() as calls:
        actual = with_gradients(function, *inputs)
    assert any("triton_" in op.name() for op, _ in calls.seen)
    for ours, theirs in zip(actual, expected, strict=True):
        same(ours, theirs, **(tolerance or {"rtol": 1e-10, "atol": 1e-10}))


@each_sample
@pytest.mark.parametrize(("rows", "channels"), [(0, 3), (1, 1), (40, 3), (150, 37)])
def test_it_agrees_with_the_native_kernel(sample, rows, channels):
    assert_as_native(sample.function, *sample.make(rows, channels))


@each_sample
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_narrow_dtypes_int32_and_strides(sample, dtype):
    inputs = [x.int() if x.dtype == torch.int64 else x for x in cast(sample.make(30, 9), dtype)]
    strided = [torch.stack([x, x], -1)[..., 1] for x in inputs]
    error = max(torch.finfo(dtype).eps, 1e-5)
    assert_as_native(sample.function, *strided, rtol=2 * error, atol=8 * error)


@pytest.mark.parametrize("reduce", ["sum", "mean", "min", "max"])
def test_messages_that_tie_or_are_not_finite(reduce):
    values = torch.tensor([0.0, -0.0, 1, 1, -2, math.inf, -math.inf, math.nan], dtype=torch.float64)
    x, edges = values[torch.randint(8, (12, 130))], torch.randint(11, (2, 25))
    assert_as_native(lambda x: nn.gather_reduce(x, edges, reduce=reduce), x)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_segment_of_several_tiles(dtype):
    x = torch.randn(1100, 4, dtype=dtype)
    x[:, 1], x[700::99, 2], x[::2, 3] = x[:, 1].round(), math.nan, -math.inf
    module = nn.QuantileAggregation(0.7)
    assert_as_native(
        lambda x: module(x, torch.zeros(1100, dtype=torch.int64)), x, rtol=1e-6, atol=0
    )


def test_a_cloud_of_several_tiles_in_any_order():
    x, batch = torch.randn(1300, 2, dtype=torch.float64), (torch.rand(1300) < 0.1).long()
    results = []
    for name in ("portable", "triton"):
        with form(name):
            samples = nn.fps(x, batch, 0.004, False, 2, static=True)
            results.append(
                [*samples, *nn.knn(x, x[:20], 3, batch, batch[:20], False, 1, 2, static=True)]
            )
    torch.testing.assert_close(*results, rtol=0, atol=0)


@each_sample
def test_second_derivatives_and_compiling(sample):
    inputs = sample.make(9, 2)
    with form("triton"), Calls() as calls:
        with_gradients(sample.function, *inputs)
    with form("triton"):
        for op, args in [(op, args) for op, args in calls.seen if "triton_" in op.name()]:
            args = [x.detach() if torch.is_tensor(x) else x for x in args]
            checks = ("test_schema", "test_faketensor")
            assert set(torch.library.opcheck(op, args, test_utils=checks).values()) == {"SUCCESS"}
        if sample.is_differentiable:
            inputs = [x.requires_grad_() if x.is_floating_point() else x for x in inputs]
            assert torch.autograd.gradgradcheck(
                sample.function, inputs, fast_mode=True, nondet_tol=1e-12
            )


def test_a_compiled_model_keeps_the_kernels():
    graphs, (x, index) = [], SAMPLES["median"].make(20, 3)

    def keep(graph, inputs):
        graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    with form("triton"):
        compiled = torch.compile(SAMPLES["median"].function, fullgraph=True, backend=keep)
        actual = with_gradients(compiled, x, index)
    assert "triton_quantile" in str(graphs[0].graph)
    torch.testing.assert_close(actual, with_gradients(SAMPLES["median"].function, x, index))


@pytest.mark.skipif(torch.cuda.is_available(), reason="a GPU's assertion ends the process")
def test_a_wrong_index_is_refused_before_a_kernel_follows_it():
    x, index = torch.ones(3, 2), torch.tensor([0, 1, 3])
    with form("triton"):
        for call in (
            lambda: nn.gather_reduce(x, torch.stack([index, index * 0])),
            lambda: nn.gather_reduce(x, torch.stack([index * 0, -index])),
            lambda: nn.MedianAggregation()(x, -index, dim_size=3),
            lambda: nn.MedianAggregation()(x, ptr=index + 1),
            lambda: nn.SortAggregation(1)(x, -index, dim_size=2),
            lambda: nn.spline_weighting(x, torch.ones(3, 2, 2), x[:, :1], index[:, None]),
        ):
            with pytest.raises(RuntimeError, match=r"out of range|must ascend"):
                call()


def test_deterministic_algorithms_take_the_portable_form():
    x, edges, _ = SAMPLES["gather mean"].make(9, 2)
    torch.use_deterministic_algorithms(True)
    try:
        with form("triton"), Calls() as calls:
            actual = nn.gather_reduce(x, edges, reduce="max")
    finally:
        torch.use_deterministic_algorithms(False)
    assert not [op for op, _ in calls.seen if op.namespace == "isobatch"]
    identical(actual, nn.gather_reduce(x, edges, reduce="max"))


def test_they_are_opt_in():
    def devices(choice):
        program = "from isobatch._ops.registry import TRITON_DEVICES; print(TRITON_DEVICES)"
        environment = {**os.environ, "ISOBATCH_GPU_KERNELS": choice}
        command = [sys.executable, "-c", program]
        return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)

    assert [devices(choice).stdout.strip() for choice in ("", "triton")] == ["[]", "['cuda']"]
    assert "must be 'portable' or 'triton'" in devices("cuda").stderr


@pytest.mark.parametrize("architecture", [80, 90])
def test_each_compiles_and_never_reads_a_value(architecture, tmp_path):
    script = Path(__file__).parents[1] / "helpers" / "compile_kernels.py"
    environment = {**os.environ, "TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, script, str(architecture), *NAMES]
    output = subprocess.check_output(command, env=environment, text=True)
    kernels = "_apply_weights _move_rows _over_edges _quantile _sample _search _sort_keys"
    assert output.split() == [*kernels.split(), "_weight_gradient"]
