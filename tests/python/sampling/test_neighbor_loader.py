"""The neighbour loader's batches, budgets, users' code and errors."""

import copy
import inspect
import pickle

import numpy as np
import pytest
import torch
from sampling_support import (
    BUYS,
    OneHopSampler,
    allow_trimming,
    assert_sound,
    contents,
    needs_pyg_lib,
    real,
    roomy,
    shapes,
    shop,
    star,
    web,
)
from support import varied
from torch.nn.functional import cross_entropy
from torch_geometric import loader as pyg
from torch_geometric.data import Data
from torch_geometric.nn import GCN, GraphSAGE
from torch_geometric.testing import MyFeatureStore, MyGraphStore
from torch_geometric.transforms import AddSelfLoops, GCNNorm

from isobatch import (
    Field,
    FixedSizeNeighborLoader,
    FixedSizeOptions,
    InvalidGraphError,
    IsobatchWarning,
    OverSizeError,
    OverSizeStrategy,
    make_static,
    unpad,
)
from isobatch.nn import masked_loss


def loader_of(data, fan_outs=(3, 2), seeds=None, **arguments):
    arguments = {"batch_size": 8, "fixed_size_options": roomy(), **arguments}
    return FixedSizeNeighborLoader(data, list(fan_outs), seeds, **arguments)


def first(*arguments, **keywords):
    return next(iter(loader_of(*arguments, **keywords)))


def test_a_short_last_batch_has_the_same_shapes():
    full, short = loader_of(web(), seeds=[4, 5, 6, 7, 8, 9, 10], batch_size=5)
    assert shapes(full) == shapes(short)
    assert (full.batch_size, short.batch_size, short.num_graphs) == (5, 5, 2)
    assert short.seed_mask.tolist() == [True, True, False, False, False]
    assert short.input_id.tolist() == [5, 6, -1, -1, -1]
    assert short.ptr.tolist() == [0, short.nodes_mask.sum() + 3, 700]
    assert unpad(short).batch_size == 2


def test_a_mask_of_seeds_names_nodes_in_input_id():
    mask = torch.arange(60) % 20 == 3
    assert first(web(), seeds=mask, batch_size=3).input_id.tolist() == [3, 23, 43]


@pytest.mark.parametrize("typed", [False, True])
def test_a_batch_survives_copies(typed):
    batch = first(shop(), seeds="u") if typed else first(web())
    for other in (pickle.loads(pickle.dumps(batch)), batch.clone(), copy.copy(batch).to("cpu")):
        assert (type(other), other.batch_size, len(other)) == (type(batch), 8, 2)
        assert contents([unpad(other)]) == contents([unpad(batch)])


def test_the_graphs_of_a_disjoint_batch():
    data = web()
    batch = first(data, [-1], [9, 4, 9], batch_size=4, disjoint=True)
    assert batch.graphs_mask.tolist() == [True, True, True, False, False]
    assert batch.batch[:3].tolist() == [0, 1, 2]
    graphs = batch.to_data_list()
    assert sum(graph.num_nodes for graph in graphs) == 700
    for graph, seed in zip(graphs, (9, 4, 9), strict=False):
        assert graph.e_id.tolist() == (data.edge_index[1] == seed).nonzero().flatten().tolist()
        assert torch.equal(graph.n_id[graph.edge_index], data.edge_index[:, graph.e_id])


def test_every_kind_of_attribute():
    data = web()
    data.flags = torch.rand(60) < 0.5
    data.by_column = torch.randn(4, 60).t()
    data.half = torch.randn(60, 2, 2).bfloat16()
    data.array = np.arange(120.0).reshape(60, 2)[::-1]
    data.names = [f"node {i}" for i in range(60)]
    data.learned = torch.nn.Parameter(torch.randn(60, 2))
    data.pair_index = torch.randint(9, (2, 240))
    data.note, data.table = "shared", torch.randn(7)
    options = FixedSizeOptions(50, 90, node_pad_value=1, pad_graph_defaults={"names": ""})
    fields = {"y": Field(fill=-100)}
    batch = first(data, batch_size=4, fixed_size_options=options, fields=fields, exclude_keys=["x"])
    ids, padding = real(batch, "n_id"), ~batch.nodes_mask
    for key in ("flags", "by_column", "half", "learned"):
        assert torch.equal(real(batch, key), data[key][ids])
        assert (batch[key][padding] == 1).all()
    assert np.array_equal(real(batch, "array"), data.array[ids])
    assert batch.names == [f"node {i}" if i >= 0 else "" for i in batch.n_id.tolist()]
    assert torch.equal(
        batch.pair_index[:, batch.edges_mask], data.pair_index[:, real(batch, "e_id")]
    )
    assert (batch.y[padding] == -100).all()
    assert (batch.note, batch.table.equal(data.table), "x" in batch) == ("shared", True, False)
    batch.learned.sum().backward()
    assert data.learned.grad[:, 0].nonzero().flatten().tolist() == sorted(ids.tolist())


