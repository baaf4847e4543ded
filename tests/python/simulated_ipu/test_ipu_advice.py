"""Follows each remedy that the simulated IPU names, and compares the result with the CPU's."""

import copy
import random
from dataclasses import dataclass
from types import SimpleNamespace

import pytest
import torch
from ipu_support import CLOSE, Function, seeded, small
from static_support import WIDTH, Model, padded_batches, random_graphs
from torch_geometric import nn as pyg
from torch_geometric.data import Data

from isobatch import DataLoader, IsobatchWarning, ipu, make_static, nn, unpad

X = torch.tensor([[1.0, -2], [3, 4], [-5, 6]])
W = torch.tensor([0.5, 2])


def assert_runs_as_cpu(executor, *args):
    expected = seeded(copy.deepcopy(executor.model), *copy.deepcopy(args))
    torch.testing.assert_close(seeded(executor, *args), expected, **CLOSE)


def linear(call=lambda self, x: self.lin(x) * self.scale):
    return Model(call, lin=torch.nn.Linear(2, 2), scale=2)


def assign(self, x):
    self.state.data = x
    return self.state + 1


def store(self, x):
    with torch.no_grad():
        self.state.copy_(x)
    return self.state + 1


def reseed(_, x):
    torch.manual_seed(1)
    return x + torch.rand(2)


def with_view(take):
    state = torch.zeros(3, 2)
    return Model(lambda s, x: s.state.add_(x) + s.row, state=state, row=take(state[0]))


def lazy(is_called):
    model = Model(lambda self, x: self.lin(x), lin=torch.nn.LazyLinear(2))
    if is_called:
        model(X)
    return model


# Part of a message, a model that gets it, and a model that follows its advice.
MODELS = [
    ("Use copy_", lambda: Model(assign, state=X * 0), lambda: Model(store, state=X * 0)),
    ("Seed before the call", lambda: Model(reseed), lambda: Model(lambda _, x: x + torch.rand(2))),
    (
        "Use torch.rand",
        lambda: Model(lambda _, x: x + random.random()),
        lambda: Model(lambda _, x: x + torch.rand(())),
    ),
    ("Call the model once on the CPU", lambda: lazy(False), lambda: lazy(True)),
    ("clone one of them", lambda: with_view(lambda x: x), lambda: with_view(torch.clone)),
    (
        "Take the view inside forward",
        lambda: with_view(lambda x: x),
        lambda: Model(lambda s, x: s.state.add_(x) + s.state[0], state=X * 0),
    ),
    (
        "torch.where",
        lambda: Model(lambda _, x: x[x > 0].mean()),
        lambda: Model(lambda _, x: torch.where(x > 0, x, 0).sum() / (x > 0).sum()),
    ),
    (
        "torch.where",
        lambda: Model(lambda _, x: x if x.sum() > 0 else -x),
        lambda: Model(lambda _, x: torch.where(x.sum() > 0, x, -x)),
    ),
]


@pytest.mark.parametrize(("text", "faulty", "mended"), MODELS, ids=[x[0] for x in MODELS])
def test_a_model_that_cannot_run(text, faulty, mended):
    with pytest.raises((ipu.Error, IsobatchWarning), match=text):
        ipu.inferenceModel(faulty(), small())(X)
    executor = ipu.inferenceModel(mended(), small())
    for x in (X, X - 3):
        assert_runs_as_cpu(executor, x)


def test_a_norm_over_empty_slots_needs_a_static_model():
    def call(self, b):
        return self.conv(b.x, nn.radius_graph(b.pos, 1.5, b.batch))

    model = Model(call, conv=pyg.EdgeConv(pyg.MLP([2 * WIDTH, 4, 4])))
    batch = padded_batches(random_graphs())[0]
    batch.apply(lambda x: x.float() if x.is_floating_point() else x)
    with pytest.raises(ipu.Error, match=r"BatchNorm1d.* make_static with a fixed-size loader"):
        ipu.inferenceModel(model, small())(batch)
    actual = ipu.inferenceModel(make_static(model), small())(batch)
    torch.testing.assert_close(actual[batch.nodes_mask], model(unpad(batch)), **CLOSE)


