"""Carries results from worker processes without a file descriptor for each tensor."""

import io
import pickle
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor

from isobatch._compat.loading import shared_bytes

# Below this size the pipe is faster than setting up shared memory.
_SHARED_MEMORY_BYTES = 256 * 1024


def _rebuild_tensor(data: Any, dtype: torch.dtype, shape: torch.Size) -> Tensor:
    tensor = torch.empty(shape, dtype=dtype)
    tensor.view(-1).view(torch.uint8).numpy()[:] = data
    return tensor


class _Pickler(pickle.Pickler):
    """Pickles plain tensors as buffers, which then travel together."""

    def reducer_override(self, value: Any) -> Any:
        plain = type(value) is Tensor and value.layout == torch.strided and value.is_cpu
        if (
            not plain
            or value.is_nested
            or value.is_quantized
            or value.requires_grad
            or not value.numel()
        ):
            return NotImplemented
        flat = value.resolve_conj().resolve_neg().contiguous().view(-1)
        data = flat.as_strided(flat.shape, (1,)).view(torch.uint8).numpy()
        return _rebuild_tensor, (data, value.dtype, value.shape)


def _unpack(stream: bytes, sizes: list[int], payload: Any) -> Any:
    memory = np.frombuffer(payload, np.uint8) if isinstance(payload, bytes) else payload.numpy()
    ends = accumulate(sizes)
    buffers = [memory[end - size : end].copy() for end, size in zip(ends, sizes, strict=True)]
    return pickle.loads(stream, buffers=buffers)


class Transfer:
    """Carries a value from a worker. It arrives as the value itself, in private memory.

    It is packed here, not in the queue's thread, where an error would be lost and hang the loader.
    """

    def __init__(self, value: Any) -> None:
        stream = io.BytesIO()
        buffers: list[pickle.PickleBuffer] = []
        _Pickler(stream, protocol=5, buffer_callback=buffers.append).dump(value)
        parts = [np.frombuffer(buffer.raw(), np.uint8) for buffer in buffers]
        sizes = [len(part) for part in parts]
        payload: bytes | Tensor
        if sum(sizes) < _SHARED_MEMORY_BYTES:
            payload = b"".join(part.data for part in parts)
        else:
            payload = shared_bytes(sum(sizes))
            np.concatenate(parts, out=payload.numpy())
        self._arguments = stream.getvalue(), sizes, payload

    def __reduce__(self) -> Any:
        return _unpack, self._arguments
