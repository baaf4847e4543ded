"""Both loaders against PyG, and against the batch contract, over random schemas."""

import pickle
import warnings

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from schemas import datasets
from support import SOURCES, allow_sparse_batches, assert_same, shapes_of
from torch_geometric.data import Batch
from torch_geometric.loader import DataLoader as PygLoader

from isobatch import (
    DataLoader,
    FixedSizeDataLoader,
    FixedSizeOptions,
    FixedSizeStrategy,
    GraphTable,
    unpad,
)

sources = st.sampled_from(sorted(SOURCES))


def key_arguments(data, graphs):
    keys = sorted(set(graphs[0].keys()) - {"num_nodes", "edge_index", "y"})
    some = st.lists(st.sampled_from(keys), max_size=2) if keys else st.none()
    return {name: data.draw(some) for name in ("follow_batch", "exclude_keys")}


def split(batch):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return batch.to_data_list()


@given(datasets, sources, st.integers(1, 5), st.booleans(), st.data())
def test_data_loader_equals_pyg(graphs, source, batch_size, drop_last, data):
    dataset = SOURCES[source](graphs)
    arguments = {"shuffle": True, "drop_last": drop_last, **key_arguments(data, graphs)}
    results = []
    for cls in (DataLoader, PygLoader):
        torch.manual_seed(1)
        loader = cls(dataset, batch_size, **arguments)
        results.append((len(loader), [*loader, *loader], torch.rand(1)))
    assert_same(*results)
    for ours, theirs in zip(results[0][1], results[1][1], strict=True):
        assert_same(pickle.loads(pickle.dumps(ours)), theirs)
        if all(store._key in theirs._slice_dict for store in theirs.stores[1:]):
            assert_same(split(ours), split(theirs))


def check_padding(batch, options):
    """The contract, from the batch alone."""
    real_graphs = int(batch.graphs_mask.sum())
    assert batch.num_graphs == options.num_graphs > real_graphs
    for store in batch.node_stores:
        sizes, real = store.ptr.diff(), int(store.ptr[real_graphs])
        assert store.batch.tolist() == [g for g, n in enumerate(sizes) for _ in range(n)]
        assert store.nodes_mask.tolist() == [node < real for node in range(len(store.batch))]
        spare = sizes[real_graphs:].tolist()
        assert spare == sorted(spare)
        assert 0 < spare[-1] <= spare[0] + 1
    for store in batch.edge_stores:
        ends = [batch] * 2 if store._key is None else [batch[store._key[0]], batch[store._key[2]]]
        for row, nodes in zip(store.edge_index.long(), ends, strict=True):
            assert torch.equal(nodes.nodes_mask[row], store.edges_mask)
            padding = row[~store.edges_mask]
            assert padding.tolist() == sorted(padding.tolist())
            degrees = torch.bincount(padding, minlength=len(nodes.batch))[~nodes.nodes_mask]
            assert degrees.max() - degrees.min() <= 1
    for store in batch.stores:
        for value in store.values():
            assert not isinstance(value, torch.Tensor) or value.data_ptr() % 64 == 0


@allow_sparse_batches
@pytest.mark.filterwarnings("ignore:.*padding edges meet")
@given(datasets, sources, st.integers(2, 5), st.sampled_from(FixedSizeStrategy), st.data())
def test_fixed_size_batches_are_pyg_batches_plus_padding(graphs, source, slots, strategy, data):
    dataset = SOURCES[source](graphs)
    arguments = key_arguments(data, graphs)
    room = slots if strategy is FixedSizeStrategy.PadToMax else 2
    options = FixedSizeOptions.from_dataset(dataset, room)
    options.num_graphs = slots
    order = torch.randperm(len(graphs)).tolist()
    if strategy is FixedSizeStrategy.TightPack:
        order = None
    loader = FixedSizeDataLoader(
        dataset, None, False, options, strategy, sampler=order, **arguments
    )
    length, batches = len(loader), list(loader)
    assert length == len(batches)
    order = order or loader.order.tolist()
    for batch in batches:
        assert shapes_of(batch) == shapes_of(batches[0])
        check_padding(batch, options)
        count = int(batch.graphs_mask.sum())
        chosen, order = order[:count], order[count:]
        expected = Batch.from_data_list([dataset[i] for i in chosen], **arguments)
        real = unpad(batch)
        for store in real.node_stores:
            if "batch" not in next(s for s in expected.stores if s._key == store._key):
                del store["batch"], store["ptr"]
        assert_same(real, expected)
        if all(store._key in expected._slice_dict for store in expected.stores[1:]):
            assert_same(split(real), split(expected))
        assert len(split(batch)) == slots
    assert order == []


@given(datasets, st.sampled_from(["list", "lazy"]))
def test_a_table_returns_the_graphs_it_was_given(graphs, source):
    table = GraphTable.from_dataset(SOURCES[source](graphs))
    assert_same(list(table), graphs)
    assert_same(list(pickle.loads(pickle.dumps(table[1:]))), graphs[1:])