def mse(w, x):
    return (x * w).square().mean()


def root(w, x):
    loss = mse(w, x)
    return loss, loss.sqrt()


def computed_before(detach):
    model = Function(lambda w, x: mse(w, x * model.twice), W)
    model.twice = 2 * W if detach else 2 * model.values[0]
    return model


def training_only():
    model = Function(lambda w, x: mse(w, x) if model.training else x * w, W)
    return model


def marked(loss):
    return ipu.identity_loss(loss, "sum")


# Part of an error, a model that gets it, one that follows its advice, and the loss it must have.
LOSSES = [
    ("return the loss as a scalar", lambda: Function(torch.mul, W), lambda: Function(mse, W), mse),
    (
        "mark it with identity_loss",
        lambda: Function(torch.mul, W),
        lambda: Function(lambda w, x: marked(w * x), W),
        lambda w, x: (w * x).sum(),
    ),
    ("in training mode", lambda: training_only().eval(), training_only, mse),
    (
        "Mark the one to minimise, or their sum",
        lambda: Function(lambda w, x: (mse(w, x), w.sum()), W),
        lambda: Function(lambda w, x: (marked(mse(w, x) + w.sum()), w.sum()), W),
        lambda w, x: mse(w, x) + w.sum(),
    ),
    (
        "Mark the one to minimise with",
        lambda: Function(root, W),
        lambda: Function(lambda w, x: marked(mse(w, x)).sqrt(), W),
        mse,
    ),
    (
        "detach the other",
        lambda: Function(root, W),
        lambda: Function(lambda w, x: (mse(w, x), mse(w, x).sqrt().detach()), W),
        mse,
    ),
    (
        "Compute it in forward",
        lambda: computed_before(False),
        lambda: Function(lambda w, x: mse(w, x * 2 * w), W),
        lambda w, x: mse(w, x * 2 * w),
    ),
    (
        "or detach it",
        lambda: computed_before(False),
        lambda: computed_before(True),
        lambda w, x: mse(w, x * 2 * W),
    ),
]


@pytest.mark.parametrize(("text", "faulty", "mended", "loss"), LOSSES, ids=[x[0] for x in LOSSES])
def test_a_model_that_cannot_train(text, faulty, mended, loss):
    with pytest.raises(ipu.Error, match=text):
        ipu.trainingModel(faulty(), small())(X)
    model = mended()
    ipu.trainingModel(model, small())(X)
    torch.testing.assert_close(model.values[0].grad, torch.func.grad(loss)(W, X), **CLOSE)


def drifting():
    def call(self, pair):
        return self.lin(pair[0] + pair[-1]) * self.scale * int(self.count) + self.a - self.b

    model, shared = linear(call), torch.ones(2)
    model.a, model.b, model.count = shared, shared, torch.tensor(2)
    return model


@pytest.mark.parametrize(
    ("changes", "pair"),
    [
        ({}, (X[:2], X[:2])),
        ({}, (X, X, X)),
        ({}, (X, X + 1)),
        ({"lin": torch.nn.Tanh()}, (X, X)),
        ({"scale": 3}, (X, X)),
        ({"count": torch.tensor(5)}, (X, X)),
        ({"a": torch.zeros(2)}, (X, X)),
        (dict.fromkeys("ab", torch.zeros(3, 2)), (X, X)),
    ],
)
def test_a_change_after_compiling_needs_destroy_or_a_new_executor(changes, pair):
    executor = ipu.inferenceModel(drifting(), small())
    executor((X, X))
    for name, value in changes.items():
        setattr(executor.model, name, value)
    with pytest.raises((ipu.Error, IsobatchWarning), match=r"[Cc]all destroy\(\)"):
        executor(pair)
    assert_runs_as_cpu(ipu.inferenceModel(executor, small()), pair)
    executor.destroy()
    assert_runs_as_cpu(executor, pair)


