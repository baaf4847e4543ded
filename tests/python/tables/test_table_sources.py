"""A table holds what its source gave at the time, less the keys that were left out."""

import numpy as np
import pytest
import torch
from support import Lazy, Stored, assert_same, every_source, graph, hetero, varied
from torch.utils.data import ConcatDataset, Subset
from torch_geometric.data import Data

from isobatch import DataLoader, GraphTable, IsobatchWarning


@pytest.fixture(params=["write", "from_dataset"])
def make(request, tmp_path):
    if request.param == "from_dataset":
        return GraphTable.from_dataset
    return lambda graphs, **arguments: GraphTable.write(tmp_path / "table", graphs, **arguments)


CHANGES = {
    "fill_": lambda x, new: x.copy_(new[: len(x)]),
    "share_memory_": lambda x, new: x.share_memory_().copy_(new[: len(x)]),
    "set_": lambda x, new: x.set_(new),
    "data": lambda x, new: setattr(x, "data", new),
    "resize_": lambda x, new: x.resize_(new.shape).copy_(new),
}


@pytest.mark.parametrize("form", [Data, dict])
@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_generator_may_reuse_its_graph(make, form, change):
    expected = []

    def graphs():
        x, tags = torch.zeros(40, 1024), []
        item = form(x=x, tags=tags)
        for i in range(40):
            change(x, torch.full((40 + i, 1024), float(i)))
            tags[:] = [str(i)]
            item["y"] = i
            expected.append(Data(x=x.clone(), tags=[str(i)], y=i))
            yield item
        x.zero_()

    assert_same(list(make(graphs())), expected)


def test_a_transform_may_reuse_nested_tensors_and_arrays(make):
    tensor, array = torch.zeros(1), np.zeros(1)

    def transform(data):
        array[:] = tensor[:] = data.y.item()
        data.parts, data.note = {"a": [tensor]}, [array]
        return data

    table = make(Lazy(varied(20), transform))
    assert [(d.parts["a"][0].item(), d.note[0].item()) for d in table] == [
        (i, i) for i in range(20)
    ]


def test_a_reused_tensor_that_is_left_out_still_counts_the_nodes(make):
    x = torch.zeros(1, 2)
    graphs = (Data(x=x.resize_(n, 2), y=n) for n in (1, 2, 3))
    assert [data.num_nodes for data in make(graphs, exclude_keys=["x"])] == [1, 2, 3]


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_table_keeps_nothing_of_a_storage(make, change):
    dataset = Stored([Data(x=torch.randn(n, 4096)) for n in range(1, 30)])
    expected = [data.clone() for data in dataset]
    table = make(dataset)
    change(dataset._data.x, torch.zeros(500, 4096))
    dataset.slices["x"].share_memory_().zero_()
    table.arrays(3)["x"][:] = 0
    assert_same(list(table), expected)


@every_source
def test_a_table_holds_what_indexing_gives(make, source):
    dataset = source(varied(40))
    for view in (dataset, Subset(dataset, [7, -1, 7]), ConcatDataset([dataset, dataset])):
        assert_same(list(make(view)), [view[i] for i in range(len(view))])


@every_source
def test_a_key_that_no_graph_has_is_warned_of(make, source):
    dataset = source(varied(4))
    with pytest.warns(IsobatchWarning, match="'edge_idx', .* Did you mean 'edge_index'") as given:
        table = make(dataset, exclude_keys=["y", "edge_idx"])
    assert (len(given), sorted(table[0].keys())) == (1, ["edge_index", "x"])


def test_a_key_that_only_later_graphs_have_is_known(make):
    plain, noted = [graph(2)] * 40, [graph(2, note="a")] * 2
    for source in (plain + noted, ConcatDataset([Stored(plain), Stored(noted)])):
        assert "note" not in make(source, exclude_keys=["note"])[41]


def test_a_typed_key_is_warned_of(make):
    with pytest.warns(IsobatchWarning, match=r"names \('u', 'x'\), .* They have .*'x'"):
        make([hetero(2, 2)], exclude_keys=[("u", "x")])


@every_source
def test_the_progress_bar_is_shown_for_any_source(make, source, capsys):
    make(source(varied(30)), progress_bar=True)
    assert "30/30" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("left_out", "value"),
    [("num_nodes", 5), ("x", np.ones((5, 1))), ("node_feat", np.ones((5, 1)))],
)
@pytest.mark.parametrize("others", [{}, {"root_node": np.array([3])}])
def test_a_key_that_is_left_out_of_a_dict_still_counts_its_nodes(left_out, value, others):
    given = {left_out: value, **others, "edge_index": np.array([[0], [1]])}
    table = GraphTable.from_dataset([given] * 2, exclude_keys=[left_out])
    assert next(iter(DataLoader(table, 2))).ptr.tolist() == [0, 5, 10]
