"""Real processes under torchrun, and Lightning's Trainer."""

import pytest
import torch
import training_runs
from lightning.pytorch.callbacks import ModelCheckpoint
from sampling_support import allow_trimming, web
from support import Stored, allow_sparse_batches, flat, on_two_ranks, packed, varied
from torch_geometric.data import Batch
from training_runs import GRAPHS, LOSSES, Regressor, fit, gradients

from isobatch import DataLoader, FixedSizeDataLoader, FixedSizeNeighborLoader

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


def check_epochs(steps_by_rank):
    assert len({tuple(epoch for epoch, _ in steps) for steps in steps_by_rank}) == 1
    steps = flat(steps_by_rank)
    epochs = [flat(labels for number, labels in steps if number == epoch) for epoch in (0, 1)]
    assert sorted(epochs[0]) == sorted(epochs[1]) == list(range(GRAPHS))
    assert epochs[0] != epochs[1]


def test_two_ranks_under_torchrun(tmp_path):
    """One launch serves DDP and Lightning, since it takes longer than they do."""
    on_two_ranks(training_runs.__file__, tmp_path, cwd=tmp_path)
    ranks = [torch.load(tmp_path / f"{rank}.pt") for rank in (0, 1)]
    check_gradients([results.pop("ddp") for results in ranks])
    assert len(ranks[0]) == 5
    for name in ranks[0]:
        check_epochs([results[name] for results in ranks])


def large_graph():
    data = web(GRAPHS)
    data.y = torch.arange(GRAPHS)
    return data


LOADERS = {
    "variable": lambda: DataLoader(Stored(varied(GRAPHS)), 9, shuffle=True),
    "padded": lambda: FixedSizeDataLoader(varied(GRAPHS), 10, shuffle=True),
    "packed": lambda: packed(varied(GRAPHS), 60, 70, 20, shuffle=True, steps_per_epoch=5),
    "seeded": lambda: FixedSizeDataLoader(varied(GRAPHS), 10, shuffle=True, seed=1),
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
