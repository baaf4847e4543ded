"""However a loader reads a dataset, it gives what `dataset[i]` gives."""

import random

import numpy as np
import pytest
import torch
from support import Lazy, Stored, allow_sparse_batches, assert_same, varied
from torch.utils.data import ConcatDataset, Dataset, StackDataset, Subset, random_split
from torch.utils.data.datapipes.map import SequenceWrapper
from torch_geometric.data import OnDiskDataset
from torch_geometric.datasets import FakeDataset, FakeHeteroDataset
from torch_geometric.loader.dataloader import Collater

from isobatch import DataLoader, FixedSizeDataLoader, FixedSizeStrategy, GraphTable, unpad

pytestmark = allow_sparse_batches
SIZE = 12


def relabel(data):
    return data.clone().update({"y": data.y + 100})


class Relabelling(OnDiskDataset):
    def get(self, index):
        return relabel(super().get(index))


class Backwards(Stored):
    def __getitem__(self, index):
        return super().__getitem__(-1 - index if isinstance(index, int) else index)


class ReadsInBulk(Lazy):
    """As PyG's own batched read does, it takes no notice of a slice."""

    def __getitems__(self, indices):
        return [self.graphs[index] for index in indices]


class Counting(Dataset):
    bulk_reads = 0

    def __init__(self, graphs):
        self.graphs = graphs

    def __len__(self):
        return len(self.graphs)

    def __getitem__(self, index):
        return self.graphs[index]

    def __getitems__(self, indices):
        self.bulk_reads += 1
        return [self.graphs[index] for index in indices]


class Changing(Counting):
    def __getitem__(self, index):
        return relabel(self.graphs[index])


def on_disk(cls, folder, **arguments):
    dataset = cls(str(folder), **arguments)
    dataset.extend(varied(SIZE))
    return dataset


DATASETS = {
    "list": lambda _: varied(SIZE),
    "in memory": lambda _: Stored(varied(SIZE)),
    "transformed": lambda _: Stored(varied(SIZE), relabel),
    "own __getitem__": lambda _: Backwards(varied(SIZE)),
    "lazy": lambda _: Lazy(varied(SIZE)),
    "own __getitems__": lambda _: ReadsInBulk(varied(SIZE)),
    "inherited __getitems__": lambda _: Changing(varied(SIZE)),
    "on disk": lambda folder: on_disk(OnDiskDataset, folder),
    "on disk, transformed": lambda folder: on_disk(OnDiskDataset, folder, transform=relabel),
    "on disk, own get": lambda folder: on_disk(Relabelling, folder),
    "fake": lambda _: FakeDataset(SIZE, 6, 2, 3),
    "fake, typed": lambda _: FakeHeteroDataset(SIZE, 2, 2, 5, 2, 3),
    "table": lambda _: GraphTable.from_dataset(varied(SIZE)),
    "pipe": lambda _: SequenceWrapper(varied(SIZE)),
}
SLICES = [
    lambda d, _: d[len(d) // 3 :],
    lambda d, _: d[::-1],
    lambda d, chosen: d[chosen],
    lambda d, chosen: d[torch.tensor(chosen)],
    lambda d, _: d[torch.arange(len(d)) % 3 != 1],
    lambda d, _: d.shuffle(),
]
WRAPPERS = [
    lambda d, chosen: Subset(d, chosen),
    lambda d, chosen: Subset(d, np.array(chosen)),
    lambda d, _: Subset(d, range(len(d) - 1, 0, -1)),
    lambda d, _: random_split(d, [2, len(d) - 2])[1],
    lambda d, chosen: ConcatDataset([Subset(d, chosen), d]),
]


def wrapped(dataset, seed):
    choice = random.Random(seed)
    for _ in range(1 + seed % 3):
        chosen = choice.choices(range(len(dataset)), k=SIZE)
        can_slice = hasattr(dataset, "index_select") or isinstance(dataset, GraphTable)
        dataset = choice.choice(SLICES * can_slice + WRAPPERS)(dataset, chosen)
    return StackDataset(dataset, dataset) if seed % 5 == 4 else dataset


def assert_read_as_indexed(dataset, **arguments):
    expected = Collater(None)([dataset[index] for index in range(len(dataset))])
    assert_same(list(DataLoader(dataset, len(dataset), **arguments)), [expected])
    for strategy in (FixedSizeStrategy.PadToMax, FixedSizeStrategy.StreamPack):
        options = FixedSizeDataLoader(dataset, len(dataset) + 1).fixed_size_options
        loader = FixedSizeDataLoader(dataset, None, False, options, strategy, **arguments)
        assert_same([unpad(batch) for batch in loader], [expected])


@pytest.mark.parametrize("make", DATASETS.values(), ids=DATASETS)
def test_every_dataset_however_it_is_sliced_and_wrapped(make, tmp_path):
    dataset = make(tmp_path)
    assert_read_as_indexed(dataset)
    for seed in range(25):
        assert_read_as_indexed(wrapped(dataset, seed))


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.usefixtures("forking")
def test_a_split_of_a_dataset_on_disk_is_not_its_training_data(workers, tmp_path):
    split = on_disk(OnDiskDataset, tmp_path)[8:]
    assert next(iter(DataLoader(split, 9, num_workers=workers))).y.tolist() == [8, 9, 10, 11]
    assert_read_as_indexed(Subset(split, [3, 0]), num_workers=workers)
    assert [int(graph.y) for graph in GraphTable.from_dataset(split)] == [8, 9, 10, 11]


def test_a_batched_read_of_the_users_own_is_used():
    dataset = Counting(varied(SIZE))
    list(DataLoader(Subset(dataset, range(8)), 4))
    assert dataset.bulk_reads == 2


def test_a_joined_dataset_goes_by_the_lengths_that_it_was_made_with():
    parts = [Stored(varied(4))[:2], Stored(varied(3))]
    joined = ConcatDataset(parts)
    parts[0]._indices = range(4)
    assert_read_as_indexed(joined)
