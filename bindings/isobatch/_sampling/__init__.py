"""Fixed-size batches that are sampled from one large graph."""
