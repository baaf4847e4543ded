"""`periodic_radius_graph` and its transform, against brute force and against vesin."""

import math

import numpy as np
import pytest
import torch
from atoms_support import CUTOFF, as_rows, crystals, plain_pairs
from hypothesis import given
from hypothesis import strategies as st
from op_support import identical, threads
from support import allow_sparse_batches
from torch_geometric.data import Batch

import isobatch
import isobatch.transforms as T
from isobatch import FixedSizeDataLoader, GraphTable, InvalidGraphError, StaticError, nn

CUBE = torch.eye(3, dtype=torch.float64)


@st.composite
def structures(draw):
    """Triclinic, of either hand, often smaller than the cutoff, and with atoms far outside."""
    random = np.random.default_rng(draw(st.integers(0, 9999)))
    pbc = np.array(draw(st.tuples(*[st.booleans()] * 3)))
    lower = np.tril(random.uniform(-2, 2, (3, 3)), -1) + np.diag(random.uniform(0.8, 6, 3))
    cell = lower @ np.linalg.qr(random.normal(size=(3, 3)))[0] * draw(st.sampled_from([1, -1]))
    atoms, away = draw(st.integers(0, 5)), draw(st.sampled_from([0, 3, 100_000]))
    pos = (random.random((atoms, 3)) + pbc * random.integers(-away, away + 1, (atoms, 3))) @ cell
    return pos, cell * (pbc[:, None] | draw(st.booleans())), pbc


@given(st.lists(structures(), min_size=1, max_size=3), st.floats(0.5, 4))
def test_a_batch_against_brute_force(graphs, r):
    pos, cell, pbc = (list(map(torch.from_numpy, part)) for part in zip(*graphs, strict=True))
    sizes = torch.tensor(list(map(len, pos)))
    found = nn.periodic_radius_graph(
        torch.cat(pos), r, torch.stack(cell), torch.stack(pbc), torch.repeat_interleave(sizes)
    )
    expected = [
        (i + first, j + first, *shift)
        for graph, first in zip(graphs, (sizes.cumsum(0) - sizes).tolist(), strict=True)
        for i, j, *shift in plain_pairs(*graph, r)
    ]
    assert as_rows(*found) == expected
    assert (found[0].dtype, found[1].dtype) == (torch.int64, torch.int32)
    assert (found[0][0].diff() >= 0).all()


@pytest.mark.parametrize("pbc", [True, False])
def test_many_atoms_against_vesin_on_any_threads(pbc):
    vesin = pytest.importorskip("vesin")
    random = np.random.default_rng(0)
    cell = np.array([[31.0, 0, 0], [12, -24, 0], [-9, 7, 8]])
    pos = random.uniform(-0.5, 1.5, (2000, 3)) @ cell
    i, j, shifts = vesin.NeighborList(cutoff=4.5, full_list=True).compute(pos, cell, pbc, "ijS")
    results = []
    for count in (1, 3):
        with threads(count):
            results.append(
                nn.periodic_radius_graph(torch.tensor(pos), 4.5, torch.tensor(cell), pbc)
            )
    assert as_rows(*results[0]) == as_rows(np.stack([i, j]).astype(int), shifts)
    torch.testing.assert_close(*results, rtol=0, atol=0)


def test_at_the_cutoff_a_pair_and_its_reverse_agree():
    assert nn.periodic_radius_graph(CUBE[:1] * 0.3, 1.0, CUBE)[0].shape == (2, 0)
    grid = torch.cartesian_prod(*[torch.arange(3.0, dtype=torch.float64)] * 3) * 0.7 + 0.1
    pairs = as_rows(*nn.periodic_radius_graph(grid, math.nextafter(0.7, 1), CUBE * 2.1))
    assert 0 < len(pairs) < 27 * 6
    assert pairs == sorted((j, i, -a, -b, -c) for i, j, a, b, c in pairs)


def test_a_vacuum_an_outlier_and_atoms_at_one_place():
    pos = torch.tensor([[0.0, 0, 0], [0, 0, 0], [1e9, 0, 0], [1e9, 1, 0], [-1, 0, 0]]).double()
    expected = [(0, 1), (0, 4), (1, 0), (1, 4), (2, 3), (3, 2), (4, 0), (4, 1)]
    for cell, pbc in ((CUBE * 0, False), (CUBE * 1e10, True)):
        assert [
            row[:2] for row in as_rows(*nn.periodic_radius_graph(pos, 2, cell, pbc))
        ] == expected


def test_the_usual_forms_of_the_arguments():
    batch = Batch.from_data_list(crystals(2)[1:] * 2)
    expected = as_rows(batch.edge_index, batch.shifts.long())
    for pos, cell, pbc in [
        (batch.pos.requires_grad_(), batch.cell, True),
        (batch.pos.float(), batch.cell.view(6, 3).float(), [True] * 3),
        (batch.pos.T.contiguous().T, batch.cell, batch.pbc.flatten().long()),
        (batch.pos, batch.cell, np.ones((2, 3), bool)),
    ]:
        assert (
            as_rows(*nn.periodic_radius_graph(pos, CUTOFF, cell, pbc, batch.batch.int()))
            == expected
        )


