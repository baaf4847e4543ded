"""`isobatch convert` and `isobatch plan` on extended XYZ files and ASE databases."""

import gzip
import json
import re
import sqlite3
from contextlib import closing

import numpy as np
import pytest
import torch
from atoms_support import as_rows, plain_pairs

from isobatch import Field, FixedSizeDataLoader, FixedSizeOptions, FixedSizeStrategy, GraphTable
from isobatch._cli.main import main

ase = pytest.importorskip("ase")
pytestmark = pytest.mark.filterwarnings("default::isobatch.IsobatchWarning")
HEAD = 'Lattice="3 0 0 0 3 0 0 0 3" Properties=species:S:1:pos:R:3:forces:R:3'
FRAME = f"2\n{HEAD} energy=-1 name=salt\nNa 0 0 0 0 0 1\nCl 1.5 1.5 1.500000001 0 0 -1\n"


@pytest.fixture
def structures():
    from ase.build import bulk, fcc111
    from ase.calculators.emt import EMT

    found = [bulk("Cu").repeat((1, 1, n)) for n in (1, 3, 6)] + [fcc111("Al", (1, 2, 2), vacuum=4)]
    for number, atoms in enumerate(found):
        atoms.info, atoms.calc = {"config_type": f"kind {number}"}, EMT()
        atoms.arrays.pop("tags", None)
        atoms.rattle(0.05, seed=number)
        atoms.get_stress()
    return found


def convert(source, *flags):
    assert main(["convert", str(source), str(source.parent / "table"), *flags]) == 0
    return GraphTable.open(source.parent / "table")


@pytest.mark.parametrize("name", ["a.xyz", "a@b.extxyz", "a.xyz.gz", "a.db"])
def test_values_keep_their_precision(name, structures, tmp_path, monkeypatch, capsys):
    from ase.db import connect
    from ase.io import write

    monkeypatch.setattr("isobatch._cli.atoms_file._ROWS_AT_ONCE", 3)
    if name.endswith(".db"):
        for atoms in structures:
            connect(tmp_path / name).write(atoms, **atoms.info)
    else:
        write(tmp_path / name, structures)
    table = convert(tmp_path / name, "--cutoff", "3.5")
    assert len(table) == 4
    for number, atoms in enumerate(structures):
        graph = table.arrays(number)
        for key, expected in {
            "pos": atoms.positions,
            "cell": atoms.cell[:][None],
            "energy": [atoms.get_potential_energy()],
            "forces": atoms.get_forces(),
            "stress": atoms.get_stress(voigt=False)[None],
        }.items():
            torch.testing.assert_close(graph[key], np.array(expected), rtol=0, atol=1e-8)
        assert (graph["z"].tolist(), graph["pbc"].tolist()) == (
            atoms.numbers.tolist(),
            [atoms.pbc.tolist()],
        )
        assert graph["config_type"] == f"kind {number}"
        expected = plain_pairs(graph["pos"], graph["cell"][0], graph["pbc"][0], 3.5)
        assert as_rows(graph["edge_index"], graph["shifts"]) == expected

    capsys.readouterr()
    assert (
        main(["plan", str(tmp_path / name), "--cutoff=3.5", "--graphs-per-batch=2", "--json"]) == 0
    )
    report = capsys.readouterr().out
    options = FixedSizeOptions.from_json(report)
    assert options == FixedSizeOptions.plan(table, 2, padding_edge_length=7)
    assert "padding_edge_length=7.0" in json.loads(report)["python"]
    loader = FixedSizeDataLoader(
        table, None, False, options, FixedSizeStrategy.TightPack, padding_edge_length=7
    )
    assert sum(int(batch.graphs_mask.sum()) for batch in loader) == 4


