"""Turns columns into batches, and padded batches back into plain ones."""
