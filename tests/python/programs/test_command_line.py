import json
import os
import subprocess
import sys
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest
from matplotlib import rc_context
from matplotlib.image import imread
from torch_geometric.datasets import TUDataset

import isobatch
from isobatch import FixedSizeOptions
from isobatch._cli import doctor
from isobatch._cli.main import main
from isobatch.datasets import GeneratedMolecules

CLEAN = "num_nodes,num_edges\n3,4\n3,4\n1200,0\n"


@pytest.fixture
def plan(capsys):
    def run(*arguments):
        status = main(["plan", *map(str, arguments), "--json"])
        output = capsys.readouterr()
        return json.loads(output.out) if status == 0 else output.err

    return run


@pytest.fixture
def plan_csv(plan, tmp_path):
    def run(content, *arguments):
        path = tmp_path / "sizes.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return plan(path, *arguments)

    return run


SAVED_AS = {
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "utf-16 tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "windows title": "Größen: nodes and edges;\n\n".encode("cp1252")
    + CLEAN.replace(",", ";").encode(),
    "spaces": "  nodes  edges\n 3  4\n 3  4\n1200 0",
    "case and order": 'Name,Num Edges,NUM-NODES\n"a,\nb",4,3\n\n,,\nc, 4 ,3.0\nd,0,1.2e3\n',
    "counts": "# sizes\nnum_nodes;num_edges;Count\n3;4;2\n9;9;0\n# more\n1 200;0,0;1\n",
    "title like a header": "Sizes, nodes, edges\n\n" + CLEAN,
    "columns like sizes": "id,nodes,num_nodes,num_edges,pool\n"
    "#1,9,3,4,sum\n# 2,9,9,9,a\n#3,9,3,4,a\n#4,9,1200,0,a\n",
    "joined": "num_nodes,num_edges\n3,4\nnum_nodes,num_edges\n3,4\n1200,0\n",
}


@pytest.mark.parametrize("content", SAVED_AS.values(), ids=SAVED_AS)
def test_a_csv_as_people_save_it(plan_csv, content):
    clean, saved = plan_csv(CLEAN), plan_csv(content)
    assert (
        clean["num_graphs"],
        clean["sizes"]["nodes"]["total"],
        clean["outliers"][0]["line"],
    ) == (3, 1206, 4)
    assert {**saved, "outliers": None} == {**clean, "outliers": None}


@pytest.mark.parametrize(
    ("row", "text"),
    [
        ("-3,4,1", "num_nodes is '-3', but it must be at least 0"),
        ("3,4.5,1", "num_edges is '4.5', which is not a whole number"),
        ("3,,1", "num_edges is missing"),
        ("3,4", "count is missing"),
        ("3,nan,1", "num_edges is 'nan', which is not a number"),
        ("1.000,4,1", "num_nodes is '1.000', which may be a fraction"),
        ("1e300,4,1", "num_nodes is '1e300', but the limit is"),
        ("0,4,1", "a graph of 0 nodes cannot have 4 edges"),
        ("2,100000000,1", "a graph of 2 nodes cannot have 100,000,000 edges"),
        ("999999999,4,1", "num_nodes is '999999999', but the limit is"),
        ("#N/A,4,1", "num_nodes is '#N/A'"),
        ("1,200,4,1", "the row has 4 values"),
        ("3,4,90000000", "that makes 90,000,001 graphs"),
    ],
)
def test_a_bad_row_is_named_by_file_and_line(plan_csv, row, text):
    assert f"sizes.csv:5: {text}" in plan_csv(f"Title\nnodes,edges,count\n1,1,1\n\n{row}\n")


@pytest.mark.parametrize(
    ("content", "text"),
    [
        ("", ":1: the file is empty"),
        ("3,4\n", ":1: no header names"),
        ("nodes,edges\n", ":1: there are no graphs"),
        ("nodes,edges,vertices\n", ":1: two columns mean num_nodes"),
        ("id,nodes,edges\na,1,1\nTotal,1,1\n", ":3: this looks like a summary"),
        ('nodes,edges,name\n1,1,"a\n2,2,b\n', ":2: a quote opens here"),
        ("id,nodes,edges,label\n2,22,1\n", ":2: the row has 3 values"),
        ("nodes,edges,frequency\n1,1,9\n", ":1: if the column 'frequency' counts graphs"),
        (b"PK\3\4\0\0" + b"x" * 99, ": this is not a text file"),
    ],
)
def test_a_bad_file(plan_csv, content, text):
    assert f"sizes.csv{text}" in plan_csv(content)


TU = {
    "A": "1, 2\n2, 1\n2, 1\n3, 3\n4, 5\n",
    "graph_indicator": "1\n1\n1\n2\n2\n",
    "graph_labels": "1\n-1\n",
    "node_labels": "0\n2\n1\n0\n0\n",
}


