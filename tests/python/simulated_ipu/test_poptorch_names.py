"""A script for PopTorch Geometric needs only its two package names replaced."""

import copy
import pickle
import subprocess
import sys
from importlib import import_module

import pytest
import torch
from ipu_support import CLOSE, Function, small
from static_support import Model
from torch.nn import Linear
from torch.utils.data import BatchSampler, TensorDataset
from torch_geometric import nn as pyg
from torch_geometric.data import Batch, Data, HeteroData

import isobatch
from isobatch import FixedSizeCollater, FixedSizeDataLoader, FixedSizeOptions, IsobatchWarning, ipu

pytestmark = pytest.mark.filterwarnings("ignore:these batches are mostly padding")
X = torch.tensor([[1.0, -2], [3, 4]])


def paths(*sizes):
    edges = [torch.stack([torch.arange(n - 1), torch.arange(1, n)]) for n in sizes]
    return [Data(x=torch.randn(n, 2), edge_index=e) for n, e in zip(sizes, edges, strict=True)]


@pytest.mark.parametrize(
    "path",
    [
        "cluster_loader.FixedSizeClusterLoader",
        "collate.CombinedBatchingCollater",
        "collate.make_exclude_keys",
        "dataloader.DataLoader",
        "dataloader.FixedSizeDataLoader",
        "fixed_size_options.FixedSizeOptions",
        "neighbor_loader.FixedSizeNeighborLoader",
        "stream_packing_sampler.StreamPackingSampler",
        "utils.TrainingStepper",
    ],
)
def test_module_paths(path):
    module, name = path.split(".")
    assert getattr(getattr(isobatch, module), name) is getattr(isobatch, name)
    assert name in import_module(f"isobatch.{module}").__all__


def test_the_simulator_is_loaded_only_to_run_a_model():
    code = """
import sys, torch, isobatch
from isobatch import dataloader, ipu
graphs = isobatch.datasets.GeneratedMolecules(8)
list(dataloader.FixedSizeDataLoader(graphs, 3, options=ipu.Options()))
isobatch.make_static(isobatch.nn.GCNConv(1, 1))
assert "isobatch._simulator" not in sys.modules and not hasattr(isobatch._native, "DeviceGraph")
assert ipu.inferenceModel(torch.nn.ReLU())(torch.ones(1)) == 1
assert "isobatch._simulator" in sys.modules
"""
    subprocess.run([sys.executable, "-W", "ignore", "-c", code], check=True)


def in_blocks(self, x):
    ipu.Block.useAutoId()
    with ipu.Block("first", ipu_id=0):
        x, y = ipu.recomputationCheckpoint(self.a(x), x)
    return ipu.BlockFunction("second", 1)(self.b)(ipu.recomputationCheckpoint(x) + y)


@pytest.mark.parametrize("how", ["Block", "BeginBlock", "PipelinedExecution", "ShardedExecution"])
def test_placement_changes_no_result_and_says_so(how):
    plain = Model(lambda self, x: self.b(self.a(x) + x), a=Linear(2, 2), b=Linear(2, 2))
    model, options = copy.deepcopy(plain), small().autoRoundNumIPUs(True)
    if how == "Block":
        model.call = in_blocks
    elif how == "BeginBlock":
        model.b = ipu.BeginBlock(model.b, "second", ipu_id=1)
    else:
        strategy = getattr(ipu, how)(ipu.Stage("first").ipu(0), "second")
        assert strategy.stage("second").ipu(1).blocks == ["second"]
        options = pickle.loads(pickle.dumps(options.setExecutionStrategy(strategy)))
    executor, unplaced = ipu.inferenceModel(model, options), ipu.inferenceModel(plain, small())
    with pytest.warns(IsobatchWarning, match="one simulated IPU"):
        assert torch.equal(executor(X), unplaced(X))
    assert torch.equal(model(X), plain(X))
    assert "one simulated IPU" in str(executor.profile())
    assert unplaced.profile().note is None
    if how == "BeginBlock":
        ipu.removeBlocks(model)
        ipu.inferenceModel(model, small())(X)


