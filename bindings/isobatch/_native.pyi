from collections.abc import Callable, Sequence
from enum import Enum
from os import PathLike
from typing import Any, ClassVar, TypeAlias, final

import numpy as np
from numpy.typing import NDArray

_Indices: TypeAlias = NDArray[np.int64]
_ValueType: TypeAlias = tuple[str, tuple[int, ...], tuple[int, ...]]
_Weights: TypeAlias = NDArray[np.float64]

version: str

class InvalidGraphError(ValueError): ...
class InvalidTableError(ValueError): ...
class OverSizeError(RuntimeError): ...

def set_num_threads(count: int, /) -> None: ...
def num_threads() -> int: ...
def tbb_version() -> str: ...
def supported_isas() -> list[str]: ...
def active_isa() -> str: ...
def set_active_isa(name: str, /) -> None: ...
def permutation(count: int, seed: int, /) -> _Indices: ...
def periodic_pairs(
    pos: NDArray[np.float64], cell: Sequence[float], pbc: Sequence[bool], r: float, /
) -> tuple[_Indices, NDArray[np.int32]]: ...
def step_seed(seed: int, step: int, /) -> int: ...
def open_table(folder: str | PathLike[str], /) -> MappedTable: ...
def attribute_of(objects: list[Any], name: str, /) -> list[Any]: ...
def transpose(mappings: list[Any], /) -> dict[str, list[Any]] | None: ...

@final
class MappedTable:
    manifest: bytes
    sizes: list[Offsets]  # By dimension.
    columns: list[Column]
    objects: list[Column]

@final
class Collated:
    arrays: list[Any]
    num_real_graphs: int
    padding_degree: int
    trimmed_graphs: int
    trimmed_rows: list[int]  # By dimension; empty if nothing was trimmed.

@final
class CollatedSample:
    arrays: list[Any]
    num_real_graphs: int
    padding_degree: int
    real_rows: list[int]  # By dimension, like the next two.
    hop_sizes: list[list[int]]
    trimmed_rows: list[int]
    skipped: list[int]  # The positions in the batch of the clusters left out.
    num_repeats: int

@final
class Offsets:
    @staticmethod
    def from_sizes(sizes: _Indices, /) -> Offsets: ...
    @staticmethod
    def uniform(num_graphs: int, size: int, /) -> Offsets: ...
    @staticmethod
    def view(bounds: _Indices, /) -> Offsets: ...
    @staticmethod
    def concat(parts: Sequence[Offsets], /) -> Offsets: ...
    def __len__(self) -> int: ...
    @property
    def total(self) -> int: ...
    @property
    def largest(self) -> int: ...
    def sizes(self) -> _Indices: ...
    def take(self, graphs: _Indices, /) -> Offsets: ...
    def slice(self, first: int, last: int, /) -> Offsets: ...
    def first_difference(self, other: Offsets, /) -> int | None: ...

@final
class Column:
    @staticmethod
    def empty(value_type: _ValueType, num_graphs: int, /) -> Column: ...
    @staticmethod
    def from_bytes(
        value_type: _ValueType, offsets: Offsets, data: NDArray[np.uint8], /
    ) -> Column: ...
    @staticmethod
    def concat(parts: Sequence[Column], /) -> Column: ...
    @property
    def type(self) -> _ValueType: ...
    @property
    def offsets(self) -> Offsets: ...
    @property
    def num_bytes(self) -> int: ...
    def implied_sizes(self) -> Offsets: ...
    def take(self, graphs: _Indices, /) -> Column: ...
    def slice(self, first: int, last: int, /) -> Column: ...
    def to_numpy(self) -> NDArray[Any]: ...
    def compact(self) -> Column: ...

@final
class TensorBridge:
    def __init__(
        self,
        sample: Any,
        to_dlpack: Callable[..., Any],
        from_dlpack: Callable[..., Any],
        exchange_api: object,
    ) -> None: ...
    def read_pieces(self, tensors: list[Any], axis: int | None, /) -> Column | None: ...
    def read_flat(
        self, tensor: Any, axis: int, offsets: Offsets, owner: object, /
    ) -> Column | None: ...
    def to_tensor(self, column: Column, /) -> Any: ...

@final
class StoragePinner:
    def __init__(self, library: str, /) -> None: ...
    @property
    def is_available(self) -> bool: ...
    def pin(self, storage: int, /) -> object: ...

