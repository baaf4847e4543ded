"""Fusion and its tapes change nothing that a program can see."""

import copy
import gc
import pickle
import weakref
from unittest import mock

import pytest
import torch
from fusion_support import kernels_of, large_batches
from op_support import identical, same
from static_support import CLOSE, Model, on
from static_support import WIDTH as W
from torch.nn import BatchNorm1d, Dropout, Linear, ReLU, Sequential, functional
from torch.nn.modules.module import register_module_forward_hook
from torch.nn.utils import parametrize, prune
from torch.overrides import BaseTorchFunctionMode
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode
from torch_geometric import nn as pyg

from isobatch import check_static, make_static, nn, unpad
from isobatch._ops.linear import linear


@pytest.fixture(scope="module")
def batches():
    return large_batches()


def on_the_graph(model, batch):
    return model.layer(batch.x, batch.edge_index)


def gin(**options):
    return Model(on_the_graph, layer=pyg.GIN(W, 8, 2, **options)).double()


def is_replayed(out):
    return out.grad_fn.name() == "_ReplayBackward"


def replaying(model, batch):
    """A static model whose next call would come from a tape."""
    static = make_static(model)
    static(batch)
    assert is_replayed(static(batch))
    return static


def step(model, batch):
    out = model(batch)[batch.nodes_mask]
    sources = [p for p in model.parameters() if p.requires_grad]
    return [out, *torch.autograd.grad(out.sin().sum(), sources, materialize_grads=True)]


def assert_as_unfused(static, batch):
    torch.manual_seed(1)
    with BaseTorchFunctionMode():
        expected = step(static, batch)
    for _ in range(2):
        torch.manual_seed(1)
        torch.testing.assert_close(step(static, batch), expected, **CLOSE)


def test_a_tape_gives_the_bits_of_the_call_that_made_it(batches):
    model = gin(norm="batch_norm")
    static, fresh = replaying(copy.deepcopy(model), batches[0]), make_static(model)
    for ours, theirs in zip(step(static, batches[1]), step(fresh, batches[1]), strict=True):
        identical(ours, theirs)


class Doubled(torch.nn.Module):
    def forward(self, x):
        return 2 * x


def first_lin(gnn):
    return gnn.convs[0].nn.lins[0]


EDITS = {
    "forward hook": lambda m: first_lin(m).register_forward_hook(lambda _, __, out: -out),
    "pre-hook": lambda m: m.act.register_forward_pre_hook(lambda _, args: -args[0]),
    "backward hook": lambda m: m.convs[1].nn.register_full_backward_hook(
        lambda _, g, __: (2 * g[0],)
    ),
    "backward pre-hook": lambda m: m.convs[1].register_full_backward_pre_hook(
        lambda _, g: (-g[0],)
    ),
    "message hook": lambda m: m.convs[1].register_message_forward_hook(lambda _, __, out: -out),
    "own forward": lambda m: setattr(m.convs[1].nn.lins[1], "forward", lambda x: x),
    "own message": lambda m: setattr(m.convs[1], "message", lambda x_j: -x_j),
    "new module": lambda m: setattr(m, "act", torch.nn.Tanh()),
    "new layer": lambda m: m.convs[1].nn.lins.__setitem__(0, Linear(8, 8).double()),
    "new parameter": lambda m: setattr(
        first_lin(m), "bias", torch.nn.Parameter(torch.ones(8).double())
    ),
    "new values": lambda m: setattr(first_lin(m).weight, "data", -first_lin(m).weight.data),
    "new buffer": lambda m: setattr(m.convs[0], "eps", torch.ones(1).double()),
    "frozen": lambda m: m.convs[0].requires_grad_(False),
    "dropout": lambda m: setattr(m.dropout, "p", 0.5),
    "dropout in a list": lambda m: m.convs[0].nn.dropout.__setitem__(0, 0.5),
    "one norm in evaluation": lambda m: m.norms[0].eval(),
    "epsilon": lambda m: setattr(m.norms[0].module, "eps", 0.5),
    "flow": lambda m: setattr(m.convs[0], "flow", "target_to_source"),
    "pruned": lambda m: prune.l1_unstructured(first_lin(m), "weight", 0.5),
    "parametrised": lambda m: parametrize.register_parametrization(
        first_lin(m), "weight", Doubled()
    ),
}


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
def test_an_edit_after_the_recording_takes_effect(edit, batches):
    static = replaying(gin(norm="batch_norm"), batches[0])
    before = step(static, batches[1])
    edit(static.layer)
    after = step(static, batches[1])
    assert len(after) != len(before) or not all(map(torch.equal, after, before))
    static.layer.norms[0].module.momentum = 0  # Its statistics may now be in use.
    assert_as_unfused(static, batches[1])


