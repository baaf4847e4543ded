"""From blocks to PyG batches, with or without padding."""
