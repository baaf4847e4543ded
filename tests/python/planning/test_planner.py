import json
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import Stored, allow_sparse_batches, every_source, graph, hetero, shapes_of, varied
from torch_geometric.data import Data
from workloads import Molhiv

from isobatch import FixedSizeDataLoader, FixedSizeOptions, FixedSizeStrategy, IsobatchWarning
from isobatch.datasets import GeneratedMolecules

pytestmark = allow_sparse_batches


def run(dataset, options):
    loader = FixedSizeDataLoader(dataset, None, True, options, FixedSizeStrategy.TightPack)
    batches = list(loader)
    return len(dataset) / len(batches), loader.stats.fill, batches[0]


def test_molhiv(real_data):
    dataset = Molhiv(real_data / "molhiv.npz")
    average, fill, _ = run(dataset, FixedSizeOptions.plan(dataset, 64))
    assert average == pytest.approx(64, rel=0.05)
    assert min(fill["nodes"], fill["edges"]) >= 0.99
    assert fill["graphs"] >= 0.7


def sized(nodes, edges):
    ends = torch.zeros(2, int(edges.max()), dtype=torch.int64)
    return [
        Data(edge_index=ends[:, :e], num_nodes=n)
        for n, e in zip(nodes.tolist(), edges.tolist(), strict=True)
    ]


@pytest.mark.filterwarnings("ignore:batches will hold about")
@given(
    st.sampled_from([2, 3.5, 5, 8, 16, 40]),
    st.sampled_from([0, 0.1, 0.5]),
    st.sampled_from([0, 1, 2]),
    st.integers(0, 99),
)
def test_the_average_is_within_five_percent_unless_the_largest_graph_forces_more(
    target, spread, power, seed
):
    nodes = np.random.default_rng(seed).lognormal(2.5, spread, 1200).astype(int) + 1
    if spread == 0 or power == 0:
        target = math.ceil(target)
    torch.manual_seed(seed)
    dataset = sized(nodes, nodes**power)
    average, fill, _ = run(dataset, FixedSizeOptions.plan(dataset, target))
    largest = nodes.max() / nodes.mean(), (nodes**power).max() / (nodes**power).mean()
    assert 0.95 * target <= average <= 1.05 * max(target, min(largest))
    # A dimension that has to hold the largest graph is wider than the average needs.
    assert target < max(16, *largest) or min(fill["nodes"], fill["edges"]) > 0.93


def test_the_largest_graph_forces_more():
    nodes = np.array([1000] + [10] * 1000)
    dataset = sized(nodes, 2 * nodes)
    with pytest.warns(IsobatchWarning, match="about 91.0 graphs, not 4: graph 0 has 2000 edges"):
        options = FixedSizeOptions.plan(dataset, 4)
    assert (options.num_nodes, options.num_edges) == (1001, 2000)
    assert run(dataset, options)[1]["nodes"] > 0.99


@every_source
def test_types_and_own_lengths_get_their_own_budgets(source):
    graphs = [hetero(1 + i % 5, 20 + i % 7, 1 + i % 3) for i in range(300)]
    for i, data in enumerate(graphs):
        data["u", "i"].edge_label_index = torch.zeros(2, 2 + i % 4).long()
    options = FixedSizeOptions.plan(source(graphs), 20)
    average, fill, _ = run(graphs, options)
    assert (average, set(options.num_nodes), len(options.field_budgets)) == (20, {"u", "i"}, 1)
    assert min(fill.values()) > 0.8
    assert FixedSizeOptions.from_json(options.to_json()) == options


@pytest.mark.parametrize("source", [list, Stored])
def test_one_shape_serves_several_datasets(source):
    splits = [
        source(varied(300)),
        source(varied(40)),
        source([graph(200, y=torch.tensor([0]))] * 2),
    ]
    with pytest.warns(IsobatchWarning, match="graph 0 of dataset 2 has"):
        options = FixedSizeOptions.plan(splits, 8)
    assert len({str(shapes_of(run(split, options)[2])) for split in splits}) == 1


def test_lists_of_pairs_are_items_and_not_datasets():
    pairs = [[graph(2), graph(9)] for _ in range(40)]
    assert FixedSizeOptions.plan(pairs, 4).num_nodes == 37


def test_datasets_may_come_in_any_collection():
    folds = [varied(8 + fold % 2) for fold in range(10)]
    expected = FixedSizeOptions.plan([data for fold in folds for data in fold], 16)
    named = dict(enumerate(folds))
    for splits in (folds, named, named.values(), list(map(tuple, folds))):
        assert FixedSizeOptions.plan(splits, 16) == expected


