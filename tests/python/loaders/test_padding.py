"""What a fixed-size batch holds."""

import math

import pytest
import torch
from support import (
    SOURCES,
    allow_sparse_batches,
    assert_same,
    every_source,
    graph,
    hetero,
    packed,
    shapes_of,
    varied,
)
from test_data_loader import Pair
from torch_geometric import EdgeIndex
from torch_geometric.data import Batch, Data
from torch_geometric.nn import GCNConv, GraphConv, global_add_pool

from isobatch import (
    Field,
    FixedSizeCollater,
    FixedSizeDataLoader,
    FixedSizeOptions,
    InvalidGraphError,
    IsobatchWarning,
    OverSizeError,
    unpad,
)

pytestmark = allow_sparse_batches


def pad(dataset, *budget, fields=None, **options):
    options = FixedSizeOptions(*budget, **options)
    return next(iter(FixedSizeDataLoader(dataset, fixed_size_options=options, fields=fields)))


def marks(mask):
    return "".join("T" if real else "F" for real in mask)


@every_source
def test_the_documented_example(source):
    first = graph(3, edge_index=torch.tensor([[0, 1, 2, 0], [1, 2, 0, 1]]))
    batch = pad(source([first, graph(2, edge_index=torch.tensor([[0], [1]]))]), 8, 8, 4)
    assert isinstance(batch, Batch)
    assert batch.edge_index.tolist() == [[0, 1, 2, 0, 3, 5, 6, 7], [1, 2, 0, 1, 4, 5, 6, 7]]
    assert batch.batch.tolist() == [0, 0, 0, 1, 1, 2, 3, 3]
    assert batch.ptr.tolist() == [0, 3, 5, 6, 8]
    masks = batch.nodes_mask, batch.edges_mask, batch.graphs_mask
    assert list(map(marks, masks)) == ["TTTTTFFF", "TTTTTFFF", "TTFF"]
    assert (batch.num_graphs, batch.num_nodes, batch.num_edges) == (4, 8, 8)
    assert batch[3].edge_index.tolist() == [[0, 1], [0, 1]]


def test_one_spare_node_takes_all_padding_edges():
    batch = pad([graph(3, 2)], 4, 6, 3)
    assert batch.edge_index[:, 2:].tolist() == [[3] * 4] * 2
    assert batch.batch.tolist() == [0, 0, 0, 2]


def test_the_collater_alone_accepts_an_exact_fit():
    graphs = [graph(2, 3, y=torch.ones(1)), graph(3, 1, y=torch.ones(1))]
    batch = FixedSizeCollater(FixedSizeOptions(5, 4, 4), True)(graphs)
    assert (batch.y.tolist(), batch.ptr.tolist()) == ([1, 1, 0, 0], [0, 2, 5, 5, 5])
    assert marks(batch.nodes_mask) + marks(batch.edges_mask) == "T" * 9
    typed = FixedSizeCollater(FixedSizeOptions({"u": 2, "i": 3}, 3), True)([hetero(2, 3)])
    assert marks(torch.cat([typed["u"].nodes_mask, typed["u", "i"].edges_mask])) == "T" * 5
    with pytest.raises(OverSizeError, match=r"5 nodes.*at least 6"):
        FixedSizeCollater(FixedSizeOptions(5, 5, 4))(graphs)
    with pytest.raises(OverSizeError, match="5 nodes"):
        pad(graphs, 5, 4, 4)
    with pytest.raises(OverSizeError, match="2 graphs"):
        FixedSizeCollater(FixedSizeOptions(9, 9, 2))(graphs)


def test_the_collater_adds_no_masks_by_default_and_keeps_its_schema():
    collate, graphs = FixedSizeCollater(FixedSizeOptions(30, 30, 4)), varied(3)
    assert "nodes_mask" not in collate(graphs)
    assert_same(unpad(collate(graphs[1:])), Batch.from_data_list(graphs[1:]))
    assert collate.stats.num_graphs == 5
    with pytest.raises(InvalidGraphError, match=r"'x' is float32 \[\*, 5\].*float32 \[\*, 2\]"):
        collate([graph(2, x=torch.ones(2, 5), y=1)])


@every_source
@pytest.mark.parametrize(
    ("label", "shape"),
    [
        (torch.ones(1), (4,)),
        (torch.tensor(1), (4,)),
        (1, (4,)),
        (torch.ones(5), (20,)),
        (torch.ones(1, 5), (4, 5)),
    ],
    ids=str,
)
def test_graph_labels_are_padded_per_graph(source, label, shape):
    batch = pad(source([graph(1, 1, y=label), graph(5, y=label)]), 9, 9, 4, graph_pad_value=-1)
    assert batch.y.shape == shape
    assert batch.y.view(4, -1).mean(1, dtype=torch.float).tolist() == [1, 1, -1, -1]


def test_levels_come_from_the_whole_dataset():
    graphs = [
        graph(n, e, a=torch.ones(n), b=torch.ones(e), c=torch.ones(2))
        for n, e in [(2, 2)] * 1500 + [(3, 1)]
    ]
    batch = pad(graphs, 5, 7, 2)
    assert [len(batch[key]) for key in "abc"] == [5, 7, 4]