@final
class NumpyBridge:
    def __init__(self, names: Sequence[str], narrow_to_int32: bool) -> None: ...

class DimensionKind(Enum):
    Nodes = 0
    Edges = 1
    Own = 2
    Graphs = 3
    Counter = 4

class OverSize(Enum):
    Error = 0
    Skip = 1
    TrimNodes = 2
    TrimEdges = 3
    TrimNodesAndEdges = 4

class OutputKind(Enum):
    Field = 0
    Increments = 1
    Ptr = 2
    Batch = 3
    Mask = 4
    GraphMask = 5

@final
class Dimension:
    def __init__(self, name: str, kind: DimensionKind, rows_per_graph: int) -> None: ...

@final
class Field:
    def __init__(
        self,
        name: str,
        type: _ValueType,
        level: int,
        offset_by: Sequence[int],
        check_range: bool,
        fill: float | None,
        fill_values: Sequence[float] = (),
        ignore_index: int | None = None,
    ) -> None: ...

@final
class Schema:
    def __init__(self, dimensions: Sequence[Dimension], fields: Sequence[Field], /) -> None: ...

@final
class Table:
    def __init__(
        self,
        schema: Schema,
        num_graphs: int,
        sizes: Sequence[Offsets],
        columns: Sequence[Column],
        ids: Sequence[int],
        /,
    ) -> None: ...

@final
class Options:
    def __init__(
        self,
        slots: dict[str, int],
        num_graphs: int,
        node_pad_value: float,
        edge_pad_value: float,
        graph_pad_value: float,
        pairs_spare_nodes: bool = False,
    ) -> None: ...
    @property
    def slots(self) -> dict[str, int]: ...
    @property
    def num_graphs(self) -> int: ...
    def capacities(self, schema: Schema, /) -> list[int]: ...

@final
class Plan:
    def __init__(self, graphs: _Indices, starts: _Indices, /) -> None: ...
    @staticmethod
    def chunks(order: _Indices, batch_size: int, /) -> Plan: ...
    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> _Indices: ...
    def resized(self, count: int, /) -> Plan: ...
    def unordered_hash(self) -> int: ...
    @property
    def graphs(self) -> _Indices: ...
    @property
    def starts(self) -> _Indices: ...
    @property
    def skipped(self) -> _Indices: ...

@final
class Constraint:
    def __init__(
        self, name: str, kind: DimensionKind, sizes: Offsets, capacity: int, spare: int
    ) -> None: ...

@final
class PackingProblem:
    def __init__(
        self,
        dataset_size: int,
        constraints: Sequence[Constraint],
        max_graphs: int,
        over_size: OverSize,
        ids: Sequence[int],
    ) -> None: ...
    def totals(self, plan: Plan, /) -> list[int]: ...
    def pad_to_max(self, groups: Plan, /) -> Plan: ...
    def stream_pack(self, order: _Indices, /) -> Plan: ...
    def reference_plan(self, order: _Indices, packing: Packing, /) -> Plan: ...
    def fit_length(self, plan: Plan, batches: int, packing: Packing, seed: int, /) -> Plan: ...
    def tight_pack(self, order: _Indices, seed: int, /) -> Plan: ...

class Packing(Enum):
    Stream = 0
    Tight = 1

@final
class Demand:
    def __init__(self, name: str, sizes: Offsets, spare: int, bytes_per_slot: int) -> None: ...

@final
class BudgetRequest:
    def __init__(
        self,
        dataset_size: int,
        demands: Sequence[Demand],
        bytes_per_graph: int,
        bytes_per_batch: int,
        multiple_of: int,
        max_bytes: int | None,
    ) -> None: ...
    def plan(self, graphs_per_batch: float, /) -> Options: ...
    def plan_within(self, graph_slots: int, packing: Packing, /) -> Options: ...
    def batch_bytes(self, options: Options, /) -> float: ...

class UnsupportedError(ValueError): ...

