"""Input that other collaters get wrong, through both loaders."""

import pytest
import torch
from support import (
    SOURCES,
    Stored,
    Stream,
    allow_sparse_batches,
    every_source,
    graph,
    hetero,
    packed,
    varied,
)
from torch.utils.data import Subset
from torch_geometric import EdgeIndex
from torch_geometric.data import Data
from torch_geometric.data.hypergraph_data import HyperGraphData
from torch_geometric.nn import global_add_pool
from torch_geometric.transforms import AddSelfLoops

from isobatch import (
    DataLoader,
    Field,
    FixedSizeDataLoader,
    FixedSizeOptions,
    FixedSizeStrategy,
    InvalidGraphError,
    IsobatchWarning,
    unpad,
)

pytestmark = allow_sparse_batches


@pytest.fixture(params=["plain", "fixed"])
def load(request):
    """The real graphs of every batch."""

    def run(dataset, batch_size=2, **arguments):
        if request.param == "plain":
            return list(DataLoader(dataset, batch_size, **arguments))
        options = FixedSizeOptions(40, 40, batch_size + 1)
        return [unpad(b) for b in FixedSizeDataLoader(dataset, None, False, options, **arguments)]

    return run


@pytest.mark.parametrize("lacking", [0, 1])
@pytest.mark.parametrize("source", ["list", "lazy"])
def test_a_key_that_one_graph_lacks(load, lacking, source):
    graphs = [graph(2, y=torch.ones(1)), graph(3, y=torch.ones(1))]
    del graphs[lacking].y
    with pytest.raises(InvalidGraphError, match=f"graph {lacking} has no 'y'.*graph {1 - lacking}"):
        load(SOURCES[source](graphs))
    assert "y" not in load(graphs, exclude_keys=["y"])[0]


def test_a_type_missing_from_the_first_graph_has_zero_rows(load):
    first, second = hetero(2, 1), hetero(3, 2)
    del first["i"], first["u", "buys", "i"]
    batch = load([first, second])[0]
    assert batch["i"].batch.tolist() == [1, 1]
    assert torch.equal(
        batch["u", "i"].edge_index, second["u", "i"].edge_index + torch.tensor([[2], [0]])
    )
    assert batch[0]["u", "i"].edge_index.shape == (2, 0)


@every_source
@pytest.mark.parametrize("bad", [2, -1])
def test_an_edge_outside_its_graph(load, source, bad):
    graphs = [graph(2) for _ in range(5)]
    graphs[3].edge_index = torch.tensor([[0], [bad]])
    with pytest.raises(
        InvalidGraphError, match=f"graph 3: 'edge_index' holds {bad} .* has 2 nodes"
    ):
        load(source(graphs))


def test_other_indices_outside_their_graph(load):
    with pytest.raises(InvalidGraphError, match="graph 0: 'face' holds 3"):
        load([graph(3, face=torch.tensor([[0], [1], [3]]))] * 2)
    with pytest.raises(InvalidGraphError, match="graph 1: 'edge_index' holds 2"):
        load([graph(2, edge_index=EdgeIndex([[0], [n]])) for n in (1, 2)])
    bad = hetero(5, 2)
    bad["u", "i"].edge_index[1, 0] = 4
    with pytest.raises(
        InvalidGraphError, match=r"graph 1: 'u__buys__i.edge_index' holds 4 .* 2 'i' nodes"
    ):
        load([hetero(2, 9), bad])


@every_source
def test_features_that_would_slip_to_the_next_graph(load, source):
    graphs = [graph(3, 4, edge_attr=torch.ones(rows)) for rows in (4, 3, 4)]
    with pytest.raises(
        InvalidGraphError, match="graph 1: 'edge_attr' has 3 rows, but the graph has 4 edges"
    ):
        load(source(graphs))
    assert len(load(Subset(source(graphs), [0, 2]))[0].edge_attr) == 8
    assert len(load(source(graphs), fields={"edge_attr": Field(level="own")})[0].edge_attr) == 7


