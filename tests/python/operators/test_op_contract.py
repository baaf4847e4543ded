"""What holds for every operator."""

import os
import subprocess
import sys

import pytest
import torch
from op_support import (
    FORMS,
    SAMPLES,
    AllSamples,
    Calls,
    all_inputs,
    cast,
    form,
    identical,
    same,
    threads,
    with_gradients,
)
from torch.autograd import forward_ad

from isobatch import nn

each_sample = pytest.mark.parametrize("sample", SAMPLES.values(), ids=SAMPLES)
DIFFERENTIABLE = {name: s for name, s in SAMPLES.items() if s.is_differentiable}
each_differentiable = pytest.mark.parametrize("sample", DIFFERENTIABLE.values(), ids=DIFFERENTIABLE)


def assert_all(check, actual, expected, **tolerance):
    for ours, theirs in zip(actual, expected, strict=True):
        check(ours, theirs, **tolerance)


@each_sample
@pytest.mark.parametrize(("rows", "channels"), [(0, 3), (1, 1), (40, 3), (300, 37)])
def test_every_form_agrees(sample, rows, channels):
    inputs = sample.make(rows, channels)
    results = []
    for name in FORMS:
        with form(name):
            results.append(with_gradients(sample.function, *inputs))
    for result in results[:-1]:
        assert_all(same, result, results[-1], rtol=1e-10, atol=1e-10)


