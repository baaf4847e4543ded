"""Lets `HGTConv` transform each edge type's keys and values by one product, if that is the same."""

import functools
from typing import Any

import torch
from torch import Tensor
from torch_geometric import nn as pyg


class HGTConv(pyg.HGTConv):
    """PyG's own takes each row's weights by a vector of types, though whole blocks share them."""

    def _construct_src_node_feat(
        self, k_dict: dict[str, Tensor], v_dict: dict[str, Tensor], edge_index_dict: Any
    ) -> tuple[Tensor, Tensor, dict[Any, int]]:
        keys: list[Tensor] = []
        values: list[Tensor] = []
        offsets, rows = {}, 0
        for edge_type in edge_index_dict:
            source, number = edge_type[0], self.edge_types_map[edge_type]
            for parts, x, lin in ((keys, k_dict, self.k_rel), (values, v_dict, self.v_rel)):
                by_head = lin.weight.unflatten(0, (self.heads, -1))[:, number]
                parts.append(torch.einsum("nhi,hio->nho", x[source], by_head))
            offsets[edge_type], rows = rows, rows + k_dict[source].shape[0]
        return torch.cat(keys), torch.cat(values), offsets


@functools.cache
def hgt_form_agrees() -> bool:
    """Whether the class above gives what the installed PyG's does."""
    edge_types = [("a", "to", "b"), ("b", "to", "b"), ("b", "to", "a")]
    with torch.random.fork_rng(devices=[]), torch.device("cpu"), torch.no_grad():
        layer = pyg.HGTConv(3, 4, (["a", "b"], edge_types), heads=2).double()
        x = {name: torch.randn(5, 3, dtype=torch.float64) for name in "ab"}
        edges = {key: torch.randint(5, (2, 9)) for key in reversed(edge_types)}
        try:
            expected, layer.__class__ = layer(x, edges), HGTConv
            return all(torch.allclose(out, expected[k]) for k, out in layer(x, edges).items())
        except Exception:
            return False
