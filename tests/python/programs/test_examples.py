"""Every example learns something, on generated data and on real data."""

import json
import re
import runpy
import sys

import pytest
import torch
from conftest import ROOT
from sampling_support import allow_trimming
from support import allow_sparse_batches, on_two_ranks

pytestmark = allow_trimming
EXAMPLES = ROOT / "examples"
QUICK = {
    "one_import": ("--epochs 4", "tu/MUTAG"),
    "sort_pooling": ("--epochs 8", "tu/MUTAG"),
    "median_aggregation": ("--epochs 100", "cora.npz"),
    "spline_meshes": ("--epochs 6", "meshes"),
    "point_clouds": ("--epochs 10", "meshes"),
    "pointnet2": ("--epochs 3", "meshes"),
    "neighbor_sampling": ("--epochs 2", "cora.npz"),
    "heterogeneous": ("--epochs 3", "cora.npz"),
    "link_prediction": ("--epochs 3", "cora.npz"),
    "compile_and_export": ("--epochs 4 --backend aot_eager", None),
    "simulated_ipu": ("--epochs 4", "tu/MUTAG"),
    "jax_training": ("--epochs 20", "tu/MUTAG"),
}


def accuracies(output):
    return [float(figure) for figure in re.findall(r"accuracy ([\d.]+)%", output)]


@pytest.fixture
def run(monkeypatch, capsys):
    def run_example(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
        return capsys.readouterr().out

    return run_example


@pytest.mark.parametrize("name", QUICK)
def test_an_example_learns(name, run):
    output = run(name, *QUICK[name][0].split())
    before, *between, after = accuracies(output)
    assert before < 65 < 72 < after
    if name == "median_aggregation":
        assert between[0] < after - 20
    if name == "compile_and_export":
        assert between == pytest.approx([after], abs=0.5)
    if name == "simulated_ipu":
        assert "cycles" in output
    if name == "jax_training":
        assert output.count("Tracing") == 1


@pytest.mark.skipif(
    not hasattr(torch._dynamo.config, "trace_autograd_ops"), reason="forces cannot be compiled"
)
def test_the_potential_learns_and_compiles_once(run):
    settings = {"error_on_recompile": True, "trace_autograd_ops": False}
    with torch._dynamo.config.patch(settings):
        output = run("interatomic_potential", "--epochs", 6, "--backend", "aot_eager")
    before, after = (
        list(map(float, re.findall(r"\d\.\d+", x))) for x in output.splitlines()[-3:-1]
    )
    assert all(new < old / 2 for new, old in zip(after, before, strict=True))
    assert "gives what it gives without either" in output


@pytest.mark.parametrize("name", [name for name in QUICK if QUICK[name][1]])
def test_an_example_reads_real_data(name, run, real_data):
    assert len(accuracies(run(name, "--epochs", 1, "--data", real_data / QUICK[name][1]))) >= 2


def test_an_interrupted_distributed_run_goes_on(tmp_path):
    def torchrun(*arguments):
        program = EXAMPLES / "distributed_resume.py"
        return accuracies(on_two_ranks(program, "--checkpoint=run.pt", *arguments, cwd=tmp_path))

    untrained, stopped = torchrun("--epochs=3", "--stop-after=30")
    resumed, trained = torchrun("--epochs=3")
    assert resumed == stopped
    assert untrained < 65 < 85 < trained


@allow_sparse_batches
@pytest.mark.filterwarnings("ignore:FigureCanvasAgg is non-interactive")
def test_the_notebook_runs_and_has_its_pictures(monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "agg")
    cells = json.loads((EXAMPLES / "padding_and_packing.ipynb").read_text())["cells"]
    names = {}
    for cell in cells:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), names)
    assert names["fills"]["TightPack"] > 0.98 > 0.5 > names["fills"]["PadToMax"]
    outputs = [output for cell in cells for output in cell.get("outputs", ())]
    assert sum("image/png" in output.get("data", ()) for output in outputs) == 3


def test_the_index_lists_every_example():
    programs = [path.name for path in EXAMPLES.glob("*.*py*") if path.is_file()]
    index = (EXAMPLES / "README.md").read_text()
    assert [name for name in programs if name not in index and "example_" not in name] == []
