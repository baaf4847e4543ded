"""On a GPU: whole epochs of a captured step beside PyG, and each kernel beside its other forms."""

import argparse
import copy
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import op_workloads
import torch
from timing import medians, print_table, versus
from torch import Tensor
from torch.nn import Module
from torch_geometric import nn as pyg
from torch_geometric.data import Data, InMemoryDataset
from torch_geometric.loader import DataLoader as PygLoader
from training import static_loss, stock_loss
from training_models import MODELS
from workloads import molecules

import isobatch
from isobatch import FixedSizeDataLoader, FixedSizeOptions, FixedSizeStrategy, make_static, nn
from isobatch._ops import registry

Call = Callable[[], Any]
CUTOFF = 5.0


@contextmanager
def kernels(device: torch.device, in_triton: bool) -> Iterator[None]:
    before = list(registry.TRITON_DEVICES)
    registry.TRITON_DEVICES[:] = [device.type] * in_triton
    try:
        yield
    finally:
        registry.TRITON_DEVICES[:] = before


def timed(device: torch.device, work: Call, calls: int = 1, in_triton: bool = False) -> float:
    """The seconds of one call, until the device has finished."""
    wait = getattr(torch, device.type).synchronize
    with kernels(device, in_triton):
        wait()
        start = time.perf_counter()
        for _ in range(calls):
            work()
        wait()
        return (time.perf_counter() - start) / calls


class GivenPairs(Module):
    """The pairs within SchNet's cutoff, which the dataset holds: PyG's search needs pyg-lib."""

    def forward(self, pos: Tensor, pairs: Tensor) -> tuple[Tensor, Tensor]:
        return pairs, (pos[pairs[0]] - pos[pairs[1]]).norm(dim=1)


class SchNet(pyg.SchNet):
    def __init__(self, width: int) -> None:
        super().__init__(width, width, 3, cutoff=CUTOFF, interaction_graph=GivenPairs())

    def forward(self, data: Any) -> Tensor:
        x = self.embedding(data.z)
        pairs, lengths = self.interaction_graph(data.pos, data.edge_index)
        basis = self.distance_expansion(lengths)
        for interaction in self.interactions:
            x = x + interaction(x, pairs, lengths, basis)
        return pyg.global_add_pool(self.lin2(self.act(self.lin1(x))), data.batch)


def conformers(graphs: InMemoryDataset) -> InMemoryDataset:
    """The molecules' atoms at generated positions, about as dense as real ones."""
    made = []
    for graph in graphs:
        pos = torch.randn(graph.num_nodes, 3) * graph.num_nodes ** (1 / 3)
        pairs = nn.radius_graph(pos, CUTOFF)
        made.append(Data(z=graph.x[:, 0] % 99 + 1, pos=pos, edge_index=pairs, y=graph.y))
    dataset = InMemoryDataset()
    dataset.data, dataset.slices = dataset.collate(made)
    return dataset


def step_of(model: Module, loss: Callable[..., Tensor], device: torch.device) -> Callable[..., Any]:
    optimizer = torch.optim.Adam(model.parameters(), 1e-4, fused=True)

    def train_step(batch: Any) -> Tensor:
        optimizer.zero_grad()
        value = loss(model, batch.to(device, non_blocking=True))
        value.backward()
        optimizer.step()
        return value.detach()

    return train_step


def epoch(step: Callable[..., Any], loader: Any) -> None:
    for batch in loader:
        step(batch)


def epoch_row(
    graphs: InMemoryDataset, model: Module, per_batch: int, device: torch.device, options: Any
) -> list[str]:
    workers = {"num_workers": options.workers, "persistent_workers": options.workers > 0}
    theirs = PygLoader(graphs, per_batch, True, pin_memory=device.type == "cuda", **workers)
    ours = FixedSizeDataLoader(
        graphs,
        shuffle=True,
        fixed_size_options=FixedSizeOptions.plan(graphs, per_batch),
        fixed_size_strategy=FixedSizeStrategy.TightPack,
    )
    fresh, batch = partial(copy.deepcopy, model.to(device)), next(iter(ours))
    expected = stock_loss(fresh(), isobatch.unpad(batch).to(device))
    actual = isobatch.capture_step(partial(static_loss, make_static(fresh())))(batch)
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=0)

    def captured(model: Module) -> Any:
        return isobatch.capture_step(step_of(model, static_loss, device))

    compiled = partial(torch.compile, backend=options.backend)
    torch.compiler.reset()
    contenders = [
        (step_of(fresh(), stock_loss, device), theirs, False),
        (step_of(compiled(fresh(), dynamic=True), stock_loss, device), theirs, False),
        (captured(make_static(fresh())), ours, False),
        (captured(make_static(fresh())), ours, True),
        (captured(compiled(make_static(fresh()), dynamic=False)), ours, False),
    ]
    measures = {
        number: partial(timed, device, partial(epoch, step, loader), in_triton=in_triton)
        for number, (step, loader, in_triton) in enumerate(contenders)
    }
    eager, their_compiled, *times = medians(measures, options.rounds).values()
    if device.type == "cuda" and not all(step.num_replays for step, *_ in contenders[2:]):
        raise RuntimeError("a step was never replayed")
    peers = [f"{seconds * 1e3:,.0f} ms" for seconds in (eager, their_compiled)]
    return [*peers, *(versus(min(eager, their_compiled), seconds) for seconds in times)]


def epoch_rows(stored: InMemoryDataset, device: torch.device, options: Any) -> Iterator[list[Any]]:
    models = {name: MODELS[name] for name in ("GIN", "GAT, 4 heads")} | {"SchNet": SchNet}
    for name in [name for name in models if options.matching in name]:
        graphs = conformers(stored) if name == "SchNet" else stored
        for per_batch in (32, 128):
            torch.manual_seed(0)
            yield [
                name,
                per_batch,
                *epoch_row(graphs, models[name](64), per_batch, device, options),
            ]


