"""What a replay would freeze or break is an error, on the CPU as on a GPU."""

import itertools
import random
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from capture_support import PLACES, adam, epoch, loss_of, network, place_named, updating
from emulated_cuda import HOST_VALUES
from static_support import padded_batches, random_graphs
from torch import distributed, optim
from torch_geometric import nn as pyg

import isobatch
from isobatch import IsobatchWarning, StaticError, capture_step, make_static


@pytest.fixture(params=PLACES)
def place(request):
    with place_named(request.param) as place:
        yield place


def error_of(step, batches, most_calls):
    calls = []

    def train():
        for batch in batches:
            calls.append(batch)
            step(batch)

    with pytest.raises(StaticError) as caught:
        train()
    assert len(calls) <= most_calls
    assert step.num_replays == 0
    return str(caught.value)


def line_of(function, offset=0):
    return f"{__file__}:{function.__code__.co_firstlineno + offset}: "


READ, SHAPE, UPLOAD = "reads a tensor on the host", "shape depends on values", "values on the host"
FAULTS = {
    "item": (lambda batch: batch.x.sum().item(), READ, 1),
    "branch": (lambda batch: batch.x if batch.x.sum() > 0 else -batch.x, READ, 1),
    "list": (lambda batch: batch.y.tolist(), READ, 1),
    "cpu": (lambda batch: batch.y.cpu(), READ, 1),
    "print": (lambda batch: print(batch.y), READ, 1),
    "format": (lambda batch: f"{batch.y.sum():.2f}", READ, 1),
    "a stock pool": (lambda batch: pyg.global_add_pool(batch.x, batch.batch), READ, 1),
    "mask": (lambda batch: batch.y[batch.graphs_mask], SHAPE, 1),
    "unique": (lambda batch: batch.batch.unique(), SHAPE, 1),
    "indices": (lambda batch: batch.x[:, [0, 2]], UPLOAD, 2),
    "number": (lambda batch: batch.x.clone().__setitem__((batch.batch,) * 2, 0), UPLOAD, 2),
    "constant": (lambda batch: batch.x * batch.x.new_tensor(2.0), UPLOAD, 2),
}


@pytest.mark.parametrize("name", FAULTS)
def test_the_line_is_named(place, name):
    function, problem, calls = FAULTS[name]
    text = error_of(capture_step(function, place.device), epoch(), calls)
    assert text.startswith(line_of(function))
    assert problem in text


def test_a_read_in_a_compiled_function_or_one_that_is_caught(place):
    def careful(batch):
        try:
            return float(batch.y.sum())
        except ValueError:
            return None

    step = capture_step(torch.compile(careful, backend="eager"), place.device)
    assert error_of(step, epoch(), 1).startswith(line_of(careful, 2))


def test_another_shape(place):
    graphs, step = random_graphs(), capture_step(lambda batch: batch.x + 1, place.device)
    text = error_of(step, isobatch.DataLoader(graphs, 2), 2)
    assert text.startswith("batch.x is [")
    assert "but was [3, 6] of torch.float64 in the first call" in text
    assert "FixedSizeDataLoader" in text


def test_tensors_that_are_no_longer_shared(place):
    step, x = capture_step(torch.add, place.device), torch.ones(2)
    step(x, x)
    with pytest.raises(StaticError, match=r"args\[1\] are ordered, or shared, differently"):
        step(x, x + 1)


@pytest.mark.parametrize("calls", [1, 8])
def test_a_switch_of_mode_is_refused_before_the_update(place, calls):
    model, batches = make_static(network().to(place.device)), epoch()
    step = capture_step(updating(model, adam(model.parameters())))
    for batch in batches[:calls]:
        step(batch)
    model.norm.eval()
    before = model.head.weight.clone()
    with pytest.raises(StaticError, match=r"BatchNorm1d after eval\(\), .* Call train\(\) before"):
        step(batches[0])
    assert torch.equal(model.head.weight, before)
    model.train()
    step(batches[0])
    assert not torch.equal(model.head.weight, before)


def test_an_optimiser_that_is_not_capturable(place):
    model = make_static(network().to(place.device))
    lbfgs = optim.LBFGS(model.parameters())

    def train_step(batch):
        return lbfgs.step(lambda: updating(model, SimpleNamespace(zero_grad=int, step=int))(batch))

    text = error_of(capture_step(train_step), epoch(), 1)
    assert text.startswith(f"{line_of(train_step, 1)}the optimiser LBFGS is not capturable")
    step = capture_step(updating(model, optim.Adagrad(model.parameters())))
    assert "Adagrad is not capturable" in error_of(step, epoch(), 1)


def test_a_schedule_of_the_momentum(place):
    model = make_static(network().to(place.device))

    def train(**options):
        optimizer = adam(model.parameters())
        schedule = optim.lr_scheduler.OneCycleLR(optimizer, 0.01, 20, **options)
        step = capture_step(updating(model, optimizer))
        for batch in epoch():
            step(batch)
            schedule.step()

    with pytest.raises(StaticError, match=r"Adam's 'betas' changes .* cycle_momentum=False"):
        train()
    train(cycle_momentum=False)


def test_a_scheduler_inside_the_step(place):
    model = make_static(network().to(place.device))
    optimizer = adam(model.parameters())
    schedule = optim.lr_scheduler.StepLR(optimizer, 100)

    def train_step(batch):
        updating(model, optimizer)(batch)
        schedule.step()

    text = error_of(capture_step(train_step), epoch(), 4)
    assert text.startswith("the step changes schedule.")
    assert "Step schedulers, count and log outside it" in text


