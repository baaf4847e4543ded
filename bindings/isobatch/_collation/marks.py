"""What a padded batch knows of its padding. These names are in pickles, so they never change."""

from typing import Any

from isobatch._compat.batches import marks_of

NUM_REAL = "_num_real_graphs"
MASK_KEYS = "_mask_keys"
"""The type and the key of each mask."""
EDGE_LENGTH = "_padding_edge_length"
"""Only if the padding has a geometry."""
MINI_BATCHES = "_mini_batches"
"""In a step for an IPU: how many batches it joins."""
WIDTHS = "_max_graph_nodes"
"""By node type, the most nodes that a graph may have."""
TOO_WIDE = "_too_wide"
"""The message of the error, if a graph has more."""

# Only the batch of a sample has these.
LAYOUT = "_sample_layout"
REAL_ROWS = "_real_rows"
HOP_SIZES = "_hop_sizes"
REPEATS = "_repeats"


def is_padded(batch: Any) -> bool:
    return NUM_REAL in marks_of(batch)
