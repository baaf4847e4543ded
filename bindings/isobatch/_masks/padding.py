"""What the layers inside a static model know of the batch that it is running on.

Everything here is traced by torch.compile, so it keeps to plain attributes, lists and loops.
"""

import threading
from typing import Any, NamedTuple

import torch
from torch import Tensor

from isobatch._compat.dispatch import assert_async

INFER = "infer"
Levels = dict[str, Any]
"""What `make_static` was told of modules and functions, by their names."""


class StaticError(ValueError):
    """A model cannot be made static, or a static model cannot tell its padding from its data."""


class Level(NamedTuple):
    """Rows that share a mask."""

    kind: str
    """One of node, edge and graph, a field with a length of its own, or what made the rows."""
    type: Any
    mask: Tensor
    batch: Tensor | None = None
    edge_index: Tensor | None = None
    signature: Any = None
    """Levels of one size and one signature have equal masks."""
    graphs: Tensor | None = None
    """The mask of the graphs that `batch` names."""
    ptr: Tensor | None = None
    """The offsets that describe the same graphs as `batch`."""
    ends: tuple[Tensor, Tensor] | None = None
    """The masks of the nodes that the two rows of `edge_index` name."""
    width: int | None = None
    """The most nodes that one graph has, if that is known."""
    too_wide: str | None = None
    """If that is more than the budget allows, the error for a layer that needs a dense batch."""

    def label(self) -> Any:
        return self.kind if self.type is None else self.type


class Site(NamedTuple):
    """A module or a function that asks for a mask."""

    name: str
    level: Any = INFER
    types: tuple[str, ...] = ()
    """The parts of its name, among which `to_hetero` and `HeteroConv` put types."""
    may_see_sources: bool = True
    """False inside PyG's own layers, which normalise only edges and their targets."""
    key: str | None = None
    """What `levels` calls it, if not by its name."""


