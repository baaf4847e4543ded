"""Whatever stops a write leaves the old table or the new one."""

import errno
import itertools
import os
import resource
import shutil
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
from table_support import contents, edit_manifest

from isobatch import GraphTable
from isobatch._cli.main import main

FILE_EVENTS = {"open", "os.rename", "os.remove", "os.mkdir", "os.rmdir", "os.truncate"}


def graphs(label, nodes=2):
    return [{"x": np.full((nodes, 1), label), "edge_index": np.zeros((2, 1), int)}] * 3


def label_of(path):
    """That of a whole table, or None."""
    if not (path / "manifest.json").exists():
        return None
    assert main(["verify", str(path)]) == 0
    return int(GraphTable.open(path).arrays(2)["x"][0, 0])


def in_a_child(work):
    """The exit code, which is what `work` returns, or minus the signal."""
    if (child := os.fork()) == 0:
        code = 99
        try:
            code = work()
        finally:
            os._exit(code)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def write_with_fault(path, step, fault):
    """Calls `fault` before the given operation on a file. Returns 0 if there are fewer."""
    steps = itertools.count()
    struck = False

    def hook(event, _):
        nonlocal struck
        if event in FILE_EVENTS and next(steps) == step:
            struck = True
            fault()

    sys.addaudithook(hook)
    try:
        GraphTable.write(path, graphs(2))
    except OSError as error:
        return error.errno
    return 1 if struck else 0


def kill():
    os.kill(os.getpid(), signal.SIGKILL)


def fill_the_disk():
    raise OSError(errno.ENOSPC, "No space left on device")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "table"


@pytest.fixture
def path_in_memory():
    """For thousands of renames, before each of which ext4 would flush the file."""
    with TemporaryDirectory(dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else None) as folder:
        yield Path(folder, "table")


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize(
    ("start", "fault"),
    [("nothing", kill), ("an empty folder", kill), ("a table", kill), ("a table", fill_the_disk)],
)
def test_a_fault_at_every_step(start, fault, path_in_memory, monkeypatch):
    path = path_in_memory
    monkeypatch.setattr(os, "fsync", lambda _: None)  # Only a power cut could tell.
    old = 1 if start == "a table" else None
    GraphTable.write(path, graphs(3))
    clean, labels = contents(path.parent), []
    for step in itertools.count():
        shutil.rmtree(path)
        if start != "nothing":
            path.mkdir()
        if old:
            GraphTable.write(path, graphs(old, nodes=5))
        code = in_a_child(lambda: write_with_fault(path, step, fault))  # noqa: B023
        labels.append(label_of(path))
        if code == 0:
            break
        assert code in ((-signal.SIGKILL,) if fault is kill else (errno.ENOSPC, 1))
        assert path.exists() == (start != "nothing" or labels[-1] == 2)
        GraphTable.write(path, graphs(3))
        leftovers = contents(path.parent).keys() - clean.keys()
        # A kill just after a new folder's rename can leave an empty lock beside it.
        assert all(
            name.name == "lock" or ".isobatch-incomplete-" in name.name for name in leftovers
        )
        assert not leftovers or (start == "nothing" and labels[-1] == 2)
    assert [label for label, _ in itertools.groupby(labels)] == [old, 2]
    assert len(labels) > 30


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("limit", [0, 100, 520, 1000, 2000])
def test_a_file_that_cannot_grow(limit, path):
    def write():
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
        return write_with_fault(path, -1, None)

    GraphTable.write(path, graphs(1))
    before = contents(path.parent)
    code = in_a_child(write)
    assert (code, contents(path.parent) == before) == (
        (errno.EFBIG, True) if limit < 2000 else (0, False)
    )


def test_all_files_are_synced_before_the_rename_that_decides(path, monkeypatch):
    GraphTable.write(path, graphs(1))
    synced, unsynced, replace = set(), [], os.replace

    def check(source, target):
        if target == path / "manifest.json":
            files = [source, path, *path.glob("*.npy")]
            unsynced.append({file for file in files if file.stat().st_ino not in synced})
        replace(source, target)

    old = set(path.glob("x.*"))
    monkeypatch.setattr(os, "fsync", lambda file: synced.add(os.fstat(file).st_ino))
    monkeypatch.setattr(os, "replace", check)
    GraphTable.write(path, graphs(2))
    assert unsynced == [old]


def test_an_interrupt_keeps_the_old_table(path):
    def interrupted():
        yield from graphs(2) * 10
        raise KeyboardInterrupt

    GraphTable.write(path, graphs(1))
    before = contents(path.parent)
    with pytest.raises(KeyboardInterrupt):
        GraphTable.write(path, interrupted())
    assert contents(path.parent) == before


@pytest.mark.parametrize(
    "files",
    [
        {"table": "a file"},
        {"table/thesis.tex": "text"},
        {"table/manifest.json": '{"name": "a web app", "version": 1}'},
        {"table/manifest.json": "[" * 100_000},
        {"table/manifest.json": '{"format": "isobatch.table", "version": 2}'},
        {"table/x.0123456789abcdef.npy": ""},
        {"table/.isobatch-incomplete/lock": "", "table/thesis.tex": "text"},
    ],
)
def test_it_replaces_nothing_but_a_table(files, path):
    for name, text in files.items():
        (path.parent / name).parent.mkdir(parents=True, exist_ok=True)
        (path.parent / name).write_text(text)
    before = contents(path.parent)
    with pytest.raises(FileExistsError, match="left alone"):
        GraphTable.write(path, graphs(1))
    assert contents(path.parent) == before


def test_it_spares_a_folder_that_appears_meanwhile(path):
    def slowly():
        yield from graphs(1)
        path.mkdir()
        (path / "thesis.tex").touch()

    with pytest.raises(OSError, match=r"not empty|exists"):
        GraphTable.write(path, slowly())
    assert [str(name) for name in sorted(contents(path.parent))] == ["table", "table/thesis.tex"]


def test_it_keeps_other_files_whatever_the_manifest_names(path, tmp_path):
    GraphTable.write(path, graphs(1))
    kept = [path / "README.md", path / "split.npy", tmp_path / "x.0123456789abcdef.npy"]
    for file in kept:
        file.touch()
    edit_manifest(path, ["files"], {os.path.relpath(file, path): "" for file in kept})
    (tmp_path / "link").symlink_to(path)
    GraphTable.write(tmp_path / "link", graphs(2))
    assert label_of(path) == 2
    assert all(file.exists() for file in kept)


@pytest.mark.parametrize("exists", [False, True])
def test_a_second_writer_is_refused(exists, path):
    def with_a_rival():
        yield from graphs(2)
        with pytest.raises(BlockingIOError, match="another write"):
            GraphTable.write(path, graphs(3))

    if exists:
        GraphTable.write(path, graphs(1))
    GraphTable.write(path, with_a_rival())
    assert label_of(path) == 2


def test_a_reader_never_sees_a_mixture(path, monkeypatch):
    def read():
        seen = set()
        while not done.is_set():
            seen.add(tuple(GraphTable.open(path).arrays(0)["x"].ravel().tolist()))
        return seen

    monkeypatch.setattr(os, "fsync", lambda _: None)
    GraphTable.write(path, graphs(1, nodes=1))
    done = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit(read)
        try:
            for label in range(2, 40):
                GraphTable.write(path, graphs(label, nodes=label))
        finally:
            done.set()
    assert reading.result() <= {(label,) * label for label in range(1, 40)}
    assert len(reading.result()) > 1
