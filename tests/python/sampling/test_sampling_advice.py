"""Follows each remedy that the loaders of samples name."""

from itertools import islice

import pytest
import torch
from advice_support import number_in, says
from sampling_support import allow_trimming, assert_sound, roomy, shop, web
from support import (
    allow_sparse_batches,
)
from torch_geometric.data import Data

from isobatch import (
    ClusterData,
    Field,
    FixedSizeClusterLoader,
    FixedSizeLinkNeighborLoader,
    FixedSizeNeighborLoader,
    OverSizeError,
    OverSizeStrategy,
)

pytestmark = [allow_sparse_batches, allow_trimming]
TRIM = OverSizeStrategy.TrimNodesAndEdges
SPARSE = torch.eye(2).to_sparse()


def neighbours(data, *given, **arguments):
    return FixedSizeNeighborLoader(data, [2], *given, **{"batch_size": 8, **arguments})


def without(data, *keys):
    for store, key in keys:
        del (data if store is None else data[store])[key]
    return data


SAMPLING = {
    "Make one with isobatch.ClusterData": (
        lambda: FixedSizeClusterLoader(web()),
        lambda: FixedSizeClusterLoader(ClusterData(web(), 3, log=False)),
    ),
    "Make it bool, or int64": (
        lambda: neighbours(web(), torch.ones(60, dtype=torch.uint8)),
        lambda: neighbours(web(), torch.ones(60, dtype=torch.bool)),
    ),
    "Raise it, or lower batch_size": (
        lambda: neighbours(web(), fixed_size_options=roomy(8)),
        lambda: neighbours(web(), fixed_size_options=roomy(8), batch_size=7),
    ),
    "gives 3 inputs at once.*Raise it": (
        lambda: neighbours(web(), batch_sampler=[[0, 1, 2]], batch_size=2),
        lambda: neighbours(web(), batch_sampler=[[0, 1, 2]], batch_size=3),
    ),
    "choose Error, or a strategy that trims": (
        lambda: neighbours(web(), over_size_strategy=OverSizeStrategy.Skip),
        lambda: neighbours(web(), over_size_strategy=OverSizeStrategy.Error),
    ),
    "or choose OverSizeStrategy.TrimNodesAndEdges": (
        lambda: neighbours(
            web(), fixed_size_options=roomy(10), over_size_strategy=OverSizeStrategy.Error
        ),
        lambda: neighbours(web(), fixed_size_options=roomy(10), over_size_strategy=TRIM),
    ),
    "as many nodes as edges. Say which": (
        lambda: neighbours(web(60, 60, w=torch.ones(60))),
        lambda: neighbours(web(60, 60, w=torch.ones(60)), fields={"w": Field(level="node")}),
    ),
    'Field.level="graph"': (
        lambda: neighbours(web(pos=torch.ones(7))),
        lambda: neighbours(web(pos=torch.ones(7)), fields={"pos": Field(level="graph")}),
    ),
    "sparse, nested or quantised": (
        lambda: neighbours(web(w=torch.eye(60).to_sparse())),
        lambda: neighbours(web(w=torch.eye(60).to_sparse()), exclude_keys=["w"]),
    ),
    "changes its shape or dtype between samples": (
        lambda: neighbours(web(), transform=lambda d: d.update({"w": torch.ones(99 + len(d.x))})),
        lambda: neighbours(
            web(),
            transform=lambda d: d.update({"w": torch.ones(99 + len(d.x))}),
            exclude_keys=["w"],
        ),
    ),
    "holds its edges as edge_index. Convert it": (
        lambda: neighbours(Data(x=torch.ones(2, 1), adj_t=SPARSE)),
        lambda: neighbours(Data(x=torch.ones(2, 1), edge_index=SPARSE.indices().flip(0))),
    ),
    "Name the type that is meant": (
        lambda: neighbours(shop(), "u", fields={"edge_attr": Field(level="node")}),
        lambda: neighbours(shop(), "u", fields={("u", "x"): Field(level="node")}),
    ),
    "nodes is unknown: set num_nodes": (
        lambda: neighbours(without(shop(), ("i", "num_nodes")), "u"),
        lambda: neighbours(shop(), "u"),
    ),
    "give edge_label_index": (
        lambda: FixedSizeLinkNeighborLoader(Data(num_nodes=2), []),
        lambda: FixedSizeLinkNeighborLoader(Data(num_nodes=2), [], torch.tensor([[0], [1]])),
    ),
    "give both, or neither": (
        lambda: FixedSizeLinkNeighborLoader(web(t=torch.arange(60)), [1], time_attr="t"),
        lambda: FixedSizeLinkNeighborLoader(
            web(t=torch.arange(60)), [1], None, None, torch.arange(240), time_attr="t"
        ),
    ),
}


@pytest.mark.filterwarnings("ignore:Unable to accurately infer")
@pytest.mark.parametrize("text", SAMPLING)
def test_the_remedies_of_sampling(text):
    refused, remedied = SAMPLING[text]
    with says(text):
        list(refused())
    torch.manual_seed(0)
    loader = remedied()
    torch.manual_seed(0)
    data = getattr(loader, "data", None) or web()
    batches = list(islice(loader, 3))
    assert batches
    for batch in batches:
        assert_sound(batch, data)


def test_a_sample_over_budget_fits_the_one_that_its_error_names():
    arguments = {"batch_size": 60, "over_size_strategy": OverSizeStrategy.Error}
    data = web()
    with pytest.raises(OverSizeError) as caught:
        list(FixedSizeNeighborLoader(data, [-1], fixed_size_options=roomy(61, 9), **arguments))
    options = roomy(61, number_in(caught, r"at least (\d+)"))
    (batch,) = FixedSizeNeighborLoader(data, [-1], fixed_size_options=options, **arguments)
    assert batch.edges_mask.sum() == 240
