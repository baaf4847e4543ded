"""Models that import only from PyG become static in one call."""

import copy
import functools
import pickle
import re
from contextlib import nullcontext
from pathlib import Path

import pytest
import static_zoo
import torch
import zoo
from op_support import Calls, same
from plain_extensions import HAS_HOOKS, plain_extensions
from static_support import CLOSE
from torch.utils._pytree import tree_leaves
from zoo import ZOO

from isobatch import FixedSizeDataLoader, FixedSizeOptions, FixedSizeStrategy, make_static, unpad

pytestmark = [
    pytest.mark.filterwarnings("ignore:these batches are mostly padding"),
    pytest.mark.filterwarnings("ignore:We do not recommend using the non-optimized CPU version"),
]
each_model = pytest.mark.parametrize("name", ZOO)
each_strategy = pytest.mark.parametrize("strategy", ["PadToMax", "TightPack"])
PAGE = Path(__file__).parents[3] / "docs" / "static-models.md"
SEARCHING = [
    n for n in ZOO if "Splines" in n or ZOO[n].graphs in (zoo.data.clouds, zoo.data.conformers)
]
SETTINGS = {"NNConv with Set2Set": {"allow_rnn": True}}


@pytest.fixture(autouse=True)
def _without_pyg_lib(request):
    name = request.node.callspec.params["name"] if hasattr(request.node, "callspec") else ""
    if name in SEARCHING and not HAS_HOOKS:
        pytest.skip("the reference needs a PyG that searches through pyg-lib")
    if (
        torch.__version__ < "2.8"
        and "Set2Set" in name
        and re.search("compile|export", request.node.name)
    ):
        pytest.skip("this PyTorch cannot trace the LSTM")
    with plain_extensions():
        yield


@functools.cache
def _epoch(graphs, strategy, dtype):
    torch.manual_seed(0)
    dataset = [
        graph.apply(lambda x: x.to(dtype) if x.is_floating_point() else x)
        for graph in graphs(11, 14 if graphs in (zoo.data.clouds, zoo.data.meshes) else 7)
    ]
    if strategy == "TightPack":
        budget = FixedSizeOptions.plan(dataset, 4)
    else:
        budget = FixedSizeOptions.from_dataset(dataset, 5)
    slots = budget.num_nodes, budget.num_edges, budget.num_graphs
    options = FixedSizeOptions(*slots, node_pad_value=1, edge_pad_value=1)
    strategy = FixedSizeStrategy[strategy]
    return list(
        FixedSizeDataLoader(dataset, fixed_size_options=options, fixed_size_strategy=strategy)
    )


def epoch(name, strategy="TightPack", dtype=torch.float64):
    """Copies, since some models write to their batch."""
    return [copy.copy(batch) for batch in _epoch(ZOO[name].graphs, strategy, dtype)]


def build(name):
    """Off its initial zeros, at which rounding would decide the slope of a ReLU."""
    model = ZOO[name].model(8).double()
    for parameter in model.parameters():
        parameter.data += 0.05 * torch.randn_like(parameter)
    return model


def gradients(out, model, rows):
    weights = torch.arange(out[:rows].numel(), dtype=out.dtype).sin().view_as(out[:rows])
    return torch.autograd.grad(
        out[:rows], list(model.parameters()), weights, materialize_grads=True
    )


def assert_trains_as_stock(stock, static, run, batches):
    assert len(batches) > 2
    for batch in batches:
        expected, actual = stock(unpad(batch)), run(batch)
        rows = len(expected)
        same(actual[:rows], expected, **CLOSE)
        torch.testing.assert_close(
            gradients(actual, static, rows), gradients(expected, stock, rows), **CLOSE
        )
        torch.testing.assert_close(static.state_dict(), stock.state_dict(), **CLOSE)


def test_no_model_imports_isobatch():
    for file in Path(zoo.__file__).parent.glob("*.py"):
        assert not re.search(r"(import|from) isobatch", file.read_text(encoding="utf-8"))


@each_strategy
@each_model
def test_outputs_gradients_and_statistics_are_the_stock_models(name, strategy):
    stock = build(name)
    static = make_static(copy.deepcopy(stock))
    assert_trains_as_stock(stock, static, static, epoch(name, strategy))
    batch = epoch(name, strategy)[-1]
    expected = stock.eval()(unpad(batch))
    same(static.eval()(batch)[: len(expected)], expected, **CLOSE)


@each_model
def test_the_checker_finds_nothing(name):
    make_static(build(name), check=epoch(name)[:1])


