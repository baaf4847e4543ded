"""Joins the outputs of a call's mini-batches, as the output mode says."""

import torch
from torch import Tensor
from torch.nn import functional

from isobatch.ipu._errors import Error
from isobatch.ipu._options import Options, OutputMode


class Outputs:
    """Collects a call's outputs for each replica. Mini-batches go to the replicas in turn."""

    def __init__(self, options: Options, is_training: bool) -> None:
        default = OutputMode.Final if is_training else OutputMode.All
        self._mode = default if options.output_mode is OutputMode.Default else options.output_mode
        self._replicas = options.replication_factor
        self._rounds = options._mini_batches() // self._replicas
        self._period = options.output_return_period
        self._kept: dict[int, list[Tensor]] = {}
        self._real: dict[int, list[Tensor]] = {}
        """Each replica's last real outputs."""
        self._last_real: list[Tensor] | None = None
        self._added = 0

    def add(self, number: int, outputs: list[Tensor], is_real: bool) -> None:
        """An optimiser may run a mini-batch again, and the first run counts."""
        if number < self._added:
            return
        self._added += 1
        turn, replica = divmod(number, self._replicas)
        if is_real:
            self._real[replica] = self._last_real = outputs
        elif self._mode is OutputMode.Final:
            outputs = self._real.get(replica) or self._last_real or outputs
        elif self._mode is OutputMode.Sum:
            outputs = [torch.zeros_like(x) for x in outputs]
        if self._mode is OutputMode.Sum and replica in self._kept:
            pairs = list(zip(self._kept[replica], outputs, strict=True))
            if any(x.shape != y.shape for x, y in pairs):
                raise Error("OutputMode.Sum cannot add outputs whose shape depends on the data")
            outputs = [x + y for x, y in pairs]
        if self._mode in (OutputMode.Final, OutputMode.Sum):
            self._kept[replica] = outputs
        elif (turn + 1) % self._period == 0 or turn + 1 == self._rounds:
            self._kept[number] = outputs

    def joined(self) -> list[Tensor]:
        return [
            parts[0] if len(parts) == 1 else torch.cat(_as_wide(torch.atleast_1d(parts)))
            for parts in zip(*self._kept.values(), strict=True)
        ]


def _as_wide(parts: tuple[Tensor, ...]) -> list[Tensor]:
    """Lists of edges that differ in length are filled up with -1, or with NaN."""
    if len({x.shape[1:] for x in parts}) == 1:
        return list(parts)
    widths = [max(sizes) for sizes in zip(*[x.shape[:0:-1] for x in parts], strict=True)]
    fill = torch.nan if parts[0].is_floating_point() else 0 if parts[0].dtype == torch.bool else -1
    gaps = [[n for i, width in enumerate(widths) for n in (0, width - x.shape[~i])] for x in parts]
    return [functional.pad(x, gap, value=fill) for x, gap in zip(parts, gaps, strict=True)]