@pytest.fixture
def write_tu(tmp_path):
    def write(change=lambda text: text, **replaced):
        (tmp_path / "T" / "raw").mkdir(parents=True, exist_ok=True)
        for part, text in {**TU, **replaced}.items():
            (tmp_path / "T" / "raw" / f"T_{part}.txt").write_bytes(change(text).encode())
        return tmp_path / "T"

    return write


def assert_describes(report, dataset):
    options = FixedSizeOptions.from_json(json.dumps(report))
    assert options == FixedSizeOptions.plan(dataset, 64)
    names = {"isobatch": isobatch, "dataset": dataset}
    exec(report["python"], names)
    batch = next(iter(names["loader"]))
    assert (
        sum(value.nbytes for _, value in batch)
        == report["strategies"]["TightPack"]["bytes_per_batch"]
    )
    assert report["sizes"]["edges"]["total"] == sum(graph.num_edges for graph in dataset)


def test_a_tu_folder_is_measured_as_pyg_loads_it(plan, write_tu):
    folder = write_tu()
    report = plan(folder)
    assert_describes(report, TUDataset(folder.parent, "T"))
    messy = write_tu(lambda text: "\ufeff\n" + text.replace(", ", "\t").replace("\n", "\r\n\r\n"))
    assert plan(messy / "raw") == report


@pytest.mark.parametrize("name", ["MUTAG", "PROTEINS", "AIDS"])
def test_public_tu_folders(plan, tu_folder, name):
    root = tu_folder(name)
    assert_describes(plan(root / name), TUDataset(root, name))


@pytest.mark.parametrize(
    ("files", "text"),
    [
        ({"A": "1, 2\n\n1, 6\n"}, "T_A.txt:3: node 6 does not exist"),
        (
            {"A": "1, 4\n"},
            "T_A.txt:1: by T_graph_indicator.txt, this edge joins the graphs 1 and 2",
        ),
        ({"A": "1, 2\n0, 1\n"}, "T_A.txt:2: a node number is '0'"),
        ({"A": "1, 2\n1\n"}, "T_A.txt:2: the line has 1 value"),
        ({"A": "1, 2.5\n"}, "T_A.txt:1: a node number is '2.5'"),
        (
            {"graph_indicator": "2\n2\n2\n1\n1\n"},
            "T_graph_indicator.txt:4: graph 1 follows graph 2",
        ),
        (
            {"graph_indicator": "1\n1\n1\n3\n3\n"},
            "T_graph_labels.txt:3: the file has 2 rows, but T_graph_indicator.txt has 3",
        ),
        (
            {"graph_indicator": "1\n1\n1\n" + "2000000000\n" * 2},
            "T_graph_indicator.txt:4: graph 2000000000 would leave over 100,000 graphs without",
        ),
        (
            {"graph_indicator": "1\n1\n1\n" + f"{10**30}\n" * 2},
            "T_graph_indicator.txt:4: the graph number is '1000",
        ),
        ({"graph_indicator": ""}, "T_graph_indicator.txt:1: the file is empty"),
        (
            {"graph_labels": "1\n" * 5},
            "T_graph_labels.txt:3: the file has 5 rows, but T_graph_indicator.txt has 2",
        ),
        ({"node_labels": "0\n"}, "T_node_labels.txt:2: the file has 1 rows"),
        (
            {"edge_attributes": "0.5\n"},
            "T_edge_attributes.txt:2: the file has 1 rows, but T_A.txt has 5",
        ),
    ],
)
def test_tu_files_that_disagree(plan, write_tu, files, text):
    assert text in plan(write_tu(**files))


def test_the_demo_data(plan):
    report = plan("demo")
    assert_describes(report, GeneratedMolecules(8192))
    fills = [result["fill"]["nodes"] for result in report["strategies"].values()]
    assert fills[0] < 0.5 < fills[1] < 0.99 < fills[2]
    limited = plan("demo", "--max-bytes", 50_000, "--multiple-of", 8, "--node-bytes", 0)[
        "strategies"
    ]["TightPack"]
    assert (limited["bytes_per_batch"] <= 50_000, limited["num_edges"] % 8) == (True, 0)


@pytest.mark.parametrize("content", [CLEAN, "nodes,edges\n1,0\n", "nodes,edges\n0,0\n"])
def test_the_plot(plan_csv, tmp_path, content):
    assert "options" in plan_csv(content, "--plot", tmp_path / "fill.png")
    assert imread(tmp_path / "fill.png").std() > 0.05
    assert "must end in a format" in plan_csv(content, "--plot", tmp_path / "fill")
    assert "No such file" in plan_csv(content, "--plot", tmp_path / "none" / "fill.svg")


NAMES = {
    "\x1b[2J\x01\n": r"\x1b[2J\x01\n",
    "\x9b\uffff": r"\x9b\uffff",
    os.fsdecode(b"\xff"): r"\udcff",
    r"$\nothing^$ <é&--->": r"$\nothing^$ <é&--->",
}


