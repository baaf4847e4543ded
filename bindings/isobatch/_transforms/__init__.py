"""Runs the classes of `isobatch.transforms` natively, on blocks. Nothing here needs PyTorch."""
