import json
import random
import signal
import subprocess
import sys
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch
from sampling_support import OneHopSampler, allow_trimming, contents, roomy, web
from support import (
    Lazy,
    Stored,
    Stream,
    allow_sparse_batches,
    flat,
    graph,
    iterations,
    packed,
    varied,
)
from torch.utils.data import (
    BatchSampler,
    DistributedSampler,
    Sampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
)
from torch_geometric.data import Data

from isobatch import (
    ClusterData,
    DataLoader,
    FixedSizeClusterLoader,
    FixedSizeDataLoader,
    FixedSizeLinkNeighborLoader,
    FixedSizeNeighborLoader,
    FixedSizeOptions,
    FixedSizeStrategy,
    IsobatchWarning,
    OverSizeError,
    StreamPackingSampler,
    unpad,
)

pytestmark = [allow_sparse_batches, allow_trimming]
BUDGET = FixedSizeOptions(40, 50, 5)


class NumpyShuffle(Sampler):
    def __len__(self):
        return 22

    def __iter__(self):
        return iter(random.sample(np.random.permutation(22).tolist(), 22))


def jitter(data):
    data.x = data.x + torch.rand(1)
    return data


def grow(data):
    return Data(x=data.x.repeat(2, 1), edge_index=data.edge_index, y=data.y)


def own_generator():
    return torch.Generator().manual_seed(torch.initial_seed())


def padded(dataset, **arguments):
    return FixedSizeDataLoader(dataset, fixed_size_options=BUDGET, **arguments)


def neighbours(data, **arguments):
    return FixedSizeNeighborLoader(data, [2, 2], batch_size=16, **arguments)


def small_web():
    torch.manual_seed(0)
    return web()


OF_GRAPHS = {
    "variable": lambda g: DataLoader(Stored(g), 4, shuffle=True),
    "variable, own generator": lambda g: DataLoader(Stored(g), 4, True, generator=own_generator()),
    "variable, looking ahead": lambda g: DataLoader(
        g, 4, True, generator=own_generator(), num_workers=1, persistent_workers=True
    ),
    "variable, transformed": lambda g: DataLoader(Lazy(g, jitter), 4, shuffle=True),
    "variable, own sampler": lambda g: DataLoader(g, 4, sampler=NumpyShuffle()),
    "variable, distributed": lambda g: DataLoader(g, 4, sampler=DistributedSampler(g, 2, 1)),
    "variable, stream": lambda g: DataLoader(Stream(g), 4),
    "variable, packing sampler": lambda g: DataLoader(
        g, batch_sampler=StreamPackingSampler(g, 5, 20, base_sampler=NumpyShuffle())
    ),
    "padded": lambda g: padded(Stored(g), shuffle=True),
    "padded, lazy": lambda g: padded(Lazy(g, jitter), shuffle=True),
    "padded, weighted": lambda g: padded(g, sampler=WeightedRandomSampler(range(22), 18)),
    "padded, own sampler": lambda g: padded(g, sampler=NumpyShuffle()),
    "padded, seeded": lambda g: padded(g, shuffle=True, seed=4),
    "padded, packing sampler": lambda g: padded(
        g, batch_sampler=StreamPackingSampler(g, 4, 20, base_sampler=NumpyShuffle())
    ),
    "packed": lambda g: packed(Stored(g), shuffle=True),
    "packed, own generator": lambda g: packed(g, shuffle=True, generator=own_generator()),
    "packed, pinned": lambda g: packed(g, shuffle=True, steps_per_epoch=9),
    "packed, rank": lambda g: packed(g, shuffle=True, rank=3, world_size=4),
    "packed, stream": lambda g: packed(Stream(g), steps_per_epoch=9),
    "packed, growing": lambda g: packed(Lazy(g, grow), nodes=50, shuffle=True),
    "packed, combined": lambda g: packed(Stored(g), shuffle=True, options=iterations(3)),
    "packed, combined stream": lambda g: packed(Stream(g), options=iterations(4)),
    "tight": lambda g: packed(g, shuffle=True, strategy=FixedSizeStrategy.TightPack),
}
OF_ONE_GRAPH = {
    "neighbours": lambda d: neighbours(d, shuffle=True),
    "neighbours, rank": lambda d: neighbours(d, shuffle=True, rank=2, world_size=3),
    "neighbours, own sampler": lambda d: neighbours(
        d, fixed_size_options=roomy(99, 99), neighbor_sampler=OneHopSampler(d.edge_index)
    ),
    "neighbours, combined": lambda d: neighbours(d, shuffle=True, options=iterations(2)),
    "links": lambda d: FixedSizeLinkNeighborLoader(d, [1], batch_size=70, neg_sampling_ratio=1),
    "clusters": lambda d: FixedSizeClusterLoader(
        ClusterData(d, 7, log=False), None, 2, shuffle=True
    ),
}


