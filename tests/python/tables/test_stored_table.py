"""Tables on disk hold what tables in memory hold."""

import copy
import hashlib
import itertools
import os
import pickle
import shutil
import weakref

import numpy as np
import pytest
import schemas
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import (
    Stored,
    allow_sparse_batches,
    assert_same,
    every_source,
    graph,
    hetero,
    members,
    packed,
    varied,
)
from table_support import VERSION_1, Clustered, contents, manifest_of, plain_graphs, typed_graphs
from torch.utils.data import ConcatDataset
from torch_geometric.data import Batch, Data, storage

from isobatch import (
    DataLoader,
    FixedSizeDataLoader,
    GraphTable,
    InvalidGraphError,
    InvalidTableError,
    IsobatchWarning,
)
from isobatch._columns import dtypes, encoded, rules, scan


@pytest.fixture
def path(tmp_path):
    return tmp_path / "table"


@pytest.fixture
def tiny_blocks(monkeypatch):
    monkeypatch.setattr(scan, "_PART_BYTES", 1)


@allow_sparse_batches
@pytest.mark.filterwarnings("ignore:.*16-bit floats")
@settings(max_examples=settings.default.max_examples // 2)
@given(graphs=schemas.datasets)
def test_any_schema_round_trips(tmp_path_factory, graphs):
    path = tmp_path_factory.mktemp("any")
    graphs = graphs * 9  # More than one block.
    GraphTable.write(path, iter(graphs))
    table = GraphTable.open(path)
    assert_same(list(table[-4:]), graphs[-4:])
    assert_same(next(iter(DataLoader(table, len(graphs)))), Batch.from_data_list(graphs))
    assert_same(*(list(FixedSizeDataLoader(source, 12)) for source in (table, graphs)))


@every_source
def test_any_source_gives_the_same_files(source, tmp_path, tiny_blocks):
    graphs = varied(20)
    GraphTable.write(tmp_path / "a", source(graphs))
    GraphTable.from_dataset(graphs).save(tmp_path / "b")
    assert contents(tmp_path / "a") == contents(tmp_path / "b")


def test_numpy_alone_reads_the_format(path):
    graphs = varied(40)
    GraphTable.write(path, graphs)
    manifest = manifest_of(path)
    for field in manifest["fields"]:
        parts = [data[field["name"]].numpy() for data in graphs]
        axis = field["shape"].index(None)
        assert_same(np.load(path / field["values"]), np.concatenate(parts, axis))
        dimension = manifest["dimensions"][field["dimension"]]
        if dimension["kind"] != "graphs":
            sizes = np.diff(np.load(path / dimension["offsets"]))
            assert sizes.tolist() == [part.shape[axis] for part in parts]
    files = {
        file.name: hashlib.sha256(file.read_bytes()).hexdigest() for file in path.glob("*.npy")
    }
    assert manifest["files"] == files
    assert set(os.listdir(path)) == {"manifest.json", *files}


@pytest.mark.parametrize(
    ("name", "make", "data_class"),
    [("plain", plain_graphs, Clustered), ("typed", typed_graphs, None)],
)
def test_version_1_is_still_read_and_written(name, make, data_class, path):
    table = GraphTable.open(VERSION_1 / name, data_class=data_class)
    assert_same(list(table), make())
    assert_same(next(iter(DataLoader(table, 3))), Batch.from_data_list(make()))
    GraphTable.write(path, make())
    assert contents(path) == contents(VERSION_1 / name)


@allow_sparse_batches
def test_a_class_with_its_own_rules_must_be_given_again(path):
    assert type(GraphTable.write(path, plain_graphs())[0]) is Clustered
    with pytest.raises(TypeError, match=r"class Clustered.*data_class"):
        GraphTable.open(path)[0]
    with pytest.raises(TypeError, match="subclass of Data, not <class 'dict'>"):
        GraphTable.open(path, data_class=dict)
    table = pickle.loads(pickle.dumps(GraphTable.open(path, data_class=Clustered)))
    expected = list(FixedSizeDataLoader(plain_graphs(), 3))
    assert_same(list(FixedSizeDataLoader(table, 3)), expected)


def test_later_graphs_may_widen_a_dtype_or_bring_a_type(path, tiny_blocks):
    bare = hetero(2, 2)
    del bare["i"], bare["u", "buys", "i"]
    graphs = [bare.clone() for _ in range(17)] + [hetero(1, 4), hetero(2, 1, edges=0), hetero(3, 3)]
    for i, data in enumerate(graphs):
        data.y = i if i < 18 else i + 0.5
    for data in graphs[17:]:
        data["i"].name = "late"
    graphs[17]["u", "buys", "i"].edge_index = graphs[17]["u", "buys", "i"].edge_index.short()
    table = GraphTable.write(path, iter(graphs))
    assert_same(list(table), list(GraphTable.from_dataset(graphs)))
    assert [data.y for data in table[16:]] == [16.0, 17.0, 18.5, 19.5]
    assert table[17]["u", "buys", "i"].edge_index.dtype == torch.int64
    assert (table[0]["i"].num_nodes, table[17]["i"].name) == (0, "late")


def test_the_writer_lets_go_of_graphs(path):
    alive, most = weakref.WeakValueDictionary(), 0

    def graphs():
        nonlocal most
        for i in range(100):
            alive[i] = x = np.zeros((2**20, 1), np.uint8)
            most = max(most, len(alive))
            yield {"x": x}

    assert GraphTable.write(path, graphs()).nbytes == 100 * 2**20
    assert most <= 33
    GraphTable.write(path, varied(1))  # Frees the space.


def test_the_progress_bar_counts_graphs(path, capsys):
    GraphTable.write(path, varied(30), progress_bar=True)
    assert "30/30" in capsys.readouterr().err


NAMES = ["../up", "/etc/x", "a\\b", "", ".", "X", "x ", "manifest.json", "con", "a\nb", "\0", "名"]


def test_any_name_round_trips(path):
    names = [*NAMES, "n" * 400, "\udc80", '"; DROP', "=1+1"]
    item = {"num_nodes": 1} | {name: np.array([i]) for i, name in enumerate(names)}
    item |= {(name, "x"): np.ones((1, 1)) for name in names} | {"label\udc80": "\udc80\n"}
    GraphTable.write(path, [item])
    assert_same(GraphTable.open(path).arrays(0), item)
    assert os.listdir(path.parent) == ["table"]


OBJECTS = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.binary()
    | st.text(st.characters(exclude_categories=()))
    | st.sampled_from([np.float16(1.5), np.str_("é"), np.zeros((0, 2)), np.eye(2, dtype=">i2")]),
    lambda inner: (
        st.lists(inner)
        | st.tuples(inner, inner)
        | st.dictionaries(st.text() | st.integers(), inner)
    ),
    max_leaves=8,
)


