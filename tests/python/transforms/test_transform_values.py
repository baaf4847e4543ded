"""Native transforms give PyG's values, or its distribution."""

import inspect
import pickle
import random

import numpy as np
import pytest
import torch
import torch_geometric.transforms as pyg
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from torch_geometric.data import Data
from transform_support import (
    assert_same_batches,
    assert_same_graph,
    by_label,
    in_memory,
    meshes,
    pyg_batches,
    random_graphs,
    with_transform,
    without_python,
)

import isobatch.transforms as T
from isobatch import DataLoader, InvalidGraphError

pytestmark = pytest.mark.filterwarnings("ignore:.*do not line up")

MATRIX = [[1.0, 2.0, 0.0], [0.5, -1.0, 3.0], [0.0, 4.0, 2.0]]
REDUCTIONS = ("add", "mean", "min", "max", "mul")
CALLS = [
    ("NormalizeFeatures", ["x", "edge_attr", "absent"]),
    ("Constant", 2.5),
    ("Constant", 1.0, False),
    ("OneHotDegree", 9),
    ("OneHotDegree", 9, True, False),
    ("TargetIndegree",),
    ("TargetIndegree", True, 4.0, False),
    ("TargetIndegree", False),
    ("AddRandomWalkPE", 6),
    ("AddRandomWalkPE", 3, None),
    ("Center",),
    ("NormalizeScale",),
    ("LinearTransformation", MATRIX),
    ("Cartesian",),
    ("Cartesian", True, 3.0, False, (-1.0, 2.0)),
    ("Cartesian", False),
    ("LocalCartesian", True, True, (-1.0, 2.0)),
    ("LocalCartesian", False, False),
    ("Distance",),
    ("Distance", True, 3.0, False, (-1.0, 2.0)),
    ("Distance", False),
    ("Spherical",),
    ("Spherical", False),
    ("Spherical", True, 2.0, False),
    ("AddSelfLoops",),
    ("AddSelfLoops", "edge_attr", 2.5),
    ("AddSelfLoops", "edge_attr", torch.tensor([3.0, 4.0])),
    *[("AddSelfLoops", "edge_attr", name) for name in REDUCTIONS],
    *[("ToUndirected", name) for name in REDUCTIONS],
    ("VirtualNode",),
    # Draws that have one outcome.
    *[("RandomRotate", (30, 30), axis) for axis in range(3)],
    ("RandomScale", (2.0, 2.0)),
    ("RandomFlip", -1, 1.0),
]
SEARCHES = [
    ("KNNGraph", 3),
    ("KNNGraph", 6, True, False, "target_to_source"),
    ("KNNGraph", 2, False, True, "source_to_target", True),
    ("RadiusGraph", 1.5, False, 64),
    ("RadiusGraph", 1.5, True, 64, "target_to_source"),
]


def chain(module, *calls):
    return module.Compose([getattr(module, name)(*arguments) for name, *arguments in calls])


