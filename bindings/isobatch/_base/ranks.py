"""Deals the batches of one plan to the ranks of a distributed run."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from isobatch._base import checks
from isobatch._native import Plan


def checked_rank(rank: Any, world_size: Any) -> tuple[int, int]:
    if rank is None or world_size is None:
        raise ValueError("rank and world_size go together: give both")
    size = checks.count("world_size", world_size, 1)
    if checks.count("rank", rank) >= size:
        raise ValueError(f"rank must be below world_size, which is {size}, not {rank}")
    return int(rank), size


@dataclass(frozen=True, slots=True)
class Split:
    """Which batches of a plan this process takes, and how many of them make a step."""

    rank: int = 0
    world_size: int = 1
    is_sharded: bool = False
    """Whether it was given a rank, even as the only one."""
    drops_last: bool = False
    mini_batches: int = 1

    def positions(self, num_batches: int, *, in_whole_steps: bool = True) -> range:
        """This rank's batches. All ranks get as many, so the last may lie beyond the plan."""
        multiple = self.mini_batches if in_whole_steps else 1
        whole, rest = divmod(num_batches, self.world_size * multiple)
        count = (whole + (rest > 0 and not self.drops_last)) * multiple
        return range(self.rank, count * self.world_size, self.world_size)

    def num_steps(self, num_batches: int) -> int:
        return len(self.positions(num_batches)) // self.mini_batches


def batches_at(plan: Plan, positions: range) -> Plan:
    """A plan of the batches at these positions, without those that lie beyond the end."""
    positions = range(positions.start, min(positions.stop, len(plan)), positions.step)
    if positions == range(len(plan)):
        return plan
    chosen = np.arange(positions.start, positions.stop, positions.step)
    begins, ends = plan.starts[chosen], plan.starts[chosen + 1]
    starts = np.concatenate([[0], np.cumsum(ends - begins)])
    entries = np.arange(starts[-1]) + np.repeat(begins - starts[:-1], ends - begins)
    return Plan(plan.graphs[entries], starts)
