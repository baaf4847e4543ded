"""Profiles, and budgets that fit the device."""

from types import SimpleNamespace

import pytest
import simulator
import torch
from hypothesis import given
from hypothesis import strategies as st
from ipu_support import Function, small
from static_support import Model
from torch.nn import Linear

from isobatch import FixedSizeDataLoader, FixedSizeStrategy, ipu, make_static, nn
from isobatch.datasets import GeneratedMolecules
from isobatch.ipu._planning import _largest


def two_layers():
    def call(self, x):
        return self.second(self.first(x).relu()).sum()

    return Model(call, first=Linear(64, 256), second=Linear(256, 1))


def profile_of(executor, *args):
    executor.compile(*args)
    return executor.profile()


def test_a_profile_needs_compiling_but_no_run(tmp_path):
    trainer = ipu.trainingModel(two_layers(), small())
    with pytest.raises(ipu.Error, match="call compile"):
        trainer.profile()
    profile = profile_of(trainer, torch.ones(100, 64))
    assert profile.cycles == sum(profile.cycles_by_op.values())
    assert profile.cycles == sum(profile.cycles_by_module.values())
    assert profile.max_tile_bytes == max(profile.tile_bytes) > 64 * 256 * 4 / 8
    assert profile.max_tile_bytes == sum(size for _, size in profile.fullest_tile_contents)
    # The first product has 2 * 100 * 64 * 256 operations, and a tile does 32 in a cycle.
    assert profile.cycles_by_op["aten.addmm"] > 2 * 100 * 64 * 256 / 32 / 8
    assert next(iter(profile.cycles_by_module)) == "'first' (Linear)"
    backward = {(step.op, step.module) for step in profile.steps if step.is_backward}
    assert {("aten.mm", "'first' (Linear)"), ("aten.mm", "'second' (Linear)")} <= backward
    assert f"{profile.cycles:,}" in str(profile)
    assert "aten.addmm" in profile.summary()
    assert len(profile.plot(tmp_path / "profile.png").axes) == 2
    assert (tmp_path / "profile.png").read_bytes().startswith(b"\x89PNG")


def test_cycles_are_for_one_mini_batch():
    one = profile_of(ipu.inferenceModel(two_layers(), small()), torch.ones(10, 64))
    options = small().deviceIterations(4)
    assert profile_of(ipu.inferenceModel(two_layers(), options), torch.ones(40, 64)) == one
    assert (
        profile_of(ipu.trainingModel(two_layers(), small()), torch.ones(10, 64)).cycles > one.cycles
    )


@pytest.mark.parametrize(
    ("target", "tiles", "size", "clock"),
    [
        ("mk1", 1216, 262144, 1.6e9),
        ("mk2", 1472, 638976, 1.33e9),
        ("bow", 1472, 638976, 1.85e9),
        ("c600", 1472, 638976, 1.5e9),
    ],
)
def test_targets(target, tiles, size, clock):
    executor = ipu.inferenceModel(Function(torch.neg), ipu.Options().useTarget(target))
    profile = profile_of(executor, torch.ones(3))
    assert (profile.target, len(profile.tile_bytes)) == (target, tiles)
    assert (profile.bytes_per_tile, profile.clock_hz) == (size, clock)


def test_a_model_that_does_not_fit():
    executor = ipu.inferenceModel(two_layers(), small(2, bytes_per_tile=20_000))
    text = r"(?s)tile \d needs [\d,]+ bytes, but has 20,000.*32,768 +\d+% +first\.weight"
    with pytest.raises(ipu.OutOfMemoryError, match=text) as caught:
        executor(torch.ones(1, 64))
    assert not caught.value.profile.fits
    assert not executor.isCompiled()


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.lin = Linear(9, 16)

    def forward(self, x, edge_index):
        return nn.gather_reduce(self.lin(x.float()), edge_index).sum()


def forward(model, batch):
    return model(batch.x, batch.edge_index)


@pytest.mark.filterwarnings("ignore::isobatch.IsobatchWarning")
def test_the_plan_is_the_largest_budget_that_fits():
    dataset, model = GeneratedMolecules(400), Net()
    options = small(4, bytes_per_tile=60_000)
    found = ipu.plan(model, dataset, options, forward=forward)
    assert list(found.estimates) == list(FixedSizeStrategy)
    for strategy, estimate in found.estimates.items():
        budget = estimate.fixed_size_options
        loader = FixedSizeDataLoader(dataset, None, True, budget, strategy)
        trainer = ipu.trainingModel(model, options)
        forward(trainer, next(iter(loader)))
        assert trainer.profile() == estimate.profile
        expected = len(dataset) / len(loader) / estimate.profile.seconds
        assert estimate.graphs_per_second == pytest.approx(expected, rel=0.05)
        larger = FixedSizeDataLoader(dataset, budget.num_graphs + 1, fixed_size_strategy=strategy)
        with pytest.raises(ipu.OutOfMemoryError):
            forward(ipu.trainingModel(model, options), next(iter(larger)))
        assert f"{estimate.graphs_per_second:,.0f}" in str(found)
    assert (
        found.best.graphs_per_second
        > 1.5 * found.estimates[FixedSizeStrategy.PadToMax].graphs_per_second
    )


def test_a_plan_stops_at_max_graphs_and_changes_nothing():
    model = make_static(Model(lambda self, b: self.norm(b.x.float()).sum(), norm=nn.BatchNorm(9)))
    dataset, random = GeneratedMolecules(50), torch.get_rng_state()
    found = ipu.plan(model, dataset, small(), max_graphs=12)
    assert [x.fixed_size_options.num_graphs for x in found.estimates.values()] == [13] * 3
    assert model.norm.module.num_batches_tracked == 0
    assert torch.equal(torch.get_rng_state(), random)
    twice = ipu.plan(model, dataset, small().replicationFactor(2), max_graphs=12)
    assert twice.best.graphs_per_second == 2 * found.best.graphs_per_second


@given(st.integers(1, 10**5), st.integers(1, 10**5), st.integers(1, 10**5), st.floats(0.2, 3))
def test_the_search_ends_within_two_percent(limit, most, guess, power):
    tried = []

    def estimate(graphs):
        tried.append(graphs)
        size = 1000 * (graphs / limit) ** power
        profile = SimpleNamespace(fits=graphs <= limit, max_tile_bytes=size, bytes_per_tile=1000)
        return SimpleNamespace(graphs=graphs, profile=profile)

    found = _largest(estimate, min(guess, most), most).graphs
    assert found <= min(limit, most) <= found * 1.02
    assert len(set(tried)) == len(tried) < 40
    assert max(tried) <= most


def test_no_budget_fits():
    with pytest.raises(ipu.OutOfMemoryError, match=r"even for FixedSizeOptions.* tile 0 needs"):
        ipu.plan(Net(), GeneratedMolecules(20), small(1, bytes_per_tile=2000), forward=forward)


def test_bad_plans():
    with pytest.raises(ValueError, match="empty"):
        ipu.plan(Net(), [])
    with pytest.raises(TypeError, match="length"):
        ipu.plan(Net(), iter([]))
    with pytest.raises(ValueError, match="once, not 0 times"):
        ipu.plan(Net(), GeneratedMolecules(5), forward=lambda model, batch: None)


def test_the_benchmark_runs(capsys):
    simulator.run(None, 1, "GIN")
    assert "| GIN |" in capsys.readouterr().out
