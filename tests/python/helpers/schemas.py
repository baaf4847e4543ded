"""Hypothesis strategies for datasets with random schemas."""

import torch
from hypothesis import strategies as st
from torch_geometric.data import Data, HeteroData

DTYPES = [
    torch.bool,
    torch.uint8,
    torch.int8,
    torch.int16,
    torch.int32,
    torch.int64,
    torch.float16,
    torch.bfloat16,
    torch.float32,
    torch.float64,
    torch.complex64,
]
LAYOUTS = {
    "plain": lambda t: t,
    "reversed axes": lambda t: t.permute(_backwards(t)).contiguous().permute(_backwards(t)),
    "sliced": lambda t: torch.cat([t, t], -1)[..., : t.size(-1)] if t.dim() else t,
}
KINDS = ["node", "edge", "graph", "own", "scalar", "int", "float", "text", "dict", "list"]


def _backwards(tensor):
    return tuple(reversed(range(tensor.dim())))


@st.composite
def _attributes(draw, kinds):
    """A function from (random generator, nodes, edges) to some attributes."""
    specs = draw(
        st.lists(
            st.tuples(
                st.sampled_from(kinds),
                st.sampled_from(DTYPES),
                st.lists(st.integers(0, 3), max_size=2),
                st.sampled_from(list(LAYOUTS)),
            ),
            max_size=4,
        )
    )

    def make(generator, nodes, edges):
        def number(limit):
            return int(torch.randint(limit, (), generator=generator))

        attributes = {}
        for i, (kind, dtype, trailing, layout) in enumerate(specs):

            def tensor(*shape, dtype=dtype, layout=layout):
                return LAYOUTS[layout](torch.randint(100, shape, generator=generator).to(dtype))

            name, value = {
                "node": (f"node_{i}", tensor(nodes, *trailing)),
                "edge": (f"edge_{i}", tensor(edges, *trailing)),
                "graph": (f"graph_{i}", tensor(2, *trailing)),
                "own": (f"own_{i}", tensor(20 + number(4), *trailing)),
                "scalar": (f"graph_scalar_{i}", tensor()),
                "int": (f"graph_int_{i}", number(100)),
                "float": (f"graph_float_{i}", number(100) / 8),
                "text": (f"text_{i}", f"é\n{number(100)}"),
                "dict": (f"node_{i}", {"a": tensor(nodes), "b": {"c": tensor(nodes, *trailing)}}),
                "list": (f"edge_{i}", [tensor(edges), tensor(edges, *trailing)]),
            }[kind]
            attributes[name] = value
        return attributes

    return make


def _ends(generator, sizes, count):
    return torch.stack([torch.randint(max(n, 1), (count,), generator=generator) for n in sizes])


@st.composite
def homogeneous(draw):
    generator = torch.Generator().manual_seed(draw(st.integers(0, 2**16)))
    extras = draw(_attributes(KINDS))
    index_dtype = draw(st.sampled_from([torch.int64, torch.int32, torch.int16]))
    layout = LAYOUTS[draw(st.sampled_from(list(LAYOUTS)))]
    counted_by, with_faces = draw(st.sampled_from(["x", "pos", "num_nodes"])), draw(st.booleans())
    graphs = []
    for nodes, edges in draw(
        st.lists(st.tuples(st.integers(0, 6), st.integers(0, 9)), min_size=2, max_size=9)
    ):
        edges *= nodes > 0
        data = Data(edge_index=layout(_ends(generator, [nodes] * 2, edges).to(index_dtype)))
        data[counted_by] = (
            nodes if counted_by == "num_nodes" else torch.rand(nodes, 3, generator=generator)
        )
        if with_faces:
            data.face = _ends(generator, [nodes] * 3, nodes // 2)
        graphs.append(data.update(extras(generator, nodes, edges)))
    return graphs


@st.composite
def heterogeneous(draw):
    generator = torch.Generator().manual_seed(draw(st.integers(0, 2**16)))
    node_types = ["a", "b", "c"][: draw(st.integers(1, 3))]
    ends = st.sampled_from(node_types)
    edge_types = draw(st.lists(st.tuples(ends, st.just("to"), ends), max_size=3, unique=True))
    shared = ["graph", "own", "scalar", "int", "text"]
    extras = {t: draw(_attributes(["node", "dict", *shared])) for t in node_types}
    extras |= {t: draw(_attributes(["edge", "list", *shared])) for t in edge_types}
    extras[None] = draw(_attributes(shared))
    with_x = {t: draw(st.booleans()) for t in node_types}
    graphs = []
    for _ in range(draw(st.integers(2, 6))):
        data, nodes = HeteroData(), {t: draw(st.integers(0, 5)) for t in node_types}
        for t, count in nodes.items():
            data[t].update(
                {"x": torch.rand(count, 2, generator=generator)}
                if with_x[t]
                else {"num_nodes": count}
            )
            data[t].update(extras[t](generator, count, 0))
        for t in edge_types:
            sizes = nodes[t[0]], nodes[t[2]]
            count = draw(st.integers(0, 7)) * all(sizes)
            data[t].edge_index = _ends(generator, sizes, count)
            data[t].update(extras[t](generator, 0, count))
        data._global_store.update(
            {"y": torch.rand(1, generator=generator), **extras[None](generator, 0, 0)}
        )
        graphs.append(data)
    return graphs


datasets = st.one_of(homogeneous(), heterogeneous())
