import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sampling_support import (
    BUYS,
    KNOWS,
    allow_trimming,
    assert_sound,
    contents,
    needs_pyg_lib,
    node_store,
    roomy,
    shapes,
    shop,
    web,
)
from scipy.stats import chisquare
from support import assert_same
from torch_geometric.loader import LinkNeighborLoader
from torch_geometric.sampler import NegativeSampling

from isobatch import FixedSizeLinkNeighborLoader, FixedSizeOptions, OverSizeError, unpad


def loader_of(data, links=None, fan_outs=(2, 2), **arguments):
    arguments = {"batch_size": 8, "fixed_size_options": roomy(), **arguments}
    return FixedSizeLinkNeighborLoader(data, list(fan_outs), links, **arguments)


def sides_of(batch, key):
    return [node_store(batch, key and key[end]) for end in (0, -1)]


def pairs_of(batch, key=None):
    """The real links and negatives, as nodes of the graph."""
    store = node_store(batch, key)
    ends = store.edge_label_index[:, store.edge_label_index_mask]
    return torch.stack([s.n_id[e] for s, e in zip(sides_of(batch, key), ends, strict=True)])


@allow_trimming
@given(
    seed=st.integers(0, 2**31),
    key=st.sampled_from([None, BUYS, KNOWS]),
    ratio=st.sampled_from([None, 0.3, 1, 2.5]),
    batch_size=st.integers(1, 6),
    budget=st.tuples(st.integers(43, 90), st.integers(0, 90)),
    disjoint=st.booleans(),
)
def test_links_come_first_then_negatives_then_repeats(
    seed, key, ratio, batch_size, budget, disjoint
):
    torch.manual_seed(seed)
    data, links = shop() if key else web(), torch.randint(20, (2, 11))
    labels = torch.rand(11) + 1
    loader = loader_of(
        data,
        (key, links) if key else links,
        edge_label=labels,
        neg_sampling_ratio=ratio,
        batch_size=batch_size,
        fixed_size_options=FixedSizeOptions(*budget),
        disjoint=disjoint,
        shuffle=True,
    )
    batches, seen = list(loader), []
    assert len(set(map(shapes, batches))) == 1
    for batch in batches:
        assert_sound(batch, data)
        store, (sources, targets) = node_store(batch, key), sides_of(batch, key)
        inputs, mask = store.input_id[store.seed_mask], store.edge_label_mask
        count = len(inputs)
        assert len(mask) == batch_size + math.ceil(batch_size * (ratio or 0))
        assert torch.equal(mask, torch.arange(len(mask)) < count + math.ceil(count * (ratio or 0)))
        assert torch.equal(mask, store.edge_label_index_mask)
        assert torch.equal(pairs_of(batch, key)[:, :count], links[:, inputs])
        assert torch.equal(store.edge_label[:count], labels[inputs])
        assert not store.edge_label[mask][count:].any()
        origins = torch.arange(len(mask)) % mask.sum()
        assert torch.equal(store.edge_label, store.edge_label[origins])
        assert torch.equal(store.edge_label_index, store.edge_label_index[:, origins])
        for side, ends in zip((sources, targets), store.edge_label_index, strict=True):
            assert side.nodes_mask[ends].all()
            graphs = torch.arange(int(mask.sum())) % count if disjoint else 0
            assert (side.batch[ends[mask]] == graphs).all()
        seen += inputs.tolist()
    assert sorted(seen) == list(range(11))


@needs_pyg_lib
@pytest.mark.parametrize("key", [None, BUYS, KNOWS])
@pytest.mark.parametrize("disjoint", [False, True])
def test_all_neighbours_equal_those_of_pyg(key, disjoint):
    data = (shop() if key else web()).sort(sort_by_row=False)
    links = torch.randint(20, (2, 11))
    arguments = {"edge_label": torch.rand(11, 2), "batch_size": 4, "disjoint": disjoint}
    given = (key, links) if key else links
    theirs = LinkNeighborLoader(data, [-1], given, is_sorted=True, **arguments)
    for batch, expected in zip(loader_of(data, given, [-1], **arguments), theirs, strict=True):
        node_store(expected, key).batch_size = len(node_store(expected, key).input_id)
        assert_same(unpad(batch), expected)


def test_labels_as_in_pyg():
    data = web(edge_label=torch.rand(240), edge_label_index=torch.zeros(2, 5))
    assert "edge_label" not in next(iter(loader_of(data)))
    binary = next(iter(loader_of(data, neg_sampling="binary", batch_size=2)))
    assert binary.edge_label.tolist() == [1.0, 1.0, 0.0, 0.0]
    assert torch.equal(pairs_of(binary)[:, :2], data.edge_index[:, :2])
    classes = loader_of(data, edge_label=torch.arange(240), neg_sampling_ratio=0.5, batch_size=2)
    assert next(iter(classes)).edge_label.tolist() == [1, 2, 0]


