"""With `padding_edge_length`, a model that divides by lengths is finite on padding."""

import numpy as np
import pytest
import torch
from atoms_support import CUTOFF, crystals, vectors_of
from hypothesis import given
from hypothesis import strategies as st
from op_support import identical, same
from static_support import Model
from support import allow_sparse_batches
from torch_geometric.data import Batch, Data, HeteroData

import isobatch
from isobatch import (
    ArrayLoader,
    Field,
    FixedSizeCollater,
    FixedSizeDataLoader,
    FixedSizeOptions,
    FixedSizeStrategy,
    OverSizeError,
    OverSizeStrategy,
    make_static,
    nn,
    unpad,
)

pytestmark = allow_sparse_batches
LENGTH = {"padding_edge_length": 7.0}
GRAPHS = crystals()


def assert_has_geometry(batch):
    batch = {key: torch.as_tensor(batch[key]) for key in batch.keys()}  # noqa: SIM118
    pos, edges, spare = batch["pos"], batch["edge_index"], ~batch["edges_mask"]
    vectors = vectors_of(pos, batch["cell"], batch["batch"], edges, batch["shifts"])
    for found in (vectors, pos[edges[1]] - pos[edges[0]]):
        assert (found[spare].norm(dim=1) == 7).all()
    assert not batch["nodes_mask"][edges[:, spare]].any()
    identical(*batch["batch"][edges])
    assert (edges[0, spare].diff() >= 0).all()
    assert (batch["cell"][~batch["graphs_mask"]].det() > 1).all()


@given(st.lists(st.integers(0, 11), min_size=1, max_size=4), *[st.integers(0, 9)] * 3)
def test_any_amount_of_padding(chosen, nodes, edges, slots):
    graphs = [GRAPHS[i] for i in chosen]
    plain = Batch.from_data_list(graphs)
    sizes = plain.num_nodes + 2 + nodes, plain.num_edges + 3 * edges, len(graphs) + 1 + slots
    options = FixedSizeOptions(*sizes, node_pad_value=3, edge_pad_value=1)
    batch = FixedSizeCollater(options, True, **LENGTH)(graphs)
    assert_has_geometry(batch)
    torch.testing.assert_close(unpad(batch).to_dict(), plain.to_dict(), rtol=0, atol=0)
    assert all(graph.validate() for graph in batch.to_data_list() if graph.num_nodes)


@pytest.mark.parametrize("loader", [FixedSizeDataLoader, ArrayLoader])
@pytest.mark.parametrize("strategy", list(FixedSizeStrategy))
def test_derived_budgets_and_masked_batches(loader, strategy):
    batches = list(loader(GRAPHS, 2, fixed_size_strategy=strategy, steps_per_epoch=13, **LENGTH))
    assert sum(int(batch["graphs_mask"].sum()) for batch in batches) == 12
    for batch in batches:
        assert_has_geometry(batch)


def test_the_planner_counts_the_second_spare_node():
    largest = max(graph.num_nodes for graph in GRAPHS)
    for measure, size in ((FixedSizeOptions.plan, 1), (FixedSizeOptions.from_dataset, 2)):
        assert (
            measure(GRAPHS[:1], size, **LENGTH).num_nodes == measure(GRAPHS[:1], size).num_nodes + 1
        )
    with pytest.raises(OverSizeError, match=f"2 are kept for padding.* at least {largest + 2}"):
        FixedSizeDataLoader(GRAPHS, fixed_size_options=FixedSizeOptions(largest + 1, 99), **LENGTH)
    trim = OverSizeStrategy.TrimNodesAndEdges
    with pytest.warns(isobatch.IsobatchWarning, match="did not fit"):
        trimmed = list(
            FixedSizeDataLoader(
                GRAPHS, None, False, FixedSizeOptions(5, 30), over_size_strategy=trim, **LENGTH
            )
        )
    for batch in trimmed:
        assert_has_geometry(batch)


def test_other_names_and_shapes():
    graphs = [
        Data(
            positions=graph.pos.float(),
            cell=graph.cell[0],
            lattice=graph.cell.view(1, 9),
            senders=graph.edge_index[0],
            receivers=graph.edge_index[1],
            num_nodes=graph.num_nodes,
        )
        for graph in GRAPHS
    ]
    fields = {"senders": Field(offset=True), "receivers": Field(offset=True)}
    batch = next(iter(FixedSizeDataLoader(graphs, 4, fields=fields, **LENGTH)))
    lengths = (batch.positions[batch.receivers] - batch.positions[batch.senders]).norm(dim=1)
    assert set(lengths[~batch.senders_mask].tolist()) == {7}
    identical(batch.cell[-3:], 14 * torch.eye(3).double())
    identical(batch.lattice[-1], batch.cell[-3:].flatten())


