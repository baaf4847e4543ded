"""Runs the benchmarks and prints their tables as Markdown. Use an otherwise idle machine."""

import argparse
import multiprocessing
import os
import platform
import subprocess
import tempfile
import warnings
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import calibrate
import endurance
import growth
import huge_table
import loading
import numpy as np
import operators
import packing
import sampling
import simulator
import tables
import torch
import torch_geometric
import training
import transforming
import vector_width
from timing import reporting_contention
from torch_geometric.data import InMemoryDataset
from workloads import MOLHIV_GRAPHS, molecules, sizes_of

import isobatch


def run_native(program: Path, stored: InMemoryDataset) -> None:
    with tempfile.TemporaryDirectory() as folder:
        sizes = Path(folder, "sizes.txt")
        np.savetxt(sizes, sizes_of(stored), fmt="%d")
        flags = ["--benchmark_repetitions=5", "--benchmark_display_aggregates_only=true"]
        environment = {**os.environ, "ISOBATCH_SIZES": str(sizes)}
        output = subprocess.run(
            [program, *flags], env=environment, check=True, text=True, stdout=subprocess.PIPE
        ).stdout
    print("\n### C++\n", *(line for line in output.splitlines() if "_median" in line), sep="\n")


class Run(NamedTuple):
    """What the parts are given."""

    stored: InMemoryDataset
    data: Any
    native: Any
    rounds: int
    matching: str

    @property
    def scale(self) -> float:
        """Fewer molecules ask for a quick run."""
        return min(len(self.stored) / MOLHIV_GRAPHS, 1)


PARTS: dict[str, Callable[[Run], None]] = {
    "native": lambda r: run_native(r.native / "isobatch_benchmarks", r.stored),
    "loading": lambda r: loading.run(r.stored, r.rounds),
    "transforms": lambda r: transforming.run(r.stored, r.data, r.rounds, r.matching),
    "tables": lambda r: tables.run(r.stored, r.rounds),
    "huge-table": lambda r: huge_table.run(huge_table.GRAPHS if r.scale == 1 else len(r.stored)),
    "packing": lambda r: packing.run(r.stored, r.data, r.rounds),
    "sampling": lambda r: sampling.run(r.data, len(r.stored), r.rounds, r.matching),
    "operators": lambda r: operators.run(r.stored, r.data, r.rounds, r.matching),
    "periodic": lambda r: import_module("periodic").run(r.scale, r.rounds),
    "training": lambda r: training.run(r.stored, r.rounds, r.matching),
    "training-sizes": lambda r: training.run_sizes(r.stored, r.rounds, r.matching),
    "growth": lambda r: growth.run(r.scale, r.rounds),
    "simulator": lambda r: simulator.run(r.data, r.rounds, r.matching),
    "calibration": lambda r: calibrate.run(r.data / "bow", r.native / "isobatch_device_cycles"),
    "endurance": lambda r: endurance.run(r.stored, r.rounds),
    "vector-width": lambda r: vector_width.run(r.stored, r.data, r.rounds, r.matching),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data",
        type=Path,
        help="a folder with the data that docs/benchmarks.md lists; by default, generated graphs",
    )
    parser.add_argument("--native", type=Path, help="the folder of the C++ benchmark programs")
    parser.add_argument("--only", choices=PARTS, nargs="+")
    parser.add_argument(
        "--matching",
        default="",
        help="only the operators, models, samples and transforms with this in their names",
    )
    parser.add_argument("--graphs", type=int, default=MOLHIV_GRAPHS, help="how many to generate")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    if arguments.data is not None and not (arguments.data / "molhiv.npz").is_file():
        parser.error(f"{arguments.data} is not a folder with molhiv.npz")

    multiprocessing.set_start_method("fork")  # PyG's workers start far more slowly in other ways.
    warnings.simplefilter("ignore", isobatch.IsobatchWarning)
    stored = molecules(arguments.data, arguments.graphs)
    kind = "real" if arguments.data else "generated"
    print(
        f"{len(stored):,} {kind} molecules; {platform.machine()}, {torch.get_num_threads()} threads"
    )
    print(*(f"{m.__name__} {m.__version__}" for m in (isobatch, torch, torch_geometric)), sep=", ")
    run = Run(stored, arguments.data, arguments.native, arguments.rounds, arguments.matching)
    needs = {"native": ["native"], "calibration": ["native", "data"]}
    for name in (name for name in PARTS if name in (arguments.only or PARTS)):
        if missing := [f"--{x}" for x in needs.get(name, []) if getattr(arguments, x) is None]:
            print(f"\nThe part {name!r} is left out: it needs {' and '.join(missing)}.")
        else:
            with reporting_contention():
                PARTS[name](run)


if __name__ == "__main__":
    main()
