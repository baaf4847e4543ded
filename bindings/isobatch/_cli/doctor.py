"""Describes the installation, and says why a device is unavailable."""

import os
import platform
import warnings
from importlib import import_module
from pathlib import Path
from typing import Any

from isobatch import _native
from isobatch._base.text import printable
from isobatch.ipu._options import TARGETS

_NVIDIA_VENDOR = "0x10de"
_DISPLAY_CLASS = "0x03"


def has_nvidia_gpu() -> bool:
    """By its device node, or on the PCI bus if no driver is loaded."""
    return any(Path("/dev").glob("nvidia[0-9]*")) or any(
        (device / "vendor").read_text().strip() == _NVIDIA_VENDOR
        and (device / "class").read_text().startswith(_DISPLAY_CLASS)
        for device in Path("/sys/bus/pci/devices").glob("*")
    )


def cuda_status(torch: Any) -> str:
    with warnings.catch_warnings(record=True) as complaints:
        warnings.simplefilter("always")
        available = torch.cuda.is_available()
    if available:
        names = map(torch.cuda.get_device_name, range(torch.cuda.device_count()))
        return f"available: {', '.join(names)}"
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if not has_nvidia_gpu():
        reason = "no NVIDIA GPU was found"
    elif torch.version.cuda is None:
        reason = (
            "there is an NVIDIA GPU, but this PyTorch is a CPU-only build; install a CUDA build"
        )
    elif visible is not None and visible.strip() in ("", "-1"):
        reason = f"CUDA_VISIBLE_DEVICES={visible!r} hides every GPU"
    elif complaints:
        reason = str(complaints[0].message).splitlines()[0]
    else:
        reason = f"there is an NVIDIA GPU, but no driver that works with CUDA {torch.version.cuda}"
    return f"unavailable: {reason}"


def _mps_status(torch: Any) -> str:
    if torch.backends.mps.is_available():
        return "available"
    if platform.system() != "Darwin":
        return "unavailable: it needs macOS"
    built = torch.backends.mps.is_built()
    reason = "this Mac has no Metal support" if built else "PyTorch is built without it"
    return f"unavailable: {reason}"


def _load(name: str) -> tuple[Any, str]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            module = import_module(name)
    except Exception as error:
        return None, f"cannot be imported: {type(error).__name__}: {error}"
    return module, str(module.__version__)


def examine() -> int:
    """Prints the findings. The status is 1 if the loaders cannot run."""
    libraries = {
        "NumPy": _load("numpy"),
        "PyTorch": _load("torch"),
        "PyG": _load("torch_geometric"),
    }
    torch = libraries["PyTorch"][0]
    if torch is not None:
        _native.set_num_threads(torch.get_num_threads())
    without_torch = "unavailable: it needs PyTorch"
    isas = " and ".join(_native.supported_isas())
    findings = {
        "isobatch": _native.version,
        "Python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        **{name: version for name, (_, version) in libraries.items()},
        "oneTBB": _native.tbb_version(),
        "Threads": f"{_native.num_threads()} of {os.cpu_count()} CPUs, by torch.set_num_threads",
        "Vector path": f"{_native.active_isa()} (this CPU runs {isas})",
        "Device cpu": "available",
        "Device cuda": without_torch if torch is None else cuda_status(torch),
        "Device mps": without_torch if torch is None else _mps_status(torch),
        "Device ipu": f"simulated ({', '.join(TARGETS)}); isobatch cannot use IPU hardware",
    }
    for name, finding in findings.items():
        print(f"{name:<13}{printable(finding)}")
    return int(any(module is None for module, _ in libraries.values()))
