"""A trainer that is killed leaves no worker, and an iterator that is interrupted loses no graph."""

import multiprocessing
import os
import signal
import threading
import time
from pathlib import Path

import pytest
import torch
from sampling_support import roomy, web
from support import Lazy, Stored, Stream, allow_sparse_batches, flat, members, packed, varied
from torch.utils.data import get_worker_info
from torch_geometric.data import Data

from isobatch import ArrayLoader, DataLoader, FixedSizeNeighborLoader, StreamPackingSampler
from isobatch._collation.arrays import ArrayCollator

pytestmark = [allow_sparse_batches, pytest.mark.filterwarnings("ignore:.*fork")]


def hang_in_a_worker(data):
    if get_worker_info() is not None and data.y[0] > 3:
        threading.Event().wait()
    return data


def bulky():
    """Two of these overfill a pipe."""
    return [Data(x=torch.ones(2, 6000), y=torch.tensor([i]), text="x" * 50_000) for i in range(40)]


def mid_epoch(loader):
    batches = iter(loader)
    next(batches)
    return batches


MOMENTS = {
    "before the first batch": lambda **workers: iter(DataLoader(Lazy(bulky()), 2, **workers)),
    "with a full pipe": lambda **workers: mid_epoch(packed(Lazy(bulky()), 5, **workers)),
    "in a stream": lambda **workers: mid_epoch(DataLoader(Stream(bulky()), 2, **workers)),
    "without batching": lambda **workers: mid_epoch(
        DataLoader([[graph] for graph in bulky()], None, **workers)
    ),
    "in a transform": lambda **workers: mid_epoch(
        DataLoader(Lazy(bulky(), hang_in_a_worker), 2, **workers)
    ),
    "in a sample": lambda **workers: iter(
        FixedSizeNeighborLoader(
            web(), [2], fixed_size_options=roomy(), transform=hang_in_a_worker, **workers
        )
    ),
    "between epochs": lambda **workers: [
        *(loader := DataLoader(Lazy(bulky()), 9, persistent_workers=True, **workers)),
        loader,
    ],
}


def train_until_killed(moment, context, pipe):
    torch.set_num_threads(1)  # OpenMP's threads do not survive a fork.
    _running = MOMENTS[moment](num_workers=2, multiprocessing_context=context)
    workers = [child.pid for child in multiprocessing.active_children()]
    # This inherits the pipes by which the workers know that the trainer lives.
    bystander = multiprocessing.get_context("fork").Process(target=threading.Event().wait)
    if context == "fork":
        bystander.start()
    pipe.send((workers, bystander.pid))
    threading.Event().wait()


def is_running(process_id):
    try:
        return Path(f"/proc/{process_id}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


@pytest.mark.skipif(not Path("/proc/self/stat").exists(), reason="needs /proc")
@pytest.mark.parametrize(
    ("moment", "context", "signal_number"),
    [
        *((moment, "fork", signal.SIGKILL) for moment in MOMENTS),
        ("with a full pipe", "fork", signal.SIGTERM),
        ("with a full pipe", "fork", signal.SIGUSR1),
        ("in a transform", "spawn", signal.SIGTERM),
        ("in a transform", "forkserver", signal.SIGKILL),
    ],
)
def test_no_worker_outlives_a_killed_trainer(moment, context, signal_number):
    ours, theirs = multiprocessing.Pipe()
    # A forked process cannot use a fork server that this one has started.
    start = multiprocessing.get_context("spawn" if context == "forkserver" else "fork").Process
    trainer = start(target=train_until_killed, args=(moment, context, theirs))
    trainer.start()
    theirs.close()
    workers, bystander = ours.recv()
    try:
        assert len(workers) == 2
        os.kill(trainer.pid, signal_number)
        for _ in range(1200):
            if not any(map(is_running, workers)):
                break
            time.sleep(0.05)
        assert not any(map(is_running, workers))
    finally:
        for process_id in filter(is_running, [*workers, bystander, trainer.pid]):
            os.kill(process_id, signal.SIGKILL)
        trainer.join()


class InterruptOnce:
    def __init__(self):
        self.is_armed = False

    def __call__(self, value):
        if self.is_armed:
            self.is_armed = False
            raise KeyboardInterrupt
        return value


@pytest.mark.parametrize("name", ["variable", "packed", "stream", "neighbours", "arrays"])
def test_an_interrupted_iterator_refuses_to_go_on_and_its_state_does(name, monkeypatch):
    interrupt, graphs = InterruptOnce(), varied(30)
    build = ArrayCollator.build
    monkeypatch.setattr(ArrayCollator, "build", lambda *given: interrupt(build(*given)))
    loader = {
        "variable": lambda: DataLoader(Lazy(graphs, interrupt), 4, True),
        "packed": lambda: packed(Lazy(graphs, interrupt), shuffle=True),
        "stream": lambda: packed(Stream(Lazy(graphs, interrupt)), 9),
        "neighbours": lambda: FixedSizeNeighborLoader(
            web(30), [], batch_size=5, transform=interrupt
        ),
        "arrays": lambda: ArrayLoader(graphs, 4, True),
    }[name]()

    def labels(batch):
        mask = "seed_mask" if name == "neighbours" else "graphs_mask"
        return [y % 100 for y in batch["y"][: len(batch[mask])][batch[mask]].tolist()]

    labels = (lambda batch: batch.y.tolist()) if name == "variable" else labels
    batches = iter(loader)
    seen = [labels(next(batches))]
    interrupt.is_armed = True
    with pytest.raises(KeyboardInterrupt):
        seen.extend(map(labels, batches))
    with pytest.raises(RuntimeError, match=r"interrupted.*load_state_dict"):
        next(batches)
    loader.load_state_dict(loader.state_dict())
    assert sorted(flat([*seen, *map(labels, loader)])) == list(range(30))


def test_an_interrupted_packing_sampler_refuses_to_go_on():
    interrupt = InterruptOnce()
    interrupt.is_armed = True
    batches = iter(StreamPackingSampler(varied(9), 2, base_sampler=map(interrupt, range(9))))
    with pytest.raises(KeyboardInterrupt):
        next(batches)
    with pytest.raises(RuntimeError, match="interrupted"):
        next(batches)


@pytest.mark.parametrize("shuffle", [False, True])
def test_two_threads_on_one_iterator_get_an_error_and_lose_nothing(shuffle):
    errors, iterators = [], []

    def ask_from_another_thread(data):
        def ask():
            with pytest.raises(RuntimeError, match="two threads") as caught:
                next(iterators[0])
            errors.append(caught.value)

        if iterators:
            thread = threading.Thread(target=ask)
            thread.start()
            thread.join()
        return data

    iterators.append(iter(packed(Stored(varied(12), ask_from_another_thread), shuffle=shuffle)))
    assert sorted(flat(members(iterators[0]))) == list(range(12))
    assert len(errors) == 12
