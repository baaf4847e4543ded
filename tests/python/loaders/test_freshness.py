"""Loaders never serve stale data, and run users' code when PyG would."""

import threading

import pytest
import torch
from support import (
    Lazy,
    Stored,
    Stream,
    allow_sparse_batches,
    assert_same,
    flat,
    graph,
    hetero,
    members,
    numbered,
    packed,
    shapes_of,
    varied,
)
from torch_geometric.loader import DataLoader as PygLoader
from torch_geometric.transforms import AddSelfLoops, NormalizeFeatures

from isobatch import (
    DataLoader,
    FixedSizeDataLoader,
    FixedSizeOptions,
    FixedSizeStrategy,
    InvalidGraphError,
    IsobatchWarning,
    OverSizeError,
    OverSizeStrategy,
    unpad,
)

pytestmark = allow_sparse_batches
LOADERS = {
    "plain": lambda dataset: DataLoader(dataset, 2),
    "padded": lambda dataset: packed(dataset, 99, 99, 3, strategy=FixedSizeStrategy.PadToMax),
    "packed": lambda dataset: packed(dataset, 99, 99, 3),
}
every_loader = pytest.mark.parametrize("make", LOADERS.values(), ids=LOADERS)


def labels(batches):
    return flat(unpad(batch).y.tolist() for batch in batches)


@every_loader
def test_edits_to_storage_between_epochs_are_seen(make):
    dataset = Stored(varied(4))
    loader = make(dataset)
    assert labels(loader) == [0, 1, 2, 3]
    dataset._data.y.numpy()[0] = 9
    assert labels(loader) == [9, 1, 2, 3]
    dataset._data.y = torch.full((4,), 0.5)
    assert labels(loader) == [0.5] * 4
    dataset.transform = lambda data: data.update({"y": torch.tensor([7.0])})
    assert labels(loader) == [7] * 4


@every_loader
@pytest.mark.parametrize("move", [False, True])
def test_edits_to_storage_within_an_epoch_are_seen(make, move):
    dataset = Stored(varied(40))
    batches = iter(make(dataset))
    next(batches)
    if move:
        dataset._data.y.set_(dataset._data.y + 100)
    else:
        dataset._data.y += 100
    assert labels(batches) == list(range(102, 140))


@every_loader
def test_edits_to_a_list_are_seen(make):
    graphs = varied(3)
    loader = make(graphs)
    assert labels(loader) == [0, 1, 2]
    graphs[0].y += 5
    graphs[1] = graph(30, y=torch.tensor([8]))
    graphs += numbered([2, 2])
    assert (len(loader), labels(loader)) == (3, [5, 8, 2, 0, 1])
    for data in graphs:
        data.extra = data.x + 1
    assert all("extra" in batch for batch in loader)


@every_loader
def test_an_overridden_get_runs_for_every_item_in_every_epoch(make):
    class Counting(Stored):
        offset = 0

        def get(self, index):
            data = super().get(index)
            return data.update({"y": data.y + self.offset})

    dataset = Counting(varied(3))
    loader = make(dataset)
    assert labels(loader) == [0, 1, 2]
    dataset.offset = 10
    assert labels(loader) == [10, 11, 12]


@every_loader
def test_user_code_runs_on_the_calling_thread_and_never_ahead(make):
    calls = []

    def transform(data):
        calls.append((int(data.y), threading.get_ident()))
        return data

    loader = make(Stored(varied(6), transform))
    calls.clear()
    for _ in range(2):
        for step, _batch in enumerate(loader, 1):
            assert calls == [(i, threading.get_ident()) for i in range(2 * step)]
        assert len(calls) == 6
        calls.clear()


@every_loader
def test_random_transforms_draw_what_they_would_in_pyg(make):
    dataset = Stored(varied(6), lambda data: data.update({"x": torch.rand_like(data.x)}))
    results = []
    for build in (make, lambda d: PygLoader(d, 2)):
        torch.manual_seed(1)
        results.append([(unpad(batch).x, torch.rand(1)) for batch in build(dataset)])
    assert_same(*results)


def test_planning_reads_a_lazy_dataset_once():
    dataset = Lazy(varied(300))
    loader = packed(dataset, shuffle=True)
    assert dataset.reads.count(299) == 1
    for _ in range(2):
        dataset.reads.clear()
        assert len(loader) == len(batches := members(loader))
        assert dataset.reads == flat(batches)


def test_a_transform_that_keeps_sizes_is_planned_without_running_it_everywhere():
    calls = []

    def transform(data):
        calls.append(data)
        return NormalizeFeatures()(data).update({"degree": torch.ones(data.num_nodes), "tag": 1})

    graphs = varied(300)
    loader = packed(Stored(graphs, transform))
    assert len(calls) < 100
    assert (len(loader), members(loader)) == (len(packed(graphs)), members(packed(graphs)))


def drop_edges(data):
    return data.update({"edge_index": data.edge_index[:, torch.rand(data.num_edges) < 0.5]})


