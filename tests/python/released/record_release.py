"""Records the installed isobatch as a release that all later ones must stay compatible with.

Run it with the release installed: `PYTHONPATH=../helpers python record_release.py NAME SOURCE`.
"""

import copyreg
import json
import os
import pickle
import sys
import warnings
from pathlib import Path

import torch
from released_cases import LOADERS, attributes, build_loader, describe, members, stored_objects
from released_names import public_names


def write_json(path, entries):
    """An entry a line, so that a diff shows what changed."""
    lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items())
    Path(path).write_text("{\n" + ",\n".join(lines) + "\n}\n")


def interrupted(name):
    """A state from the second epoch, and the batches that follow it."""
    loader = build_loader(name, 1)
    loader.set_epoch(0)
    list(loader)
    loader.set_epoch(1)
    batches = iter(loader)
    next(batches), next(batches)
    state, rest = json.loads(json.dumps(loader.state_dict())), [*map(members, batches)]
    loader.set_epoch(2)
    return {"state": state, "rest": rest, "next epoch": [*map(members, loader)]}


def record(name, source_tree):
    names = public_names(Path(source_tree).resolve())
    folder = Path(__file__).parent / name
    folder.mkdir()
    os.chdir(folder)
    write_json("names.json", names)
    write_json("states.json", {name: interrupted(name) for name in LOADERS})
    objects = stored_objects("table")
    write_json("attributes.json", attributes("table"))
    # A table on disk is pickled as its path, which must not depend on the machine.
    copyreg.pickle(type(folder), lambda path: (Path, (os.path.relpath(path),)))
    Path("objects.pickle").write_bytes(pickle.dumps(objects))
    torch.save(objects, "objects.pt")
    torch.save(describe(pickle.loads(pickle.dumps(objects))), "descriptions.pt")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    record(*sys.argv[1:])