def test_hooks_run_in_every_call(batches):
    static, seen = replaying(gin(), batches[0]), []
    with first_lin(static.layer).register_forward_hook(lambda *_: seen.append("own")):
        static(batches[0]), static(batches[0])
    assert is_replayed([static(batches[0]), static(batches[0])][1])
    with register_module_forward_hook(lambda module, *_: seen.append(module)):
        static(batches[0])
    assert seen[:2] == ["own", "own"]
    assert {static.layer.act, first_lin(static.layer)} <= set(seen)


def test_a_module_of_the_users_runs_in_every_call(batches):
    class Counting(torch.nn.Module):
        def forward(self, x):
            seen.append(x)
            return x

    seen = []
    static = make_static(on(Sequential(Linear(W, 4), Counting(), Linear(4, 2)), "x").double())
    for batch in batches:
        static(batch)
    assert len(seen) == len(batches)


@pytest.mark.parametrize(
    "make",
    [
        lambda: pyg.GAT(W, 8, 2, heads=2, dropout=0.3),
        lambda: pyg.GAT(W, 8, 2, v2=True, dropout=0.3, add_self_loops=False),
        lambda: pyg.TransformerConv(W, 4, 2, dropout=0.3),
        lambda: pyg.GINConv(pyg.MLP([W, 8, 8], dropout=[0.3, 0.3])),
        lambda: pyg.GINConv(Sequential(Linear(W, 8), Dropout(0.3, True), Linear(8, 8), ReLU())),
    ],
)
def test_dropout_draws_as_it_does_unfused(make, batches):
    static = make_static(on(make(), "x", "edge_index").double())
    assert_as_unfused(static, batches[0])
    assert not torch.equal(static(batches[0]), static(batches[0]))


@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize(
    "make",
    [
        lambda: pyg.GINConv(Sequential(Linear(W, 8), ReLU(), Linear(8, W))),
        lambda: pyg.GINEConv(Sequential(Linear(W, W))),
        lambda: pyg.SAGEConv(W, W).requires_grad_(False),
    ],
)
def test_what_pyg_lets_a_model_change_in_place_it_still_may(make, create_graph, batches):
    def call(self, batch):
        x, edges = self.lin(batch.x), [self.lin(batch.wide)] * isinstance(self.conv, pyg.GINEConv)
        x += self.conv(x, batch.edge_index, *edges).mul_(2)
        for edge_attr in edges:
            edge_attr.zero_()
        return x

    def gradient(model, batch):
        out = model(batch)[: len(real.x)].sin().sum()
        first = torch.autograd.grad(out, model.lin.weight, create_graph=create_graph)[0]
        return (
            torch.autograd.grad(first.square().sum(), model.lin.weight)[0]
            if create_graph
            else first
        )

    stock, real = Model(call, lin=Linear(W, W), conv=make()).double(), unpad(batches[0])
    static = make_static(stock)
    for _ in range(2):
        same(gradient(static, batches[0]), gradient(stock, real), **CLOSE)


def test_a_weight_that_changes_before_the_backward_pass_is_still_an_error(batches):
    static = replaying(gin(), batches[0])
    out = static(batches[0])
    with torch.no_grad():
        static.layer.convs[1].nn.lins[0].weight.add_(1)
    with pytest.raises(RuntimeError, match="inplace"):
        out.sum().backward()


def test_a_tape_goes_backwards_twice_in_batches_and_under_a_checkpoint(batches):
    static, batch = replaying(gin(), batches[0]), batches[1]
    weight, out = first_lin(static.layer).weight, static(batch)
    ones = torch.ones_like(out)
    expected = torch.autograd.grad(out, weight, ones, retain_graph=True)[0]
    both = torch.autograd.grad(out, weight, torch.stack([ones, -ones]), True, is_grads_batched=True)
    same(both[0][1], -expected, **CLOSE)
    identical(torch.autograd.grad(out, weight, ones)[0], expected)
    # The first of these calls records, and the second one, in the backward pass, would replay.
    for model in (static, make_static(static)):
        out = checkpoint(model, batch, use_reentrant=False)
        identical(torch.autograd.grad(out, weight, ones)[0], expected)


