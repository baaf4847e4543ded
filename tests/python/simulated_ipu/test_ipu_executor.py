"""Options, calling conventions and errors of `inferenceModel`."""

import copy
import logging
import pickle
import random
import subprocess
import sys
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from ipu_support import Function, small
from static_support import Model
from torch.nn import Linear
from torch.testing import assert_close
from torch_geometric import EdgeIndex
from torch_geometric import nn as pyg
from torch_geometric.data import Batch, Data

from isobatch import FixedSizeDataLoader, IsobatchWarning, ipu, make_static, nn
from isobatch._cli.main import main
from isobatch.datasets import GeneratedMolecules


def on_device(function, *parameters, options=None):
    return ipu.inferenceModel(Function(function, *parameters), options or small())


def test_options_chain_freeze_and_pickle():
    options = ipu.Options().deviceIterations(3).replicationFactor(2).useTarget("bow")
    options.useIpuModel(True).enableExecutableCaching("cache").Training.gradientAccumulation(4)
    ipu.trainingModel(Linear(1, 1), options)
    restored = pickle.loads(pickle.dumps(options))
    assert (restored._mini_batches(), restored.target) == (24, "bow")
    for change in (restored.deviceIterations, restored.Training.gradientAccumulation):
        with pytest.raises(AttributeError, match="frozen"):
            change(1)
    assert restored.clone().deviceIterations(1)._mini_batches() == 8


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda o: o.useIpuId, AttributeError, "no option 'useIpuId'"),
        (lambda o: o.setExecutionStrategy("sharded"), TypeError, "a ShardedExecution"),
        (lambda o: o.Precision.enableFloatingPointExceptions(1), TypeError, "True or False"),
        (lambda o: o.Training.setMeanReduction, AttributeError, "gradientAccumulation"),
        (lambda o: setattr(o, "device_iterations", 2), AttributeError, "cannot be assigned"),
        (lambda o: o.deviceIterations(0), ValueError, "at least 1"),
        (lambda o: o.replicationFactor(1.5), TypeError, "integer"),
        (lambda o: o.useTarget("mk3"), ValueError, "mk1, mk2, bow, c600"),
        (lambda o: o.useTarget("mk2", num_tiles=10**6), ValueError, "at most"),
        (lambda o: o.outputMode("All"), TypeError, "OutputMode.All"),
        (lambda o: o.outputMode(ipu.OutputMode.EveryN), TypeError, "period"),
        (lambda o: o.outputMode(ipu.OutputMode.Sum, 2), ValueError, "period"),
        (lambda o: ipu.inferenceModel(len), TypeError, "torch.nn.Module"),
        (lambda o: ipu.inferenceModel(Linear(1, 1), {}), TypeError, "ipu.Options"),
        (lambda o: ipu.PipelinedExecution(1), TypeError, "a Stage or a block's name"),
        (lambda o: ipu.DataLoader([1, 2], o), TypeError, "takes the options first"),
        (lambda o: ipu.setLogLevel("LOUD"), ValueError, "ERR"),
        (
            lambda o: (o.Training.gradientAccumulation(2), ipu.inferenceModel(Linear(1, 1), o)),
            ipu.Error,
            "must be 1 for inference",
        ),
    ],
)
def test_bad_options(call, error, text):
    with pytest.raises(error, match=text):
        call(ipu.Options())


def test_options_need_no_pytorch():
    code = "import sys, isobatch; isobatch.ipu.Options(); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_there_is_a_simulator_and_no_hardware(capsys):
    assert not ipu.ipuHardwareIsAvailable()
    main(["doctor"])
    assert "Device ipu   simulated (mk1, mk2, bow, c600)" in capsys.readouterr().out


def test_the_log_reports_compilation(caplog):
    ipu.setLogLevel("INFO")
    try:
        on_device(torch.neg).compile(torch.ones(2))
    finally:
        logging.getLogger("isobatch.ipu").setLevel(logging.NOTSET)
    assert "compiled Function" in caplog.text


def test_keywords_containers_and_batches_go_in_and_out():
    Result = namedtuple("Result", "graph extras")

    class Net(torch.nn.Module):
        def forward(self, graph, pair, scale=1, *, named=None):
            doubled = Data(x=graph.x[graph.edge_index[0]] * scale)
            return Result(doubled, {"sum": pair[0] + pair[1] + named["bias"], "none": None})

    graph = Data(x=torch.randn(3, 2), edge_index=EdgeIndex([[2, 0], [1, 1]]))
    pair, named = (torch.ones(2), torch.arange(2)), {"bias": torch.tensor(0.5)}
    executor = ipu.inferenceModel(Net(), small())
    for result in (
        executor(graph, pair, 2, named=named),
        executor(named=named, scale=2, pair=pair, graph=graph),
    ):
        assert_close(result.graph.x, graph.x[[2, 0]] * 2)
        assert_close(result.extras, {"sum": torch.tensor([1.5, 2.5]), "none": None})