@final
class Transform:
    @property
    def searches(self) -> bool: ...
    @property
    def sizes_need_values(self) -> bool: ...
    @staticmethod
    def normalize_features(keys: Sequence[str], /) -> Transform: ...
    @staticmethod
    def constant(value: float, cat: bool, /) -> Transform: ...
    @staticmethod
    def one_hot_degree(max_degree: int, in_degree: bool, cat: bool, /) -> Transform: ...
    @staticmethod
    def target_indegree(norm: bool, max_value: float | None, cat: bool, /) -> Transform: ...
    @staticmethod
    def add_random_walk_pe(walk_length: int, key: str | None, /) -> Transform: ...
    @staticmethod
    def center() -> Transform: ...
    @staticmethod
    def normalize_scale() -> Transform: ...
    @staticmethod
    def linear_transformation(matrix: Sequence[Sequence[float]], /) -> Transform: ...
    @staticmethod
    def cartesian(
        norm: bool, max_value: float | None, cat: bool, interval: tuple[float, float], /
    ) -> Transform: ...
    @staticmethod
    def local_cartesian(norm: bool, cat: bool, interval: tuple[float, float], /) -> Transform: ...
    @staticmethod
    def distance(
        norm: bool, max_value: float | None, cat: bool, interval: tuple[float, float], /
    ) -> Transform: ...
    @staticmethod
    def polar(norm: bool, max_value: float | None, cat: bool, /) -> Transform: ...
    @staticmethod
    def spherical(norm: bool, max_value: float | None, cat: bool, /) -> Transform: ...
    @staticmethod
    def random_rotate(degrees: tuple[float, float], axis: int, /) -> Transform: ...
    @staticmethod
    def random_jitter(translate: float | Sequence[float], /) -> Transform: ...
    @staticmethod
    def random_scale(scales: tuple[float, float], /) -> Transform: ...
    @staticmethod
    def random_flip(axis: int, p: float, /) -> Transform: ...
    @staticmethod
    def random_shear(shear: float, /) -> Transform: ...
    @staticmethod
    def sample_points(num: int, remove_faces: bool, include_normals: bool, /) -> Transform: ...
    @staticmethod
    def fixed_points(num: int, replace: bool, allow_duplicates: bool, /) -> Transform: ...
    @staticmethod
    def add_self_loops(key: str, fill: Sequence[float] | str, /) -> Transform: ...
    @staticmethod
    def to_undirected(reduce: str, /) -> Transform: ...
    @staticmethod
    def face_to_edge(remove_faces: bool, /) -> Transform: ...
    @staticmethod
    def knn_graph(
        k: int, loop: bool, force_undirected: bool, source_to_target: bool, cosine: bool, /
    ) -> Transform: ...
    @staticmethod
    def periodic_radius_graph(r: float, /) -> Transform: ...
    @staticmethod
    def radius_graph(
        r: float, loop: bool, max_num_neighbors: int, source_to_target: bool, /
    ) -> Transform: ...
    @staticmethod
    def virtual_node() -> Transform: ...

@final
class Graphs:
    def __init__(
        self, nodes: Offsets, attributes: Sequence[tuple[str, Column, bool]], counted_by: str, /
    ) -> None: ...

@final
class Chain:
    def __init__(self, steps: Sequence[Transform], /) -> None: ...
    @property
    def is_random(self) -> bool: ...
    def measure(
        self, graphs: Graphs, exact: bool, /
    ) -> tuple[Offsets, list[tuple[str, _ValueType, Offsets]]]: ...

@final
class TransformedTable:
    NODES: ClassVar[int]
    ONE_ROW: ClassVar[int]
    def __init__(
        self,
        stored: Graphs,
        chain: Chain,
        seed: int,
        schema: Schema,
        fields: Sequence[int],
        dimensions: Sequence[int],
        /,
    ) -> None: ...

@final
class Padding:
    def __init__(self, options: Options, over_size: OverSize, allow_exact_fit: bool) -> None: ...

@final
class Collator:
    def __init__(
        self, schema: Schema, padding: Padding | None, outputs: Sequence[tuple[OutputKind, int]], /
    ) -> None: ...
    def fits(self, table: Table, graphs: _Indices, /) -> bool: ...
    def collate(
        self, bridge: TensorBridge, table: Table | TransformedTable, graphs: _Indices, /
    ) -> Collated: ...
    def collate_step(
        self,
        bridge: TensorBridge,
        table: Table | TransformedTable,
        plan: Plan,
        step: int,
        joined: int,
        /,
    ) -> Collated: ...

@final
class Prefetcher:
    def __init__(
        self,
        collator: Collator,
        bridge: TensorBridge | NumpyBridge,
        table: Table | TransformedTable,
        plan: Plan,
        depth: int | None,
        joined: int,
        /,
    ) -> None: ...
    def next(self) -> Collated: ...
    def stop(self) -> None: ...