def test_a_parameter_that_is_unfrozen_needs_destroy():
    model = Function(lambda v, w, x: mse(v * w, x), W, W)
    model.values[0].requires_grad_(False)
    trainer = ipu.trainingModel(model, small(), torch.optim.SGD(model.parameters(), lr=0))
    trainer(X)
    model.requires_grad_()
    with pytest.raises(ipu.Error, match=r"now requires a gradient\. Call destroy"):
        trainer(X)
    trainer.destroy()
    trainer(X)
    expected = torch.func.grad(lambda v: mse(v * W, X))(W)
    torch.testing.assert_close(model.values[0].grad, expected, **CLOSE)


def test_a_value_that_changes_belongs_in_a_buffer():
    executor = ipu.inferenceModel(linear(), small())
    executor(X)
    executor.scale = 3
    with pytest.warns(IsobatchWarning, match="hold the value in a buffer"):
        executor(X)
    model = Model(lambda self, x: x * self.scale)
    model.register_buffer("scale", torch.tensor(2.0))
    executor = ipu.inferenceModel(model, small())
    executor(X)
    model.scale.fill_(3)
    torch.testing.assert_close(executor(X), X * 3)


def test_each_mode_needs_its_executor():
    model = torch.nn.BatchNorm1d(2)
    first = ipu.inferenceModel(model, small())
    assert_runs_as_cpu(first, X)
    with pytest.warns(IsobatchWarning, match="one executor for each mode"):
        first.eval()
    assert_runs_as_cpu(ipu.inferenceModel(model, small()), X)


def test_options_are_cloned_and_shared_with_the_loader():
    model, options = linear(), small()
    ipu.inferenceModel(model, options)
    with pytest.raises(AttributeError, match=r"options\.clone\(\)"):
        options.deviceIterations(2)
    with pytest.raises(AttributeError, match=r"set by .*deviceIterations"):
        options.device_iterations = 2
    options = options.clone().deviceIterations(2)
    executor, graphs = ipu.inferenceModel(model, options), [Data(x=X + i) for i in range(2)]
    with pytest.raises(ipu.Error, match="Give the loader the same options"):
        executor(next(iter(DataLoader(graphs, 1))).x)
    (step,) = DataLoader(graphs, 1, options=options)
    torch.testing.assert_close(executor(step.x), model(torch.cat([X, X + 1])), **CLOSE)


def test_a_profile_needs_compiling():
    executor = ipu.inferenceModel(linear(), small())
    with pytest.raises(ipu.Error, match=r"call compile\(\*args\) first"):
        executor.profile()
    executor.compile(X)
    assert executor.profile().cycles > 0
    assert_runs_as_cpu(executor, X)


@dataclass
class Holder:
    x: torch.Tensor


@pytest.mark.parametrize("kind", [Data, SimpleNamespace, Holder])
def test_tensors_in_a_graph_or_a_record_are_the_models_state(kind):
    def add(self, x):
        self.held.x = self.held.x + x
        return self.held.x

    model = Model(add, held=kind(x=X * 0))
    executor = ipu.inferenceModel(model)
    executor.compile(X)
    assert type(model.held.x) is torch.Tensor
    assert torch.equal(executor(X), X)
    model.held.x = model.held.x * 5
    assert torch.equal(executor(X), 6 * X)
    assert torch.equal(model.held.x, 6 * X)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda model: model.drop.train(), "'drop' now has training=True"),
        (lambda model: model.rates.append(0.5), r"rates is now \[0.1, 0.5\]"),
        (lambda model: setattr(model, "scale", 2), "scale is now 2, but the program keeps None"),
    ],
)
def test_a_setting_that_the_program_cannot_follow_is_warned_of(change, message):
    parts = {"drop": torch.nn.Dropout(), "rates": [0.1], "scale": None, "last": None}
    model = Model(lambda self, x: self.drop(x), **parts).eval()
    executor = ipu.inferenceModel(model)
    model.last = executor(X)
    executor(X)
    change(model)
    with pytest.warns(IsobatchWarning, match=message):
        executor(X)


def test_a_number_of_slots_is_noticed_in_a_keyword_too():
    def mean_of_kept(x, mask):
        kept = x[mask]
        return torch.add(x.sum(), kept.sum(), alpha=1 / len(kept))

    with pytest.raises(ipu.Error, match="a number of rows that depends on the data"):
        ipu.inferenceModel(Function(mean_of_kept))(X, torch.tensor([True, False, False]))
