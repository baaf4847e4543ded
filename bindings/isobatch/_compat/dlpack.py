"""The one object that passes tensors between PyTorch and the native module."""

import torch
from torch import Tensor
from torch.utils import dlpack

from isobatch._native import TensorBridge

BRIDGE = TensorBridge(
    torch.empty(1, device="cpu"),
    dlpack.to_dlpack,  # type: ignore[attr-defined]
    getattr(torch._C, "_from_dlpack", dlpack.from_dlpack),
    getattr(Tensor, "__dlpack_c_exchange_api__", None),
)