@given(OBJECTS)
def test_objects_round_trip(value):
    objects = encoded.EncodedObjects(encoded.text_column([b"0", encoded.encode(value)]), "file")
    assert repr(objects[1]) == repr(value)


@allow_sparse_batches
def test_objects_follow_their_graphs_through_subsets(path, tmp_path):
    graphs = [graph(2, name=f"g{i}") for i in range(6)]
    table = GraphTable.write(path, graphs)
    joined = ConcatDataset([table[4:], table[[2, 0]]])
    assert next(iter(DataLoader(joined, 4))).name == ["g4", "g5", "g2", "g0"]
    assert next(iter(FixedSizeDataLoader(table[1:][1:], 3))).name == ["g2", "g3", "g2"]
    table[::-2].save(path)
    assert [data.name for data in GraphTable.open(path)] == ["g5", "g3", "g1"]
    assert_same(list(table), graphs)  # The old mapping outlives its files.


def test_special_tensors_come_back(path):
    graphs = [graph(n, w=torch.arange(n).to(torch.float8_e4m3fn)) for n in (2, 3)]
    GraphTable.write(path, graphs)
    assert_same(list(GraphTable.open(path)), graphs)
    with pytest.raises(ValueError, match="'w' is float8_e4m3fn, which NumPy lacks"):
        GraphTable.open(path).arrays(0)


@pytest.mark.parametrize(
    ("graphs", "error", "text"),
    [
        ([], ValueError, "at least one graph"),
        ([Data()], ValueError, "nothing to store"),
        ([(graph(1), 1)], TypeError, "not tuples"),
        ([graph(1, o="a"), graph(1, o=object())], TypeError, "graph 1: 'o' holds a object"),
        ([graph(1, adj=torch.eye(1).to_sparse())], ValueError, "'adj' is not a dense"),
        ([graph(1, y=1)] * 16 + [graph(1)], InvalidGraphError, "graph 16 has no 'y'"),
        ([graph(1)] * 16 + [graph(1, y=1)], InvalidGraphError, "graph 0 has no 'y'"),
        ([graph(1)] * 16 + [graph(1, x=torch.ones(1, 3))], InvalidGraphError, "graph 16: 'x'"),
        ([{"some_index": np.arange(2)}], InvalidGraphError, "number of nodes is unknown"),
        ([{"x": np.ones(2), "a_index": np.ones((2**20 + 1, 0), int)}], ValueError, "limits"),
    ],
)
def test_what_it_refuses_leaves_nothing_behind(graphs, error, text, path):
    with pytest.raises(error, match=text):
        GraphTable.write(path, graphs)
    assert os.listdir(path.parent) == []


def test_keys_can_be_left_out(path):
    graphs = [graph(n, o=object()) for n in (1, 2)]
    assert repr(GraphTable.write(path, graphs, exclude_keys=["o"])).endswith(": x, edge_index)")


