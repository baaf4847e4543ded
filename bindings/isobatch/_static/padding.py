"""What the layers inside a static model know of the batch that it is running on.

Everything here is traced by torch.compile, so it keeps to plain attributes, lists and loops.
"""

import threading
from typing import Any, NamedTuple

import torch
from torch import Tensor

INFER = "infer"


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

    def label(self) -> Any:
        return self.kind if self.type is None else self.type


class Site(NamedTuple):
    """A module or a function that asks for a mask."""

    name: str
    level: Any = INFER
    types: tuple[str, ...] = ()
    """The parts of its name, among which `to_hetero` puts a node or an edge type."""


class Padding:
    def __init__(self, levels: list[Level], graphs_mask: Tensor, stated: dict[str, Any]) -> None:
        self.levels = levels
        self.graphs_mask = graphs_mask
        self.num_graphs: int = graphs_mask.shape[0]
        self.stated = stated
        self.passing_over: Level | None = None
        """The model-made edges that the running layer was given."""

    def add(self, level: Level) -> None:
        """For rows that the model has made."""
        self.levels = [*self.levels, level]

    def site(self, function: str) -> Site:
        return Site(function, self.stated.get(function, INFER))

    def candidates(self, site: Site, rows: int) -> list[Level]:
        found = [level for level in self.levels if level.mask.shape[0] == rows]
        if self.passing_over is not None and self.passing_over.mask.shape[0] == rows:
            nodes = [level for level in found if level.kind == "node"]
            return [self.passing_over, *nodes]
        for name in site.types:
            own = [level for level in self.levels if _type_name(level.type) == name]
            if own:
                types = (None, own[0].type, own[0].type[-1] if own[0].kind == "edge" else None)
                return [level for level in found if level.type in types]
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
        start, entry = f"'{site.name}' got {rows} rows", f"levels={{{site.name!r}: "
        if found:
            labels = [level.label() for level in found]
            raise StaticError(
                f"{start}, which could be any of {labels}. Say which, as in "
                f"make_static(model, {entry}{labels[0]!r}}}), or use budgets that differ"
            )
        raise StaticError(
            f"{start}, but the batch has {self._sizes()}. If they are several for each node, edge "
            f"or graph, say which, as in make_static(model, {entry}'node'}}). If they hold no "
            f"padding, use {entry}None}}"
        )

    def _stated_mask(self, site: Site, rows: int) -> Tensor:
        named = [level for level in self.levels if site.level in (level.kind, level.type)]
        exact = [
            level for level in self.candidates(site, rows) if site.level in (level.kind, level.type)
        ]
        if site.level == "edge" and self.passing_over is not None:
            exact = [self.passing_over]
        found = exact or named
        if len(found) == 1:
            mask = found[0].mask
            if mask.shape[0] == rows:
                return mask
            if mask.shape[0] > 0 and rows % mask.shape[0] == 0:
                return mask[:, None].expand(-1, rows // mask.shape[0]).flatten()
        raise StaticError(
            f"levels gives '{site.name}' the level {site.level!r}, which does not single out its "
            f"{rows} rows: the batch has {self._sizes()}"
        )

    def _sizes(self) -> str:
        return ", ".join([f"{level.label()!r}: {level.mask.shape[0]}" for level in self.levels])

    def segment_count(self, site: Site, index: Tensor, argument: str) -> int:
        """The number of segments of an index over the nodes, which is taken to name graphs."""
        kinds = [level.kind for level in self.candidates(site, index.shape[0])]
        if any([level.batch is index for level in self.levels]) or (  # noqa: C419
            "node" in kinds and "edge" not in kinds
        ):
            return self.num_graphs
        raise StaticError(
            f"'{site.name}' cannot tell how many segments its index of {index.shape[0]} rows has. "
            f"Pass {argument}=, such as the number of node or graph slots"
        )


def _type_name(key: Any) -> str | None:
    if key is None:
        return None
    name = key if isinstance(key, str) else "__".join(key)
    return name.replace(" ", "_").replace("-", "_").replace(":", "_")


class _Running(threading.local):
    def __init__(self) -> None:
        self.stack: list[Padding | None] = []
        """None stands for a batch without padding."""


RUNNING = _Running()


def current(module: Any = None) -> Padding | None:
    """The running static model's padding. A converted `module` must not run without one."""
    if len(RUNNING.stack) > 0:
        return RUNNING.stack[-1]
    site = getattr(module, "_static_site", None)
    if site is not None:
        raise StaticError(
            f"'{site.name}' belongs to a static model, but ran outside that model's forward(), so "
            "it has no masks. Call the static model itself. Activation checkpointing must wrap the "
            "whole call"
        )
    return None


def site_of(module: Any) -> Site:
    return getattr(module, "_static_site", None) or Site(type(module).__name__)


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
