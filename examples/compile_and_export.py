"""With one shape, a model compiles once, and exports to an ONNX file that serves every batch."""

import tempfile
from pathlib import Path

import onnxruntime
import torch
from example_data import molecules
from example_model import Classifier
from example_tools import fit, flags, packed_splits
from torch.utils._pytree import tree_leaves

from isobatch import make_static

parser = flags(__doc__, "a TU folder", epochs=10)
parser.add_argument("--backend", default="inductor", help="of torch.compile")
arguments = parser.parse_args()
dataset = molecules(arguments.data)
train, test = packed_splits(dataset)

model = make_static(Classifier(dataset.num_features, dataset.num_classes))
compiled = torch.compile(model, fullgraph=True, dynamic=False, backend=arguments.backend)
fit(compiled, train, test, arguments.epochs)

with tempfile.TemporaryDirectory() as folder:
    path = Path(folder, "classifier.onnx")
    example = (next(iter(test)),)
    torch.onnx.export(model.eval(), example, path, dynamo=True, opset_version=18, verbose=False)
    session = onnxruntime.InferenceSession(path)

hits = []
for batch in test:
    # The file's inputs are the batch's tensors, in order.
    inputs = zip(session.get_inputs(), tree_leaves(batch), strict=True)
    (scores,) = session.run(None, {slot.name: tensor.numpy() for slot, tensor in inputs})
    hits.append((torch.from_numpy(scores).argmax(1) == batch.y)[batch.graphs_mask])
print(f"In ONNX Runtime: test accuracy {torch.cat(hits).float().mean():.1%}")
