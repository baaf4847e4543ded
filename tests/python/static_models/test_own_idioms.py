"""Users' own losses, attention layers and link predictors, on fixed-size batches."""

import pytest
import torch
from static_support import CLOSE, WIDTH, Model, assert_as_stock, padded_batches, random_graphs
from torch.nn import Embedding, Linear
from torch.nn import functional as F
from torch_geometric import nn as pyg
from torch_geometric.data import HeteroData
from torch_geometric.utils import to_dense_batch

from isobatch import Field, FixedSizeLinkNeighborLoader, StaticError, make_static, nn

WEIGHTS = torch.tensor([1.0, 2, 3, 4])
LABELS, MASK = torch.tensor([0, 3, 1, 3, 2, -7]), torch.tensor([1, 1, 0, 1, 1, 0]).bool()


def focal(out, y, reduction="mean"):
    losses = F.cross_entropy(out, y, reduction="none")
    losses = losses * (1 - (-losses).exp()) ** 2
    return losses if reduction == "none" else losses.mean()


class RootOfMean(torch.nn.CrossEntropyLoss):
    def forward(self, out, y):
        return super().forward(out, y).sqrt()


NOT_MEANS = [
    lambda out, y, reduction="mean": F.cross_entropy(out, y, WEIGHTS, reduction=reduction),
    lambda out, y, reduction="mean": F.cross_entropy(out, y, ignore_index=3, reduction=reduction),
    lambda out, y, reduction="sum": F.cross_entropy(out, y, reduction=reduction),
    RootOfMean(),
    lambda out, y: F.cross_entropy(out, y),
]


def scores():
    return torch.randn(6, 4).masked_fill(~MASK[:, None], torch.nan).requires_grad_()


@pytest.mark.parametrize("criterion", [focal, *NOT_MEANS])
def test_any_criterion_gets_the_real_rows(criterion):
    out = scores()
    losses = nn.masked_loss(criterion, out, LABELS, MASK), criterion(out[MASK], LABELS[MASK])
    torch.testing.assert_close(*[(x, torch.autograd.grad(x, out)) for x in losses])
    nothing = nn.masked_loss(criterion, out, LABELS, torch.zeros_like(MASK))
    assert nothing == 0
    assert not torch.autograd.grad(nothing, out)[0].any()


def test_a_plain_mean_compiles():
    out, compiled = scores(), torch.compile(nn.masked_loss, fullgraph=True, backend="eager")
    torch.testing.assert_close(compiled(focal, out, LABELS, MASK), focal(out[MASK], LABELS[MASK]))


@pytest.mark.parametrize("criterion", NOT_MEANS)
def test_at_a_fixed_shape_any_other_criterion_is_refused(criterion):
    with pytest.raises((RuntimeError, StaticError), match="Compute it from masked_mean"):
        nn.masked_loss(criterion, scores(), LABELS, MASK, across_ranks=True)


def attention(fill, back):
    def call(self, b):
        x = self.lin(b.x)
        h, mask = to_dense_batch(x, b.batch)
        weights = (h @ h.mT).masked_fill(~mask[:, None], fill).softmax(-1)
        return x + back(weights @ h, mask, len(x))

    return Model(call, lin=Linear(WIDTH, 4)).double()


def test_attention_over_a_dense_batch():
    batches = padded_batches(random_graphs())
    with pytest.raises(StaticError, match=r"from_dense_batch\(h, mask, len\(x\)\)"):
        make_static(attention(-1e9, lambda h, mask, _: h[mask]), check=batches)
    with pytest.raises(StaticError, match="finite number, such as -1e9"):
        make_static(attention(-torch.inf, nn.from_dense_batch), check=batches)
    stock = attention(-torch.inf, lambda h, mask, _: h[mask])
    assert_as_stock(attention(-1e9, nn.from_dense_batch), batches, stock=stock, check=batches)


def test_the_way_back_from_a_dense_batch():
    x, mask = torch.randn(2, 3, 4, 2), MASK.view(2, 3)
    assert torch.equal(nn.from_dense_batch(x, mask, 5), torch.cat([x[mask], 0 * x[0, :1]]))
    with pytest.raises(RuntimeError, match="more than num_nodes"):
        nn.from_dense_batch(x, mask, 3)


def test_the_check_needs_no_pyg_lib():
    def call(self, b):
        rows = pyg.fps(b.pos, b.batch, 0.5, random_start=False)
        return self.pool(self.lin(b.x)[rows], b.batch[rows])

    batches = padded_batches(random_graphs())
    model = Model(call, lin=Linear(WIDTH, 2), pool=pyg.global_mean_pool).double()
    make_static(model, check=batches)
    model.pool = lambda x, _: x.mean(0)
    with pytest.raises(StaticError, match="lets padding into"):
        make_static(model, check=batches)


class LinkPredictor(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.users, self.items = Embedding(9, 3), Embedding(7, 3)

    def forward(self, n_id_dict, edge_label_index):
        users, items = self.users(n_id_dict["user"]), self.items(n_id_dict["item"])
        return (users[edge_label_index[0]] * items[edge_label_index[1]]).sum(1)


def test_a_heterogeneous_link_predictor():
    data, rates = (
        HeteroData(user={"num_nodes": 9}, item={"num_nodes": 7}),
        ("user", "rates", "item"),
    )
    data[rates].edge_index = torch.stack([torch.randint(9, (20,)), torch.randint(7, (20,))])

    def loader(**arguments):
        return FixedSizeLinkNeighborLoader(data, [2], (rates, None), batch_size=5, **arguments)

    with pytest.raises(StaticError, match=r"fields=\{'n_id': Field\(fill=0\)\}"):
        make_static(LinkPredictor(), check=loader())
    filled = loader(fields={"n_id": Field(fill=0)})
    make_static(LinkPredictor(), check=filled)

    def forward(model, batch):
        return model(batch.n_id_dict, batch[rates].edge_label_index)

    model, batch = LinkPredictor().double(), next(iter(filled))
    static = make_static(model, check=filled, forward=forward)
    out = static(batch.n_id_dict, batch[rates].edge_label_index, padding=batch)
    torch.testing.assert_close(out, forward(model, batch), **CLOSE)
    with pytest.raises(ValueError, match="needs check=loader"):
        make_static(model, forward=forward)
