import pytest
import torch
from op_support import AllSamples, all_inputs, same
from pyg_layers import RECIPES, build
from static_cases import CASES, AllCases
from static_support import Model, padded_batches, random_graphs
from torch.utils._pytree import tree_leaves
from torch_geometric import nn as pyg

from isobatch import make_static, unpad

onnxruntime = pytest.importorskip("onnxruntime")
pytest.importorskip("onnxscript")
pytestmark = pytest.mark.skipif(
    torch.__version__ < "2.8", reason="this exporter cannot translate a stable sort"
)

BY_INDEX_ONLY = {
    "GraphMultisetTransformer",
    *[
        f"{x}Aggregation"
        for x in ("Equilibrium", "GRU", "LCM", "LSTM", "MLP", "PatchTransformer", "SetTransformer")
    ],
}


def exported(model, arguments, **keywords):
    """A function from the inputs' tensors to the outputs', which runs in ONNX Runtime."""
    program = torch.onnx.export(
        model.eval(), arguments, kwargs=keywords, dynamo=True, opset_version=18, verbose=False
    )
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString())

    def run(*inputs):
        names = [entry.name for entry in session.get_inputs()]
        arrays = [x.numpy() for x in tree_leaves(inputs)]
        return [
            torch.from_numpy(x) for x in session.run(None, dict(zip(names, arrays, strict=True)))
        ]

    return run


def test_every_operator_runs_in_onnx_runtime():
    run = exported(AllSamples(), (), inputs=all_inputs(torch.float32))
    for coarse in (False, True):
        inputs = all_inputs(torch.float32)
        for name in ("sort", "median", "knn") if coarse else ():
            inputs[name][0].round_()  # Ties.
        for actual, (name, expected) in zip(run(inputs), AllSamples()(inputs).items(), strict=True):
            same(actual, expected, rtol=1e-5, atol=1e-5, msg=lambda text, n=name: f"{n}: {text}")


def test_every_static_layer_runs_in_onnx_runtime():
    batches = [
        batch.apply(lambda x: x.float() if x.is_floating_point() else x)
        for batch in padded_batches(random_graphs())
    ]
    static = make_static(AllCases(CASES))
    static(batches[1])  # The running statistics should not be the initial ones.
    run = exported(static, (batches[0],))
    for name, actual, expected in zip(CASES, run(batches[2]), static(batches[2]), strict=True):
        same(actual, expected, rtol=1e-4, atol=1e-3, msg=lambda text, n=name: f"{n}: {text}")


@pytest.mark.parametrize("is_the_batchs_own", [True, False])
def test_every_aggregation_by_ptr_runs_in_onnx_runtime(is_the_batchs_own):
    def call(self, batch):
        ptr = batch.ptr if is_the_batchs_own else batch.ptr[:-1]
        return [layer(batch.x, ptr=ptr) for layer in self.layers.values()]

    layers = torch.nn.ModuleDict()
    for name in sorted(set(pyg.aggr.__all__) & set(RECIPES)):
        layer = build(name, pyg, {}).layer
        # PyG's dense batches take no ptr, and ONNX has no gradient.
        if name not in BY_INDEX_ONLY:
            layers[name] = layer
    first, second, _ = (
        batch.apply(lambda x: x.float() if x.is_floating_point() else x)
        for batch in padded_batches(random_graphs())
    )
    run, plain = exported(make_static(Model(call, layers=layers)), (first,)), unpad(second)
    assert {"SoftmaxAggregation", "AttentionalAggregation", "StdAggregation"} < set(layers)
    for (name, layer), actual in zip(layers.items(), run(second), strict=True):
        expected = layer(plain.x, plain.batch)
        assert len(actual) == len(expected) + is_the_batchs_own
        same(
            actual[: len(expected)],
            expected,
            rtol=1e-4,
            atol=1e-4,
            msg=lambda text, n=name: f"{n}: {text}",
        )
