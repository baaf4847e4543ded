"""Each error or warning of the loaders is provoked, and then its remedy is followed."""

import re
import warnings

import numpy as np
import pytest
import torch
from advice_support import number_in, says
from sampling_support import allow_trimming, web
from support import (
    Lazy,
    Stored,
    Stream,
    allow_sparse_batches,
    assert_same,
    flat,
    graph,
    hetero,
    iterations,
    members,
    numbered,
    packed,
    varied,
)
from torch.utils.data import DistributedSampler, RandomSampler
from torch_geometric.data import Batch, Data
from torch_geometric.transforms import AddSelfLoops

from isobatch import (
    ArrayLoader,
    DataLoader,
    Field,
    FixedSizeCollater,
    FixedSizeDataLoader,
    FixedSizeNeighborLoader,
    FixedSizeOptions,
    FixedSizeStrategy,
    GraphTable,
    InvalidGraphError,
    IsobatchWarning,
    OverSizeStrategy,
    StreamPackingSampler,
    pack,
    unpad,
)

pytestmark = [allow_sparse_batches, allow_trimming]

TIGHT = FixedSizeStrategy.TightPack
TRIM = OverSizeStrategy.TrimNodesAndEdges


def fixed(dataset, **arguments):
    return FixedSizeDataLoader(dataset, 3, **arguments)


def plain(dataset, **arguments):
    return DataLoader(dataset, 2, **arguments)


def lazily(dataset, **arguments):
    """The schema is that of the graphs that come first."""
    options = FixedSizeOptions(20, 20, 3)
    return FixedSizeDataLoader(Stream(dataset), fixed_size_options=options, **arguments)


def assert_gives(loader, graphs, without=()):
    """The real graphs of an epoch are these, in any order."""
    batches = [unpad(batch) for batch in loader]
    found = sorted(flat(batch.to_data_list() for batch in batches), key=lambda data: int(data.y))
    assert_same(*(Batch.from_data_list(list(g), exclude_keys=without) for g in (found, graphs)))
    assert not any(key in batch.keys() for key in without for batch in batches)  # noqa: SIM118


def with_key(values, key="w", count=2):
    """The last graph takes the second value."""
    graphs = numbered([3] * (count - 1) + [4])
    for data in graphs:
        value = values[data is graphs[-1]]
        data[key] = value(data) if callable(value) else value
    return graphs


def typed(count, **last):
    graphs = [hetero(3, 2) for _ in range(count)]
    for number, data in enumerate(graphs):
        data.y = torch.tensor([number])
    graphs[-1]["u"].update(last)
    return graphs


ONE, DEEP = torch.ones(1), torch.zeros([1] * 17)
SPARSE = torch.eye(2).to_sparse()
TO_EXCLUDE = {
    "a missing key": (plain, lambda: with_key([None, ONE])),
    "a missing key of one type": (fixed, lambda: typed(2, w=torch.ones(3))),
    "a missing part": (fixed, lambda: with_key([{"a": ONE}, {"b": ONE}])),
    "a list of another length": (plain, lambda: with_key([[ONE], [ONE, ONE]])),
    "a value of another kind": (fixed, lambda: with_key([ONE, "text"])),
    "a later key": (lazily, lambda: with_key([None, ONE], count=70)),
    "a later dtype": (lazily, lambda: with_key([ONE.long(), ONE], count=67)),
    "a sparse tensor": (fixed, lambda: with_key([SPARSE, SPARSE])),
    "too many dimensions": (fixed, lambda: with_key([DEEP, DEEP])),
    "an index of bools": (fixed, lambda: with_key([torch.ones(2).bool()] * 2, "w_index")),
}


@pytest.mark.parametrize(("load", "make"), TO_EXCLUDE.values(), ids=TO_EXCLUDE)
def test_the_key_that_a_message_names_can_be_excluded(load, make):
    graphs = make()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", IsobatchWarning)
        with pytest.raises(ValueError, match="in exclude_keys") as caught:
            list(load(graphs))
    key = re.search(r"list '(\w+)' in exclude_keys", str(caught.value))[1]
    assert_gives(load(graphs, exclude_keys=[key]), graphs, without=[key])


