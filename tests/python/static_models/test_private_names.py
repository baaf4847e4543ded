"""What isobatch assumes of PyTorch's and PyG's insides, and what happens when that changes."""

import subprocess
import sys

import pytest
import torch
from torch_geometric import nn as pyg

from isobatch._compat.message_passing import PlainMessage, may_have_message_hooks, plain_message

# PyTorch needs these names itself, so they are gone only while isobatch looks for them.
WITHOUT_PRIVATE_NAMES = """
import pytest, torch, torch._subclasses.fake_tensor, torch_geometric
from torch_geometric import nn as pyg
from torch_geometric.data import Data

with pytest.MonkeyPatch.context() as patch:
    for owner, names in {
        torch: "_assert_async",
        torch._C: "_are_functorch_transforms_active _len_torch_dispatch_stack _functorch "
        "_is_torch_function_mode_enabled _current_autograd_node",
        torch._decomp: "decomposition_table",
        torch._subclasses.fake_tensor: "FakeTensor FakeTensorMode DynamicOutputShapeException",
        torch.autograd.forward_ad: "_current_level",
        torch.autograd.profiler: "_is_profiler_enabled",
        torch.compiler: "_is_exporting_flag",
        torch.nn.modules.batchnorm: "_BatchNorm _LazyNormBase",
        torch.utils: "_pytree",
        torch.utils._python_dispatch: "TorchDispatchMode _disable_current_modes",
        pyg.MessagePassing: "register_message_forward_hook",
    }.items():
        for name in names.split():
            patch.delattr(owner, name)
    import isobatch, isobatch.nn
    from isobatch import check_static, make_static
    from isobatch.ipu import inferenceModel

graphs = [Data(x=torch.randn(n, 3), edge_index=torch.randint(n, (2, 6))) for n in (3, 5)]
batch = isobatch.FixedSizeCollater(isobatch.FixedSizeOptions(11, 16, 3), True)(graphs)
model, plain = pyg.GIN(3, 4, 2, norm="batch_norm"), isobatch.unpad(batch)
static = make_static(model)
actual = static(batch.x, batch.edge_index, padding=batch)[batch.nodes_mask]
torch.testing.assert_close(actual, model(plain.x, plain.edge_index), rtol=1e-3, atol=1e-4)
with pytest.raises(ImportError, match="check_static.* needs torch.utils._python_dispatch"):
    check_static(static, batch)
with pytest.raises(ImportError, match="simulated IPU.* needs"):
    inferenceModel(static)(batch.x, batch.edge_index, padding=batch)
"""


def test_a_private_name_that_has_gone_costs_speed_or_one_feature():
    subprocess.run([sys.executable, "-c", WITHOUT_PRIVATE_NAMES], check=True)


SCALE = 1


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (pyg.GINConv.message, PlainMessage(None)),
        (pyg.GCNConv.message, PlainMessage("edge_weight", True)),
        (lambda self, x_j, norm: x_j * norm.reshape(-1, 1), PlainMessage("norm")),
        (lambda self, x_j, e: torch.relu(e + x_j), PlainMessage(None, False, "e")),
        (lambda self, e, x_j, w: w.view(-1, 1) * (x_j + e).relu(), PlainMessage("w", False, "e")),
        (lambda self, x_j, e: torch.tanh(x_j + e), None),
        (lambda self, x_j, e: x_j + e, None),
        (lambda self, x_j, e: x_j.relu() + e, None),
        (lambda self, x_j, x_i: (x_j + x_i).relu(), None),
        (lambda self, x_j: x_j * 2, None),
        (lambda self, x_i: x_i, None),
        (lambda self, x_j: x_j.relu(), None),
        (lambda self, x_j: x_j if self.training else -x_j, None),
        (lambda self, x_j: x_j if SCALE == 1 else SCALE * x_j, None),
        (lambda self, x_j, w: w.view(1, -1) * x_j, None),
        (lambda self, x_j, w_j: w_j.view(-1, 1) * x_j, None),
        (lambda self, x_j, index: index.view(-1, 1) * x_j, None),
        (lambda self, x_j, w, v=None: w.view(-1, 1) * x_j if v is None else v, None),
    ],
)
def test_a_message_is_plain_by_what_it_does(message, expected):
    assert plain_message(message) == expected


@pytest.mark.parametrize("step", ["propagate", "message", "aggregate"])
@pytest.mark.parametrize("time", ["forward_pre", "forward"])
def test_each_hook_is_noticed(step, time):
    layer = pyg.GINConv(torch.nn.Identity())
    with getattr(layer, f"register_{step}_{time}_hook")(print):
        assert may_have_message_hooks(layer)
    assert not may_have_message_hooks(layer)
