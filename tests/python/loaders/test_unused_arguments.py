"""An argument that a loader cannot honour is warned of, and one that it honours is not."""

import pytest
import torch
from sampling_support import OneHopSampler, allow_trimming, roomy, web
from support import Lazy, Stored, allow_sparse_batches, every_source, graph, packed, varied
from torch.utils.data import DistributedSampler
from torch_geometric.data import Data

from isobatch import (
    ArrayLoader,
    ClusterData,
    DataLoader,
    Field,
    FixedSizeClusterLoader,
    FixedSizeCollater,
    FixedSizeDataLoader,
    FixedSizeLinkNeighborLoader,
    FixedSizeNeighborLoader,
    FixedSizeOptions,
    IsobatchWarning,
    pack,
)

pytestmark = [allow_sparse_batches, allow_trimming]


def graphs():
    return [graph(n, name="a", y=torch.tensor([n]), edge_attr=torch.ones(n + 1)) for n in (3, 5)]


def fixed(cls=FixedSizeDataLoader, fields=None, **budget):
    return cls(graphs(), fixed_size_options=FixedSizeOptions(12, 12, 3, **budget), fields=fields)


def sampled(cls=FixedSizeNeighborLoader, budget=None, **arguments):
    data = web(names=list(range(60)), u=torch.ones(2))
    options = FixedSizeOptions(700, 3000, **budget or {})
    return cls(data, [1], batch_size=60, fixed_size_options=options, **arguments)


def with_another_collate_fn():
    loader = fixed()
    loader.collate_fn = list
    return loader


UNUSED = {
    "the fill of 'x' is not used": lambda: DataLoader(graphs(), fields={"x": Field(fill=1)}),
    "the Field of 'name' is not used": lambda: fixed(fields={"name": Field(fill=1)}),
    "Field of 'name' is not used": lambda: DataLoader(
        graphs(), fields={"name": Field(level="node")}
    ),
    "pad_graph_defaults names 'nam'.*'name'": lambda: fixed(pad_graph_defaults={"nam": ""}),
    r"pad_graph_defaults\['x'\] is not used.*Field": lambda: fixed(pad_graph_defaults={"x": 1}),
    r"\['y'\] is not used.*a number": lambda: fixed(pad_graph_defaults={"y": "none"}),
    r"\['y'\] is not used.*shape": lambda: fixed(ArrayLoader, pad_graph_defaults={"y": [1, 2]}),
    "field_budgets names 'faces'": lambda: fixed(field_budgets={"faces": 9}),
    "field_budgets names 'x', which has no length": lambda: fixed(field_budgets={"x": 9}),
    "follow_batch for 'name'": lambda: ArrayLoader(graphs(), follow_batch=["name"]),
    "fields names 'z'": lambda: [FixedSizeOptions.plan(graphs(), 2, fields={"z": Field()})],
    "exclude_keys names 'names'": lambda: [
        FixedSizeOptions.from_dataset(graphs(), 2, exclude_keys=["names"])
    ],
    "fields names 'w'": lambda: [FixedSizeCollater(roomy(), fields={"w": Field()})(graphs()[:1])],
    "collate_fn is ignored": with_another_collate_fn,
    "pin_memory_device": lambda: packed(graphs(), pin_memory_device="cuda"),
    "seed is not used: without shuffle": lambda: pack([1], 1, max_graphs=1, shuffle=False, seed=2),
    "seed is not used for the order: the generator": lambda: packed(
        graphs(), shuffle=True, seed=1, generator=torch.Generator()
    ),
    "seed is not used for the order: the DistributedSampler": lambda: packed(
        graphs(), seed=1, sampler=DistributedSampler(graphs(), 1, 0)
    ),
    "generator is not used": lambda: sampled(rank=0, world_size=1, generator=torch.Generator()),
    "num_graphs is not used": lambda: sampled(budget={"num_graphs": 9}),
    "graph_pad_value is not used": lambda: sampled(budget={"graph_pad_value": 1}),
    "field_budgets is not used": lambda: sampled(budget={"field_budgets": {"x": 1}}),
    "max_graph_nodes is not used": lambda: sampled(budget={"max_graph_nodes": 9}),
    "pads only lists": lambda: sampled(budget={"pad_graph_defaults": {"x": 1}}),
    "filter_per_worker": lambda: sampled(filter_per_worker=False),
    "custom_cls": lambda: sampled(custom_cls=Data),
    "temporal_strategy": lambda: sampled(temporal_strategy="last"),
    "worker_init_fn": lambda: sampled(worker_init_fn=print, num_workers=1),
    "neg_sampling is not used": lambda: sampled(
        FixedSizeLinkNeighborLoader, neg_sampling="triplet", neg_sampling_ratio=1
    ),
    "replace is not used": lambda: FixedSizeNeighborLoader(
        data := web(),
        [1],
        fixed_size_options=roomy(),
        replace=True,
        neighbor_sampler=OneHopSampler(data.edge_index),
    ),
    "the offset of 'y'": lambda: sampled(fields={"y": Field(offset=True)}),
    "the offset of 'edge_index'": lambda: sampled(fields={"edge_index": Field(offset=False)}),
    "the fill of 'edge_index'": lambda: sampled(fields={"edge_index": Field(fill=0)}),
    "the fill of 'u'": lambda: sampled(fields={"u": Field(fill=0)}),
    "the fill of 'names'": lambda: sampled(fields={"names": Field(fill=0)}),
    "the level of 'n_id'": lambda: sampled(fields={"n_id": Field(level="edge")}),
    "the level of 'u'": lambda: sampled(fields={"u": Field(level="own")}),
    "exclude_keys names 'edge_atr'": lambda: FixedSizeClusterLoader(
        ClusterData(web(), 2, log=False), exclude_keys=["edge_atr"]
    ),
}


@pytest.mark.parametrize("text", UNUSED)
def test_an_argument_that_does_nothing_is_warned_of(text):
    with pytest.warns(IsobatchWarning, match=text):
        list(UNUSED[text]())


@every_source
@pytest.mark.parametrize("cls", [DataLoader, FixedSizeDataLoader])
def test_only_a_misspelt_key_in_exclude_keys_is_warned_of(cls, source):
    dataset = source([data.update({"edge_attrs": data.x}) for data in graphs()])
    assert "edge_attr" in next(iter(cls(dataset, 3, exclude_keys=["edge_attrs", "unheard_of"])))
    with pytest.warns(IsobatchWarning, match="names 'edge_atr'.*Did you mean 'edge_attr'"):
        list(cls(dataset, 3, exclude_keys=["edge_atr"]))


def test_arguments_that_are_honoured_are_not_warned_of():
    budget = {"pad_graph_defaults": {"names": -1}, "node_pad_value": 2}
    fields = {"u": Field(level="graph"), "y": Field(level="node", offset=False, fill=-100)}
    batch = next(iter(sampled(budget=budget, fields=fields, exclude_keys=["e_id", "edge_attr"])))
    assert (batch.names[-1], batch.x[-1, 0], batch.y[-1]) == (-1, 2, -100)
    options = FixedSizeOptions(20, 20, 3, pad_graph_defaults={"gone": 1}, field_budgets={"gone": 1})
    for dataset in (Stored(varied(2)), Lazy(varied(2))):
        assert (
            len(list(FixedSizeDataLoader(dataset, 3, False, options, exclude_keys=["gone"]))) == 1
        )
