"""Runs the benchmarks and prints their tables as Markdown. Use an otherwise idle machine."""

import argparse
import os
import platform
import subprocess
import tempfile
import warnings
from importlib import import_module
from pathlib import Path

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
from timing import reporting_contention
from torch_geometric.data import InMemoryDataset
from workloads import MOLHIV_GRAPHS, molecules, sizes_of

import isobatch

SUITES = (
    "native",
    "loading",
    "transforms",
    "tables",
    "huge-table",
    "packing",
    "sampling",
    "operators",
    "periodic",
    "training",
    "training-sizes",
    "growth",
    "simulator",
    "calibration",
    "endurance",
)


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data",
        type=Path,
        help="a folder with the data that docs/benchmarks.md lists; by default, generated graphs",
    )
    parser.add_argument("--native", type=Path, help="the folder of the C++ benchmark programs")
    parser.add_argument("--only", choices=SUITES, nargs="+")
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

    warnings.simplefilter("ignore", isobatch.IsobatchWarning)
    stored = molecules(arguments.data, arguments.graphs)
    kind = "real" if arguments.data else "generated"
    print(
        f"{len(stored):,} {kind} molecules; {platform.machine()}, {torch.get_num_threads()} threads"
    )
    print(*(f"{m.__name__} {m.__version__}" for m in (isobatch, torch, torch_geometric)), sep=", ")
    data, native, rounds, matching = (
        arguments.data,
        arguments.native,
        arguments.rounds,
        arguments.matching,
    )
    # Fewer molecules ask for a quick run.
    huge = huge_table.GRAPHS if len(stored) >= MOLHIV_GRAPHS else len(stored)
    parts = {
        "native": lambda: run_native(native / "isobatch_benchmarks", stored),
        "loading": lambda: loading.run(stored, rounds),
        "transforms": lambda: transforming.run(stored, data, rounds, matching),
        "tables": lambda: tables.run(stored, rounds),
        "huge-table": lambda: huge_table.run(huge),
        "packing": lambda: packing.run(stored, data, rounds),
        "sampling": lambda: sampling.run(data, len(stored), rounds, matching),
        "operators": lambda: operators.run(stored, data, rounds, matching),
        "periodic": lambda: import_module("periodic").run(
            min(len(stored) / MOLHIV_GRAPHS, 1), rounds
        ),
        "training": lambda: training.run(stored, rounds, matching),
        "training-sizes": lambda: training.run_sizes(stored, rounds, matching),
        "growth": lambda: growth.run(min(len(stored) / MOLHIV_GRAPHS, 1), rounds),
        "simulator": lambda: simulator.run(data, rounds, matching),
        "calibration": lambda: calibrate.run(data / "bow", native / "isobatch_device_cycles"),
        "endurance": lambda: endurance.run(stored, rounds),
    }
    needs = {"native": ["native"], "calibration": ["native", "data"]}
    for name in arguments.only or SUITES:
        if missing := [f"--{x}" for x in needs.get(name, []) if getattr(arguments, x) is None]:
            print(f"\nThe part {name!r} is left out: it needs {' and '.join(missing)}.")
        else:
            with reporting_contention():
                parts[name]()


if __name__ == "__main__":
    main()