def test_the_graphs_own_ids_are_kept():
    data = web(n_id=torch.arange(60) * 10)
    batch = first(data, seeds=[3])
    assert (batch.n_id[0], batch.n_id[-1]) == (30, -1)


def test_edits_to_the_graph_are_seen():
    data = web()
    loader = loader_of(data)
    for batch in loader:
        assert_sound(batch, data)
        data.x += 1
    data.x, data.edge_index = torch.randn(60, 5), torch.randint(60, (2, 100))
    data.edge_attr = torch.randn(100)
    for batch in loader:
        assert_sound(batch, data)


def test_edges_that_change_during_an_epoch_keep_their_attributes():
    data = web()
    for batch in loader_of(data):
        assert_sound(batch, data)
        order = torch.randperm(240)
        data.edge_index, data.edge_attr = data.edge_index[:, order], data.edge_attr[order]


def test_as_many_nodes_as_edges():
    data = web(60, 60, w=torch.rand(60), train_mask=torch.ones(60))
    with pytest.raises(InvalidGraphError, match="'w' has 60 rows, and there are as many nodes"):
        first(data)
    for arguments in ({"weight_attr": "w"}, {"fields": {"w": Field(level="edge")}}):
        batch = first(data, **arguments)
        assert (len(batch.w), len(batch.train_mask), len(batch.y)) == (3000, 700, 700)


def test_a_batch_belongs_to_its_receiver():
    data = web(u=torch.ones(3))
    before, loader = data.clone(), loader_of(data)
    kept = list(loader)
    for batch in loader:
        batch.x.zero_()
        batch.u.zero_()
    assert data.u.all()
    for batch in kept:
        assert_sound(batch, before)
    assert torch.equal(data.x, before.x)


def test_without_masks():
    batch = first(web(), add_pad_masks=False)
    assert not [key for key in batch.keys() if key.endswith("_mask")]  # noqa: SIM118
    assert unpad(batch).num_nodes == (batch.n_id >= 0).sum()


@pytest.mark.parametrize("seeds", [range(8), [4]])
def test_pygs_trimming_by_layer_drops_the_padding(seeds):
    batch, model = first(web(), seeds=seeds), GraphSAGE(3, 4, 2)
    hops = {
        "num_sampled_nodes_per_hop": batch.num_sampled_nodes,
        "num_sampled_edges_per_hop": batch.num_sampled_edges,
    }
    whole, trimmed = (model(batch.x, batch.edge_index, **some)[:8] for some in ({}, hops))
    torch.testing.assert_close(trimmed[batch.seed_mask], whole[batch.seed_mask])


