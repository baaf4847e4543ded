import multiprocessing
import os
import shutil
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

# Triton reads this as it is imported, which PyG does by way of PyTorch's compiler.
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"

from op_support import FORMS, form

settings.register_profile(
    "seeded",
    derandomize="ISOBATCH_EXAMPLES" not in os.environ,
    max_examples=int(os.environ.get("ISOBATCH_EXAMPLES", 60)),
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
# Hypothesis also draws the literals of whichever modules are loaded, so a test's examples would
# depend on the tests that its worker ran before. There is no setting for this.
if hasattr(providers, "_local_constants"):
    providers._get_local_constants = lambda: providers._local_constants

ROOT = Path(__file__).parents[2]
PEERS = ("pyg_lib", "torch_cluster", "torch_scatter", "torch_sparse")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a GPU: run `make test-gpu` on one")
    if item.get_closest_marker("peers") and (missing := [x for x in PEERS if not find_spec(x)]):
        # Where these tests were asked for, a skip would hide that nothing was compared.
        stop = pytest.fail if item.config.option.markexpr == "peers" else pytest.skip
        stop(f"needs {', '.join(missing)}: run `make test-peers`")


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def _fresh_compiler():
    """What Dynamo has compiled decides how it compiles next, so it must not outlive a test."""
    yield
    if torch._dynamo.convert_frame.FRAME_COUNTER > 0:
        torch.compiler.reset()


@pytest.fixture(params=FORMS)
def each_form(request, monkeypatch):
    own = getattr(request.function, "_hypothesis_internal_use_settings", None)
    if own is not None and request.param == "triton":
        # An example takes the interpreter seconds, and a GPU a compilation.
        fewer = settings(own, max_examples=own.max_examples // 10)
        monkeypatch.setattr(request.function, "_hypothesis_internal_use_settings", fewer)
    with form(request.param):
        yield request.param


@pytest.fixture(scope="session")
def real_data():
    folder = Path(os.environ.get("ISOBATCH_DATA", ROOT.parent / "shared" / "data"))
    if not (folder / "molhiv.npz").exists():
        pytest.skip("no public datasets: set ISOBATCH_DATA to their folder")
    return folder


@pytest.fixture
def tu_folder(real_data, tmp_path):
    """PyG writes beside a dataset, so it gets a copy."""

    def copy(name):
        (tmp_path / name / "raw").mkdir(parents=True)
        for file in (real_data / "tu" / name / "raw").iterdir():
            shutil.copyfile(file, tmp_path / name / "raw" / file.name)
        return tmp_path

    return copy


@pytest.fixture
def forking():
    """For a dataset that no loader could send to a worker, as Python 3.14 does by default."""
    before = multiprocessing.get_start_method()
    multiprocessing.set_start_method("fork", force=True)
    yield
    multiprocessing.set_start_method(before, force=True)
