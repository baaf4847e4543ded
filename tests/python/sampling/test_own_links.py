"""`exclude_own_links` keeps a batch's links, and their reverses, out of its edges."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sampling_support import BOUGHT, BUYS, KNOWS, node_store, roomy, shop, star, web
from scipy.stats import chisquare

from isobatch import FixedSizeLinkNeighborLoader, LinkNeighborLoader, unpad

RULES = [
    {},
    {"disjoint": True},
    {"replace": True},
    {"subgraph_type": "induced"},
    {"subgraph_type": "bidirectional"},
    {"weight_attr": "weight"},
    {"time_attr": "edge_time", "edge_label_time": torch.full((4,), 200)},
    {
        "time_attr": "edge_time",
        "edge_label_time": torch.full((4,), 200),
        "temporal_strategy": "last",
    },
]


def edges_in(batch, key):
    store = node_store(batch, key)
    ends = [node_store(batch, key and key[end]).n_id[store.edge_index[end]] for end in (0, -1)]
    return sorted(zip(*(nodes.tolist() for nodes in ends), strict=True))


def without(data, key, pairs):
    store = node_store(data, key)
    kept = torch.tensor([tuple(edge) not in pairs for edge in store.edge_index.t().tolist()])
    for name in ("edge_index", "edge_attr", "weight", "edge_time"):
        store[name] = store[name][:, kept] if name == "edge_index" else store[name][kept]


@given(
    st.sampled_from([(None, None), (BUYS, BOUGHT), (BOUGHT, BUYS), (KNOWS, KNOWS)]),
    st.sampled_from(RULES),
    st.booleans(),
    st.integers(0, 99),
)
def test_a_sample_is_that_of_the_graph_without_the_links(types, rules, is_fixed, seed):
    torch.manual_seed(seed)
    (key, reverse), data = types, shop() if types[0] else web(20, 240)
    for store in data.edge_stores:
        store.weight, store.edge_time = torch.rand(store.num_edges), torch.randperm(store.num_edges)
    links = node_store(data, key).edge_index[:, -4:]
    pairs, reduced = set(map(tuple, links.t().tolist())), data.clone()
    without(reduced, key, pairs)
    without(reduced, reverse, {pair[::-1] for pair in pairs})

    def sample(graph, **more):
        arguments = {
            "batch_size": 4,
            "generator": torch.Generator().manual_seed(0),
            **rules,
            **more,
        }
        make = FixedSizeLinkNeighborLoader if is_fixed else LinkNeighborLoader
        arguments |= {"fixed_size_options": roomy()} if is_fixed else {}
        return unpad(next(iter(make(graph, [3, 2], (key, links) if key else links, **arguments))))

    found, expected = sample(data, exclude_own_links=True), sample(reduced)
    assert pairs.isdisjoint(edges_in(found, key))
    for store in data.edge_stores:
        assert edges_in(found, store._key) == edges_in(expected, store._key)


def test_the_other_edges_fill_the_fan_out_evenly():
    links = torch.tensor([[1], [0]]).repeat(1, 600)
    loader = LinkNeighborLoader(star(5), [2], links, exclude_own_links=True)
    counts = torch.cat([batch.e_id for batch in loader]).bincount()
    assert (counts[0], counts.sum()) == (0, 1200)
    assert chisquare(counts[1:]).pvalue > 1e-3


def test_another_relation_between_the_same_nodes_stays():
    data, rates = shop(), ("u", "rates", "i")
    data[rates].edge_index = data[BUYS].edge_index
    batch = next(iter(LinkNeighborLoader(data, [-1], rates, exclude_own_links=True)))
    link = tuple(data[rates].edge_index[:, 0].tolist())
    assert link not in edges_in(batch, rates)
    assert (link in edges_in(batch, BUYS), link[::-1] in edges_in(batch, BOUGHT)) == (True, True)


def test_a_temporal_link_sees_itself_unless_it_is_asked_for_just_before_its_time():
    data = star(3)
    data.edge_time = torch.tensor([5, 7, 7])

    def seen(earlier, **more):
        times = {"edge_label_time": data.edge_time - earlier, "time_attr": "edge_time"}
        return [batch.e_id.tolist() for batch in LinkNeighborLoader(data, [-1], **times, **more)]

    assert seen(0) == [[0], [0, 1, 2], [0, 1, 2]]
    assert seen(1) == [[], [0], [0]]
    assert seen(0, exclude_own_links=True) == [[], [0, 2], [0, 1]]


def test_pygs_sampler_cannot_exclude_them():
    with pytest.raises(ValueError, match="exclude_own_links needs isobatch's own sampler"):
        LinkNeighborLoader(web(), [2], transform_sampler_output=id, exclude_own_links=True)
