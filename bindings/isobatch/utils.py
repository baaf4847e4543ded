"""In place of `poptorch_geometric.utils`. These names are in `isobatch` too."""

from isobatch import TrainingStepper, set_aggregation_dim_size

__all__ = ["TrainingStepper", "set_aggregation_dim_size"]
