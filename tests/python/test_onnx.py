import pytest
import torch
from op_support import AllSamples, all_inputs, same
from torch.utils._pytree import tree_leaves

onnxruntime = pytest.importorskip("onnxruntime")
pytest.importorskip("onnxscript")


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