class Padding:
    """The masks of one forward pass: the batch's, and those of rows that the model has made."""

    def __init__(
        self, levels: list[Level], graphs_mask: Tensor, stated: Levels, has_geometry: bool = False
    ) -> None:
        self.levels = levels
        self.graphs_mask = graphs_mask
        self.num_graphs: int = graphs_mask.shape[0]
        self.stated = stated
        self.has_geometry = has_geometry
        """Whether the padding nodes come in pairs that are some way apart."""
        self.layer_edges: Level | None = None
        """The edges that the running layer works on."""

    def add(self, level: Level) -> None:
        """For rows that the model has made."""
        self.levels = [*self.levels, level]

    def site(self, function: str) -> Site:
        return Site(function, self.stated.get(function, INFER))

    def fresh(self, stated: Levels) -> "Padding":
        """For another model's run on the same batch."""
        return Padding(self.levels, self.graphs_mask, stated, self.has_geometry)

    def owner_of(self, index: Tensor | None) -> Level | None:
        """The nodes whose `batch` vector this is."""
        owners = [level for level in self.levels if index is not None and level.batch is index]
        return owners[0] if owners else None

    def level_of_edges(self, edge_index: Any) -> Level | None:
        """The edges whose `edge_index` this is."""
        if not isinstance(edge_index, Tensor):
            return None
        found = [level for level in self.levels if level.edge_index is edge_index]
        return found[0] if found else None

    def with_rows(self, rows: int) -> list[Level]:
        """One of each set of levels that have this size and equal masks."""
        found: list[Level] = []
        for level in self.levels:
            is_new = level.signature is None or level.signature not in [x.signature for x in found]
            if level.mask.shape[0] == rows and is_new:
                found.append(level)
        return found

    def width_of(self, index: Tensor) -> int:
        """The most rows that one segment of an index over nodes, or over edges, should have."""
        owner, rows = self.owner_of(index), index.shape[0]
        found = self.with_rows(rows) if owner is None else [owner]
        nodes = [level for level in found if level.kind == "node"]
        if owner is None and [level for level in nodes if level.batch is not None]:
            return rows  # It is not their `batch`, so its segments need not lie within graphs.
        nodes = nodes or [level for level in self.levels if level.kind == "node"]
        return min(rows, max([level.width or level.mask.shape[0] for level in nodes] or [rows]))

    def outline(self) -> tuple[Any, ...]:
        """All that decides which level a module's rows are taken for."""
        levels = [(x.kind, x.type, x.mask.shape, x.signature) for x in self.levels]
        edges = self.layer_edges
        return *levels, None if edges is None else self.position_of(edges)

    def position_of(self, wanted: Level) -> int:
        return [level.mask is wanted.mask for level in self.levels].index(True)

    def candidates(self, site: Site, rows: int) -> list[Level]:
        found = self.with_rows(rows)
        if self.layer_edges is not None and self.layer_edges.mask.shape[0] == rows:
            return [self.layer_edges, *[level for level in found if level.kind == "node"]]
        for name in site.types:
            own = [level for level in self.levels if name in _spellings(level.type)]
            if own:
                types = [None, own[0].type]
                if isinstance(own[0].type, tuple):
                    types += [own[0].type[-1], own[0].type[0 if site.may_see_sources else -1]]
                return [level for level in found if level.type in types] or found
        return found

    def mask_of(self, site: Site, rows: int, prefer_nodes: bool = False) -> Tensor | None:
        """The mask of a tensor's rows, or None if they were stated to have no padding."""
        if site.level is None:
            return None
        if site.level != INFER:
            return self._stated_mask(site, rows)
        found = self.candidates(site, rows)
        nodes = [level for level in found if level.kind == "node"]
        found = nodes if prefer_nodes and nodes else found
        if len(found) == 1:
            return found[0].mask
        key = site.name if site.key is None else site.key
        start, entry = f"'{site.name}' got {rows} rows", f"levels={{{key!r}: "
        labels = [level.label() for level in found]
        if len(set(labels)) < len(labels):
            raise StaticError(
                f"{start}, which could be any of {labels}, from several batches or searches. "
                "Convert the part that takes one batch and call it for each, or give the searches "
                "different k"
            )
        if found:
            raise StaticError(
                f"{start}, which could be any of {labels}. If it is always the same, say which "
                f"with make_static(model, {entry}...}}). Otherwise use budgets that differ, "
                "or give searches different k"
            )
        raise StaticError(
            f"{start}, but the batch has {self.sizes()}. If each node, say, has 3 rows in a row, "
            f"use make_static(model, {entry}('node', 3)}}). If no call of it ever gets "
            f"padding, use {entry}None}}"
        )

    def rows_of(self, site: Site, index: Tensor) -> Tensor | None:
        """The mask of an index's rows, or None if they are of no level."""
        owner = self.owner_of(index)
        if owner is not None:
            return owner.mask
        if site.level == INFER and not self.candidates(site, index.shape[0]):
            return None
        return self.mask_of(site, index.shape[0])

    def isolate(self, site: Site, index: Tensor, size: int) -> tuple[Tensor, int]:
        """An index and a size under which padding rows share no segment with real ones."""
        mask = None if self.owner_of(index) is not None else self.rows_of(site, index)
        return (index, size) if mask is None else (torch.where(mask, index, size), size + 1)

    def _stated_mask(self, site: Site, rows: int) -> Tensor:
        is_repeated = isinstance(site.level, tuple) and isinstance(site.level[-1], int)
        name, times = site.level if is_repeated else (site.level, 1)
        sized = self.candidates(site, rows // times)
        found = [level for level in sized if name in (level.kind, level.type)]
        if name == "edge" and not found:
            found = [level for level in sized if level.edge_index is not None]
        # The parts of one item have the same graphs.
        if rows % times == 0 and (len(found) == 1 or (found and name == "graph")):
            return (
                found[0].mask if times == 1 else found[0].mask[:, None].expand(-1, times).flatten()
            )
        raise StaticError(
            f"levels gives '{site.name}' the level {site.level!r}, which does not single out its "
            f"{rows} rows: the batch has {self.sizes()}"
        )

    def sizes(self) -> str:
        return ", ".join([f"{level.label()!r}: {level.mask.shape[0]}" for level in self.levels])

    def segments_of(self, site: Site, index: Tensor, argument: str) -> tuple[Tensor, int, int]:
        """An index without a size names graphs if it is over nodes, and nodes if over edges.

        Gives the index to use, its size, and how many of its segments the result has.
        """
        if self.owner_of(index) is not None:
            return index, self.num_graphs, self.num_graphs
        advice = (
            f"'{site.name}' cannot tell how many segments its index of {index.shape[0]} rows has. "
            f"If it names nodes or graphs, pass the number of their slots as {argument}=. If it "
            f"names n other things, pass torch.where(mask, index, n) and {argument}=n + 1, and "
            "drop the result's last row"
        )
        found = self.candidates(site, index.shape[0])
        kinds = [level.kind for level in found]
        if "node" in kinds and "edge" not in kinds:
            real, fits = self.rows_of(site, index), index < self.num_graphs
            assert_async((fits if real is None else fits | ~real).all(), advice)
            return *self.isolate(site, index, self.num_graphs), self.num_graphs
        sizes = {mask.shape[0] for level in found for mask in level.ends or ()}
        known = [level.edge_index for level in found if level.edge_index is not None]
        if "node" in kinds or len(sizes) != 1 or not known:
            raise StaticError(advice)
        assert_async((torch.cat(known) == index).all(1).any(), advice)
        return index, max(sizes), max(sizes)


def _spellings(key: Any) -> list[str]:
    """A type as it appears in the names of modules."""
    if key is None:
        return []
    joined = key if isinstance(key, str) else "__".join(key)
    bracketed = key if isinstance(key, str) else "___".join(key)
    return [joined.replace(" ", "_").replace("-", "_").replace(":", "_"), f"<{bracketed}>"]


class _Running(threading.local):
    """The paddings of the static models that this thread is running, the innermost last."""

    def __init__(self) -> None:
        self.stack: list[Padding | None] = []
        """None stands for a batch without padding."""


RUNNING = _Running()


def current(module: Any = None) -> Padding | None:
    """The running static model's padding. A converted `module` must not run without one."""
    if len(RUNNING.stack) > 0:
        return RUNNING.stack[-1]
    if hasattr(module, "_static_site"):
        raise StaticError(
            f"'{site_of(module).name}' belongs to a static model, but ran outside that model's "
            "forward(), so it has no masks. Put the call inside `with isobatch.use_padding(batch, "
            "model):`, and with activation checkpointing the backward pass too"
        )
    return None


def site_of(module: Any) -> Site:
    """A module holds its site as a plain tuple, so that its pickle names no class of ours."""
    stored = getattr(module, "_static_site", None)
    return Site(type(module).__name__, key="<its name>") if stored is None else Site(*stored)


def stated_level(name: str, levels: Levels) -> Any:
    """The entry for the module, or for the nearest one that holds it."""
    while name not in levels:
        if not name:
            return INFER
        name = name.rpartition(".")[0]
    return levels[name]


def mask_for(module: Any, rows: int, given: Tensor | None = None) -> Tensor | None:
    if given is not None:
        if given.dtype != torch.bool or given.shape != (rows,):
            raise ValueError(
                f"{type(module).__name__}: mask must be bool and of the shape [{rows}], not "
                f"{given.dtype} and {list(given.shape)}"
            )
        return given
    padding = current(module)
    return None if padding is None else padding.mask_of(site_of(module), rows)