def build(name, seed):
    """As a new process would, with its generators wherever they happen to be."""
    make, data = (
        (OF_GRAPHS[name], varied(22)) if name in OF_GRAPHS else (OF_ONE_GRAPH[name], small_web())
    )
    torch.manual_seed(seed)
    np.random.seed(seed)
    random.seed(seed)
    return make(data)


def train(loader, first_epoch, states=None):
    """Draws between batches, as dropout does."""
    seen = []
    for epoch in range(first_epoch, 3):
        loader.set_epoch(epoch)
        for batch in loader:
            seen += contents([batch])
            torch.rand(2)
            if states is not None and epoch < 2:
                states.append((len(seen), epoch, json.dumps(loader.state_dict())))
        if states is not None and epoch < 2:
            states.append((len(seen), epoch + 1, json.dumps(loader.state_dict())))
    return seen


@pytest.mark.parametrize("name", [*OF_GRAPHS, *OF_ONE_GRAPH])
def test_a_run_goes_on_from_any_step_as_it_would_have(name):
    loader = build(name, 1)
    states = [(0, 0, json.dumps(loader.state_dict()))]
    expected = train(loader, 0, states)
    assert expected == train(build(name, 1), 0)
    for done, epoch, state in states:
        resumed = build(name, 2)
        resumed.load_state_dict(json.loads(state))
        assert train(resumed, epoch) == expected[done:], (done, epoch)


def test_workers_repeat_their_random_transforms():
    def make():
        return padded(Lazy(varied(22), jitter), shuffle=True, num_workers=2)

    loader, resumed = make(), make()
    batches = iter(loader)
    next(batches)
    resumed.load_state_dict(loader.state_dict())
    assert contents(resumed) == contents(batches)


@pytest.mark.parametrize("name", ["variable", "padded", "packed", "padded, seeded", "neighbours"])
def test_a_resumed_epoch_can_be_saved_again(name):
    loader = build(name, 1)
    expected = contents(loader) + contents(loader)
    loader, seen = build(name, 1), []
    while len(seen) < len(expected):
        seen += contents(islice(loader, 1))
        state, loader = loader.state_dict(), build(name, len(seen) + 1)
        loader.load_state_dict(state)
        assert loader.state_dict() == state
    assert seen == expected


def test_len_is_that_of_the_resumed_epoch():
    loader = build("packed", 1)
    for seed in range(2, 12):
        batches = iter(loader)
        next(batches)
        resumed = build("packed", seed)
        resumed.load_state_dict(loader.state_dict())
        assert len(resumed) == len(batches) == len(list(resumed)) + 1


def test_a_sampler_may_draw_after_iter():
    loader, resumed = build("variable", 1), build("variable", 2)
    batches = iter(loader)
    torch.rand(9)
    next(batches)
    resumed.load_state_dict(loader.state_dict())
    assert contents(resumed) == contents(batches)


def test_resuming_reads_no_graph_twice():
    loader, resumed = (padded(Lazy(varied(200))) for _ in range(2))
    list(islice(loader, 40))
    resumed.load_state_dict(loader.state_dict())
    list(resumed)
    assert [index for index in resumed.dataset.reads if index >= 64] == list(range(160, 200))


