"""A captured step gives what the plain function gives: on the CPU, emulated, and on a GPU."""

import copy
from collections import defaultdict, namedtuple
from functools import partial
from types import SimpleNamespace

import pytest
import torch
from capture_support import (
    NEAR,
    PLACES,
    adam,
    assert_as_plain,
    epoch,
    loss_of,
    network,
    over,
    place_named,
    updating,
)
from op_support import identical, same
from plain_extensions import HAS_HOOKS, plain_extensions
from sampling_support import roomy, shop, web
from static_support import Model, padded_batches, random_graphs
from torch import optim
from torch.nn import functional
from torch_geometric import nn as pyg
from zoo import ZOO, data

import isobatch
from isobatch import FixedSizeDataLoader, FixedSizeOptions, capture_step, make_static, nn

pytestmark = pytest.mark.filterwarnings("ignore:these batches are mostly padding")
OPTIMIZERS = {
    "Adam": adam,
    "fused Adam": partial(optim.Adam, lr=0.01, fused=True),
    "AdamW with a tensor": lambda weights: optim.AdamW(weights, torch.tensor(0.01), foreach=False),
    "SGD": partial(optim.SGD, lr=0.05, momentum=0.9, weight_decay=0.01),
    "RMSprop": partial(optim.RMSprop, lr=0.003, momentum=0.5),
    **{name: getattr(optim, name) for name in ("Adadelta", "Adamax", "ASGD", "NAdam", "RAdam")},
}


@pytest.fixture(params=PLACES)
def place(request):
    with place_named(request.param) as place:
        yield place


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_training_with_a_schedule(place, name):
    batches = epoch()

    def script(run):
        schedule, losses = optim.lr_scheduler.ExponentialLR(run.optimizer, 0.8), []
        for batch in batches:
            losses.append(run.step(batch))
            schedule.step()
        return losses, [x.grad for x in run.model.parameters()]

    run = assert_as_plain(place, script, optimizer=OPTIMIZERS[name])
    assert run.step.num_replays >= 4 * place.replays
    stock = OPTIMIZERS[name](network().parameters()).param_groups[0]
    for key in stock.keys() - {"params", "lr"}:
        assert run.optimizer.param_groups[0][key] == stock[key]
    assert type(run.optimizer.param_groups[0]["lr"]) is type(stock["lr"])


@pytest.mark.parametrize("name", ZOO)
@pytest.mark.parametrize("place", PLACES[1:], indirect=True)
def test_unedited_models(place, name):
    if "dynamic edges" in name and not HAS_HOOKS:
        pytest.skip("this PyG needs torch-cluster to make the layer")
    nodes = 14 if ZOO[name].graphs in (data.clouds, data.meshes) else 7
    graphs = [
        graph.apply(lambda x: x.double() if x.is_floating_point() else x)
        for graph in ZOO[name].graphs(6, nodes)
    ]
    batches = list(
        FixedSizeDataLoader(graphs, fixed_size_options=FixedSizeOptions.from_dataset(graphs, 3))
    )
    make_step = partial(updating, loss=lambda model, batch: model(batch)[:2].square().mean())
    with plain_extensions():
        model = ZOO[name].model(8).double()
        make_static(model).eval()(copy.copy(batches[0]))  # Some layers are lazy.
        sgd = partial(optim.SGD, lr=1e-4)
        assert_as_plain(
            place, over([*batches, *batches, batches[0]]), model.train(), sgd, make_step
        )


def test_results_stay_valid_and_keep_their_structure(place):
    Result = namedtuple("Result", "out more")
    model = make_static(network().to(place.device)).eval()

    @torch.no_grad()
    def predict(batch):
        return Result(model(batch), {"y": batch.y, "names": batch.name, "count": 3})

    graphs = random_graphs(24)
    for number, graph in enumerate(graphs):
        graph.name = f"graph {number}"
    batches, step = padded_batches(graphs, 3), capture_step(predict)
    for batch, result in zip(batches, [step(batch) for batch in batches], strict=True):
        expected = predict(batch.to(place.device))
        same(result.out, expected.out)
        identical(result.more["y"], batch.y)
        assert (result.more["names"], result.more["count"]) == (batch.name, 3)
    assert (step.num_replays > 0) == place.replays


