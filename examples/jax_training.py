"""Trains a small GNN in JAX. The step is traced once, because every batch has one shape."""

from typing import Any

import jax
import jax.numpy as jnp
from example_data import molecules
from example_tools import flags

from isobatch import ArrayLoader, FixedSizeOptions, FixedSizeStrategy

Arrays = dict[str, Any]


def scores(weights: Arrays, batch: Arrays) -> jax.Array:
    x, (source, target), graphs = batch["x"], batch["edge_index"], len(batch["y"])
    messages = jax.nn.relu(x[source] @ weights["source"] + x[target] @ weights["target"])
    edge_graphs = batch["batch"][target]
    sums = jax.ops.segment_sum(messages, edge_graphs, graphs)
    means = sums / jnp.maximum(jnp.bincount(edge_graphs, length=graphs), 1)[:, None]
    return means @ weights["head"] + weights["bias"]


def loss(weights: Arrays, batch: Arrays) -> jax.Array:
    chosen = jnp.take_along_axis(jax.nn.log_softmax(scores(weights, batch)), batch["y"][:, None], 1)
    return -chosen[:, 0].mean(where=batch["graphs_mask"])


@jax.jit
def step(weights: Arrays, batch: Arrays) -> Arrays:
    print("Tracing the step")
    gradients = jax.grad(loss)(weights, batch)
    return jax.tree.map(lambda weight, gradient: weight - 0.3 * gradient, weights, gradients)


@jax.jit
def hits(weights: Arrays, batch: Arrays) -> jax.Array:
    return (scores(weights, batch).argmax(1) == batch["y"]).sum(where=batch["graphs_mask"])


arguments = flags(__doc__, "a TU folder", epochs=30).parse_args()
table = molecules(arguments.data)
splits = table[: len(table) * 4 // 5], table[len(table) * 4 // 5 :]
budget = FixedSizeOptions.plan(list(splits), graphs_per_batch=32)
packing = {"fixed_size_options": budget, "fixed_size_strategy": FixedSizeStrategy.TightPack}
train, test = (ArrayLoader(split, shuffle=True, index_dtype="int32", **packing) for split in splits)

features, classes = table.num_features, table.num_classes
shapes = {"source": (features, 64), "target": (features, 64), "head": (64, classes)}
keys = jax.random.split(jax.random.key(0), len(shapes))
weights = {"bias": jnp.zeros(classes)}
for key, (name, shape) in zip(keys, shapes.items(), strict=True):
    weights[name] = jax.random.normal(key, shape) / shape[0] ** 0.5

print(f"Untrained: test accuracy {sum(hits(weights, b) for b in test) / len(splits[1]):.1%}")
for _ in range(arguments.epochs):
    for batch in train:
        weights = step(weights, batch)
print(f"Trained: test accuracy {sum(hits(weights, b) for b in test) / len(splits[1]):.1%}")
