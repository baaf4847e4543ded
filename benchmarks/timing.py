"""Times contenders in turn, so that a machine's drift falls on all alike."""

import os
import statistics
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def drain(loader: Iterable[Any]) -> None:
    for _ in loader:
        pass


def idle_epoch(loader: Iterable[Any]) -> float:
    """Times an epoch once the machine is idle: OpenMP's threads spin for up to 0.2 s after use."""
    time.sleep(0.25)
    return seconds(partial(drain, loader))


def medians(measures: Mapping[Any, Callable[[], float]], rounds: int) -> dict[Any, float]:
    """Each measure returns seconds. The first round is a warm-up."""
    samples = [[measure() for measure in measures.values()] for _ in range(rounds + 1)][1:]
    columns = zip(*samples, strict=True)
    return dict(zip(measures, map(statistics.median, columns), strict=True))


def fastest(loaders: Mapping[Any, Iterable[Any]]) -> Any:
    """A trial of its own, since after a fork this process must copy each page that it writes."""
    trial = medians({key: partial(seconds, partial(drain, x)) for key, x in loaders.items()}, 1)
    return min(trial, key=trial.__getitem__)


def versus(peer: float, ours: float) -> str:
    return f"{ours * 1e3:,.1f} ms, **{peer / ours:,.1f}x**"


def _stolen_seconds() -> float:
    """What a virtual machine's host has given to others, summed over the cores. Linux only."""
    stat = Path("/proc/stat")
    return int(stat.read_text().split()[8]) / os.sysconf("SC_CLK_TCK") if stat.exists() else 0.0


@contextmanager
def reporting_contention() -> Iterator[None]:
    start, stolen = time.perf_counter(), _stolen_seconds()
    yield
    share = (_stolen_seconds() - stolen) / ((time.perf_counter() - start) * (os.cpu_count() or 1))
    if share > 0.02:
        print(f"\nThe machine was not idle: its host took {share:.0%} of the cores.", flush=True)


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """As Markdown, a row at a time."""
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