def rings():
    return [graph(n, n, y=torch.tensor([n]), w=torch.rand(n)) for n in (3, 4)]


TO_OVERRIDE = {
    "an open level": (fixed, rings, "w"),
    "a length that varies": (
        fixed,
        lambda: with_key([ONE, torch.ones(2)], "edge_attr"),
        "edge_attr",
    ),
    "an id": (plain, lambda: with_key([ONE.long(), ONE.long()], "sample_index"), "sample_index"),
    "a float": (fixed, lambda: with_key([ONE, ONE], "refractive_index"), "refractive_index"),
    "a batch effect": (fixed, lambda: with_key([ONE, ONE], "batch_effect"), "batch_effect"),
    "no nodes": (
        plain,
        lambda: [Data(y=torch.tensor([i]), w_index=torch.tensor([3, 4])) for i in range(2)],
        "w_index",
    ),
}


@pytest.mark.filterwarnings("ignore:Unable to accurately infer")
@pytest.mark.parametrize(("load", "make", "key"), TO_OVERRIDE.values(), ids=TO_OVERRIDE)
def test_the_override_that_a_message_shows_can_be_pasted(load, make, key):
    graphs = make()
    with says("fields=") as caught:
        list(load(graphs))
    fields = eval(re.search(r"fields=(\{.*?\)\})", str(caught.value))[1], {"Field": Field})
    (batch,) = map(unpad, load(graphs, fields=fields))
    assert torch.equal(batch[key], torch.cat([data[key] for data in graphs]))


@pytest.mark.parametrize(
    ("values", "key", "given", "text", "remedy"),
    [
        ([torch.tensor([9, 9])] * 2, "w_index", None, "offset=False", Field(offset=False)),
        ([torch.tensor([-1, -1])] * 2, "w_index", None, "ignore_index=-1", Field(ignore_index=-1)),
        (
            [torch.tensor([0, 0])] * 2,
            "w_index",
            Field(fill=5),
            "offset=False",
            Field(fill=5, offset=False),
        ),
        ([ONE, torch.ones(2)], "w", Field(level="graph"), 'level="own"', Field(level="own")),
        ([torch.ones(2)] * 2, "w", Field(fill=[1, 2, 3]), "for a whole graph", Field(fill=[1, 2])),
    ],
)
def test_a_field_that_a_message_proposes(values, key, given, text, remedy):
    graphs = with_key(values, key)
    with says(text):
        list(fixed(graphs, fields=given and {key: given}))
    (batch,) = map(unpad, fixed(graphs, fields={key: remedy}))
    assert torch.equal(batch[key], torch.cat(values))


def test_a_pad_value_that_a_dtype_cannot_hold():
    graphs, options = varied(4), FixedSizeOptions(20, 20, 3, graph_pad_value=0.5)
    with says(r"such as Field\(fill=0\)"):
        fixed(graphs, fixed_size_options=options)
    assert_gives(fixed(graphs, fixed_size_options=options, fields={"y": Field(fill=0)}), graphs)


@pytest.mark.parametrize(
    ("bad", "text", "good"),
    [
        ([1, 2**70], "Store it as a string", ["1", str(2**70)]),
        (
            [ONE, torch.tensor([2**40 + 1])],
            "one dtype in all",
            [ONE.long(), torch.tensor([2**40 + 1])],
        ),
        ([ONE.to(torch.float8_e5m2), ONE], "Give it one dtype", [ONE, ONE]),
        ([DEEP, DEEP], "17 dimensions.*Flatten some", [ONE, ONE]),
        ([SPARSE, SPARSE], "Convert it", [SPARSE.to_dense()] * 2),
    ],
)
def test_values_that_have_to_change(bad, text, good):
    with says(text):
        list(fixed(with_key(bad)))
    graphs = with_key(good)
    assert_gives(fixed(graphs), graphs)


