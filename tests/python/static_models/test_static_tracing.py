"""Static models under torch.compile and torch.export, and on a GPU."""

import copy
import io

import pytest
import torch
from op_support import same
from static_cases import CASES, AllCases, build
from static_support import CLOSE, Model, padded_batches, random_graphs
from torch.nn import functional
from torch.utils import _pytree as pytree
from torch_geometric import nn as pyg
from torch_geometric.data import Data
from torch_geometric.datasets import FakeHeteroDataset

from isobatch import FixedSizeDataLoader, make_static, nn, unpad


@pytest.fixture
def batches():
    return padded_batches(random_graphs())


def counting(backend, graphs):
    def compile_graph(graph, inputs):
        graphs.append(graph)
        return torch._dynamo.lookup_backend(backend)(graph, inputs)

    torch._dynamo.reset()
    return compile_graph


def test_every_case_trains_under_one_compilation(batches):
    graphs, eager = [], make_static(AllCases(CASES).double())
    static = copy.deepcopy(eager)
    compiled = torch.compile(
        static, fullgraph=True, dynamic=False, backend=counting("aot_eager", graphs)
    )
    for batch in batches:
        for model in (eager, compiled):
            sum(out[0].sin().sum() for out in model(batch)).backward()
    assert len(graphs) == 1
    torch.testing.assert_close(static.state_dict(), eager.state_dict(), **CLOSE)
    for ours, theirs in zip(static.parameters(), eager.parameters(), strict=True):
        torch.testing.assert_close(ours.grad, theirs.grad, **CLOSE)


def test_an_epoch_under_inductor_equals_stock_training(batches):
    graphs, stock = [], build("GIN")[0].double()
    static = make_static(copy.deepcopy(stock))
    criterion = torch.nn.MSELoss()

    @torch.compile(fullgraph=True, dynamic=False, backend=counting("inductor", graphs))
    def loss(batch):
        return nn.masked_loss(criterion, static(batch), batch.y, batch.graphs_mask)

    optimizer = torch.optim.SGD([*static.parameters(), *stock.parameters()], 0.01)
    for batch in batches:
        optimizer.zero_grad()
        (loss(batch) + functional.mse_loss(stock(unpad(batch)), unpad(batch).y)).backward()
        optimizer.step()
    assert len(graphs) == 1
    torch.testing.assert_close(static.state_dict(), stock.state_dict(), **CLOSE)


def assert_static(program):
    assert not program.range_constraints
    values = [node.meta.get("val") for node in program.graph.nodes]
    assert all(type(size) is int for x in values if isinstance(x, torch.Tensor) for size in x.shape)


@pytest.mark.parametrize("training", [False, True])
def test_every_case_exports_with_a_batch_as_its_input(training, batches):
    static = make_static(AllCases(CASES).double()).train(training)
    program = torch.export.export(copy.deepcopy(static), (batches[0],), strict=False)
    assert_static(program)
    torch.testing.assert_close(program.module()(batches[2]), static(batches[2]), **CLOSE)


@pytest.mark.parametrize("strict", [False, True])
def test_export_with_tensors_and_padding_survives_a_file(strict, batches):
    static, (first, _, last) = make_static(pyg.GCN(6, 4, 2, norm="graph_norm").double()), batches
    program = torch.export.export(
        static, (first.x.clone(), first.edge_index.clone()), {"padding": first}, strict=strict
    )
    program.example_inputs = None
    file = io.BytesIO()
    torch.export.save(program, file)
    loaded = torch.export.load(file).module()
    same(
        loaded(last.x, last.edge_index, padding=last), static(last.x, last.edge_index, padding=last)
    )


@pytest.mark.filterwarnings("ignore:these batches are mostly padding")
def test_a_batch_comes_through_a_pytree_whole():
    graphs = list(FakeHeteroDataset(5, 2, 2, avg_num_nodes=5))
    for i, graph in enumerate(graphs):
        graph.name = f"graph {i}"
    first, second = FixedSizeDataLoader(graphs, 4)
    make_static(torch.nn.Identity())
    leaves, layout = pytree.tree_flatten(second)
    assert layout == pytree.tree_structure(first)
    rebuilt = unpad(pytree.tree_unflatten(leaves, layout))
    assert rebuilt.name == ["graph 3", "graph 4"]
    torch.testing.assert_close(rebuilt[1].x_dict, graphs[4].x_dict)


def test_a_batch_class_that_is_made_after_the_model_exports():
    class LateData(Data):
        pass

    static = make_static(Model(lambda _, batch: nn.global_add_pool(batch.x, batch.batch)))
    first, _, last = padded_batches([LateData(**graph.to_dict()) for graph in random_graphs()])
    same(torch.export.export(static, (first,)).module()(last), static(last))


@pytest.mark.gpu
@pytest.mark.parametrize("name", CASES)
def test_on_a_gpu(name, batches):
    static = make_static(build(name)[0].double())
    actual = copy.deepcopy(static).cuda()(batches[1].clone().cuda())
    same(actual.cpu(), static(batches[1]), **CLOSE)
