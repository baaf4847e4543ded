"""Whatever PyTorch does to a tensor's memory, no loader reads what has been freed.

`make sanitize` runs these under AddressSanitizer too. Without it, a read after a free shows only
as a crash, so the tensors are large enough to be returned to the system.
"""

import multiprocessing
import weakref

import numpy as np
import pytest
import torch
from sampling_support import allow_trimming, contents, web
from support import Stored, allow_sparse_batches, varied
from torch.utils.data import ConcatDataset
from torch_geometric.data import Data, InMemoryDataset

from isobatch import (
    ArrayLoader,
    ClusterData,
    DataLoader,
    FixedSizeClusterLoader,
    FixedSizeDataLoader,
    FixedSizeLinkNeighborLoader,
    FixedSizeNeighborLoader,
    FixedSizeOptions,
    FixedSizeStrategy,
    OverSizeStrategy,
    StreamPackingSampler,
    unpad,
)
from isobatch._compat import loading

pytestmark = [allow_sparse_batches, allow_trimming]
COUNT, ROWS, WIDTH = 96, 8, 12_000
"""Of graphs, their nodes and their features: 37 MB, above what glibc keeps for reuse."""


def unchanged(data):
    return data


def numbered_rows(count):
    return torch.arange(count, dtype=torch.float32)[:, None].repeat(1, WIDTH)


def large_dataset(transform=None):
    dataset = InMemoryDataset(None, transform)
    dataset._data = Data(x=numbered_rows(COUNT * ROWS), n_id=torch.arange(COUNT * ROWS))
    dataset.slices = {key: torch.arange(COUNT + 1) * ROWS for key in ("x", "n_id")}
    return dataset


def large_graph():
    ring = torch.arange(COUNT * ROWS)
    return Data(x=numbered_rows(len(ring)), edge_index=torch.stack([ring.roll(1), ring]))


def of_graphs(make):
    def build(transform=None, **arguments):
        dataset = large_dataset(transform)
        return make(dataset, **arguments), [dataset._data.x, *dataset.slices.values()]

    return build


def packing(dataset, strategy=FixedSizeStrategy.TightPack, **arguments):
    options = FixedSizeOptions(4 * ROWS + 1, 0, 5)
    return FixedSizeDataLoader(dataset, None, True, options, strategy, **arguments)


def by_sampler(dataset, **arguments):
    return DataLoader(dataset, batch_sampler=StreamPackingSampler(dataset, 9, 32), **arguments)


def of_one_graph(cls):
    def build(**arguments):
        graph, budget = large_graph(), FixedSizeOptions(130, 70)
        loader = cls(graph, [1], batch_size=32, fixed_size_options=budget, **arguments)
        return loader, [graph.x, graph.edge_index]

    return build


def clusters(transform=None, **arguments):
    parts = ClusterData(large_graph(), 24, log=False)
    return FixedSizeClusterLoader(parts, **arguments), [parts.data.x, parts.partition.node_perm]


LOADERS = {
    "variable": of_graphs(lambda dataset, **arguments: DataLoader(dataset, 4, True, **arguments)),
    "sliced": of_graphs(lambda d, **arguments: packing(ConcatDataset([d[:9], d[9:]]), **arguments)),
    "packing sampler": of_graphs(by_sampler),
    "padded": of_graphs(lambda d, **arguments: packing(d, FixedSizeStrategy.PadToMax, **arguments)),
    "skipping": of_graphs(
        lambda d, **arguments: packing(d, over_size_strategy=OverSizeStrategy.Skip, **arguments)
    ),
    "neighbours": of_one_graph(FixedSizeNeighborLoader),
    "links": of_one_graph(FixedSizeLinkNeighborLoader),
    "clusters": clusters,
}


def nodes_in(batches, added=0):
    """Checks each row against the number of its node."""
    seen = set()
    for batch in map(unpad, batches):
        assert torch.equal(batch.x[:, [0, -1]], (batch.n_id + added).float()[:, None].repeat(1, 2))
        seen.update(batch.n_id.tolist())
    return seen


def grow_and_shrink(tensor):
    shape = tensor.shape
    tensor.resize_(tensor.numel() + 1).resize_(shape)


def free_and_restore(tensor):
    values, storage = tensor.clone(), tensor.untyped_storage()
    size = storage.nbytes()
    storage.resize_(0).resize_(size)
    tensor.copy_(values)


MOVES = {
    "share_memory_": lambda tensor: tensor.share_memory_(),
    "resize_": grow_and_shrink,
    "resized storage": free_and_restore,
    "set_": lambda tensor: tensor.set_(tensor.clone()),
    "data": lambda tensor: setattr(tensor, "data", tensor.clone()),
}


@pytest.mark.parametrize("move", MOVES.values(), ids=MOVES)
@pytest.mark.parametrize("make", LOADERS.values(), ids=LOADERS)
def test_memory_may_move_while_batches_are_made_ahead(make, move):
    loader, tensors = make(num_workers=2, prefetch_factor=8)
    batches = iter(loader)
    first = next(batches)
    for tensor in tensors:
        if tensor.untyped_storage().resizable() or "resize" not in move.__name__:
            move(tensor)
    assert len(nodes_in([first, *batches])) == len(nodes_in(loader)) == COUNT * ROWS


REPLACEMENTS = {
    "set_": lambda store: store.x.set_(store.x + 5),
    "data": lambda store: setattr(store.x, "data", store.x + 5),
    "attribute": lambda store: setattr(store, "x", store.x + 5),
    "add_": lambda store: store.x.add_(5),
}