@pytest.mark.filterwarnings("ignore:Unable to accurately infer")
def test_nodes_that_are_guessed_or_far_too_many():
    graphs = [Data(edge_index=torch.tensor([[0], [1]]), y=torch.tensor([i])) for i in range(2)]
    with says("Set num_nodes on each graph"):
        list(plain(graphs))
    graphs[0].num_nodes, graphs[1].num_nodes = 3, 2**39
    for load in (plain, fixed, lambda d: FixedSizeOptions.plan(d, 2)):
        with says(f"graph 1 has {2**39} nodes.*Correct that"):
            list(load(graphs))
    with says("Correct num_nodes"):
        FixedSizeNeighborLoader(graphs[1], [1])
    graphs[1].num_nodes = 4
    assert_gives(fixed(graphs), graphs)


@pytest.mark.parametrize("convert", [np.asarray, torch.tensor])
@pytest.mark.parametrize(
    "load", [plain, fixed, lambda dataset: [FixedSizeOptions.plan(dataset, 2)]]
)
def test_dicts_of_arrays(load, convert):
    dicts = [{"x": convert(np.ones((n, 2), np.float32)), "y": i} for i, n in enumerate((2, 3))]
    with says("part 'x' cannot be stacked.*GraphTable.from_dataset"):
        list(load(dicts))
    (result,) = load(GraphTable.from_dataset(dicts))
    assert (result if isinstance(result, FixedSizeOptions) else unpad(result)).num_nodes in (5, 6)


def test_dicts_that_a_table_cannot_read():
    values = np.ma.masked_equal([[1.0], [2.0]], 2)
    for bad, text in (
        ({"x": values}, "Fill it, and store its mask apart"),
        ({"x": [[1.0], [0.0]]}, "Make it a NumPy array"),
        ({"parts": {"x": values.data}}, "Give each array a key of its own"),
    ):
        with says(text):
            ArrayLoader([bad])
    (batch,) = ArrayLoader([{"x": values.filled(0), "hidden": values.mask}])
    assert batch["x"][:2].tolist() == [[1], [0]]


def test_arrays_that_overflow_or_share_a_key():
    graphs = with_key([torch.tensor([2**40])] * 2)
    with says('exclude_keys, or pass index_dtype="int64"'):
        list(ArrayLoader(graphs, 3, index_dtype="int32"))
    assert "w" not in next(iter(ArrayLoader(graphs, 3, exclude_keys=["w"], index_dtype="int32")))
    assert next(iter(ArrayLoader(graphs, 3, index_dtype="int64")))["w"][0] == 2**40


def test_a_key_with_the_name_of_a_mask():
    graphs = with_key([ONE, ONE], "graphs_mask")
    for load in (fixed, lambda *given, **arguments: ArrayLoader(*given, 3, **arguments)):
        with says("list it in exclude_keys"):
            list(load(graphs))
        (batch,) = load(graphs, exclude_keys=["graphs_mask"])
        assert batch["graphs_mask"].tolist() == [True, True, False]
    assert_gives(fixed(graphs, add_pad_masks=False), graphs)
    data = web(seed_mask=torch.ones(60))
    with says("list it in exclude_keys, or turn the masks off"):
        FixedSizeNeighborLoader(data, [1])
    assert next(
        iter(FixedSizeNeighborLoader(data, [1], exclude_keys=["seed_mask"]))
    ).seed_mask.all()
    assert len(next(iter(FixedSizeNeighborLoader(data, [1], add_pad_masks=False))).seed_mask) > 1