@final
class Adjacency:
    def __init__(
        self,
        name: str,
        sources: _Indices,
        targets: _Indices,
        num_sources: int,
        num_targets: int,
        edge_times: _Indices | None = None,
        source_times: _Indices | None = None,
        weights: _Weights | None = None,
        is_sorted: bool = False,
    ) -> None: ...

@final
class Relation:
    def __init__(
        self,
        source_type: int,
        target_type: int,
        adjacency: Adjacency,
        fan_outs: Sequence[int],
        mirror: int | None,
        /,
    ) -> None: ...

class SubgraphType(Enum):
    directional = 0
    bidirectional = 1
    induced = 2

@final
class NeighborSampler:
    def __init__(
        self,
        num_nodes: Sequence[int],
        relations: Sequence[Relation],
        subgraph: SubgraphType,
        replace: bool,
        disjoint: bool,
        latest: bool,
        /,
    ) -> None: ...
    @property
    def num_bytes(self) -> int: ...

class NegativeMode(Enum):
    none = 0
    binary = 1
    triplet = 2

@final
class SampleSource:
    @staticmethod
    def nodes(
        sampler: NeighborSampler, node_type: int, nodes: _Indices, times: _Indices | None, /
    ) -> SampleSource: ...
    @staticmethod
    def links(
        sampler: NeighborSampler,
        source_type: int,
        target_type: int,
        sources: _Indices,
        targets: _Indices,
        times: _Indices | None,
        mode: NegativeMode,
        amount: float,
        weights: Sequence[_Weights | None],
        node_times: Sequence[_Indices | None],
        excluded: tuple[Sequence[int], Sequence[int]],
        /,
    ) -> SampleSource: ...
    @staticmethod
    def clusters(
        adjacency: Adjacency, bounds: Sequence[int], is_reversed: bool, /
    ) -> SampleSource: ...
    def sample(self, inputs: _Indices, seed: int, /) -> Sample: ...
    def sizes(
        self, plan: Plan, seed: int, seed_slots: int, with_copies: bool, /
    ) -> list[list[int]]: ...

@final
class SampledNodes:
    def __init__(
        self, count: int, hop_sizes: Sequence[int], num_seeds: int, graphs: _Indices | None, /
    ) -> None: ...

@final
class SampledEdges:
    def __init__(
        self,
        count: int,
        hop_sizes: Sequence[int],
        types: tuple[int, int],
        sources: _Indices | None,
        targets: _Indices | None,
        mirror: int | None,
        /,
    ) -> None: ...

@final
class Sample:
    def __init__(
        self,
        nodes: Sequence[SampledNodes],
        edges: Sequence[SampledEdges],
        lists: Sequence[SampledEdges],
        num_graphs: int,
        seed: int,
        /,
    ) -> None: ...
    def sizes(self, seed_slots: int, with_copies: bool, /) -> list[int]: ...

class Filling(Enum):
    Repeats = 1
    StandIn = 2

@final
class SampleWriter:
    def __init__(
        self, schema: Schema, padding: Padding | None, outputs: Sequence[tuple[OutputKind, int]], /
    ) -> None: ...
    def write(
        self,
        bridge: TensorBridge,
        sample: Sample,
        columns: Sequence[Column | None],
        filling: Filling,
        /,
    ) -> CollatedSample: ...

@final
class SamplePrefetcher:
    def __init__(
        self,
        source: SampleSource,
        writer: SampleWriter,
        columns: Sequence[Column | None],
        bridge: TensorBridge,
        plan: Plan,
        seeds: Sequence[int],
        fillings: Sequence[Filling],
        depth: int,
        threads: int,
        /,
    ) -> None: ...
    @staticmethod
    def default_depth(batch_bytes: int, /) -> int: ...
    def next(self) -> CollatedSample: ...
    def stop(self) -> None: ...

def still_hold(containers: list[Any], contents: list[list[Any]], /) -> bool: ...

@final
class OpCaller:
    def __init__(
        self, bridge: TensorBridge, count_threads: Callable[[], int], torch_library: str, /
    ) -> None: ...
    @property
    def borrows_threads(self) -> bool: ...
    # One method for each operator, with the arguments of its schema.
    def __getattr__(self, name: str) -> Callable[..., Any]: ...