def test_a_static_model_takes_tensors_and_padding():
    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.norm = pyg.GraphNorm(9)

        def forward(self, x, batch):
            return nn.global_add_pool(self.norm(x.float(), batch).relu(), batch)

    dataset = [graph.update({"name": str(i)}) for i, graph in enumerate(GeneratedMolecules(8))]
    model = make_static(Net())
    executor = ipu.inferenceModel(model, small())
    for b in FixedSizeDataLoader(dataset, 4):
        expected = model(b.x, b.batch, padding=b)[b.graphs_mask]
        assert_close(executor(b.x, b.batch, padding=b)[b.graphs_mask], expected)


@pytest.mark.parametrize(
    ("mode", "kept"),
    [
        ((ipu.OutputMode.Default,), [[0], [1], [2], [3], [4], [5]]),
        ((ipu.OutputMode.Final,), [[4], [5]]),
        ((ipu.OutputMode.Sum,), [[0, 2, 4], [1, 3, 5]]),
        ((ipu.OutputMode.EveryN, 2), [[2], [3], [4], [5]]),
    ],
)
def test_output_modes(mode, kept):
    options = small().deviceIterations(3).replicationFactor(2).outputMode(*mode)
    x = torch.randn(6, 4, 2)
    rows, total = on_device(lambda x: (x * 2, x.sum()), options=options)(x.flatten(0, 1))
    assert_close(rows, torch.cat([2 * x[group].sum(0) for group in kept]))
    assert_close(total, torch.stack([x[group].sum() for group in kept]))


def test_inputs_must_hold_whole_mini_batches():
    with pytest.raises(ipu.Error, match=r"shape \[5\].* 2 mini-batches"):
        on_device(torch.neg, options=small().deviceIterations(2))(torch.ones(5))


@pytest.mark.parametrize(
    ("args", "text"),
    [
        ((torch.ones(4, 2), 1), r"args\[0\] is float32 of shape \[4, 2\].* shape \[3, 2\]"),
        ((torch.ones(3, 2).half(), 1), "float16.* compiled for float32"),
        ((torch.ones(3, 2), 2), r"args\[1\] is 2, but the model was compiled for 1"),
        ((torch.ones(3, 2),), r"args\[1\] is missing"),
    ],
)
def test_changed_arguments_never_recompile(args, text):
    executor = on_device(lambda x, n=5: x * n)
    executor.compile(torch.ones(3, 2), 1)
    with pytest.raises(ipu.Error, match=text):
        executor(*args)
    executor.destroy()
    assert_close(executor(*args), executor.model(*args))


def test_arguments_that_were_one_tensor_must_stay_equal():
    executor, x = on_device(torch.add), torch.ones(2)
    assert_close(executor(x, x), executor(x, x.clone()))
    with pytest.raises(ipu.Error, match="were one tensor"):
        executor(x, x + 1)


def test_the_life_of_an_executor():
    model, x = Linear(2, 2), torch.ones(1, 2)
    executor = ipu.inferenceModel(model, small())
    assert not executor.isCompiled()
    executor.compile(x)
    executor.detachFromDevice()
    assert (executor.isCompiled(), executor.isAttachedToDevice()) == (True, False)
    model.load_state_dict(Linear(2, 2).state_dict(), assign=True)
    assert_close(executor(x), model(x))
    assert executor.isAttachedToDevice()
    assert executor.weight is model.weight
    assert_close(copy.deepcopy(executor)(x), model(x))
    with pytest.warns(IsobatchWarning, match="training=True"):
        executor.eval()
    model.bias = None
    with pytest.raises(ipu.Error, match="bias is now None"):
        executor(x)


def test_compiling_changes_nothing_and_running_has_the_models_effects():
    def call(self, x):
        self.total = self.total + x.sum()
        self.cache = x
        return self.norm(torch.dropout(x.mul_(2), 0.5, True))

    model = Model(call, norm=torch.nn.BatchNorm1d(2), total=torch.zeros(()))
    reference, x, state = copy.deepcopy(model), torch.randn(5, 2), torch.get_rng_state()
    executor, given = ipu.inferenceModel(model, small()), x.clone()
    executor.compile(given)
    assert not hasattr(model, "cache")
    assert_close((model.state_dict(), given), (reference.state_dict(), x))
    assert torch.equal(torch.get_rng_state(), state)
    executor(given), executor(given)
    torch.set_rng_state(state)
    reference(x), reference(x)
    assert_close(
        (model.state_dict(), model.total, given), (reference.state_dict(), reference.total, x)
    )