def test_an_open_level_follows_its_name_or_shows_the_override():
    rings = [graph(n, n, edge_len=torch.ones(n), y=torch.ones(n), w=torch.ones(n)) for n in (2, 3)]
    with pytest.raises(ValueError, match=r'fields=\{"w": Field\(level="edge"\)\}'):
        pad(rings, 6, 9, 3)
    batch = pad(rings, 6, 9, 3, fields={"w": Field(level="edge", fill=1.0)})
    assert (len(batch.y), len(batch.edge_len), batch.w.tolist()) == (6, 9, [1] * 9)


def test_pad_values():
    graphs = [graph(1, 1, node_id=torch.tensor([3]), edge_attr=torch.ones(1), name="a", score=2.0)]
    batch = pad(
        graphs, 2, 2, node_pad_value=-100, edge_pad_value=math.nan, pad_graph_defaults={"score": 9}
    )
    assert (batch.x[1].tolist(), batch.node_id.tolist()) == ([-100, -100], [3, -100])
    assert batch.edge_attr[1].isnan()
    assert (batch.name, batch.score.tolist()) == (["a", "a"], [2, 9])
    batch = pad(
        graphs,
        2,
        2,
        node_pad_value=0.5,
        pad_graph_defaults={"name": ""},
        fields={"node_id": Field(fill=-1)},
    )
    assert (batch.x[1, 0], batch.node_id[1], batch.name) == (0.5, -1, ["a", ""])
    for value in (0.5, math.nan):
        with pytest.raises(
            ValueError, match=f"'node_id' is int64, which cannot hold the pad value {value}"
        ):
            pad(graphs, 2, 2, node_pad_value=value)


@pytest.mark.parametrize(
    "dtype", [torch.bool, torch.uint16, torch.bfloat16, torch.complex128, torch.float8_e5m2]
)
def test_every_width_takes_its_fill(dtype):
    batch = pad([Data(x=torch.zeros(2, 3).to(dtype))], 3000, 0, node_pad_value=1)
    assert_same(batch.x, (torch.arange(3000) >= 2)[:, None].expand(-1, 3).float().to(dtype))


def test_dtypes_are_promoted_over_the_dataset():
    loader = FixedSizeDataLoader([graph(2, y=1)] * 1100 + [graph(2, y=0.5)], 101)
    assert {batch.y.dtype for batch in loader} == {torch.float32}


def meshes():
    return [
        graph(
            n,
            face=torch.randint(n, (3, f)),
            edge_label_index=torch.randint(n, (2, 2)),
            edge_label=torch.ones(2),
        )
        for n, f in ((3, 4), (4, 5), (3, 2))
    ]


@every_source
def test_own_length_fields_have_budgets_and_masks(source):
    options = FixedSizeOptions(20, 20, 5, field_budgets={"face": 8, "edge_label": 5})
    batches = list(
        FixedSizeDataLoader(source(meshes()), None, False, options, packed([]).fixed_size_strategy)
    )
    assert [marks(batch.face_mask) for batch in batches] == ["TTTTFFFF", "TTTTTTTF"]
    batch = batches[1]
    assert marks(batch.edge_label_mask) == marks(batch.edge_label_index_mask) == "TTTTF"
    assert not batch.nodes_mask[batch.face[:, 7:]].any()


def test_missing_own_length_budgets_are_derived_and_shown():
    options = FixedSizeOptions(20, 20, 4)
    loader = FixedSizeDataLoader(meshes(), fixed_size_options=options)
    assert loader.fixed_size_options.field_budgets["face"] == next(iter(loader)).face.size(1) == 16
    assert options.field_budgets == {}


@pytest.mark.filterwarnings("ignore:the graphs have no 'x'")
def test_bipartite_pairs_take_the_node_and_edge_budgets():
    graphs = [
        Pair(
            x_s=torch.ones(n, 1),
            x_t=torch.ones(2 * n + 1, 1),
            edge_index=torch.tensor([[n - 1], [2 * n]]),
            cluster=1,
        )
        for n in (1, 2)
    ]
    options = FixedSizeOptions(10, 4, 3)
    batch = next(
        iter(FixedSizeDataLoader(graphs, fixed_size_options=options, follow_batch=["x_t"]))
    )
    assert batch.edge_index.tolist() == [[0, 2, 3, 6], [2, 7, 8, 9]]
    assert (marks(batch.x_s_mask), batch.x_t_ptr.tolist()) == ("TTTFFFFFFF", [0, 3, 8, 10])
    assert batch.cluster.tolist() == [1, 4, 6]


def test_tuples_are_packed_together_and_padded_apart():
    items = [(graph(1), {"other": graph(n), "name": str(n)}, float(n)) for n in (3, 4, 1)]
    batches = list(packed(items, 7, 12, 4))
    assert [batch[2].tolist() for batch in batches] == [[3, 0, 0, 0], [4, 1, 0, 0]]
    assert shapes_of(batches[0]) == shapes_of(batches[1])
    _, parts, labels = unpad(batches[1])
    assert (parts["name"], labels.tolist(), parts["other"].num_nodes) == (["4", "1"], [4, 1], 5)


