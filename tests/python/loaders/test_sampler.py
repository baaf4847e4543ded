import pytest
from support import every_source, flat, hetero, numbered, varied
from torch.utils.data import RandomSampler
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader as PygLoader

from isobatch import FixedBatchSampler, IsobatchWarning, StreamPackingSampler
from isobatch.datasets import GeneratedMolecules


@every_source
def test_limits_are_real_capacities(source):
    dataset = source(numbered([2, 3, 1, 1, 1]))
    assert list(StreamPackingSampler(dataset, 9, 5)) == [[0, 1], [2, 3, 4]]
    assert list(StreamPackingSampler(dataset, 9, None, 6)) == [[0], [1, 2], [3, 4]]
    assert list(StreamPackingSampler(dataset, 4)) == [[0, 1, 2, 3], [4]]


def test_an_oversized_graph_is_an_error_or_skipped():
    graphs = numbered([9, 2, 2])
    with pytest.raises(RuntimeError, match="graph 0 has 9 nodes, but the budget is 5"):
        list(StreamPackingSampler(graphs, 4, 5))
    sampler = StreamPackingSampler(graphs, 4, 5, allow_skip_data=True)
    with pytest.warns(IsobatchWarning, match="skipped"):
        assert (list(sampler), sampler.skipped) == ([[1, 2]], (0,))


def test_an_int_limits_all_types_together_and_a_dict_each():
    graphs = [hetero(4, 1), hetero(4, 1)]
    assert [len(StreamPackingSampler(graphs, 4, n)) for n in (10, 9, {"u": 6, "i": 9})] == [1, 2, 2]


@pytest.mark.parametrize("workers", [0, 1])
def test_len_is_exact_when_shuffled(workers):
    graphs = varied(60)
    sampler = StreamPackingSampler(graphs, 8, 11, base_sampler=RandomSampler(graphs))
    loader, orders = PygLoader(graphs, batch_sampler=sampler, num_workers=workers), set()
    for _ in range(5):
        length, batches = len(loader), [batch.y.tolist() for batch in loader]
        assert (length, sorted(flat(batches))) == (len(batches), list(range(60)))
        orders.add(str(batches))
    assert len(orders) == 5


def test_a_base_sampler_without_a_length():
    graphs, order = varied(60), [i * 7 % 60 for i in range(9000)]
    streamed = StreamPackingSampler(graphs, 8, 20, base_sampler=iter(order))
    assert list(streamed) == list(StreamPackingSampler(graphs, 8, 20, base_sampler=order))


def test_the_former_name():
    with pytest.warns(DeprecationWarning, match="StreamPackingSampler"):
        assert list(FixedBatchSampler(varied(2), 2)) == [[0, 1]]


def test_sizes_follow_a_new_transform():
    dataset = GeneratedMolecules(40, transform=lambda graph: graph)
    sampler = StreamPackingSampler(dataset, 64, max_num_nodes=300)
    before = len(sampler)
    dataset.transform = lambda graph: Data(num_nodes=2 * graph.num_nodes)
    assert len(sampler) > before
    assert all(sum(dataset[i].num_nodes for i in batch) <= 300 for batch in sampler)


def test_excluded_keys_are_not_looked_at():
    graphs = [Data(num_nodes=2, note="a"), Data(num_nodes=9), Data(num_nodes=2)]
    sampler = StreamPackingSampler(graphs, 4, 4, allow_skip_data=True, exclude_keys=["note"])
    with pytest.warns(IsobatchWarning, match="sampler.skipped lists all"):
        assert list(sampler) == [[0, 2]]