def potential(search):
    """A Bessel basis, unit vectors and angles, with forces and stress."""

    def call(self, batch):
        pos, strain = (
            batch.pos.clone().requires_grad_(),
            torch.zeros_like(batch.cell).requires_grad_(),
        )
        edges, shifts = search(batch)
        vectors = vectors_of(pos, batch.cell, batch.batch, edges, shifts)
        vectors = vectors + (vectors[:, :, None] * strain[batch.batch[edges[0]]]).sum(1)
        r = vectors.norm(dim=1, keepdim=True)
        weights = self.lin(r.sin() / r) * (1 - r / CUTOFF).clamp(min=0).square()
        moments = nn.scatter(weights * vectors / r, edges[0], 0, len(pos))
        energy = nn.global_add_pool(moments.square().sum(1), batch.batch)
        forces, virial = torch.autograd.grad(energy.sum(), (pos, strain), create_graph=True)
        stress = (virial / batch.cell.det()[:, None, None]).flatten(1)
        return torch.cat(
            [energy[:, None], nn.global_add_pool(forces.square(), batch.batch), stress], 1
        )

    return Model(call, lin=torch.nn.Linear(1, 1)).double()


def _open(search):
    return lambda batch: (edges := search(batch), batch.pos.new_zeros(edges.shape[1], 3))


SEARCHES = {
    "stored": lambda batch: (batch.edge_index, batch.shifts),
    "periodic": lambda b: nn.periodic_radius_graph(
        b.pos, CUTOFF, b.cell, b.pbc, b.batch, max_num_edges=300
    ),
    "radius": _open(lambda batch: nn.radius_graph(batch.pos, CUTOFF, batch.batch)),
    "knn": _open(lambda batch: nn.knn_graph(batch.pos, 3, batch.batch)),
}


@pytest.mark.parametrize("search", SEARCHES)
def test_a_potential_is_finite_and_as_without_padding(search):
    model = potential(SEARCHES[search])
    static = make_static(model)
    for batch in FixedSizeDataLoader(GRAPHS, 4, **LENGTH):
        out, expected = static(batch), model(unpad(batch))
        assert not out[~batch.graphs_mask].any()
        same(out[batch.graphs_mask], expected)
        torch.testing.assert_close(
            *[torch.autograd.grad(x.square().sum(), model.lin.weight) for x in (out, expected)]
        )
    assert static(next(iter(FixedSizeDataLoader(GRAPHS, 4)))).isnan().any()


def test_empty_slots_between_a_cloud_and_its_samples_and_with_a_mask():
    for batch in FixedSizeDataLoader(GRAPHS, 4, **LENGTH):
        with isobatch.use_padding(batch):
            kept = nn.fps(batch.pos, batch.batch)
            clouds = batch.pos, batch.pos[kept], 1.5, batch.batch, batch.batch[kept]
            (queries, points), used = nn.radius(*clouds, static=True)
        assert set((clouds[1][queries] - batch.pos[points])[~used].norm(dim=1).tolist()) == {7}


def test_what_cannot_have_a_geometry():
    typed = HeteroData(v={"pos": torch.zeros(2, 3)})
    for graphs, arguments, text in [
        ([Data(x=torch.ones(2, 1))], LENGTH, "need 'pos' or 'positions'"),
        ([typed], LENGTH, "needs homogeneous graphs"),
        (GRAPHS, {**LENGTH, "fields": {"pos": Field(fill=1)}}, "decides the fill of 'pos'"),
        (GRAPHS, {"padding_edge_length": 0}, "above 0, not 0"),
        (GRAPHS, {"padding_edge_length": np.nan}, "above 0, not nan"),
    ]:
        with pytest.raises(ValueError, match=text):
            FixedSizeDataLoader(graphs, **arguments)
    options = FixedSizeOptions(40, 300, 4)
    state = FixedSizeDataLoader(GRAPHS, fixed_size_options=options).state_dict()
    with pytest.raises(ValueError, match="two spare nodes"):
        FixedSizeDataLoader(GRAPHS, fixed_size_options=options, **LENGTH).load_state_dict(state)
