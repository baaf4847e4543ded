"""Runs the benchmarks and prints their tables as Markdown. Use an otherwise idle machine."""

import argparse
import os
import platform
import subprocess
import tempfile
import warnings
from pathlib import Path

import endurance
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
from torch_geometric.data import InMemoryDataset
from workloads import MOLHIV_GRAPHS, molecules, sizes_of

import isobatch

SUITES = (
    "native",
    "loading",
    "tables",
    "packing",
    "sampling",
    "operators",
    "training",
    "simulator",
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
    parser.add_argument("--native", type=Path, help="the C++ benchmark program")
    parser.add_argument("--only", choices=SUITES)
    parser.add_argument(
        "--matching",
        default="",
        help="only the operators, models and samples with this in their names",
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
    if arguments.native and arguments.only in (None, "native"):
        run_native(arguments.native, stored)
    if arguments.only in (None, "loading"):
        loading.run(stored, arguments.rounds)
    if arguments.only in (None, "tables"):
        tables.run(stored, arguments.rounds)
    if arguments.only in (None, "packing"):
        packing.run(stored, arguments.data, arguments.rounds)
    if arguments.only in (None, "sampling"):
        sampling.run(arguments.data, len(stored), arguments.rounds, arguments.matching)
    if arguments.only in (None, "operators"):
        operators.run(stored, arguments.data, arguments.rounds, arguments.matching)
    if arguments.only in (None, "training"):
        training.run(stored, arguments.rounds, arguments.matching)
    if arguments.only in (None, "simulator"):
        simulator.run(arguments.data, arguments.rounds, arguments.matching)
    if arguments.only in (None, "endurance"):
        endurance.run(stored, arguments.rounds)


if __name__ == "__main__":
    main()