@pytest.mark.parametrize(
    ("name", "extra"),
    [
        ("SGD", {"loss_scaling": 128, "velocity_accum_type": torch.half, "use_combined_accum": 0}),
        ("Adam", {"accum_type": torch.half, "second_order_momentum_accum_type": torch.float}),
        ("AdamW", {"bias_correction": True, "first_order_momentum_accum_type": torch.half}),
        ("RMSprop", {"use_tf_variant": False}),
        ("SGD", {"max_grad_norm": 0.5}),
    ],
)
def test_optimisers_take_poptorchs_arguments(name, extra):
    model = Function(lambda w, x: (w * x).square().sum(), X)
    reference = copy.deepcopy(model)
    optimizer = getattr(ipu.optim, name)(model.parameters(), 0.1, **extra)
    model, optimizer = copy.deepcopy((model, optimizer))
    trainer = ipu.trainingModel(model, small(), optimizer)
    plain = getattr(torch.optim, name)(reference.parameters(), 0.1)
    for _ in range(2):
        trainer(X)
        plain.zero_grad()
        reference(X).backward()
        torch.nn.utils.clip_grad_norm_(reference.parameters(), extra.get("max_grad_norm", 1e9))
        plain.step()
    torch.testing.assert_close(model.state_dict(), reference.state_dict(), **CLOSE)


def test_an_argument_that_changes_the_updates_is_refused():
    with pytest.raises(ValueError, match="bias_correction=False changes the updates"):
        ipu.optim.AdamW([X], bias_correction=False)
    with pytest.raises(TypeError, match="loss_scale"):
        ipu.optim.Adam([X], loss_scale=2)


def strict():
    options = small()
    options.Precision.enableFloatingPointExceptions(True)
    return options


@pytest.mark.parametrize(
    ("function", "text"),
    [
        (torch.sqrt, "aten.sqrt in the model .* gave NaN"),
        (lambda x: (100 * x).exp() + 1, "aten.exp in the model .* overflowed"),
        (lambda x: x / (x - 1), "aten.div in the model .* divided by zero"),
    ],
)
def test_floating_point_exceptions(function, text):
    assert not ipu.inferenceModel(Function(function), small())(X).isfinite().all()
    executor = ipu.inferenceModel(Function(function), strict())
    with pytest.raises(ipu.Error, match=text):
        executor(X)
    torch.testing.assert_close(executor(X.abs() / 100), function(X.abs() / 100), **CLOSE)


def test_an_infinity_on_purpose_is_no_exception():
    model = Function(lambda x: (x.masked_fill(x < 0, -torch.inf), (1 / (x - 1)).nan_to_num(0, 0)))
    torch.testing.assert_close(ipu.inferenceModel(model, strict())(X), model(X))


def test_a_gradient_that_is_nan_stops_the_update():
    model = Function(lambda w, x: (w - x).square().sum().sqrt(), X)
    with pytest.raises(ipu.Error, match="in the backward pass"):
        ipu.trainingModel(model, strict())(X)
    assert torch.equal(model.values[0], X)


def test_the_loader_of_plain_tensors():
    dataset, options = TensorDataset(torch.arange(14)), small().deviceIterations(3)
    loader = ipu.DataLoader(options, dataset, batch_size=2, mode=ipu.DataLoaderMode.Async)
    assert [x.tolist() for (x,) in loader] == [[*range(6)], [*range(6, 12)]]
    assert (len(loader), loader.combinedBatchSize) == (2, 6)
    assert [len(x) for (x,) in ipu.DataLoader(options, dataset, 2, drop_last=False)] == [6, 6, 2]
    sampler = BatchSampler(range(13, -1, -1), 4, drop_last=True)
    ((step,),) = ipu.DataLoader(options, dataset, batch_sampler=sampler)
    assert step.tolist() == [*range(13, 1, -1)]
    with pytest.raises(AttributeError, match="frozen"):
        options.deviceIterations(2)


def test_the_combining_collater():
    graphs, budget = paths(2, 3, 4, 2), FixedSizeOptions(8, 8, 3)
    collater = isobatch.CombinedBatchingCollater(FixedSizeCollater(budget, True), 2)
    (expected,) = FixedSizeDataLoader(graphs, 3, False, budget, options=small().deviceIterations(2))
    step = collater(graphs)
    torch.testing.assert_close(step.to_dict(), expected.to_dict())
    assert (step.num_nodes, step.num_edges, step.num_graphs) == (8, 8, 3)
    with pytest.raises(ValueError, match="3 graphs do not divide into mini-batches of 2"):
        collater(graphs[:3])
    assert isobatch.CombinedBatchingCollater(Batch.from_data_list)(graphs).num_graphs == 4


