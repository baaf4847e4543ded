"""`DenseDataLoader` gives the batches of PyG's."""

import pytest
import torch
from support import Stored, assert_same, every_source, graph, hetero, numbered
from torch_geometric import loader as pyg
from torch_geometric.transforms import ToDense

from isobatch import DenseDataLoader, InvalidGraphError

DATASETS = {
    "dense": lambda: [ToDense(9)(data) for data in numbered(range(2, 9))],
    "edge lists": lambda: [graph(3, name=f"g{i}", weight=i / 2) for i in range(11)],
    "tensors": lambda: [graph(3, y=torch.tensor(i), none=torch.ones(0, 2)) for i in range(11)],
    "counted": lambda: [graph(3, num_nodes=3) for _ in range(11)],
}


def tensors_and_lists(batches):
    return [(type(batch), batch.to_dict()) for batch in batches]


@every_source
@pytest.mark.parametrize("make", DATASETS.values(), ids=DATASETS)
def test_batches_equal_those_of_pyg(source, make):
    dataset, found = source(make()), []
    for loader in (DenseDataLoader, pyg.DenseDataLoader):
        torch.manual_seed(1)
        found.append(tensors_and_lists(loader(dataset, 4, shuffle=True)))
    assert_same(*found)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("workers", [0, 1])
def test_it_resumes(workers):
    dataset = Stored(numbered(range(2, 9)), ToDense(9))
    loader, resumed = (DenseDataLoader(dataset, 4, True, num_workers=workers) for _ in range(2))
    batches = iter(loader)
    next(batches)
    resumed.load_state_dict(loader.state_dict())
    assert_same(tensors_and_lists(resumed), tensors_and_lists(batches))


@every_source
def test_graphs_of_different_sizes_are_named_with_a_remedy_that_works(source):
    graphs = [graph(3), graph(3), graph(4)]
    with pytest.raises(InvalidGraphError, match=r"graph 2: 'x' has the shape \[4, 2\].* ToDense"):
        list(DenseDataLoader(source(graphs), 3))
    assert next(iter(DenseDataLoader(source([*map(ToDense(4), graphs)]), 3))).adj.shape == (3, 4, 4)


def test_what_it_cannot_stack():
    with pytest.raises(TypeError, match="homogeneous"):
        list(DenseDataLoader([hetero(2, 2)]))
    with pytest.raises(InvalidGraphError, match="graph 1: 'y' is missing"):
        list(DenseDataLoader([graph(2, y=1), graph(2)], 2))
    with pytest.raises(TypeError, match="takes no exclude_keys"):
        DenseDataLoader([graph(2)], exclude_keys=["x"])
