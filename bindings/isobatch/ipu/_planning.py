"""Finds the largest budget that fits on the device, for each strategy."""

import math
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch

from isobatch._base import checks
from isobatch._base.field import Fields
from isobatch._base.options import FixedSizeOptions
from isobatch._base.strategies import FixedSizeStrategy
from isobatch._base.warnings import IsobatchWarning
from isobatch._loaders.fixed_size import FixedSizeDataLoader
from isobatch._loaders.measure import measure_items
from isobatch._reading.randomness import isolated_randomness
from isobatch._schema.planner import default_options
from isobatch._schema.settings import Settings
from isobatch.ipu._environment import LOGGER
from isobatch.ipu._executable import Executable
from isobatch.ipu._executor import module_of
from isobatch.ipu._inputs import Arguments, signature_of
from isobatch.ipu._options import Options, checked_options
from isobatch.ipu._profile import Profile, check_fits

_TOLERANCE = 0.02
_MOST_GROWTH = 16


@dataclass(frozen=True)
class StrategyEstimate:
    """One strategy, at its largest budget."""

    strategy: FixedSizeStrategy
    fixed_size_options: FixedSizeOptions
    graphs_per_batch: float
    """The mean number of real graphs, over a shuffled epoch."""
    graphs_per_second: float
    """Real graphs, on all replicas, by the estimated cycles on the chip."""
    profile: Profile = field(repr=False)


@dataclass(frozen=True)
class DevicePlan:
    """What `plan` found. It prints as a table."""

    estimates: Mapping[FixedSizeStrategy, StrategyEstimate]

    @property
    def best(self) -> StrategyEstimate:
        """The one with the most graphs a second."""
        return max(self.estimates.values(), key=lambda estimate: estimate.graphs_per_second)

    def __str__(self) -> str:
        rows = [
            [
                "Strategy",
                "Nodes",
                "Edges",
                "Graphs",
                "Real graphs",
                "Tile memory",
                "Cycles",
                "Graphs/s",
            ]
        ]
        for estimate in self.estimates.values():
            budget, profile = estimate.fixed_size_options, estimate.profile
            slots = budget.total_num_nodes, budget.total_num_edges, budget.num_graphs
            rows.append(
                [
                    estimate.strategy.name,
                    *(f"{count:,}" for count in slots),
                    f"{estimate.graphs_per_batch:,.1f}",
                    f"{profile.max_tile_bytes / profile.bytes_per_tile:.0%}",
                    f"{profile.cycles:,}",
                    f"{estimate.graphs_per_second:,.0f}",
                ]
            )
        widths = [max(map(len, column)) + 2 for column in zip(*rows, strict=True)]
        return "\n".join(
            row[0].ljust(widths[0] - 2) + "".join(map(str.rjust, row[1:], widths[1:]))
            for row in rows
        )


