"""A space of cores and memories, the cycle model's estimate at each point, and the best of them."""

import itertools
import os
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from systoflow_hw.config import KIB, Config
from systoflow_sim.memory import MemoryTiming
from systoflow_systolic import compiler
from systoflow_systolic.accelerator import Source
from systoflow_systolic.profiling import figures

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_AS_FAST = 1.01  # The model cannot tell closer points apart, so the cheaper one wins.
_COLOURS = figures.BLUE, figures.ORANGE, figures.GREEN, figures.RED, figures.SKY


class Point(NamedTuple):
    config: Config
    bandwidth: float
    """Bytes a cycle that the memory can move. A core with a narrower bus gets no more than that."""
    cycles: int = 0

    @property
    def costs(self) -> tuple[int, int, int]:
        return self.config.pes, self.config.ram_bytes, self.cycles


def sweep(
    arrays: Iterable[tuple[int, int]],
    scratchpads: Iterable[int],
    weights: Sequence[int] = (),
    depths: Sequence[int] = (),
) -> list[Config]:
    """Every combination. Buffers that are not given grow with the scratchpad, as the default's."""
    return [
        Config(
            rows=rows,
            cols=cols,
            activation_bytes=scratchpad,
            weight_bytes=weight_bytes,
            accumulator_depth=depth,
            staging_vectors=min(max(scratchpad // 256, 32), 256),
        )
        for (rows, cols), scratchpad in itertools.product(arrays, scratchpads)
        for weight_bytes in weights or [max(scratchpad // 4, 64 * cols)]
        for depth in depths or [min(max(scratchpad // 256, 64), 2048)]
    ]


def estimated(programs: Sequence[Source], point: Point) -> Point:
    """The point with its cycles, for programs that are compiled for it."""
    beats = min(point.bandwidth / point.config.bus_bytes, 1)
    memory = MemoryTiming(bandwidth=beats)
    estimates = (compiler.estimate_cycles(*source, point.config, memory) for source in programs)
    return point._replace(cycles=sum(estimate.cycles for estimate in estimates))


def pareto_front(points: Sequence[Point]) -> list[Point]:
    """The points that no other with the same memory beats in multipliers, RAM and cycles."""

    def beats(one: Point, other: Point) -> bool:
        no_worse = all(a <= b for a, b in zip(one.costs, other.costs, strict=True))
        return one.bandwidth == other.bandwidth and no_worse and one.costs != other.costs

    front = (point for point in points if not any(beats(other, point) for other in points))
    return sorted(front, key=lambda point: (-point.bandwidth, point.costs))


def choose(points: Sequence[Point], enough_cycles: int | None = None) -> Point | None:
    """The cheapest that is fast enough; by default, as fast as any."""
    limit = enough_cycles or _AS_FAST * min((point.cycles for point in points), default=0)
    fast_enough = (point for point in points if point.cycles <= limit)
    return min(fast_enough, key=lambda point: point.costs, default=None)


def write_plot(
    path: str | os.PathLike[str], points: Sequence[Point], chosen: Point | None, title: str
) -> None:
    with figures.drawing(path, 11, 4.6) as figure:
        figure.suptitle(f"{title}: estimated cycles of {len(points)} designs", fontsize=12)
        by_multipliers, by_ram = figure.subplots(1, 2, sharey=True)
        _draw_front(by_multipliers, points, chosen, cost=0, unit=1)
        _draw_front(by_ram, points, chosen, cost=1, unit=KIB)
        by_multipliers.set(title="Against multipliers", xlabel="multipliers", ylabel="cycles")
        by_ram.set(title="Against RAM", xlabel="KiB on chip")
        by_multipliers.legend()


def _draw_front(
    axes: "Axes", points: Sequence[Point], chosen: Point | None, cost: int, unit: int
) -> None:
    bandwidths = dict.fromkeys(point.bandwidth for point in points)
    for order, bandwidth in enumerate(bandwidths):
        colour = _COLOURS[order % len(_COLOURS)]
        places = sorted(
            (p.costs[cost] / unit, p.cycles) for p in points if p.bandwidth == bandwidth
        )
        front = [
            (x, cycles)
            for index, (x, cycles) in enumerate(places)
            if all(cycles < cheaper for _, cheaper in places[:index])
        ]
        axes.plot(*zip(*places, strict=True), ".", color=colour, alpha=0.3)
        width = 3.5 / (order + 1)  # Fronts often coincide, and none should hide another.
        style: Any = {"color": colour, "linewidth": width, "markersize": 2 + 1.5 * width}
        label = f"{bandwidth:g} bytes a cycle"
        axes.step(*zip(*front, strict=True), "o-", where="post", label=label, **style)
    if chosen:
        label = f"chosen: {chosen.config.rows} x {chosen.config.cols}"
        axes.plot(chosen.costs[cost] / unit, chosen.cycles, "ko", ms=12, mfc="none", label=label)
    axes.set_xscale("log", base=2)
    axes.set_yscale("log")
    figures.label_plainly(axes.xaxis, axes.yaxis)
