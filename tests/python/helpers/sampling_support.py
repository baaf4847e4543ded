"""Large graphs in small, a plain sampler to compare with, and the contract of a sample's batch."""

from collections import defaultdict

import pytest
import torch
from torch_geometric.data import Batch, Data, HeteroData
from torch_geometric.sampler import BaseSampler, SamplerOutput

from isobatch import FixedSizeOptions

needs_pyg_lib = pytest.mark.peers
allow_trimming = pytest.mark.filterwarnings("ignore:1 sample.s. did not fit")
BUYS, BOUGHT, KNOWS = ("u", "buys", "i"), ("i", "rev_buys", "u"), ("u", "knows", "u")


def web(nodes=60, edges=240, **attributes):
    return Data(
        x=torch.randn(nodes, 3),
        y=torch.arange(nodes) + 100,
        edge_index=torch.randint(nodes, (2, edges)),
        edge_attr=torch.randn(edges, 2),
        **attributes,
    )


def shop(users=30, items=20):
    data = HeteroData()
    data["u"].x = torch.randn(users, 3)
    data["i"].num_nodes = items
    buys = torch.stack([torch.randint(users, (90,)), torch.randint(items, (90,))]).unique(dim=1)
    for key, ends in ((BUYS, buys), (BOUGHT, buys.flip(0)), (KNOWS, torch.randint(users, (2, 50)))):
        data[key].edge_index, data[key].edge_attr = ends.contiguous(), torch.randn(ends.size(1))
    return data


def star(leaves):
    """Node 0 has an edge from each other node, and edge i comes from node i + 1."""
    ends = torch.stack([torch.arange(1, leaves + 1), torch.zeros(leaves, dtype=torch.long)])
    return Data(edge_index=ends, num_nodes=leaves + 1)


def roomy(nodes=700, edges=3000):
    return FixedSizeOptions(nodes, edges)


def node_store(data, key):
    return data.stores[0] if key is None else data[key]


def ends_of(store):
    return (None, None) if store._key is None else (store._key[0], store._key[-1])


def real(store, key):
    level = "edges_mask" if key.startswith("e") else "nodes_mask"
    return store[key][:, store[level]] if key == "edge_index" else store[key][store[level]]


def whole_neighbourhoods(data, seeds, hops):
    """Fan-out -1 by breadth-first search: the nodes by type and the edge ids by type, in order."""
    nodes = defaultdict(list, {key: list(ids) for key, ids in seeds.items()})
    edges, done = defaultdict(list), defaultdict(int)
    for _ in range(hops):
        frontier = {key: ids[done[key] :] for key, ids in nodes.items()}
        done.update({key: len(ids) for key, ids in nodes.items()})
        for store in data.edge_stores:
            source_type, target_type = ends_of(store)
            for target in frontier.get(target_type, ()):
                for edge, (source, end) in enumerate(store.edge_index.t().tolist()):
                    if end == target:
                        edges[store._key].append(edge)
                        if source not in nodes[source_type]:
                            nodes[source_type].append(source)
    return nodes, edges


def assert_sound(batch, data, *, mirrored=False):
    """Real rows are the graph's, padding touches only padding, and the masks say which is which."""
    assert isinstance(batch, Batch)
    assert batch.graphs_mask.shape == (batch.num_graphs,)
    assert not batch.graphs_mask[-1]
    is_short = any(not store.seed_mask.all() for store in batch.stores if "seed_mask" in store)
    for store in batch.node_stores:
        mask, whole, taken = store.nodes_mask, node_store(data, store._key), store.n_id != -1
        after_seeds = mask[len(store.get("seed_mask", ())) :]
        assert torch.equal(after_seeds, torch.arange(len(after_seeds)) < after_seeds.sum())
        assert torch.equal(taken, mask | taken * is_short)
        assert torch.equal(batch.graphs_mask[store.batch], mask)
        assert store.batch.max() == batch.num_graphs - 1
        for key in {"x", "y"} & set(whole.keys()):
            assert torch.equal(store[key][taken], whole[key][store.n_id[taken]])
            assert not store[key][~taken].any()
    for store in batch.edge_stores:
        if "edge_index" not in store:
            continue
        mask, whole, taken = store.edges_mask, node_store(data, store._key), store.e_id != -1
        assert torch.equal(mask, torch.arange(len(mask)) < mask.sum())
        assert torch.equal(taken, mask | taken * is_short)
        sides = [node_store(batch, key) for key in ends_of(store)]
        for side, ends in zip(sides, store.edge_index, strict=True):
            assert torch.equal(side.nodes_mask[ends], mask)
        sources, targets = store.edge_index[:, taken]
        assert torch.equal(sides[0].batch[sources], sides[1].batch[targets])
        found = torch.stack([sides[0].n_id[sources], sides[1].n_id[targets]])
        expected = whole.edge_index[:, store.e_id[taken]]
        assert ((found == expected).all(0) | (mirrored & (found.flip(0) == expected).all(0))).all()
        if "edge_attr" in whole:
            assert torch.equal(store.edge_attr[taken], whole.edge_attr[store.e_id[taken]])


def shapes(batch):
    return tuple(
        (store._key, key, tuple(value.shape), value.dtype)
        for store in batch.stores
        for key, value in store.items()
        if isinstance(value, torch.Tensor)
    )


def contents(batches):
    """Everything in the batches, in a form that `==` compares."""
    return [
        {
            (store._key, key): value.tolist() if isinstance(value, torch.Tensor) else value
            for store in batch.stores
            for key, value in store.items()
        }
        for batch in batches
    ]


class OneHopSampler(BaseSampler):
    """A user's sampler: each seed with a random half of its incoming edges."""

    def __init__(self, edge_index):
        self.edge_index = edge_index

    def sample_from_nodes(self, index, **kwargs):
        sources, targets = self.edge_index
        is_chosen = torch.isin(targets, index.node) & (torch.rand(len(targets)) < 0.5)
        edges = is_chosen.nonzero().flatten()
        nodes = list(dict.fromkeys(index.node.tolist() + sources[edges].tolist()))
        row, col = (
            torch.tensor([nodes.index(n) for n in ends[edges].tolist()], dtype=torch.long)
            for ends in (sources, targets)
        )
        metadata = index.input_id, index.time
        return SamplerOutput(torch.tensor(nodes), row, col, edges, metadata=metadata)

    def sample_from_edges(self, index, neg_sampling=None):
        raise NotImplementedError
