"""`isobatch convert`, `info` and `plan` on tables."""

import json
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support import allow_sparse_batches, assert_same, graph, hetero
from table_support import VERSION_1
from torch_geometric.datasets import TUDataset
from workloads import Molhiv

from isobatch import DataLoader, FixedSizeDataLoader, FixedSizeOptions, GraphTable
from isobatch._cli.main import main
from isobatch._cli.sources import read_source
from isobatch.datasets import GeneratedMolecules

TU = {
    "A": "2, 1\n1, 2\n1, 2\n3, 3\n4, 5\n",
    "graph_indicator": "1\n1\n1\n2\n2\n",
    "node_labels": "1\n3\n1\n2\n2\n",
    "node_attributes": "0.5, 1\n1e-3, 2\n-2, 3\n4, 4\n5, 5\n",
    "edge_labels": "0\n1\n0\n1\n1\n",
    "graph_labels": "1\n-1\n",
}


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Returns the output, or else the error or the warnings."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(*arguments):
        status = main(list(map(str, arguments)))
        output = capsys.readouterr()
        assert (status == 0) == all("isobatch: warning: " in e for e in output.err.splitlines())
        return output.err or output.out

    return run


def assert_holds(path, dataset):
    table = GraphTable.open(path)
    assert_same(*(list(DataLoader(source, 4096)) for source in (table, dataset)))


def write_tu(root, files):
    (root / "T" / "raw").mkdir(parents=True)
    for part, text in files.items():
        (root / "T" / "raw" / f"T_{part}.txt").write_text(text)
    return root / "T"


@pytest.mark.parametrize("attributes", [False, True])
@pytest.mark.parametrize(
    "extra", [{}, {"graph_attributes": "0.5\n2\n", "edge_attributes": "1\n2\n3\n4\n5\n"}]
)
def test_a_tu_folder_is_read_as_pyg_reads_it(run, tmp_path, attributes, extra):
    assert "Wrote 2 graphs" in run(
        "convert", write_tu(tmp_path, TU | extra), "out", *["--attributes"] * attributes
    )
    assert_holds(
        "out", TUDataset(tmp_path, "T", use_node_attr=attributes, use_edge_attr=attributes)
    )


@pytest.mark.filterwarnings("ignore:.*read as graphs without nodes")
@pytest.mark.parametrize("without", [(), ("node_labels", "node_attributes")])
@pytest.mark.parametrize(
    ("first", "second", "nodes"), [(2, 3, [0, 3, 2]), (1, 4, [3, 0, 0, 2]), (1, 3, [3, 0, 2, 0])]
)
def test_tu_numbers_that_skip_are_graphs_without_nodes(
    run, tmp_path, first, second, nodes, without
):
    files = {part: text for part, text in TU.items() if part not in without}
    files["graph_indicator"] = f"{first}\n" * 3 + f"{second}\n" * 2
    files["graph_labels"] = "".join(f"{label}\n" for label in range(len(nodes)))
    folder = write_tu(tmp_path, files)
    assert ("graphs without nodes" in run("convert", folder, "out")) == (nodes[-1] == 0)
    table, theirs = GraphTable.open("out"), TUDataset(tmp_path, "T")
    assert [(data.y.item(), data.num_nodes) for data in table] == list(enumerate(nodes))
    assert len(theirs) == second  # It drops the empty graphs at the end.
    assert_same(*(list(DataLoader(source, 9)) for source in (table[:second], theirs)))
    plans = [read_source(data, []).sizes.tolist() for data in (str(folder), "out")]
    assert plans[0] == plans[1]


def test_an_empty_list_of_edges_is_warned_of(run, tmp_path):
    folder = write_tu(tmp_path, TU | {"A": "", "edge_labels": ""})
    assert "T_A.txt: the file is empty, so no graph has an edge" in run("convert", folder, "out")
    assert [(d.num_nodes, d.num_edges) for d in GraphTable.open("out")] == [(3, 0), (2, 0)]


def test_flags_that_change_nothing_are_warned_of(run, tmp_path):
    folder = write_tu(tmp_path, {part: TU[part] for part in ("A", "graph_indicator")})
    assert "it has no node or edge attributes" in run("convert", folder, "out", "--attributes")
    assert "--exclude names 'y', but" in run("convert", folder, "out", "--exclude", "y")
    assert "--exclude names 'y', but" in run("plan", folder, "--exclude", "y")
    GraphTable.write("out", [{"x": np.ones((2, 1))}])
    assert "--edge-bytes changes nothing" in run("plan", "out", "--edge-bytes", 4)


@pytest.mark.parametrize("source", ["a.npz", "T", "some:graphs"])
def test_plan_reads_what_convert_reads(run, tmp_path, monkeypatch, source):
    np.savez("a.npz", **NPZ, x=np.ones((5, 3)), y=np.ones(2))
    write_tu(tmp_path, TU)
    graphs = [graph(n % 7 + 1, y=n) for n in range(200)]
    monkeypatch.setitem(sys.modules, "some", SimpleNamespace(graphs=lambda: iter(graphs)))
    for flags in ([], ["--exclude", "y"]):
        assert "Wrote" in run("convert", source, "out", *flags)
        direct, stored = (
            json.loads(run("plan", "--json", *a)) for a in ([source, *flags], ["out"])
        )
        assert direct | {"data": "", "python": ""} == stored | {"data": "", "python": ""}
        assert ("exclude_keys=['y']" in direct["python"]) == bool(flags)


