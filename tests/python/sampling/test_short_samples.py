"""A short batch repeats its seeds or links, so no loop takes another row for one of them."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sampling_support import BUYS, allow_trimming, assert_sound, roomy, shapes, shop, web
from support import assert_same
from torch.utils.data import SubsetRandomSampler
from torch_geometric.nn import GCN, ChebConv, GraphSAGE, global_mean_pool, to_hetero

from isobatch import (
    Field,
    FixedSizeLinkNeighborLoader,
    FixedSizeNeighborLoader,
    FixedSizeOptions,
    OverSizeError,
    OverSizeStrategy,
    check_static,
    make_static,
    unpad,
)

KINDS = {
    "directional": {},
    "induced": {"subgraph_type": "induced"},
    "bidirectional": {"subgraph_type": "bidirectional"},
    "disjoint": {"disjoint": True},
    "transformed": {"transform": lambda data: data},
}
every_kind = pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)


def short_batch(data, seeds, slots, **arguments):
    arguments.setdefault("fixed_size_options", roomy())
    return next(
        iter(FixedSizeNeighborLoader(data, [3, 2], seeds, batch_size=slots, seed=1, **arguments))
    )


@allow_trimming
@given(
    count=st.integers(1, 11),
    kind=st.sampled_from(list(KINDS.values())),
    budget=st.tuples(st.integers(13, 150), st.integers(0, 150)),
)
def test_seed_slots_hold_only_seeds_under_any_budget(count, kind, budget):
    data, seeds = web(), torch.randperm(60)[:count]
    batch = short_batch(data, seeds, 12, fixed_size_options=FixedSizeOptions(*budget), **kind)
    expected = seeds[torch.arange(12) % count]
    assert batch.batch_size == 12
    assert torch.equal(batch.n_id[:12], expected)
    assert torch.equal(batch.y[:12], data.y[expected])
    assert torch.equal(batch.x[:12], data.x[expected])
    assert (
        batch.seed_mask.tolist() == batch.nodes_mask[:12].tolist() == [i < count for i in range(12)]
    )
    assert batch.input_id[count:].tolist() == [-1] * (12 - count)
    assert_sound(batch, data, mirrored="subgraph_type" in kind)


@every_kind
def test_unpad_gives_the_sample_of_a_batch_that_is_not_short(kind):
    data, seeds = web(names=[f"n{i}" for i in range(60)]), torch.tensor([5, 9, 2])
    short, full = (short_batch(data, seeds, slots, **kind) for slots in (8, 3))
    short.own, full.own = short.x * 2, full.x * 2
    assert_same(unpad(short), unpad(full))
    assert_same(short[0], full[0])


class Model(torch.nn.Module):
    """It looks at the edges out of a node too, and at the statistics of the batch."""

    def __init__(self):
        super().__init__()
        self.first, self.second = GCN(3, 4, 1), ChebConv(4, 2, 2)

    def forward(self, batch):
        x = self.second(self.first(batch.x, batch.edge_index), batch.edge_index)
        return x + global_mean_pool(x, batch.batch)[batch.batch] if batch.batch is not None else x


@every_kind
def test_repeats_change_no_real_row(kind):
    batch, model = short_batch(web(), torch.tensor([5, 9, 2]), 8, **kind), Model()
    sample, out = unpad(batch, model(batch))
    sample.batch = sample.get("batch", torch.zeros_like(sample.n_id))
    torch.testing.assert_close(out, model(sample))
    assert torch.equal(batch.x[batch.nodes_mask], sample.x)


@every_kind
def test_a_static_model_keeps_repeats_out_of_its_statistics(kind):
    batch = short_batch(web(), torch.tensor([5, 9, 2]), 8, **kind)
    model = GraphSAGE(3, 4, 2, norm="batch_norm")
    static = make_static(model)
    sample, out = unpad(batch, static(batch.x, batch.edge_index, padding=batch))
    torch.testing.assert_close(out, model(sample.x, sample.edge_index))
    assert check_static(static, [batch])
    assert not check_static(model, [batch])


@every_kind
@pytest.mark.parametrize("budget", [roomy(), None], ids=["given", "estimated"])
def test_a_repeat_gets_the_result_of_its_seed(kind, budget):
    arguments = {"fixed_size_options": budget, **kind}
    batch = short_batch(web(), torch.tensor([5, 9, 2]), 8, **arguments)
    out = GCN(3, 4, 3)(batch.x, batch.edge_index)
    torch.testing.assert_close(out[:8], out[torch.arange(8) % 3])
    assert batch.e_id.ge(0).sum() > batch.edges_mask.sum()


def test_the_seeds_of_one_type_are_repeated():
    data = shop()
    data["i"].x = torch.randn(20, 3)
    batch = short_batch(data, ("i", torch.tensor([7, 3])), 5)
    model = to_hetero(GraphSAGE(3, 4, 2), data.metadata())
    outputs = model(batch.x_dict, batch.edge_index_dict)
    assert batch["i"].n_id[:5].tolist() == [7, 3, 7, 3, 7]
    torch.testing.assert_close(outputs["i"][:5], outputs["i"][[0, 1, 0, 1, 0]])
    sample, real = unpad(batch, outputs)
    torch.testing.assert_close(real, model(sample.x_dict, sample.edge_index_dict))
    assert_same(sample, unpad(short_batch(data, ("i", torch.tensor([7, 3])), 2)))


@every_kind
def test_a_batch_without_seeds_holds_only_those_that_the_sampler_gives(kind):
    sampler, data = SubsetRandomSampler([11, 12, 13]), web()
    loaders = [
        FixedSizeNeighborLoader(
            data, [2], batch_size=4, sampler=sampler, rank=rank, world_size=2, **kind
        )
        for rank in (0, 1)
    ]
    (real,), (empty,) = loaders
    assert shapes(real) == shapes(empty)
    assert set(empty.y[:4].tolist()) == {111, 112, 113}
    assert not any(empty[f"{name}_mask"].any() for name in ("seed", "nodes", "edges", "graphs"))
    assert empty.input_id.tolist() == [-1] * 4
    assert (unpad(empty).num_nodes, unpad(empty).batch_size, loaders[1].stats.num_graphs) == (
        0,
        0,
        0,
    )


def test_a_budget_without_room_for_the_repeats_says_so():
    arguments = {"batch_size": 50, "over_size_strategy": OverSizeStrategy.Error}
    data, seeds = web(), torch.arange(10)

    def load(options):
        return list(
            FixedSizeNeighborLoader(data, [-1, -1], seeds, fixed_size_options=options, **arguments)
        )

    nodes = int(load(None)[0].nodes_mask.sum())
    with pytest.raises(OverSizeError, match=f"40 slots for the seeds.* at least {nodes + 41}"):
        load(roomy(61))
    samples = [unpad(batch) for batch in load(roomy(nodes + 41))]
    pygs_loader = type("Loader", (list,), {"batch_size": 50})(samples)
    assert FixedSizeOptions.from_loader(pygs_loader, 1).num_nodes == nodes + 41


def trimmed_and_whole(model, batch):
    hops = {
        "num_sampled_nodes_per_hop": batch.num_sampled_nodes,
        "num_sampled_edges_per_hop": batch.num_sampled_edges,
    }
    return model(batch.x, batch.edge_index, **hops), model(batch.x, batch.edge_index)


@pytest.mark.parametrize("world_size", [1, 2])
@pytest.mark.parametrize("negatives", [None, "binary", "triplet"])
def test_every_link_is_in_range_after_trim_to_layer(negatives, world_size):
    data, model = web(), GraphSAGE(3, 4, 3)
    place = {"rank": world_size - 1, "world_size": world_size, "neg_sampling": negatives}
    links = data.edge_index[:, :10]
    for batch in FixedSizeLinkNeighborLoader(data, [2, 2, 2], links, batch_size=4, **place):
        trimmed, whole = trimmed_and_whole(model, batch)
        for key in {"edge_label_index", "src_index", "dst_pos_index", "dst_neg_index"} & {
            *batch.keys()
        }:
            torch.testing.assert_close(trimmed[batch[key]], whole[batch[key]])


def test_seeds_keep_their_results_under_trim_to_layer():
    trimmed, whole = trimmed_and_whole(GraphSAGE(3, 4, 2), short_batch(web(), torch.arange(3), 8))
    torch.testing.assert_close(trimmed[:3], whole[:3])
    assert len(trimmed) >= 8


@pytest.mark.parametrize(
    "labels", [torch.tensor([4.0, 7.0]), torch.tensor([4.0, 7.0]).requires_grad_()]
)
@pytest.mark.parametrize("fill", [None, -100])
def test_a_short_batch_repeats_its_links_with_their_labels(labels, fill):
    data = shop()
    links = BUYS, data[BUYS].edge_index[:, :2]
    arguments = {"neg_sampling_ratio": 1, "fields": {"edge_label": Field(fill=fill)}}
    store = next(
        iter(FixedSizeLinkNeighborLoader(data, [1], links, labels, batch_size=3, **arguments))
    )[BUYS]
    assert store.edge_label.tolist() == [4, 7, 0, 0, fill or 4, fill or 7]
    assert torch.equal(store.edge_label_index[:, 4:], store.edge_label_index[:, :2])
    assert store.edge_label_mask.tolist() == [True] * 4 + [False] * 2
    assert store.input_id.tolist() == [0, 1, -1]
