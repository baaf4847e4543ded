"""Models as PyG's users write them, and generated data for each. No model imports isobatch."""

from collections.abc import Callable
from typing import NamedTuple

from zoo import data, molecular, pooling, relational, spatial


class Entry(NamedTuple):
    model: Callable
    """Takes the number of hidden channels."""
    graphs: Callable
    """Takes the number of graphs, and their typical number of nodes."""


ZOO = {
    "GIN with a virtual node": Entry(molecular.VirtualNodeGIN, data.molecules),
    "PNA": Entry(molecular.PNA, data.molecules),
    "AttentiveFP": Entry(molecular.Fingerprint, data.molecules),
    "GPS": Entry(molecular.GPS, data.molecules),
    "Gated GCN": Entry(molecular.GatedGCN, data.molecules),
    "NNConv with Set2Set": Entry(molecular.MPNN, data.molecules),
    "Top-k pooling": Entry(pooling.TopKNet, data.molecules),
    "Self-attention pooling": Entry(pooling.SAGNet, data.molecules),
    "Multiset transformer": Entry(pooling.MultisetNet, data.molecules),
    "DGCNN, sort pooling": Entry(pooling.SortPoolNet, data.molecules),
    "MeshGraphNet": Entry(spatial.MeshGraphNet, data.meshes),
    "Splines with voxel pooling": Entry(spatial.VoxelSplineNet, data.meshes),
    "Splines with graclus pooling": Entry(spatial.GraclusSplineNet, data.meshes),
    "DGCNN, dynamic edges": Entry(spatial.DynamicGraphCNN, data.clouds),
    "PointNet++": Entry(spatial.PointNet2, data.clouds),
    "Point transformer": Entry(spatial.PointTransformer, data.clouds),
    "RGCN": Entry(relational.RGCN, data.molecules),
    "HAN": Entry(relational.HAN, data.typed_graphs),
    "HGT": Entry(relational.HGT, data.typed_graphs),
    "SchNet": Entry(molecular.SchNetEnergy, data.conformers),
    "DimeNet++": Entry(molecular.DimeNetEnergy, data.conformers),
}