def test_a_batch_that_failed_counts_as_delivered():
    graphs = [*varied(4), graph(99, y=torch.tensor([4])), *varied(7)]
    loader, resumed = (padded(Lazy(graphs)) for _ in range(2))
    batches = iter(loader)
    next(batches)
    with pytest.raises(OverSizeError):
        next(batches)
    resumed.load_state_dict(loader.state_dict())
    assert contents(resumed) == contents(batches) != []


def test_the_state_is_small_and_loads_without_pickles(tmp_path):
    loader = packed(Stored(varied(20) * 500), shuffle=True)
    next(iter(loader))
    assert len(json.dumps(loader.state_dict())) < 10_000
    torch.save(loader.state_dict(), tmp_path / "state.pt")
    assert torch.load(tmp_path / "state.pt", weights_only=True) == loader.state_dict()


def test_one_ranks_state_serves_all():
    loaders = [packed(varied(60), shuffle=True, rank=rank % 2, world_size=2) for rank in range(4)]
    running = [iter(loader) for loader in loaders[:2]]
    for batches in running:
        next(batches)
    loaders[3].load_state_dict(loaders[0].state_dict())
    assert contents(loaders[3]) == contents(running[1])


def test_another_epoch_starts_from_its_beginning():
    loader, resumed = build("packed, rank", 1), build("packed, rank", 2)
    loader.set_epoch(5)
    next(iter(loader))
    state = loader.state_dict()
    resumed.load_state_dict(state)
    for each in (loader, resumed):
        each.set_epoch(6)
    assert contents(resumed) == contents(loader)
    resumed.load_state_dict(state)
    resumed.set_epoch(0)
    with pytest.warns(IsobatchWarning, match="state is from epoch 5"):
        list(resumed)


@pytest.mark.parametrize(
    ("other", "text"),
    [
        (
            lambda: packed(varied(23), shuffle=True),
            "number of graphs is 22, but this loader's is 23",
        ),
        (lambda: packed(varied(23)[:22], shuffle=True), "checksum of graphs"),
        (lambda: packed(varied(22), 21, shuffle=True), "budget is '20 nodes, 30 edges and 8"),
        (lambda: packed(varied(22), rank=0, world_size=2), "world size is 1"),
        (lambda: packed(varied(22), generator=torch.Generator()), "sampler or generator differs"),
        (lambda: packed(Lazy(varied(23)[:22]), shuffle=True), "not those of the run that saved"),
        (lambda: packed(varied(22)), "not those of the run that saved"),
        (lambda: DataLoader(varied(22)), "kind is 'FixedSizeDataLoader'"),
    ],
)
def test_a_state_from_another_loader_is_refused(other, text):
    loader, resumed = build("packed", 1), other()
    next(iter(loader))
    with pytest.raises(ValueError, match=text):  # noqa: PT012
        resumed.load_state_dict(loader.state_dict())
        list(resumed)


def test_a_state_from_another_large_graph_is_refused():
    state = neighbours(web(), fixed_size_options=roomy()).state_dict()
    with pytest.raises(ValueError, match="checksum of edges"):
        neighbours(web(), fixed_size_options=roomy()).load_state_dict(state)


@pytest.mark.parametrize(
    ("saved", "other"),
    [
        ({"sampler": [0, 1, 2, 3]}, {"sampler": [3, 2, 1, 0]}),
        ({"sampler": SubsetRandomSampler([0, 1, 2])}, {"sampler": SubsetRandomSampler([3, 4, 5])}),
        ({"shuffle": True}, {"shuffle": False}),
        ({"shuffle": True, "batch_size": None}, {"batch_size": None}),
        (
            {"sampler": DistributedSampler(range(22), 2, 0, seed=1)},
            {"sampler": DistributedSampler(range(22), 2, 0, seed=2)},
        ),
        (
            {"batch_sampler": BatchSampler(range(22), 2, False)},
            {"batch_sampler": BatchSampler(range(22), 3, False)},
        ),
        ({"sampler": ["a", "b"]}, {"sampler": ["b", "a"]}),
    ],
)
def test_an_epoch_does_not_resume_into_another_order(saved, other):
    graphs = varied(22)
    if saved.get("sampler") == ["a", "b"]:
        graphs = dict(zip("ab", graphs, strict=False))
    if "batch_size" in saved:
        graphs = [[data] for data in graphs]
    loader, resumed = DataLoader(graphs, **saved), DataLoader(graphs, **other)
    next(iter(loader))
    resumed.load_state_dict(loader.state_dict())
    with pytest.raises(ValueError, match="cannot be resumed"):
        next(iter(resumed))


