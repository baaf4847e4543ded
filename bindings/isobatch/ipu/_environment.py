"""PopTorch's functions about the machine and the log."""

import logging

from isobatch._base import checks

LOGGER = logging.getLogger("isobatch.ipu")
_LEVELS = {
    "TRACE": logging.DEBUG,
    "DEBUG": logging.DEBUG,
    "INFO": logging.INFO,
    "WARN": logging.WARNING,
    "ERR": logging.ERROR,
    "OFF": logging.CRITICAL + 1,
}


def ipuHardwareIsAvailable(num_ipus: int = 1) -> bool:
    """False for any `num_ipus`: isobatch has only the simulator, and cannot use an IPU."""
    checks.count("num_ipus", num_ipus, least=1)
    return False


def setLogLevel(level: str | int) -> None:
    """Sets the logger "isobatch.ipu". "INFO" reports each compilation, and "DEBUG" its profile.

    `level` is "TRACE", "DEBUG", "INFO", "WARN", "ERR" or "OFF", or its position among these.
    """
    names = list(_LEVELS)
    name = names[level] if isinstance(level, int) and 0 <= level < len(names) else level
    if not isinstance(name, str) or name not in _LEVELS:
        raise ValueError(f"the log level must be one of {', '.join(names)}, not {level!r}")
    LOGGER.setLevel(_LEVELS[name])
    if not LOGGER.hasHandlers():
        LOGGER.addHandler(logging.StreamHandler())