def bytes_of(batch):
    return (
        sum(value.nbytes for part in batch for _, value in part)
        if isinstance(batch, list)
        else bytes_of([batch])
    )


def test_multiple_of_and_max_bytes():
    dataset = GeneratedMolecules(3000)
    options = FixedSizeOptions.plan(dataset, 64, multiple_of=16)
    assert options.num_nodes % 16 == options.num_edges % 16 == options.num_graphs % 16 == 0
    assert run(dataset, options)[0] == pytest.approx(64, rel=0.05)
    assert FixedSizeOptions.plan(dataset, 64, multiple_of=16, max_bytes=10**9) == options
    for items, limit in ((dataset, 100_000), ([(graph(2), graph(9))] * 500, 9000)):
        _, _, batch = run(items, FixedSizeOptions.plan(items, 64, max_bytes=limit))
        assert 0.85 * limit < bytes_of(batch) <= limit
    with pytest.raises(ValueError, match="max_bytes is 1000, but a batch that holds the largest"):
        FixedSizeOptions.plan(dataset, 64, max_bytes=1000)


@pytest.mark.parametrize(("strategy", "fill"), [("StreamPack", 0.9), ("TightPack", 0.98)])
def test_a_packing_loader_plans_its_own_nodes_and_edges(strategy, fill):
    loader = FixedSizeDataLoader(
        GeneratedMolecules(3000), 33, True, None, FixedSizeStrategy[strategy]
    )
    assert {batch.num_graphs for batch in loader} == {33}
    assert min(loader.stats.fill["nodes"], loader.stats.fill["edges"]) > fill
    assert loader.stats.fill["graphs"] > 0.75


@pytest.mark.parametrize(
    ("dataset", "target", "error"),
    [
        ([], 4, ValueError),
        (varied(3), 0, ValueError),
        (varied(3), "4", TypeError),
        (varied(3), math.nan, ValueError),
    ],
)
def test_bad_arguments(dataset, target, error):
    with pytest.raises(error, match=r"empty|graphs_per_batch"):
        FixedSizeOptions.plan(dataset, target)


VERSION_1 = (
    '{"version": 1, "num_nodes": [["a__b", 5]], "num_edges": [[["a__b", "to", "a__b"], 6]], '
    '"num_graphs": 3, "node_pad_value": "-inf", "edge_pad_value": 9007199254740993, '
    '"graph_pad_value": "nan", "pad_graph_defaults": {"name": "\\u00e9"}, '
    '"field_budgets": [["face", 7], [[["a__b", "to", "a__b"], "edge_label"], 8]]}'
)


def test_json_version_1_stays_readable():
    edge = ("a__b", "to", "a__b")
    budgets = {"face": 7, (edge, "edge_label"): 8}
    options = FixedSizeOptions(
        {"a__b": 5},
        {edge: 6},
        3,
        -math.inf,
        2**53 + 1,
        math.nan,
        {"name": "é"},
        field_budgets=budgets,
    )
    assert FixedSizeOptions.from_json(VERSION_1) == options
    assert json.loads(options.to_json()) == json.loads(VERSION_1)
    assert FixedSizeOptions.from_json(b'\xef\xbb\xbf{"num_nodes": 3}') == FixedSizeOptions(3)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "not valid JSON"),
        ("[]", "JSON object"),
        ('{"num_nodes": 3, "version": 2}', "version 2"),
        ('{"num_nodes": 3, "edges": 2}', "unknown keys"),
        ('{"num_nodes": [3]}', "list of"),
    ],
)
def test_bad_json(text, message):
    with pytest.raises(ValueError, match=message):
        FixedSizeOptions.from_json(text)


def test_json_refuses_what_would_not_come_back():
    with pytest.raises(TypeError, match=r"pad_graph_defaults\['a'\]"):
        FixedSizeOptions(3, pad_graph_defaults={"a": (1, 2)}).to_json()


def test_max_bytes_lowers_a_request_that_is_beyond_the_limit_of_slots():
    graphs = [Data(num_nodes=2**20, edge_index=torch.tensor([[0], [1]]))] * 4096
    assert 2**20 < FixedSizeOptions.plan(graphs, 4096, max_bytes=10**8).num_nodes < 10**8 / 8
    with pytest.raises(ValueError, match="a batch would need 4294967297 slots"):
        FixedSizeOptions.plan(graphs, 4096)
