"""Small graphs, every kind of dataset, and exact comparisons."""

import os
import subprocess
import sys
from collections.abc import Mapping

import numpy as np
import pytest
import torch
from torch.utils.data import ConcatDataset, IterableDataset, Subset, get_worker_info
from torch_geometric.data import Batch, Data, Dataset, HeteroData, InMemoryDataset
from torch_geometric.data.data import BaseData

from isobatch import FixedSizeDataLoader, FixedSizeOptions, FixedSizeStrategy, GraphTable
from isobatch.ipu import Options

allow_sparse_batches = pytest.mark.filterwarnings("ignore:these batches are mostly padding")


def graph(nodes, edges=None, **attributes):
    edges = nodes + 1 if edges is None else edges
    ends = torch.randint(max(nodes, 1), (2, edges))
    return Data(**{"x": torch.randn(nodes, 2), "edge_index": ends, **attributes})


def numbered(sizes):
    """Graphs whose `y` is their position."""
    return [graph(size, y=torch.tensor([i])) for i, size in enumerate(sizes)]


def varied(count):
    return numbered(torch.randint(1, 9, (count,), generator=torch.manual_seed(count)).tolist())


def hetero(users, items, edges=3):
    data = HeteroData()
    data["u"].x = torch.randn(users, 2)
    data["i"].num_nodes = items
    ends = [torch.randint(max(count, 1), (edges,)) for count in (users, items)]
    data["u", "buys", "i"].edge_index = torch.stack(ends)
    return data


def packed(dataset, nodes=20, edges=30, graphs=8, **arguments):
    return FixedSizeDataLoader(
        dataset,
        fixed_size_options=FixedSizeOptions(nodes, edges, graphs),
        fixed_size_strategy=arguments.pop("strategy", FixedSizeStrategy.StreamPack),
        **arguments,
    )


def iterations(count):
    return Options().deviceIterations(count)


def on_two_ranks(program, *arguments, cwd):
    """Its output under torchrun, on loopback."""
    launch = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    on_loopback = ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    result = subprocess.run(
        [sys.executable, *launch, *on_loopback, program, *arguments],
        cwd=cwd,
        env={**os.environ, "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def members(loader):
    return [batch.y[batch.graphs_mask].tolist() for batch in loader]


def flat(batches):
    return [entry for batch in batches for entry in batch]


class Stored(InMemoryDataset):
    def __init__(self, graphs, transform=None):
        super().__init__(None, transform)
        self.data, self.slices = self.collate(graphs)
        for store in self._data.stores[1:] if self.slices else ():
            self.slices.setdefault(store._key, {})  # PyG cannot split off a type without tensors.


class Lazy(Dataset):
    def __init__(self, graphs, transform=None):
        super().__init__(None, transform)
        self.graphs = graphs
        self.reads = []

    def len(self):
        return len(self.graphs)

    def get(self, index):
        self.reads.append(index)
        return self.graphs[index].clone()


class Stream(IterableDataset):
    def __init__(self, graphs):
        self.graphs = graphs

    def __iter__(self):
        worker = get_worker_info()
        return iter(self.graphs[worker.id :: worker.num_workers] if worker else self.graphs)


def _concat(graphs):
    half = len(graphs) // 2
    return ConcatDataset([Stored(graphs)[:half], Stored(graphs)[half:]])


def _reversed(graphs):
    return Stored(graphs[::-1]), list(range(len(graphs)))[::-1]


SOURCES = {
    "list": list,
    "stored": Stored,
    "slice": lambda graphs: Stored.index_select(*_reversed(graphs)),
    "subset": lambda graphs: Subset(*_reversed(graphs)),
    "concat": _concat,
    "lazy": Lazy,
    "transformed": lambda graphs: Stored(graphs, transform=lambda data: data),
    "table": GraphTable.from_dataset,
}
every_source = pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)


def assert_same(ours, theirs, path="batch"):
    """Equal in structure, dtype and every bit."""
    if isinstance(theirs, BaseData):
        assert type(ours) is type(theirs), path
        stores = [{store._key: dict(store) for store in d.stores} for d in (ours, theirs)]
        assert_same(*stores, path)
        if isinstance(theirs, Batch):
            assert ours.num_graphs == theirs.num_graphs, path
    elif isinstance(theirs, torch.Tensor):
        assert (type(ours), ours.dtype, ours.shape) == (type(theirs), theirs.dtype, theirs.shape), (
            path
        )
        assert ours.layout == theirs.layout, path
        assert _bytes_of(ours) == _bytes_of(theirs), f"{path}: {ours} != {theirs}"
    elif isinstance(theirs, Mapping):
        assert set(ours) == set(theirs), path
        for key in theirs:
            assert_same(ours[key], theirs[key], f"{path}[{key!r}]")
    elif isinstance(theirs, list | tuple):
        assert (type(ours), len(ours)) == (type(theirs), len(theirs)), path
        for index, pair in enumerate(zip(ours, theirs, strict=True)):
            assert_same(*pair, f"{path}[{index}]")
    elif isinstance(theirs, np.ndarray):
        np.testing.assert_array_equal(ours, theirs, err_msg=path, strict=True)
    else:
        assert (type(ours), ours) == (type(theirs), theirs), path


def _bytes_of(tensor):
    tensor = tensor.as_tensor() if hasattr(tensor, "as_tensor") else tensor.detach().to_dense()
    copy = torch.empty(tensor.shape, dtype=tensor.dtype).copy_(tensor)
    return copy.view(-1).view(torch.uint8).numpy().tobytes() if copy.numel() else b""


def shapes_of(value):
    if isinstance(value, BaseData):
        return {store._key: shapes_of(dict(store)) for store in value.stores}
    if isinstance(value, Mapping):
        return {key: shapes_of(part) for key, part in value.items()}
    if isinstance(value, torch.Tensor):
        return value.dtype, tuple(value.shape)
    if isinstance(value, list):
        return [shapes_of(part) for part in value]
    return value if isinstance(value, int) else None