def test_a_seed_repeats_dropout_and_calls_differ():
    def run():
        executor = on_device(lambda x: torch.dropout(x, 0.5, True), options=small().randomSeed(3))
        return [executor(torch.ones(64)) for _ in range(2)]

    first = run()
    assert_close(run(), first)
    assert not torch.equal(*first)


def test_no_pytorch_kernel_computes_the_model():
    executor = on_device(lambda w, x: (x @ w).tanh(), torch.ones(2, 2))
    executor.compile(torch.ones(3, 2))
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        executor(torch.ones(3, 2))
    assert not {"aten::mm", "aten::tanh"} & {event.name for event in profile.events()}


def test_threads_may_share_an_executor():
    executor = on_device(lambda x: x.cumsum(0))
    inputs = [torch.full((500,), i) for i in range(8)]
    with ThreadPoolExecutor(4) as pool:
        assert_close(list(pool.map(executor, inputs)), [x.cumsum(0) for x in inputs])


@pytest.mark.parametrize(
    ("function", "text"),
    [
        (lambda x: torch.lgamma(x), r"aten.lgamma in 'inner' \(Function\) cannot be lowered"),
        (lambda x: x[x > 0].mean(), "aten.mean in 'inner' .* shape depends on the data"),
        (lambda x: x.unique(), "'inner' .* depends on the data"),
        (lambda x: x if x.sum() > 0 else -x, "'inner' .* reads a tensor's value on the host"),
        (lambda x: x[nn.radius_graph(x, 2)[0]].std(), "aten.std in 'inner' .* a radius search"),
        (lambda x: x.numpy(), "Tensor.numpy in 'inner' .* reads a tensor's value on the host"),
        (lambda x: setattr(x, "data", -x), "assignment to Tensor.data in 'inner'"),
        (lambda x: (torch.manual_seed(9), torch.rand(1))[1], "change of the random seed"),
        (lambda x: x.bfloat16(), "'inner' .* no torch.bfloat16"),
        (lambda x: x.long() & 1, "aten.bitwise_and in 'inner' .* only for bool"),
        (lambda x: x.view(torch.int32) + 1, "reads torch.float32 as torch.int32"),
        (lambda x: (x, object()), r"output\[1\] is a object"),
    ],
)
def test_what_cannot_be_lowered_is_named(function, text):
    model = Model(lambda self, x: self.inner(x), inner=Function(function))
    with pytest.raises(ipu.Error, match=text):
        ipu.inferenceModel(model, small())(torch.ones(3))


def test_nothing_that_may_change_is_frozen_into_a_program():
    with pytest.raises(TypeError, match=r"args\[0\] is a ndarray"):
        on_device(torch.from_numpy)(torch.ones(1).numpy())
    batch = Batch.from_data_list([Data(x=torch.ones(2, 1), name="a")])
    with pytest.raises(AttributeError, match="name"):
        on_device(lambda b: b.x * len(b.name[0]))(batch)
    with pytest.raises(RuntimeError, match="Cannot reconstruct"):
        on_device(lambda b: b[0].x)(batch)
    assert_close(batch[0].x, torch.ones(2, 1))


def test_lazy_layers_must_be_initialised():
    with pytest.raises(ipu.Error, match="weight is not initialised"):
        ipu.inferenceModel(pyg.Linear(-1, 2))(torch.ones(1, 1))