def check(graphs, *calls, reference=pyg):
    dataset = in_memory(graphs)
    stored = {key: value.clone() for key, value in dataset._data if torch.is_tensor(value)}
    expected = pyg_batches(with_transform(dataset, chain(reference, *calls)))
    ours = with_transform(dataset, pickle.loads(pickle.dumps(chain(T, *calls))))
    assert_same_batches(pyg_batches(ours), expected)
    with pytest.MonkeyPatch.context() as patch:
        without_python(patch)
        assert_same_batches(DataLoader(ours, 5), expected)
    after = {key: dataset._data[key] for key in stored}
    torch.testing.assert_close(after, stored, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("call", CALLS, ids=str)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_each_transform_gives_pygs_batches(call, dtype):
    check(random_graphs(dtype=dtype), call)


@pytest.mark.parametrize("call", [("Polar",), ("Polar", False), ("RandomRotate", (70, 70))])
def test_in_the_plane(call):
    check(random_graphs(dimensions=2), call)


@pytest.mark.parametrize("corners", [3, 4])
@pytest.mark.parametrize("remove", [False, True])
def test_faces_become_edges(corners, remove):
    check(meshes(corners=corners), ("FaceToEdge", remove), ("Cartesian",))


@pytest.mark.parametrize(
    "call",
    [
        ("Constant", 2.7),
        ("OneHotDegree", 9),
        ("Distance", False),
        ("Spherical",),
        ("AddRandomWalkPE", 4),
        ("AddSelfLoops", "edge_attr", 2.7),
        ("AddSelfLoops",),
        ("AddSelfLoops", "edge_attr", "mean"),
        ("ToUndirected", "mean"),
        ("ToUndirected", "mul"),
        ("VirtualNode",),
    ],
    ids=str,
)
def test_integers_vectors_weights_and_objects(call):
    graphs = random_graphs()
    for graph in graphs:
        graph.x, graph.edge_attr = (9 * graph.x[:, 0]).long(), (9 * graph.edge_attr).int()
        graph.edge_weight = 2 * torch.rand(graph.num_edges)
        graph.edge_type = torch.randint(4, (graph.num_edges,))
        graph.name, graph.num_nodes = f"graph {graph.y}", len(graph.x)
    check(graphs, call)


@pytest.mark.filterwarnings("ignore:.*counted from the largest", "ignore:Unable to accurately")
def test_graphs_of_edges_alone_get_features():
    graphs = [Data(edge_index=graph.edge_index) for graph in random_graphs()]
    check(graphs, ("AddSelfLoops",), ("OneHotDegree", 9), ("VirtualNode",))


def test_graphs_without_edges_and_values_that_are_not_finite():
    graphs = random_graphs()
    graphs[0].edge_index, graphs[0].edge_attr = graphs[0].edge_index[:, :0], torch.empty(0, 2)
    graphs[2].x[1, 1] = graphs[3].pos[graphs[3].edge_index[0, 0], 1] = torch.nan
    names = ("NormalizeFeatures", "Cartesian", "Distance", "TargetIndegree", "NormalizeScale")
    check(graphs, *[(name,) for name in names], ("ToUndirected", "max"), ("AddRandomWalkPE", 3))


SMOOTH = [c for c in CALLS if c[0] not in ("Spherical", "AddSelfLoops", "OneHotDegree")]


@settings(max_examples=settings().max_examples // 2)
@given(st.lists(st.sampled_from(SMOOTH), min_size=2, max_size=4), st.integers(0, 99))
def test_any_chain(calls, seed):
    check(random_graphs(4, dtype=torch.float64, seed=seed), *calls)


def edge_set(edge_index):
    return sorted(map(tuple, edge_index.t().tolist()))


@pytest.mark.parametrize("call", SEARCHES, ids=str)
def test_searches_find_the_pairs_of_a_distance_matrix(call):
    graphs, search = random_graphs(), chain(T, call).transforms[0]
    check(graphs, call, ("Distance",), reference=T)
    for graph in graphs:
        pos = graph.pos.double()
        pos = pos / pos.norm(dim=1, keepdim=True) if getattr(search, "cosine", False) else pos
        distances = torch.cdist(pos, pos).fill_diagonal_(0 if search.loop else torch.inf)
        ranks = distances.argsort().argsort()
        near = ranks < search.k if call[0] == "KNNGraph" else distances < search.r
        near &= distances.isfinite()
        near = near | near.t() if getattr(search, "force_undirected", False) else near
        near = near.t() if search.flow == "source_to_target" else near
        assert edge_set(search(graph).edge_index) == edge_set(near.nonzero().t())


@pytest.mark.peers
@pytest.mark.parametrize("call", SEARCHES[:2] + SEARCHES[3:], ids=str)
def test_searches_find_pygs_pairs(call):
    graphs = random_graphs()
    found = by_label(DataLoader(in_memory(graphs, chain(T, call)), 5))
    for label, graph in enumerate(graphs):
        assert edge_set(found[label].edge_index) == edge_set(chain(pyg, call)(graph).edge_index)


@pytest.mark.parametrize(
    "call",
    [
        ("RandomRotate", (-20, 100), 1),
        ("RandomJitter", [0.1, 0.5, 2]),
        ("RandomScale", (0.5, 2.0)),
        ("RandomFlip", 1, 0.3),
        ("RandomShear", 0.4),
        ("SamplePoints", 3, True, True),
        ("FixedPoints", 3),
        ("FixedPoints", 3, False),
        ("FixedPoints", 7, False, True),
    ],
    ids=str,
)
def test_random_transforms_have_pygs_distribution(call, monkeypatch):

    random.seed(0)
    np.random.seed(0)
    count, pos = 1500, torch.randn(5, 3) * torch.tensor([[1.0], [2.0], [0.3], [1.0], [3.0]])
    mesh = Data(pos=pos, face=torch.tensor([[0, 1, 2], [1, 2, 3], [0, 3, 4], [2, 3, 0]]).t())
    theirs = [chain(pyg, call)(mesh) for _ in range(count)]
    without_python(monkeypatch)
    mesh = mesh if call[0] == "SamplePoints" else Data(pos=pos)
    (ours,) = DataLoader(in_memory([mesh] * count, chain(T, call)), count)
    for key in {"pos", "normal"} & set(theirs[0].keys()):
        expected = torch.stack([graph[key].flatten() for graph in theirs])
        found = ours[key].view(expected.shape)
        # Each coordinate, and mixtures, which also show how coordinates vary together.
        views = torch.cat([torch.eye(found.size(1)), torch.randn(found.size(1), 8)], dim=1)
        found, expected = ((x @ views).round(decimals=3) for x in (found, expected))
        assert stats.ks_2samp(found, expected, method="asymp").pvalue.min() > 1e-4


def test_fixed_points_keeps_features_with_their_points():
    graphs = [Data(pos=g.pos, x=g.pos * 2, y=g.y, num_nodes=len(g.x)) for g in random_graphs()]
    found = by_label(DataLoader(in_memory(graphs, T.FixedPoints(8, replace=False)), 5))
    for label, graph in found.items():
        assert torch.equal(graph.x, graph.pos * 2)
        assert len(graph.pos.unique(dim=0)) == graph.num_nodes == min(8, len(graphs[label].x))


def test_a_label_is_not_taken_for_a_feature_of_a_lone_node():
    graphs = [Data(x=torch.ones(n, 1), edge_index=torch.zeros(2, 0).long(), y=7) for n in (1, 3)]
    (batch,) = DataLoader(in_memory(graphs, T.VirtualNode()), 2)
    assert (batch.y.tolist(), batch.x.flatten().tolist()) == ([7, 7], [1, 0, 1, 1, 1, 0])


def test_the_module_replaces_pygs():
    assert set(pyg.__all__) <= set(T.__all__)
    assert all(issubclass(getattr(T, name), getattr(pyg, name)) for name in pyg.__all__)
    ours = [name for name in pyg.__all__ if getattr(T, name) is not getattr(pyg, name)]
    assert len(ours) == 26
    for name in ours:
        found, expected = (inspect.signature(getattr(m, name)).parameters for m in (T, pyg))
        assert [(p.name, p.default) for p in found.values()] == [
            (p.name, p.default) for p in expected.values()
        ]
    for call in CALLS + SEARCHES:
        assert repr(chain(T, call)) == repr(chain(pyg, call))
    graph = random_graphs(1)[0]
    assert_same_graph(T.Center()(graph), pyg.Center()(graph))


def _hub(graph):
    graph.edge_index[0] = 0


def _stray(graph):
    graph.edge_index[1, 0] = 99


@pytest.mark.parametrize("in_python", [False, True])
@pytest.mark.parametrize(
    ("transform", "damage", "message"),
    [
        (T.OneHotDegree(6), _hub, "graph 3: OneHotDegree has max_degree=6, but node 0 has the de"),
        (T.Center(), None, "graph 0: Center needs 'pos'"),
        (T.KNNGraph(), None, "graph 0: KNNGraph needs 'pos'"),
        (T.FaceToEdge(), _hub, "graph 0: FaceToEdge needs 'face'"),
        (T.SamplePoints(4), _hub, "graph 0: SamplePoints needs 'face'"),
    ],
)
def test_errors_name_the_graph_and_the_transform(transform, damage, message, in_python):
    graphs = random_graphs()
    for graph in graphs:
        graph.pos = graph.pos if damage else None
    if damage:
        damage(graphs[3])
    transform = T.Compose([transform, lambda graph: graph]) if in_python else transform
    with pytest.raises(InvalidGraphError, match=message):
        list(DataLoader(in_memory(graphs, transform), 5))


@pytest.mark.parametrize(
    "transform", [T.Distance(), T.ToUndirected(), T.AddRandomWalkPE(2), T.TargetIndegree()]
)
def test_an_index_outside_its_graph_is_an_error(transform):
    graphs = random_graphs()
    _stray(graphs[7])
    with pytest.raises(InvalidGraphError, match=r"graph 7: \w+ found the index 99"):
        list(DataLoader(in_memory(graphs, transform), 5))


@pytest.mark.parametrize(
    "call",
    [
        ("KNNGraph", 0),
        ("RadiusGraph", -1.0),
        ("KNNGraph", 3, False, False, "up"),
        ("OneHotDegree", -1),
        ("SamplePoints", 0),
        ("RandomScale", 2.0),
        ("LinearTransformation", [[1.0, 2.0]]),
    ],
    ids=str,
)
def test_bad_settings_are_refused_at_once(call):
    with pytest.raises(ValueError, match=f"{call[0]}: "):
        chain(T, call)