@each_strategy
@each_model
def test_an_epoch_compiles_once(name, strategy):
    # One strategy is enough for tracing the backward pass, which takes longer.
    graphs, backend = [], "aot_eager" if strategy == "TightPack" else "eager"

    def compile_graph(graph, inputs):
        graphs.append(graph)
        return torch._dynamo.lookup_backend(backend)(graph, inputs)

    stock = build(name)
    static = make_static(copy.deepcopy(stock))
    torch._dynamo.reset()
    compiled = torch.compile(static, fullgraph=True, dynamic=False, backend=compile_graph)
    with torch._dynamo.config.patch(SETTINGS.get(name, {})):
        assert_trains_as_stock(stock, static, compiled, epoch(name, strategy))
    assert len(graphs) == 1


@each_model
def test_it_pickles(name):
    static = make_static(build(name)).eval()
    loaded = pickle.loads(pickle.dumps(static))
    for strategy in ("PadToMax", "TightPack"):
        same(loaded(epoch(name, strategy)[0]), static(epoch(name, strategy)[0]))


@each_model
def test_it_exports(name):
    """The export to ONNX takes the other strategy."""
    static, strategy = make_static(build(name)).eval(), "TightPack"
    program = torch.export.export(static, (epoch(name, strategy)[0],), strict=False)
    assert not program.range_constraints
    rows = len(static(unpad(epoch(name, strategy)[1])))
    actual, expected = (run(epoch(name, strategy)[1])[:rows] for run in (program.module(), static))
    same(actual, expected, **CLOSE)


def _onnx_column():
    rows = [line.split("|") for line in PAGE.read_text(encoding="utf-8").splitlines()]
    return {
        row[1].strip(): row[2].strip() for row in rows if len(row) > 3 and row[1].strip() in ZOO
    }


def test_the_page_has_every_model():
    assert set(_onnx_column()) == set(ZOO)


@pytest.mark.skipif(torch.__version__ < "2.8", reason="this exporter fails on some of them")
@pytest.mark.parametrize("name", [name for name in ZOO if _onnx_column().get(name) != "no"])
def test_it_runs_in_onnx_runtime(name):
    onnxruntime = pytest.importorskip("onnxruntime")
    pytest.importorskip("onnxscript")
    static, (first, second, *_) = (
        make_static(ZOO[name].model(8)).eval(),
        epoch(name, "PadToMax", torch.float32),
    )
    program = torch.onnx.export(static, (first,), dynamo=True, opset_version=18, verbose=False)
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString())
    names = [entry.name for entry in session.get_inputs()]
    (actual,) = session.run(
        None, dict(zip(names, [x.numpy() for x in tree_leaves(second)], strict=True))
    )
    expected = static(unpad(second))
    same(torch.from_numpy(actual)[: len(expected)], expected, rtol=1e-3, atol=1e-4)


@each_strategy
@pytest.mark.parametrize("watcher", [nullcontext, Calls], ids=["real edges", "fixed slots"])
@pytest.mark.parametrize("name", ["SchNet", "DimeNet++"])
def test_forces_in_the_loss(name, watcher, strategy):
    def forces(model, batch):
        batch.pos = batch.pos.clone().requires_grad_()
        return -torch.autograd.grad(model(batch).sum(), batch.pos, create_graph=True)[0]

    stock = build(name)
    static = make_static(copy.deepcopy(stock))
    for batch in epoch(name, strategy):
        expected = forces(stock, unpad(batch))
        with watcher():
            actual = forces(static, batch)
        assert actual.isfinite().all()
        assert expected.abs().max() > 1e-6
        same(actual[batch.nodes_mask], expected, **CLOSE)
        ours, theirs = (
            gradients(*pair, len(expected)) for pair in ((actual, static), (expected, stock))
        )
        torch.testing.assert_close(ours, theirs, **CLOSE)


class Forces(torch.nn.Module):
    def __init__(self, energy):
        super().__init__()
        self.energy = energy

    def forward(self, data):
        return -torch.autograd.grad(self.energy(data).sum(), data.pos, create_graph=True)[0]


@pytest.mark.skipif(not hasattr(torch._dynamo.config, "trace_autograd_ops"), reason="too old")
@pytest.mark.parametrize("name", ["SchNet", "DimeNet++"])
def test_forces_compile(name):
    def run(model, batch):
        batch.pos = batch.pos.detach().requires_grad_()
        return model(batch)

    stock = Forces(build(name))
    static = make_static(copy.deepcopy(stock))
    torch._dynamo.reset()
    compiled = torch.compile(static, fullgraph=True, dynamic=False, backend="aot_eager")
    with torch._dynamo.config.patch(trace_autograd_ops=True, recompile_limit=1):
        for batch in epoch(name):
            expected, actual = run(stock, unpad(batch)), run(compiled, batch)
            same(actual[batch.nodes_mask], expected, **CLOSE)
            ours, theirs = (
                gradients(*pair, len(expected)) for pair in ((actual, static), (expected, stock))
            )
            torch.testing.assert_close(ours, theirs, **CLOSE)


def test_the_benchmark_runs():
    assert static_zoo.row("RGCN", 1)[-1].endswith("x")
