import copy

import pytest
import torch
from op_support import Calls
from static_cases import CASES, build
from static_support import WIDTH, Model, padded_batches, random_graphs
from torch_geometric import nn as pyg
from torch_geometric.data import Data
from torch_geometric.nn import global_mean_pool

from isobatch import DataLoader, check_static, make_static, nn

W = WIDTH


@pytest.fixture
def batches():
    return padded_batches(random_graphs(), node_pad_value=0)


def first_of(report):
    assert not report
    assert str(report).splitlines()[1].startswith(str(report.findings[0]).splitlines()[0])
    return report.findings[0]


@pytest.mark.parametrize("name", CASES)
def test_converted_layers_pass(name, batches):
    report = check_static(make_static(build(name)[0]), batches, num_batches=1)
    assert report, report
    assert not report.notes


def test_a_stock_batch_norm_is_named_and_nothing_is_changed(batches):
    model = pyg.GraphSAGE(W, 8, 3, norm="batch_norm", dropout=0.5)
    state, random = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    finding = first_of(check_static(model, batches))
    assert (finding.module, finding.kind) == ("norms.0.module", "output")
    assert "make_static" in finding.fix
    assert check_static(make_static(model), batches)
    assert check_static(make_static(model), batches, lambda m, b: m(b.x, b.edge_index, padding=b))
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), random)


def test_stock_self_loops_are_a_dynamic_shape(batches):
    finding = first_of(check_static(pyg.GCN(-1, 8, 2), batches))
    assert (finding.module, finding.kind) == ("convs.0", "shape")
    assert "make_static" in finding.fix


def test_pygs_own_function_is_named(batches):
    model = Model(lambda _, b: global_mean_pool(b.x, b.batch))
    finding = first_of(check_static(model, batches))
    assert finding.kind == "synchronisation"
    assert "global_mean_pool" in finding.cause
    assert "test_check_static.py" in finding.cause
    assert "make_static" in finding.fix
    assert check_static(make_static(model), batches)


@pytest.mark.filterwarnings("ignore:.*so the model is not static where")
@pytest.mark.parametrize(
    ("call", "kind"),
    [
        (lambda x: x - x.mean(0), "output"),
        (lambda x: x + x.mean(0) - x.mean(0).detach(), "gradient"),
        (lambda x: x * len(x[:1].tolist()), "synchronisation"),
        (lambda x: torch.cat(x.tensor_split(torch.tensor([2]))), "synchronisation"),
        (lambda x: x + 0 * x[x > 0].sum(), "shape"),
        (lambda x: x.view(int(x.ne(0).any(1).sum()), W), "synchronisation"),
    ],
)
def test_faults_in_a_users_own_module(call, kind, batches):
    inner = Model(
        lambda self, x: self.last(call(x * self.scale)),
        last=torch.nn.Tanh(),
        scale=torch.nn.Parameter(torch.ones(W)),
    )
    model = Model(lambda self, b: self.inner(b.x), inner=inner)
    finding = first_of(check_static(make_static(model), batches))
    assert (finding.module, finding.kind) == ("inner", kind)
    assert f"{__file__}:{call.__code__.co_firstlineno})" in finding.cause


def test_a_buffer_that_sees_padding(batches):
    def call(self, batch):
        self.seen += len(batch.x)
        return batch.x

    model = Model(call)
    model.register_buffer("seen", torch.zeros(()))
    assert first_of(check_static(model, batches)).kind == "buffer"


def test_the_root_of_a_zero_length_is_reported(batches):
    def energy(length):
        def call(_, batch):
            edges = batch.edge_index
            lengths = length(batch.pos, edges).masked_fill(edges[0] == edges[1], 0)
            return nn.global_add_pool(nn.scatter(lengths, edges[1], 0, len(batch.x)), batch.batch)

        return make_static(Model(call))

    graphs = random_graphs()
    for i, graph in enumerate(graphs):
        graphs[i] = graph.edge_subgraph(graph.edge_index[0] != graph.edge_index[1])
    batches = padded_batches(graphs)
    finding = first_of(
        check_static(energy(lambda p, e: (p[e[0]] - p[e[1]]).square().sum(1).sqrt()), batches)
    )
    assert finding.kind == "gradient"
    assert "sqrt" in finding.cause
    assert "edge_length" in finding.fix
    assert check_static(energy(nn.edge_length), batches)


def test_a_cached_layer_is_reported(batches):
    finding = first_of(
        check_static(
            Model(lambda s, b: s.conv(b.x, b.edge_index), conv=pyg.GCNConv(W, 2, cached=True)),
            batches,
        )
    )
    assert (finding.module, finding.fix) == ("conv", "set cached=False")


def test_an_undecided_level_is_reported():
    model = make_static(Model(lambda s, b: s.norm(b.x), norm=torch.nn.BatchNorm1d(W)))
    finding = first_of(check_static(model, padded_batches(random_graphs(), nodes=150, edges=150)))
    assert (finding.module, finding.kind) == ("norm", "error")
    assert "levels=" in finding.cause


