"""`DataLoader` gives what PyG's gives: the same values, order and use of random numbers."""

import copy
import pickle
from collections import namedtuple
from itertools import count, islice

import numpy as np
import pytest
import torch
from support import Lazy, Stored, Stream, assert_same, every_source, graph, hetero, numbered, varied
from torch.utils import data as torch_data
from torch_geometric import EdgeIndex, Index
from torch_geometric.data import Batch, Data, TemporalData
from torch_geometric.loader import DataLoader as PygLoader

from isobatch import DataLoader, GraphTable, IsobatchWarning
from isobatch.datasets import GeneratedMolecules


def assert_like_pyg(dataset, batch_size=2, **arguments):
    ours, theirs = (list(cls(dataset, batch_size, **arguments)) for cls in (DataLoader, PygLoader))
    assert_same(ours, theirs)
    return ours, theirs


class Noisy(torch_data.Sampler):
    """Uses the global generator when started, and again for every index."""

    def __iter__(self):
        shift = int(torch.randint(23, ()))
        return ((shift + int(torch.randint(23, ()))) % 23 for _ in range(23))

    def __len__(self):
        return 23


class NoisyBatches(Noisy):
    def __iter__(self):
        return ([index, 0] for index in super().__iter__())


def generator():
    return torch.Generator().manual_seed(5)


ORDERS = {
    "sequential": lambda: {"batch_size": 5},
    "shuffle": lambda: {"batch_size": 5, "shuffle": True},
    "generator": lambda: {"batch_size": 5, "shuffle": True, "generator": generator()},
    "generator, exact": lambda: {"batch_size": 23, "shuffle": True, "generator": generator()},
    "global generator": lambda: {
        "batch_size": 4,
        "shuffle": True,
        "drop_last": True,
        "generator": torch.default_generator,
    },
    "replacement": lambda: {
        "batch_size": 5,
        "sampler": torch_data.RandomSampler(range(23), True, 70),
    },
    "replacement, generator": lambda: {
        "batch_size": 5,
        "sampler": torch_data.RandomSampler(range(23), True, 70, generator()),
    },
    "weighted": lambda: {
        "batch_size": 5,
        "sampler": torch_data.WeightedRandomSampler(torch.arange(23), 30),
    },
    "subset": lambda: {
        "batch_size": 2,
        "sampler": torch_data.SubsetRandomSampler(torch.arange(3, 9)),
    },
    "distributed": lambda: {
        "batch_size": 5,
        "sampler": torch_data.DistributedSampler(range(23), 2, 1),
    },
    "negative": lambda: {"batch_size": 2, "sampler": [-1, 0, -23]},
    "custom": lambda: {"batch_size": 5, "sampler": Noisy()},
    "custom batches": lambda: {"batch_sampler": NoisyBatches()},
}


@pytest.mark.parametrize("order", ORDERS.values(), ids=ORDERS)
@pytest.mark.parametrize("source", [Stored, list])
@pytest.mark.parametrize(
    "workers", [{}, {"num_workers": 1}, {"num_workers": 1, "persistent_workers": True}], ids=str
)
def test_uses_random_numbers_when_pyg_does(order, source, workers):
    dataset = source(varied(23))
    logs = []
    for cls in (DataLoader, PygLoader):
        torch.manual_seed(3)
        loader, log = cls(dataset, **order(), **workers), []
        for steps in (None, 1, 4, None):
            batches = iter(loader)
            log.append(torch.rand(1))
            log += [(batch.y, torch.rand(1)) for batch in islice(batches, steps)]
        logs.append(log)
    assert_same(*logs)


def test_a_large_dataset_is_shuffled_as_in_pyg():
    dataset, orders = GeneratedMolecules(70_000), []
    for cls in (DataLoader, PygLoader):
        torch.manual_seed(1)
        orders.append(list(islice(cls(dataset, 50, True), 2)))
    assert_same(*orders)


def test_an_endless_sampler_is_read_as_it_goes():
    loader = DataLoader(Stored(varied(3)), 2, sampler=(i % 3 for i in count()))
    assert [batch.y.tolist() for batch in islice(loader, 3)] == [[0, 1], [2, 0], [1, 2]]


