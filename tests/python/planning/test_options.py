import io
import math
import pickle

import pytest
import torch
from support import Stream, every_source, graph, hetero, numbered
from torch_geometric.loader import DataLoader as PygLoader
from torch_geometric.nn import SAGEConv, Sequential

import isobatch
from isobatch import Field, FixedSizeOptions, make_exclude_keys, set_aggregation_dim_size

BUYS = ("u", "buys", "i")


def test_defaults():
    options = FixedSizeOptions(10)
    assert (options.num_edges, options.num_graphs, options.node_pad_value) == (90, 2, 0)
    assert FixedSizeOptions(10, 0).num_edges == 0
    assert repr(options) == "FixedSizeOptions(num_nodes=10, num_edges=90, num_graphs=2)"
    odd = FixedSizeOptions(3, node_pad_value=math.nan)
    assert pickle.loads(pickle.dumps(odd)) == odd != options


def test_to_hetero():
    options = FixedSizeOptions(10, 7)
    assert not options.is_hetero()
    assert options.to_hetero(["u", "i"], [BUYS]).is_hetero()
    assert (options.num_nodes, options.total_num_nodes, options.total_num_edges) == (
        {"u": 10, "i": 10},
        20,
        7,
    )


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ((0,), ValueError),
        ((5, -1), ValueError),
        ((5, 5, 1), ValueError),
        ((5.5,), TypeError),
        (({"u": -1},), ValueError),
        ((5, 5, 2, "0"), TypeError),
        ((2**70,), ValueError),
    ],
)
def test_bad_options(arguments, error):
    with pytest.raises(error, match=r"num_|pad_value"):
        FixedSizeOptions(*arguments)


def test_bad_fields():
    with pytest.raises(ValueError, match="level must be one of"):
        Field(level="nodes")
    with pytest.raises(TypeError, match="offset"):
        Field(offset=3)


@every_source
def test_from_dataset(source):
    dataset = source(numbered([2, 5, 9]))
    assert FixedSizeOptions.from_dataset(dataset, 4) == FixedSizeOptions(28, 31, 4)
    assert FixedSizeOptions.from_dataset(dataset, 4, sample_limit=2) == FixedSizeOptions(16, 19, 4)
    typed = FixedSizeOptions.from_dataset(source([hetero(2, 5), hetero(3, 1, 4)]), 3)
    assert typed == FixedSizeOptions({"u": 7, "i": 11}, {BUYS: 9}, 3)


def test_from_dataset_reads_streams_and_own_lengths():
    meshes = Stream([graph(3, face=torch.zeros(3, n).long()) for n in (2, 6)])
    assert FixedSizeOptions.from_dataset(meshes, 3).field_budgets == {"face": 13}


def test_from_loader():
    loader = PygLoader(numbered([2, 3, 9]), 2)
    assert FixedSizeOptions.from_loader(loader, 5) == FixedSizeOptions(10, 11, 3)
    assert FixedSizeOptions.from_loader(iter(loader)) == FixedSizeOptions(10, 11, 3)
    assert FixedSizeOptions.from_loader(loader, 1) == FixedSizeOptions(6, 8, 3)
    typed = FixedSizeOptions.from_loader(PygLoader([hetero(2, 5)] * 2, 2), 2)
    assert typed == FixedSizeOptions({"u": 5, "i": 11}, {BUYS: 7}, 3)
    with pytest.raises(ValueError, match="no graphs"):
        FixedSizeOptions.from_loader([])


@pytest.mark.parametrize(("terminal", "shown"), [(True, True), (False, False)])
def test_a_long_pass_shows_a_bar_on_a_terminal_only(monkeypatch, terminal, shown):
    screen = io.StringIO()
    screen.isatty = lambda: terminal
    monkeypatch.setattr("sys.stderr", screen)
    monkeypatch.setattr("isobatch._base.warnings.PROGRESS_DELAY", 0)
    FixedSizeOptions.from_dataset(numbered([2]), 2)
    assert ("Reading graphs" in screen.getvalue()) == shown


def test_make_exclude_keys():
    assert make_exclude_keys(["x"], graph(2, y=1)) == ["edge_index", "y"]


def test_set_aggregation_dim_size():
    model, sizes = Sequential("x, e", [(SAGEConv(2, 2, root_weight=False), "x, e -> x")]), []
    data = graph(3)
    for size in (5, 7):
        set_aggregation_dim_size(model, size)
        sizes.append(len(model(data.x, data.edge_index)))
    assert sizes == [5, 7]


def test_every_public_name_resolves():
    assert all(getattr(isobatch, name) for name in isobatch.__all__)
    assert set(isobatch._MODULES) <= set(isobatch.__all__) <= set(dir(isobatch))


@pytest.mark.filterwarnings("ignore:these batches are mostly padding")
@pytest.mark.parametrize(
    "build",
    [
        lambda o: isobatch.FixedSizeDataLoader(numbered([3] * 9), fixed_size_options=o),
        lambda o: isobatch.ArrayLoader(numbered([3] * 9), fixed_size_options=o),
        lambda o: isobatch.FixedSizeNeighborLoader(numbered([3])[0], [1], fixed_size_options=o),
    ],
)
def test_a_loader_keeps_the_budget_that_it_was_given(build):
    options = FixedSizeOptions(20, 30, 2)
    loader = build(options)
    steps = len(loader)
    options.num_nodes, options.num_graphs = 99, 5
    assert loader.fixed_size_options == FixedSizeOptions(20, 30, 2)
    assert [len(batch["nodes_mask"]) for batch in loader] == [20] * steps
    options.node_pad_value = "0"
    with pytest.raises(TypeError, match="node_pad_value"):
        build(options)
