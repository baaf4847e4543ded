"""Workers, threads, signals and forks."""

import gc
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from support import (
    Lazy,
    Stored,
    Stream,
    allow_sparse_batches,
    assert_same,
    flat,
    graph,
    hetero,
    members,
    packed,
    varied,
)
from torch.utils.data import get_worker_info
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader as PygLoader

from isobatch import DataLoader, InvalidGraphError, IsobatchWarning, _native

pytestmark = allow_sparse_batches
needs_proc = pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="needs /proc")
LOADERS = {
    "plain": lambda dataset, **arguments: DataLoader(dataset, 2, **arguments),
    "packed": lambda dataset, **arguments: packed(dataset, 9999, 9999, 3, **arguments),
}
every_loader = pytest.mark.parametrize("make", LOADERS.values(), ids=LOADERS)


def stamp(data):
    return data.update({"worker": getattr(get_worker_info(), "id", -1), "noise": torch.rand(1)})


def mark_dataset(worker):
    get_worker_info().dataset._data.y += 100


@pytest.mark.parametrize("persistent", [False, True])
@pytest.mark.usefixtures("forking")
def test_workers_give_what_pygs_give(persistent):
    dataset, results = (
        Lazy(
            [hetero(n, 2) for n in range(1, 12)], lambda d: setattr(d, "noise", torch.rand(1)) or d
        ),
        [],
    )
    for cls in (DataLoader, PygLoader):
        torch.manual_seed(1)
        loader = cls(dataset, 3, True, num_workers=2, persistent_workers=persistent)
        results.append([*loader, *loader])
    assert_same(*results)
    assert_same(
        results[0][0]._inc_dict["u", "buys", "i"], results[1][0]._inc_dict["u", "buys", "i"]
    )


@every_loader
@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_user_code_runs_in_the_workers(make, context):
    loader = make(Stored(varied(8), stamp), num_workers=2, multiprocessing_context=context)
    assert [int(batch.worker[0]) for batch in loader] == [0, 1, 0, 1]


@every_loader
def test_worker_init_fn_runs_and_sees_the_dataset(make):
    loader = make(Stored(varied(4)), num_workers=1, worker_init_fn=mark_dataset)
    assert [int(batch.y[0]) for batch in loader] == [100, 102]


def test_persistent_workers_follow_each_new_plan():
    graphs = varied(40)
    results = []
    for workers in ({}, {"num_workers": 2, "persistent_workers": True}):
        loader = packed(
            Lazy(graphs), sampler=torch.utils.data.DistributedSampler(graphs, 1, 0), **workers
        )
        results.append([loader.sampler.set_epoch(epoch) or members(loader) for epoch in range(3)])
    assert results[0] == results[1]


def test_iterable_datasets_are_shared_among_workers():
    dataset = Stream(varied(30))
    assert_same(*(list(cls(dataset, 4, num_workers=2)) for cls in (DataLoader, PygLoader)))
    assert sorted(flat(members(packed(dataset, num_workers=2)))) == list(range(30))


@every_loader
def test_errors_and_warnings_come_back_from_workers(make):
    graphs = [graph(2, sample_index=0) for _ in range(8)]
    with pytest.warns(IsobatchWarning) as caught:
        list(make(Lazy(graphs), num_workers=2))
    assert len([w for w in caught if "sample_index" in str(w.message)]) == 1
    graphs = varied(8)
    graphs[5].edge_index[0, 0] = 99
    with pytest.raises(InvalidGraphError, match="graph 5: 'edge_index' holds 99"):
        list(make(Lazy(graphs), num_workers=2, shuffle=True))


def test_a_value_that_cannot_leave_its_worker_is_an_error_and_no_hang():
    with pytest.raises(Exception, match=r"pickle|local object"):
        list(DataLoader(Lazy([graph(2, hook=lambda: 1)]), num_workers=1))


def open_descriptors():
    gc.collect()
    return len(os.listdir("/proc/self/fd"))