def test_an_index_that_overflows_its_dtype():
    graphs = [graph(100, 2, y=torch.tensor([i])) for i in range(2)]
    narrow = [
        data.clone().update({"edge_index": data.edge_index.to(torch.int8)}) for data in graphs
    ]
    narrow[1].edge_index[0, 0] = graphs[1].edge_index[0, 0] = 99
    with says("wider dtype or smaller batches"):
        list(plain(narrow))
    with says("store it as int64"):
        fixed(narrow)
    assert_gives(DataLoader(narrow, 1), narrow)
    assert_gives(fixed(graphs), graphs)


def test_a_graph_or_a_batch_over_budget():
    graphs = numbered([4, 30, 5, 9, 9])
    with says("at least .* such as Skip") as caught:
        packed(graphs, 12, 99)
    assert_gives(packed(graphs, number_in(caught, r"at least (\d+)"), 99), graphs)
    for strategy in (OverSizeStrategy.Skip, TRIM):
        with says("Raise the budget to keep"):
            list(packed(graphs, 12, 99, over_size_strategy=strategy))
        assert_gives(packed(graphs, 31, 99, over_size_strategy=strategy), graphs)
    with says("pack the graphs, with FixedSizeStrategy.TightPack"):
        list(packed(graphs, 31, 99, strategy=FixedSizeStrategy.PadToMax))
    assert_gives(packed(graphs, 31, 99, strategy=TIGHT), graphs)


def test_what_cannot_be_trimmed():
    tracked = [graph(9, y=torch.tensor([0]), x=torch.ones(9, 2, requires_grad=True))]
    with says("Raise the budget, or detach it"):
        list(packed(tracked, 5, over_size_strategy=TRIM))
    assert_gives(packed(tracked, 10, over_size_strategy=TRIM), tracked)
    with pytest.warns(IsobatchWarning, match="lost"):
        assert members(packed([tracked[0].detach()], 5, over_size_strategy=TRIM)) == [[0]]
    linked = with_key([lambda data: torch.arange(data.num_nodes).flip(0)] * 2, "w_index")
    with says("Raise the budget, or choose OverSizeStrategy.Skip"):
        list(packed(linked, 4, over_size_strategy=TRIM))
    with pytest.warns(IsobatchWarning, match="skipped"):
        assert_gives(packed(linked, 4, over_size_strategy=OverSizeStrategy.Skip), linked[:1])


def test_batches_that_are_mostly_padding():
    graphs = numbered([3] * 200 + [60])
    with says("FixedSizeOptions.plan.*TightPack"):
        list(FixedSizeDataLoader(graphs, 33))
    with warnings.catch_warnings():
        warnings.simplefilter("error", IsobatchWarning)
        options = FixedSizeOptions.plan(graphs, 32)
        assert_gives(FixedSizeDataLoader(graphs, None, False, options, TIGHT), graphs)


def test_a_graph_that_forces_larger_batches():
    graphs = numbered([3] * 100 + [90] + [3] * 50)
    with says("about 18.9 graphs, not 4: graph 50 of dataset 1 has 91 edges.*Skip"):
        FixedSizeOptions.plan([Stored(graphs[:50]), Stored(graphs[50:])], 4)
    others = graphs[:100] + graphs[101:]
    options = FixedSizeOptions.plan(others, 4)
    loader = FixedSizeDataLoader(graphs, None, False, options, TIGHT, OverSizeStrategy.Skip)
    with pytest.warns(IsobatchWarning, match="skipped"):
        assert_gives(loader, others)
    assert len(loader) == 38


def test_budgets_that_cannot_be_used():
    graphs = varied(4)
    with says("set num_edges to what a batch needs"):
        fixed(graphs, fixed_size_options=FixedSizeOptions(10**5, num_graphs=3))
    with says("leave batch_size out, or make them equal"):
        fixed(graphs, fixed_size_options=FixedSizeOptions(10**5, 30, 4))
    assert_gives(
        FixedSizeDataLoader(graphs, fixed_size_options=FixedSizeOptions(10**5, 30, 4)), graphs
    )
    with says(r"with tolist\(\)"):
        FixedSizeOptions(9, pad_graph_defaults={"y": torch.ones(1)}).to_json()
    options = FixedSizeOptions(20, 20, 3, pad_graph_defaults={"y": torch.ones(1).tolist()})
    restored = FixedSizeOptions.from_json(options.to_json())
    assert next(iter(fixed(graphs, fixed_size_options=restored))).y.tolist() == [0, 1, 1]


