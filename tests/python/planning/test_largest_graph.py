"""A budget records its largest graph, and batches carry that width."""

import pytest
from support import Lazy, allow_sparse_batches, every_source, hetero, iterations, numbered

from isobatch import FixedSizeDataLoader, FixedSizeOptions, OverSizeError, unpad
from isobatch._collation.widths import max_graph_nodes

pytestmark = allow_sparse_batches
SIZES = [3, 4, 2, 7, 3, 2]


def widths(dataset, options, **arguments):
    loader = FixedSizeDataLoader(dataset, fixed_size_options=options, **arguments)
    return [max_graph_nodes(batch) for batch in loader]


@every_source
def test_planned_and_derived_budgets_record_it(source):
    graphs = source(numbered(SIZES))
    derived = FixedSizeDataLoader(graphs, 3).fixed_size_options
    for options in (
        FixedSizeOptions.plan(graphs, 6),
        FixedSizeOptions.from_dataset(graphs, 3),
        derived,
    ):
        assert options.max_graph_nodes == 7
        assert FixedSizeOptions.from_json(options.to_json()).max_graph_nodes == 7
        assert all(found == {None: 7} for found in widths(graphs, options))


def test_it_is_by_type():
    graphs = [hetero(2, 5), hetero(4, 3)]
    options = FixedSizeOptions.from_json(FixedSizeOptions.from_dataset(graphs, 3).to_json())
    assert [options.max_graph_nodes] == widths(graphs, options) == [{"u": 4, "i": 5}]
    options.max_graph_nodes = {"u": 4, "item": 5}
    with pytest.raises(ValueError, match="max_graph_nodes has no budget for the type 'i'"):
        widths(graphs, options)


def test_a_loader_measures_it_if_it_can():
    options = FixedSizeOptions(20, 30, 4)
    assert widths(numbered(SIZES), options) == [{None: 7}] * 2
    assert widths(Lazy(numbered(SIZES)), options) == [{}] * 2
    assert max_graph_nodes(unpad(next(iter(FixedSizeDataLoader(numbered(SIZES), 3))))) == {}


def test_a_width_that_is_left_out_equals_any():
    def options(width):
        return FixedSizeOptions(20, 30, max_graph_nodes=width)

    assert options(None) == options(5) == options(5) != options(6)


@every_source
@pytest.mark.parametrize("joined", [None, 2])
def test_a_wider_graph_is_an_error_only_for_what_needs_the_width(source, joined):
    options = FixedSizeOptions(40, 30, 3, max_graph_nodes=4)
    steps = joined and iterations(joined)
    loader = FixedSizeDataLoader(source(numbered(SIZES)), fixed_size_options=options, options=steps)
    *_, wide, last = loader
    assert max_graph_nodes(last) == {None: 4}
    with pytest.raises(OverSizeError, match=r"has 7 nodes, but .* max_graph_nodes is 4"):
        max_graph_nodes(wide)
