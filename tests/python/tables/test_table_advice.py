"""Each remedy that the commands and tables name: provoke it, follow it, and check the result."""

import json
import re
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support import allow_sparse_batches, assert_same, graph, hetero, varied
from table_support import Clustered, edit_manifest, plain_graphs
from torch_geometric.data import Batch, Data

from isobatch import DataLoader, GraphTable, IsobatchWarning
from isobatch._cli.main import main


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.fixture
def told(capsys):
    """All that a command prints."""

    def run(command):
        main(command.split())
        return "".join(capsys.readouterr())

    return run


@pytest.fixture
def done(capsys):
    """What a command prints that has no complaint."""

    def run(command):
        status = main(command.split())
        output = capsys.readouterr()
        assert (status, output.err) == (0, "")
        return json.loads(output.out) if "--json" in command else output.out

    return run


def stored(key):
    table = GraphTable.open("out")
    return [np.asarray(table.arrays(i)[key]).tolist() for i in range(len(table))]


@pytest.mark.parametrize(
    ("before", "advice", "after", "nodes"),
    [
        ("3,4", "names both num_nodes and num_edges", "num_nodes,num_edges\n3,4", 3),
        ("nodes,edges,vertices\n3,4,3", "keep one", "edges,vertices\n4,3", 3),
        ("nodes,edges,frequency\n3,4,2", "name it 'count'", "nodes,edges,count\n3,4,2", 6),
        ("nodes,edges,frequency\n3,4,2", "rename or remove it", "nodes,edges,hertz\n3,4,2", 3),
        ("id,nodes,edges\na,3,4\nTotal,3,4", "remove the row", "id,nodes,edges\na,3,4", 3),
        ('nodes,edges,id\n3,4,"a\n5,6,b', "close or", 'nodes,edges,id\n3,4,"a"\n5,6,b', 8),
        ('nodes,edges,id\n3,4,"a\n5,6,b', "or remove it", "nodes,edges,id\n3,4,a\n5,6,b", 8),
        ("nodes,edges\n1.200,4", "write a plain whole number", "nodes,edges\n1200,4", 1200),
        ("PK\3\4\0\0" + "x" * 99, "unpack it, or export it as CSV", "nodes,edges\n3,4", 3),
    ],
)
def test_csv_files(told, done, before, advice, after, nodes):
    Path("a.csv").write_text(before)
    assert advice in told("plan a.csv")
    Path("a.csv").write_text(after)
    assert done("plan a.csv --json")["sizes"]["nodes"]["total"] == nodes


TU = {
    "T_A": "1, 2\n3, 4\n",
    "T_graph_indicator": "1\n1\n2\n2\n",
    "T_graph_labels": "0\n1\n",
    "T_node_attributes": "0.5;1\n2;3\n4;5\n6;7\n",
}


@pytest.mark.parametrize(
    ("fault", "advice"),
    [
        ({"T_node_attributes": "0,5;1\n2;3\n4;5\n6;7\n"}, "write points"),
        ({"T_graph_indicator": "1\n2\n1\n2\n", "T_A": "1, 3\n2, 4\n"}, "sort the nodes by graph"),
        ({"T_graph_indicator": "1\n1\n9000000\n9000000\n"}, "number the graphs 1, 2, 3"),
        ({"T_graph_labels": "0\n1\n1\n"}, "remove these rows"),
        ({"U_A": "1, 2\n"}, "give each a folder"),
    ],
)
def test_tu_folders(told, done, fault, advice):
    for folder, files in (("before", TU | fault), ("after", TU)):
        Path(folder).mkdir()
        for name, text in files.items():
            Path(folder, f"{name}.txt").write_text(text)
    assert advice in told("convert before out --attributes")
    done("convert after out --attributes")
    assert (stored("x"), stored("y")) == ([[[0.5, 1], [2, 3]], [[4, 5], [6, 7]]], [[0], [1]])


NPZ = {"num_nodes": [2, 3], "num_edges": [1, 4], "edge_index": np.ones((2, 5), int)}
FIVE, BY_NODE, BY_EDGE = np.arange(5), [[0, 1], [2, 3, 4]], [[0], [1, 2, 3, 4]]
ENDS = [[[1], [1]], [[1] * 4] * 2]