@pytest.mark.parametrize("workers", [0, 2])
def test_a_transform_that_changes_sizes_is_packed_as_items_arrive(workers):
    graphs = varied(100)
    loader = packed(Stored(graphs, AddSelfLoops()), num_workers=workers)
    with pytest.raises(TypeError, match="transform changes them"):
        len(loader)
    assert_same(list(loader), list(packed([AddSelfLoops()(data) for data in graphs])))
    batches = list(packed(Stored(graphs, drop_edges), shuffle=True, num_workers=workers))
    assert sorted(flat(members(batches))) == list(range(100))
    assert all(shapes_of(batch) == shapes_of(batches[0]) for batch in batches)


def test_graphs_that_outgrow_their_plan_are_packed_again():
    dataset = Lazy(numbered([2] * 8))
    loader = packed(dataset, 9)
    dataset.graphs[1] = graph(7, y=torch.tensor([1]))
    with pytest.warns(IsobatchWarning, match="changed size since the epoch was planned"):
        assert members(loader) == [[0], [1], [2, 3], [4, 5, 6, 7]]
    assert members(loader) == [[0], [1], [2, 3, 4, 5], [6, 7]]


def test_an_iterable_dataset_is_read_once_in_order():
    graphs = [data.update({"w": torch.ones(data.num_nodes)}) for data in varied(150)]
    assert_same(list(packed(Stream(iter(graphs)))), list(packed(graphs)))
    with pytest.raises(ValueError, match="Pass fixed_size_options"):
        FixedSizeDataLoader(Stream(graphs), 4)


@pytest.mark.parametrize(
    ("last", "text"),
    [
        (graph(2), "graph 100 has no 'y'"),
        (graph(2, y=torch.ones(1).long(), z=1), "graph 100 has 'z'"),
        (graph(2, y=torch.ones(1)), r"graph 100: 'y' is float32 \[\*\], but .* int64"),
        (graph(2, y=torch.ones(2).long()), "graph 100: 'y' has 2 rows"),
        (hetero(1, 1), "graph 100 is a HeteroData"),
    ],
)
def test_a_later_conflict_in_a_stream_is_an_error(last, text):
    loader = FixedSizeDataLoader(Stream([*varied(100), last]), None, False, FixedSizeOptions(9, 9))
    with pytest.raises(InvalidGraphError, match=text):
        list(loader)


def test_a_stream_may_lack_types_that_it_had():
    bare = hetero(2, 2)
    del bare["i"], bare["u", "buys", "i"]
    batches = list(packed(Stream([bare] * 9 + [hetero(2, 2)] + [bare] * 80), 9, 9, 3))
    assert all(shapes_of(batch) == shapes_of(batches[0]) for batch in batches)
    assert sum(int(batch["i"].nodes_mask.sum()) for batch in batches) == 2


def crop(data):
    return data.subgraph(torch.arange(min(data.num_nodes, 10)))


def test_a_transform_that_changes_only_the_largest_graphs_is_noticed():
    graphs = [graph(n, y=torch.tensor([0])) for n in [5] * 100 + [500, 5]]
    assert len(flat(members(packed(Stored(graphs, crop))))) == 102


@pytest.mark.filterwarnings("ignore:.*skipped")
def test_a_new_transform_is_planned_anew():
    dataset = Stored(numbered([2, 50, 2]), NormalizeFeatures())
    loader = packed(dataset, over_size_strategy=OverSizeStrategy.Skip)
    assert flat(members(loader)) == [0, 2]
    dataset.transform = lambda data: crop(data).update({"extra": 1})
    assert flat(members(loader)) == [0, 1, 2]


@pytest.mark.parametrize(
    "bad", [graph(50), graph(5, edge_index=torch.tensor([[0], [9]]))], ids=["size", "index"]
)
def test_an_error_in_a_stream_spares_the_other_batches(bad):
    graphs = numbered([5] * 20)
    graphs[10] = bad.update({"y": torch.tensor([10])})
    batches, seen = iter(packed(Stream(graphs), 16, 99, 9)), []
    with pytest.raises((OverSizeError, InvalidGraphError), match="graph 10"):
        seen.extend(batches)
    seen.extend(batches)
    assert {10} <= set(range(20)) - set(flat(members(seen))) <= {9, 10, 11}


class EveryNth:
    """A batch sampler with a sampler, and a setting of its own."""

    def __init__(self):
        self.sampler, self.step = range(8), 1

    def __len__(self):
        return len(self.sampler[:: self.step])

    def __iter__(self):
        return ([index] for index in self.sampler[:: self.step])


def test_batches_that_change_after_len_are_followed():
    batches, sampler = [[0, 1], [2, 3]], EveryNth()
    loaders = [packed([graph(3, 2)] * 8, 7, 5, 3, batch_sampler=x) for x in (batches, sampler)]
    assert [*map(len, loaders)] == [2, 4]
    batches[:], sampler.step = [[4, 5], [6, 7]], 2
    assert [list(x) and list(x.order) for x in loaders] == [[4, 5, 6, 7], [0, 2, 4, 6]]
