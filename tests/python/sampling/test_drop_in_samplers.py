"""`NeighborLoader`, `LinkNeighborLoader` and `ClusterLoader`: PyG's batches, of varying shape."""

import json
import pickle
from itertools import islice
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sampling_support import (
    BUYS,
    KNOWS,
    OneHopSampler,
    contents,
    ends_of,
    needs_pyg_lib,
    node_store,
    shop,
    web,
    whole_neighbourhoods,
)
from support import assert_same, flat
from torch.utils.data import DistributedSampler
from torch_geometric import loader as pyg
from torch_geometric.data import Data
from torch_geometric.nn import GraphSAGE
from torch_geometric.transforms import ToSparseTensor

from isobatch import (
    ClusterData,
    ClusterLoader,
    FixedSizeClusterLoader,
    FixedSizeOptions,
    InvalidGraphError,
    LinkNeighborLoader,
    NeighborLoader,
)


def under_one_seed(*loaders, epochs=1):
    """pyg-lib draws from the global generator, so only its first epoch has our order."""
    found = []
    for loader in loaders:
        torch.manual_seed(1)
        found.append(flat([loader] * epochs))
    return found


@given(st.booleans(), st.integers(1, 3), st.integers(1, 9), st.integers(0, 99))
def test_all_neighbours_are_those_of_a_plain_search(is_typed, hops, size, seed):
    torch.manual_seed(seed)
    data, key = (shop(), "u") if is_typed else (web(), None)
    seeds = torch.randperm(30)[:11]
    loader = NeighborLoader(data, [-1] * hops, (key, seeds) if key else seeds, batch_size=size)
    for batch, chosen in zip(loader, seeds.split(size), strict=True):
        nodes, edges = whole_neighbourhoods(data, {key: chosen.tolist()}, hops)
        assert type(batch) is type(data)
        assert node_store(batch, key).batch_size == len(chosen)
        assert torch.equal(seeds[node_store(batch, key).input_id], chosen)
        for store in batch.node_stores:
            assert store.n_id.tolist() == nodes[store._key]
            assert store.num_nodes == len(store.n_id) == sum(store.num_sampled_nodes)
        for store in batch.edge_stores:
            whole, sides = node_store(data, store._key), ends_of(store)
            ends = [
                node_store(batch, s).n_id[e] for s, e in zip(sides, store.edge_index, strict=True)
            ]
            assert store.e_id.tolist() == edges[store._key]
            assert torch.equal(torch.stack(ends), whole.edge_index[:, store.e_id])
            assert torch.equal(store.edge_attr, whole.edge_attr[store.e_id])


def test_a_batch_has_the_keys_of_pygs_and_no_others():
    data, shared = web(), {"n_id", "e_id", "input_id", "num_sampled_nodes", "num_sampled_edges"}

    def added(loader):
        return set(next(iter(loader)).keys()) - set(data.keys())

    assert added(NeighborLoader(data, [2])) == shared | {"batch_size"}
    assert added(NeighborLoader(data, [2], disjoint=True)) == shared | {"batch_size", "batch"}
    assert added(LinkNeighborLoader(data, [2])) == shared | {"edge_label_index"}


def timed(data):
    for store in data.node_stores:
        store.time = torch.randperm(store.num_nodes)
    return data


@needs_pyg_lib
@pytest.mark.parametrize("key", [None, "u"])
@pytest.mark.parametrize(
    "arguments",
    [{}, {"disjoint": True}, {"drop_last": True}, {"input_id": torch.arange(11) + 7}],
    ids=str,
)
def test_nodes_equal_those_of_pyg(key, arguments):
    data, seeds = (shop() if key else web()).sort(sort_by_row=False), torch.randperm(30)[:11]
    given = (data, [-1, -1], (key, seeds) if key else seeds)
    arguments = {**arguments, "batch_size": 4, "shuffle": True, "is_sorted": True}
    assert_same(
        *under_one_seed(
            NeighborLoader(*given, **arguments), pyg.NeighborLoader(*given, **arguments)
        )
    )


