"""Each operator and model with AVX-512 in every kernel, against AVX2 in every kernel."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import operators
import torch
import training
from op_cases import Call, Case
from timing import print_table
from torch_geometric.data import InMemoryDataset
from training_models import MODELS

from isobatch import _native


def _run_with(isa: str, call: Call) -> None:
    _native.set_active_isa(isa)
    call()


def gain(call: Call, rounds: int) -> str:
    call()
    calls: dict[str, Call] = {isa: partial(_run_with, isa, call) for isa in ("avx2", "avx512")}
    times = operators.median_times(calls, rounds)
    return f"{times['avx2'] / times['avx512']:.2f}"


def gains(case: Case, rounds: int) -> list[str]:
    with torch.no_grad():
        forward = gain(case.ours, rounds)
    if not case.leaves:
        return [forward, ""]
    return [forward, gain(operators.with_backward(case, case.ours), rounds)]


def models(stored: InMemoryDataset, rounds: int, matching: str) -> Iterator[list[str]]:
    for name in (name for name in MODELS if matching in name):
        contest = training.Contest(stored[:1024], name, 128, 64)
        epochs = (contest.pair(kind)["static"] for kind in (training.evaluation, training.training))
        yield [name, *(gain(epoch, 3 * rounds) for epoch in epochs)]


def run(stored: InMemoryDataset, folder: Path | None, rounds: int, matching: str = "") -> None:
    """Run it last: a process cannot go back to the choice by kernel."""
    if "avx512" not in _native.supported_isas():
        print("\nThe part 'vector-width' is left out: this CPU has no AVX-512.")
        return
    torch.manual_seed(0)
    cases = operators.main_cases(stored, folder) | operators.graph_op_cases(stored, folder)
    rows = ([name, *gains(case(), rounds)] for name, case in cases.items() if matching in name)
    print_table("Times as fast with AVX-512", ["Workload", "Forward", "With backward"], rows)
    header = ["Model", "Evaluation", "Training"]
    print_table("The same for epochs at width 128", header, models(stored, rounds, matching))
