"""Programs written for a release keep working, and what it stored keeps loading."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import ROOT
from released_cases import attributes, build_loader, describe, members
from released_names import broken_names, public_names, still_takes

import isobatch

pytestmark = pytest.mark.filterwarnings("ignore::isobatch.IsobatchWarning")
RELEASES = [path.parent for path in Path(__file__).parent.glob("*/names.json")]
STATES = {
    f"{release.name} {name}": (name, saved)
    for release in RELEASES
    for name, saved in json.loads((release / "states.json").read_text()).items()
}


@pytest.fixture(params=RELEASES, ids=lambda release: release.name)
def release(request, monkeypatch):
    monkeypatch.chdir(request.param)
    return request.param


def test_no_name_argument_or_default_has_gone_or_changed(release):
    assert broken_names(public_names(ROOT), json.loads(Path("names.json").read_text())) == []


def test_no_attribute_has_gone(release):
    now = attributes("table")
    for name, released in json.loads(Path("attributes.json").read_text()).items():
        assert set(released) <= set(now[name]), name


A, B = ["a", "POSITIONAL_OR_KEYWORD"], ["b", "POSITIONAL_OR_KEYWORD", "1"]
C, REST = ["c", "KEYWORD_ONLY", "2"], ["rest", "VAR_KEYWORD"]


@pytest.mark.parametrize(
    ("now", "is_compatible"),
    [
        ([A, B, C, REST], True),
        ([[*A, "0"], B, ["d", "POSITIONAL_OR_KEYWORD", "3"], C, REST], True),
        ([B, A, C, REST], False),
        ([A, C, REST], False),
        ([A, B, REST], False),
        ([A, B, C], False),
        ([A, B[:2], C, REST], False),
        ([A, [*B[:2], "5"], C, REST], False),
        ([A, ["b", "KEYWORD_ONLY", "1"], C, REST], False),
        ([A, B, C, ["d", "KEYWORD_ONLY"], REST], False),
    ],
)
def test_the_comparison_notices_a_changed_signature(now, is_compatible):
    assert still_takes(now, [A, B, C, REST]) == is_compatible


def assert_alike(found, expected, path):
    if isinstance(expected, dict):
        assert set(found) == set(expected), path
        for key in expected:
            assert_alike(found[key], expected[key], f"{path} / {key}")
    elif isinstance(expected, list):
        assert len(found) == len(expected), path
        for index, pair in enumerate(zip(found, expected, strict=True)):
            assert_alike(*pair, f"{path} / {index}")
    elif isinstance(expected, torch.Tensor):
        # Describing a model runs it, which moves its running statistics.
        is_computed = path.endswith("output") or ("/ static" in path and ".running_" in path)
        tolerance = 1e-4 if path.endswith("output") else 1e-6 * is_computed
        torch.testing.assert_close(found, expected, rtol=tolerance, atol=tolerance, msg=path)
    else:
        assert found == expected, path


@pytest.mark.parametrize(
    "load",
    [
        lambda: pickle.loads(Path("objects.pickle").read_bytes()),
        lambda: torch.load("objects.pt", weights_only=False),
    ],
    ids=["pickle", "torch.save"],
)
@pytest.mark.skipif(
    np.lib.NumpyVersion(np.__version__) < "1.26.1", reason="it cannot read the arrays of NumPy 2"
)
def test_stored_objects_load_whole_and_can_be_stored_again(release, load):
    expected = torch.load("descriptions.pt")
    assert_alike(describe(load()), expected, "")
    assert_alike(describe(pickle.loads(pickle.dumps(load()))), expected, "")


@pytest.mark.parametrize(("name", "saved"), STATES.values(), ids=STATES)
def test_a_state_goes_on_with_the_batches_that_would_have_followed(name, saved):
    loader = build_loader(name, 2)
    loader.load_state_dict(saved["state"])
    assert [*map(members, loader)] == saved["rest"]
    loader.set_epoch(2)
    found, expected = [*map(members, loader)], saved["next epoch"]
    identity = saved["state"]["loader"]
    if saved["state"]["version"] > 1 or "Pack" not in identity.get("fixed_size_strategy", ""):
        assert found == expected
    elif identity["world size"] == 1 and not identity["drop_last"]:
        # Later epochs are brought to one length, so they keep their graphs and not their batches.
        graphs = [sorted(y for batch in epoch for y in batch["y"]) for epoch in (found, expected)]
        assert graphs[0] == graphs[1]


def test_options_keep_the_paths_that_an_allow_list_compares(tmp_path):
    stored = {
        "isobatch._options": isobatch.FixedSizeOptions(5),
        "isobatch._field": isobatch.Field(level="edge"),
        "isobatch._strategies": isobatch.OverSizeStrategy.Skip,
    }
    assert [type(value).__module__ for value in stored.values()] == list(stored)
    torch.save(stored, tmp_path / "stored.pt")
    with torch.serialization.safe_globals([type(value) for value in stored.values()]):
        assert torch.load(tmp_path / "stored.pt", weights_only=True) == stored