@pytest.mark.parametrize(
    ("changes", "text"),
    [
        ({"cell": CUBE * 0}, "the structure has a cell that is singular"),
        ({"cell": torch.tensor([[1.0, 2, 3], [4, 5, 6], [7, 8, 9]]) / 7}, "singular"),
        ({"cell": CUBE * math.nan}, "cell that is not finite"),
        ({"cell": CUBE * 1e-3}, "images of its cell, but the limit is 1000000"),
        ({"cell": CUBE[:2]}, r"\[graphs, 3, 3\], not \[2, 3\]"),
        ({"pos": CUBE * 1e11}, r"over 10\^9 cells away"),
        ({"pos": CUBE * 1e30}, "lost in rounding"),
        ({"pos": CUBE.log()}, "position that is not finite, at its atom 0"),
        ({"pos": CUBE[:, :2]}, "pos"),
        ({"r": 0}, "r must be above 0"),
        ({"r": math.inf}, "r must be above 0 and finite"),
        ({"pbc": [True, False]}, "pbc must be a bool, or"),
        ({"batch": torch.arange(3)}, "batch of pos holds 1"),
        ({"batch": torch.tensor([0, 1, 1]), "cell": torch.stack([CUBE, CUBE * 0])}, "graph 1 has"),
        ({"static": True}, "needs max_num_edges"),
        ({"static": True, "max_num_edges": 5}, r"are \d+ pairs, but max_num_edges is 5"),
    ],
)
def test_bad_input(changes, text):
    with pytest.raises((ValueError, IndexError), match=text):
        nn.periodic_radius_graph(**{"pos": CUBE * 0.5, "r": 2.0, "cell": CUBE, **changes})


class Search(torch.nn.Module):
    def forward(self, pos, cell, pbc, batch, mask):
        return nn.periodic_radius_graph(
            pos, CUTOFF, cell, pbc, batch, max_num_edges=200, static=True, mask=mask
        )


@allow_sparse_batches
def test_the_static_form_compiles_once_and_exports():
    batches = list(FixedSizeDataLoader(crystals(6), 3))
    given = [(b.pos, b.cell, b.pbc, b.batch, b.nodes_mask) for b in batches]
    compiled = torch.compile(Search(), fullgraph=True, dynamic=False, backend="aot_eager")
    exported = torch.export.export(Search(), given[0]).module()
    for batch, arguments in zip(batches, given, strict=True):
        with torch._dynamo.config.patch(error_on_recompile=True):
            results = [search(*arguments) for search in (Search(), compiled, exported)]
        edges, shifts, used = results[0]
        real = isobatch.unpad(batch)
        assert as_rows(edges[:, used], shifts[used]) == as_rows(real.edge_index, real.shifts.long())
        assert as_rows(edges[:, ~used], shifts[~used]) == [
            (batch.num_nodes - 2, batch.num_nodes - 1, 0, 0, 0)
        ] * (200 - real.num_edges)
        torch.testing.assert_close(results[1:], [results[0]] * 2)
    on_meta = Search()(*[x.to("meta") for x in given[0]])
    assert [x.shape for x in on_meta] == [(2, 200), (200, 3), (200,)]
    with pytest.raises(StaticError, match="runs on the host"):
        isobatch.capture_step(Search())(*given[0])


@pytest.mark.parametrize("loader", [isobatch.DataLoader, FixedSizeDataLoader, isobatch.ArrayLoader])
@allow_sparse_batches
def test_the_transform_runs_natively_and_on_one_graph(loader, monkeypatch):
    transform, graphs = T.PeriodicRadiusGraph(CUTOFF), crystals(with_edges=False)
    singles = [transform(graph) for graph in graphs]
    for single, graph in zip(singles, crystals(), strict=True):
        assert as_rows(single.edge_index, single.shifts) == as_rows(graph.edge_index, graph.shifts)
    table = GraphTable.from_dataset(graphs)
    table.transform = transform
    monkeypatch.setattr(T.PeriodicRadiusGraph, "forward", None)
    for ours, theirs in zip(loader(table, 4), loader(singles, 4), strict=True):
        for key in ("edge_index", "shifts"):
            identical(torch.as_tensor(ours[key]), torch.as_tensor(theirs[key]))


def test_the_transform_drops_the_shifts_of_earlier_edges():
    graphs, transform = crystals(), T.PeriodicRadiusGraph(2.0)
    for graph in graphs:
        graph.cell_offsets = graph.shifts
    table = GraphTable.from_dataset(graphs)
    table.transform = transform
    for found in (transform(graphs[0]), next(iter(isobatch.DataLoader(table, 4)))):
        assert "cell_offsets" not in found
        assert len(found.shifts) == found.num_edges


@allow_sparse_batches
def test_the_transform_after_a_random_move_and_on_a_bad_cell():
    graphs = crystals(with_edges=False)
    table = GraphTable.from_dataset(graphs)
    table.transform = T.Compose([T.RandomJitter(0.3), T.PeriodicRadiusGraph(CUTOFF)])
    budget = isobatch.FixedSizeOptions(20, 300, 4)
    for loader in (isobatch.DataLoader(table, 3), FixedSizeDataLoader(table, None, False, budget)):
        for batch in map(isobatch.unpad, loader):
            expected = nn.periodic_radius_graph(
                batch.pos, CUTOFF, batch.cell, batch.pbc, batch.batch
            )
            identical(batch.edge_index, expected[0])
    with pytest.raises(TypeError, match="sizes of PeriodicRadiusGraph cannot be known ahead"):
        isobatch.ArrayLoader(table, fixed_size_options=budget)
    graphs[7].cell *= 0
    table = GraphTable.from_dataset(graphs)
    table.transform = T.PeriodicRadiusGraph(CUTOFF)
    with pytest.raises(InvalidGraphError, match=r"graph 7: PeriodicRadiusGraph .* singular"):
        list(isobatch.DataLoader(table, 3))