def test_a_pickle_holds_the_path_and_the_choice_of_graphs(path, monkeypatch):
    monkeypatch.chdir(path.parent)
    graphs = varied(500)
    table = GraphTable.write("table", Stored(graphs))
    monkeypatch.chdir("/")
    assert (table.path, GraphTable.from_dataset(table).path) == (path, None)
    for part in (table, table[100:], table[100:][5:8], table[7:][[3, 1]][::-1][1:], table[:0]):
        data = pickle.dumps(part)
        assert len(data) < 700
        assert_same(list(pickle.loads(data)[:3]), list(part[:3]))
    GraphTable.write(path, graphs[1:])
    with pytest.raises(InvalidTableError, match="replaced after it was pickled"):
        pickle.loads(data)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_outlives_the_folder(duplicate, path):
    graphs = plain_graphs()
    table = GraphTable.write(path, graphs)
    expected, pickled = list(table), pickle.dumps(table[1:])
    assert pickle.dumps(duplicate(table[1:])) == pickled
    for change in (lambda: GraphTable.write(path, varied(2)), lambda: shutil.rmtree(path)):
        change()
        for part in (table, GraphTable.from_dataset(table)):
            assert_same(list(duplicate(part)), expected)
            assert_same(list(duplicate(part[[2, 0]])), expected[::-2])
        assert duplicate(table).path == path


def _require_the_shared_mapping(_):
    folder = str(torch.utils.data.get_worker_info().dataset.path)
    with open("/proc/self/maps") as maps:
        assert {line.split()[1] for line in maps if folder in line} == {"r--s"}


@allow_sparse_batches
@pytest.mark.skipif(not os.path.exists("/proc/self/maps"), reason="it reads Linux's /proc")
@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_workers_share_the_mapping(context, path):
    graphs = varied(30)
    workers = {"num_workers": 1, "worker_init_fn": _require_the_shared_mapping}
    loader = packed(GraphTable.write(path, graphs)[3:], multiprocessing_context=context, **workers)
    assert members(loader) == members(packed(graphs[3:]))


@pytest.mark.filterwarnings("ignore:.*cannot hold the integer")
def test_dtypes_mix_as_in_pytorch():
    names = sorted(dtypes.NATIVE_DTYPES - {"uint16", "uint32", "uint64"})
    for first, second in itertools.product(names, repeat=2):
        wanted = torch.promote_types(getattr(torch, first), getattr(torch, second))
        name = dtypes.promoted(first, second)
        assert f"torch.{name}" == str(wanted)
        values = torch.tensor([0, 1, 3, 127, 257, 259, 1001, -2049]).to(getattr(torch, first))
        bits = values.view(torch.uint8).numpy().view(dtypes.carrier(first))
        assert (
            dtypes.cast(bits, first, name, "x").tobytes()
            == values.to(wanted).view(torch.uint8).numpy().tobytes()
        )


def test_the_copies_of_pygs_keys_are_current():
    assert (rules.N_KEYS, rules.E_KEYS) == (storage.N_KEYS, storage.E_KEYS)


@pytest.mark.parametrize("form", [dict, Data, GraphTable])
def test_nodes_stay_counted_without_the_key_that_counted_them(form, tmp_path):
    graphs = [{"x": np.ones((5, 1)), "edge_index": np.array([[0], [1]])}] * 2
    if form is not dict:
        table = GraphTable.from_dataset(graphs)
        graphs = table if form is GraphTable else list(table)
    written = GraphTable.write(tmp_path / "t", graphs, exclude_keys=["x"])
    assert written[1].num_nodes == written.arrays(1)["num_nodes"] == 5


@pytest.mark.parametrize("copies", [1, 16])
@pytest.mark.parametrize(
    "values",
    [
        (123456789, float("nan")),
        (np.array([70_000]), np.zeros(1, np.float16)),
        (torch.tensor([2**24 + 1]), torch.zeros(1)),
    ],
)
def test_integers_that_a_float_rounds_are_warned_of(values, copies, tmp_path):
    make = Data if isinstance(values[0], torch.Tensor) else dict
    graphs = [make(num_nodes=2, id=value) for value in values for _ in range(copies)]
    with pytest.warns(IsobatchWarning, match="'id' is float.* cannot hold the integer"):
        GraphTable.write(tmp_path / "t", graphs)


def test_no_field_is_lost_silently(tmp_path):
    with pytest.warns(IsobatchWarning, match="'ptr'"):
        GraphTable.write(tmp_path / "t", [{"num_nodes": 1, "ptr": np.ones(1)}])
    with pytest.raises(InvalidGraphError, match="'edge_index' is a list of numbers"):
        GraphTable.write(tmp_path / "t", [{"num_nodes": 2, "edge_index": [[0], [1]]}])
