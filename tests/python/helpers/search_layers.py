"""Small instances of the layers and models that search for neighbours, and calls of them."""

import torch
from torch_geometric.data import Data

_BASES = {"num_spherical": 2, "num_radial": 2, "cutoff": 2.0, "max_num_neighbors": 12}
_DIMENET = {**_BASES, "num_output_layers": 1, "output_initializer": "glorot_orthogonal"}


def _on_atoms(model, batch):
    return model(batch.z, batch.pos, batch.batch)


# By name: the constructor's arguments and keywords, and a call.
SEARCH_LAYERS = {
    "GravNetConv": ((8, 5, 3, 4, 3), {}, lambda layer, b: layer(b.x, b.batch)),
    "XConv": ((8, 5, 3, 3), {"dilation": 2}, lambda layer, b: layer(b.x, b.pos, b.batch)),
    "SchNet": ((8, 8, 2, 5, 2.0), {"max_num_neighbors": 12}, _on_atoms),
    "DimeNet": ((8, 2, 1, 2), _DIMENET, _on_atoms),
    "DimeNetPlusPlus": ((8, 2, 1, 4, 2, 4), _DIMENET, _on_atoms),
}


def search_layer(module, name):
    """An instance in float64, and its call on a batch."""
    arguments, keywords, call = SEARCH_LAYERS[name]
    return getattr(module, name)(*arguments, **keywords).double(), call


def molecules(count=8):
    """Generated, with 6 to 11 atoms."""
    return [
        Data(
            x=torch.randn(n, 8, dtype=torch.float64),
            pos=torch.randn(n, 3, dtype=torch.float64),
            z=torch.randint(1, 9, (n,)),
            edge_index=torch.randint(n, (2, 3 * n)),
            edge_attr=torch.rand(3 * n, dtype=torch.float64),
        )
        for n in torch.randint(6, 12, (count,)).tolist()
    ]
