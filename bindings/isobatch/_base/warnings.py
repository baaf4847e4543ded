"""Warnings that are given once for each loader, and progress bars."""

import inspect
import os
import warnings
from collections.abc import Iterable
from typing import Any

PROGRESS_DELAY = 1.0
_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


class IsobatchWarning(UserWarning):
    """Something works, but probably not as intended."""


def warn(text: str, category: type[Warning] = IsobatchWarning) -> None:
    """Warns from the first line outside this package."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(text, category, stacklevel=level)


class WarnOnce:
    """Gives one warning for each topic. A worker process holds them for the main process."""

    def __init__(self) -> None:
        self._given: set[str] = set()
        self._held: list[tuple[str, str]] | None = None

    def warn(self, topic: str, text: str) -> None:
        if topic in self._given:
            return
        self._given.add(topic)
        if self._held is None:
            warn(text)
        else:
            self._held.append((topic, text))

    def warn_all(self, warnings: Iterable[tuple[str, str]]) -> None:
        for topic, text in warnings:
            self.warn(topic, text)

    def hold(self) -> list[tuple[str, str]]:
        """Collects later warnings in the returned list."""
        self._held = []
        return self._held


def progress(total: int | None, label: str, show: bool | None = None, unit: str = "graphs") -> Any:
    """A progress bar. By default it appears on a terminal, after one second."""
    from tqdm import tqdm

    class Bar(tqdm):  # type: ignore[type-arg]
        monitor_interval = 0  # tqdm's monitor thread would outlive the bar.

    return Bar(
        total=total,
        desc=label,
        unit=f" {unit}",
        disable=None if show is None else not show,
        delay=0 if show else PROGRESS_DELAY,
        leave=bool(show),
    )
