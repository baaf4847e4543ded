"""Turns a trace into a program of the device layer."""

from isobatch.ipu._lowering import indexing, operators, pointwise, reductions, shapes  # noqa: F401
from isobatch.ipu._lowering.rules import has_rule

__all__ = ["has_rule"]