@pytest.mark.parametrize("name", ["MUTAG", "AIDS"])
def test_real_tu_folders(run, tu_folder, name):
    root = tu_folder(name)
    run("convert", root / name, "out", "--attributes")
    assert_holds("out", TUDataset(root, name, use_node_attr=True, use_edge_attr=True))


@pytest.mark.parametrize(
    ("line", "text"), [("a, 1", "is not a list of numbers"), ("0,5;1", "decimal commas")]
)
def test_a_bad_attribute_is_named(run, tmp_path, line, text):
    folder = write_tu(tmp_path, TU | {"node_attributes": f"1, 1\n{line}\n" + "1, 1\n" * 3})
    error = run("convert", folder, "out", "--attributes")
    assert "T_node_attributes.txt:2: " in error
    assert text in error


def test_molhiv_from_its_npz(run, real_data):
    run("convert", real_data / "molhiv.npz", "out")
    ours, theirs = (
        next(iter(DataLoader(d, 50_000)))
        for d in (GraphTable.open("out"), Molhiv(real_data / "molhiv.npz"))
    )
    for key, value in theirs:
        assert torch.equal(ours[key].to(value.dtype).view_as(value), value)


NPZ = {"num_nodes": [2, 3], "num_edges": [1, 4], "edge_index": np.ones((2, 5), np.uint8)}


def test_an_npz_file(run):
    np.savez("a.npz", **NPZ, smiles=["CC", "CCO"], node_w=np.arange(5.0), junk=np.ones(7))
    assert "Wrote 2" in run("convert", "a.npz", "out", "--exclude", "junk")
    expected = {"num_nodes": 3, "edge_index": np.ones((2, 4), np.int64), "smiles": "CCO"}
    assert_same(GraphTable.open("out").arrays(1), expected | {"node_w": np.arange(2.0, 5)})


@pytest.mark.parametrize(
    ("arrays", "text"),
    [
        ({"w": np.ones(5)}, "'w' has 5 rows, and there are 2 graphs, 5 nodes, 5 edges; put"),
        ({"edge_index": np.full((2, 5), 2)}, "'edge_index' holds 2 in graph 0, which has 2 nodes"),
        ({"x": np.ones(4)}, "'x' has 4 rows"),
        ({"num_edges": [6, -1]}, "'num_edges' must hold a count"),
        ({"y": np.array([{}, {}])}, "not a whole .npz file of plain arrays"),
    ],
)
def test_an_npz_file_that_is_wrong(run, arrays, text):
    np.savez("a.npz", **NPZ | arrays)
    assert text in run("convert", "a.npz", "out")


def test_an_npz_file_whose_x_is_not_of_the_nodes_keeps_its_counts(run):
    np.savez("a.npz", **NPZ, x=np.ones((2, 7)))
    run("convert", "a.npz", "out")
    assert [data.num_nodes for data in GraphTable.open("out")] == [2, 3]


def test_python_names_tables_and_the_demo(run, tmp_path):
    run("convert", "isobatch.datasets:GeneratedMolecules", "a")
    assert_holds("a", GeneratedMolecules())
    run("convert", "demo", "b")
    assert_holds("b", GeneratedMolecules(8192))
    plans = [json.loads(run("plan", data, "--json")) | {"data": ""} for data in ("b", "demo")]
    assert plans[0] == plans[1]
    run("convert", "b", "b", "--exclude", "y", "--exclude", "edge_attr")
    assert repr(GraphTable.open("b")) == "GraphTable(8192 graphs: x, edge_index)"
    assert "No module named 'absent'" in run("convert", "absent:graphs", "c")
    assert "no such file" in run("convert", "absent", "c")
    assert "not tuples or plain values" in run("convert", "sys:path", "c")
    assert "not a table" in run("convert", "demo", ".")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "b"]


@allow_sparse_batches
@pytest.mark.parametrize(
    "make", [lambda n: hetero(n, 9 - n), lambda n: graph(n, face=torch.zeros(3, 2 * n).long())]
)
def test_a_plan_covers_every_dimension(run, make):
    table = GraphTable.write("out", [make(n % 8 + 1) for n in range(50)])
    report = run("plan", "out", "--graphs-per-batch", 5, "--json")
    options = FixedSizeOptions.from_json(report)
    assert options == FixedSizeOptions.plan(list(table), 5)
    batch = next(iter(FixedSizeDataLoader(table[:1], fixed_size_options=options)))
    arrays = [value for store in batch.stores for value in store.values() if torch.is_tensor(value)]
    assert json.loads(report)["strategies"]["TightPack"]["bytes_per_batch"] == sum(
        a.nbytes for a in arrays
    )


def test_info(run):
    summary = json.loads(run("info", VERSION_1 / "plain", "--json"))
    assert (summary["num_graphs"], summary["class"]) == (3, "Clustered")
    assert summary["dimensions"][1] == {"name": "nodes", "kind": "nodes", "total": 6, "max": 3}
    assert summary["bytes"] == sum(f.stat().st_size for f in (VERSION_1 / "plain").glob("*.npy"))
    GraphTable.write("out", [{"\x1b[2J": np.ones((1, 3), "f4")}])
    assert "\\x1b[2J   float32 [*, 3]" in run("info", "out")
    assert "No such file" in run("info", "absent")