@pytest.mark.parametrize(
    ("before", "advice", "after", "key", "values"),
    [
        ({"w": FIVE}, "put 'node', 'edge' or", {"node_w": FIVE}, "node_w", BY_NODE),
        ({"w": FIVE}, "put 'node', 'edge' or", {"edge_w": FIVE}, "edge_w", BY_EDGE),
        ({"x": FIVE[:4]}, "mend it", {"x": FIVE}, "x", BY_NODE),
        ({"w": 7}, "repeat it for each graph", {"w": [7, 7]}, "w", [[7], [7]]),
        ({"node_t": list("abcde")}, "one entry for each graph", {"t": ["a", "b"]}, "t", ["a", "b"]),
        ({"num_nodes": None}, "no array 'num_nodes'", {}, "num_nodes", [2, 3]),
        ({"num_edges": [1]}, "a count for each of the 2 graphs", {}, "edge_index", ENDS),
        ({"num_edges": None, "num_nodes": [3, 3]}, "add the array", {}, "edge_index", ENDS),
        ({"edge_index": np.ones((5, 2), int)}, "the shape [2, edges]", {}, "edge_index", ENDS),
        ({"edge_index": [[1, 3, 3, 3, 3]] * 2}, "its own nodes from 0", {}, "edge_index", ENDS),
    ],
)
def test_npz_files(told, done, before, advice, after, key, values):
    np.savez("a.npz", **{k: v for k, v in (NPZ | before).items() if v is not None})
    assert advice in told("convert a.npz out")
    assert advice in told("plan a.npz")
    np.savez("a.npz", **NPZ | after)
    done("convert a.npz out")
    assert stored(key) == values
    assert done("plan a.npz --json")["sizes"]["edges"]["total"] == 5


@pytest.mark.parametrize(
    ("before", "advice", "after"),
    [
        ("a.npz", "or --exclude it", "a.npz --exclude junk --exclude one"),
        ("a.npz --exclude junk", "or --exclude it", "a.npz --exclude junk --exclude one"),
        ("some:uneven", "list 'junk' in --exclude", "some:uneven --exclude junk"),
        ("some:even --exclude junks", "Did you mean 'junk'?", "some:even --exclude junk"),
        ("absent", ".db file, MODULE:NAME", "some:even --exclude junk"),
    ],
)
def test_sources_of_both_commands(told, done, monkeypatch, before, advice, after):
    np.savez("a.npz", **NPZ, junk=np.ones(7), one=1)
    even = [graph(n, junk=n) for n in (2, 3)]
    monkeypatch.setitem(sys.modules, "some", SimpleNamespace(even=even, uneven=[even[0], graph(3)]))
    assert advice in told(f"convert {before} out")
    assert advice in told(f"plan {before}")
    done(f"convert {after} out")
    assert [(d.num_nodes, "junk" in d) for d in GraphTable.open("out")] == [(2, 0), (3, 0)]
    assert done(f"plan {after} --json")["sizes"]["nodes"]["total"] == 5


@pytest.mark.parametrize(
    ("before", "advice", "after", "result"),
    [
        ("convert a.csv out", "Give a table, a TU folder", "convert a.npz out", "Wrote 2 graphs"),
        ("convert a.npz out --attributes", "omit it", "convert a.npz out", "Wrote 2 graphs"),
        ("plan a.csv --exclude x", "omit it", "plan a.csv", "a.csv: 1 graphs"),
        ("plan absent", "also takes a CSV file", "plan a.csv", "a.csv: 1 graphs"),
        ("convert a.npz .", "choose another path", "convert a.npz out", "Wrote 2 graphs"),
    ],
)
def test_arguments(told, done, before, advice, after, result):
    np.savez("a.npz", **NPZ)
    Path("a.csv").write_text("nodes,edges\n3,4\n")
    assert advice in told(before)
    assert result in done(after)


def test_the_formats_of_a_plot(told, done):
    Path("a.csv").write_text("nodes,edges\n3,4\n")
    suffixes = re.findall(r" (\.\w+)", told("plan a.csv --plot a"))
    for suffix, mark in zip(suffixes, (b"PNG", b"<svg", b"%PDF"), strict=True):
        done(f"plan a.csv --plot a{suffix}")
        assert mark in Path(f"a{suffix}").read_bytes()[:500]


def test_the_bytes_of_a_plan(told, done):
    Path("a.csv").write_text("nodes,edges,count\n3,4,99\n")
    assert "add features with --node-bytes and --edge-bytes" in done("plan a.csv")
    assert "add features" not in done("plan a.csv --node-bytes 0 --edge-bytes 0")
    GraphTable.write("out", [graph(3, 4, edge_attr=torch.ones(4, 3))] * 99)
    given = done("plan a.csv --json --node-bytes 8 --edge-bytes 12")
    assert given["strategies"] == done("plan out --json")["strategies"]
    least = re.search(r"--max-bytes is 9, .* takes (\d+) bytes", told("plan out --max-bytes 9"))[1]
    packed = done(f"plan out --json --max-bytes {least}")["strategies"]["TightPack"]
    assert packed["bytes_per_batch"] == int(least)