def layout_of(batch):
    """Keys, dtypes and ranks: all that two random samples share."""
    return {
        (store._key, key): (value.dtype, value.dim()) if torch.is_tensor(value) else type(value)
        for store in batch.stores
        for key, value in store.items()
    }


@needs_pyg_lib
@pytest.mark.parametrize("key", [None, "u"])
@pytest.mark.parametrize(
    "arguments",
    [
        {"replace": True},
        {"subgraph_type": "bidirectional"},
        {"subgraph_type": "induced"},
        {"time_attr": "time"},
        {"time_attr": "time", "input_time": torch.arange(11), "temporal_strategy": "last"},
    ],
    ids=str,
)
def test_random_samples_have_the_layout_of_pygs(key, arguments):
    data, seeds = timed(shop() if key else web()), torch.arange(11)
    given = (data, [3, 2], (key, seeds) if key else seeds)
    ours, theirs = (
        list(map(layout_of, make(*given, batch_size=4, **arguments)))
        for make in (NeighborLoader, pyg.NeighborLoader)
    )
    if key and arguments.get("subgraph_type") == "bidirectional":  # PyG drops these.
        ours = [{k: v for k, v in x.items() if k[1] not in ("e_id", "edge_attr")} for x in ours]
    assert ours == theirs


@needs_pyg_lib
@pytest.mark.parametrize("key", [None, BUYS, KNOWS])
@pytest.mark.parametrize("disjoint", [False, True])
def test_links_equal_those_of_pyg(key, disjoint):
    data, links = (shop() if key else web()).sort(sort_by_row=False), torch.randint(20, (2, 11))
    given = (data, [-1], (key, links) if key else links, torch.rand(11, 2))
    arguments = {"batch_size": 4, "disjoint": disjoint, "shuffle": True, "is_sorted": True}
    loaders = (make(*given, **arguments) for make in (LinkNeighborLoader, pyg.LinkNeighborLoader))
    assert_same(*under_one_seed(*loaders))


@needs_pyg_lib
@pytest.mark.parametrize("key", [None, BUYS])
@pytest.mark.parametrize("mode", ["binary", "triplet"])
@pytest.mark.parametrize("amount", [1, 2])
@pytest.mark.parametrize(
    "times", [{}, {"time_attr": "time", "edge_label_time": torch.arange(11) + 9}]
)
def test_negatives_have_the_layout_of_pygs(key, mode, amount, times):
    data, links = timed(shop() if key else web()), torch.randint(20, (2, 11))
    given, rules = (data, [2], (key, links) if key else links), {"mode": mode, "amount": amount}

    def described(batch):
        lists = ("edge_label_index", "edge_label", "edge_label_time", "dst_neg_index", "seed_time")
        return layout_of(batch), {
            (s._key, k): s[k].shape for s in batch.stores for k in lists if k in s
        }

    ours, theirs = (
        list(map(described, make(*given, batch_size=4, neg_sampling=rules, **times)))
        for make in (LinkNeighborLoader, pyg.LinkNeighborLoader)
    )
    assert ours == theirs


@needs_pyg_lib
def test_an_adjacency_matrix_is_sampled_by_pyg():
    data = ToSparseTensor()(Data(x=torch.randn(60, 3), edge_index=web().edge_index))
    loaders = (make(data, [-1], batch_size=25) for make in (NeighborLoader, pyg.NeighborLoader))
    for ours, theirs in zip(*loaders, strict=True):
        assert torch.equal(ours.adj_t.to_dense(), theirs.adj_t.to_dense())


@pytest.mark.parametrize("sparse_format", ["csr", "csc"])
@pytest.mark.parametrize("attributes", [{}, {"n_id": torch.arange(60), "name": "web"}])
def test_clusters_equal_those_of_pyg(sparse_format, attributes):
    clusters = ClusterData(web(**attributes), 7, log=False, sparse_format=sparse_format)
    loaders = (
        make(clusters, batch_size=3, shuffle=True) for make in (ClusterLoader, pyg.ClusterLoader)
    )
    assert_same(*under_one_seed(*loaders))


