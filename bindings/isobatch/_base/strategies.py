"""How graphs are put into batches, and what happens to those that do not fit."""

from enum import Enum

from isobatch._moved import keeps_stored_path


@keeps_stored_path
class FixedSizeStrategy(Enum):
    """How a loader chooses the graphs of each batch."""

    PadToMax = 0
    """`batch_size - 1` graphs in every batch."""
    StreamPack = 1
    """Graphs in sampler order, until the next one does not fit."""
    TightPack = 2
    """As few batches as possible, in a random order of their own."""


@keeps_stored_path
class OverSizeStrategy(Enum):
    """What happens to a graph or a batch that does not fit the budget."""

    Error = 0
    """Raise `OverSizeError`."""
    Skip = 1
    """Leave out the graphs that do not fit."""
    TrimNodes = 2
    """Drop nodes, and the edges that touch them."""
    TrimEdges = 3
    """Drop edges."""
    TrimNodesAndEdges = 4
    """Drop nodes, then edges."""
