import pytest
import torch
from support import Stored, assert_same, every_source, graph, hetero, varied
from torch.utils import dlpack
from torch_geometric import EdgeIndex
from torch_geometric.data import Data

from isobatch import GraphTable, InvalidGraphError, _native


@pytest.mark.parametrize("source", [list, Stored])
def test_it_is_a_snapshot(source):
    graphs = [graph(n, tags=["a"]) for n in (2, 3)]
    dataset = source([data.clone() for data in graphs])
    table = GraphTable.from_dataset(dataset)
    for holder in (dataset, table):
        holder[0].x.zero_()
        holder[0].tags.append("b")
    assert_same(table[0].x, graphs[0].x)
    assert table[0].tags == ["a"]


@every_source
def test_indexing(source):
    graphs = varied(5)
    table = GraphTable.from_dataset(source(graphs))
    assert_same(table[-1], graphs[4])
    assert_same(table[torch.tensor(2)], graphs[2])
    for index in (slice(1, None, 2), [1, -2], torch.tensor([1, 3]), torch.arange(5) % 2 == 1):
        assert_same(list(table[index]), [graphs[1], graphs[3]])
    assert len(table[[]]) == 0
    with pytest.raises(IndexError, match="index 5"):
        table[5]
    with pytest.raises(TypeError, match="integers"):
        table["x"]


def test_it_answers_like_a_pyg_dataset():
    dataset = Stored(varied(6))
    table = GraphTable.from_dataset(dataset)
    answers = []
    for holder in (table, dataset):
        torch.manual_seed(1)
        order = [int(data.y) for data in holder.shuffle()]
        answers.append(
            (order, holder[:2].num_classes, holder.num_features, holder.num_edge_features)
        )
    assert answers[0] == answers[1]
    assert table.nbytes == sum(value.nbytes for _, value in dataset._data)
    assert repr(table) == "GraphTable(6 graphs: x, edge_index, y)"


def test_it_takes_the_union_of_types_over_all_graphs():
    bare = hetero(2, 2)
    del bare["i"], bare["u", "buys", "i"]
    table = GraphTable.from_dataset(iter([bare] * 200 + [hetero(1, 4)]))
    assert (table[0]["i"].num_nodes, table[200]["i"].num_nodes) == (0, 4)


def test_what_it_refuses():
    with pytest.raises(ValueError, match="at least one graph"):
        GraphTable.from_dataset([])
    with pytest.raises(TypeError, match="not tuples"):
        GraphTable.from_dataset([(graph(1), 1)])
    with pytest.raises(InvalidGraphError, match="graph 1024 has no 'y'"):
        GraphTable.from_dataset([graph(1, y=1)] * 1024 + [graph(1)])


def test_tensors_also_cross_without_dlpacks_c_interface():
    bridge = _native.TensorBridge(torch.ones(1), dlpack.to_dlpack, dlpack.from_dlpack, None)
    tensors = [torch.randn(n, 4).bfloat16()[:, 1:] for n in (2, 0, 3)]
    assert_same(bridge.to_tensor(bridge.read_pieces(tensors, 0)), torch.cat(tensors))
    assert bridge.read_pieces([torch.eye(2).to_sparse()], 0) is None


@pytest.mark.filterwarnings("ignore:Sparse")
def test_it_keeps_sparse_tensors_and_the_size_of_an_edge_index():
    data = Data(
        edge_index=EdgeIndex([[0], [1]], sparse_size=(5, 5)), csr=torch.eye(2).to_sparse_csr()
    )
    copy = GraphTable.from_dataset([data, data])[1]
    assert_same(copy, data)
    assert copy.num_nodes == 5


def test_a_float_in_a_slice_is_a_share_as_in_pyg():
    dataset = Stored(varied(10))
    table = GraphTable.from_dataset(dataset)
    for part in (slice(None, 0.9), slice(0.25, None), slice(0.1, 0.75, 2)):
        assert_same(list(table[part]), list(dataset[part]))


def test_classes_are_counted_after_the_transform_as_in_pyg():
    def binary(data):
        return data.update({"y": data.y.clamp(max=1)})

    graphs = [graph(2, y=torch.tensor([i])) for i in range(5)]
    table = GraphTable.from_dataset(graphs, transform=binary)
    assert table.num_classes == Stored(graphs, binary).num_classes == 2
