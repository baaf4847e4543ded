"""Runs epochs: order, plan, ranks, resuming, and the sources of batches."""
