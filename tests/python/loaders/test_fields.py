"""What `Field` and `pad_graph_defaults` say about one key is done."""

import pickle

import numpy as np
import pytest
import torch
from sampling_support import roomy, web
from support import Stored, allow_sparse_batches, assert_same, every_source, graph, hetero
from torch_geometric import EdgeIndex
from torch_geometric.data import Batch, Data

from isobatch import (
    ArrayLoader,
    DataLoader,
    Field,
    FixedSizeDataLoader,
    FixedSizeLinkNeighborLoader,
    FixedSizeNeighborLoader,
    FixedSizeOptions,
    GraphTable,
    InvalidGraphError,
    IsobatchWarning,
    OverSizeStrategy,
    unpad,
)

pytestmark = allow_sparse_batches


def first(graphs, nodes=12, defaults=None, cls=FixedSizeDataLoader, **arguments):
    options = FixedSizeOptions(nodes, 14, 4, pad_graph_defaults=defaults)
    return next(iter(cls(graphs, fixed_size_options=options, **arguments)))


@pytest.mark.parametrize("cls", [FixedSizeDataLoader, ArrayLoader])
@pytest.mark.parametrize("shape", [(3, 3), (1, 3, 3)])
@pytest.mark.parametrize("value", [torch.eye(3), np.eye(3), torch.eye(3).tolist()])
def test_a_tensor_fills_a_whole_graph(cls, shape, value):
    graphs = [graph(n, cell=torch.rand(shape)) for n in (4, 2)]
    for given in ({"fields": {"cell": Field(fill=value)}}, {"defaults": {"cell": value}}):
        cells = torch.as_tensor(first(graphs, cls=cls, **given)["cell"]).view(4, 3, 3)
        assert torch.equal(cells[:2], torch.stack([g.cell.view(3, 3) for g in graphs]))
        assert torch.equal(cells[2:], torch.eye(3).expand(2, 3, 3))


@pytest.mark.parametrize("dtype", [torch.int16, torch.bfloat16, torch.float8_e4m3fn, torch.float64])
def test_a_tensor_fills_each_row_however_many(dtype):
    graphs = [graph(n, pos=torch.zeros(n, 3).to(dtype)) for n in (4, 2)]
    batch = first(graphs, 5000, fields={"pos": Field(fill=torch.tensor([1, 0, -2]))})
    assert batch.pos.float().tolist() == [[0, 0, 0]] * 6 + [[1, 0, -2]] * 4994


def test_a_tensor_fills_rows_that_lie_along_the_last_axis():
    graphs = [graph(n, side_index=torch.zeros(2, n)) for n in (4, 2)]
    fields = {"side_index": Field(level="node", offset=False, fill=[7, 8])}
    assert first(graphs, fields=fields).side_index[:, 6:].tolist() == [[7] * 6, [8] * 6]


@pytest.mark.parametrize("tracked", [False, True])
def test_a_sample_takes_fills_for_ids_and_for_whole_rows(tracked):
    data = web()
    data.x.requires_grad_(tracked)
    fills = {"n_id": 0, "e_id": 3, "input_id": 9, "x": torch.tensor([1.0, 2, 3])}
    arguments = {
        "fields": {k: Field(fill=v) for k, v in fills.items()},
        "fixed_size_options": roomy(),
    }
    for cls in (FixedSizeNeighborLoader, FixedSizeLinkNeighborLoader):
        batch = list(cls(data, [1], batch_size=50, **arguments))[-1]
        assert [batch[key][-1].tolist() for key in fills] == [0, 3, 9, [1, 2, 3]]
        assert torch.nn.Embedding(60, 2)(batch.n_id).shape == (700, 2)


@pytest.mark.parametrize(
    ("arguments", "error", "text"),
    [
        ({"fill": [[1, 2], [3]]}, ValueError, "rows of one length"),
        ({"fill": []}, ValueError, "at least one"),
        ({"fill": ["a"]}, TypeError, "must be a number"),
        ({"fill": [1, 2, 3]}, ValueError, r"shape \[3\]. Give it the shape of a row, \[2\]"),
        ({"ignore_index": 0}, ValueError, "must be negative"),
        ({"ignore_index": -1, "offset": False}, ValueError, "Leave out offset and fill"),
        ({"ignore_index": -1, "fill": 0}, ValueError, "Leave out offset and fill"),
    ],
)
def test_a_field_that_cannot_be_followed_is_an_error(arguments, error, text):
    with pytest.raises(error, match=text):
        first([graph(3), graph(2)], fields={"x": Field(**arguments)})


