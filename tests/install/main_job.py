"""Runs an epoch, a static model and the simulator on an installed isobatch."""

import sys
from pathlib import Path

import torch

import isobatch
from isobatch.datasets import GeneratedMolecules

assert Path(isobatch.__file__).is_relative_to(sys.prefix), isobatch.__file__
batches = list(isobatch.FixedSizeDataLoader(GeneratedMolecules(500), 9))
assert sum(int(batch.graphs_mask.sum()) for batch in batches) == 500
assert len({repr(batch) for batch in batches}) == 1

batch, model = batches[0], isobatch.nn.GIN(9, 8, num_layers=2, norm="batch_norm")
real, out = isobatch.unpad(
    batch, isobatch.make_static(model)(batch.x.float(), batch.edge_index, padding=batch)
)
arguments = real.x.float(), real.edge_index
torch.testing.assert_close(out, model(*arguments), rtol=1e-3, atol=1e-3)
simulated = isobatch.ipu.inferenceModel(model.eval())(*arguments)
torch.testing.assert_close(simulated, model(*arguments), rtol=1e-3, atol=1e-3)

maps = Path("/proc/self/maps")
if maps.exists():
    loaded = {line.split()[-1] for line in maps.read_text().splitlines() if "libtbb" in line}
    bundled = Path(isobatch.__file__).parent / "lib"
    assert {Path(path).parent for path in loaded} == {bundled}, loaded
