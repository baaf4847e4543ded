"""The table of conversion: each function and class of PyG that has a static form, and that form."""

from typing import Any

import torch
from torch_geometric import nn as pyg
from torch_geometric import utils
from torch_geometric.nn.models import dimenet, schnet
from torch_geometric.nn.models.basic_gnn import BasicGNN
from torch_geometric.nn.pool.connect.filter_edges import filter_adj
from torch_geometric.nn.pool.select.topk import topk
from torch_geometric.utils.num_nodes import maybe_num_nodes

from isobatch import nn
from isobatch._compat import hgt
from isobatch._compat.modules import BatchNormBase
from isobatch._static.forms import (
    attention,
    convolutions,
    dense,
    edges,
    embeddings,
    extensions,
    relations,
    selection,
    sequences,
    spectral,
)
from isobatch.nn import _batch_norm, _fusion, _molecule_models

_PUBLIC: dict[Any, Any] = {
    getattr(source, name): getattr(nn, name)
    for source in (pyg, utils)
    for name in nn.__all__
    if hasattr(source, name)
}

FUNCTIONS: dict[Any, Any] = {
    **{stock: form for stock, form in _PUBLIC.items() if not isinstance(stock, type)},
    dimenet.triplets: nn.triplets,
    filter_adj: selection.filter_adj,
    maybe_num_nodes: edges.maybe_num_nodes,
    pyg.MemPooling.kl_loss: dense.mem_pooling_loss,
    topk: selection.topk,
    utils.add_remaining_self_loops: edges.add_remaining_self_loops,
    utils.add_self_loops: edges.add_self_loops,
    utils.degree: edges.degree,
    utils.dropout_adj: edges.dropout_adj,
    utils.dropout_edge: edges.dropout_edge,
    utils.remove_self_loops: edges.remove_self_loops,
    utils.to_dense_adj: dense.to_dense_adj,
    **extensions.BY_NAME,
}
"""Whatever reaches these, as `gcn_norm` and `get_laplacian` do, becomes static through them."""

CLASSES: dict[type, type] = {
    **{stock: form for stock, form in _PUBLIC.items() if isinstance(stock, type)},
    BatchNormBase: _batch_norm.MaskedBatchNorm,
    torch.nn.BatchNorm1d: _batch_norm.BatchNorm1d,
    torch.nn.BatchNorm2d: _batch_norm.BatchNorm2d,
    torch.nn.BatchNorm3d: _batch_norm.BatchNorm3d,
    torch.nn.SyncBatchNorm: _batch_norm.SyncBatchNorm,
    pyg.ChebConv: spectral.ChebConv,
    pyg.EquilibriumAggregation: dense.EquilibriumAggregation,
    pyg.FiLMConv: relations.FiLMConv,
    pyg.GPSConv: attention.GPSConv,
    pyg.GRUAggregation: dense.GRUAggregation,
    pyg.GraphMultisetTransformer: attention.GraphMultisetTransformer,
    pyg.HANConv: relations.HANConv,
    pyg.HGTConv: hgt.HGTConv,
    pyg.LCMAggregation: dense.LCMAggregation,
    pyg.LSTMAggregation: dense.LSTMAggregation,
    pyg.PatchTransformerAggregation: dense.PatchTransformerAggregation,
    pyg.RGATConv: relations.RGATConv,
    pyg.RGCNConv: relations.RGCNConv,
    schnet.RadiusInteractionGraph: _molecule_models.RadiusInteractionGraph,
    pyg.SetTransformerAggregation: attention.SetTransformerAggregation,
}
"""Those that filter or average in their own code, or that have a faster form."""

_FUSED: dict[Any, _fusion.Form] = {
    BasicGNN.forward: sequences.basic_gnn,
    pyg.GINConv.forward: convolutions.gin,
    pyg.GINEConv.forward: convolutions.gine,
    pyg.GraphConv.forward: convolutions.graph_conv,
    pyg.MLP.forward: sequences.mlp,
    pyg.SAGEConv.forward: convolutions.sage,
    pyg.TransformerConv.forward: convolutions.transformer,
    torch.nn.Sequential.forward: sequences.sequential,
    # PyTorch exchanges the classes of its lazy and parametrised modules, so no subclass counts.
    **dict.fromkeys(_fusion.LINEARS, _fusion.fused_linear),
    torch.nn.Embedding: embeddings.embedding,
}


def fused_form(cls: Any) -> _fusion.Form | None:
    """By the class itself, or by the `forward` that it has or inherits."""
    return _FUSED.get(cls) or _FUSED.get(cls.forward)
