"""Trains each model of the tests' zoo, as PyG runs it and after `make_static`.

The stock forms of the spatial models need pyg-lib and torch-sparse, and are left out without them.
"""

import argparse
import copy
import statistics
import sys
import time
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import torch
from timing import print_table, reporting_contention
from torch_geometric.loader import DataLoader as PygLoader

from isobatch import FixedSizeDataLoader, FixedSizeOptions, FixedSizeStrategy, make_static
from isobatch.nn import masked_mean

sys.path.append(str(Path(__file__).parents[1] / "tests" / "python" / "helpers"))
from zoo import ZOO

WIDTH, BATCHES = 64, 4
# By generator: the graphs of a batch, and the typical nodes of a graph.
SIZES = {
    "molecules": (64, 26),
    "conformers": (16, 18),
    "meshes": (16, 76),
    "clouds": (4, 512),
    "typed_graphs": (32, 40),
}


def loss_of(out: torch.Tensor, batch: Any) -> torch.Tensor:
    masks = [s[key] for s in batch.stores for key in ("graphs_mask", "nodes_mask") if key in s]
    own = [mask for mask in masks if len(mask) == len(out)]
    return masked_mean(out.square(), own[0]) if own else out.square().mean()


def epoch(model: torch.nn.Module, optimizer: Any, loader: Iterable[Any]) -> tuple[float, float]:
    """The CPU seconds in training steps, and those of the whole epoch."""
    start, in_steps = time.process_time(), 0.0
    for batch in loader:
        begin = time.process_time()
        optimizer.zero_grad()
        loss_of(model(batch), batch).backward()
        optimizer.step()
        in_steps += time.process_time() - begin
    return in_steps, time.process_time() - start


def row(name: str, rounds: int) -> list[str]:
    torch.manual_seed(0)
    per_batch, nodes = SIZES[ZOO[name].graphs.__name__]
    graphs, stock = ZOO[name].graphs(BATCHES * per_batch, nodes), ZOO[name].model(WIDTH)
    fixed = FixedSizeDataLoader(
        graphs,
        shuffle=True,
        fixed_size_options=FixedSizeOptions.plan(graphs, per_batch),
        fixed_size_strategy=FixedSizeStrategy.TightPack,
    )
    models = stock, make_static(copy.deepcopy(stock))
    loaders = PygLoader(graphs, per_batch, shuffle=True), fixed
    runs = [(m, torch.optim.Adam(m.parameters()), x) for m, x in zip(models, loaders, strict=True)]
    samples = [[t for run in runs for t in epoch(*run)] for _ in range(rounds + 1)][1:]
    steps, whole, our_steps, our_whole = map(statistics.median, zip(*samples, strict=True))
    return [
        name,
        f"{steps * 1e3:,.0f} ms",
        f"{steps / our_steps:.2f}x",
        f"{whole / our_whole:.2f}x",
    ]


def rows(rounds: int, names: list[str]) -> Iterator[list[str]]:
    for name in (name for name in ZOO if not names or any(part in name for part in names)):
        try:
            yield row(name, rounds)
        except ImportError as error:
            yield [name, str(error), "", ""]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="parts of the models' names")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", "We do not recommend using the non-optimized CPU version")
    torch.set_num_threads(1)  # CPU time then does not count threads that spin.
    header = ["Model", "PyG's steps", "Static steps", "With each one's loader"]
    with reporting_contention():
        print_table("The zoo", header, rows(arguments.rounds, arguments.names))
