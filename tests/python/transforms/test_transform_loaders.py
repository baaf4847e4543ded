"""How loaders and tables run transforms: sizes, draws, resuming, and the way through Python."""

import copy
import pickle
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import torch
import torch_geometric.transforms as pyg
from torch.utils.data import ConcatDataset, Subset
from torch_geometric.data import Data, HeteroData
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
from isobatch import (
    ArrayLoader,
    DataLoader,
    DenseDataLoader,
    FixedSizeDataLoader,
    FixedSizeOptions,
    FixedSizeStrategy,
    GraphTable,
    IsobatchWarning,
    make_static,
    nn,
    unpad,
)
from isobatch._reading import stored_items
from isobatch.ipu import Options

pytestmark = pytest.mark.filterwarnings("ignore:.*padding:isobatch.IsobatchWarning")

GROWING = T.Compose([T.ToUndirected(), T.VirtualNode(), T.AddSelfLoops("edge_attr"), T.Distance()])
RANDOM = T.Compose([T.RandomRotate(90), T.RandomJitter(0.1)])


def packed(dataset, size=4, loader=FixedSizeDataLoader, **arguments):
    options = FixedSizeOptions.plan(dataset, size)
    strategy = FixedSizeStrategy.TightPack
    return loader(
        dataset, shuffle=True, fixed_size_options=options, fixed_size_strategy=strategy, **arguments
    )


def positions(loader):
    return torch.cat([graph.pos for _, graph in sorted(by_label(loader).items())])


@pytest.mark.parametrize("transform", [GROWING, T.RadiusGraph(1.0), T.KNNGraph(5)], ids=repr)
@pytest.mark.parametrize("workers", [0, 2])
def test_a_packed_epoch_is_that_of_a_snapshot(transform, workers, monkeypatch):
    dataset = in_memory(random_graphs(30), transform)
    snapshot = packed(GraphTable.from_dataset(dataset), seed=1)
    without_python(monkeypatch)
    loader = packed(dataset, seed=1, num_workers=workers)
    assert loader.fixed_size_options == snapshot.fixed_size_options
    assert len(loader) == len(snapshot)
    assert_same_batches(loader, snapshot)
    assert loader.stats == snapshot.stats


def test_steps_for_an_ipu_end_with_masked_batches(monkeypatch):
    dataset = in_memory(random_graphs(30), GROWING)
    make = partial(packed, seed=1, steps_per_epoch=5)
    expected = make(GraphTable.from_dataset(dataset), options=Options().deviceIterations(3))
    without_python(monkeypatch)
    assert_same_batches(make(dataset, options=Options().deviceIterations(3)), expected)


def test_edges_that_follow_a_draw_are_planned_by_a_bound(monkeypatch):
    without_python(monkeypatch)
    transform = T.Compose([T.RandomScale((0.01, 5)), T.RadiusGraph(1.0, max_num_neighbors=3)])
    loader = packed(in_memory(random_graphs(30), transform))
    length, edges = len(loader), set()
    for _ in range(8):
        batches = list(loader)
        assert (len(batches), sum(int(b.graphs_mask.sum()) for b in batches)) == (length, 30)
        edges.add(sum(int(batch.edges_mask.sum()) for batch in batches))
    assert len(edges) > 1


def test_exact_sizes_follow_edits_to_the_data_the_selection_and_the_settings():
    search = T.RadiusGraph(0.5, max_num_neighbors=3)
    dataset = in_memory([Data(pos=torch.randn(8, 3) * (i % 2)) for i in range(40)], search)
    subset = Subset(dataset, list(range(1, 40, 2)))
    loader = FixedSizeDataLoader(
        subset,
        fixed_size_options=FixedSizeOptions(200, 50, 21),
        fixed_size_strategy=FixedSizeStrategy.StreamPack,
    )
    few = len(loader)
    assert few < 10
    subset.indices[:] = range(0, 40, 2)
    assert len(loader) == 10
    subset.indices[:] = range(1, 40, 2)
    assert len(loader) == few
    search.r = 100.0
    assert len(loader) == 10
    dataset._data.pos *= 1e6
    assert len(loader) == len(list(loader)) == 1


