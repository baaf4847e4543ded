"""Deals the batches of one plan to the ranks of a distributed run. Nothing here needs PyTorch."""

from typing import Any, NamedTuple

import numpy as np

from isobatch._base import checks
from isobatch._native import Plan


class Rank(NamedTuple):
    rank: int = 0
    world_size: int = 1

    @classmethod
    def checked(cls, rank: Any, world_size: Any) -> "Rank":
        if rank is None or world_size is None:
            raise ValueError("rank and world_size go together: give both")
        size = checks.count("world_size", world_size, 1)
        if checks.count("rank", rank) >= size:
            raise ValueError(f"rank must be below world_size, which is {size}, not {rank}")
        return cls(int(rank), size)

    def steps(self, num_batches: int, multiple_of: int = 1, *, drop_last: bool) -> range:
        """The positions of this rank's batches. All ranks get as many, so some may be too high."""
        whole, rest = divmod(num_batches, self.world_size * multiple_of)
        count = (whole + (rest > 0 and not drop_last)) * multiple_of
        return range(self.rank, count * self.world_size, self.world_size)


def batches_at(plan: Plan, positions: range) -> Plan:
    """A position beyond the plan's end gives an empty batch."""
    if positions == range(len(plan)):
        return plan
    chosen = np.arange(positions.start, positions.stop, positions.step)
    begins, ends = (plan.starts[np.minimum(at, len(plan))] for at in (chosen, chosen + 1))
    starts = np.concatenate([[0], np.cumsum(ends - begins)])
    entries = np.arange(starts[-1]) + np.repeat(begins - starts[:-1], ends - begins)
    return Plan(plan.graphs[entries], starts)
