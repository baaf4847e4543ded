"""Fits the device's gather and scatter-add cycles to measurements on a Bow IPU, and tests them.

The errors are those of the profile as it is compiled now. To adopt the printed rates, put them in
device/src/poplibs/library.cpp, rebuild, and run this again.
"""

import subprocess
from pathlib import Path

import numpy as np
from scipy.optimize import linprog

FITTED_WIDTHS = (16, 128)
# The columns that give the table's rows, the channels and the indices. scatter_add.csv has the
# header of gather.csv, but its first column counts the scattered rows: see docs/device-profile.md.
FILES = {"gather": ("gather.csv", [0, 1, 2]), "scatter": ("scatter_add.csv", [2, 1, 0])}


def simulate(program: Path, op: str, sizes: np.ndarray) -> np.ndarray:
    """For each size: the cycles, the compute cycles, and the amounts of work."""
    lines = "".join(f"{op} {rows} {channels} {indices}\n" for rows, channels, indices in sizes)
    done = subprocess.run([program], input=lines, check=True, text=True, stdout=subprocess.PIPE)
    return np.loadtxt(done.stdout.splitlines(), ndmin=2)


def fit(work: np.ndarray, fixed: np.ndarray, measured: np.ndarray) -> np.ndarray:
    """The rates, none negative, with the least sum of absolute relative errors."""
    count, kinds = work.shape
    scaled, wanted, slack = work / measured[:, None], 1 - fixed / measured, np.eye(count)
    costs = np.r_[np.zeros(kinds), np.ones(2 * count)]
    return linprog(costs, A_eq=np.hstack([scaled, slack, -slack]), b_eq=wanted).x[:kinds]


def run(folder: Path, program: Path) -> None:
    """`folder` has the two CSV files, and `program` is isobatch_device_cycles."""
    for op, (name, columns) in FILES.items():
        table = np.loadtxt(folder / name, delimiter=",", skiprows=1, dtype=np.int64)
        widths, measured = table[:, 1], table[:, 3]
        simulated = simulate(program.resolve(), op, table[:, columns])
        cycles, compute, work = simulated[:, 0], simulated[:, 1], simulated[:, 2:]
        is_fitted = np.isin(widths, FITTED_WIDTHS)
        rates = fit(work[is_fitted], (cycles - compute)[is_fitted], measured[is_fitted])
        print(f"\n{op}: the fitted rates are {{{', '.join(f'{rate:.4g}' for rate in rates)}}}\n")
        print("| Widths | Sizes | Median error | 90th percentile | Largest |")
        print("|---|---|---|---|---|")
        groups = {"Fitted": is_fitted, "Held out": ~is_fitted}
        groups |= {f"Held out, {width}": widths == width for width in np.unique(widths[~is_fitted])}
        for label, rows in groups.items():
            errors = np.quantile(np.abs(cycles / measured - 1)[rows], [0.5, 0.9, 1])
            print(f"| {label} | {rows.sum()} |", *(f"{error:.1%} |" for error in errors))
