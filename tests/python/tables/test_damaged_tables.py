"""A damaged table gives an error that names the file."""

import json
import os
import random
import re
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import allow_sparse_batches
from table_support import VERSION_1, Clustered, copy_of, edit_manifest, file_of, manifest_of

from isobatch import ArrayLoader, DataLoader, GraphTable, InvalidGraphError, InvalidTableError
from isobatch._cli.main import main
from isobatch._columns import encoded


@pytest.fixture
def folder(tmp_path):
    return copy_of("plain", tmp_path)


def assert_blames(file, text=""):
    with pytest.raises(InvalidTableError, match=f"^{re.escape(str(file))}: .*{text}"):
        GraphTable.open(file.parent)


def test_any_file_cut_short_grown_or_missing(folder):
    for file in folder.iterdir():
        whole = file.read_bytes()
        for damaged in (*(whole[:size] for size in (0, 3, 9, 100, -2)), whole + b"x"):
            file.write_bytes(damaged)
            assert_blames(file)
        if file.suffix == ".npy":
            file.unlink()
            assert_blames(file, "missing")
        file.write_bytes(whole)


@pytest.mark.parametrize(
    ("stem", "array", "text"),
    [
        ("x", np.zeros((6, 2)), r"'<f8' \[6, 2\].*'<f4' \[6, 2\]"),
        ("x", np.zeros((5, 2), "f4"), r"\[5, 2\].*\[6, 2\]"),
        ("x", np.zeros((6, 2), ">f4"), "'>f4'"),
        ("x", np.zeros((6, 2), "f4", order="F"), "Fortran"),
        ("x", np.zeros((6, 2), object), "'|O'"),
        ("x", np.zeros(6, "f4,f4"), "header is damaged"),
        ("nodes_offsets", np.array([0, 5, 3, 6]), "begins at row 5 but ends at row 3"),
        ("nodes_offsets", np.array([-1, 3, 5, 6]), "start at 0"),
        ("nodes_offsets", np.array([0, 3, 5, 2**62]), r"2\^48"),
    ],
)
def test_an_array_that_contradicts_the_rest(folder, stem, array, text):
    np.save(file_of(folder, stem), array)
    assert_blames(file_of(folder, stem), text)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_numpys_own_files_are_read(folder, version):
    with file_of(folder, "x").open("wb") as file:
        np.lib.format.write_array(file, np.full((6, 2), 7, "f4"), version)
    assert GraphTable.open(folder).arrays(2)["x"].tolist() == [[7, 7]]


@pytest.mark.parametrize(
    ("keys", "value", "text"),
    [
        (["version"], 2, "version 2, but this isobatch reads version 1; upgrade"),
        (["format"], "other", "not the manifest of a table"),
        (["num_graphs"], -1, "num_graphs must be an integer"),
        (["num_graphs"], 3.0, "num_graphs must be an integer"),
        (["fields", 0, "dimension"], 9, r"fields\[0\].dimension must be an integer from 0 to"),
        (["fields", 0, "dtype"], "object", "not a supported dtype"),
        (["fields", 0, "shape"], [6, 2], "must hold null once"),
        (["fields", 0, "shape"], [2**36, 0, None, 2], "too large"),
        (["fields", 1, "offset_by"], [1, 1, 1], "offset by 1 or 2"),
        (["files"], {}, "files.* is missing"),
        (["structure"], None, "'structure' must be a dict"),
        (["structure", "attributes"], [], "has no attribute"),
        (["structure", "attributes", 1, "name"], "x", "repeats"),
        (["structure", "attributes", 5, "within"], [["item", 3]], "astray"),
        (["structure", "attributes", 0, "torch"], {"class": "os.system", "dtype": ""}, "no known"),
        *(
            (["fields", 0, "values"], name, "own folder")
            for name in ("../x.npy", "/etc/passwd", "a/b.npy", "..", "a\\b", "x\0.npy", "")
        ),
    ],
)
def test_a_manifest_that_is_wrong(folder, keys, value, text):
    edit_manifest(folder, keys, value)
    assert_blames(folder / "manifest.json", text)


def test_a_count_that_no_file_vouches_for(tmp_path):
    GraphTable.write(tmp_path, [{"y": np.zeros((1, 0))}])
    np.save(file_of(tmp_path, "y"), np.zeros((2**40, 0)))
    edit_manifest(tmp_path, ["num_graphs"], 2**40)
    assert_blames(tmp_path / "manifest.json", "hold nothing for so many")


@pytest.mark.parametrize("text", [b"\xff\xfe", b"[" * 200_000, b"[]", b" " * (2**24 + 1)], ids=len)
def test_a_manifest_that_is_none(folder, text):
    (folder / "manifest.json").write_bytes(text)
    assert_blames(folder / "manifest.json")


