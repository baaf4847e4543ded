"""Parts of a static model that are replaced, added, stored or left as TorchScript."""

import copy
import io
import pickle
import pickletools
import subprocess
import sys

import pytest
import torch
from op_support import identical, same
from static_cases import CASES, build
from static_support import CLOSE, WIDTH, Model, assert_as_stock, padded_batches, random_graphs
from torch_geometric import nn as pyg

from isobatch import StaticError, make_static, nn, unpad, use_padding

W = WIDTH
synced = torch.nn.SyncBatchNorm.convert_sync_batchnorm


@pytest.fixture
def batch():
    return padded_batches(random_graphs())[0]


def network():
    gnn = pyg.GIN(W, 8, 2, norm="batch_norm")
    return Model(call_network, gnn=gnn, last=torch.nn.Identity()).double()


def call_network(self, batch):
    return self.last(self.gnn(batch.x, batch.edge_index))


def assert_as_unpadded(static, stock, batch):
    expected = stock(unpad(batch))
    same(static(batch)[: len(expected)], expected, **CLOSE)


def test_synchronised_norms_in_one_process_are_batch_norms(batch):
    stock = network()
    for static in (synced(make_static(stock)), make_static(synced(copy.deepcopy(stock)))):
        assert sum(isinstance(m, torch.nn.SyncBatchNorm) for m in static.modules()) == 3
        for other in (static, copy.deepcopy(static), through_a_file(static)):
            assert_as_unpadded(other, stock, batch)
    static = make_static(stock)
    synced(static.gnn.norms)
    assert_as_unpadded(static, stock, batch)
    with pytest.raises(StaticError, match="SyncBatchNorm"), use_padding(batch):
        synced(nn.BatchNorm(W).double())(batch.x)


def test_lightnings_plugin_and_its_reversal(batch):
    plugin = pytest.importorskip("lightning.pytorch.plugins").TorchSyncBatchNorm()
    stock = network()
    static = plugin.apply(make_static(copy.deepcopy(stock)))
    assert_as_unpadded(static, stock, batch)
    static = plugin.revert(static)
    with pytest.raises(StaticError, match="Call make_static on the model again"):
        static(batch)
    assert_as_unpadded(make_static(static), stock, batch)


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.nn.BatchNorm1d(8),
        lambda: torch.nn.BatchNorm1d(8, track_running_stats=False).eval(),
        lambda: pyg.MLP([8, 8, 8]),
        lambda: pyg.DiffGroupNorm(8, 2),
        lambda: pyg.GraphNorm(8),
        lambda: pyg.InstanceNorm(8),
        lambda: pyg.LayerNorm(8),
        pyg.PairNorm,
        pyg.MeanAggregation,
        pyg.SoftmaxAggregation,
    ],
)
def test_a_new_module_that_would_see_padding_needs_converting(make, batch):
    stock = network()
    static = make_static(stock)
    static(batch)
    static.last = stock.last = make().double()
    with pytest.raises(StaticError, match=r"'last.*Call make_static on the model again"):
        static(batch)
    assert_as_unpadded(make_static(static), stock, batch)


def test_other_new_modules_just_work(batch):
    stock = network()
    static = make_static(stock)
    for last in (torch.nn.Linear(8, 2), nn.BatchNorm(8), pyg.LayerNorm(8, mode="node")):
        static.last = stock.last = last.double()
        assert_as_unpadded(static, stock, batch)
    static.gnn.convs[1] = stock.gnn.convs[1] = pyg.SAGEConv(8, 8, ["mean", "softmax"]).double()
    assert_as_unpadded(static, stock, batch)


def test_a_new_module_may_be_left_alone_by_its_level(batch):
    static = make_static(network(), {"last": None})
    before = static(batch)
    static.last = torch.nn.BatchNorm1d(8).double()
    same(static(batch), static.last(before), **CLOSE)


def test_a_new_module_is_noticed_by_compiled_and_exported_models(batch):
    torch._dynamo.reset()
    static = make_static(network())
    compiled = torch.compile(static, fullgraph=True, backend="eager")
    same(compiled(batch), static(batch), **CLOSE)
    static.last = torch.nn.BatchNorm1d(8).double()
    # PyTorch 2.7 names only the exception's class.
    with pytest.raises(Exception, match=r"was put into the model|Variable\(StaticError"):
        compiled(batch)
    with pytest.raises(StaticError, match="was put into the model"):
        torch.export.export(static, (batch,), strict=False)


def through_a_file(value):
    file = io.BytesIO()
    torch.save(value, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, through_a_file])
@pytest.mark.parametrize("name", CASES)
def test_a_copy_of_any_part_takes_its_place(name, duplicate, batch):
    static = make_static(build(name)[0].double())
    expected = static(batch)
    for path, part in list(static.named_modules())[1:]:
        static.set_submodule(path, duplicate(part))
        assert type(static.get_submodule(path)) is type(part)
    identical(static(batch), expected)


def test_a_stored_part_names_one_private_function_and_loads_in_a_new_process(batch, tmp_path):
    layers = [
        pyg.GINConv(torch.nn.Sequential(pyg.GraphNorm(W))),
        pyg.GATConv(W, W),
        pyg.SAGEConv(W, 2, "var"),
    ]
    static = make_static(Model(None, convs=torch.nn.ModuleList(layers)).double())
    found = {
        x for op, x, _ in pickletools.genops(pickle.dumps(static.convs, 2)) if op.name == "GLOBAL"
    }
    private = {x for x in found if x.startswith("isobatch._")}
    assert private == {"isobatch._static.convert new_static_module"}

    plain = unpad(batch)
    expected = [layer(plain.x, plain.edge_index).detach() for layer in layers]
    torch.save((static.convs, batch, expected), tmp_path / "part.pt")
    program = """
import sys, torch, isobatch
convs, batch, expected = torch.load(sys.argv[1], weights_only=False)
with isobatch.use_padding(batch):
    actual = [conv(batch.x, batch.edge_index)[batch.nodes_mask] for conv in convs]
torch.testing.assert_close(actual, expected)
"""
    subprocess.run([sys.executable, "-c", program, tmp_path / "part.pt"], check=True)


def call_inner(self, batch):
    return self.inner(batch.x, batch.edge_index, padding=batch)


def test_a_static_model_inside_another_is_converted_copied_and_stored(batch):
    stock = network()
    static = make_static(Model(call_inner, inner=make_static(stock.gnn)))
    for other in (static, copy.deepcopy(static), through_a_file(static), make_static(static)):
        assert_as_unpadded(other, stock, batch)


def test_torchscript_is_passed_over(batch):
    def model():
        scripted = torch.jit.script(torch.nn.Sequential(torch.nn.Linear(W, 4)).double())
        layers = torch.nn.Sequential(scripted, torch.nn.BatchNorm1d(4))
        return Model(lambda self, b: self.layers(b.x), layers=layers)

    assert_as_stock(model(), [batch], stock=model())
    static = make_static(model().double())
    same(copy.deepcopy(static)(batch), static(batch))
    with pytest.raises(StaticError, match="the model is TorchScript"):
        make_static(static.layers[0], {"": None})
