"""`unpad(batch, *tensors)` makes an evaluation loop right with one line."""

import pytest
import torch
from sampling_support import roomy, web
from support import allow_sparse_batches, graph, hetero, packed, varied
from torch_geometric.data import Batch
from torch_geometric.nn import GraphSAGE, global_add_pool

from isobatch import (
    DataLoader,
    FixedSizeCollater,
    FixedSizeLinkNeighborLoader,
    FixedSizeNeighborLoader,
    FixedSizeOptions,
    IsobatchWarning,
    unpad,
)

pytestmark = allow_sparse_batches


def test_an_evaluation_loop_gives_what_it_gives_without_padding():
    graphs, model = varied(30), GraphSAGE(2, 3, 2)

    def evaluate(loader):
        results = []
        for batch in loader:
            nodes = model(batch.x, batch.edge_index)
            edges, pooled = nodes[batch.edge_index].sum(0), global_add_pool(nodes, batch.batch)
            batch, *outputs = unpad(batch, nodes, edges, pooled)
            results.append([*outputs, batch.y])
        return [torch.cat(column) for column in zip(*results, strict=True)]

    expected = evaluate([Batch.from_data_list(graphs)])
    for loader in (packed(graphs), packed(graphs, add_pad_masks=False), DataLoader(graphs, 4)):
        torch.testing.assert_close(evaluate(loader), expected)


def collated(items, *budget, **arguments):
    return FixedSizeCollater(FixedSizeOptions(*budget, **arguments))(items)


def test_fields_of_their_own_length_and_containers():
    graphs = [graph(n, face=torch.zeros(3, n - 1).long(), cell=torch.eye(2)) for n in (3, 5)]
    batch = collated(graphs, 12, 14, 4, field_budgets={"face": 9})
    given = {"faces": torch.ones(9), "others": [torch.ones(8), torch.ones(12, requires_grad=True)]}
    _, cut = unpad(batch, given)
    assert [len(cut["faces"]), *map(len, cut["others"])] == [6, 4, 8]
    assert cut["others"][1].requires_grad


def test_seeds_and_links():
    data = web()
    nodes = list(FixedSizeNeighborLoader(data, [2], batch_size=25, fixed_size_options=roomy()))[-1]
    sample, seeds, rows = unpad(nodes, nodes.y[: nodes.batch_size], nodes.y)
    assert seeds.tolist() == list(range(150, 160))
    assert torch.equal(rows, sample.y)
    loader = FixedSizeLinkNeighborLoader(
        data, [1], batch_size=100, fixed_size_options=roomy(), neg_sampling_ratio=1
    )
    links = list(loader)[-1]
    sample, labels = unpad(links, links.edge_label)
    assert labels.tolist() == sample.edge_label.tolist() == [1] * 40 + [0] * 40


def test_rows_that_could_be_of_two_kinds_are_an_error_whose_remedies_work():
    batch = FixedSizeCollater(FixedSizeOptions(9, 7, 3), True)([hetero(2, 4)])
    with pytest.raises(ValueError, match=r"slots for 9 'u' nodes, 9 'i' nodes\. Select its rows"):
        unpad(batch, torch.ones(9))
    _, cut = unpad(batch, {"u": torch.ones(9), "i": torch.ones(9)})
    assert (len(cut["u"]), len(cut["i"]), len(torch.ones(9)[batch["u"].nodes_mask])) == (2, 4, 2)


@pytest.mark.parametrize(
    ("value", "error", "text"),
    [
        (torch.ones(5), ValueError, "slots for 3 graphs, 9 nodes, 7 edges"),
        (torch.ones(()), ValueError, "before any reduction"),
        (1.5, TypeError, "not a float"),
    ],
)
def test_what_has_no_row_for_each_slot_is_an_error(value, error, text):
    with pytest.raises(error, match=text):
        unpad(collated([graph(3)], 9, 7, 3), value)


def of_sizes(*sizes, budget=(16, 20, 6)):
    return collated([graph(*size) for size in sizes], *budget)


def test_batches_of_two_loaders_each_keep_their_own_graphs_and_values():
    one, three = of_sizes((2, 1)), of_sizes((2, 1), (3, 1), (4, 1))
    assert [batch.num_graphs for batch in unpad((one, three))] == [1, 3]
    pairs = unpad({"a": (one, torch.arange(6)), "b": (three, list("abcdef"))})
    assert (pairs["a"][1].tolist(), pairs["b"][1]) == ([0], ["a", "b", "c"])
    with pytest.raises(ValueError, match="cannot tell which batch"):
        unpad((one, three, torch.arange(6)))


def test_a_value_beside_a_batch_is_cut_by_its_own_level_or_left_whole():
    batch = of_sizes((2, 1), (3, 1), (4, 1))
    others = {"split": "train", "none": None, "step": 7, "sizes": [1, 2, 3, 4]}
    found = unpad({"batch": batch, "out": batch.x * 2, "loss": torch.tensor(1.5), **others})
    assert torch.equal(found["out"], found["batch"].x * 2)
    assert found["loss"] == 1.5
    assert {key: found[key] for key in others} == others
    with pytest.raises(ValueError, match=r"a tensor of the shape \[5\]"):
        unpad((batch, torch.zeros(5)))


def test_an_added_tensor_that_could_be_of_nodes_or_of_edges_is_warned_of():
    data = web()
    options = FixedSizeOptions(500, 500)
    loader = FixedSizeNeighborLoader(data, [1], batch_size=4, fixed_size_options=options)
    for batch in (of_sizes((3, 7), budget=(16, 16, 2)), next(iter(loader))):
        rows = torch.arange(len(batch.x))
        batch.node_rank, batch.edge_rank = rows, rows
        plain = unpad(batch)
        assert (len(plain.node_rank), len(plain.edge_rank)) == (plain.num_nodes, plain.num_edges)
        batch.rank = rows
        with pytest.warns(IsobatchWarning, match="'rank' was added .* describe its nodes"):
            assert len(unpad(batch).rank) == plain.num_nodes