def test_draws_follow_from_the_seed_the_epoch_and_the_graph():
    dataset = in_memory(random_graphs(30), RANDOM)
    loader = packed(dataset, seed=3)
    first, second = positions(loader), positions(loader)
    assert (first != second).all()
    assert (first != positions(packed(dataset, seed=4))).all()
    assert torch.equal(first, positions(FixedSizeDataLoader(dataset, 8, seed=3, num_workers=2)))
    graphs = {}
    for rank in range(3):
        loader = packed(dataset, 3, seed=3, rank=rank, world_size=3)
        loader.set_epoch(1)
        graphs |= by_label(batch for batch in map(_real, loader) if batch is not None)
    assert torch.equal(second, torch.cat([graphs[label].pos for label in range(30)]))


def _real(batch):
    return unpad(batch) if batch.graphs_mask.any() else None


LOADERS = {
    "plain": partial(DataLoader, batch_size=4, shuffle=True),
    "persistent": partial(DataLoader, batch_size=4, num_workers=1, persistent_workers=True),
    "padded": partial(FixedSizeDataLoader, batch_size=5),
    "packed": packed,
    "arrays": partial(ArrayLoader, batch_size=5),
}


@pytest.mark.parametrize("name", LOADERS)
def test_each_epoch_draws_anew_and_resumes_exactly(name, monkeypatch):
    without_python(monkeypatch)
    dataset = in_memory([Data(pos=torch.ones(4, 3)) for _ in range(20)], RANDOM)
    loader = LOADERS[name](dataset)
    first = [np.asarray(batch["pos"]) for batch in loader]
    batches = iter(loader)
    assert (np.asarray(next(batches)["pos"])[:4] != first[0][:4]).all()
    assert (first[0][:4] != first[0][4:8]).all()
    state = loader.state_dict()
    expected = [batch["pos"].tolist() for epoch in (batches, loader) for batch in epoch]
    torch.manual_seed(9)
    resumed = pickle.loads(pickle.dumps(LOADERS[name](dataset)))
    resumed.load_state_dict(state)
    assert [batch["pos"].tolist() for _ in range(2) for batch in resumed] == expected


def test_selections_and_excluded_keys(monkeypatch):
    whole = in_memory(random_graphs(), T.Distance())
    table = GraphTable.from_dataset(random_graphs(5), transform=T.Distance())
    dataset = ConcatDataset([whole[[7, 2, 9]], Subset(whole, [0, 11]), table[1:]])
    arguments = {"exclude_keys": ["pos", "y"], "follow_batch": ["edge_attr"]}
    expected = pyg_batches(dataset, 4, **arguments)
    mixed = ConcatDataset([whole, with_transform(whole, T.Distance(norm=False))])
    assert_same_batches(DataLoader(mixed, 5), pyg_batches(mixed))
    without_python(monkeypatch)
    assert_same_batches(DataLoader(dataset, 4, **arguments), expected)


def test_an_edit_during_an_epoch_is_seen():
    dataset = in_memory(random_graphs(), T.Center())
    batches = iter(DataLoader(dataset, 2))
    next(batches)
    dataset._data.pos.zero_()
    assert not next(batches).pos.any()
    dataset.transform = T.NormalizeScale()
    with pytest.raises(RuntimeError, match="transform changed during an epoch"):
        next(batches)


def test_a_dense_loader_stacks_sampled_points_and_refuses_edges_of_two_sizes(monkeypatch):
    clouds = [Data(pos=torch.randn(5, 3) * i) for i in (0, 9)]
    with pytest.raises(ValueError, match="cannot be stacked"):
        list(DenseDataLoader(in_memory(clouds, T.RadiusGraph(1.0)), 2))
    without_python(monkeypatch)
    (batch,) = DenseDataLoader(in_memory(meshes(), T.SamplePoints(7)), 6)
    assert batch.pos.shape == (6, 7, 3)


