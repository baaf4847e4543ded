"""The order of an epoch, and the iterators that deliver it."""