@pytest.mark.parametrize("cache", [False, True])
def test_layer_wise_inference_equals_the_whole_graphs_result(cache):
    data, model = web(500, 3000), GraphSAGE(3, 4, 2).eval()
    data.edge_index[1, :1000] = 499
    found = model.inference(NeighborLoader(data, [-1], batch_size=16), cache=cache)
    torch.testing.assert_close(found, model(data.x, data.edge_index))


@pytest.mark.filterwarnings("ignore:Using 'NeighborSampler' without")
def test_the_attributes_of_pygs_loader():
    data = web()
    loader = NeighborLoader(data, [-1], torch.arange(5, 15), replace=True)
    assert (loader.data, len(loader.dataset), loader.node_sampler.replace) == (data, 10, True)
    assert loader.input_data.node.tolist() == list(range(5, 15))
    assert loader([3, 1]).n_id[:2].tolist() == [8, 6]
    assert LinkNeighborLoader(data, [4, 2]).link_sampler.num_neighbors.num_hops == 2
    assert FixedSizeOptions.from_loader(loader, 20).num_nodes > 2


def first_seeds(sample):
    return sample.n_id[: sample.batch_size].tolist(), torch.rand(1).item()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_transform_may_return_anything_with_any_number_of_workers():
    loaders = (
        NeighborLoader(web(), [2], batch_size=25, transform=first_seeds, num_workers=workers)
        for workers in (0, 1)
    )
    here, in_workers = under_one_seed(*loaders, epochs=2)
    assert here == in_workers
    assert flat(seeds for seeds, _ in here) == list(range(60)) * 2
    assert len({draw for _, draw in here}) == 6


def test_a_sampler_of_yours():
    data = web()
    loader = NeighborLoader(
        data, [], neighbor_sampler=OneHopSampler(data.edge_index), batch_size=25
    )
    assert [batch.batch_size for batch in loader] == [25, 25, 10]


MAKERS = {
    "nodes": lambda data, **more: NeighborLoader(data, [3, 2], batch_size=7, **more),
    "transformed": lambda data, **more: NeighborLoader(
        data, [3], batch_size=7, transform=Data.clone, **more
    ),
    "links": lambda data, **more: LinkNeighborLoader(
        data, [3], data.edge_index[:, :60], batch_size=7, neg_sampling_ratio=1, **more
    ),
    "clusters": lambda data, **more: ClusterLoader(
        ClusterData(data, 60, log=False), batch_size=7, **more
    ),
}


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_resuming_and_pickling(make):
    data = web()
    loader = make(data, shuffle=True)
    batches = iter(loader)
    list(islice(batches, 3))
    state = json.dumps(loader.state_dict())
    expected = contents([*batches, *loader])
    for resumed in (make(data, shuffle=True), pickle.loads(pickle.dumps(loader))):
        resumed.load_state_dict(json.loads(state))
        assert contents([*resumed, *resumed]) == expected


@pytest.mark.parametrize("name", ["nodes", "links"])
def test_each_rank_takes_what_its_sampler_gives_and_one_state_serves_all(name):
    data = web()

    def make(rank):
        return MAKERS[name](data, sampler=DistributedSampler(range(60), 7, rank))

    loaders = [make(rank) for rank in (0, 6)]
    for loader in loaders:
        loader.set_epoch(3)
    epochs = [iter(loader) for loader in loaders]
    firsts, state = [next(epoch) for epoch in epochs], loaders[0].state_dict()
    rests = [list(epoch) for epoch in epochs]
    for loader, first, rest in zip(loaders, firsts, rests, strict=True):
        assert flat(batch.input_id.tolist() for batch in [first, *rest]) == list(loader.sampler)
    resumed = make(6)
    resumed.load_state_dict(state)
    assert contents(resumed) == contents(rests[1])


def test_ranks_and_epochs_draw_their_own_negatives_without_set_epoch():
    data, found = web(), set()
    for rank in (0, 1):
        loader = MAKERS["links"](data, sampler=DistributedSampler(range(60), 2, rank, False))
        for _ in range(2):
            batch = next(iter(loader))
            found.add(str(batch.n_id[batch.edge_label_index[:, 7:]]))
    assert len(found) == 4