def test_negatives_are_uniform_or_follow_their_weights():
    weights = (torch.arange(60) % 3).float()
    rules = NegativeSampling("binary", 20, dst_weight=weights)
    batches = loader_of(web(), fan_outs=[0], neg_sampling=rules)
    sources, targets = torch.cat([pairs_of(batch)[:, 8:] for batch in batches], dim=1)
    assert chisquare(torch.bincount(sources, minlength=60)).pvalue > 1e-3
    counts = torch.bincount(targets % 3).tolist()
    assert counts[0] == 0
    assert chisquare(counts[1:], [1600, 3200]).pvalue > 1e-3


def test_negatives_and_neighbours_are_no_later_than_their_link():
    data, times = web(time=torch.randperm(60)), torch.randint(5, 60, (240,))
    loader = loader_of(data, time_attr="time", edge_label_time=times, neg_sampling_ratio=1.5)
    for batch in loader:
        own = times[batch.input_id]
        assert torch.equal(batch.edge_label_time, own.repeat(3)[:20])
        assert (data.time[pairs_of(batch)] <= batch.edge_label_time)[:, 8:].all()
        assert (batch.time <= own[batch.batch.clamp(max=7)])[40:][batch.nodes_mask[40:]].all()


@pytest.mark.parametrize("key", [None, BUYS])
@pytest.mark.parametrize("amount", [1, 3])
def test_triplets(key, amount):
    data, links = shop() if key else web(), torch.randint(20, (2, 11))
    rules = NegativeSampling("triplet", amount)
    _, batch = loader_of(data, (key, links) if key else links, neg_sampling=rules, disjoint=True)
    sources, targets = sides_of(batch, key)
    assert sources.n_id[sources.src_index].tolist() == links[0, 8:].repeat(3)[:8].tolist()
    assert targets.n_id[targets.dst_pos_index].tolist() == links[1, 8:].repeat(3)[:8].tolist()
    assert targets.dst_neg_index.shape == ((8, 3) if amount == 3 else (8,))
    graphs = targets.batch[targets.dst_neg_index].view(8, -1)
    assert graphs[:3].tolist() == [[link] * amount for link in range(3)]
    assert len(node_store(unpad(batch), key and key[-1]).dst_neg_index) == 3


@allow_trimming
@pytest.mark.parametrize("mode", ["binary", "triplet"])
@pytest.mark.parametrize("key", [None, BUYS])
def test_a_transform_that_changes_nothing_changes_no_batch(key, mode):
    arguments = {"neg_sampling": NegativeSampling(mode, 2), "seed": 1, "rank": 2, "world_size": 4}
    data, links = shop() if key else web(), torch.randint(20, (2, 43))
    given = (key, links) if key else links
    expected = contents(loader_of(data, given, **arguments))
    found = contents(loader_of(data, given, transform=lambda sample: sample, **arguments))
    assert found == expected


def test_a_type_of_link_that_has_no_edges():
    key = ("i", "like", "i")
    batch = next(iter(loader_of(shop(), (key, torch.tensor([[1], [2]])))))
    assert pairs_of(batch, key).tolist() == [[1], [2]]


@pytest.mark.parametrize(
    ("arguments", "error", "text"),
    [
        ({"links": torch.tensor([[0], [60]])}, ValueError, "the target of link 0 is node 60"),
        ({"links": torch.zeros(3, 2).long()}, ValueError, r"must have the shape \[2, \*\]"),
        ({"edge_label": torch.ones(3)}, ValueError, "but there are 240 links"),
        ({"edge_label": torch.ones(240), "neg_sampling": "triplet"}, ValueError, "no edge_label"),
        ({"time_attr": "y"}, ValueError, "edge_label_time and time_attr go together"),
        ({"neg_sampling_ratio": math.inf}, ValueError, "must be finite"),
        ({"neg_sampling": {"mode": "binary", "src_weight": torch.zeros(60)}}, ValueError, "all 0"),
        ({"fixed_size_options": FixedSizeOptions(16, 9)}, OverSizeError, "16 seeds"),
        ({"data": shop()}, ValueError, "must be an edge type"),
    ],
)
def test_bad_arguments(arguments, error, text):
    with pytest.raises(error, match=text):
        loader_of(**{"data": web(), **arguments})