@every_source
def test_batches_behave_like_pyg_batches(source):
    graphs = varied(4)
    loader = DataLoader(source(graphs), 4)
    batch = next(iter(loader))
    assert isinstance(loader, torch_data.DataLoader)
    assert len(iter(loader)) == 1
    assert_same(batch.to_data_list(), graphs)
    assert_same(batch[[3, 1]], [graphs[3], graphs[1]])
    assert_same(batch.clone().to("cpu")[-2 % 4], graphs[2])
    assert_same(copy.deepcopy(batch), batch)
    assert batch.clone().to("meta").x.is_meta
    assert repr(batch) == repr(Batch.from_data_list(graphs))
    assert_same(list(pickle.loads(pickle.dumps(DataLoader(graphs, 4)))), [batch])


@pytest.mark.gpu
def test_pins_memory_and_reads_cuda_tensors():
    assert next(iter(DataLoader(Stored(varied(4)), 2, pin_memory=True))).x.is_pinned()
    batch = next(iter(DataLoader([data.cuda() for data in varied(4)], 2)))
    assert batch.x.is_cuda
    assert batch.batch.is_cuda


def test_pin_memory_reaches_every_tensor(monkeypatch):
    monkeypatch.setattr(torch.accelerator, "is_available", lambda: True)
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor, *_: tensor.to("meta"))
    batch = next(iter(DataLoader(Stored(varied(4)), 2, pin_memory=True)))
    assert all(value.is_meta for _, value in batch)


class Pair(Data):
    def __inc__(self, key, value, *args, **kwargs):
        if key == "edge_index":
            return torch.tensor([[self.x_s.size(0)], [self.x_t.size(0)]])
        if key == "columns":
            return torch.tensor([self.x_s.size(0), self.x_t.size(0)])
        return {"shift": 0.5, "back": -2, "cluster": 3}.get(key, 0)

    def __cat_dim__(self, key, value, *args, **kwargs):
        return {"stacked": None, "middle": 1}.get(key, super().__cat_dim__(key, value))


class Needy(Data):
    def __init__(self, x, tag):
        super().__init__(x=x, tag=tag)
        self._cache = []


def pair(n):
    ends = torch.stack([torch.randint(n, (4,)), torch.randint(n + 2, (4,))])
    return Pair(
        x_s=torch.randn(n, 2),
        x_t=torch.randn(n + 2, 3),
        edge_index=ends,
        columns=ends.t(),
        stacked=torch.randn(2, 3),
        middle=torch.randn(2, n, 3),
        shift=torch.randn(n),
        back=torch.arange(n),
        cluster=n,
        num_nodes=n,
    )


def sparse(n):
    return (torch.rand(n, n) * torch.eye(n)).to_sparse()