@each_differentiable
@pytest.mark.parametrize("channels", [2, 5])
def test_first_and_second_derivatives(sample, channels):
    inputs = [x.requires_grad_() if x.is_floating_point() else x for x in sample.make(9, channels)]
    assert torch.autograd.gradcheck(sample.function, inputs, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(sample.function, inputs, fast_mode=True)


def test_second_derivatives_when_one_argument_depends_on_another():
    edges = torch.randint(4, (2, 9))

    def forces(pos):
        lengths = (pos[edges[0]] - pos[edges[1]]).square().sum(1)
        energy = nn.gather_reduce(pos, edges, lengths).square().sum()
        return torch.autograd.grad(energy, pos, create_graph=create_graph)[0]

    pos = torch.randn(4, 3, dtype=torch.float64, requires_grad=True)
    create_graph = False
    plain = forces(pos)
    create_graph = True
    same(forces(pos), plain)
    assert torch.autograd.gradcheck(forces, [pos])


@each_sample
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_narrow_dtypes_round_once(sample, dtype, each_form):
    inputs = cast(sample.make(60, 9), dtype)
    actual = with_gradients(sample.function, *inputs)
    expected = with_gradients(sample.function, *cast(inputs, torch.float64))
    # The convolution is two operators, and so rounds twice.
    error = torch.finfo(dtype).eps * (32 if dtype == torch.float32 else 1)
    for ours, wide in zip(actual, expected, strict=True):
        assert ours.dtype == (dtype if wide.is_floating_point() else wide.dtype)
        scale = float(wide.abs().max()) * (2 if sample is SAMPLES["spline convolution"] else 0.6)
        same(ours.to(wide.dtype), wide, rtol=0, atol=error * scale)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("channels", [1, 8])
def test_sixteen_bit_sums_do_not_stall(dtype, channels, each_form):
    ones, index = torch.ones(4096, channels, dtype=dtype), torch.zeros(4096, dtype=torch.int64)
    identical(nn.scatter(ones, index), [[4096] * channels])
    identical(nn.scatter(ones * 1024, index, reduce="mean"), [[1024] * channels])


@each_sample
def test_int32_indices_and_strided_inputs(sample, each_form):
    def strided(x):
        x = x.int() if x.dtype == torch.int64 else x
        flipped = x.permute(*reversed(range(x.dim())))
        return torch.stack([flipped, flipped], -1)[..., 1].permute(*reversed(range(x.dim())))

    inputs = sample.make(30, 6)
    actual = with_gradients(sample.function, *map(strided, inputs))
    assert_all(same, actual, with_gradients(sample.function, *inputs))


@each_sample
@pytest.mark.parametrize("channels", [3, 40])
def test_results_do_not_depend_on_the_threads(sample, channels):
    inputs = cast(sample.make(6000, channels), torch.float32)
    with threads(1):
        expected = with_gradients(sample.function, *inputs)
    for count in (2, 3):
        with threads(count):
            assert_all(identical, with_gradients(sample.function, *inputs), expected)


def test_onetbb_gives_the_same_bits():
    program = (
        "import torch, isobatch.nn as nn; from isobatch._ops.registry import KERNELS;"
        "torch.manual_seed(0); x, i = torch.randn(9000, 32), torch.randint(3, (9000,));"
        "print(KERNELS.borrows_threads, nn.scatter(x, i).tolist())"
    )
    environment = {**os.environ, "ISOBATCH_THREADS": "tbb"}
    output = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    x, index = torch.randn(9000, 32), torch.randint(3, (9000,))
    assert output.strip() == f"False {nn.scatter(x, index).tolist()}"


def test_a_forked_worker_can_run_an_operator():
    x, index = torch.randn(9000, 32), torch.randint(3, (9000,))
    expected = nn.scatter(x, index)
    loader = torch.utils.data.DataLoader(
        [0],
        num_workers=1,
        collate_fn=lambda _: nn.scatter(x, index),
        multiprocessing_context="fork",
    )
    identical(next(iter(loader)), expected)


@each_sample
def test_opcheck(sample):
    with Calls() as calls:
        with_gradients(sample.function, *sample.make(12, 3))
    own = [(op, args) for op, args in calls.seen if op.namespace == "isobatch"]
    assert own
    for op, args in own:
        is_forward = "backward" not in op.name() and sample.is_differentiable
        most = 1 if "interpolate" in op.name() else len(args)  # Positions have no gradient.
        args = [
            x.detach().clone().requires_grad_(is_forward and x.is_floating_point() and i < most)
            if isinstance(x, torch.Tensor)
            else x
            for i, x in enumerate(args)
        ]
        assert set(torch.library.opcheck(op, args).values()) == {"SUCCESS"}


def test_opcheck_of_the_search_with_a_variable_size():
    x = torch.randn(9, 3)
    args = (x, x, None, None, None, None, 2, 1.0, False, True, True, None)
    assert set(torch.library.opcheck(torch.ops.isobatch.neighbors, args).values()) == {"SUCCESS"}


def test_opcheck_of_the_other_results_with_a_variable_size():
    x, ends, cluster = torch.randn(9, 3), torch.randint(9, (2, 20)), torch.randint(4, (9,))
    for name, args in {
        "farthest_points": (x, None, None, torch.zeros(1), 0.5, None, 9),
        "consecutive_clusters": (cluster, None, None),
        "pool_edges": (*ends, cluster, 4, None),
        "triplets": (*ends, None, 9, None),
    }.items():
        op = getattr(torch.ops.isobatch, name)
        assert set(torch.library.opcheck(op, args).values()) == {"SUCCESS"}


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
@pytest.mark.skipif(torch.__version__ < "2.8", reason="Dynamo cannot make a pooled batch")
def test_compiles_once_with_the_native_kernels(backend):
    graphs = []

    def count(graph, inputs):
        graphs.append(graph)
        return torch._dynamo.lookup_backend(backend)(graph, inputs)

    def run(model, inputs):
        leaves = [x.requires_grad_() for xs in inputs.values() for x in xs if x.is_floating_point()]
        results = model(inputs)
        total = sum(out.square().sum() for out in results.values() if out.requires_grad)
        return [*results.values(), *torch.autograd.grad(total, leaves, materialize_grads=True)]

    torch._dynamo.reset()
    compiled = torch.compile(AllSamples(), fullgraph=True, dynamic=False, backend=count)
    for _ in range(2):
        inputs = all_inputs()
        assert_all(same, run(compiled, inputs), run(AllSamples(), inputs), rtol=1e-9, atol=1e-9)
    assert len(graphs) == 1
    assert str(graphs[0].graph).count("isobatch.") >= len(SAMPLES)


@pytest.mark.parametrize("strict", [False, True])
def test_export_is_static_and_holds_only_pytorch_operators(strict):
    if strict and torch.__version__ < "2.8":
        pytest.skip("a strict export cannot be told from torch.compile")
    program = torch.export.export(AllSamples(), (all_inputs(),), strict=strict)
    assert not program.range_constraints
    assert not [node for node in program.graph.nodes if "isobatch" in str(node.target)]
    inputs = all_inputs()
    assert_all(same, program.module()(inputs).values(), AllSamples()(inputs).values())


@each_sample
def test_the_portable_form_never_reads_a_value(sample):
    inputs = sample.make(12, 3)
    on_meta = sample.function(*(x.to("meta") for x in inputs))
    expected = sample.function(*inputs)
    assert (on_meta.shape, on_meta.dtype) == (expected.shape, expected.dtype)


@pytest.mark.gpu
@each_sample
def test_on_a_gpu_without_synchronising(sample):
    inputs = sample.make(200, 5)
    on_gpu = [x.cuda() for x in inputs]
    torch.cuda.set_sync_debug_mode("error")
    try:
        sample.function(*on_gpu)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    actual = [x.cpu() for x in with_gradients(sample.function, *on_gpu)]
    assert_all(same, actual, with_gradients(sample.function, *inputs), rtol=1e-9, atol=1e-9)


def test_function_transforms_and_forward_mode():
    x, index = SAMPLES["median"].make(12, 3)

    def total(values):
        return SAMPLES["median"].function(values, index).square().sum()

    expected = torch.autograd.grad(total(x.requires_grad_()), x)[0]
    same(torch.func.grad(total)(x), expected)
    same(torch.vmap(total)(torch.stack([x, x]))[1], total(x))
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(x.detach(), torch.ones_like(x))
        same(forward_ad.unpack_dual(total(dual)).tangent, expected.sum())


def test_a_lazily_negated_tensor_is_resolved():
    negated = torch.complex(torch.zeros(2), torch.tensor([1.0, 2.0])).conj().imag
    assert negated.is_neg()
    identical(nn.scatter(negated, torch.tensor([0, 0])), [-3])


def test_a_sum_does_not_hold_on_to_its_input():
    leaf = torch.randn(4, 2, requires_grad=True)
    x = leaf * 1
    out = nn.scatter(x, torch.tensor([0, 1, 1, 0]))
    x.zero_()
    out.add_(1).sum().backward()
    identical(leaf.grad, torch.ones(4, 2))


def test_other_names_are_pygs_own():
    from torch_geometric.nn import GINConv

    assert nn.GINConv is GINConv
    with pytest.raises(AttributeError, match="Nonsense"):
        _ = nn.Nonsense
