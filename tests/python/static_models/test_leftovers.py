"""What `make_static` says of the code that it cannot convert, and the modules that it leaves."""

import copy
import inspect
import pickle

import pytest
import torch
from static_support import WIDTH, Model, assert_as_stock, padded_batches, random_graphs
from torch_geometric import nn as pyg
from torch_geometric import utils

from isobatch import IsobatchWarning, StaticError, make_static

W, CALLS = WIDTH, 0


@pytest.fixture
def batches():
    return padded_batches(random_graphs())


def count_graphs(batch):
    return batch[-1].item() + 1  # Leftover: reads a tensor's value


def counts_calls(x, batch):
    global CALLS
    CALLS += 1
    return pyg.global_add_pool(x, batch)  # Leftover: `global` statement


class Filter(pyg.MessagePassing):
    def forward(self, x, edge_index):
        edge_index = utils.to_undirected(edge_index)  # Leftover: PyG's to_undirected
        return self.propagate(edge_index, x=x)

    def message(self, x_j):
        x_j[x_j > 3] = 0
        x_j[x_j < 0] -= 1  # Leftover: shape that depends
        return x_j


class Careless(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.ModuleList([Filter(), Filter()])

    def forward(self, data, size=None):
        if size is None:
            size = int(data.batch.max()) + 1
        x = self.rows(data)
        return counts_calls(x, data.batch).view(count_graphs(data.batch), int(x.size(1)))

    def rows(self, data):
        most = int(data.ptr.diff().max())  # Leftover: reads a tensor's value
        return data.x[data.train_mask] / most  # Leftover: shape that depends

    def log_loss(self, loss):
        return loss.item()


def test_each_leftover_gets_one_warning_with_its_line():
    lines = enumerate(inspect.getsource(inspect.getmodule(Careless)).splitlines(), 1)
    marker = "  # " + "Leftover: "
    expected = {number: line.partition(marker)[2] for number, line in lines if marker in line}
    model = Careless()
    with pytest.warns(IsobatchWarning) as caught:
        make_static(model)
    assert len(caught) == len(expected) == 6
    for number, text in expected.items():
        (message,) = [str(w.message) for w in caught if f"{__file__}:{number}:" in str(w.message)]
        assert text in message


def test_no_warning_follows_a_module_that_is_left_alone_or_a_copy():
    make_static(Model(None, part=Careless()), {"part": None})
    with pytest.warns(IsobatchWarning):
        static = make_static(Careless())
    pickle.loads(pickle.dumps(copy.deepcopy(static)))


def test_one_of_pygs_models_is_read_too():
    with pytest.warns(IsobatchWarning, match=r"graph_unet\.py:\d+: PyG's"):
        make_static(pyg.GraphUNet(W, 4, 2, 2))


def test_check_raises_the_first_finding(batches):
    def call(self, batch):
        x = self.norm(batch.x)
        centred = x.relu() - x.relu().mean(0)
        return centred[centred[:, 0] > 0]

    line = call.__code__.co_firstlineno + 2
    with pytest.raises(StaticError, match=rf"(?s){__file__}:{line}\).*global_mean_pool\(x, None\)"):
        make_static(Model(call, norm=torch.nn.BatchNorm1d(W)), check=batches)
    assert make_static(pyg.GCN(W, 4, 2, norm="batch_norm"), check=batches).num_layers == 2
    with pytest.warns(IsobatchWarning, match="could not be checked in full"):
        make_static(Model(lambda _, b: b.x[:, torch.randperm(W)]), check=batches)


def call_layer(self, batch):
    return self.layer(batch.x, batch.edge_index)


def test_skip_leaves_one_layer_and_converts_what_it_holds(batches):
    model = Model(call_layer, layer=pyg.GINConv(pyg.MLP([W, 4, 4])))
    assert_as_stock(model, batches, skip=["layer"])
    static = make_static(model, skip=["layer"])
    for other in (
        static,
        copy.deepcopy(static),
        pickle.loads(pickle.dumps(static)),
        make_static(static),
    ):
        assert type(other.layer) is pyg.GINConv
        assert type(other.layer.nn.norms[0]) is not pyg.BatchNorm
    assert type(make_static(Model(None, inner=static)).inner.layer) is pyg.GINConv
    assert type(make_static(model).layer) is not pyg.GINConv
    make_static(Model(None, layer=pyg.EdgePooling(W)), skip=["layer"])
    with pytest.raises(StaticError, match="skip names 'typo'"):
        make_static(model, skip=["typo"])
    with pytest.raises(TypeError, match="takes a list"):
        make_static(model, skip="layer")


def test_a_batch_norm_in_torchscript_is_loud(batches):
    model = Model(lambda s, b: s.norm(b.x), norm=torch.jit.script(torch.nn.BatchNorm1d(W).double()))
    with pytest.warns(IsobatchWarning, match="BatchNorm1d as TorchScript"):
        static = make_static(model)
    with pytest.raises(StaticError, match="is TorchScript"):
        static(batches[0])
    assert static.eval()(batches[0]).shape == batches[0].x.shape