RARE_ITEMS = {
    "hooks": pair,
    "constructor": lambda n: Needy(torch.randn(n, 1), "t"),
    "no nodes": lambda n: Data(y=torch.randn(n)),
    "no keys": lambda n: Data(),
    "sparse": lambda n: graph(n, adj=sparse(n), csr=torch.eye(n, 9).to_sparse_csr()),
    "sparse only": lambda n: Data(adj_t=sparse(n)),
    "edge index": lambda n: graph(n, edge_index=EdgeIndex([[0, 0], [0, n - 1]], sort_order="row")),
    "index": lambda n: graph(n, sub_batch=Index([0, n], is_sorted=True)),
    "batch key": lambda n: graph(n, batch=torch.arange(n) // 2, ptr=torch.zeros(1)),
    "objects": lambda n: graph(
        n, a=np.arange(n), b=["c"] * n, d={}, e=np.int64(n), f=True, g={"h": None}
    ),
    "numpy x": lambda n: Data(x=np.ones((n, 2)), edge_index=torch.tensor([[0], [n - 1]])),
    "mixed dtypes": lambda n: graph(
        n, a=torch.ones(n, dtype=torch.int32 if n % 2 else torch.float64), b=n if n % 2 else 0.5
    ),
    "placeholder": lambda n: graph(n, a=torch.ones(n, 3) if n % 2 else torch.tensor([])),
    "rare dtypes": lambda n: graph(
        n, a=torch.rand(n).to(torch.float8_e4m3fn), b=torch.arange(n).to(torch.uint16)
    ),
    "lazy signs": lambda n: graph(
        n,
        a=torch.randn(n, dtype=torch.cdouble).conj(),
        b=torch.randn(1, dtype=torch.cfloat).conj().imag,
    ),
    "expanded": lambda n: graph(
        n, a=torch.arange(3.0).expand(n, 3), b=torch.ones(1, 1).expand(n, 2)
    ),
    "key order": lambda n: Data(
        **dict(list({"a": torch.ones(n), "num_nodes": n, "b": "t"}.items())[:: (-1) ** n])
    ),
    "temporal": lambda n: TemporalData(src=torch.arange(n), dst=torch.arange(n), t=torch.arange(n)),
    "batches": lambda n: Batch.from_data_list(varied(n)),
    "tuples": lambda n: (graph(n), hetero(n, 2), n, 0.5, "t", torch.ones(2)),
    "dicts": lambda n: {"a": [graph(n), graph(2)], "b": namedtuple_of(graph(n), n)},
}
namedtuple_of = namedtuple("Sample", "graph label")


@pytest.mark.filterwarnings("ignore:Sparse", "ignore:Unable to accurately infer")
@pytest.mark.parametrize("make", RARE_ITEMS.values(), ids=RARE_ITEMS)
def test_rare_items(make):
    assert_like_pyg([make(n) for n in (3, 2, 1, 4, 5)])


@pytest.mark.filterwarnings("ignore:Sparse", "ignore:Unable to accurately infer")
@pytest.mark.parametrize("source", [Stored, GraphTable.from_dataset])
@pytest.mark.parametrize(
    "name",
    [
        "hooks",
        "constructor",
        "no nodes",
        "sparse only",
        "edge index",
        "batch key",
        "objects",
        "rare dtypes",
    ],
)
@pytest.mark.filterwarnings("ignore:'ptr' is the key")
def test_rare_items_in_storage(name, source):
    graphs = [RARE_ITEMS[name](n) for n in (3, 2, 1, 4, 5)]
    if name == "constructor" and source is Stored:
        pytest.skip("PyG cannot store a class that requires arguments")
    assert_like_pyg(source(graphs))


def test_hooks_round_trip_and_follow():
    ours, theirs = assert_like_pyg(
        [pair(n) for n in (3, 2, 4)], 3, follow_batch=["x_s", "stacked", "shift"]
    )
    assert_same(ours[0].to_data_list(), theirs[0].to_data_list())


def test_edge_index_keeps_its_metadata():
    ours, _ = assert_like_pyg([RARE_ITEMS["edge index"](n) for n in (2, 3)])
    assert ours[0].edge_index.is_sorted_by_row


def test_gradients_reach_the_items():
    weights = [torch.ones(n, 2, requires_grad=True) for n in (2, 3)]
    batch = next(iter(DataLoader([Data(x=w) for w in weights], 2)))
    (batch.x * batch.batch[:, None]).sum().backward()
    assert [w.grad.unique().tolist() for w in weights] == [[0], [1]]


@pytest.mark.parametrize("drop_last", [False, True])
def test_iterable_dataset(drop_last):
    assert_like_pyg(Stream(varied(7)), 3, drop_last=drop_last)


def test_datasets_with_other_keys_and_unbatched_samplers():
    graphs = numbered([2, 3, 4])
    assert_like_pyg(dict(zip("abc", graphs, strict=True)), sampler=["c", "a"])
    assert_like_pyg(Lazy(graphs), None, sampler=[[0, 2], [1]])


def test_collate_fn_is_ignored_with_a_warning_unless_it_is_the_loaders_own():
    graphs = varied(2)
    with pytest.warns(IsobatchWarning, match="collate_fn is ignored"):
        loader = DataLoader(graphs, 2, collate_fn=len)
    assert_same(
        list(DataLoader(graphs, 2, collate_fn=loader.collate_fn)), [loader.collate_fn(graphs)]
    )
    loader.collate_fn = len
    assert list(loader) == [2]


def test_empty_datasets():
    assert list(DataLoader([], 2)) == list(DataLoader(Stored(varied(3))[:0], 2)) == []
