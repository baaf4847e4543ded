"""Reads the errors and warnings whose advice a test then follows."""

import re
import warnings
from contextlib import contextmanager

import pytest
from sampling_support import allow_trimming
from support import (
    allow_sparse_batches,
)

from isobatch import (
    IsobatchWarning,
)

pytestmark = [allow_sparse_batches, allow_trimming]


@contextmanager
def says(text):
    kinds = (ValueError, TypeError, RuntimeError, OverflowError, IsobatchWarning)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*" + text, IsobatchWarning)
        with pytest.raises(kinds, match=text) as caught:
            yield caught


def number_in(caught, pattern):
    return int(re.search(pattern, str(caught.value))[1])
