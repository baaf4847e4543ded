"""Real processes under torchrun, and Lightning's Trainer."""

import pytest
import torch
import training_runs
from lightning.pytorch.callbacks import ModelCheckpoint
from sampling_support import allow_trimming, web
from support import Stored, allow_sparse_batches, flat, iterations, on_two_ranks, packed, varied
from torch_geometric.data import Batch
from torch_geometric.transforms import AddSelfLoops
from training_runs import GRAPHS, LOSSES, Regressor, fit, fitted, gradients, predict

from isobatch import (
    DataLoader,
    FixedSizeDataLoader,
    FixedSizeNeighborLoader,
    FixedSizeStrategy,
    NeighborLoader,
)

pytestmark = [
    allow_sparse_batches,
    allow_trimming,
    pytest.mark.filterwarnings("ignore::lightning.fabric.utilities.warnings.PossibleUserWarning"),
    pytest.mark.filterwarnings("ignore:Be aware that when using `ckpt_path`"),
]


def check_gradients(steps_by_rank):
    graphs, model = varied(GRAPHS), Regressor()
    steps = list(zip(*steps_by_rank, strict=True))
    assert sorted(flat(members for step in steps for members, _ in step)) == list(range(GRAPHS))
    assert any(len(first) != len(second) for (first, _), (second, _) in steps[:-1])
    assert steps[-1][1][0] == []
    for (first, found), (second, also_found) in steps:
        batch = Batch.from_data_list([graphs[index] for index in first + second])
        everything = torch.ones(len(batch), dtype=torch.bool)
        for name, loss in LOSSES.items():
            expected = gradients(model, loss(model(batch), batch.y, everything))
            torch.testing.assert_close(found[name], expected, rtol=1e-9, atol=1e-9)
            assert torch.equal(found[name], also_found[name])


def check_epochs(steps_by_rank, count=GRAPHS):
    assert len({tuple(epoch for epoch, _ in steps) for steps in steps_by_rank}) == 1
    steps = flat(steps_by_rank)
    epochs = [flat(labels for number, labels in steps if number == epoch) for epoch in (0, 1)]
    assert sorted(epochs[0]) == sorted(epochs[1]) == list(range(count))
    assert epochs[0] != epochs[1]


def test_two_ranks_under_torchrun(tmp_path):
    """One launch serves DDP and Lightning, since it takes longer than they do."""
    on_two_ranks(training_runs.__file__, tmp_path, cwd=tmp_path)
    ranks = [torch.load(tmp_path / f"{rank}.pt") for rank in (0, 1)]
    check_gradients([results.pop("ddp") for results in ranks])
    for name in ("padded", "tight"):
        found = [results.pop(f"predicted {name}") for results in ranks]
        assert sorted(flat(flat(held) for held, _, _ in found)) == list(range(GRAPHS))
        for held, told, restored in found:
            assert (told, restored) == (held, sorted(flat(held)))
    assert len(ranks[0]) == 7
    for name in ranks[0]:
        check_epochs([results[name][0] for results in ranks], GRAPHS - ("unpadded" in name))
        assert [results[name][1] for results in ranks] == [[0, 1]] * 2


def large_graph():
    data = web(GRAPHS)
    data.y = torch.arange(GRAPHS)
    return data


LOADERS = {
    "variable": lambda: DataLoader(Stored(varied(GRAPHS)), 9, shuffle=True),
    "padded": lambda: FixedSizeDataLoader(varied(GRAPHS), 10, shuffle=True),
    "packed": lambda: packed(varied(GRAPHS), 60, 70, 20, shuffle=True, steps_per_epoch=5),
    "seeded": lambda: FixedSizeDataLoader(varied(GRAPHS), 10, shuffle=True, seed=1),
    "unpadded neighbours": lambda: NeighborLoader(large_graph(), [2], batch_size=9, shuffle=True),
    "neighbours": lambda: FixedSizeNeighborLoader(large_graph(), [2], batch_size=9, shuffle=True),
}


@pytest.mark.parametrize("make", LOADERS.values(), ids=LOADERS)
def test_lightning_trains_and_resumes_in_one_process(make, tmp_path):
    def loader(seed):
        torch.manual_seed(0)
        made = make()
        torch.manual_seed(seed)
        return made

    keep_all = {"dirpath": tmp_path, "save_top_k": -1}
    callbacks = [
        ModelCheckpoint(filename="{step}", every_n_train_steps=1, **keep_all),
        ModelCheckpoint(filename="{epoch}", **keep_all),
    ]
    expected = fit(loader(1), callbacks=callbacks)
    check_epochs([expected])
    for done in (2, 5, 8):
        assert fit(loader(2), ckpt_path=tmp_path / f"step={done}.ckpt") == expected[done:]
    # Between epochs Lightning loads no loader's state, so only a seed keeps the order.
    second = fit(loader(2), ckpt_path=tmp_path / "epoch=0.ckpt")
    check_epochs([expected[:5] + second])
    assert (second == expected[5:]) == (make is LOADERS["seeded"])


@pytest.mark.parametrize("strategy", [FixedSizeStrategy.TightPack, FixedSizeStrategy.StreamPack])
def test_lightning_sees_every_graph_and_validates_after_every_epoch(strategy):
    loader = packed(varied(GRAPHS), 14, 16, shuffle=True, strategy=strategy)
    model = fitted(loader, validation=packed(varied(5)), max_epochs=8)
    for epoch in range(8):
        seen = flat(labels for number, labels in model.steps if number == epoch)
        assert sorted(seen) == list(range(GRAPHS))
    assert model.validated == list(range(8))


PREDICTED = {
    **{name: make for name, make in LOADERS.items() if name != "variable"},
    "tight": lambda: packed(varied(GRAPHS), shuffle=True, strategy=FixedSizeStrategy.TightPack),
    "on arrival": lambda: packed(Stored(varied(GRAPHS), AddSelfLoops()), 30, 70),
    "steps": lambda: packed(varied(GRAPHS), options=iterations(3)),
}


@pytest.mark.parametrize("name", PREDICTED)
def test_lightning_maps_predictions_to_their_graphs(name):
    loader = PREDICTED[name]()
    held, told = predict(loader)
    assert told == held
    assert sorted(flat(held)) == list(range(GRAPHS))
    if "neighbours" not in name:
        assert loader.restore_order(flat(held)) == list(range(GRAPHS))


def test_the_order_of_a_loader_that_has_not_run_restores_nothing():
    with pytest.raises(RuntimeError, match="has run no epoch"):
        packed(varied(5)).restore_order([0] * 5)
