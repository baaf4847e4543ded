"""Errors and warnings as the command line shows them."""

import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from isobatch._base.text import printable
from isobatch._base.warnings import IsobatchWarning

_FLAGS = {"exclude_keys": "--exclude", "max_bytes": "--max-bytes"}
"""The library's messages name its arguments, which are flags here."""


def complain(message: object) -> None:
    text = re.sub(r"\S+", lambda word: _FLAGS.get(word[0], word[0]), str(message))
    print(f"isobatch: {printable(text)}", file=sys.stderr)


@contextmanager
def plain_warnings() -> Iterator[None]:
    """Shows each warning once, without a line of source code."""
    with warnings.catch_warnings():
        warnings.simplefilter("default", IsobatchWarning)
        warnings.showwarning = lambda message, *_, **__: complain(f"warning: {message}")
        yield