def plan(
    model: torch.nn.Module,
    dataset: Any,
    options: Options | None = None,
    *,
    forward: Callable[[Any, Any], Any] | None = None,
    max_graphs: int | None = None,
    follow_batch: list[str] | None = None,
    exclude_keys: list[str] | None = None,
    fields: Fields | None = None,
) -> DevicePlan:
    """For each strategy, the largest budget that fits in tile memory, and its estimated speed.

    It compiles the model for several budgets and runs nothing. A model in training mode is
    planned with its backward pass. Each result fits, and unless it reaches `max_graphs`, a budget
    for at most 2% more graphs, or for one more, does not.

    Args:
        model: As for `trainingModel` or `inferenceModel`. It must take any budget.
        dataset: Anything with a length that a loader takes.
        options: The target and the number of replicas.
        forward: If the model's argument is not the batch, `lambda model, batch: model(...)`.
        max_graphs: The most real graphs in a batch. By default, all of the dataset.
        follow_batch: As for the loaders, like the next two.
        exclude_keys: Keys to leave out.
        fields: Overrides by key.

    Raises:
        OutOfMemoryError: The model does not fit even with one graph in a batch.
    """
    module, device = module_of(model), checked_options(options)
    if not hasattr(dataset, "__len__"):
        raise TypeError(f"plan needs a dataset with a length, not a {type(dataset).__name__}")
    most = len(dataset)
    if max_graphs is not None:
        most = min(most, checks.count("max_graphs", max_graphs, least=1))
    keys: dict[str, Any] = {
        "follow_batch": follow_batch,
        "exclude_keys": exclude_keys,
        "fields": fields,
    }
    measured, layouts = measure_items([dataset], Settings.of(**keys))
    with isolated_randomness():
        # The search silences its loaders, so this one warns of arguments that name no key.
        FixedSizeDataLoader(dataset, 2, **keys)
    profiles: dict[str, Profile] = {}

    def estimate(strategy: FixedSizeStrategy, graphs: int) -> StrategyEstimate:
        budget = _distinct(default_options(layouts, measured.blocks, graphs + 1, strategy))
        loader = FixedSizeDataLoader(
            dataset,
            shuffle=True,
            fixed_size_options=budget,
            fixed_size_strategy=strategy,
            seed=0,
            **keys,
        )
        per_batch = len(dataset) / len(loader)
        if repr(budget) not in profiles:
            profiles[repr(budget)] = _profile(module, next(iter(loader)), forward, device)
        profile = profiles[repr(budget)]
        LOGGER.info("%r needs %d bytes on its fullest tile", budget, profile.max_tile_bytes)
        rate = (
            device.replication_factor * per_batch / profile.seconds if profile.cycles else math.inf
        )
        return StrategyEstimate(strategy, budget, per_batch, rate, profile)

    found: dict[FixedSizeStrategy, StrategyEstimate] = {}
    guess = 1
    with isolated_randomness(), warnings.catch_warnings():
        # The loaders complain of wasteful budgets, which the search has to try.
        warnings.simplefilter("ignore", IsobatchWarning)
        for strategy in FixedSizeStrategy:
            found[strategy] = _largest(partial(estimate, strategy), guess, most)
            guess = found[strategy].fixed_size_options.num_graphs - 1
    return DevicePlan(found)


def _profile(model: torch.nn.Module, batch: Any, forward: Any, options: Options) -> Profile:
    calls: list[tuple[Any, Any]] = []
    (forward or (lambda f, x: f(x)))(lambda *args, **kwargs: calls.append((args, kwargs)), batch)
    if len(calls) != 1:
        raise ValueError(f"forward must call the model once, not {len(calls)} times")
    arguments = Arguments(signature_of(model), *calls[0], 1)
    return Executable(model, arguments, options, model.training).profile


def _distinct(budget: FixedSizeOptions) -> FixedSizeOptions:
    """A static model tells nodes, edges and graphs apart by their numbers."""
    taken = {budget.num_graphs}

    def unused(slots: Any) -> Any:
        if isinstance(slots, dict):
            return {key: unused(count) for key, count in slots.items()}
        while slots in taken:
            slots += 1
        taken.add(slots)
        return slots

    budget.num_nodes, budget.num_edges = unused(budget.num_nodes), unused(budget.num_edges)
    return budget


def _largest(
    estimate: Callable[[int], StrategyEstimate], guess: int, most: int
) -> StrategyEstimate:
    """Narrows the gap between the most graphs that fit and the fewest that do not."""
    tried: dict[int, StrategyEstimate] = {}
    low, high, graphs = 0, most + 1, guess
    while True:
        tried[graphs] = estimate(graphs)
        if tried[graphs].profile.fits:
            low = graphs
        else:
            high = graphs
        if high == 1:
            check_fits(tried[1].profile, f"even for {tried[1].fixed_size_options}, the model")
        step = max(1, int(low * _TOLERANCE))
        if low == most or (high <= most and high - low <= step):
            return tried[low]
        wanted = _next_try(tried, low, high, most)
        graphs = max(min(wanted, high - step if high <= most else most), min(low + step, high - 1))


def _next_try(tried: Mapping[int, StrategyEstimate], low: int, high: int, most: int) -> int:
    """Where memory would run out if it grew along a straight line."""
    if low == 0:
        return high // 2
    sizes = {0: 0} | {graphs: x.profile.max_tile_bytes for graphs, x in tried.items()}
    first, last = [low, high] if high <= most else sorted(sizes)[-2:]
    slope = (sizes[last] - sizes[first]) / (last - first)
    room = tried[low].profile.bytes_per_tile - sizes[low]
    wanted = low + room / slope if slope > 0 else math.inf
    if high > most:
        return int(min(wanted, low * _MOST_GROWTH))
    # Memory grows in jumps, so each try must shrink the gap by a fair share.
    margin = (high - low) / 10
    return int(min(max(wanted, low + margin), high - margin))