@pytest.mark.parametrize(
    ("function", "bad", "text"),
    [
        (lambda x, i: x[i], 2**31, "holds 2147483648, which does not fit in 32 bits"),
        (lambda x, i: x[i], -4, r"aten.index in .* -4 is not in \[-3, 3\)"),
        (lambda x, i: x.index_select(0, i), 3, r"aten.index_select in .* 3 is not in \[0, 3\)"),
        (lambda x, i: x.index_select(0, i), -1, "-1 is negative"),
        (lambda x, i: x.index_select(0, i * 2**16), 2**16, "4294967296 does not fit"),
        (lambda x, i: x.gather(1, i[:, None]), 2, r"2 is not in \[0, 2\)"),
        (lambda x, i: nn.scatter(x[:2], i, 0, 4), 4, r"4 is not in \[0, 4\)"),
        (lambda x, i: nn.segment(x, i.flip(0)), 1, "ascending offsets"),
        (lambda x, i: i.index_add(0, i * 0, i.amax().expand(2)), 2**30, "too large for 32 bits"),
        (lambda x, i: 1 // (i - 1), 1, "divided by zero"),
    ],
)
def test_bad_integers_fail_one_run(function, bad, text):
    executor, x, good = on_device(function), torch.randn(3, 2), torch.tensor([0, 0])
    with pytest.raises(ipu.Error, match=text):
        executor(x, torch.tensor([0, bad]))
    assert_close(executor(x, good), function(x, good))


@pytest.mark.parametrize("read", [int, torch.Tensor.tolist])
def test_a_buffer_that_is_read_on_the_host_must_not_change(read):
    model = Model(lambda self, x: x[: read(self.count)], count=torch.tensor(2))
    executor = ipu.inferenceModel(model, small())
    assert executor(torch.arange(4)).tolist() == [0, 1]
    model.count += 1
    with pytest.raises(ipu.Error, match="count has changed"):
        executor(torch.arange(4))


def test_float64_is_rounded_with_a_warning():
    x = torch.tensor([1 / 3], dtype=torch.float64)
    with pytest.warns(IsobatchWarning, match=r"rounds args\[0\] to float32"):
        assert torch.equal(on_device(torch.neg)(x), -x.float().double())


@pytest.mark.parametrize(("mode", "expected"), [("Final", [3, 2]), ("Sum", [4, 2])])
def test_masked_mini_batches_are_left_out_of_outputs(mode, expected):
    options = small().deviceIterations(3).replicationFactor(2).outputMode(ipu.OutputMode[mode])
    x = torch.arange(1, 7)
    assert on_device(torch.sum, options=options)(x, graphs_mask=x <= 3).tolist() == expected


def test_state_in_dicts_lists_and_tuples():
    def call(self, x):
        self.sums["x"] = self.sums["x"] + x
        self.pair = (self.pair[1], self.pair[0] + self.pair[1])
        self.seen.append(x)
        return self.sums["x"] * self.pair[1] * self.scales[0]

    model = Model(call, sums={"x": torch.zeros(1)}, pair=(torch.ones(1), torch.ones(1)), seen=[])
    reference, executor = copy.deepcopy(model), ipu.inferenceModel(model, small())
    for x in torch.randn(3, 1):
        model.scales = reference.scales = [x + 1]
        assert_close(executor(x), reference(x))
    assert_close((model.sums, model.pair, model.seen), (reference.sums, reference.pair, []))


def test_attributes_that_were_one_tensor_must_stay_equal():
    def call(self, x):
        self.state = self.state + self.start + x
        return self.state

    one = torch.ones(1)
    executor = ipu.inferenceModel(Model(call, start=one, state=one), small())
    assert executor(torch.ones(1)) == 3
    with pytest.raises(ipu.Error, match="start and state were one tensor"):
        executor(torch.ones(1))
    executor.destroy()
    assert executor(torch.ones(1)) == 5


def test_a_change_in_place_must_not_reach_another_input():
    executor, x = on_device(lambda a, b: a.add_(1) + b), torch.zeros(2, 3)
    assert executor(x[:, 0], x[:, 1]).tolist() == [1, 1]
    with pytest.raises(ipu.Error, match=r"args\[0\] in place, and args\[1\] shares"):
        executor(x[:, 0], x[0, :2])


def test_changes_that_a_program_cannot_follow_are_reported():
    model, x = (
        Model(lambda self, x: self.lin(x) * self.scale, lin=Linear(1, 1), scale=1),
        torch.ones(1),
    )
    executor = ipu.inferenceModel(model, small())
    executor.compile(x)
    executor.scale = 2
    with pytest.warns(IsobatchWarning, match="scale is now 2, but the program keeps 1"):
        executor(x)
    model.eval()
    with pytest.warns(IsobatchWarning, match="training=True"):
        executor(x)
    model.lin = Linear(1, 1)
    with pytest.raises(ipu.Error, match="'lin' was replaced"):
        executor(x)
    executor.destroy()
    assert_close(executor(x), model(x))


def test_random_numbers_from_outside_pytorch_give_a_warning():
    with pytest.warns(IsobatchWarning, match="every run repeats that draw"):
        on_device(lambda x: x * random.random()).compile(torch.ones(1))


def test_conversions_return_the_executor():
    executor = ipu.inferenceModel(Linear(1, 1), small())
    assert executor.to("cpu").half() is executor
    assert executor.weight.dtype == torch.float16
