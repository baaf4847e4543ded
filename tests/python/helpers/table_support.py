"""The tables of version 1 that every release must read, and ways to damage a table."""

import json
import shutil

import numpy as np
import torch
from conftest import ROOT
from torch_geometric import EdgeIndex
from torch_geometric.data import Data, HeteroData

VERSION_1 = ROOT / "tests" / "tables" / "version-1"


class Clustered(Data):
    def __inc__(self, key, value, *args, **kwargs):
        return int(value.max()) + 1 if key == "cluster" else super().__inc__(key, value, *args)

    def __cat_dim__(self, key, value, *args, **kwargs):
        return None if key == "box" else super().__cat_dim__(key, value, *args)


def plain_graphs():
    """What `VERSION_1 / "plain"` holds."""
    ends = [[[0, 1, 2, 0], [1, 2, 0, 1]], [[0], [1]], [[], []]]
    notes = ["água", (1, [2.5, None], b"\0"), {1: np.array([[1, 2]], np.int16), "k": float("inf")}]
    return [
        Clustered(
            x=torch.arange(2.0 * nodes).view(nodes, 2) + 10 * i,
            edge_index=torch.tensor(ends[i], dtype=torch.int64),
            cluster=torch.arange(nodes) // 2,
            box=torch.full((2,), i + 0.5, dtype=torch.bfloat16),
            y=i,
            parts={"flags": [torch.arange(nodes) > 0]},
            note=[notes[i]],
        )
        for i, nodes in enumerate((3, 2, 1))
    ]


def typed_graphs():
    """What `VERSION_1 / "typed"` holds."""
    graphs = [HeteroData(y=torch.tensor(0.5)), HeteroData(y=torch.tensor(1.5))]
    for users, data in enumerate(graphs, 1):
        data["u"].x = torch.full((users, 1), users, dtype=torch.uint8)
        data["i"].num_nodes = 3
        ends = torch.tensor([[0, users - 1], [2, 1]], dtype=torch.int32)
        data["u", "buys", "i"].edge_index = EdgeIndex(ends, sparse_size=(users, 3))
    return graphs


def copy_of(name, tmp_path):
    return shutil.copytree(VERSION_1 / name, tmp_path / name)


def manifest_of(folder):
    return json.loads((folder / "manifest.json").read_bytes())


def edit_manifest(folder, keys, value):
    entry = manifest = manifest_of(folder)
    for key in keys[:-1]:
        entry = entry[key]
    entry[keys[-1]] = value
    (folder / "manifest.json").write_text(json.dumps(manifest))


def file_of(folder, stem):
    [path] = folder.glob(f"{stem}.*.npy")
    return path


def contents(folder):
    return {
        path.relative_to(folder): path.is_dir() or path.read_bytes() for path in folder.rglob("*")
    }
