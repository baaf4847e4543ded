"""Runs and trains PyTorch models on the simulated IPU, under PopTorch's names."""

from isobatch.ipu._options import Options, OutputMode

__all__ = ["Options", "OutputMode"]