def test_what_cannot_be_padded_is_named():
    graphs = [graph(2, adj=torch.eye(2).to_sparse())]
    with pytest.raises(ValueError, match="'adj' is not a dense tensor"):
        pad(graphs, 4, 4)
    assert len(list(FixedSizeDataLoader(graphs, exclude_keys=["adj"]))) == 1
    with pytest.raises(ValueError, match="a key 'nodes_mask'"):
        pad([graph(2, nodes_mask=torch.ones(2))], 4, 4)


def test_subclasses_and_gradients_survive_padding():
    x = torch.ones(2, 2, requires_grad=True)
    batch = pad([Data(x=x, edge_index=EdgeIndex([[0], [1]]))], 4, 2, node_pad_value=5)
    assert isinstance(batch.edge_index, EdgeIndex)
    assert batch.x[:, 0].tolist() == [1, 1, 5, 5]
    (3 * batch.x).sum().backward()
    assert x.grad.unique().tolist() == [3]


def test_outputs_and_gradients_do_not_depend_on_the_padding():
    graphs, layer = varied(5), GCNConv(2, 3).double()
    results = []
    for batch in (Batch.from_data_list(graphs), pad(graphs, 50, 90, 9, node_pad_value=1e3)):
        pooled = global_add_pool(layer(batch.x.double(), batch.edge_index), batch.batch)
        assert len(pooled) == batch.num_graphs
        results.append(
            (pooled[:5], torch.autograd.grad(pooled[:5].square().sum(), layer.parameters()))
        )
    torch.testing.assert_close(*results)


def test_a_compiled_model_is_traced_once_in_an_epoch():
    layer, traces = GraphConv(2, 3), []

    def backend(module, _):
        traces.append(module)
        return module

    @torch.compile(backend=backend, fullgraph=True, dynamic=False)
    def model(x, edge_index, batch):
        return global_add_pool(layer(x, edge_index), batch, size=8)

    outputs = [model(batch.x, batch.edge_index, batch.batch) for batch in packed(varied(30))]
    assert len(outputs) > len(traces) == 1


def test_padding_loops_are_spread_so_that_float16_survives():
    graphs = [graph(2, 2, x=torch.ones(2, 4).half())]
    batch = pad(graphs, 86, 170, node_pad_value=1)
    layers, x = [GraphConv(4, 4).half() for _ in range(5)], batch.x
    for layer in layers:
        x = layer(x, batch.edge_index)
    x[:2].sum().backward()
    assert all(p.grad.isfinite().all() for layer in layers for p in layer.parameters())
    with pytest.warns(IsobatchWarning) as caught:
        list(FixedSizeDataLoader(graphs * 3, fixed_size_options=FixedSizeOptions(3, 170)))
    assert len([w for w in caught if "168 padding edges meet" in str(w.message)]) == 1


@every_source
def test_a_batch_belongs_to_its_receiver(source):
    loader = packed(source(varied(200)))
    expected = [batch.clone() for batch in loader]
    kept = list(loader)
    for batch in loader:
        for _, value in batch:
            value.zero_()
    assert_same(list(loader), expected)
    del loader
    assert_same(kept, expected)


def test_unpad_cuts_added_tensors_and_leaves_the_batch_alone():
    batch = pad(SOURCES["stored"]([graph(2, 1), graph(3, 2)]), 7, 8, 4)
    batch.out, batch.edge_score, batch.pooled, batch.other = map(torch.ones, (7, 8, 4, 9))
    real = unpad(batch.clone().to("cpu"))
    assert [len(real[key]) for key in ("out", "edge_score", "pooled", "other")] == [5, 3, 2, 9]
    assert unpad(real) is real
    assert (unpad(batch).num_graphs, batch.num_graphs, len(batch.x)) == (2, 4, 7)


def test_unpad_refuses_a_field_whose_length_has_changed():
    batch = pad([graph(3)], 5, 6)
    batch.edge_index = batch.edge_index[:, ::2]
    with pytest.raises(ValueError, match="'edge_index' had 6 rows"):
        unpad(batch)


def test_collaters_in_workers_do_not_each_derive_a_budget():
    def faces(options):
        loader = torch.utils.data.DataLoader(
            meshes(), collate_fn=FixedSizeCollater(options), num_workers=2
        )
        return {batch.face.size(1) for batch in loader}

    assert faces(FixedSizeOptions.from_dataset(meshes(), 2)) == {6}
    with pytest.raises(ValueError, match="field_budgets"):
        faces(FixedSizeOptions(9, 9))


@pytest.mark.parametrize("trim", [False, True])
def test_an_exact_fit_may_have_an_index_for_each_graph(trim):
    graphs = [graph(3, 2, root_index=torch.tensor([0, 1]))] * 2
    fields = {"root_index": Field(level="graph")}
    collater = FixedSizeCollater(FixedSizeOptions(6, 4, 2), trim_nodes=trim, fields=fields)
    batch, expected = collater(graphs), Batch.from_data_list(graphs)
    for key in ("x", "edge_index", "root_index"):
        assert torch.equal(batch[key], expected[key])