class Classifier(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gnn = GCN(3, 4, 2, norm="batch_norm")

    def forward(self, batch):
        return self.gnn(batch.x, batch.edge_index)[: batch.batch_size]


@pytest.mark.parametrize("disjoint", [False, True])
def test_a_static_model_compiles_once_and_exports(disjoint):
    stock, graphs = Classifier(), []
    model, batches = make_static(stock), list(loader_of(web(), disjoint=disjoint))
    torch.compiler.reset()
    compiled = torch.compile(
        model, fullgraph=True, dynamic=False, backend=lambda g, _: graphs.append(g) or g.forward
    )
    for batch in batches:
        torch.testing.assert_close(compiled(batch)[batch.seed_mask], stock(unpad(batch)))
    assert len(graphs) == 1
    exported = torch.export.export(model.eval(), (batches[0],)).module()
    torch.testing.assert_close(exported(batches[-1]), model(batches[-1]))


@allow_trimming
@pytest.mark.parametrize("typed", [False, True])
def test_an_estimated_budget_rarely_overflows_and_is_mostly_used(typed):
    data, seeds = (shop(), "u") if typed else (web(2000, 12_000), range(30))
    loader = loader_of(data, seeds=seeds, batch_size=5, fixed_size_options=None, shuffle=True)
    stats = [sum(1 for _ in loader) and loader.stats for _ in range(300)]
    assert sum(epoch.num_trimmed for epoch in stats) <= 0.01 * 1800
    assert min(stats[-1].fill.values()) > 0.3


def test_estimating_disturbs_no_generator():
    data, generator = web(), torch.Generator().manual_seed(1)
    before = torch.get_rng_state(), generator.get_state()
    loader_of(data, fixed_size_options=None, shuffle=True, generator=generator)
    assert torch.equal(torch.get_rng_state(), before[0])
    assert torch.equal(generator.get_state(), before[1])


def test_a_fixed_order_of_whole_neighbourhoods_gets_an_exact_budget():
    loader = loader_of(web(), [-1], fixed_size_options=None)
    assert max(batch.edges_mask.sum() for batch in loader) == loader.fixed_size_options.num_edges


def test_a_budget_from_other_loaders_of_pyg():
    data, graphs = web(), varied(12)
    whole = FixedSizeOptions.from_loader(pyg.RandomNodeLoader(data, 1), 2)
    assert whole == FixedSizeOptions(61, 241, 2)
    listed, joined = (cls(graphs, 4) for cls in (pyg.DataListLoader, pyg.DataLoader))
    assert FixedSizeOptions.from_loader(listed, 3) == FixedSizeOptions.from_loader(joined, 3)


@needs_pyg_lib
@pytest.mark.parametrize("typed", [False, True])
def test_a_budget_from_pygs_neighbour_loader(typed):
    data, seeds = (shop(), "u") if typed else (web(), None)
    theirs = pyg.NeighborLoader(data, [-1], seeds, batch_size=8, disjoint=True)
    options = FixedSizeOptions.from_loader(theirs, 8)
    assert options.num_graphs == 9
    loader = loader_of(data, [-1], seeds, disjoint=True, fixed_size_options=options)
    assert len(list(loader)) == len(theirs)


@pytest.mark.parametrize(
    ("strategy", "budget", "fits"),
    [
        ("Error", (5, 99), False),
        ("TrimNodes", (5, 99), True),
        ("TrimNodes", (99, 3), False),
        ("TrimEdges", (99, 3), True),
        ("TrimEdges", (5, 99), False),
    ],
)
@allow_trimming
def test_over_size_strategies(strategy, budget, fits):
    options, strategy = FixedSizeOptions(*budget), OverSizeStrategy[strategy]
    loader = loader_of(
        star(9), [-1], [0, 1], batch_size=1, fixed_size_options=options, over_size_strategy=strategy
    )
    batches = iter(loader)
    if fits:
        assert next(batches).edges_mask.sum() == 3
    else:
        with pytest.raises(OverSizeError, match=r"a sample has (10 nodes|9 edges), but the budget"):
            next(batches)
    assert next(batches).n_id[0] == 1


def test_16_bit_features_warn_of_a_padding_hub():
    data = web()
    data.x = data.x.half()
    with pytest.warns(IsobatchWarning, match="padding edges meet at one padding node"):
        first(data, fixed_size_options=FixedSizeOptions(62, 5000))


def add_degree(sample):
    sample.degree = torch.bincount(sample.edge_index[1], minlength=sample.num_nodes)
    sample.noise = torch.rand(sample.batch_size)
    return AddSelfLoops(attr="edge_attr")(sample)


def test_a_transform_sees_no_padding_and_may_change_sizes():
    arguments = {"seeds": range(20), "seed": 1, "exclude_keys": ["e_id"]}
    data = web()
    loader = loader_of(data, transform=add_degree, **arguments)
    for batch, plain in zip(loader, loader_of(data, **arguments), strict=True):
        expected = add_degree(unpad(plain))
        for key in ("x", "n_id", "degree", "edge_index", "edge_attr"):
            assert torch.equal(unpad(batch)[key], expected[key])
        assert torch.equal(batch.seed_mask, plain.seed_mask)
        assert batch.noise.shape == (8,)


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_workers_run_a_transform_to_the_same_result(context):
    arguments = {"transform": add_degree, "seed": 1, "exclude_keys": ["e_id"], "shuffle": True}
    data = web()
    expected = contents(loader_of(data, **arguments))
    workers = {"num_workers": 1 + (context == "fork"), "multiprocessing_context": context}
    assert contents(loader_of(data, **arguments, **workers)) == expected


def only_seeds_labels(sample):
    sample.y = sample.y[: sample.batch_size]
    return sample


@pytest.mark.parametrize("transform", [AddSelfLoops(), GCNNorm(), only_seeds_labels])
def test_common_transforms_keep_the_keys_and_the_ids_of_edges(transform):
    data = web()
    del data.edge_attr
    batches = list(loader_of(data, seeds=range(17), transform=transform, rank=1, world_size=2))
    assert len(set(map(shapes, batches))) == len({frozenset(b.keys()) for b in batches}) == 1
    ends, ids = batches[0].n_id[real(batches[0], "edge_index")], real(batches[0], "e_id")
    assert torch.equal(ends[:, ids >= 0], data.edge_index[:, ids[ids >= 0]])
    assert torch.equal(*ends[:, ids < 0])


def test_a_transform_cannot_drop_a_seed():
    with pytest.raises(InvalidGraphError, match="moved or dropped a seed"):
        first(star(3), [-1], [0, 1], transform=lambda b: b.subgraph(torch.tensor([0, 2, 3])))


def test_a_transform_cannot_vary_the_shapes():
    def varying(sample):
        sample.extra = torch.zeros(1000 + sample.num_nodes)
        return sample

    with pytest.raises(InvalidGraphError, match="'extra' changes its shape"):
        list(loader_of(web(), transform=varying))


@allow_trimming
@pytest.mark.parametrize("options", [None, FixedSizeOptions(12, 5)])
def test_a_users_sampler_is_padded_and_trimmed(options):
    data = web()
    sampler = OneHopSampler(data.edge_index)
    batches = list(loader_of(data, neighbor_sampler=sampler, fixed_size_options=options))
    assert len(set(map(shapes, batches))) == 1
    assert torch.cat([b.n_id[:8][b.seed_mask] for b in batches]).tolist() == list(range(60))
    for batch in batches:
        assert_sound(batch, data)


def test_a_feature_store():
    data, features, graph = web(), MyFeatureStore(), MyGraphStore()
    features.put_tensor(data.x, group_name=None, attr_name="x", index=torch.arange(60))
    graph.put_edge_index(data.edge_index, edge_type=None, layout="coo", size=(60, 60))
    sampler = OneHopSampler(data.edge_index)
    for batch in loader_of((features, graph), seeds=torch.arange(20), neighbor_sampler=sampler):
        assert_sound(batch, Data(x=data.x, edge_index=data.edge_index))


def test_public_attributes_rebuild_the_loader():
    loader = loader_of(web(), fixed_size_options=None, seed=3, disjoint=True)
    names = {*inspect.signature(type(loader)).parameters, "dataset", "sampler", "collate_fn"}
    rebuilt = type(loader)(**{name: getattr(loader, name) for name in names - {"kwargs"}})
    copied = pickle.loads(pickle.dumps(loader))
    assert contents(rebuilt) == contents(copied) == contents(loader)


def test_no_seeds_and_no_edges():
    assert list(loader_of(web(), seeds=[], fixed_size_options=None)) == []
    batch = first(Data(x=torch.ones(3, 1)), batch_size=2, fixed_size_options=None)
    assert batch.n_id.tolist() == [0, 1, -1]


def changed(**attributes):
    return Data(**{**web().to_dict(), **attributes})


@pytest.mark.parametrize(
    ("arguments", "error", "text"),
    [
        ({"seeds": [0, 60]}, ValueError, "seed 1 is node 60, but .* below 60"),
        ({"seeds": [-1]}, ValueError, "seed 0 is node -1"),
        ({"seeds": [0.5]}, TypeError, "input_nodes must hold integers"),
        ({"seeds": [[1, 2]]}, ValueError, "must be a vector"),
        ({"seeds": torch.ones(5, dtype=torch.bool)}, ValueError, "mask of the shape .5., but"),
        ({"seeds": torch.ones(60, dtype=torch.uint8)}, TypeError, "looks like a mask"),
        ({"batch_size": 2, "batch_sampler": [[0, 1, 2]]}, OverSizeError, "gives 3 inputs"),
        ({"transform": lambda sample: None}, TypeError, "must return the sample"),
        ({"is_sorted": True, "transform_sampler_output": print}, ValueError, "is_sorted is set"),
        ({"seeds": "u"}, ValueError, "no node type 'u'"),
        ({"data": shop()}, ValueError, "input_nodes must be a node type"),
        ({"fan_outs": [-2]}, ValueError, "num_neighbors holds -2"),
        ({"fan_outs": [1.5]}, TypeError, "must hold integers"),
        ({"fan_outs": [2**31 - 1], "replace": True}, OverSizeError, "smaller fan-outs"),
        ({"batch_size": 0}, ValueError, "batch_size must be at least 1"),
        ({"batch_size": 700}, OverSizeError, "700 seeds, which are never trimmed"),
        ({"is_sorted": True}, InvalidGraphError, "is_sorted is set, but edge"),
        ({"subgraph_type": "all"}, ValueError, "subgraph_type must be one of"),
        ({"temporal_strategy": "first"}, ValueError, "temporal_strategy must be one of"),
        ({"time_attr": "when"}, ValueError, "'when', which no nodes or edges have"),
        ({"input_time": [1]}, ValueError, "input_time needs time_attr"),
        ({"weight_attr": "edge_attr"}, InvalidGraphError, "must hold 240 real numbers"),
        ({"over_size_strategy": OverSizeStrategy.Skip}, ValueError, "never skipped"),
        ({"data": [web()]}, TypeError, "must be a Data or a HeteroData"),
        ({"data": changed(edge_index=torch.full((2, 240), 60))}, InvalidGraphError, "holds 60 at"),
        ({"data": changed(edge_index=torch.zeros(2, 240))}, TypeError, "must hold integers"),
        ({"data": changed(edge_attr=torch.ones(9))}, InvalidGraphError, "'edge_attr' has 9 rows"),
        ({"data": changed(x=torch.eye(60).to_sparse())}, TypeError, "'x' is sparse"),
        ({"data": changed(seed_mask=torch.ones(60))}, ValueError, "name of a padding mask"),
        ({"data": changed(w=-torch.ones(240)), "weight_attr": "w"}, ValueError, "the weight -1"),
        ({"data": changed(t=torch.ones(240)), "time_attr": "t"}, ValueError, "need input_time"),
        ({"data": changed(t=torch.ones(60) * torch.nan), "time_attr": "t"}, ValueError, "NaN"),
    ],
)
def test_bad_arguments(arguments, error, text):
    with pytest.raises(error, match=text):
        first(**{"data": web(), **arguments})


def test_bad_fan_outs_by_type():
    for fan_outs, text in (({BUYS: [1]}, "no entry for"), ({("u", "u"): [1]}, "not an edge type")):
        with pytest.raises(ValueError, match=text):
            FixedSizeNeighborLoader(shop(), fan_outs, "u")


@allow_trimming
def test_graphsage_learns_cora(real_data):
    arrays = {key: torch.from_numpy(v) for key, v in np.load(real_data / "cora.npz").items()}
    data = Data(x=arrays["x"].float(), y=arrays["y"].long(), edge_index=arrays["edge_index"].long())
    train, test = torch.randperm(data.num_nodes).tensor_split([1000])
    model = GraphSAGE(data.num_features, 16, 2, 7)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
    loader = FixedSizeNeighborLoader(data, [5, 5], train, batch_size=128, shuffle=True)
    for batch in [*loader, *loader]:
        optimizer.zero_grad()
        out = model(batch.x, batch.edge_index)[:128]
        masked_loss(cross_entropy, out, batch.y[:128], batch.seed_mask).backward()
        optimizer.step()
    assert (model(data.x, data.edge_index).argmax(1) == data.y)[test].float().mean() > 0.8


@pytest.mark.parametrize("transform", [None, lambda sample: sample])
def test_fields_that_fit_no_key_are_reported(transform):
    with pytest.warns(IsobatchWarning, match="fields names 'xx'.* Did you mean 'x'"):
        loader_of(web(), fields={"xx": Field(fill=1.0)}, transform=transform)
    with pytest.raises(InvalidGraphError, match="level 'edge', but its type has no edges"):
        loader_of(shop(), seeds="u", fields={"x": Field(level="edge")}, transform=transform)


def test_a_mask_is_no_sampler():
    with pytest.raises(TypeError, match="the sampler must give integers"):
        first(web(), sampler=torch.ones(4, dtype=torch.bool))