def test_padding_that_16_bit_floats_cannot_bear():
    graphs = [graph(3, x=torch.ones(3, 2).half(), y=torch.tensor([0]))]
    with says("a spare node for every 8 spare edges"):
        list(packed(graphs, 5, 40))
    assert_gives(packed(graphs, 3 + 5, 4 + 40), graphs)


def test_the_collater_and_pack():
    graphs = with_key([torch.ones(5), torch.ones(7)])
    collate = FixedSizeCollater(FixedSizeOptions(20, 20, 2))
    with says(r"write \[data\]"):
        collate(graphs[0])
    with says("Raise num_graphs to at least 3"):
        collate(graphs)
    in_worker = {"batch_size": 2, "num_workers": 1}
    with says("make the options with from_dataset"):
        list(
            torch.utils.data.DataLoader(
                graphs, collate_fn=FixedSizeCollater(FixedSizeOptions(20, 20, 3)), **in_worker
            )
        )
    collate = FixedSizeCollater(FixedSizeOptions.from_dataset(graphs, 3))
    assert_gives(torch.utils.data.DataLoader(graphs, collate_fn=collate, **in_worker), graphs)
    with says("Raise the capacity"):
        pack([5, 2], 4, max_graphs=2)
    assert sorted(batch.tolist() for batch in pack([5, 2], 5, max_graphs=2)) == [[0], [1]]


def test_a_stream_without_a_budget():
    graphs = varied(20)
    with says("from_dataset.*a second copy of the stream"):
        fixed(Stream(graphs))
    options = FixedSizeOptions.from_dataset(Stream(iter(graphs)), 3)
    assert_gives(fixed(Stream(iter(graphs)), fixed_size_options=options), graphs)


class Grouped(Data):
    def __inc__(self, key, value, *arguments):
        return self.groups if key == "group" else super().__inc__(key, value, *arguments)


def test_graphs_that_the_first_ones_did_not_announce():
    late_type = typed(70)
    late_type[-1]["late"].x = torch.ones(1, 1)
    late_count = [
        Grouped(
            x=torch.ones(2, 1), group=torch.zeros(2).long(), groups=2 + i // 69, y=torch.tensor([i])
        )
        for i in range(70)
    ]
    for graphs in (late_type, late_count):
        with says("all with GraphTable.from_dataset"):
            list(lazily(graphs))
        assert flat(members(fixed(GraphTable.from_dataset(Stream(graphs))))) == list(range(70))


def test_a_length_that_is_not_known_ahead():
    graphs = varied(30)
    dataset, grown = Stored(graphs, AddSelfLoops()), [AddSelfLoops()(data) for data in graphs]
    with says("Set steps_per_epoch, or fix the sizes"):
        len(packed(dataset))
    with says("Set steps_per_epoch, or fix the sizes"):
        list(packed(dataset, rank=0, world_size=2))
    with says("steps_per_epoch is 2.*Raise it"):
        list(packed(dataset, steps_per_epoch=2))
    for source, arguments in (
        (dataset, {"steps_per_epoch": 15}),
        (GraphTable.from_dataset(dataset), {}),
    ):
        ranks = [packed(source, rank=rank, world_size=2, **arguments) for rank in (0, 1)]
        assert len(list(ranks[0])) == len(list(ranks[1])) == len(ranks[0])
        assert_gives([batch for batch in flat(ranks) if batch.graphs_mask.any()], grown)


class OwnShare(DistributedSampler):
    def __iter__(self):
        return iter(range(0, 30, 2))


