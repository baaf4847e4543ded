"""The datasets that the benchmarks run on."""

import copy
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch_geometric.data import Data, Dataset, InMemoryDataset

from isobatch import FixedSizeOptions
from isobatch._reading import stored_items
from isobatch.datasets import GeneratedMolecules

MOLHIV_GRAPHS = 41_127


class Molhiv(InMemoryDataset):
    """Widens an .npz of the graphs' sizes and concatenated fields to the dtypes that OGB gives."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        arrays = np.load(path)
        wide = {k: torch.from_numpy(arrays[k]).long() for k in ("x", "edge_index", "edge_attr")}
        self.data = Data(**wide, y=torch.from_numpy(arrays["y"]).float().view(-1, 1))
        nodes, edges = (
            torch.from_numpy(np.cumsum([0, *arrays[key].tolist()]))
            for key in ("num_nodes", "num_edges")
        )
        graphs = torch.arange(len(nodes))
        self.slices = {"x": nodes, "edge_index": edges, "edge_attr": edges, "y": graphs}


def molecules(folder: Path | None, count: int = MOLHIV_GRAPHS) -> InMemoryDataset:
    return GeneratedMolecules(count) if folder is None else Molhiv(folder / "molhiv.npz")


def fresh(dataset: InMemoryDataset, transform: Any = None) -> InMemoryDataset:
    """The same storage, without the items that PyG has cached."""
    result = copy.copy(dataset)
    result._data_list, result.transform = None, transform
    return result


def sizes_of(dataset: InMemoryDataset) -> np.ndarray:
    return np.stack([np.diff(dataset.slices[key].numpy()) for key in ("x", "edge_index")], axis=1)


def mean_budget(dataset: InMemoryDataset, graphs_per_batch: int) -> FixedSizeOptions:
    nodes, edges = (int(mean * graphs_per_batch) for mean in sizes_of(dataset).mean(axis=0))
    return FixedSizeOptions(nodes + 1, edges, graphs_per_batch * 3 // 2 + 1)


class Lazy(Dataset):
    """Makes a new object for every access."""

    def __init__(self, graphs: list[Data]) -> None:
        super().__init__()
        self.graphs = graphs

    def len(self) -> int:
        return len(self.graphs)

    def get(self, index: int) -> Data:
        return self.graphs[index].clone()


def to_float(graph: Data) -> Data:
    graph.x = graph.x.float()
    return graph


class Stopwatch:
    """Adds up the time that this process spends in `dataset[i]`, or in what takes its place."""

    _PLACES = (
        (Dataset, "__getitem__"),
        (stored_items._Storage, "graphs"),
        (stored_items.ItemReader, "_transformed"),
    )

    def __init__(self) -> None:
        self.seconds = 0.0
        self._originals = {place: getattr(*place) for place in self._PLACES}

    def _timed(self, original: Any) -> Any:
        def timed(*arguments: Any) -> Any:
            start = time.perf_counter()
            result = original(*arguments)
            self.seconds += time.perf_counter() - start
            return result

        return timed

    def __enter__(self) -> "Stopwatch":
        for place, original in self._originals.items():
            setattr(*place, self._timed(original))
        return self

    def __exit__(self, *error: object) -> None:
        for place, original in self._originals.items():
            setattr(*place, original)