class Regressor(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = pyg.GCNConv(2, 3)

    def forward(self, x, edge_index, mask, dropout=0.0):
        out = torch.nn.functional.dropout(self.conv(x, edge_index), dropout, self.training)
        return (out, (out * mask[:, None]).square().sum()) if self.training else out


def test_the_training_stepper():
    (graph,), model = paths(5), Regressor()
    before = copy.deepcopy(model.state_dict())
    padded = FixedSizeCollater(FixedSizeOptions(8, 9), True)([graph])
    plain = graph.x, graph.edge_index, torch.ones(5, dtype=torch.bool)
    stepper = isobatch.TrainingStepper(model, options=small())
    stepper.run(3, (*plain, 0.5))
    stepper.run_inference(plain)
    assert not torch.equal(stepper.ipu_model.conv.bias, model.conv.bias)
    torch.testing.assert_close(model.state_dict(), before)

    stepper = isobatch.TrainingStepper(model, 0.1, torch.optim.SGD, small())
    stepper.run(3, plain, (padded.x, padded.edge_index, padded.nodes_mask))
    with pytest.raises(AssertionError, match="after step 1, the loss differs"):
        stepper.run(1, plain, (padded.x, padded.edge_index, ~padded.nodes_mask))


def test_an_executor_has_every_attribute_of_its_model():
    model = Regressor()
    assert ipu.inferenceModel(model)._modules is model._modules


@pytest.mark.parametrize("iterations", [1, 2])
@pytest.mark.parametrize("strategy", ["StreamPack", "TightPack"])
def test_drop_last_drops_only_an_incomplete_step(strategy, iterations):
    def graphs(count):
        loader = FixedSizeDataLoader(
            paths(*[3] * count),
            fixed_size_options=FixedSizeOptions(10, 7, 5),
            fixed_size_strategy=isobatch.FixedSizeStrategy[strategy],
            options=small().deviceIterations(iterations),
            drop_last=True,
        )
        counts = [int(step.graphs_mask.sum()) for step in loader]
        assert len(counts) == len(loader)
        return sum(counts), len(counts)

    assert graphs(5) == (5, 2 // iterations)
    assert graphs(9) == ((9, 3) if iterations == 1 else (6, 1))


def test_an_epoch_of_the_first_release_ends_without_its_short_pack():
    def loader(options):
        strategy, budget = isobatch.FixedSizeStrategy.StreamPack, FixedSizeOptions(10, 7, 5)
        return FixedSizeDataLoader(
            graphs, None, False, budget, strategy, options=options, drop_last=True
        )

    # Without options, a loader still plans as that release did with them.
    graphs = paths(*[3] * 8)
    old, new = loader(None), loader(small())
    next(iter(old))
    state = {**old.state_dict(), "version": 1}
    del state["position"]["evens_length"]
    new.load_state_dict(state)
    assert [int(step.graphs_mask.sum()) for step in new] == [3]
    assert [int(step.graphs_mask.sum()) for step in new] == [3, 3, 2]


def test_an_int_budget_counts_for_each_type():
    graph = HeteroData(a={"x": X}, b={"x": X})
    for ends in ("aa", "ab", "ba"):
        graph[ends[0], "to", ends[1]].edge_index = torch.tensor([[0], [1]])
    budget = FixedSizeOptions(10, 4)
    loader = FixedSizeDataLoader([graph], fixed_size_options=budget)
    (batch,), own = loader, loader.fixed_size_options
    assert (own.total_num_nodes, own.total_num_edges) == (batch.num_nodes, batch.num_edges)
    assert (own.num_nodes, own.total_num_nodes, budget.total_num_nodes) == (10, 20, 10)
    assert (own, repr(own), own.to_json()) == (budget, repr(budget), budget.to_json())


def test_a_collater_takes_graphs_that_fill_every_slot():
    graphs = paths(3, 4)
    batch = FixedSizeCollater(FixedSizeOptions(7, 5, 2), True)(graphs)
    for key, expected in Batch.from_data_list(graphs):
        assert torch.equal(batch[key], expected)
    assert batch.graphs_mask.tolist() == [True, True]
    assert torch.equal(isobatch.unpad(batch).x, batch.x)
    with pytest.raises(isobatch.OverSizeError, match="2 graphs"):
        FixedSizeCollater(FixedSizeOptions(8, 5, 2))(graphs)


def test_a_samplers_limit_that_is_left_out():
    sampler = isobatch.StreamPackingSampler(paths(3, 5, 2), 2, max_num_edges=5)
    assert (sampler.max_num_nodes, sampler.max_num_edges) == (10, 5)
    assert list(sampler) == [[0], [1, 2]]
    sampler.max_num_edges = None
    assert (sampler.max_num_edges, list(sampler)) == (8, [[0, 1], [2]])
