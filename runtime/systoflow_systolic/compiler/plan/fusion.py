"""Chooses which neighbouring stages run together as a group, and how each group is cut.

Bands and strips keep large tensors off the bus, and let the passes of one (the vector engine's
work) hide behind the products of another (the array's). Every possible group gets a price, and the
cheapest way through all the stages wins.
"""

from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from systoflow_systolic.compiler.plan.barriers import Barriers
from systoflow_systolic.compiler.plan.footprints import BAND_COUNTS
from systoflow_systolic.compiler.plan.group_prices import GroupPrices
from systoflow_systolic.compiler.plan.groups import Run
from systoflow_systolic.compiler.plan.target import Target
from systoflow_systolic.compiler.plan.uses import Uses

_MOST_LAYERS = 12  # In one group.


class _Way(NamedTuple):
    """A way from the first stage to a cut: its cycles, and the run with which it ends."""

    cycles: float
    last_run: Run


def choose_runs(uses: Uses, target: Target, room: int) -> list[Run]:
    """Divide all the stages into runs, in order. One that is fused with no other has one band.

    This is a shortest path: the best way to each cut is the best way to an earlier one, and one run
    from there.
    """
    barriers = Barriers(uses)
    prices = GroupPrices(uses, barriers.halos, target, room)
    cuts = barriers.cuts()
    best = {0: _Way(0.0, Run(range(0), 1))}
    for number, end in enumerate(cuts[1:], 1):
        starts = cuts[max(number - _MOST_LAYERS, 0) : number]
        ranges = [range(start, end) for start in reversed(starts)]
        ways = [
            _Way(best[run.stages.start].cycles + cycles, run)
            for cycles, run in _priced_runs(ranges, barriers, prices)
        ]
        best[end] = min(ways, key=lambda way: (way.cycles, way.last_run.stages.start))
    return _runs_to(cuts[-1], best)


def _priced_runs(
    ranges: Sequence[range], barriers: Barriers, prices: GroupPrices
) -> Iterator[tuple[float, Run]]:
    """The best run of each kind over some ranges of stages, each of which holds the one before."""
    yield prices.apart(ranges[0]), Run(ranges[0], 1)
    for is_allowed, price, by_channel in (
        (barriers.allow_bands, prices.in_bands, False),
        (barriers.allow_strips, prices.in_strips, True),
    ):
        for stages in takewhile(is_allowed, ranges):
            if len(stages) > 1:
                cycles = price(stages)
                yield cycles.min(), Run(stages, int(BAND_COUNTS[cycles.argmin()]), by_channel)


def _runs_to(end: int, best: dict[int, _Way]) -> list[Run]:
    """Follow the best ways back from a cut. Stages that are not fused get a run each."""
    backwards = []
    while end:
        run = best[end].last_run
        if run.bands > 1:
            backwards.append(run)
        else:
            backwards += [Run(range(index, index + 1), 1) for index in reversed(run.stages)]
        end = run.stages.start
    return backwards[::-1]