class Doubled(T.Center):
    def forward(self, data):
        data.pos = 2 * super().forward(data).pos
        return data


def _half(graph):
    graph.pos = graph.pos.half()


def _nested(graph):
    graph.parts = {"a": torch.ones(2), "b": graph.x}


@pytest.mark.parametrize(
    ("transform", "change"),
    [
        (Doubled(), None),
        (T.Compose([T.Center(), pyg.Distance(), lambda graph: graph]), None),
        (T.Center(), _half),
        (T.Compose([T.VirtualNode(), Doubled()]), _nested),
        (T.VirtualNode(), _nested),
        (T.AddRandomWalkPE(2, "walk_index"), None),
    ],
)
@pytest.mark.filterwarnings("ignore::isobatch.IsobatchWarning")
def test_what_has_no_native_form_runs_in_python(transform, change):
    graphs = [Data(**{**graph.to_dict(), "name": str(graph)}) for graph in random_graphs(1) * 6]
    for graph in graphs if change else ():
        change(graph)
    dataset = in_memory(graphs, transform)
    for ours, theirs in zip(DataLoader(dataset, 5), pyg_batches(dataset), strict=True):
        torch.testing.assert_close(ours.pop("parts", 0), theirs.pop("parts", 0))
        assert_same_graph(ours, theirs)


def test_heterogeneous_graphs_reach_a_transform_whole():
    graphs = [HeteroData(name=str(n)) for n in range(2, 8)]
    for n, graph in enumerate(graphs, 2):
        graph["a"].x, graph["b"].z = torch.randn(n, 2), torch.ones(n + 1)
        graph["b"].num_nodes = n + 1
        graph["a", "to", "b"].edge_index = torch.randint(n, (2, n + 3))
    dataset = in_memory(graphs, T.Compose([T.ToUndirected(), T.Constant()]))
    for ours, theirs in zip(DataLoader(dataset, 4), pyg_batches(dataset, 4), strict=True):
        assert (ours.name, ours.metadata()) == (theirs.name, theirs.metadata())
        torch.testing.assert_close(ours.x_dict, theirs.x_dict)
        torch.testing.assert_close(ours.edge_index_dict, theirs.edge_index_dict)


def _shift(graph):
    graph.x += 1
    return graph


@pytest.mark.parametrize("workers", [0, 1])
def test_a_python_transform_gets_copies_made_from_the_storage(workers, monkeypatch):
    whole = in_memory(random_graphs(), _shift)
    dataset = Subset(whole[[9, 1, 4, 7, 0, 3]], [-1, 2, 0, 4, 1])
    expected = pyg_batches(copy.deepcopy(dataset), 2)
    monkeypatch.setattr("torch_geometric.data.in_memory_dataset.separate", None)
    loader = DataLoader(dataset, 2, num_workers=workers)
    assert_same_batches(loader, expected)
    assert_same_batches(loader, expected)
    whole._data.x = torch.zeros_like(whole._data.x)
    assert all((batch.x == 1).all() for batch in loader)


@pytest.mark.parametrize("loader", [DataLoader, FixedSizeDataLoader])
def test_a_slow_stock_transform_is_pointed_out_once(loader, monkeypatch):
    monkeypatch.setattr(stored_items, "SECONDS_BEFORE_ADVICE", 10)
    now = [0.0]
    for module in ("isobatch._reading.stored_items", "isobatch._epochs.fetcher"):
        monkeypatch.setattr(f"{module}.thread_time", lambda: now[0])

    def takes_a_second(transform, graph):
        now[0] += 1
        return transform.forward(graph)

    monkeypatch.setattr(pyg.BaseTransform, "__call__", takes_a_second)
    dataset = in_memory(random_graphs(), pyg.Compose([pyg.Center(), T.Distance()]))
    epochs = loader(dataset, 4)
    with pytest.warns(IsobatchWarning, match="in PyG's Center. With `import isobatch") as given:
        list(epochs), list(epochs)
    assert sum("Center" in str(warning.message) for warning in given) == 1
    list(loader(with_transform(dataset, pyg.NormalizeRotation()), 4))


