"""The demo, the benchmarks and the code in the docs all run."""

import re
import subprocess
import sys
from types import ModuleType

import figures
import gpu
import numpy as np
import operators
import pytest
import torch
import transforming
from conftest import ROOT
from op_support import needs_triton
from workloads import molecules

from isobatch._ops import registry

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*.md")])


def run(program, *arguments):
    command = [sys.executable, ROOT / program, *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_the_demo_learns_on_batches_of_one_shape():
    output = run("examples/demo.py", "--epochs", "2").stdout
    assert " 1 shape: " in output
    assert "The model is static" in output
    before, *_, after = map(float, re.findall(r"accuracy ([\d.]+)%", output))
    assert before < 70 < 85 < after


def test_the_demo_reads_a_tu_folder(real_data):
    assert "MUTAG(188)" in run("examples/demo.py", "--data", real_data / "tu/MUTAG").stdout


def test_the_demo_refuses_another_folder(tmp_path):
    result = run("examples/demo.py", "--data", tmp_path)
    assert result.returncode == 1
    assert "is not a TU folder" in result.stderr


def test_the_benchmarks_run():
    result = run("benchmarks/run.py", "--graphs", "300", "--rounds", "1", "--matching", "Graph")
    assert result.returncode == 0, result.stderr
    assert "| `GraphTable` | 32 |" in result.stdout
    assert "| Edges = nodes², 32 a batch |" in result.stdout
    assert "| GraphSAGE |" in result.stdout
    assert "| One copper crystal |" in result.stdout
    assert "| `ArrayLoader`: second epoch |" in result.stdout or sys.platform != "linux"
    assert "'calibration' is left out: it needs --native and --data" in result.stdout


@pytest.mark.parametrize("name", ["neighbours", "Sort, 3", "kNN, 3-D,", "sum, 3", "Conv, 3"])
def test_the_operator_benchmarks_run(name, capsys):
    operators.run(molecules(None, 300), None, 1, name)
    assert " ms" in capsys.readouterr().out


@pytest.mark.filterwarnings("ignore::isobatch.IsobatchWarning")
def test_the_transform_benchmarks_run(capsys):
    transforming.run(molecules(None, 64), None, 1, "Cartesian")
    assert "| `Cartesian` | 64 molecules |" in capsys.readouterr().out


@needs_triton
@pytest.mark.skipif(torch.cuda.is_available(), reason="`make bench-gpu` runs it in full")
@pytest.mark.filterwarnings("ignore::isobatch.IsobatchWarning")
def test_the_gpu_benchmarks_run_on_the_cpu(capsys, monkeypatch):
    with pytest.raises(SystemExit):
        gpu.main([])
    assert "PyTorch sees no GPU" in capsys.readouterr().err
    tiny = ["--device=cpu", "--rounds=1", "--calls=1", "--workers=0", "--backend=eager"]
    gpu.main([*tiny, "--graphs=8", "--only=epochs"])
    monkeypatch.setattr(registry, "runs_natively", lambda _: False)
    gpu.main([*tiny, "--graphs=1", "--only=kernels"])
    output = capsys.readouterr().out
    for row in ("GIN | 32", "GAT, 4 heads | 128", "SchNet | 32", "Sort", "Farthest points"):
        assert re.search(rf"\| {row} \|.* ms", output), row


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_docs_run_and_link_to_files_that_exist(page, tmp_path, monkeypatch):
    if page.name == "frameworks.md" and np.lib.NumpyVersion(np.__version__) < "1.25.0":
        pytest.skip("DLPack takes no mask of this NumPy")
    monkeypatch.chdir(tmp_path)
    text, module = page.read_text(), ModuleType("a_page")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    for code in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(compile(code, str(page), "exec"), vars(module))
    for target in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / target).exists(), target


def test_the_pictures_are_drawn_from_the_page_of_figures():
    page = (ROOT / "docs" / "benchmarks.md").read_text()
    assert all(f"**{ratio}x**" in page for ratio in figures.ratios().values())
    assert len(figures.speed_chart().axes[0].patches) == len(figures.HEADLINES)
    assert len(figures.padded_batch().axes[0].patches) == 8 + 8 + 4