def test_a_float32_model_with_embeddings_passes(batches):
    def call(self, batch):
        kinds = torch.nn.functional.one_hot(batch.node_type, 3).float()
        return (
            self.gnn(
                self.embed(batch.node_type) + kinds.float() @ torch.ones(3, 8), batch.edge_index
            ).float()
            @ self.out
        )

    parts = {"embed": torch.nn.Embedding(3, 8), "out": torch.nn.Parameter(torch.randn(8))}
    report = check_static(
        make_static(Model(call, gnn=pyg.GIN(8, 8, 2, norm="batch_norm"), **parts)), batches
    )
    assert report, report


def test_noise_hides_no_fault_and_other_randomness_is_no_pass(batches):
    assert check_static(Model(lambda _, b: b.x + torch.randn_like(b.x)), batches)
    noisy = Model(lambda _, b: b.x - b.x.mean(0) + torch.randn_like(b.x))
    assert first_of(check_static(noisy, batches)).kind == "output"
    report = check_static(Model(lambda _, b: b.x[:, torch.randperm(W)]), batches)
    assert not report
    assert "could not be checked in full" in str(report)


def test_a_model_of_forces_that_reads_masks_and_keeps_an_activation(batches):
    def call(self, batch):
        pos = batch.pos.requires_grad_()
        self.kept = self.lin(pos).tanh()
        energy = nn.masked_mean(self.kept, batch.nodes_mask)
        return torch.autograd.grad(energy, pos, create_graph=True)[0]

    model = make_static(Model(call, lin=torch.nn.Linear(3, 2)).double())
    model(batches[0].clone())
    report = check_static(model, batches)
    assert report, report


def test_the_fused_kernel_is_what_is_checked(batches):
    with Calls() as calls:
        assert check_static(make_static(pyg.GIN(W, 4, 1)), batches)
    assert any(op.name() == "isobatch::gather_reduce" for op, _ in calls.seen)
    assert check_static(
        pyg.GINEConv(torch.nn.Sequential(torch.nn.Linear(W, 2)), edge_dim=2), batches
    )


def test_bad_arguments(batches):
    with pytest.raises(ValueError, match="fixed-size batches"):
        check_static(pyg.GCN(W, 2, 1), DataLoader(random_graphs(), 4))
    with pytest.raises(ValueError, match=r"no 'type_vec'.*forward="):
        check_static(pyg.HeteroLinear(W, 2, 3), batches)
    with pytest.raises(ValueError, match="no tensor"):
        check_static(Model(lambda *_: None), batches)


def symmetric_graphs():
    """Paths with leaves. Mirrored nodes tie, but sum their messages in different orders."""
    graphs = []
    for n in range(30, 42):
        edges = torch.stack([torch.arange(1, n), torch.arange(n - 1) // 3])
        edges = torch.cat([edges, edges.flip(0)], 1)
        graphs.append(Data(x=torch.ones(n, W), edge_index=edges[:, torch.randperm(2 * n - 2)]))
    return graphs


@pytest.mark.parametrize(
    "pool",
    [
        lambda: pyg.SortAggregation(5),
        lambda: pyg.SortAggregation(25),
        pyg.MedianAggregation,
        pyg.MaxAggregation,
    ],
)
@pytest.mark.parametrize("last", [torch.tanh, torch.relu])
def test_ties_are_no_finding_and_hide_none(pool, last):
    def model(leak):
        def call(self, batch):
            x = last(self.second(self.first(batch.x, batch.edge_index), batch.edge_index))
            return self.pool(leak(x), batch.batch)

        convs = {"first": pyg.GCNConv(W, 8), "second": pyg.GCNConv(8, 8)}
        return make_static(Model(call, pool=pool(), **convs))

    batches = padded_batches(symmetric_graphs(), nodes=250)
    report = check_static(model(lambda x: x), batches)
    assert report, report
    assert first_of(check_static(model(lambda x: x + x.mean() / 1e4), batches)).kind == "output"
    hidden = model(lambda x: x + (x.mean() - x.mean().detach()))
    assert first_of(check_static(hidden, batches)).kind == "gradient"


def test_a_maximum_of_zero_is_no_finding():
    graphs = random_graphs()
    for graph in graphs:
        graph.x = graph.x.relu().floor()
    report = check_static(make_static(pyg.SAGEConv(W, 2, aggr="max")), padded_batches(graphs))
    assert report, report


@pytest.mark.parametrize("is_static", [False, True])
def test_torchscript_submodules_are_checked(is_static, batches):
    def report(*layers):
        scripted = torch.jit.script(torch.nn.Sequential(*layers))
        model = Model(lambda self, b: self.scripted(b.x), scripted=scripted)
        return check_static(make_static(model, {"scripted": None}) if is_static else model, batches)

    assert report(torch.nn.Linear(W, 2), torch.nn.Tanh())
    finding = first_of(report(torch.nn.Linear(W, 2), torch.nn.BatchNorm1d(2)))
    assert (finding.module, finding.kind) == ("scripted", "output")
    assert "TorchScript" in finding.fix
