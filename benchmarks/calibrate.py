"""Fits the device's gather and scatter-add cycles to measurements on a Bow IPU, and tests them.

The errors are those of a bare operator's profile through `isobatch.ipu`, as it is built now. To
adopt the printed rates, put them in device/src/poplibs/library.cpp, rebuild, and run this again.
"""

import subprocess
from pathlib import Path

import numpy as np
import torch
from scipy.optimize import linprog
from torch import Tensor

from isobatch import ipu

FITTED_WIDTHS = (16, 128)
# The columns that give the table's rows, the channels and the indices. scatter_add.csv has the
# header of gather.csv, but its first column counts the scattered rows: see docs/device.md.
FILES = {"gather": ("gather.csv", [0, 1, 2]), "scatter": ("scatter_add.csv", [2, 1, 0])}


class BareOperator(torch.nn.Module):
    def __init__(self, op: str, rows: int) -> None:
        super().__init__()
        self.op, self.rows = op, rows

    def forward(self, x: Tensor, index: Tensor) -> Tensor:
        if self.op == "gather":
            return x.index_select(0, index)
        return x.new_zeros(self.rows, x.shape[1]).scatter_add(0, index[:, None].expand_as(x), x)


def profiled(op: str, rows: int, channels: int, indices: int) -> tuple[int, int]:
    """The cycles, and the part of them that is compute."""
    executor = ipu.inferenceModel(BareOperator(op, rows), ipu.Options().useTarget("bow"))
    x = torch.empty(rows if op == "gather" else indices, channels)
    executor.compile(x, torch.zeros(indices, dtype=torch.int64))
    profile = executor.profile()
    return profile.cycles, sum(step.compute_cycles for step in profile.steps)


def work_of(program: Path, op: str, sizes: np.ndarray) -> np.ndarray:
    """For each size: the compute cycles, and the amounts of work that they are made of."""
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
        cycles, compute = np.transpose([profiled(op, *x) for x in table[:, columns].tolist()])
        explained, work = np.hsplit(work_of(program.resolve(), op, table[:, columns]), [1])
        if not np.array_equal(explained[:, 0], compute):
            raise RuntimeError(f"isobatch.ipu builds another program for a {op} than the C++ does")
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
