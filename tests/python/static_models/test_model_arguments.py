"""Arguments that cannot be honoured are warned of, and tensors stay their owner's to move."""

import pytest
import torch
from ipu_support import small
from op_support import same
from static_support import Model
from torch.nn.functional import mse_loss

from isobatch import Field, IsobatchWarning, ipu, make_static, nn
from isobatch.datasets import GeneratedMolecules

X = torch.ones(2)


def plan(**keys):
    model = Model(lambda _, batch: batch.x.float() * 2).eval()
    return ipu.plan(model, GeneratedMolecules(4), small(), **keys)


def with_levels(levels):
    return make_static(Model(None, lin=torch.nn.Linear(2, 2), norm=nn.BatchNorm(2)), levels)


@pytest.mark.parametrize(
    ("call", "text"),
    [
        (lambda: ipu.Options().useIpuModel(False), "only the simulator"),
        (lambda: plan(follow_batch=["typo"]), "follow_batch names 'typo'"),
        (lambda: plan(fields={"typo": Field(fill=1)}), "fields names 'typo'"),
        (lambda: with_levels({"lin": "node", "norm": "node"}), "'lin', which holds no norm"),
        (
            lambda: with_levels({"segment": "node", "scatter": "node"}),
            "segment, which uses no mask",
        ),
        (
            lambda: nn.masked_loss(mse_loss, X, X, X > 0, across_ranks=True, reduction="none"),
            "across_ranks is ignored",
        ),
    ],
)
def test_an_argument_without_an_effect_gives_one_warning(call, text):
    with pytest.warns(IsobatchWarning, match=text) as given:
        call()
    assert len([x for x in given if x.category is IsobatchWarning]) == 1


def regrow(tensor):
    values = tensor.detach().clone()
    tensor.untyped_storage().resize_(8 * tensor.untyped_storage().nbytes())
    tensor.copy_(values)


MOVES = pytest.mark.parametrize(
    "move",
    [
        torch.Tensor.share_memory_,
        lambda x: x.set_(x.clone()),
        lambda x: setattr(x, "data", x.clone()),
        regrow,
    ],
    ids=["share_memory_", "set_", "data", "resize_"],
)


@MOVES
def test_an_executor_keeps_no_memory_of_arguments_or_weights(move):
    def call(self, halves):
        halves[0].mul_(1)
        return self.lin(halves[0] + halves[1])

    # Large enough that freed memory goes back to the system.
    model, x = Model(call, lin=torch.nn.Linear(256, 256)), torch.randn(2, 256, 256)
    executor = ipu.inferenceModel(model, small(64))
    first = executor(x.unbind())
    expected = first.clone()
    with torch.no_grad():
        for tensor in (x, *model.parameters()):
            move(tensor)
            tensor.add_(1)
        same(executor(x.unbind()), model(x.unbind()), rtol=1e-4, atol=1e-4)
    same(first, expected)


@MOVES
def test_a_backward_pass_reads_its_inputs_where_they_are_now(move):
    x, index = torch.randn(40_000, 4, requires_grad=True), torch.randint(9, (40_000,))
    best = x.detach() == nn.scatter(x.detach(), index, reduce="max")[index]
    out = nn.scatter(x, index, reduce="max")
    # PyTorch refuses a backward pass after a write that it has counted.
    with torch.no_grad(), torch.autograd._unsafe_preserve_version_counter((x, index)):
        move(x)
        move(index)
    out.sum().backward()
    same(x.grad, best.float())
