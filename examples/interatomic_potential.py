"""A potential trained on energies, forces and stress: from an XYZ file to one compiled shape."""

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import ase.io
import numpy as np
import torch
from ase.build import bulk
from ase.calculators.emt import EMT
from example_tools import flags
from torch import Tensor
from torch.nn import Embedding, Linear, Module, Sequential, SiLU
from torch.nn.functional import mse_loss

from isobatch import FixedSizeDataLoader, FixedSizeOptions, FixedSizeStrategy, GraphTable, unpad
from isobatch.nn import masked_loss

CUTOFF, WIDTH = 5.0, 32


def write_crystals(path: Path, count: int) -> None:
    """Strained and rattled metals, labelled by ASE's effective-medium theory."""
    random = np.random.default_rng(0)
    for _ in range(count):
        atoms = bulk(random.choice(["Al", "Cu", "Pd"])).repeat(random.integers(1, 3, 3))
        strain = np.eye(3) + random.normal(0, 0.02, (3, 3))
        atoms.set_cell(atoms.cell @ strain, scale_atoms=True)
        atoms.rattle(0.08, rng=random)
        atoms.calc = EMT()
        atoms.get_stress()
        ase.io.write(path, atoms, append=True)


class Potential(Module):
    """Each atom's energy, from a sum over its neighbours. It knows nothing of padding."""

    def __init__(self) -> None:
        super().__init__()
        self.element, self.radial = Embedding(119, WIDTH), Linear(8, WIDTH, bias=False)
        self.readout = Sequential(Linear(WIDTH, WIDTH), SiLU(), Linear(WIDTH, 1))

    def energy(self, batch: Any, pos: Tensor, strain: Tensor) -> Tensor:
        centre, other = batch.edge_index[0], batch.edge_index[1]
        graph = batch.batch[centre]
        vectors = pos[other] - pos[centre] + (batch.shifts[:, :, None] * batch.cell[graph]).sum(1)
        vectors = vectors + (vectors[:, :, None] * strain[graph]).sum(1)
        r = vectors.square().sum(1, keepdim=True).sqrt() / CUTOFF
        # A Bessel basis divides by the length, so a padding edge must have one.
        basis = (torch.arange(1, 9) * torch.pi * r).sin() / r * (1 - r).clamp(min=0).square()
        elements = self.element(batch.z)
        around = torch.zeros_like(elements).index_add(
            0, centre, self.radial(basis) * elements[other]
        )
        per_atom = self.readout(around * elements)[:, 0]
        return torch.zeros_like(batch.energy).index_add(0, batch.batch, per_atom)

    def forward(self, batch: Any, pos: Tensor, strain: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        energy = self.energy(batch, pos, strain)
        by_pos, by_strain = torch.autograd.grad(energy.sum(), (pos, strain), create_graph=True)
        return energy, -by_pos, by_strain / batch.cell.det().abs()[:, None, None]


def predict(model: Any, batch: Any) -> tuple[Tensor, Tensor, Tensor]:
    variables = batch.pos.clone(), torch.zeros_like(batch.cell)
    return model(batch, *[x.requires_grad_() for x in variables])


def errors(model: Any, batch: Any) -> Tensor:
    """The mean squares, of energies, forces and stresses."""
    labels = batch.energy, batch.forces, batch.stress
    masks = batch.graphs_mask, batch.nodes_mask, batch.graphs_mask
    parts = zip(predict(model, batch), labels, masks, strict=True)
    return torch.stack([masked_loss(mse_loss, *part) for part in parts])


def report(title: str, model: Any, loader: Any) -> None:
    energy, force, stress = torch.stack([errors(model, b).detach() for b in loader]).mean(0).sqrt()
    print(f"{title}: energy {energy:.3f} eV, force {force:.3f} eV/A, stress {stress:.4f} eV/A^3")


parser = flags(__doc__, "an extended XYZ file with energy, forces and stress", epochs=20)
parser.add_argument("--backend", default="inductor", help="of torch.compile")
arguments = parser.parse_args()
with tempfile.TemporaryDirectory() as folder:
    source, target = arguments.data or Path(folder, "crystals.xyz"), Path(folder, "table")
    if arguments.data is None:
        write_crystals(source, 200)
    convert = [sys.executable, "-m", "isobatch", "convert", source, target, f"--cutoff={CUTOFF}"]
    subprocess.run(convert, check=True)
    table = GraphTable.from_dataset(GraphTable.open(target))

splits = table[: len(table) * 4 // 5], table[len(table) * 4 // 5 :]
geometry: dict[str, Any] = {"padding_edge_length": 2 * CUTOFF}
budget = FixedSizeOptions.plan(splits, 8, **geometry)
train, test = (
    FixedSizeDataLoader(split, None, True, budget, FixedSizeStrategy.TightPack, **geometry)
    for split in splits
)

model = compiled = Potential().double()
# A PyTorch without this setting may compile second derivatives wrongly, and not say so.
if hasattr(torch._dynamo.config, "trace_autograd_ops"):
    torch._dynamo.config.trace_autograd_ops = True
    compiled = torch.compile(model, fullgraph=True, dynamic=False, backend=arguments.backend)

report("Untrained", compiled, test)
optimizer = torch.optim.Adam(model.parameters(), 5e-3)
for _ in range(arguments.epochs):
    for batch in train:
        optimizer.zero_grad()
        (errors(compiled, batch) @ torch.tensor([0.1, 1, 100]).double()).backward()
        optimizer.step()
report("Trained", compiled, test)

batch = next(iter(test))
plain, *padded = unpad(batch, *predict(compiled, batch))
torch.testing.assert_close(padded, list(predict(model, plain)))
print("Padded and compiled, it gives what it gives without either")