def test_a_manifest_as_an_editor_saves_it(folder):
    text = json.dumps({**manifest_of(folder)}, indent=4, sort_keys=True).replace("\n", "\r\n")
    (folder / "manifest.json").write_bytes(text.encode("utf-8-sig"))
    assert main(["verify", str(folder)]) == 0


def test_links_pipes_and_folders_are_not_followed(folder, tmp_path):
    file = file_of(folder, "x")
    file.symlink_to(file.rename(tmp_path / "outside.npy"))
    assert_blames(file, "link")
    file.unlink()
    os.mkfifo(file)
    assert_blames(file, "not a regular file")


def test_what_is_no_table(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        GraphTable.open(tmp_path / "absent")
    odd = tmp_path / os.fsdecode(b"caf\xe9")
    odd.mkdir()
    for path in (odd, VERSION_1 / "plain" / "manifest.json"):
        with pytest.raises(InvalidTableError, match="this is not a table"):
            GraphTable.open(path)


@allow_sparse_batches
def test_damaged_values_are_caught_as_they_are_used(folder):
    np.save(file_of(folder, "edge_index"), np.full((2, 5), 2**40))
    np.save(file_of(folder, "note"), np.load(file_of(folder, "note"))[::-1].copy())
    table = GraphTable.open(folder)
    with pytest.raises(InvalidGraphError, match="graph 0: 'edge_index' holds 1099511627776"):
        next(iter(ArrayLoader(table)))
    with pytest.raises(InvalidTableError, match=file_of(folder, "note").name):
        table.arrays(0)


def test_verify_names_each_file_with_a_flipped_bit(folder, capsys):
    for file in folder.iterdir():
        whole = file.read_bytes()
        at = whole.index(b"Clustered") if file.suffix == ".json" else len(whole) - 1
        file.write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        assert main(["verify", str(folder)]) == 1
        assert re.findall(r"isobatch: (\S+):", capsys.readouterr().err) == [str(file)]
        file.write_bytes(whole)


WORDS = ["rows", "count", "object", "number", "stacked", "item", "key", "graphs", "uint16", "x"]
TAGS = ["str", "float", "tuple", "dict", "bytes", "array", "scalar"]
JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-1, 5)
    | st.sampled_from([*WORDS, "<i8", "|O", "AA==", 2**64, 0.5]),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(TAGS), inner, max_size=1)
    ),
    max_leaves=5,
)


def entries_of(value, keys=()):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield (*keys, key), value[key]
            yield from entries_of(value[key], (*keys, key))


@pytest.mark.filterwarnings("ignore::isobatch.IsobatchWarning")
@pytest.mark.parametrize("name", ["plain", "typed"])
def test_fuzzed_manifests(name, tmp_path):
    """An entry gets another's value, mostly one of its own type, which gets further."""
    folder = copy_of(name, tmp_path)
    original, outcomes = (folder / "manifest.json").read_bytes(), set()
    entries, dice = list(entries_of(manifest_of(folder))), random.Random(0)
    values = [value for _, value in entries] + [*WORDS, -1, 2**64, 0.5, {"tuple": [[]]}]

    def run(keys, value):
        (folder / "manifest.json").unlink()
        (folder / "manifest.json").write_bytes(original)
        edit_manifest(folder, keys, value)
        status = main(["info", str(folder)])
        outcomes.add(status)
        if status != 0:
            with pytest.raises(InvalidTableError, match=re.escape(f"{folder}/")):
                GraphTable.open(folder)
            return
        with suppress(ValueError):  # What is still well-formed may describe invalid graphs.
            table = GraphTable.open(folder)
            assert [len(table.arrays(i)) for i in range(len(table))]
            assert len(list(ArrayLoader(table))) == len(table)
        if keys[-1] not in ("custom_rules", "heterogeneous"):
            with suppress(ValueError):
                table = GraphTable.open(folder, data_class=Clustered if name == "plain" else None)
                assert len(list(DataLoader(table))) == len(table)

    for keys, old in dice.choices(entries, k=4 * settings.default.max_examples):
        alike = [value for value in values if type(value) is type(old)]
        run(keys, dice.choice(alike if dice.random() < 0.7 else values))
    assert outcomes == {0, 1}


@settings(max_examples=4 * settings.default.max_examples)
@given(JSON.map(lambda value: json.dumps(value).encode()) | st.binary())
def test_fuzzed_objects(text):
    try:
        value = encoded.EncodedObjects(encoded.text_column([text]), "file")[0]
    except InvalidTableError:
        return
    encoded.encode(value)  # Only what a table can hold comes out of one.