def test_fields_and_budgets_with_tensors_compare_and_pickle():
    field = Field(fill=torch.eye(2))
    assert {field, pickle.loads(pickle.dumps(field))} == {Field(fill=[[1.0, 0.0], [0.0, 1.0]])}
    budgets = [
        FixedSizeOptions(3, pad_graph_defaults={"cell": torch.eye(3) * n}) for n in (1, 1, 2)
    ]
    assert budgets[0] == budgets[1] != budgets[2]


def mated():
    return [graph(3, mate_index=torch.tensor(mates)) for mates in ([1, -1, -1], [1, 0, -1])]


@every_source
def test_an_ignored_index_is_neither_checked_nor_offset(source):
    graphs, fields = mated(), {"mate_index": Field(ignore_index=-1)}
    plain = next(iter(DataLoader(source(graphs), 2, fields=fields)))
    fixed = pickle.loads(pickle.dumps(first(source(graphs), fields=fields)))
    assert plain.mate_index.tolist() == [1, -1, -1, 4, 3, -1]
    assert fixed.mate_index.tolist() == [1, -1, -1, 4, 3, -1] + [-1] * 6
    for batch in (plain, unpad(fixed)):
        assert_same(batch.to_data_list(), graphs)


def test_other_indices_beside_an_ignored_one_are_still_checked():
    graphs, fields = mated(), {"mate_index": Field(ignore_index=-1)}
    trimming = {"over_size_strategy": OverSizeStrategy.TrimNodes, "fields": fields}
    with pytest.warns(IsobatchWarning, match="lost"):
        assert first(graphs, 5, **trimming).mate_index.tolist() == [1, -1, 3, 2, -1]
    graphs[1].mate_index[0] = -2
    with pytest.raises(InvalidGraphError, match="graph 1: 'mate_index' holds -2"):
        first(graphs, fields=fields)


@pytest.mark.parametrize("source", [list, Stored, GraphTable.from_dataset, "on disk"])
@pytest.mark.parametrize("values", [[1.5, 1.5, 0.25], [1, 0, 2]])
def test_a_value_that_is_offset_for_the_batch_in_its_name_is_warned_of(source, values, tmp_path):
    graphs = [graph(2, batch_effect=torch.tensor([value])) for value in values]
    dataset = GraphTable.write(tmp_path, graphs) if source == "on disk" else source(graphs)
    for load in (
        lambda **a: next(iter(DataLoader(dataset, 3, **a))),
        lambda **a: unpad(first(dataset, **a)),
    ):
        with pytest.warns(IsobatchWarning, match="'batch_effect'.* offset like a batch vector"):
            assert_same(load().batch_effect, Batch.from_data_list(graphs).batch_effect)
        assert load(fields={"batch_effect": Field(offset=False)}).batch_effect.tolist() == values


@every_source
@pytest.mark.parametrize("key", ["face", "mate_index"])
def test_indices_in_a_node_store_are_offset_only_on_request(source, key):
    graphs = [hetero(3, 2), hetero(4, 2)]
    for data in graphs:
        data["u"][key] = torch.tensor([[0, 1, 2]])
    with pytest.warns(IsobatchWarning, match=f"'u.{key}' belongs to a node type.* not offset"):
        assert_same(next(iter(DataLoader(source(graphs), 2))), Batch.from_data_list(graphs))
    fields = {("u", key): Field(offset=True)}
    for batch in (
        next(iter(DataLoader(source(graphs), 2, fields=fields))),
        unpad(first(source(graphs), fields=fields)),
    ):
        assert batch["u"][key].tolist() == [[0, 1, 2], [3, 4, 5]]


def test_an_edge_index_subclass_follows_its_field():
    graphs = [Data(x=torch.ones(2, 1), edge_index=EdgeIndex([[0], [1]]))] * 2
    batch = next(iter(DataLoader(graphs, 2, fields={"edge_index": Field(offset=False)})))
    assert batch.edge_index.as_tensor().tolist() == [[0, 0], [1, 1]]


@pytest.mark.parametrize("key", ["cell", "stress", "pbc"])
def test_a_cell_is_one_for_each_graph_even_among_three_atoms(key):
    graphs = [graph(3, **{key: torch.rand(3, 3)}, forces=torch.rand(3, 3)) for _ in range(2)]
    batch = first(graphs, 10)
    assert (len(batch[key]), len(batch.forces)) == (4 * 3, 10)


@pytest.mark.parametrize("field", [Field(offset=True), Field(ignore_index=-1)])
def test_an_offset_that_cannot_be_made_is_an_error(field):
    graphs = [hetero(2, 3), hetero(3, 2)]
    for one in graphs:
        one.edge_stores[0].pairs = one.edge_stores[0].edge_index.t()
    with pytest.raises(ValueError, match=r"pairs' is int64 .*cannot be offset"):
        next(iter(DataLoader(graphs, 2, fields={"pairs": field})))