@every_source
@pytest.mark.parametrize("value", [7, torch.tensor(7), torch.tensor([7.0, 7.0])], ids=str)
def test_a_scalar_or_float_index_is_offset_with_a_warning(load, source, value):
    dataset = source([graph(3, sample_index=value), graph(3, sample_index=value)])
    with pytest.warns(IsobatchWarning, match=r"'sample_index'.*Field\(offset=False\)") as caught:
        assert load(dataset)[0].sample_index.unique().tolist() == [7, 10]
    assert len([w for w in caught if "sample_index" in str(w.message)]) == 1
    assert load(dataset, fields={"sample_index": Field(offset=False)})[
        0
    ].sample_index.unique().tolist() == [7]


def test_an_offset_can_be_turned_on(load):
    fields = {"root": Field(offset=True)}
    assert load([graph(3, root=1), graph(2, root=0)], fields=fields)[0].root.tolist() == [1, 3]
    with pytest.raises(InvalidGraphError, match="graph 1: 'root' holds 2"):
        load([graph(3, root=1), graph(2, root=2)], fields=fields)


@pytest.mark.parametrize("source", ["list", "stored", "table"])
def test_guessed_node_counts_warn_once(load, source):
    graphs = [Data(edge_index=torch.tensor([[0], [n]])) for n in (1, 3, 2, 2)]
    with pytest.warns(IsobatchWarning) as caught:
        batches = load(SOURCES[source](graphs))
    assert batches[0].batch.tolist() == [0, 0, 1, 1, 1, 1]
    assert len([w for w in caught if "num_nodes on each" in str(w.message)]) == 1


@every_source
def test_a_last_graph_without_nodes_or_edges_is_kept(load, source):
    batch = load(source([graph(2), graph(3, 0), graph(0, 0)]), 3)[0]
    assert [(data.num_nodes, data.num_edges) for data in batch.to_data_list()] == [
        (2, 3),
        (3, 0),
        (0, 0),
    ]
    assert len(global_add_pool(batch.x, batch.batch, batch.num_graphs)) == 3


@pytest.mark.parametrize("workers", [0, 1])
def test_int32_indices_stay_int32(load, workers):
    graphs = [hetero(2, 3), hetero(3, 2)]
    for data in graphs:
        data["u", "i"].edge_index = data["u", "i"].edge_index.int()
    batch = load(SOURCES["lazy"](graphs), num_workers=workers)[0]
    assert batch["u", "i"].edge_index.dtype == batch[1]["u", "i"].edge_index.dtype == torch.int32


def test_an_empty_tensor_does_not_decide_the_dtype(load):
    for empty in (torch.empty(2, 0), torch.tensor([])):
        assert load([graph(1, edge_index=empty), graph(2)])[0].edge_index.dtype == torch.int64


def test_an_index_that_overflows_its_dtype():
    class Spaced(Data):
        def __inc__(self, key, *args, **kwargs):
            return 2**31 - 2

    graphs = [Spaced(edge_index=torch.tensor([[0], [2]]).int(), num_nodes=3)] * 2
    with pytest.raises(
        InvalidGraphError, match="graph 1: 'edge_index' holds 2, which overflows int32"
    ):
        list(DataLoader(graphs, 2))
    small = [graph(9, edge_index=torch.zeros(2, 1, dtype=torch.int8))]
    with pytest.raises(
        ValueError, match="'edge_index' is int8, which overflows on a budget of 200"
    ):
        FixedSizeDataLoader(small, fixed_size_options=FixedSizeOptions(200, 9))


ONE = torch.ones(1)
DISAGREEMENTS = {
    "list lengths": ([ONE], [ONE, ONE], "graph 1: 'a' is a list of length 2, but of length 1"),
    "empty list": ([], [ONE], "graph 1: 'a' is of length 1, but empty"),
    "dict keys": ({"p": ONE}, {"p": ONE, "q": ONE}, r"graph 0 has no 'a\['q'\]'"),
    "none in a dict": ({"p": ONE}, {"p": None}, r"graph 1: 'a\['p'\]' is None"),
    "shapes": (
        torch.ones(2, 3),
        torch.ones(2, 4),
        r"graph 1: 'a' has the shape \[2, 4\], but \[2, 3\]",
    ),
    "ranks": (ONE[0], ONE, r"graph 1: 'a' has the shape \[1\], but \[\]"),
    "tensor and text": (ONE, "t", "graph 1: 'a' is a str, but a tensor"),
    "number and text": (1, "t", "graph 1: 'a' is a str, but a number"),
    "huge number": (1, 2**70, "graph 1: 'a' is 1180591620717411303424"),
}