class CountsItsEpochs(DistributedSampler):
    def __iter__(self):
        order = super().__iter__()
        self.epoch += 1
        return order


@pytest.mark.parametrize("make", [DataLoader, padded, packed])
def test_a_sampler_may_count_its_own_epochs(make):
    graphs = varied(22)
    loader, measured, resumed = (
        make(graphs, sampler=CountsItsEpochs(graphs, 2, 0)) for _ in range(3)
    )
    first, batches = contents(loader), iter(loader)
    second = contents([next(batches)])
    resumed.load_state_dict(loader.state_dict())
    second += contents(batches)
    assert first != second
    assert contents(resumed) == second[1:]
    assert contents(resumed) == contents(loader)
    assert (len(measured), len(measured), contents(measured)) == (len(first), len(first), first)


def test_a_sampler_with_a_hidden_state_is_refused():
    class Hidden(NumpyShuffle):
        source = np.random.default_rng(0)

        def __iter__(self):
            return iter(self.source.permutation(22).tolist())

    for cls in (DataLoader, FixedSizeDataLoader):
        loader, resumed = (cls(varied(22), 4, sampler=Hidden()) for _ in range(2))
        next(iter(loader))
        resumed.load_state_dict(loader.state_dict())
        with pytest.raises(ValueError, match="cannot be resumed"):
            list(resumed)


@pytest.mark.parametrize(
    ("change", "text"),
    [
        ({"version": 3}, "has version 3"),
        ({"version": None}, "takes the result of"),
        ({"position": {"order": {}, "epoch": None, "delivered": -1}}, "damaged"),
        ({"position": {"order": {}, "epoch": None}}, "damaged"),
        ({"following": {}}, "damaged"),
    ],
)
@pytest.mark.parametrize("name", ["variable", "packed"])
def test_a_damaged_state_is_refused_and_changes_nothing(name, change, text):
    loader = build(name, 1)
    with pytest.raises(ValueError, match=text):
        loader.load_state_dict({**loader.state_dict(), **change})
    assert contents(loader) == contents(build(name, 1))


@pytest.mark.parametrize("name", ["variable", "padded", "tight", "packed, rank", "neighbours"])
def test_states_of_version_1_resume(name):
    saved = json.loads((Path(__file__).parent / "fixtures" / "states-1.json").read_text())[name]
    loader = build(name, 2)
    loader.load_state_dict(saved["state"])
    rest = [unpad(batch).y.tolist() for batch in loader]
    assert rest == [labels[: len(real)] for labels, real in zip(saved["rest"], rest, strict=True)]
    assert not any(
        flat(labels[len(real) :] for labels, real in zip(saved["rest"], rest, strict=True))
    )


KILLED = """
import json, os, signal, sys
from sampling_support import contents
from test_resume import build

loader = build("tight", 1)
batches = iter(loader)
print(json.dumps([next(batches).y.tolist() for _ in range(2)]))
print(json.dumps(loader.state_dict()), flush=True)
os.kill(os.getpid(), signal.SIGKILL)
"""


def test_after_a_kill():
    program = f"import sys; sys.path[:0] = {sys.path!r}\n{KILLED}"
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, check=False)
    assert result.returncode == -signal.SIGKILL, result.stderr
    before, state = map(json.loads, result.stdout.splitlines())
    resumed = build("tight", 2)
    resumed.load_state_dict(state)
    after = [batch.y.tolist() for batch in resumed]
    assert before + after == [batch.y.tolist() for batch in build("tight", 1)]
