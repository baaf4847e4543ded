"""Batches of NumPy arrays, for frameworks other than PyTorch."""

import gc
import json
import pickle
import subprocess
import sys

import jax
import ml_dtypes
import numpy as np
import pytest
import schemas
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import allow_sparse_batches, assert_same, graph, hetero, numbered, varied
from table_support import VERSION_1
from torch_geometric.data import Data

from isobatch import (
    ArrayLoader,
    Field,
    FixedSizeDataLoader,
    FixedSizeOptions,
    FixedSizeStrategy,
    GraphTable,
    InvalidGraphError,
    IsobatchWarning,
    OverSizeError,
    OverSizeStrategy,
)
from isobatch._columns.molecules import molecule_dicts

pytestmark = allow_sparse_batches
every_strategy = pytest.mark.parametrize("strategy", FixedSizeStrategy)
BUDGET = FixedSizeOptions(20, 30, 8)
needs_bool_export = pytest.mark.skipif(
    np.lib.NumpyVersion(np.__version__) < "1.25.0", reason="DLPack takes no mask of this NumPy"
)


def as_numpy(tensor):
    if tensor.dtype == torch.bfloat16:
        return tensor.view(torch.int16).numpy().view(ml_dtypes.bfloat16)
    return tensor.numpy()


def flattened(batch):
    """The tensors of a PyG batch, under the keys that the docs give."""

    def leaves(key, value):
        if isinstance(value, torch.Tensor):
            yield key, as_numpy(value)
        elif isinstance(value, dict | list):
            for name, part in value.items() if isinstance(value, dict) else enumerate(value):
                yield from leaves(f"{key}_{name}", part)

    arrays = {}
    for store in batch.stores:
        name = "__".join(store._key) if isinstance(store._key, tuple) else store._key
        for key, value in store.items():
            arrays.update(leaves(key if name is None else f"{name}.{key}", value))
    return arrays


def labels(loader):
    return [batch["y"][batch["graphs_mask"]].tolist() for batch in loader]


def test_the_documented_layout():
    graphs = [
        {"x": np.ones((3, 1)), "edge_index": np.array([[0, 1, 2, 0], [1, 2, 0, 1]]), "name": "a"},
        {"x": np.ones((2, 1)), "edge_index": np.array([[0], [1]]), "name": "b"},
    ]
    [batch] = ArrayLoader(graphs, fixed_size_options=FixedSizeOptions(8, 8, 4))
    assert {key: value.tolist() for key, value in batch.items()} == {
        "x": [[1]] * 5 + [[0]] * 3,
        "edge_index": [[0, 1, 2, 0, 3, 5, 6, 7], [1, 2, 0, 1, 4, 5, 6, 7]],
        "batch": [0, 0, 0, 1, 1, 2, 3, 3],
        "ptr": [0, 3, 5, 6, 8],
        "nodes_mask": [True] * 5 + [False] * 3,
        "edges_mask": [True] * 5 + [False] * 3,
        "graphs_mask": [True, True, False, False],
    }


