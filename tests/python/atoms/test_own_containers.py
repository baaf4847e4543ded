"""For people who keep their own containers: `PackingSampler` and `DictDataset`."""

import pickle
import subprocess
import sys
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pytest
import torch
from atoms_support import crystals
from hypothesis import given
from hypothesis import strategies as st
from support import allow_sparse_batches
from torch_geometric.data import Data

import isobatch
from isobatch import (
    DictDataset,
    Field,
    FixedSizeDataLoader,
    FixedSizeOptions,
    FixedSizeStrategy,
    IsobatchWarning,
    PackingSampler,
)

pytestmark = allow_sparse_batches
SIZES = np.random.default_rng(0).integers(1, 30, (200, 2))


def sampler(**arguments):
    return PackingSampler(SIZES, [100, 90], max_graphs=9, **arguments)


@given(st.integers(0, 999), st.integers(24, 90), st.integers(1, 4), st.booleans())
def test_all_ranks_and_epochs_have_one_length_and_every_graph(seed, count, ranks, shuffle):
    sizes = np.random.default_rng(seed).integers(0, 25, (count, 2))
    arguments = {"max_graphs": 5, "shuffle": shuffle, "seed": seed, "world_size": ranks}
    samplers = [PackingSampler(sizes, [50, 60], rank=r, **arguments) for r in range(ranks)]
    length, epochs = len(samplers[0]), []
    for epoch in range(3):
        for own in samplers:
            own.set_epoch(epoch)
        shares = [list(own) for own in samplers]
        assert {*map(len, shares), *map(len, samplers)} == {length}
        epochs.append([batch for share in shares for batch in share])
        assert sorted(i for batch in epochs[-1] for i in batch) == list(range(count))
        assert all(1 <= len(x) <= 5 and (sizes[x].sum(0) <= [50, 60]).all() for x in epochs[-1])
    assert (epochs[0] != epochs[1]) == shuffle


def test_it_packs_tightly_and_counts_its_epochs_under_a_loader():
    own = sampler()
    assert len(own) <= np.ceil((SIZES.sum(0) / [100, 90]).max()) + 1
    loader = torch.utils.data.DataLoader(range(200), batch_sampler=own, num_workers=1)
    twin = pickle.loads(pickle.dumps(sampler()))
    for _ in range(2):
        assert [batch.tolist() for batch in loader] == list(twin)
    assert own.stats.fill["column 1"] > 0.95


def test_resuming():
    first = sampler(rank=1, world_size=2)
    first.set_epoch(3)
    running = iter(first)
    list(islice(running, 4))
    second = sampler(rank=1, world_size=2)
    second.load_state_dict(first.state_dict())
    assert list(second) == list(running)
    with pytest.raises(ValueError, match="seed"):
        sampler(rank=1, world_size=2, seed=1).load_state_dict(first.state_dict())


@pytest.mark.parametrize("workers", [0, 1])
def test_resuming_under_a_stateful_loader(workers):
    stateful = pytest.importorskip("torchdata.stateful_dataloader").StatefulDataLoader
    first, second = (
        stateful(range(200), batch_sampler=sampler(), num_workers=workers) for _ in range(2)
    )
    list(first)
    running = iter(first)
    list(islice(running, 5))
    second.load_state_dict(first.state_dict())
    assert [x.tolist() for x in second] == [x.tolist() for x in running]
    assert [x.tolist() for x in second] == [x.tolist() for x in first]


def test_bad_sizes_and_none():
    assert list(PackingSampler([], 5, max_graphs=2)) == []
    with pytest.raises(isobatch.OverSizeError, match=r"sizes\[1, 0\] is 9"):
        PackingSampler([3, 9], 5, max_graphs=2)
    with pytest.raises(ValueError, match="cannot give 2 ranks equally many batches"):
        PackingSampler([4, 4, 4], 5, max_graphs=2, world_size=2)
    with pytest.raises(ValueError, match="rank must be below"):
        sampler(rank=1)


def test_the_sampler_needs_no_pytorch():
    program = "import sys, isobatch; list(isobatch.PackingSampler([1], 2, max_graphs=1))"
    program += "; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"


