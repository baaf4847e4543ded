"""The sources of batches that are sampled from one large graph."""