@pytest.mark.parametrize("replace", REPLACEMENTS.values(), ids=REPLACEMENTS)
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("name", ["variable", "sliced", "neighbours", "clusters"])
def test_batches_hold_the_new_values(name, mode, replace):
    with mode():
        loader = LOADERS[name]()[0]
        batches = iter(loader)
        first = nodes_in([next(batches)])
        if name in ("neighbours", "clusters"):
            replace(loader.data if name == "neighbours" else loader.cluster_data.data)
        else:
            replace(getattr(loader.dataset, "datasets", [loader.dataset])[0]._data)
        assert len(first | nodes_in(batches, added=5)) == COUNT * ROWS


@pytest.mark.parametrize("context", ["fork", "spawn", "forkserver"])
@pytest.mark.parametrize("name", ["variable", "packing sampler", "skipping", "neighbours", "links"])
def test_workers_of_every_kind_give_every_graph_in_every_epoch(name, context):
    multiprocessing.set_forkserver_preload(["isobatch", "torch_geometric", __name__])
    loader, _ = LOADERS[name](
        transform=unchanged,
        num_workers=1,
        multiprocessing_context=context,
        persistent_workers=context == "spawn" and name != "skipping",
    )
    assert len(nodes_in(loader)) == len(nodes_in(loader)) == COUNT * ROWS


@pytest.mark.parametrize("context", ["fork", "spawn", "forkserver"])
def test_another_loaders_workers_may_take_the_data(context):
    dataset, parts = large_dataset(), ClusterData(large_graph(), 24, log=False)
    loaders = [packing(dataset, FixedSizeStrategy.PadToMax), FixedSizeClusterLoader(parts)]
    arrays, epochs = ArrayLoader(dataset, 5), [iter(loader) for loader in loaders]
    firsts = [next(epoch) for epoch in epochs]
    worker = multiprocessing.get_context(context).Process(target=id, args=([dataset, parts.data],))
    worker.start()
    worker.join()
    assert dataset._data.x.is_shared() == (context != "fork")
    for first, epoch, loader in zip(firsts, epochs, loaders, strict=True):
        assert len(nodes_in([first, *epoch])) == len(nodes_in(loader)) == COUNT * ROWS
    rows = np.concatenate([batch["x"][batch["nodes_mask"], 0] for batch in arrays])
    assert rows.tolist() == list(range(COUNT * ROWS))


@pytest.mark.parametrize("change", [torch.Tensor.share_memory_, torch.Tensor.zero_])
def test_seeds_and_links_stay_those_that_the_loader_was_given(change):
    data = web(t=torch.arange(60) % 7)
    given = [torch.arange(20, 50), torch.arange(30) % 5 + 3, torch.arange(30) * 2, torch.rand(60)]
    seeds, times, ids, weights = given
    links, labels = data.edge_index[:, :30].clone(), torch.arange(30) + 1
    shared = {"batch_size": 8, "time_attr": "t", "input_id": ids, "seed": 1}
    negatives = {"mode": "binary", "src_weight": weights}
    loaders = [
        FixedSizeNeighborLoader(data, [2], seeds, times, **shared),
        FixedSizeLinkNeighborLoader(
            data, [2], links, labels, times, neg_sampling=negatives, **shared
        ),
    ]
    before = list(map(contents, loaders))
    for tensor in (*given, links, labels):
        change(tensor)
    data.edge_index = data.edge_index.clone()
    for loader in loaders:
        loader.set_epoch(0)
    assert list(map(contents, loaders)) == before


def test_the_graphs_own_edges_stay_the_links_when_it_is_edited():
    data = web()
    links, loader = data.edge_index.clone(), FixedSizeLinkNeighborLoader(data, [1], batch_size=240)
    data.edge_index.copy_(links.flip(0))
    batch = next(iter(loader))
    assert torch.equal(batch.n_id[batch.edge_label_index], links)


def test_an_edit_to_one_of_many_joined_datasets_is_seen():
    parts = [Stored(varied(4)) for _ in range(9)]
    joined = ConcatDataset([ConcatDataset(parts[:3]), *parts[3:]])
    batches = iter(DataLoader(joined, 4))
    next(batches)
    parts[2]._data.y += 10
    parts[7]._data.y = parts[7]._data.y + 20
    assert [int(batch.y[0]) for batch in batches] == [0, 10, 0, 0, 0, 0, 20, 0]


def test_a_tensor_without_its_storage_is_an_error():
    dataset = Stored(varied(4))
    dataset._data.x.untyped_storage().resize_(8)
    with pytest.raises(RuntimeError, match="has lost its storage"):
        list(DataLoader(dataset))


def test_reading_leaves_a_tensor_as_it_was_and_then_lets_go_of_it():
    values = np.ones((20, 2), np.float32)
    is_alive, dataset = weakref.ref(values), Stored([Data(x=torch.ones(2, 2))] * 10)
    dataset._data.x = torch.from_numpy(values)
    dataset.slices["x"].share_memory_()
    batches = iter(DataLoader(dataset))
    next(batches)
    assert dataset._data.x.data_ptr() == values.ctypes.data
    del values
    dataset._data.x.share_memory_()
    assert is_alive() is not None
    assert len(list(batches)) == 9
    assert is_alive() is None
    list(DataLoader(dataset))
    assert dataset._data.x.is_shared()
    assert dataset.slices["x"].is_shared()


def test_without_a_way_to_keep_memory_nothing_is_read_ahead(monkeypatch):
    monkeypatch.setattr(loading, "_PINNER", loading.StoragePinner("no such library"))
    for name in ("variable", "neighbours"):
        loader, tensors = LOADERS[name]()
        batches = iter(loader)
        first = next(batches)
        tensors[0].share_memory_()
        assert len(nodes_in([first, *batches])) == COUNT * ROWS
