"""A change inside PyTorch or PyG costs speed or one feature, and never gives a wrong batch."""

import pytest
import torch
import torch_geometric
from support import (
    Stored,
    allow_sparse_batches,
    assert_same,
    flat,
    graph,
    hetero,
    members,
    packed,
    varied,
)
from torch.utils.data import DistributedSampler, RandomSampler
from torch_geometric.data import Data, storage

from isobatch import DataLoader, FixedSizeDataLoader, unpad
from isobatch._compat import batches, graphs, keys, loading, samplers

pytestmark = allow_sparse_batches
CHECKS = (
    batches._builds_directly,
    batches.splits_as_expected,
    graphs.knows_graphs,
    graphs._knows_datasets,
    samplers.gives_every_index,
)


@pytest.fixture(autouse=True)
def _check_anew():
    cached = (*CHECKS, keys.stock_rules_hold)
    for check in cached:
        check.cache_clear()
    yield
    for check in cached:
        check.cache_clear()


def assert_as_pyg(dataset):
    theirs = list(torch_geometric.loader.DataLoader(dataset, 4))
    ours = list(DataLoader(dataset, 4))
    assert_same(ours, theirs)
    assert_same([batch.to_data_list() for batch in ours], [x.to_data_list() for x in theirs])
    assert_same([unpad(batch) for batch in FixedSizeDataLoader(dataset, 5)], theirs)


def with_features(data):
    data["i"].x = torch.ones(data["i"].num_nodes, 1)
    return data


def test_every_assumption_holds_today():
    assert all(check() for check in CHECKS)
    assert (samplers.KNOWS_SHUFFLE, loading.COUNTS_WRITES, loading.can_hold_memory()) == (True,) * 3
    for role in ("graph", "global", "node", "edge"):
        assert keys.stock_rules_hold(role, ("node_weight", "edge_index", "face", "y", "pos", "x"))
        assert keys.stock_rules_hold(role, ("z", "edge_attr"))


@pytest.mark.parametrize("source", [list, Stored])
def test_a_new_key_that_counts_nodes(source, monkeypatch):
    monkeypatch.setattr(storage, "N_KEYS", {*storage.N_KEYS, "z"})
    made = [Data(z=torch.ones(n), edge_index=torch.tensor([[0], [1]])) for n in range(3, 11)]
    assert_as_pyg(source(made))


@pytest.mark.parametrize("source", [list, Stored])
def test_a_new_key_that_is_offset(source, monkeypatch):
    stock = Data.__inc__

    def increment(self, key, *arguments):
        return self.num_nodes if key == "root" else stock(self, key, *arguments)

    monkeypatch.setattr(Data, "__inc__", increment)
    assert_as_pyg(source([graph(n, root=torch.tensor([n - 1])) for n in range(3, 11)]))


@pytest.mark.parametrize("made", [varied(9), [with_features(hetero(n, 3)) for n in range(2, 11)]])
@pytest.mark.parametrize("source", [list, Stored])
def test_the_public_way_into_graphs_and_datasets(made, source, monkeypatch):
    for module, name in (
        (graphs, "knows_graphs"),
        (batches, "knows_graphs"),
        (graphs, "_knows_datasets"),
    ):
        monkeypatch.setattr(module, name, lambda: False)
    assert_as_pyg(source(made)[1:])
    assert not batches._builds_directly()


def test_a_batch_with_new_insides_is_made_the_public_way(monkeypatch):
    stock = storage.BaseStorage.__init__

    def initialise(self, *arguments, **keywords):
        stock(self, *arguments, **keywords)
        self._new = 1

    monkeypatch.setattr(storage.BaseStorage, "__init__", initialise)
    assert next(iter(DataLoader(varied(4), 4))).stores[0]._new == 1


def test_batches_that_pyg_would_split_differently(monkeypatch):
    module = torch_geometric.data.batch
    collate, separate = module.collate, module.separate

    def negated(tree):
        return {k: negated(v) for k, v in tree.items()} if isinstance(tree, dict) else -tree

    def new_collate(*arguments, **keywords):
        batch, slices, increments = collate(*arguments, **keywords)
        return batch, slices, negated(increments)

    monkeypatch.setattr(module, "collate", new_collate)
    monkeypatch.setattr(
        module, "separate", lambda inc_dict, **rest: separate(inc_dict=negated(inc_dict), **rest)
    )
    assert_as_pyg(Stored(varied(9)))
    with pytest.raises(RuntimeError, match="Cannot reconstruct"):
        next(iter(FixedSizeDataLoader(varied(9), 5))).to_data_list()


def test_a_new_way_to_shuffle(monkeypatch):
    monkeypatch.setattr(RandomSampler, "__iter__", lambda self: iter(torch.randperm(9).tolist()))
    known = samplers._shuffles_by_one_permutation()
    monkeypatch.setattr("isobatch._epochs.samplers.KNOWS_SHUFFLE", known)
    dataset, found = Stored(varied(9)), []
    for loader in (DataLoader, torch_geometric.loader.DataLoader):
        torch.manual_seed(1)
        found.append(list(loader(dataset, 4, shuffle=True)))
    assert_same(*found)


def test_a_distributed_sampler_that_hides_its_share_is_refused(monkeypatch):
    def shares():
        return [members(packed(varied(9), rank=rank, world_size=2)) for rank in (0, 1)]

    assert sorted(flat(flat(shares()))) == list(range(9))
    samplers.gives_every_index.cache_clear()
    monkeypatch.setattr(DistributedSampler, "__iter__", lambda self: iter(range(1, 7, 3)))
    with pytest.raises(ValueError, match="cannot agree on one plan"):
        shares()


def test_without_counted_writes_edits_are_still_seen(monkeypatch):
    monkeypatch.setattr("isobatch._reading.memory.COUNTS_WRITES", False)
    dataset = Stored(varied(20))
    epoch = iter(DataLoader(dataset, 2))
    next(epoch)
    dataset._data.x.zero_()
    assert not any(batch.x.any() for batch in epoch)


def test_the_public_ways_to_shared_and_pinned_memory(monkeypatch):
    monkeypatch.setattr(torch.UntypedStorage, "_new_shared", None)
    assert loading.shared_bytes(5).is_shared()
    monkeypatch.delattr("torch.utils.data._utils.pin_memory.pin_memory")
    monkeypatch.setattr(Data, "pin_memory", lambda self: "pinned")
    assert loading.batch_pinner()(graph(2)) == "pinned"