@needs_proc
@every_loader
@pytest.mark.parametrize("width", [2, 20_000])
def test_kept_batches_hold_no_descriptors(make, width):
    graphs = [
        graph(3, x=torch.randn(3, width).bfloat16(), a=torch.randn(3, width)) for _ in range(40)
    ]
    loader = (
        make(Lazy(graphs), num_workers=2)
        if make is LOADERS["plain"]
        else packed(Lazy(graphs), 7, 8, num_workers=2)
    )
    list(loader)
    before = open_descriptors()
    kept = list(loader)
    assert open_descriptors() <= before + 4
    assert_same(kept[-1][1], graphs[-1])


def threads():
    return set(os.listdir("/proc/self/task"))


def assert_no_new_threads(before):
    for _ in range(200):  # A thread that has been joined can stay listed for a moment.
        if threads() <= before:
            return
        time.sleep(0.01)
    pytest.fail(f"{len(threads() - before)} stray thread(s)")


@needs_proc
@every_loader
def test_no_thread_outlives_its_epoch(make):
    loader, before = make(Stored(varied(200))), threads()
    batches = iter(loader)
    next(batches)
    assert len(threads() - before) == 1
    list(batches)
    assert_no_new_threads(before)
    for _ in loader:
        break
    assert_no_new_threads(before)

    def interrupt():
        for _ in loader:
            # A background job ignores the signal itself.
            signal.default_int_handler(signal.SIGINT, None)

    with pytest.raises(KeyboardInterrupt):
        interrupt()
    assert_no_new_threads(before)


@needs_proc
@every_loader
@pytest.mark.parametrize("source", [Stored, list, Lazy])
def test_an_error_costs_one_batch_and_leaves_no_thread(make, source):
    graphs = varied(100)
    graphs[3].edge_index[0, 0] = 99
    before, batches = threads(), iter(make(source(graphs)))
    next(batches)
    with pytest.raises(InvalidGraphError):
        next(batches)
    assert_no_new_threads(before)
    assert [int(batch.y[0]) for batch in batches] == list(range(4, 100, 2))


@every_loader
def test_an_exception_in_a_transform_reaches_the_caller(make):
    def transform(data):
        return data if data.y != 80 else 1 / 0

    with pytest.raises(ZeroDivisionError):
        list(make(Stored(varied(90), transform)))


def large_graphs():
    return Stored([Data(x=torch.full((1000, 300), float(i))) for i in range(12)])


@pytest.mark.filterwarnings("ignore:.*fork")
@every_loader
def test_a_forked_child_can_finish_an_epoch_and_start_another(make):
    loader = make(large_graphs())
    batches = iter(loader)
    next(batches)

    def firsts(epoch):
        return [int(batch.x[0, 0]) for batch in epoch]

    def child():
        sys.exit(firsts(batches) != [2, 4, 6, 8, 10] or len(firsts(loader)) != 6)

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join()
    assert (process.exitcode, firsts(batches)) == (0, [2, 4, 6, 8, 10])


@every_loader
def test_results_do_not_depend_on_threads(make):
    loader, count = make(large_graphs()), torch.get_num_threads()
    try:
        torch.set_num_threads(1)
        expected = list(loader)
        assert _native.num_threads() == 1
    finally:
        torch.set_num_threads(count)
    with ThreadPoolExecutor(3) as pool:
        for batches in pool.map(list, [loader] * 3):
            assert_same(batches, expected)


def run_python(code, **environment):
    command = [sys.executable, "-c", code]
    return subprocess.run(
        command, env={**os.environ, **environment}, capture_output=True, text=True
    )


def test_the_interpreter_exits_in_the_middle_of_an_epoch():
    result = run_python(
        "import isobatch; from isobatch.datasets import GeneratedMolecules as G;"
        "epoch = iter(isobatch.DataLoader(G(), 8)); batch = next(epoch); print(batch.num_graphs)"
    )
    assert (result.returncode, result.stdout) == (0, "8\n")


def test_the_base_package_does_not_import_torch():
    result = run_python(
        "import sys, isobatch as ib; ib.FixedSizeOptions(4), ib.GraphTable, ib.Field();"
        "print('torch' in sys.modules, ib._native.active_isa())",
        ISOBATCH_ISA="baseline",
    )
    assert result.stdout == "False baseline\n"
    result = run_python("import isobatch; isobatch._native.active_isa()", ISOBATCH_ISA="mmx")
    assert "ISOBATCH_ISA is 'mmx'" in result.stderr
