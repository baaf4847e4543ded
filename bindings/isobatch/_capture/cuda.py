"""The part of a captured step that only a GPU can run: its copies, its streams and its graph."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor
from torch.utils.dlpack import from_dlpack

_ALIGNMENT = 256


def _views(buffer: Tensor, like: list[Tensor], offsets: list[int]) -> list[Tensor]:
    parts = [buffer[begin : begin + x.nbytes] for x, begin in zip(like, offsets, strict=False)]
    return [part.view(x.dtype).view(x.shape) for part, x in zip(parts, like, strict=True)]


class _Slot:
    """One batch on its way: in pinned memory, and then on the device."""

    def __init__(self, like: list[Tensor], offsets: list[int], device: torch.device) -> None:
        self.host = torch.zeros(offsets[-1], dtype=torch.uint8, device="cpu").pin_memory()
        self.views = _views(self.host, like, offsets)
        self.staged = torch.empty_like(self.host, device=device)
        self.arrived, self.taken = torch.cuda.Event(), torch.cuda.Event()


class Gpu:
    """Holds the tensors that a graph reads, and refills them while the step before runs."""

    def __init__(self, device: torch.device, like: list[Tensor]) -> None:
        self._device = device
        offsets = [0, *accumulate(-(-x.nbytes // _ALIGNMENT) * _ALIGNMENT for x in like)]
        with torch.cuda.device(device), torch.inference_mode(False):
            self._copying, self._side = torch.cuda.Stream(), torch.cuda.Stream()
            self._slots = [_Slot(like, offsets, device) for _ in range(2)]
            self._buffer = torch.empty_like(self._slots[0].staged)
            # As views of one tensor, a change in place to one would count as a change to all.
            views = _views(self._buffer, like, offsets)
            self._held = [from_dlpack(x) if x.numel() else x.clone() for x in views]
            # Work that is still queued may use the memory that these were given.
            self._copying.wait_stream(torch.cuda.current_stream())

    def load(self, tensors: list[Tensor]) -> list[Tensor]:
        self._slots.reverse()
        slot, stream = self._slots[0], torch.cuda.current_stream(self._device)
        if any(x.is_cpu for x in tensors):
            slot.arrived.synchronize()
            for view, x in zip(slot.views, tensors, strict=True):
                if x.is_cpu:
                    view.copy_(x)
            self._copying.wait_event(slot.taken)
            with torch.cuda.stream(self._copying):
                slot.staged.copy_(slot.host, non_blocking=True)
            slot.arrived.record(self._copying)
            stream.wait_event(slot.arrived)
            self._buffer.copy_(slot.staged)
            slot.taken.record(stream)
        for held, x in zip(self._held, tensors, strict=True):
            if not x.is_cpu:
                held.copy_(x)
        return self._held

    @contextmanager
    def aside(self) -> Iterator[None]:
        """A capture needs a stream of its own, and autograd needs earlier calls on the same one."""
        stream = torch.cuda.current_stream(self._device)
        self._side.wait_stream(stream)
        try:
            with torch.cuda.stream(self._side):
                yield
        finally:
            stream.wait_stream(self._side)

    def capture(self, run: Callable[[], Any]) -> tuple[Callable[[], None], Any]:
        """What replays it, and its result, which holds no values until then."""
        graph = torch.cuda.CUDAGraph()
        # Other threads, such as a loader's that pins memory, may go on using the GPU.
        with torch.cuda.graph(graph, stream=self._side, capture_error_mode="thread_local"):
            result = run()
        return graph.replay, result