def test_a_table_keeps_its_transform(tmp_path):
    graphs = random_graphs()
    written = GraphTable.write(tmp_path, graphs, transform=T.Center())
    opened = GraphTable.open(tmp_path, transform=T.Center())
    for table in (written, opened, GraphTable.from_dataset(graphs, transform=T.Center())):
        copies = pickle.loads(pickle.dumps(table)), copy.deepcopy(table), table[[0, 1, 2]]
        for other in (table, *copies, GraphTable.from_dataset(table)):
            assert_same_graph(other[2], pyg.Center()(graphs[2]))
    assert np.array_equal(opened.arrays(2)["pos"], graphs[2].pos)
    opened.transform = _shift
    assert_same_batches(DataLoader(opened, 5), pyg_batches(opened))
    assert by_label(packed(opened))[3].x.equal(graphs[3].x + 1)


def test_an_array_loader_gives_the_arrays_of_a_snapshot():
    dataset = in_memory(random_graphs(30), GROWING)
    both = GraphTable.from_dataset(with_transform(dataset, T.Compose([GROWING, T.Constant()])))
    expected = packed(both, loader=ArrayLoader, exclude_keys=["pos"])
    found = packed(dataset, loader=ArrayLoader, exclude_keys=["pos"], transform=T.Constant())
    for ours, theirs in zip(found, expected, strict=True):
        torch.testing.assert_close(ours, theirs)
    with pytest.raises(TypeError, match=r"only native transforms, but <function _shift"):
        ArrayLoader(both, 4, transform=_shift)
    halves = GraphTable.from_dataset([{"pos": np.ones((2, 3), np.float16)}])
    with pytest.raises(TypeError, match="Center has no native form for graphs with such a 'pos'"):
        ArrayLoader(halves, 4, transform=T.Center())


WITHOUT_TORCH = """
import sys
sys.modules["torch"] = None
import numpy as np
import isobatch.transforms as T
from isobatch import ArrayLoader, FixedSizeOptions, GraphTable

square = {"pos": np.float32([[0, 0], [1, 0], [0, 3]]), "edge_index": np.int32([[0], [1]])}
steps = [T.LinearTransformation([[2, 0], [0, 1]]), T.AddSelfLoops(), T.RandomRotate(90)]
table = GraphTable.from_dataset([square] * 2, transform=T.Compose([*steps, T.Distance(False)]))
(batch,) = ArrayLoader(table, fixed_size_options=FixedSizeOptions.from_dataset(table, 3))
assert batch["edge_index"].dtype == np.int32
assert batch["edge_index"][1, :8].tolist() == [1, 0, 1, 2, 4, 3, 4, 5]
assert np.allclose(batch["edge_attr"][:8, 0], [2, 0, 0, 0] * 2)
"""


def test_an_array_loader_transforms_without_pytorch():
    subprocess.run([sys.executable, "-c", WITHOUT_TORCH], check=True, timeout=60)


class Pooling(torch.nn.Module):
    def __init__(self, transform):
        super().__init__()
        self.transform = transform

    def forward(self, batch):
        cluster = nn.voxel_grid(batch.pos, 1.0, batch.batch, start=-9.0, end=9.0)
        return nn.max_pool(cluster, batch, transform=self.transform).edge_attr


@pytest.mark.skipif(torch.__version__ < "2.8", reason="Dynamo cannot make a pooled batch")
def test_a_static_model_pools_with_a_transform_in_one_graph():
    batch = next(iter(FixedSizeDataLoader(in_memory(random_graphs()), 4)))
    compiled = torch.compile(make_static(Pooling(T.Cartesian())), backend="eager", fullgraph=True)
    torch.testing.assert_close(compiled(batch), make_static(Pooling(pyg.Cartesian()))(batch))
