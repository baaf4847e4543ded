"""What a release stores, and how to tell that it has come back whole. Only public names are used.

Recorded files depend on these cases: add new ones, and change none.
"""

import dataclasses
import enum
import random

import numpy as np
import torch
import torch_geometric.nn as pyg
from released_names import is_ours, public_modules
from torch.utils.data import DistributedSampler, IterableDataset, Sampler, WeightedRandomSampler
from torch_geometric import EdgeIndex
from torch_geometric.data import Batch, Data, Dataset, HeteroData, InMemoryDataset
from torch_geometric.data.data import BaseData

import isobatch
from isobatch import (
    ArrayLoader,
    DataLoader,
    Field,
    FixedSizeClusterLoader,
    FixedSizeCollater,
    FixedSizeDataLoader,
    FixedSizeLinkNeighborLoader,
    FixedSizeNeighborLoader,
    FixedSizeOptions,
    FixedSizeStrategy,
    GraphTable,
    OverSizeStrategy,
    StreamPackingSampler,
    check_static,
    ipu,
    make_static,
    nn,
    transforms,
    unpad,
)

BUYS, BOUGHT = ("u", "buys", "i"), ("i", "rev_buys", "u")
STREAM, TIGHT = FixedSizeStrategy.StreamPack, FixedSizeStrategy.TightPack


def _features(rows, width=4, start=0):
    return (torch.arange(start, start + rows * width).view(rows, width) * 37 % 64 - 30) / 16