def test_inference_mode(place):
    model = make_static(network().to(place.device)).eval()
    step, batches = capture_step(model), epoch()
    with torch.inference_mode():
        results = [step(batch) for batch in batches]
    with torch.no_grad():
        results += [step(batch) for batch in batches]
        torch.testing.assert_close(results, [model(x.to(place.device)) for x in batches] * 2)
    assert (step.num_replays > 0) == place.replays


def test_dropout_draws_anew(place):
    model = make_static(network(0.5).to(place.device))
    step, batch = capture_step(torch.no_grad()(lambda batch: model(batch))), epoch()[3]
    assert len({tuple(step(batch).flatten().tolist()) for _ in range(10)}) == 10
    assert (step.num_replays > 0) == place.replays


@pytest.mark.parametrize("is_inside", [True, False])
def test_autocast(place, is_inside):
    casting = partial(torch.autocast, place.device, torch.bfloat16)
    batches = [x.apply(lambda x: x.float() if x.is_floating_point() else x) for x in epoch()]

    def loss(model, batch):
        with casting(enabled=is_inside or torch.is_autocast_enabled(place.device)):
            return loss_of(model, batch)

    def script(run):
        return [casting(enabled=not is_inside)(run.step)(batch) for batch in batches]

    sgd, make_step = partial(optim.SGD, lr=0.05), partial(updating, loss=loss)
    assert_as_plain(place, script, network().float(), sgd, make_step, rtol=0.02, atol=0.002)


def test_a_compiled_model(place):
    backend = "inductor" if place.device == "cuda" else "aot_eager"

    def make_step(model, optimizer):
        return updating(torch.compile(model, backend=backend, dynamic=False), optimizer)

    assert_as_plain(place, over(epoch()), make_step=make_step)


def test_the_gradients_may_be_handled_outside(place):
    batches = epoch(12)

    def make_step(model, _):
        return lambda batch: loss_of(model, batch).backward()

    def script(run):
        for batch in batches:
            run.optimizer.zero_grad()
            run.step(batch)
            run.optimizer.step()

    assert_as_plain(place, script, make_step=make_step)


def test_accumulating_gradients(place):
    batches = epoch(16)

    def script(run):
        for number, batch in enumerate(batches):
            run.step(batch)
            if number % 3 == 2:
                run.optimizer.step()
                run.optimizer.zero_grad(set_to_none=False)

    make_step = lambda model, _: lambda batch: loss_of(model, batch).backward()  # noqa: E731
    assert (
        assert_as_plain(place, script, make_step=make_step).step.num_replays >= 10 * place.replays
    )


def test_a_grad_scaler(place):
    def make_step(model, optimizer):
        scaler = torch.amp.GradScaler(place.device, growth_interval=2)

        def train_step(batch):
            optimizer.zero_grad()
            loss = scaler.scale(loss_of(model, batch))
            loss.backward()
            scaler.step(optimizer)
            scaler.update()
            return loss

        return train_step

    batches = [x.apply(lambda x: x.float() if x.is_floating_point() else x) for x in epoch()]
    assert_as_plain(
        place,
        over(batches),
        network().float(),
        OPTIMIZERS["fused Adam"],
        make_step,
        rtol=1e-3,
        atol=1e-4,
    )


def test_what_a_step_stores_stays_valid_and_what_it_reads_there_is_current(place):
    box = SimpleNamespace()

    def add(x):
        box.total, box.seen = box.total + x, {"x": [x]}

    step, kept = capture_step(add, place.device), []
    for start in torch.arange(2.0, device=place.device):
        for value in range(8):
            box.total = start
            step(torch.tensor(float(value)))
            kept.append((box.total, box.seen["x"][0]))
    assert [(int(a), int(b)) for a, b in kept] == [(s + v, v) for s in (0, 1) for v in range(8)]
    assert (step.num_replays > 0) == place.replays