@pytest.mark.parametrize(("name", "shown"), NAMES.items(), ids=range(len(NAMES)))
def test_a_name_stays_text_in_a_plot(tmp_path, name, shown):
    (tmp_path / name).write_text(CLEAN)
    for fonts in ("path", "none"):
        with rc_context({"svg.fonttype": fonts, "text.usetex": True}):
            assert main(["plan", str(tmp_path / name), "--plot", str(tmp_path / "a.svg")]) == 0
        texts = list(ElementTree.parse(tmp_path / "a.svg").getroot().itertext())
    assert {f"{shown}: 3 graphs", "Slots of a batch that hold real data"} <= set(texts)


@pytest.mark.parametrize(("name", "shown"), NAMES.items(), ids=range(len(NAMES)))
def test_a_name_stays_text_on_a_terminal(tmp_path, monkeypatch, capsys, name, shown):
    def assert_shown():
        output = "".join(capsys.readouterr())
        assert shown in output
        assert output.replace("\n", "").isprintable()

    monkeypatch.chdir(tmp_path)
    for command in ("plan", "info"):
        assert main([command, name]) == 1
        assert_shown()
    with pytest.raises(SystemExit):
        main(["doctor", name])
    assert_shown()
    print(isobatch.GraphTable.write(name, [{"num_nodes": 1, name: 1.0}]))
    assert_shown()
    [values] = (path for path in (tmp_path / name).glob("*.npy") if "offsets" not in path.name)
    values.write_bytes(values.read_bytes()[:-1] + b"!")
    for command, status in (("plan", 0), ("info", 0), ("verify", 1)):
        assert main([command, name]) == status
        assert_shown()


def test_the_graph_that_forces_larger_batches_is_named(plan_csv, tmp_path, capsys):
    sizes = "nodes,edges,count\n10,20,300\n400,900,1\n10,20,300\n"
    report = plan_csv(sizes, "--graphs-per-batch", 8)
    [warning] = report["warnings"]
    given = report["strategies"]["TightPack"]["graphs_per_batch"]
    assert f"holds {given:.1f} graphs, and not 8" in warning
    assert "the graph on line 3, with 400 nodes and 900 edges" in warning
    main(["plan", str(tmp_path / "sizes.csv"), "--graphs-per-batch", "8"])
    assert warning in capsys.readouterr().out
    assert plan_csv(sizes, "--graphs-per-batch", 40)["warnings"] == []


def test_flags_of_plan_are_followed_or_warned_of(plan_csv):
    report = plan_csv("nodes,edges,count\n3,4,90\n", "--graphs-per-batch", 9, "--multiple-of", 4)
    padded = report["strategies"]["PadToMax"]
    keys = ("num_nodes", "num_edges", "num_graphs", "batches")
    assert [padded[key] for key in keys] == [28, 40, 12, 10]
    assert plan_csv(CLEAN)["warnings"] == ["A batch cannot hold 64 graphs: the data has 3."]
    assert "PadToMax takes more" in plan_csv(CLEAN, "--max-bytes", 20_000)["warnings"][-1]


def test_the_command_runs_without_torch_and_fails_without_a_traceback(tmp_path):
    def run(*arguments):
        command = [sys.executable, "-X", "importtime", "-m", "isobatch", "plan", *arguments]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    (tmp_path / "sizes.csv").write_text(CLEAN)
    result = run(tmp_path / "sizes.csv")
    assert all(word in result.stdout for word in ("median", "line 4", "TightPack", "num_nodes=12"))
    assert ("numpy" in result.stderr, "torch" in result.stderr) == (True, False)
    for arguments in ([tmp_path], [tmp_path / "none"], ["demo", "--graphs-per-batch", "0"]):
        result = run(*arguments)
        assert (result.returncode > 0, "Traceback" in result.stderr, result.stdout) == (
            True,
            False,
            "",
        )


def test_doctor(capsys):
    assert main(["doctor"]) == 0
    output = capsys.readouterr().out
    assert all(
        word in output for word in (isobatch.__version__, "Threads", "baseline", "Device cuda")
    )


@pytest.mark.parametrize(
    ("gpu", "build", "visible", "reason"),
    [
        (False, "13", "0", "no NVIDIA GPU"),
        (True, None, "0", "CPU-only build"),
        (True, "13", "", "hides every GPU"),
        (True, "13", "0", "no driver"),
    ],
)
def test_doctor_says_why_cuda_is_unavailable(monkeypatch, gpu, build, visible, reason):
    monkeypatch.setattr(doctor, "has_nvidia_gpu", lambda: gpu)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    torch = SimpleNamespace(
        cuda=SimpleNamespace(is_available=lambda: False), version=SimpleNamespace(cuda=build)
    )
    assert reason in doctor.cuda_status(torch)
