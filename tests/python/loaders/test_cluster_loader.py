import pytest
import torch
from sampling_support import assert_sound, real, shapes, web
from torch_geometric.data import Data
from torch_geometric.loader import ClusterLoader
from torch_geometric.utils import is_undirected, to_undirected

from isobatch import (
    ClusterData,
    FixedSizeClusterLoader,
    FixedSizeOptions,
    InvalidGraphError,
    IsobatchWarning,
    OverSizeError,
    OverSizeStrategy,
    unpad,
)
from isobatch._loaders import cluster_data as cluster_data_module


def cliques(count=4, size=10):
    """In a ring, each joined to the next by one edge."""
    groups = torch.arange(count * size) // size
    inside = (groups[:, None] == groups).fill_diagonal_(False).nonzero().t()
    firsts = torch.arange(count) * size
    edges = to_undirected(torch.cat([inside, torch.stack([firsts, firsts.roll(1)])], dim=1))
    return Data(edge_index=edges, x=groups[:, None] + 1.0)


@pytest.mark.parametrize("sparse_format", ["csr", "csc"])
def test_batches_are_those_of_pyg(sparse_format):
    data = web()
    clusters = ClusterData(data, 7, log=False, sparse_format=sparse_format)
    epochs = []
    for cls in (FixedSizeClusterLoader, ClusterLoader):
        torch.manual_seed(1)
        epochs.append(list(cls(clusters, batch_size=3, shuffle=True)))
    assert len(set(map(shapes, epochs[0]))) == 1
    for batch, expected in zip(*epochs, strict=True):
        assert_sound(batch, data)
        for key, value in expected.items():
            assert torch.equal(unpad(batch)[key], value)


@pytest.mark.parametrize("recursive", [False, True])
def test_metis_finds_the_cliques(recursive):
    clusters = ClusterData(cliques(), 4, recursive, log=False)
    assert sorted(cluster.x.unique().tolist() for cluster in clusters) == [[1], [2], [3], [4]]


def over_budget(strategy, nodes, edges):
    clusters = ClusterData(cliques(), 4, log=False)
    return FixedSizeClusterLoader(clusters, FixedSizeOptions(nodes, edges), 4, strategy)


def test_trimming_is_even_over_clusters_and_keeps_both_directions():
    loader = over_budget(OverSizeStrategy.TrimNodesAndEdges, 25, 80)
    with pytest.warns(IsobatchWarning, match="lost 16 nodes and 288 edges"):
        (batch,) = loader
    assert_sound(batch, cliques())
    assert real(batch, "x").unique(return_counts=True)[1].tolist() == [6] * 4
    assert is_undirected(real(batch, "edge_index"))


def test_skipping_leaves_out_whole_clusters():
    loader = over_budget(OverSizeStrategy.Skip, 99, 200)
    with pytest.warns(IsobatchWarning, match=r"2 cluster\(s\) did not fit"):
        (batch,) = loader
    assert_sound(batch, cliques())
    assert (batch.nodes_mask.sum(), loader.stats.skipped) == (20, (2, 3))


@pytest.mark.filterwarnings("ignore:4 cluster")
def test_a_batch_whose_clusters_are_all_skipped_is_fully_masked():
    (batch,) = over_budget(OverSizeStrategy.Skip, 5, 5)
    assert_sound(batch, cliques())
    assert not batch.graphs_mask.any()


def test_too_small_a_budget_can_be_an_error():
    with pytest.raises(OverSizeError, match="a sample has 40 nodes, but the budget is 25"):
        list(over_budget(OverSizeStrategy.Error, 25, 999))


def test_bad_arguments(monkeypatch):
    with pytest.raises(TypeError, match=r"isobatch\.ClusterData"):
        FixedSizeClusterLoader(web())
    with pytest.raises(ValueError, match="60 nodes cannot be split into 61 parts"):
        ClusterData(web(), 61)
    with pytest.raises(InvalidGraphError, match="holds 0 to 5"):
        ClusterData(Data(edge_index=torch.tensor([[0], [5]]), num_nodes=3), 2)
    monkeypatch.setattr(cluster_data_module, "find_spec", lambda name: None)
    monkeypatch.setattr("torch_geometric.typing.WITH_METIS", False)
    monkeypatch.setattr("torch_geometric.typing.WITH_TORCH_SPARSE", False)
    with pytest.raises(ImportError, match="pip install pymetis"):
        ClusterData(web(), 2, log=False)