def test_lazy_layers_and_the_objects_of_other_packages(place):
    metrics = pytest.importorskip("torchmetrics")
    layer = pyg.SAGEConv(-1, 3).to(place.device).double()
    mean = metrics.MeanSquaredError().to(place.device)
    step = capture_step(torch.no_grad()(lambda b: layer(b.x, b.edge_index)), place.device)
    for batch in epoch():
        same(step(batch), layer(batch.to(place.device).x, batch.edge_index).detach())
    assert (step.num_replays > 0) == place.replays
    with pytest.raises(isobatch.StaticError, match="_update_count in every call"):
        over(epoch())(SimpleNamespace(step=capture_step(lambda b: mean.update(b.y, b.y * 2))))


def test_clipping_and_a_closure(place):
    def make_step(model, optimizer):
        def train_step(batch):
            def closure():
                optimizer.zero_grad(set_to_none=False)
                loss = loss_of(model, batch)
                loss.backward()
                torch.nn.utils.clip_grad_norm_(model.parameters(), 0.1)
                return loss

            return optimizer.step(closure)

        return train_step

    assert_as_plain(place, over(epoch()), make_step=make_step)


def test_forces(place):
    def loss(model, batch):
        batch.x = batch.x.detach().requires_grad_()
        energy = nn.masked_mean(model(batch), batch.graphs_mask)
        return torch.autograd.grad(energy, batch.x, create_graph=True)[0].square().sum() + energy

    assert_as_plain(place, over(epoch()), make_step=partial(updating, loss=loss))


def _masked_like(batches):
    first = batches[0]
    options = FixedSizeOptions(first.num_nodes, first.num_edges, first.num_graphs)
    loaders = [
        FixedSizeDataLoader(
            random_graphs(3)[:1], fixed_size_options=options, rank=rank, world_size=2
        )
        for rank in range(2)
    ]
    return next(x for loader in loaders for x in loader if not x.graphs_mask.any())


@pytest.mark.parametrize("position", [0, 8])
def test_a_fully_masked_batch_moves_nothing(place, position):
    batches = epoch()
    masked = _masked_like(batches)

    def script(run):
        for number, batch in enumerate(batches):
            if number == position and hasattr(run.step, "num_replays"):
                before = copy.deepcopy(run.model.state_dict())
                assert run.step(masked) == 0
                torch.testing.assert_close(run.model.state_dict(), before, rtol=0, atol=0)
            run.step(batch)

    assert_as_plain(place, script, optimizer=OPTIMIZERS["SGD"])


@pytest.mark.parametrize("is_typed", [False, True])
def test_sampled_batches(place, is_typed):
    graph = shop() if is_typed else web(58)
    if is_typed:
        graph["i"].x = torch.randn(20, 3)
    seeds = {"input_nodes": "u", "batch_size": 4} if is_typed else {"batch_size": 6}
    sizes = {} if is_typed else {"fixed_size_options": roomy(90, 100)}
    batches = list(isobatch.FixedSizeNeighborLoader(graph, [3, 2], **seeds, **sizes))
    model = pyg.GraphSAGE(3, 4, 2)
    model = pyg.to_hetero(model, graph.metadata()) if is_typed else model

    def loss(model, batch):
        fields = (batch.x_dict, batch.edge_index_dict) if is_typed else (batch.x, batch.edge_index)
        out, store = model(*fields, padding=batch), batch["u"] if is_typed else batch
        out = out["u"] if is_typed else out
        return nn.masked_mean(
            out[: store.batch_size].square(), store.nodes_mask[: store.batch_size]
        )

    assert_as_plain(place, over(batches), model, make_step=partial(updating, loss=loss))


