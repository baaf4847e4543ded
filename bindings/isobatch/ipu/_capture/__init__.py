"""Runs a model on fake tensors, and records the operators that the device must run."""