def _ends(count, sources, targets, start=0):
    steps = torch.arange(start, start + count)
    return torch.stack([(steps * 7 + steps // 5) % sources, (steps * 3 + steps // 7) % targets])


def graphs(count=40, **extras):
    sizes = [2 + i * i % 7 for i in range(count)]
    return [
        Data(
            x=_features(n, start=i),
            edge_index=_ends(n + i % 4, n, n, i),
            y=torch.tensor([i]),
            **{key: make(i, n) for key, make in extras.items()},
        )
        for i, n in enumerate(sizes)
    ]


def clouds():
    return graphs(pos=lambda i, n: _features(n, 3, i))


def rich_graphs():
    return graphs(
        6,
        name=lambda i, n: f"gräph {i}",
        face=lambda i, n: torch.arange(3 * (i + 1)).view(3, -1) % n,
        meta=lambda i, n: {"depth": torch.arange(n), "flags": [torch.tensor([True])]},
        weight=lambda i, n: i / 4,
        half=lambda i, n: _features(n).bfloat16(),
        array=lambda i, n: np.arange(i),
    )


def shop(users=30, items=20):
    data = HeteroData()
    data["u"].x, data["i"].num_nodes = _features(users), items
    data[BUYS].edge_index = _ends(3 * users, users, items)
    data[BOUGHT].edge_index = data[BUYS].edge_index.flip(0)
    return data


def web():
    return Data(
        x=_features(60), y=torch.arange(60), edge_index=_ends(200, 60, 60), t=torch.arange(60) % 9
    )


class Stored(InMemoryDataset):
    def __init__(self, items, transform=None):
        super().__init__(None, transform)
        self.data, self.slices = self.collate(items)


class Lazy(Dataset):
    def __init__(self, items, transform=None):
        super().__init__(None, transform)
        self.items = items

    def len(self):
        return len(self.items)

    def get(self, index):
        return self.items[index].clone()


class Stream(IterableDataset):
    def __iter__(self):
        return iter(graphs())


class NumpyShuffle(Sampler):
    def __len__(self):
        return 40

    def __iter__(self):
        return iter(random.sample(np.random.permutation(40).tolist(), 40))


class Stripes(isobatch.ClusterData):
    """Clusters that do not depend on the version of METIS."""

    def _metis(self, edge_index, num_nodes):
        return torch.arange(num_nodes) % self.num_parts


def _jitter(data):
    return data.update({"x": data.x + torch.randint(9, ())})


def _grow(data):
    return data.update({"x": data.x.repeat(2, 1)})


def _flip():
    return transforms.Compose([transforms.Constant(), transforms.RandomFlip(0)])


def _fixed(dataset=None, strategy=STREAM, nodes=24, cls=FixedSizeDataLoader, **arguments):
    dataset = Stored(graphs()) if dataset is None else dataset
    options = FixedSizeOptions(nodes, 50, 6)
    return cls(dataset, fixed_size_options=options, fixed_size_strategy=strategy, **arguments)


def _padded(dataset=None, **arguments):
    return _fixed(dataset, FixedSizeStrategy.PadToMax, 41, **arguments)


def _arrays(strategy, **arguments):
    return _fixed(None, strategy, 41, ArrayLoader, shuffle=True, **arguments)


def _neighbours(data=None, **arguments):
    return FixedSizeNeighborLoader(data or web(), [2, 2], batch_size=16, **arguments)


def _links(**arguments):
    return FixedSizeLinkNeighborLoader(web(), [1], batch_size=48, **arguments)


def _clusters(**arguments):
    return FixedSizeClusterLoader(Stripes(web(), 7, log=False), None, 2, **arguments)


def _own_generator():
    return torch.Generator().manual_seed(torch.initial_seed())


def _packing_sampler():
    return StreamPackingSampler(graphs(), 5, 20, base_sampler=NumpyShuffle())


def _two_a_step():
    return ipu.Options().deviceIterations(2)


LOADERS = {
    "variable": lambda: DataLoader(Stored(graphs()), 4, True),
    "variable, list": lambda: DataLoader(graphs(), 4, True, drop_last=True),
    "variable, generator": lambda: DataLoader(graphs(), 4, True, generator=_own_generator()),
    "variable, transform": lambda: DataLoader(Lazy(graphs(), _jitter), 4, True),
    "variable, workers": lambda: DataLoader(Lazy(graphs()), 4, True, num_workers=1),
    "variable, sampler": lambda: DataLoader(graphs(), 4, sampler=NumpyShuffle()),
    "variable, rank": lambda: DataLoader(graphs(), 4, sampler=DistributedSampler(graphs(), 2, 1)),
    "variable, stream": lambda: DataLoader(Stream(), 4),
    "variable, packing sampler": lambda: DataLoader(graphs(), batch_sampler=_packing_sampler()),
    "padded": lambda: _padded(shuffle=True),
    "padded, transform": lambda: _padded(Lazy(graphs(), _jitter), shuffle=True),
    "padded, workers": lambda: _padded(Lazy(graphs(), _jitter), shuffle=True, num_workers=1),
    "padded, weighted": lambda: _padded(sampler=WeightedRandomSampler(range(40), 33)),
    "padded, sampler": lambda: _padded(sampler=NumpyShuffle()),
    "padded, seed": lambda: _padded(shuffle=True, seed=4),
    "padded, packing sampler": lambda: _padded(batch_sampler=_packing_sampler()),
    "stream": lambda: _fixed(shuffle=True),
    "stream, in order": lambda: _fixed(),
    "stream, generator": lambda: _fixed(shuffle=True, generator=_own_generator()),
    "stream, pinned": lambda: _fixed(shuffle=True, steps_per_epoch=14),
    "stream, rank": lambda: _fixed(shuffle=True, rank=1, world_size=2),
    "stream, iterable": lambda: _fixed(Stream(), steps_per_epoch=14),
    "stream, growing": lambda: _fixed(Lazy(graphs(), _grow), nodes=50, shuffle=True),
    "stream, steps": lambda: _fixed(shuffle=True, options=_two_a_step()),
    "stream, skip": lambda: _fixed(nodes=6, shuffle=True, over_size_strategy=OverSizeStrategy.Skip),
    "tight": lambda: _fixed(None, TIGHT, shuffle=True),
    "tight, lazy": lambda: _fixed(Lazy(graphs()), TIGHT, shuffle=True, drop_last=True),
    "tight, seed": lambda: _fixed(GraphTable.from_dataset(graphs()), TIGHT, shuffle=True, seed=3),
    "tight, rank": lambda: _fixed(None, TIGHT, sampler=DistributedSampler(graphs(), 2, 0, seed=5)),
    "arrays, padded": lambda: _arrays(FixedSizeStrategy.PadToMax, drop_last=True),
    "arrays, stream": lambda: _arrays(STREAM, seed=2),
    "arrays, tight": lambda: _arrays(TIGHT, index_dtype="int32"),
    "arrays, rank": lambda: _arrays(TIGHT, rank=1, world_size=2),
    "neighbours": lambda: _neighbours(shuffle=True),
    "neighbours, rank": lambda: _neighbours(shuffle=True, rank=0, world_size=1, seed=6),
    "neighbours, temporal": lambda: _neighbours(time_attr="t", shuffle=True),
    "neighbours, transform": lambda: _neighbours(shuffle=True, transform=_jitter),
    "neighbours, typed": lambda: FixedSizeNeighborLoader(shop(), [2], "u", batch_size=7),
    "links": lambda: _links(neg_sampling_ratio=1, shuffle=True),
    "links, triplets": lambda: _links(neg_sampling={"mode": "triplet", "amount": 2}),
    "clusters": lambda: _clusters(shuffle=True),
    "variable, native transform": lambda: DataLoader(Stored(clouds(), _flip()), 4, True),
    "tight, native transform": lambda: _fixed(Stored(clouds(), _flip()), TIGHT, shuffle=True),
    "drop-in neighbours": lambda: isobatch.NeighborLoader(web(), [2], batch_size=16, shuffle=True),
    "drop-in links": lambda: isobatch.LinkNeighborLoader(
        web(), [1], batch_size=48, shuffle=True, neg_sampling_ratio=1, exclude_own_links=True
    ),
    "drop-in clusters": lambda: isobatch.ClusterLoader(
        Stripes(web(), 7, log=False), batch_size=2, shuffle=True
    ),
}


def build_loader(name, seed):
    """As a new process would, with its generators wherever they happen to be."""
    torch.manual_seed(seed)
    np.random.seed(seed)
    random.seed(seed)
    return LOADERS[name]()


def members(batch):
    """What tells a batch from any other: its real graphs or rows, and the sum of their features."""
    if isinstance(batch, dict):
        return {"y": batch["y"][batch["graphs_mask"]].tolist(), "x": float(batch["x"].sum())}
    if "graphs_mask" in batch and len(batch.graphs_mask) > batch.num_graphs:
        return {"y": batch.y[batch.graphs_mask].tolist(), "x": float(batch.x.sum())}
    keys = ("pos", "y", "n_id", "e_id", "edge_label_index", "dst_neg_index", "x")
    return {
        " ".join([*([] if store._key is None else [str(store._key)]), key]): (
            float(store[key].sum()) if key in ("x", "pos") else store[key].tolist()
        )
        for store in unpad(batch).stores
        for key in keys
        if key in store
    }


def _model_batch():
    return FixedSizeCollater(FixedSizeOptions(30, 41, 5), add_masks_to_batch=True)(graphs(4))


def _layer_calls():
    """By the name of a layer: its arguments, and those of a call."""
    batch = Batch.from_data_list(graphs(4))
    x, edges, index = batch.x, batch.edge_index, batch.batch
    plain = ("Sum", "Mean", "Min", "Max", "Median")
    convs = ("GCNConv", "GATConv", "GATv2Conv", "ClusterGCNConv", "MFConv", "HypergraphConv")
    return {
        **{f"{name}Aggregation": ((), (x, index)) for name in plain},
        **dict.fromkeys(convs, ((4, 3), (x, edges))),
        **dict.fromkeys(("InstanceNorm", "LayerNorm", "GraphNorm"), ((4,), (x, index))),
        **dict.fromkeys(("GraphSizeNorm", "PairNorm", "MeanSubtractionNorm"), ((), (x, index))),
        **dict.fromkeys(("HeteroBatchNorm", "HeteroLayerNorm"), ((4, 4), (x, index))),
        "BatchNorm": ((4,), (x,)),
        "DiffGroupNorm": ((4, 2), (x,)),
        "DynamicEdgeConv": ((torch.nn.Linear(8, 3), 2), (x, index)),
        "HeteroLinear": ((4, 3, 4), (x, index)),
        "PowerMeanAggregation": ((2.0, True), (x.abs(), index)),
        "QuantileAggregation": (([0.3, 0.9],), (x, index)),
        "SortAggregation": ((2,), (x, index)),
        "SplineConv": ((4, 3, 2, 3), (x, edges, (_features(edges.size(1), 2) + 2) / 4.2)),
    }


def _static_models():
    trained = make_static(pyg.GIN(4, 5, 2, norm="batch_norm"), levels={"norms": "node"})
    batch = _model_batch()
    trained(batch.x, batch.edge_index, padding=batch)
    return {
        "static GIN": trained.eval(),
        "static GCN": make_static(pyg.GCN(4, 5, 2, norm="graph_norm")),
        "static GAT": make_static(pyg.GAT(4, 6, 2, heads=2, norm="batch_norm")),
        "static SAGE": make_static(pyg.GraphSAGE(4, 5, 2, aggr="median")),
        "static EdgeCNN": make_static(pyg.EdgeCNN(4, 5, 2, jk="cat")),
        "static PNA": make_static(
            pyg.PNA(4, 6, 2, aggregators=["max"], scalers=["linear"], deg=torch.tensor([1, 2]))
        ),
    }


def _classes():
    """A pickle finds each by its module's path."""
    values = [getattr(module, key) for module in public_modules() for key in module.__all__]
    return [value for value in values if isinstance(value, type) and is_ours(value)]


def stored_objects(table_folder):
    torch.manual_seed(0)
    typed = [shop(3, 2), shop(4, 3)]
    table, on_disk = (
        GraphTable.from_dataset(rich_graphs()),
        GraphTable.write(table_folder, graphs(8)),
    )
    indexed = [Data(edge_index=EdgeIndex(g.edge_index), x=g.x) for g in graphs(3)]
    loader = _fixed(None, TIGHT)
    return {
        "options": FixedSizeOptions(9, 12, 3, 1, -0.5, -100, {"name": ""}, field_budgets={"f": 7}),
        "typed options": FixedSizeOptions({"u": 8, "i": 6}, {BUYS: 21, BOUGHT: 22}, 4),
        "strategies": [*FixedSizeStrategy, *OverSizeStrategy, *ipu.OutputMode],
        "fields": [Field(), Field(level="edge", fill=1.5), Field(fill=-1, offset=False)],
        "ipu options": ipu.Options().deviceIterations(3).replicationFactor(2),
        "table": table,
        "part of a table": table[[4, 1]],
        "typed table": GraphTable.from_dataset(typed),
        "table of EdgeIndex": GraphTable.from_dataset(indexed),
        "table of arrays": GraphTable.from_dataset([{"x": np.ones((n, 2))} for n in (1, 3)]),
        "table on disk": on_disk,
        "part of a table on disk": on_disk[2:7][[3, 0]],
        "batch": next(iter(DataLoader(rich_graphs(), 3, follow_batch=["face"]))),
        "fixed batch": list(FixedSizeDataLoader(rich_graphs(), 5, follow_batch=["face"])),
        "typed fixed batch": next(iter(FixedSizeDataLoader(typed, 4))),
        "step": list(_fixed(options=ipu.Options().deviceIterations(4)))[-1],
        "stats": [*loader] and loader.stats,
        "samples": list(_neighbours())[-2:],
        "disjoint sample": list(_neighbours(time_attr="t"))[-1],
        "typed sample": list(_neighbours(shop(), input_nodes="i"))[-1],
        "sample of links": list(_links(neg_sampling_ratio=0.5))[-1],
        "sample of triplets": list(_links(neg_sampling={"mode": "triplet", "amount": 2}))[-1],
        "sample of clusters": next(iter(_clusters())),
        "report": check_static(pyg.MLP([4, 5, 3]), [_model_batch()]),
        "table with a transform": GraphTable.from_dataset(
            clouds()[:3],
            transform=transforms.Compose([transforms.KNNGraph(1), transforms.Constant()]),
        ),
        "options with widths": FixedSizeOptions.plan(graphs(), 4),
        "classes": _classes(),
        "errors": [isobatch.OverSizeError("a"), isobatch.StaticError("b"), ipu.Error("c")],
        **{name: getattr(nn, name)(*arguments) for name, (arguments, _) in _layer_calls().items()},
        **_static_models(),
    }


def _describe_graph(graph):
    stores = {str(store._key): describe(dict(store)) for store in graph.stores}
    found = {"class": type(graph).__name__, "stores": stores}
    if not isinstance(graph, Batch):
        return found
    if "graphs_mask" in graph and len(graph.graphs_mask) > graph.num_graphs:
        return {**found, "graphs": graph.num_graphs}
    found |= {"graphs": graph.num_graphs, "first": describe(graph.get_example(0))}
    return {**found, "unpadded": describe(unpad(graph))} if "graphs_mask" in graph else found


def _describe_module(module):
    found = {"state": describe(dict(module.state_dict())), "training": module.training}
    name = type(module).__name__
    if name in _layer_calls():
        return {**found, "is ours": type(module) is getattr(nn, name)} | {
            "output": module(*_layer_calls()[name][1]).detach()
        }
    batch = _model_batch()
    out = module(batch.x, batch.edge_index, batch=batch.batch, padding=batch)
    return {**found, "class": name, "output": out[batch.nodes_mask].detach()}


def describe(value):
    """What a user can see of a value, in types that `torch.load` takes as safe."""
    if isinstance(value, type):
        return value.__name__
    if isinstance(value, BaseData):
        return _describe_graph(value)
    if isinstance(value, torch.nn.Module):
        return _describe_module(value)
    if isinstance(value, GraphTable):
        loaded = next(iter(DataLoader(value, len(value))))
        return [describe(list(value)), describe(loaded), value.nbytes, value.path is None]
    if isinstance(value, EdgeIndex):
        return ["EdgeIndex", value.as_tensor()]
    if isinstance(value, np.ndarray):
        return ["array", torch.tensor(value)]
    if isinstance(value, dict):
        return {str(key): describe(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [describe(part) for part in value]
    if isinstance(value, enum.Enum):
        return [str(value), value.value, type(value)[value.name] is value]
    if isinstance(value, FixedSizeOptions):
        return [repr(value), FixedSizeOptions.from_json(value.to_json()) == value]
    if isinstance(value, Field):
        return [value.level, value.fill, value.offset, value == dataclasses.replace(value)]
    if isinstance(value, ipu.Options):
        return len(next(iter(_fixed(options=value))).graphs_mask)
    if isinstance(value, isobatch.LoaderStats):
        names = ("num_batches", "num_graphs", "fill", "skipped", "num_trimmed", "trimmed")
        return describe([getattr(value, name) for name in names])
    if isinstance(value, isobatch.StaticReport | Exception):
        return [type(value).__name__, str(value)]
    return value


def attributes(table_folder):
    """The public attributes of instances, which their classes do not list."""
    made = [build_loader(name, 0) for name in ("variable", "tight", "arrays, tight", "clusters")]
    made += [_neighbours(), _links(), _packing_sampler(), FixedSizeOptions(2)]
    made += [FixedSizeCollater(FixedSizeOptions(2)), GraphTable.open(table_folder)]
    made += [ipu.Options()]
    stock = {*dir(torch.utils.data.DataLoader([0]))} - {"batch_size", "dataset", "sampler"}
    return {
        type(value).__name__: sorted(k for k in dir(value) if k[0] != "_" and k not in stock)
        for value in made
    }