CHANGES = {
    "a setting": lambda run, settings: setattr(settings, "weight", 3.0),
    "an item": lambda run, settings: settings.terms.update(shift=1.0),
    "a layer's attribute": lambda run, _: setattr(run.model.norm, "momentum", 0.9),
    "a frozen layer": lambda run, _: run.model.head.requires_grad_(False),
    "new values": lambda run, _: setattr(
        run.model.head.weight, "data", -run.model.head.weight.data
    ),
    "a hook": lambda run, _: run.model.head.register_forward_hook(lambda _, __, out: 2 * out),
    "weight decay": lambda run, _: run.optimizer.param_groups[0].update(weight_decay=0.5),
    "a checkpoint": lambda run, settings: run.optimizer.load_state_dict(settings.checkpoint),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_between_calls_takes_effect(place, change):
    batches, settings = epoch(8), SimpleNamespace()

    def loss(model, batch):
        return settings.weight * loss_of(model, batch) + settings.terms["shift"]

    def script(run):
        settings.weight, settings.terms = 1.0, {"shift": 0.0}
        losses = over(batches[:1])(run)
        settings.checkpoint = copy.deepcopy(run.optimizer.state_dict())
        losses += over(batches)(run)
        CHANGES[change](run, settings)
        return losses + over(batches)(run)

    run = assert_as_plain(place, script, make_step=partial(updating, loss=loss))
    assert run.step.num_replays >= 6 * place.replays


WEIGHT = 1.0


def test_a_global_and_an_argument_that_change(place, monkeypatch):
    step = capture_step(lambda x, shift: WEIGHT * x + shift, place.device)
    for weight, shift in [(1, 0), (2, 0), (2, 5), (1, 0)]:
        monkeypatch.setitem(globals(), "WEIGHT", weight)
        for value in range(7):
            assert step(torch.tensor(value), shift) == weight * value + shift
    assert (step.num_replays > 0) == place.replays


def test_evaluating_between_epochs_keeps_the_graph(place):
    batches = epoch(7)

    def make_step(model, optimizer):
        def train_step(batch):
            model.train()
            model.last = updating(model, optimizer)(batch).detach()

        return train_step

    def script(run):
        losses = []
        for _ in range(3):
            for batch in batches:
                run.step(batch)
                losses.append(run.model.last)
            run.model.eval()
        return losses

    run = assert_as_plain(place, script, make_step=make_step)
    assert run.step.num_replays == (2 + 6 + 6) * place.replays


def test_a_trainer_may_count_beside_its_captured_method(place):
    class Trainer:
        def __init__(self):
            self.total, self.steps = torch.zeros((), device=place.device), 0
            self.step = capture_step(self.add)

        def add(self, x):
            self.total += x.sum()

        def fit(self):
            for self.steps in range(30):
                self.step(torch.full((2,), self.steps))

    trainer = Trainer()
    trainer.fit()
    assert trainer.total == 30 * 29
    assert trainer.step.num_replays >= 25 * place.replays


def test_tensors_of_each_kind_arrive(place):
    def twice(**tensors):
        return {name: torch.cat([x, x]) for name, x in tensors.items()}

    step = capture_step(twice, place.device)
    for _ in range(7):
        x = torch.randn(3, 5)
        given = {"float": x, "again": x, "half": x.half().T, "bool": x[0] > 0, "none": x[:0].long()}
        given["there"] = x[1].to(place.device)
        actual = {name: x.cpu() for name, x in step(**given).items()}
        torch.testing.assert_close(actual, {name: x.cpu() for name, x in twice(**given).items()})


def test_a_step_may_change_its_batch(place):
    def loss(model, batch):
        out = model(batch)
        batch.y -= 1
        batch.x = None
        return nn.masked_loss(functional.mse_loss, out, batch.y, batch.graphs_mask)

    batches = epoch()
    script = lambda run: [run.step(batch.clone()) for batch in batches]  # noqa: E731
    assert_as_plain(place, script, make_step=partial(updating, loss=loss))


def test_the_device_is_the_models():
    model = make_static(Model(lambda self, batch: self.lin(batch.x), lin=torch.nn.Linear(6, 1)))
    model = model.double().to("meta")
    assert capture_step(lambda batch: model(batch))(epoch()[0]).is_meta
    torch.testing.assert_close(
        capture_step(torch.neg, "cpu")(torch.ones(1)), -torch.ones(1), **NEAR
    )


def test_a_defaultdict_stays_one():
    step = capture_step(lambda given: defaultdict(float, total=given["x"].sum()))
    found = step(defaultdict(list, x=torch.ones(2)))
    assert (found["total"], found["other"]) == (2, 0.0)