@pytest.mark.parametrize(
    ("nodes", "flags", "advice"),
    [
        (400, "", "graph 5, with 400 nodes and 401 edges; leave the largest graphs out"),
        (4, "--multiple-of 256", "--multiple-of 256 rounds the budget up; lower it"),
    ],
)
def test_too_many_graphs_in_a_batch(done, nodes, flags, advice):
    graphs = [graph(4)] * 400
    GraphTable.write("out", [*graphs[:5], graph(nodes), *graphs[5:]])
    assert advice in done(f"plan out --graphs-per-batch 8 {flags}")
    GraphTable.write("out", graphs)
    report = done("plan out --graphs-per-batch 8 --multiple-of 2 --json")
    assert (report["strategies"]["TightPack"]["graphs_per_batch"], report["warnings"]) == (8, [])


def test_what_is_in_the_way_of_a_table():
    graphs, staging = varied(2), Path("out", ".isobatch-incomplete")
    Path("out").write_text("mine")
    with pytest.raises(FileExistsError, match="not a table, so it is left alone; remove it"):
        GraphTable.write("out", graphs)
    Path("out").unlink()
    GraphTable.write("out", graphs[:1])
    staging.symlink_to("elsewhere")
    with pytest.raises(FileExistsError, match="a link is in the way; remove it") as error:
        GraphTable.write("out", graphs)
    Path(error.value.filename).unlink()
    assert_same(list(GraphTable.write("out", graphs)), graphs)
    edit_manifest(Path("out"), ["version"], 2)
    with pytest.raises(FileExistsError, match=r"version 2.*choose another path"):
        GraphTable.write("out", graphs)
    assert_same(list(GraphTable.write("other", graphs)), graphs)


class Marked(torch.Tensor):
    pass


@pytest.mark.parametrize(
    "value",
    [torch.eye(2).to_sparse(), torch.eye(2).as_subclass(Marked), object(), {"a": object()}],
    ids=["sparse", "subclass", "object", "nested"],
)
def test_values_that_a_table_cannot_store(value):
    data = hetero(2, 2)
    data["u"].w = value
    with pytest.raises((TypeError, ValueError), match="Make it a plain dense tensor, or") as error:
        GraphTable.write("out", iter([data]))
    key = re.search(r"list '(.*)' in exclude_keys", str(error.value))[1]
    assert_same(GraphTable.write("out", [data], exclude_keys=[key])[0]["u"].x, data["u"].x)
    data["u"].w = torch.eye(2)
    assert_same(GraphTable.write("out", [data])[0], data)


def test_the_key_ptr():
    with pytest.warns(IsobatchWarning, match="left out. Rename it"):
        GraphTable.write("out", [{("u", "num_nodes"): 1, ("u", "ptr"): np.ones(1)}])
    GraphTable.write("out", [{("u", "num_nodes"): 1, ("u", "start"): np.ones(1)}])
    assert stored(("u", "start")) == [[1]]


def test_items_that_are_no_graphs():
    with pytest.raises(TypeError, match=r"GraphTable\.from_dataset, \.write or \.open"):
        GraphTable()
    with pytest.raises(TypeError, match="holds Data or HeteroData objects or dicts of arrays"):
        GraphTable.from_dataset([(np.ones((2, 1)), 1)])
    assert GraphTable.from_dataset([{"x": np.ones((2, 1)), "y": 1}])[0].y == 1


@allow_sparse_batches
def test_a_class_with_rules_of_its_own():
    def clusters(table):
        return next(iter(DataLoader(table, 3))).cluster

    graphs = plain_graphs()
    expected = Batch.from_data_list(graphs).cluster
    GraphTable.write("out", graphs)
    with pytest.raises(TypeError, match=r"Clustered.*Pass that class to GraphTable\.open"):
        GraphTable.open("out")[0]
    with pytest.warns(IsobatchWarning, match="written from Clustered.*Pass that class"):
        GraphTable.open("out", data_class=Data)
    assert_same(clusters(GraphTable.open("out", data_class=Clustered)), expected)
    GraphTable.write("out", [Data(x=data.x, cluster=data.cluster) for data in graphs])
    with pytest.warns(IsobatchWarning, match="write the table from graphs of the class Clustered"):
        table = GraphTable.open("out", data_class=Clustered)
    GraphTable.write("out", (Clustered(**data.to_dict()) for data in table))
    assert_same(clusters(GraphTable.open("out", data_class=Clustered)), expected)