def test_python_that_a_replay_would_skip(place):
    losses, total, numbers, calls = [], 0, itertools.count(), 0
    hidden = iter(range(9)).__next__
    either = itertools.cycle([torch.sin, torch.cos]).__next__
    generator, turns = np.random.default_rng(0), iter(range(99))
    own = torch.Generator(place.device)

    def add(batch):
        nonlocal total
        total = total + batch.y

    def count(batch):
        nonlocal calls
        calls += 1

    for function, text in [
        (lambda batch: losses.append(batch.y), "changes losses in every call"),
        (count, "changes calls in every call"),
        (add, "takes another tensor in every call"),
        (lambda batch: batch.y * hidden(), "takes 3 in one call and 2 in another"),
        (lambda batch: either()(batch.y), "runs other operators from call to call"),
        (lambda batch: batch.y * (next(numbers) > 8), "changes numbers in every call"),
        (lambda batch: batch.y * (next(turns) > 8), "changes turns in every call"),
        (lambda batch: (torch.manual_seed(1), batch.y.bernoulli(0.5))[1], "one that it has set"),
        (lambda batch: batch.y.normal_(generator=own), "a generator of its own"),
        (lambda batch: batch.y * (random.random() < 1e-9), "draws from random,"),
        (lambda batch: batch.y * (np.random.rand() < 1e-9), "draws from numpy.random,"),
        (lambda batch: batch.y * bool(generator.random() < 1e-9), "changes generator in every"),
    ]:
        assert text in error_of(capture_step(function, place.device), epoch(), 4)


def test_python_values_of_a_batch(place):
    graphs = random_graphs(12)
    for number, graph in enumerate(graphs):
        graph.name = "x" * number
    batches = padded_batches(graphs, 3)
    step = capture_step(lambda batch: batch.y * len(batch.name[0]), place.device)
    assert error_of(step, batches, 2).startswith("the step uses batch.name, a Python value")
    for function in (isobatch.unpad, lambda batch: batch.to_data_list()):
        assert "Call unpad and" in error_of(capture_step(function, place.device), batches, 1)


def test_something_that_keeps_changing_is_right_and_slow(place):
    step = capture_step(lambda x: x * (number > 30), place.device)
    results = []
    with pytest.warns(IsobatchWarning, match="number keeps changing between calls") as caught:  # noqa: PT031
        for number in range(33):  # noqa: B007
            results.append(int(step(torch.ones(()))))
    assert (len(caught), results) == (1, [0] * 31 + [1, 1])


def test_arguments_and_results_that_a_copy_would_lose(place):
    def refuses(text, function, *arguments):
        with pytest.raises(StaticError, match=text):
            capture_step(function, place.device)(*arguments)

    x = torch.ones(2)
    refuses(r"changes args\[0\] in place", torch.Tensor.add_, x.clone(), x)
    refuses("batch records gradients", torch.neg, x.clone().requires_grad_())
    refuses("batch is sparse", torch.neg, x.to_sparse())
    refuses("result is a SimpleNamespace", lambda x: SimpleNamespace(x=x), x)
    model = make_static(network().to(place.device))
    loss = capture_step(lambda batch: loss_of(model, batch))(epoch()[0])
    with pytest.raises(StaticError, match=r"Call backward\(\) inside the step"):
        (loss + model.head.weight.sum()).backward()


def test_tensors_on_the_host_beside_another_device():
    scale = torch.tensor(2.0)
    for function, text in [
        (lambda batch: batch.x * scale, "uses a tensor on the host"),
        (lambda batch: batch.x + torch.randn(6).to("meta"), "uses a tensor on the host"),
        (lambda batch: batch.x.to("cpu"), "reads a tensor on the host"),
    ]:
        assert text in error_of(capture_step(function, "meta"), epoch(), 2)
    step = capture_step(lambda batch: batch.x * torch.tensor(2.0), "meta")
    assert all(step(batch).is_meta for batch in epoch())


def test_what_only_the_capture_finds_is_named_too():
    def train_step(batch):
        return batch.x.sum().item() if torch._C._len_torch_function_stack() == 0 else None

    with place_named("emulated"):
        text = error_of(capture_step(train_step), epoch(), 6)
    assert HOST_VALUES in text


def test_distributed_runs(tmp_path):
    distributed.init_process_group("gloo", f"file://{tmp_path}/ranks", world_size=1, rank=0)
    try:
        model = torch.nn.parallel.DistributedDataParallel(make_static(network()))
        step = capture_step(updating(model, adam(model.parameters())))
        assert "runs DistributedDataParallel" in error_of(step, epoch(), 1)

        weight = torch.nn.Parameter(torch.zeros(1))
        optimizer, masked = optim.SGD([weight], 1.0), epoch()[0]
        masked._num_real_graphs = 0

        def train_step(batch):
            weight.grad = torch.ones(1)
            distributed.all_reduce(weight.grad)
            optimizer.step()

        capture_step(train_step)(masked)
        assert weight == -1  # The other ranks step, so this one must.
    finally:
        distributed.destroy_process_group()


def test_bad_arguments():
    with pytest.raises(TypeError, match="takes a function, not a int"):
        capture_step(3)
    if not torch.cuda.is_available():
        with pytest.raises(ValueError, match="PyTorch sees no GPU"):
            capture_step(torch.neg, "cuda")