def operator_cases(
    stored: InMemoryDataset, device: torch.device, options: Any
) -> Iterator[tuple[str, Call, Call]]:
    """Each with our call and PyG's. Those with a gradient include their backward pass."""
    is_quick = len(stored) < 256
    batch = next(iter(PygLoader(stored, 256))).to(device)
    edges, graphs, nodes = batch.edge_index, batch.num_graphs, batch.num_nodes

    def with_backward(
        function: Callable[..., Tensor], rows: int, *given: Any, **named: Any
    ) -> Call:
        torch.manual_seed(0)
        x = torch.randn(rows, 64, device=device, requires_grad=True)

        def call() -> Tensor:
            out = function(x, *given, **named)
            torch.autograd.grad(out.sum(), x)
            return out

        return call

    for name, kind, arguments, index, size in [
        ("Median, readout", "Median", (), batch.batch, graphs),
        ("Median, neighbours", "Median", (), edges[1], nodes),
        ("Sort", "Sort", (30,), batch.batch, graphs),
    ]:
        modules = [
            getattr(source, f"{kind}Aggregation")(*arguments).to(device) for source in (nn, pyg)
        ]
        yield name, *[with_backward(m, len(index), index, dim_size=size) for m in modules]
    yield (
        "Gather and sum",
        *[with_backward(f, nodes, edges) for f in (nn.gather_reduce, pyg.SimpleConv())],
    )

    mesh = op_workloads.spline_mesh(options.data).to(device)
    kept = slice(100 if is_quick else None)
    given = mesh.num_nodes, mesh.edge_index[:, kept], mesh.edge_attr[kept]
    ours = nn.SplineConv(64, 64, 3, 2 if is_quick else 5).to(device)

    def their_spline() -> Tensor:
        if not layers:
            layers.append(pyg.SplineConv(64, 64, 3, ours.kernel_size.tolist()).to(device))
            layers[0].load_state_dict(ours.state_dict())
            layers.append(with_backward(layers[0], *given))
        return layers[1]()

    layers: list[Any] = []
    yield "SplineConv", with_backward(ours, *given), their_spline

    count, size = (2, 24) if is_quick else (32, 1024)
    pos = op_workloads.clouds(options.data, count, size).flatten(0, 1).to(device)
    cloud = torch.arange(count, device=device).repeat_interleave(size)
    static = {"batch_size": count, "static": True, "max_num_nodes": size}
    for name, function, arguments in [
        ("kNN", "knn_graph", (pos, 16, cloud)),
        ("Radius", "radius_graph", (pos, 0.15, cloud)),
        ("Farthest points", "fps", (pos, cloud, 0.5, False)),
    ]:
        yield (
            name,
            partial(getattr(nn, function), *arguments, **static),
            partial(getattr(pyg, function), *arguments),
        )


def operator_rows(
    stored: InMemoryDataset, device: torch.device, options: Any
) -> Iterator[list[str]]:
    for name, ours, theirs in operator_cases(stored, device, options):
        with kernels(device, True):
            in_triton = ours()
        with kernels(device, False):
            portable = ours()
        if isinstance(portable, Tensor):
            torch.testing.assert_close(in_triton, portable, rtol=1e-3, atol=1e-3)
        else:  # Rounding may order two distances differently.
            torch.testing.assert_close(in_triton[1].sum(), portable[1].sum(), rtol=1e-3, atol=0)
        measure = partial(timed, device, calls=options.calls)
        measures = {
            "portable": partial(measure, ours),
            "triton": partial(measure, ours, in_triton=True),
        }
        try:
            theirs()
            measures["PyG"] = partial(measure, theirs)
        except ImportError:
            pass
        times = medians(measures, options.rounds)
        cells = {key: f"{seconds * 1e3:,.3f} ms" for key, seconds in times.items()}
        for key in ("portable", "triton") if "PyG" in times else ():
            cells[key] += f", **{times['PyG'] / times[key]:,.1f}x**"
        yield [name, cells.get("PyG", "not installed"), cells["portable"], cells["triton"]]


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder with the public data")
    parser.add_argument(
        "--device", type=torch.device, default="cuda", help="cpu only tries the code"
    )
    parser.add_argument("--only", choices=["epochs", "kernels"])
    parser.add_argument("--matching", default="", help="only the models with this in their names")
    parser.add_argument("--graphs", type=int, default=8192)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--calls", type=int, default=10, help="of a kernel, in each round")
    parser.add_argument("--workers", type=int, default=8, help="of PyG's loader")
    parser.add_argument("--backend", default="inductor", help="of torch.compile")
    options = parser.parse_args(arguments)
    device = options.device
    if device.type == "cuda" and not torch.cuda.is_available():
        parser.exit(1, "PyTorch sees no GPU. `isobatch doctor` says why.\n")

    warnings.simplefilter("ignore", isobatch.IsobatchWarning)
    stored = molecules(options.data, max(options.graphs, 2))[: options.graphs]
    card = torch.cuda.get_device_name(device) if device.type == "cuda" else "No GPU"
    kind = "real" if options.data else "generated"
    print(f"{card}; PyTorch {torch.__version__}; {len(stored):,} {kind} molecules")
    if options.only != "epochs":
        header = ["Workload", "PyG", "Portable", "Triton"]
        print_table("Kernels", header, operator_rows(stored, device, options))
    if options.only != "kernels":
        header = ["Model", "Graphs", "PyG", "PyG, compiled", "Captured", "With Triton", "Compiled"]
        print_table(
            "A training epoch, beside the faster PyG", header, epoch_rows(stored, device, options)
        )


if __name__ == "__main__":
    main()
