"""isobatch.nn under autocast, PyG's fusing and its ban on dynamic shapes."""

import copy

import pytest
import torch
from op_support import same
from pyg_layers import RECIPES, batch_of
from pyg_layers import build as build_layer
from static_cases import CASES, build
from static_support import CLOSE, WIDTH, Model, assert_as_stock, padded_batches, random_graphs
from torch_geometric import experimental_mode, utils
from torch_geometric import nn as pyg
from torch_geometric.nn.aggr.fused import FusedAggregation

from isobatch import make_static, nn, unpad

DTYPES = pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])


def with_x_as(batch, dtype):
    batch = batch.clone().apply(lambda x: x.float() if x.is_floating_point() else x)
    batch.x = batch.x.to(dtype)
    return batch


def assert_as_pyg_under_autocast(ours, theirs, batch):
    ours.load_state_dict(theirs.state_dict())
    for training in (True, False):
        with torch.autocast("cpu", torch.bfloat16):
            expected, actual = theirs.train(training)(unpad(batch)), ours.train(training)(batch)
        assert actual.dtype == expected.dtype
        # Both round to 8 bits, at different steps.
        actual = actual[: len(expected)]
        if (actual - expected).abs().mean() > 0.05 * expected.abs().mean():
            # That can only be because PyG's result is the further from float32's.
            exact = copy.deepcopy(theirs)(with_x_as(unpad(batch), torch.float32))
            assert (actual - exact).abs().mean() < (expected - exact).abs().mean()


@DTYPES
@pytest.mark.parametrize("name", CASES)
def test_converted_layers_under_autocast(name, dtype):
    model, stock = build(name)
    if hasattr(model, "lin") and name != "MFConv":  # PyG's MFConv fails on float32 here.
        model.lin = stock.lin = torch.nn.Identity()
    batch = with_x_as(padded_batches(random_graphs())[0], dtype)
    assert_as_pyg_under_autocast(make_static(model), stock, batch)


@DTYPES
@pytest.mark.parametrize("name", sorted(set(nn.__all__) & set(RECIPES) - {"MFConv"}))
def test_layers_and_functions_under_autocast(name, dtype):
    batch = unpad(with_x_as(batch_of(RECIPES[name].graphs), dtype))
    try:
        stock = build_layer(name, pyg, {})
        stock(with_x_as(batch, torch.float32))
    except ImportError:
        pytest.skip("PyG needs a package that is not installed")
    assert_as_pyg_under_autocast(build_layer(name, nn, {}), stock, batch)


@DTYPES
def test_utilities_under_autocast(dtype):
    x, ptr = torch.randn(6, 3).to(dtype), torch.tensor([0, 2, 6])
    index, edges, weight = torch.tensor([0, 0, 1, 1, 1, 1]), torch.randint(6, (2, 9)), torch.rand(9)
    with torch.autocast("cpu", torch.bfloat16):
        pairs = [(nn.to_dense_batch(x, index)[0], utils.to_dense_batch(x, index)[0])]
        pairs += [
            (nn.softmax(x, index), utils.softmax(x, index)),
            (nn.scatter(x, index, reduce="mul"), utils.scatter(x, index, reduce="mul")),
        ]
        for how in ("sum", "mean", "min", "max"):
            messages = x[edges[0]] * weight[:, None]
            pairs += [
                (nn.scatter(x, index, reduce=how), utils.scatter(x, index, reduce=how)),
                (nn.segment(x, ptr, how), utils.segment(x, ptr, how)),
                (
                    nn.gather_reduce(x, edges, weight, reduce=how),
                    utils.scatter(messages, edges[1], 0, 6, how),
                ),
            ]
    for actual, expected in pairs:
        same(actual, expected, rtol=0.03, atol=0.03)


def reductions(source):
    own = [getattr(source, f"{name}Aggregation")() for name in ("Mean", "Min", "Max", "Sum")]
    return [*own, pyg.StdAggregation()]


@pytest.mark.parametrize("count", [1, 5])
def test_pyg_fuses_our_aggregations(count):
    x, index = torch.randn(20, 3, dtype=torch.float64), torch.randint(5, (20,))
    ours, theirs = (FusedAggregation(reductions(source)[:count]) for source in (nn, pyg))
    torch.testing.assert_close(ours(x, index), theirs(x, index), **CLOSE)
    ours, theirs = (pyg.MultiAggregation(reductions(source)[:count]) for source in (nn, pyg))
    assert ours.is_fused_aggr == theirs.is_fused_aggr
    same(ours(x, index), theirs(x, index), **CLOSE)


@pytest.mark.parametrize("index", [None, "batch", "node_type"])
def test_a_fused_aggregation_in_a_static_model(index):
    def call(self, batch):
        return torch.cat(self.fused(batch.x, index and batch[index]), dim=1)

    model = Model(call, fused=FusedAggregation(reductions(nn)))
    assert_as_stock(model, padded_batches(random_graphs()))


@pytest.mark.parametrize("counts", [{}, {"batch_size": 2}, {"max_num_nodes": 2}])
def test_counts_are_demanded_where_dynamic_shapes_are_disabled(counts):
    x, index = torch.randn(3, WIDTH), torch.tensor([0, 1, 1])
    with experimental_mode("disable_dynamic_shapes"):
        for source in (utils, nn):
            with pytest.raises(ValueError, match="Dynamic shapes disabled"):
                source.to_dense_batch(x, index, **counts)
        same(nn.to_dense_batch(x, index, 0, 2, 2)[0], utils.to_dense_batch(x, index, 0, 2, 2)[0])


def test_a_hypergraph_needs_its_count_there_but_a_static_model_knows_all():
    batch = padded_batches(random_graphs())[0]
    layer = nn.HypergraphConv(WIDTH, 2).double()
    expected = layer(batch.x, batch.edge_index)
    static = make_static(Model(lambda _, b: nn.to_dense_batch(b.x, b.batch)[0]))
    dense = static(batch)
    with experimental_mode("disable_dynamic_shapes"):
        with pytest.raises(ValueError, match="pass 'num_edges'"):
            layer(batch.x, batch.edge_index)
        same(layer(batch.x, batch.edge_index, num_edges=batch.num_nodes), expected)
        same(static(batch), dense)