def test_ranks_that_could_not_agree():
    graphs = varied(30)
    shard = DistributedSampler(graphs, 2, 0)
    for text, make in (
        (
            "Use FixedSizeDataLoader with rank",
            lambda: DataLoader(
                graphs, batch_sampler=StreamPackingSampler(graphs, 4, base_sampler=shard)
            ),
        ),
        (
            "a sampler over the whole dataset",
            lambda: packed(graphs, sampler=OwnShare(graphs, 2, 0)),
        ),
        ("Give only one", lambda: packed(graphs, sampler=shard, rank=1, world_size=2)),
        ("give both", lambda: packed(graphs, rank=1)),
        ("Give each rank its own part", lambda: packed(Stream(graphs), rank=0, world_size=2)),
    ):
        with says(text):
            make()
    for make in (
        lambda rank: packed(graphs, sampler=RandomSampler(graphs), rank=rank, world_size=2),
        lambda rank: packed(graphs, sampler=DistributedSampler(graphs, 2, rank)),
        lambda rank: packed(Stream(graphs[rank::2]), steps_per_epoch=9),
    ):
        first, second = members(make(0)), members(make(1))
        assert len(first) == len(second)
        assert sorted(flat(first + second)) == list(range(30))


def test_steps_that_cannot_be_joined_or_unpadded():
    alike, graphs = numbered([3] * 6), varied(6)
    with says("Pass drop_last=True, or use FixedSizeDataLoader"):
        plain(alike, options=iterations(2))
    assert [step.y.tolist() for step in plain(alike, options=iterations(2), drop_last=True)] == [
        [0, 1, 2, 3]
    ]
    with says("cannot be joined. Use FixedSizeDataLoader"):
        list(plain(graphs, options=iterations(3)))
    steps = list(fixed(graphs, options=iterations(2)))
    with says("Select rows with its masks"):
        unpad(steps[0])
    assert flat(members(steps)) == list(range(6))


def test_results_and_batches_that_do_not_match():
    loader = packed(varied(9), shuffle=True)
    batches = list(loader)
    with says(r"keep one for each with out\[batch.graphs_mask\]"):
        loader.restore_order(torch.cat([batch.y for batch in batches]))
    assert loader.restore_order(flat(members(batches))) == list(range(9))
    for batch in (batches[0], next(iter(FixedSizeNeighborLoader(web(), [2])))):
        changed = batch.clone().update({"x": batch.x[:1]})
        with says("Unpad first, then change it"):
            unpad(changed)
        assert torch.equal(unpad(batch).x, batch.x[batch.nodes_mask])


def test_changes_that_a_loader_cannot_follow():
    dataset = Stored(varied(40))
    loader = plain(dataset)
    batches = iter(loader)
    next(batches)
    dataset._data.x = dataset._data.x.double()
    with says("Change them between epochs"):
        next(batches)
    assert next(iter(loader)).x.dtype == torch.float64
    with says("give the dataset a transform"):
        plain(dataset, collate_fn=list)
    assert_gives(plain(Lazy(varied(4), AddSelfLoops())), map(AddSelfLoops(), varied(4)))


def test_a_loop_that_starts_before_the_epoch_of_its_state():
    loader, resumed = (packed(varied(30), shuffle=True, seed=1) for _ in range(2))
    loader.set_epoch(3)
    batches = iter(loader)
    next(batches)
    state = loader.state_dict()
    resumed.load_state_dict(state)
    resumed.set_epoch(0)
    with says("Resume the loop at that epoch"):
        list(resumed)
    resumed.load_state_dict(state)
    resumed.set_epoch(3)
    assert members(resumed) == members(batches)


def test_slices_that_do_not_match_their_data():
    graphs = varied(4)
    dataset = Stored(graphs)
    dataset._data.x = dataset._data.x[:-1]
    with pytest.raises(InvalidGraphError, match="Process the dataset again"):
        list(plain(dataset))
    dataset.data, dataset.slices = dataset.collate(graphs)
    assert_gives(plain(dataset), graphs)