@dataclass
class Structure:
    numbers: np.ndarray
    positions: np.ndarray
    pairs: np.ndarray
    energy: float


def to_dict(item):
    return {
        "z": item.numbers,
        "positions": item.positions,
        "edge_index": item.pairs,
        "y": item.energy,
    }


GRAPHS = crystals()
# Of other tensors: PyTorch frees the memory of those that it sends to a worker, under any array.
STRUCTURES = [
    Structure(g.z.numpy(), g.pos.numpy(), g.edge_index.numpy(), g.y.item())
    for g in (graph.clone() for graph in GRAPHS)
]


@pytest.mark.parametrize("arguments", [{}, {"num_workers": 1}, {"steps_per_epoch": 9}])
def test_dicts_are_the_batches_of_the_same_graphs(arguments):
    dicts = DictDataset([graph.to_dict() for graph in GRAPHS])
    options = FixedSizeOptions.plan(dicts, 3)
    assert options == FixedSizeOptions.plan(GRAPHS, 3)
    given = None, False, options, FixedSizeStrategy.TightPack
    loaders = (FixedSizeDataLoader(x, *given, **arguments) for x in (dicts, GRAPHS))
    for ours, theirs in zip(*loaders, strict=True):
        assert type(ours) is dict
        torch.testing.assert_close(ours, theirs.to_dict(), rtol=0, atol=0)


def test_objects_in_every_loader():
    dataset, options = DictDataset(STRUCTURES, to_dict), FixedSizeOptions(20, 200, 4)
    collate = isobatch.FixedSizeCollater(options, True, padding_edge_length=5)
    table = isobatch.GraphTable.from_dataset(dataset)
    expected = np.concatenate([x.positions for x in STRUCTURES[:3]])
    for batch in (
        next(iter(isobatch.DataLoader(dataset[:6], 3))),
        next(iter(FixedSizeDataLoader(table, 4))),
        next(iter(torch.utils.data.DataLoader(dataset, 3, collate_fn=collate))),
    ):
        assert type(batch) is dict
        assert np.array_equal(batch["positions"][: len(expected)], expected)
        assert batch["y"][:3].tolist() == [0, 1, 2]
        assert batch["ptr"][3] == len(expected)
    with pytest.raises(TypeError, match="Select its rows with its masks"):
        isobatch.unpad(batch)


def test_ends_of_edges_under_other_names():
    dataset = DictDataset([{"z": g.z, "idx_i": g.edge_index[0]} for g in GRAPHS])
    with pytest.warns(IsobatchWarning, match=r"'idx_i' has no .* Field\(offset=True\)"):
        FixedSizeDataLoader(dataset, 4)
    batch = next(iter(isobatch.DataLoader(dataset, 4, fields={"idx_i": Field(offset=True)})))
    assert batch["idx_i"].equal(next(iter(isobatch.DataLoader(GRAPHS, 4))).edge_index[0])


def test_what_cannot_be_collated_is_not_passed_through_in_silence():
    with pytest.raises(TypeError, match=r"type Structure, which cannot be padded.*DictDataset"):
        list(FixedSizeDataLoader(STRUCTURES, 4))
    with pytest.raises(ValueError, match=r"item 0 is a Structure, .* Pass to_dict="):
        FixedSizeDataLoader(DictDataset(STRUCTURES), 4)
    with pytest.raises(ValueError, match=r"load them as DictDataset"):
        FixedSizeDataLoader([graph.to_dict() for graph in GRAPHS], 4)
    graphs = [Data(pos=g.pos, source=s, name="a") for g, s in zip(GRAPHS, STRUCTURES, strict=True)]
    with pytest.warns(IsobatchWarning, match="'source' holds an object of the type Structure"):
        FixedSizeDataLoader(graphs, 4)
    kept = FixedSizeDataLoader(graphs, 4, fields={"source": Field(level="graph")})
    assert next(iter(kept)).source[1] is STRUCTURES[1]
    with pytest.warns(IsobatchWarning, match="holds an object of the type Structure"):
        FixedSizeDataLoader(list(zip(GRAPHS, STRUCTURES, strict=True)), 4)