def test_a_samplers_epoch_alone_decides_the_samples():
    data = web()

    def last_epoch(first):
        loader = MAKERS["nodes"](data, sampler=DistributedSampler(range(60), 2, 0))
        for epoch in range(first, 3):
            loader.sampler.set_epoch(epoch)
            found = contents(loader)
        return found

    assert last_epoch(0) == last_epoch(2)


@pytest.mark.parametrize("name", ["nodes", "clusters"])
def test_with_as_many_nodes_as_edges_an_attribute_is_of_the_nodes(name):
    for batch in MAKERS[name](web(60, 60, w=torch.arange(60) + 100)):
        assert torch.equal(batch.w, batch.y)


def test_an_error_names_no_argument_that_the_loader_lacks():
    with pytest.raises(InvalidGraphError, match=r"240 edges\. Correct it, or delete it"):
        NeighborLoader(web(edge_weight=torch.ones(7)), [2])


def test_an_edge_types_x_and_pos_are_of_its_edges():
    data = shop()
    data[KNOWS].x = data[KNOWS].pos = data[KNOWS].edge_attr
    edges = next(iter(NeighborLoader(data, [-1], "u", batch_size=9)))[KNOWS]
    assert edges.x.tolist() == edges.pos.tolist() == edges.edge_attr.tolist()


def test_sparse_node_features_are_gathered():
    data = web()
    dense, data.x = data.x, data.x.to_sparse()
    for batch in MAKERS["nodes"](data):
        assert torch.equal(batch.x.to_dense(), dense[batch.n_id])


@pytest.mark.filterwarnings("ignore:Using 'NeighborSampler' without")
def test_a_matrix_beside_edge_index_is_left_to_pyg(monkeypatch):
    data = web().sort(sort_by_row=False)
    sources, targets = data.edge_index
    starts = torch.searchsorted(targets, torch.arange(61))
    data.adj_t = SimpleNamespace(csr=lambda: (starts, sources, None))  # As torch-sparse's has.
    monkeypatch.setattr(pyg.NeighborLoader, "__call__", lambda _, index: index)
    assert next(iter(NeighborLoader(data, [2], batch_size=3))) == [0, 1, 2]


def test_a_transform_can_be_set_and_removed_later():
    loader = NeighborLoader(web(), [2], batch_size=25)
    loader.transform = lambda sample: sample.batch_size
    assert list(loader) == [25, 25, 10]
    loader.transform = None
    assert [batch.batch_size for batch in loader] == [25, 25, 10]


@pytest.mark.parametrize("per_worker", [False, True])
def test_pygs_zip_loader_takes_them(per_worker):
    loaders = [MAKERS[name](web()) for name in ("nodes", "links")]
    nodes, links = next(iter(pyg.ZipLoader(loaders, per_worker, batch_size=4)))
    assert nodes.input_id.tolist() == links.input_id.tolist() == [0, 1, 2, 3]


def test_keys_keep_their_values_when_their_order_changes():
    data = web()
    data.train_mask = torch.ones(data.num_nodes, dtype=torch.bool)
    data.test_mask = ~data.train_mask
    loader = NeighborLoader(data, [1], batch_size=6)
    next(iter(loader))
    data.train_mask = data.pop("train_mask")
    batch = next(iter(loader))
    assert batch.train_mask.all()
    assert not batch.test_mask.any()


def test_clusters_keep_the_graphs_own_batch_vector():
    data = web()
    data.batch = torch.arange(data.num_nodes) % 3
    clusters = ClusterData(data, 4, log=False)
    for ours, theirs in zip(
        ClusterLoader(clusters, batch_size=2),
        pyg.ClusterLoader(clusters, batch_size=2),
        strict=True,
    ):
        assert torch.equal(ours.batch, theirs.batch)
    padded = next(iter(FixedSizeClusterLoader(clusters, None, 2)))
    assert torch.equal(padded.batch == 0, padded.nodes_mask)