@pytest.mark.parametrize(("first", "second", "text"), DISAGREEMENTS.values(), ids=DISAGREEMENTS)
def test_values_that_disagree(load, first, second, text):
    with pytest.raises(InvalidGraphError, match=text):
        load([graph(2, a=first), graph(3, a=second)])


@pytest.mark.parametrize("count", [-1, 2.5, "3", 2**62])
def test_an_impossible_node_count(load, count):
    with pytest.raises(InvalidGraphError, match="graph 1: 'num_nodes' is"):
        load([Data(num_nodes=1), Data(num_nodes=count)])


def test_items_that_disagree(load):
    for other in (hetero(1, 1), None):
        with pytest.raises(InvalidGraphError, match="item 1 is a"):
            load([graph(2), other])
    with pytest.raises(InvalidGraphError, match="item 1 has the parts"):
        load([(graph(2), 1), (graph(2),)])


def test_indices_without_a_node_count(load):
    data = hetero(2, 2)
    del data["i"]
    with pytest.raises(InvalidGraphError, match="Set x or num_nodes on the node type 'i'"):
        load([data, data])


def test_corrupt_slices(load):
    dataset = Stored(varied(4))
    dataset.slices["x"][-1] += 100
    with pytest.raises(InvalidGraphError, match="slices do not match its 'x'"):
        load(dataset)


@every_source
def test_an_index_outside_the_dataset(load, source):
    with pytest.raises(IndexError):
        load(source(varied(4)), sampler=[0, 4])


def test_misspelt_keys_warn(load):
    with pytest.warns(IsobatchWarning, match="follow_batch names 'edge_indx'.*'edge_index'"):
        load(varied(2), follow_batch=["edge_indx"])
    with pytest.warns(IsobatchWarning, match="fields names 'w'"):
        load(varied(2), fields={"w": Field(level="node")})
    with pytest.raises(TypeError, match=r"write \['x'\]"):
        load(varied(2), follow_batch="x")


@every_source
def test_features_that_a_transform_left_behind_are_loaded_with_a_warning(load, source):
    graphs = [AddSelfLoops()(graph(n, 4, edge_attr=torch.ones(4))) for n in (2, 3, 4)]
    with pytest.warns(IsobatchWarning, match="'edge_attr' has 4 rows, but the graph has 6 edges"):
        assert len(load(source(graphs))[0].edge_attr) == 8


def test_conventional_names_do_not_overrule_sizes(load):
    hyper = [
        HyperGraphData(torch.ones(n, 1), torch.tensor([[0, 1, 1], [0, 0, 1]]), torch.ones(2))
        for n in (2, 3)
    ]
    assert load(hyper)[0].edge_index.tolist() == [[0, 1, 1, 2, 3, 3], [0, 0, 1, 2, 2, 3]]
    assert load([graph(n, feat=torch.ones(1, 3)) for n in (2, 3)])[0].feat.shape == (2, 3)


def outcomes(loader):
    """The real graphs and the errors of an epoch that goes on after each error."""
    batches, real, errors = iter(loader), 0, 0
    while errors < 100:
        try:
            real += int(next(batches).graphs_mask.sum())
        except ValueError:
            errors += 1
        except StopIteration:
            break
    return real, errors


@pytest.mark.parametrize("strategy", [FixedSizeStrategy.StreamPack, FixedSizeStrategy.TightPack])
def test_a_bad_graph_in_a_stream_costs_only_those_fetched_with_it(strategy):
    graphs = [graph(3, 2, edge_attr=torch.ones(2 + (i == 100), 1)) for i in range(400)]
    assert outcomes(packed(Stream(graphs), 20, 20, 5, strategy=strategy)) == (396, 1)


def test_a_bad_graph_among_those_that_decide_the_levels_costs_only_those():
    graphs = [graph(3, 2) if i == 5 else graph(3, 2, own=torch.ones(3)) for i in range(200)]
    assert outcomes(packed(Stream(graphs), 20, 20, 2)) == (200 - 64, 1)