def test_modes_autocast_and_other_dtypes_get_pytorchs_operators(batches):
    stock = on(Sequential(Linear(W, 8), ReLU(), Linear(8, 2)), "x")
    static, batch = make_static(stock), batches[0].clone()
    batch.x = batch.x.float()
    static(batch)
    with FlopCounterMode(display=False) as counter:
        static(batch)
    assert counter.get_total_flops() == 2 * len(batch.x) * (W * 8 + 8 * 2)
    with torch.autocast("cpu", torch.bfloat16):
        identical(static(batch), stock(batch))
    with pytest.raises(RuntimeError, match="dtype"):
        static(batches[0])
    batch.x = batch.x.half()
    assert kernels_of(lambda: static.half()(batch)) == []


def test_a_model_with_tapes_is_copied_pickled_and_freed(batches):
    static = replaying(gin(norm="batch_norm"), batches[0])
    for other in (copy.deepcopy(static), pickle.loads(pickle.dumps(static))):
        other.layer = copy.deepcopy(other.layer)
        first_lin(other.layer).weight.data.neg_()
        assert not torch.allclose(other(batches[0]), static(batches[0]))
        assert_as_unfused(other, batches[0])
    assert b"Tape" not in pickle.dumps(static.layer)
    weight = weakref.ref(first_lin(static.layer).weight)
    del static
    gc.collect()
    assert weight() is None


def test_running_statistics_follow_each_replayed_batch(batches):
    stock = on(Sequential(Linear(W, 4), BatchNorm1d(4), ReLU()), "x").double()
    static = make_static(copy.deepcopy(stock))
    empty = batches[0].clone()
    empty.nodes_mask = torch.zeros_like(empty.nodes_mask)
    for batch in batches:
        stock(unpad(batch)), static(batch), static(empty)
    torch.testing.assert_close(static.state_dict(), stock.state_dict(), **CLOSE)


def test_a_bad_index_is_an_index_error(batches):
    static, batch = replaying(gin(), batches[0]), batches[1].clone()
    batch.edge_index[0, 0] = len(batch.x)
    with pytest.raises(IndexError, match="source index"):
        static(batch)
    with pytest.raises(IndexError, match="index out of range"):
        make_static(on(torch.nn.Embedding(2, 4), "node_type"))(batch)


@pytest.mark.parametrize(
    ("kernel", "kind"), [("_kernel", "output"), ("backward_kernel", "gradient")]
)
def test_the_check_would_find_a_wrong_kernel(kernel, kind, batches):
    def wrong(*arguments):
        out = right(*arguments)
        return 2 * out if kind == "output" else tuple(x if x is None else 2 * x for x in out)

    right = getattr(linear, kernel)
    with mock.patch.object(linear, kernel, wrong):
        first = check_static(make_static(gin()), batches).findings[0]
    assert (first.kind, first.module.startswith("layer.convs.")) == (kind, True)
    assert "fused" in first.cause


@pytest.mark.parametrize("mask", [[1, 1, 0], [1, 0, 1], [0, 0, 0], [1, 1, 1]])
@pytest.mark.parametrize(
    "criterion",
    [
        functional.mse_loss,
        torch.nn.L1Loss(reduction="sum"),
        torch.nn.BCEWithLogitsLoss(torch.tensor([[1.0], [2.0], [3.0]])),
    ],
)
def test_a_loss_of_the_leading_rows_is_the_masked_one(criterion, mask):
    x, mask = torch.randn(3, 2, requires_grad=True), torch.tensor(mask).bool()
    y = torch.rand(3, 2).masked_fill(~mask[:, None], torch.nan)
    with BaseTorchFunctionMode():
        expected = nn.masked_loss(criterion, x, y, mask)
    actual = nn.masked_loss(criterion, x, y, mask)
    torch.testing.assert_close(*[[z, *torch.autograd.grad(z, x)] for z in (actual, expected)])