@pytest.mark.parametrize(
    "text",
    [
        FRAME * 2,
        f"\ufeff{FRAME}\n \n{FRAME}\n",
        (FRAME * 2).replace("\n", "\r\n"),
        (FRAME * 2).rstrip(),
    ],
)
def test_a_file_as_people_save_it(text, tmp_path, capsys):
    (tmp_path / "a.xyz").write_bytes(text.encode())
    table = convert(tmp_path / "a.xyz")
    assert "without --cutoff" in capsys.readouterr().err
    assert len(table) == 2
    assert (table.arrays(1)["pos"][1, 2], table.arrays(1)["energy"].dtype) == (
        1.500000001,
        "float64",
    )


@pytest.mark.parametrize(
    ("second", "text"),
    [
        (FRAME[:-35], "a.xyz:5: frame 1 has 2 atoms, but the file ends"),
        (FRAME.replace("2\n", "1\n", 1), "a.xyz:8: frame 2 must begin with its number of atoms"),
        (FRAME.replace("Cl", "Qq"), "a.xyz:5: frame 1: ASE cannot read it: unknown symbol 'Qq'"),
        (FRAME.replace("1.5 1.5", "1,5 1,5"), "frame 1: ASE cannot read it: .*1,5"),
        (FRAME.replace("Cl 1.5", "Cl nan"), "frame 1: a position or the cell is not finite"),
        (FRAME.replace(" energy=-1", ""), "frame 1 has no 'energy', unlike .* --exclude energy"),
        (FRAME.replace("salt", "7"), "frame 1 has 'name' in another shape"),
        (FRAME.replace("name=salt", "z=1"), "frame 1: it has a value 'z' of its own"),
        (FRAME.replace('0 0 3"', '0 0 0"'), "frame 1: .* singular"),
    ],
)
def test_the_frame_at_fault_is_named(second, text, tmp_path, capsys):
    (tmp_path / "a.xyz").write_text(FRAME + second)
    for command in (["convert", "a.xyz", "table"], ["plan", "a.xyz"]):
        assert main([command[0], *[str(tmp_path / x) for x in command[1:]], "--cutoff=3"]) == 1
        assert re.search(text, capsys.readouterr().err)
    assert not (tmp_path / "table").exists()


@pytest.mark.parametrize("atoms", [1, 2, 3])
def test_labels_in_a_databases_data_keep_their_levels(atoms, tmp_path, capsys):
    from ase.db import connect

    for _ in range(2):
        chain = ase.Atoms("H" * atoms, np.outer(range(atoms), [1, 0, 0]))
        data = {"REF_forces": np.ones((atoms, 3)), "REF_energy": 1, "miller_index": [1, 1, 1]}
        connect(tmp_path / "a.db").write(chain, data=data)
    table = convert(tmp_path / "a.db", "--cutoff=1.5")
    options, fields = FixedSizeOptions(9, 8, 3), {"miller_idx": Field(level="graph")}
    batch = next(iter(FixedSizeDataLoader(table, fixed_size_options=options, fields=fields)))
    assert (batch.REF_forces.shape, batch.REF_energy.shape, batch.shifts.shape) == (
        (9, 3),
        (3,),
        (8, 3),
    )
    assert batch.miller_idx[:2].tolist() == [[1, 1, 1]] * 2


def test_files_of_another_kind_are_refused_and_left_alone(tmp_path, capsys):
    with closing(sqlite3.connect(tmp_path / "other.db")) as database:
        database.execute("CREATE TABLE people (name)")
    files = {
        "other.db": ((tmp_path / "other.db").read_bytes(), "not an ASE database"),
        "text.db": (FRAME.encode(), "not an ASE database"),
        "wide.xyz": (FRAME.encode("utf-16"), "not UTF-8 text"),
        "cut.xyz.gz": (gzip.compress(FRAME.encode())[:-12], "cannot be unpacked"),
        "empty.xyz": (b"", "no graphs"),
        "sizes.csv": (b"num_nodes,num_edges\n1,1\n", "--cutoff is for an .xyz or .db file"),
    }
    for name, (content, text) in files.items():
        (tmp_path / name).write_bytes(content)
        assert main(["plan", str(tmp_path / name), "--cutoff=3"]) == 1
        assert text in capsys.readouterr().err
        assert (tmp_path / name).read_bytes() == content