@pytest.mark.filterwarnings("ignore:.*16-bit floats")
@settings(max_examples=settings.default.max_examples // 2)
@given(schemas.datasets, st.sampled_from(FixedSizeStrategy), st.booleans(), st.booleans())
def test_it_gives_the_arrays_of_the_pytorch_loader(graphs, strategy, masks, drop_last):
    arguments = {"fixed_size_strategy": strategy, "add_pad_masks": masks, "drop_last": drop_last}
    theirs = FixedSizeDataLoader(graphs, 4, **arguments)
    assert_same(list(ArrayLoader(graphs, 4, **arguments)), list(map(flattened, theirs)))


def test_fields_follow_batch_and_exclude_keys():
    graphs = [graph(n, w=torch.rand(n), face=torch.zeros(3, n // 2).long()) for n in (2, 5, 4)]
    arguments = {
        "fields": {"w": Field(fill=7.0)},
        "follow_batch": ["face"],
        "exclude_keys": ["edge_index"],
    }
    theirs = FixedSizeDataLoader(graphs, 3, **arguments)
    assert_same(list(ArrayLoader(graphs, 3, **arguments)), list(map(flattened, theirs)))


@pytest.mark.parametrize(
    "graphs",
    [
        [
            graph(n, y=0.5 * n, k=n, s=torch.tensor(n), sub_batch=torch.arange(n) // 2)
            for n in (2, 5)
        ],
        [
            Data(num_nodes=n, face=torch.zeros(3, n - 1).int(), pos=torch.ones(n).bfloat16())
            for n in (2, 5)
        ],
        [
            graph(2, w=torch.ones(2).long()),
            graph(4, w=torch.ones(4)),
            graph(0, 0, w=torch.ones(0).double()),
        ],
        [hetero(2, 3), hetero(4, 1)],
    ],
)
def test_dicts_are_read_as_pygs_graphs_are(graphs):
    dicts = [
        {
            key if store._key is None else (store._key, key): as_numpy(value)
            if torch.is_tensor(value)
            else value
            for store in data.stores
            for key, value in store.items()
        }
        for data in graphs
    ]
    table, theirs = GraphTable.from_dataset(dicts), GraphTable.from_dataset(graphs)
    assert_same(list(table), list(theirs))
    assert_same(table.arrays(1), dicts[1])
    assert_same(list(FixedSizeDataLoader(table, 3)), list(FixedSizeDataLoader(theirs, 3)))


@pytest.mark.parametrize(
    ("odd", "text"),
    [
        ({"x": None}, "graph 1 has no 'x'"),
        ({"x": np.ones((2, 3))}, r"graph 1: 'x' has the shape \[2, 3\], but \[2, 1\] in graph 0"),
        ({"x": [[1], [2]]}, "graph 1: 'x' is a list"),
        ({"x": np.array([["a"]])}, "graph 1: 'x' is <U1"),
        ({"x": np.ma.ones((2, 1))}, "graph 1: 'x' is a masked array"),
        ({"y": "one"}, "graph 1: 'y' is a str"),
        ({"y": 2**63}, "overflows int64"),
        ({"num_nodes": 1.5}, "graph 1: 'num_nodes' is 1.5"),
        ({"name": {"x": np.ones(2)}}, "graph 1: 'name' mixes arrays"),
    ],
)
def test_dicts_that_are_wrong(odd, text):
    good = {"x": np.ones((2, 1)), "y": 1, "num_nodes": 2, "name": "a"}
    with pytest.raises(InvalidGraphError, match=text):
        GraphTable.from_dataset([good, good | odd])


@every_strategy
def test_an_epoch_follows_from_the_seed_and_its_number(strategy):
    table = GraphTable.from_dataset(varied(60))

    def build(seed):
        return ArrayLoader(table, 6, True, fixed_size_strategy=strategy, seed=seed)

    loader, epochs = build(5), []
    for _ in range(3):
        length = len(loader)
        epochs.append(labels(loader))
        assert length == len(epochs[-1]) == loader.stats.num_batches
        assert np.concatenate(epochs[-1]).tolist() == loader.order.tolist()
        assert sorted(loader.order) == list(range(60))
    assert epochs[0] != epochs[1] != epochs[2]
    assert labels(build(6)) not in epochs
    other = build(5)
    other.set_epoch(2)
    assert labels(pickle.loads(pickle.dumps(other))) == labels(other) == epochs[2]


def test_pinned_steps_and_oversized_graphs():
    graphs = [*varied(5), graph(30, y=torch.tensor([5]))]
    arguments = {"fixed_size_options": BUDGET, "fixed_size_strategy": FixedSizeStrategy.StreamPack}
    with pytest.raises(OverSizeError, match="graph 5"):
        ArrayLoader(graphs, **arguments)
    loader = ArrayLoader(
        graphs, over_size_strategy=OverSizeStrategy.Skip, steps_per_epoch=4, **arguments
    )
    with pytest.warns(IsobatchWarning, match="skipped"):
        assert labels(loader)[3:] == [[]]
    assert loader.stats.skipped == (5,)
    trim = {"over_size_strategy": OverSizeStrategy.TrimNodesAndEdges, **arguments}
    with pytest.warns(IsobatchWarning, match="lost 11 nodes"):
        assert labels(ArrayLoader(graphs, **trim))[-1] == [5]
    with pytest.raises(OverSizeError, match="steps_per_epoch is 1"):
        ArrayLoader(graphs, steps_per_epoch=1, **trim)


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ({"index_dtype": "int16"}, "index_dtype must be"),
        ({"batch_size": 3, "fixed_size_options": BUDGET}, "batch_size is 3"),
        ({"add_pad_masks": True}, "'nodes_mask', which is the name of a padding mask"),
    ],
)
def test_arguments_that_are_wrong(arguments, text):
    with pytest.raises(ValueError, match=text):
        ArrayLoader([graph(2, nodes_mask=torch.ones(2))], **arguments)


def test_int32_keeps_values_or_names_the_one_that_overflows():
    graphs = [graph(n + 2, y=value) for n, value in enumerate((-(2**31), 2**31, 2**31 - 1))]
    narrow, wide = (iter(ArrayLoader(graphs, index_dtype=t)) for t in (np.int32, "int64"))
    for step, batch in enumerate(wide):
        if step == 1:
            with pytest.raises(OverflowError, match="'y' holds 2147483648"):
                next(narrow)
            continue
        expected = {k: v.astype(np.int32) if v.dtype == np.int64 else v for k, v in batch.items()}
        assert_same(next(narrow), expected)


@pytest.mark.parametrize(
    "address_after_dlpack",
    [
        lambda array: np.from_dlpack(array).ctypes.data,
        lambda array: torch.from_dlpack(array).data_ptr(),
        lambda array: jax.dlpack.from_dlpack(array).unsafe_buffer_pointer(),
    ],
    ids=["numpy", "torch", "jax"],
)
@needs_bool_export
def test_every_array_crosses_without_a_copy(address_after_dlpack):
    for dataset in (molecule_dicts(9, seed=0), GraphTable.open(VERSION_1 / "typed")):
        for batch in ArrayLoader(dataset, 4, index_dtype="int32"):
            assert batch["graphs_mask"].dtype == bool
            for key, array in batch.items():
                assert address_after_dlpack(array) == array.ctypes.data, key
                assert array.ctypes.data % 64 == 0


def test_a_batch_belongs_to_its_receiver(tmp_path):
    loader = ArrayLoader(GraphTable.write(tmp_path, varied(40)), 3)
    expected = [batch["x"].copy() for batch in loader]
    for batch in loader:
        batch["x"][:] = -1
    kept = [torch.from_dlpack(batch["x"]) for batch in loader]
    del loader
    gc.collect()
    assert_same([tensor.numpy() for tensor in kept], expected)


@needs_bool_export
def test_a_jitted_model_traces_once_and_gives_each_graph_its_own_result():
    graphs, traces = list(molecule_dicts(150, seed=1)), []
    table = GraphTable.from_dataset(graphs)
    options = FixedSizeOptions.plan(table, 16)
    loader = ArrayLoader(
        table, None, True, options, FixedSizeStrategy.TightPack, index_dtype="int32"
    )

    @jax.jit
    def model(batch):
        traces.append(batch["x"].shape)
        source, target = batch["edge_index"]
        nodes = jax.ops.segment_sum(batch["x"][source], target, len(batch["x"]))
        return jax.ops.segment_sum(nodes * batch["x"], batch["batch"], len(batch["y"]))

    for _ in range(2):
        results = [
            np.asarray(model(jax.tree.map(jax.dlpack.from_dlpack, b)))[b["graphs_mask"]]
            for b in loader
        ]
        expected = [graphs[i]["x"][graphs[i]["edge_index"]].prod(0).sum(0) for i in loader.order]
        np.testing.assert_array_equal(np.concatenate(results), expected)
    assert traces == [(options.num_nodes, 9)]


WITHOUT_PYTORCH = """
import pickle, sys
import numpy as np
import isobatch
from isobatch._cli.main import main

graphs = [{"x": np.ones((n, 1), int if n < 20 else float), "name": str(n)} for n in range(1, 40)]
table = pickle.loads(pickle.dumps(isobatch.GraphTable.write("table", iter(graphs))[1:]))
isobatch.GraphTable.from_dataset(table[[1, 2]]).save("part")
options = isobatch.FixedSizeOptions.plan([table, table[:5]], 4)
isobatch.FixedSizeOptions.from_dataset(table, 4)
loader = isobatch.ArrayLoader(table, None, True, options, isobatch.FixedSizeStrategy.TightPack)
assert sum(batch["x"].sum() for batch in loader) == 779 and table.arrays(0)["name"] == "2"
assert len(isobatch.pack([1, 2, 3], 3, max_graphs=2)) == 2
assert len(list(isobatch.ArrayLoader(isobatch.GraphTable.open(sys.argv[1])))) == 2
for command in ("convert part copy", "info copy", "verify copy", "plan table"):
    assert main(command.split()) == 0
assert not [name for name in sys.modules if name.startswith("torch")]
"""


def test_nothing_imports_pytorch(tmp_path):
    command = [sys.executable, "-c", WITHOUT_PYTORCH, VERSION_1 / "typed"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr


def shuffled(graphs, strategy=FixedSizeStrategy.TightPack, **arguments):
    budget = FixedSizeOptions(30, 40, 4)
    return ArrayLoader(graphs, None, True, budget, strategy, **arguments)


@every_strategy
@pytest.mark.parametrize("world_size", [1, 3, 40])
def test_ranks_take_the_batches_of_one_plan_in_turn(strategy, world_size):
    table = GraphTable.from_dataset(varied(50))
    whole = labels(shuffled(table, strategy))
    ranks = [shuffled(table, strategy, rank=r, world_size=world_size) for r in range(world_size)]
    shares = [labels(loader) for loader in ranks]
    dealt = [batch for step in zip(*shares, strict=True) for batch in step]
    assert dealt == whole + [[]] * (-len(whole) % world_size)
    assert labels(ranks[0]) == shares[0]
    ranks[0].set_epoch(1)
    assert labels(ranks[0]) != shares[0]


@pytest.mark.parametrize("place", [{}, {"rank": 1, "world_size": 2}])
def test_a_run_goes_on_from_any_step(place):
    table = GraphTable.from_dataset(varied(20))
    loader, seen, states = shuffled(table, **place), [], []
    for _ in range(2):
        for batch in loader:
            seen += labels([batch])
            states.append((len(seen), json.dumps(loader.state_dict())))
        states.append((len(seen), json.dumps(loader.state_dict())))
    for _ in range(3):
        seen += labels(loader)
    for done, state in states:
        resumed = shuffled(table, **place)
        resumed.load_state_dict(json.loads(state))
        rest = labels(resumed) + labels(resumed)
        assert rest
        assert rest == seen[done : done + len(rest)]


def test_a_state_from_another_loader_is_refused():
    state = shuffled(varied(20)).state_dict()
    with pytest.raises(ValueError, match="its seed is 0"):
        shuffled(varied(20), seed=1).load_state_dict(state)
    with pytest.raises(ValueError, match="checksum of graphs"):
        shuffled(varied(20)[::-1]).load_state_dict(state)


def test_an_epoch_does_not_resume_into_another_plan():
    table = GraphTable.from_dataset(numbered([2, 1, 9, *[3, 5] * 50]))
    loader, swapped = (
        ArrayLoader(t, None, False, FixedSizeOptions(11, 40, 4), FixedSizeStrategy.StreamPack)
        for t in (table, table[[0, 2, 1, *range(3, 103)]])
    )
    next(iter(loader))
    swapped.load_state_dict(loader.state_dict())
    with pytest.raises(ValueError, match="cannot be resumed"):
        iter(swapped)


def test_a_state_outranks_an_epoch_number_that_has_been_used():
    loader = shuffled(varied(20))
    loader.set_epoch(5)
    labels(loader)
    state, sixth = loader.state_dict(), labels(loader)
    loader.load_state_dict(state)
    assert labels(loader) == sixth


def test_excluded_keys_are_never_read():
    graphs = [Data(x=torch.ones(2, 1), note=torch.ones(1)), Data(x=torch.ones(3, 1))]
    assert "note" not in next(iter(ArrayLoader(graphs, 3, exclude_keys=["note"])))
    assert GraphTable.from_dataset(graphs, exclude_keys=["note"])[0].keys() == ["x"]
