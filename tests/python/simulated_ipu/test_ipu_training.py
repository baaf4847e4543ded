"""`trainingModel` makes the updates that the same loop makes on the CPU."""

import copy

import pytest
import torch
from ipu_support import Function, small
from simulator import Classifier, loader_of
from static_support import Model
from support import SOURCES, allow_sparse_batches
from torch.nn import BatchNorm1d, Embedding, Linear, functional
from torch.testing import assert_close
from torch_geometric.data import Data
from torch_geometric.datasets import TUDataset

from isobatch import (
    Field,
    FixedSizeDataLoader,
    FixedSizeNeighborLoader,
    FixedSizeOptions,
    FixedSizeStrategy,
    ipu,
    make_static,
    nn,
)
from isobatch.datasets import GeneratedMolecules


class Regressor(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.lin, self.norm, self.unused = Linear(3, 2, bias=False), BatchNorm1d(2), Linear(1, 1)

    def forward(self, x, y):
        out = self.norm(self.lin(x))
        return out, functional.mse_loss(out, y)


def step_on_cpu(model, optimizer, *args):
    def closure():
        optimizer.zero_grad()
        loss = model(*args)[-1]
        loss.backward()
        return loss

    return optimizer.step(closure)


def assert_same_curve(dataset, epochs):
    model = make_static(Classifier(dataset.num_features))
    reference = copy.deepcopy(model)
    trainer = ipu.trainingModel(model, optimizer=torch.optim.Adam(model.parameters()))
    optimizer = torch.optim.Adam(reference.parameters())
    loader = loader_of(dataset)
    batches = [batch for _ in range(epochs) for batch in loader]
    torch.manual_seed(1)
    ours = torch.stack([trainer(batch)[1] for batch in batches])
    torch.manual_seed(1)
    theirs = torch.stack([step_on_cpu(reference, optimizer, batch) for batch in batches])
    assert_close(ours, theirs, rtol=0.01, atol=0.01)
    assert ours[-6:].mean() < 0.9 * ours[:6].mean()


def test_a_gin_follows_the_cpu_on_generated_molecules():
    assert_same_curve(GeneratedMolecules(128), 5)


def test_a_gin_follows_the_cpu_on_mutag(tu_folder):
    assert_same_curve(TUDataset(tu_folder("MUTAG"), "MUTAG"), 5)


@pytest.mark.parametrize(
    "make",
    [
        None,
        lambda p: ipu.optim.SGD(p, 0.1, momentum=0.9),
        lambda p: ipu.optim.AdamW(p, 0.01),
        lambda p: torch.optim.Adagrad(p),
        lambda p: torch.optim.LBFGS(p, 0.1, max_iter=3),
    ],
)
def test_optimisers_and_schedulers(make):
    model = Regressor()
    reference = copy.deepcopy(model)
    ours = make and make(model.parameters())
    theirs = (make or (lambda p: torch.optim.SGD(p, 0.01)))(reference.parameters())
    schedulers = [torch.optim.lr_scheduler.StepLR(x, 1, 0.5) for x in (ours, theirs) if make]
    trainer = ipu.trainingModel(model, small(), ours)
    for x, y in zip(torch.randn(3, 6, 3), torch.randn(3, 6, 2), strict=True):
        assert_close(trainer(x, y)[1], step_on_cpu(reference, theirs, x, y))
        for scheduler in schedulers:
            scheduler.step()
    assert_close(model.state_dict(), reference.state_dict(), rtol=1e-4, atol=1e-4)
    assert model.unused.weight.grad is None


def test_sparse_embeddings():
    model = Model(
        lambda self, i: [self.table(i).square().sum()], table=Embedding(5, 2, sparse=True)
    )
    reference = copy.deepcopy(model)
    ours, theirs = (torch.optim.SparseAdam(m.parameters(), 0.1) for m in (model, reference))
    trainer = ipu.trainingModel(model, small(), ours)
    for index in torch.tensor([[0, 1, 1], [2, 1, 4]]):
        trainer(index), step_on_cpu(reference, theirs, index)
    assert_close(model.table.weight, reference.table.weight)
    assert model.table.sparse


def test_iterations_accumulation_and_replicas():
    options = small().deviceIterations(2).replicationFactor(2)
    options.Training.gradientAccumulation(3)
    model = Regressor()
    reference = copy.deepcopy(model)
    x, y = torch.randn(2, 3, 2, 4, 3), torch.randn(2, 3, 2, 4, 2)
    out, losses = ipu.trainingModel(model, options)(x.flatten(0, 3), y.flatten(0, 3))

    optimizer = torch.optim.SGD(reference.parameters(), 0.01)
    for iteration in range(2):
        optimizer.zero_grad()
        for turn in range(3):
            # The buffers are those of the first replica.
            other = {name: b.clone() for name, b in reference.named_buffers()}
            last = [
                torch.func.functional_call(
                    reference, buffers, (x[iteration, turn, r], y[iteration, turn, r])
                )
                for r, buffers in enumerate([{}, other])
            ]
            (sum(loss for _, loss in last) / 6).backward()
        optimizer.step()
    assert_close(model.state_dict(), reference.state_dict())
    assert_close(
        (out, losses), (torch.cat([o for o, _ in last]), torch.stack([x for _, x in last]))
    )


@pytest.mark.filterwarnings("ignore::isobatch.IsobatchWarning")
@pytest.mark.parametrize("strategy", FixedSizeStrategy)
def test_a_loaders_steps_train_as_its_mini_batches_do(strategy):
    def call(self, b):
        x = nn.global_mean_pool(self.conv(self.norm(b.x.float()), b.edge_index), b.batch)
        return [nn.masked_loss(functional.mse_loss, x, b.y.float().view(-1, 1), b.graphs_mask)]

    dataset, options = GeneratedMolecules(40), small().deviceIterations(3)
    model = make_static(Model(call, norm=BatchNorm1d(9), conv=nn.GCNConv(9, 1)))
    reference = copy.deepcopy(model)
    steps, singles = (
        FixedSizeDataLoader(dataset, 12, fixed_size_strategy=strategy, options=x)
        for x in (options.outputMode(ipu.OutputMode.All), None)
    )
    assert len(singles) % 3 != 0
    trainer = ipu.trainingModel(model, options, torch.optim.Adam(model.parameters()))
    losses = torch.cat([trainer(step)[0] for step in steps])
    optimizer = torch.optim.Adam(reference.parameters())
    expected = torch.stack([step_on_cpu(reference, optimizer, batch) for batch in singles])
    assert_close(losses[: len(singles)], expected)
    assert_close(model.state_dict(), reference.state_dict())


def test_sampled_neighbourhoods():
    graph = Data(x=torch.randn(30, 3), edge_index=torch.randint(30, (2, 90)))
    model = Model(
        lambda self, b: self.conv(b.x, b.edge_index)[: b.batch_size], conv=nn.SAGEConv(3, 2)
    )
    options = small().deviceIterations(2)
    executor = ipu.inferenceModel(model, options)
    loader = FixedSizeNeighborLoader(graph, [-1], batch_size=7, options=options)
    out = torch.cat([executor(step) for step in loader])
    assert_close(out[:30], model.conv(graph.x, graph.edge_index))


@pytest.mark.parametrize("accumulates", [False, True])
def test_fully_masked_mini_batches_change_nothing(accumulates):
    def call(self, b):
        return [nn.masked_mean(self.norm(b.x).exp(), b.graphs_mask)]

    model = Model(call, norm=BatchNorm1d(2))
    reference, options = copy.deepcopy(model), small()
    (options.Training.gradientAccumulation if accumulates else options.deviceIterations)(2)
    ours, theirs = (torch.optim.SGD(m.parameters(), 0.1, momentum=0.9) for m in (model, reference))
    x, mask = torch.randn(6, 2), torch.arange(6) < 2
    ipu.trainingModel(model, options, ours)(Data(x=x, graphs_mask=mask))
    step_on_cpu(reference, theirs, Data(x=x[:3], graphs_mask=mask[:3]))
    assert_close(model.state_dict(), reference.state_dict())


@pytest.mark.parametrize(
    ("function", "gradient"),
    [
        (lambda w: (w, (2 * w).sum(), w.detach().sum()), 2),
        (lambda w: {"term": (a := w.sum()), "total": 2 * a + w.sum()}, 3),
        (lambda w: (w.sum(), ipu.identity_loss(4 * w, "sum")), 4),
        (lambda w: ipu.identity_loss(w, reduction="mean"), 0.5),
        (lambda w: (ipu.identity_loss(5 * w, "none"), w)[1], 5),
        (lambda w: ipu.identity_loss(ipu.identity_loss(w, "sum") * 6, "none"), 6),
    ],
)
def test_which_value_is_the_loss(function, gradient):
    model = Function(function, torch.ones(2))
    ipu.trainingModel(model, small())()
    assert model.values[0].grad.tolist() == [gradient] * 2


@pytest.mark.parametrize(
    ("function", "error", "text"),
    [
        (lambda w: w * 2, ipu.Error, "no loss"),
        (lambda w: w.detach().sum(), ipu.Error, "no loss"),
        (lambda w: (w.sum(), w.mean()), ipu.Error, r"several losses: output\[0\], output\[1\]"),
        (lambda w: (a := w.sum(), a.sqrt()), ipu.Error, r"from output\[0\] alone"),
        (lambda w: ipu.identity_loss(w, "max"), ValueError, "'sum', 'mean' or 'none'"),
    ],
)
def test_a_missing_or_unclear_loss(function, error, text):
    with pytest.raises(error, match=text):
        ipu.trainingModel(Function(function, torch.ones(2)), small())()


def test_a_tensor_that_was_derived_before_the_call_is_refused():
    model = Model(lambda self, _: self.transposed.sum(), lin=Linear(2, 2))
    model.transposed = model.lin.weight.T
    with pytest.raises(ipu.Error, match="transposed was computed from a parameter"):
        ipu.trainingModel(model, small())(None)


def test_frozen_parameters_and_a_new_optimiser():
    model, args = Regressor(), (torch.randn(4, 3), torch.randn(4, 2))
    model.lin.requires_grad_(False)
    trainer, before = ipu.trainingModel(model, small()), copy.deepcopy(model)
    trainer.setOptimizer(torch.optim.SGD([model.norm.bias], 1))
    trainer(*args)
    assert_close((model.lin.weight, model.norm.weight), (before.lin.weight, before.norm.weight))
    assert_close(model.norm.bias, before.norm.bias - model.norm.bias.grad)
    with pytest.raises(ipu.Error, match="none of the model's parameters"):
        trainer.setOptimizer(torch.optim.SGD(before.parameters(), 1))
    model.lin.requires_grad_(True)
    with pytest.raises(ipu.Error, match=r"lin\.weight now requires a gradient"):
        trainer(*args)


def test_training_and_inference_share_the_weights_and_keep_their_modes():
    model, args = Regressor(), (torch.randn(4, 3), torch.randn(4, 2))
    trainer, predictor = ipu.trainingModel(model, small()), ipu.inferenceModel(model, small())
    trainer.compile(*args)
    model.eval()
    for step in (1, 2):
        with torch.inference_mode():
            assert_close(predictor(*args), model(*args))
        trainer(*args)
        assert model.norm.num_batches_tracked == step


@allow_sparse_batches
@pytest.mark.parametrize("given", ["keyword", "entry", "list", "table"])
def test_separate_tensors_of_a_short_step(given):
    def call(w, x, y, *_):
        return [functional.cross_entropy(x @ w, y)]

    model = Function(call, torch.randn(3, 2))
    reference, options = copy.deepcopy(model), small().deviceIterations(2).replicationFactor(2)
    ours, theirs = (torch.optim.SGD(m.parameters(), 0.1, momentum=0.9) for m in (model, reference))
    trainer, x, mask = (
        ipu.trainingModel(model, options, ours),
        torch.randn(8, 3),
        torch.arange(8) < 2,
    )
    y = torch.where(mask, 1, -100)
    if given == "keyword":
        (losses,) = trainer(x, y, graphs_mask=mask)
    elif given == "entry":
        (losses,) = trainer(x, y, {"graphs_mask": mask})
    else:
        graphs = [Data(x=x[:2], y=y[:2])]
        dataset, fields = SOURCES[given](graphs), {"y": Field(level="node", fill=-100)}
        budget = FixedSizeOptions(3, 0)
        (step,) = FixedSizeDataLoader(dataset, None, False, budget, fields=fields, options=options)
        (losses,) = trainer(step.x.clone(), step.y)
    assert_close(losses, step_on_cpu(reference, theirs, x[:2], y[:2]).expand(2))
    assert_close(model.state_dict(), reference.state_dict())


def test_a_model_that_has_diverged_returns_its_nan():
    model = Function(lambda w, x: (w * x).sum(), torch.tensor(torch.nan))
    assert ipu.trainingModel(model, small().deviceIterations(2))(torch.ones(2)).isnan()


def test_a_parameter_may_be_returned_beside_the_loss():
    model = Model(lambda m, x: ((x / m.t).sum(), m.t))
    model.t = torch.nn.Parameter(torch.tensor(2.0))
    ipu.trainingModel(model, small(), torch.optim.SGD(model.parameters(), 1.0))(torch.ones(4))
    assert model.t.item() == 3.0


def test_replicas_start_a_turn_from_the_same_state():
    model = Model(lambda m, x: x + m.count.add_(1))
    model.register_buffer("count", torch.zeros(1))
    options = small().replicationFactor(2).deviceIterations(2)
    assert ipu.inferenceModel(model, options)(torch.zeros(4)).tolist() == [1, 1, 2, 2]
    assert model.count.item() == 2
