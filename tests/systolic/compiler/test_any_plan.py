"""The bits do not depend on the plan. Prices seldom choose most plans, so these are drawn."""

import itertools
import math
from itertools import pairwise

import numpy as np
import pytest

from systoflow_systolic.compiler import pipeline
from systoflow_systolic.compiler.emit import emitter
from systoflow_systolic.compiler.plan.groups import Run
from systoflow_systolic.compiler.plan.strips import keeps_channels_apart
from tests.configs import DEFAULT, RECTANGLE
from tests.systolic.compiler.networks import Net
from tests.systolic.compiler.random_networks import random_network
from tests.systolic.compiler.test_random_sources import check, small_sources


@pytest.fixture(autouse=True)
def drawn_plans(monkeypatch):
    rng, place_buffers = np.random.default_rng(0), pipeline.place_buffers

    def any_tile(tiles, prices, room):
        tile = tiles.largest()
        for _ in range(rng.integers(4)):
            halves = list(tiles.halves(tile)) or [tile]
            half = halves[rng.integers(len(halves))]
            tile = half if math.prod(tiles.sizes) < 40 * math.prod(half) else tile
        return tile

    def any_runs(uses, target, room):
        cuts = sorted({0, *rng.integers(len(uses.stages), size=2).tolist(), len(uses.stages)})
        return [Run(range(*ends), int(rng.integers(2, 5))) for ends in pairwise(cuts)]

    def longest_strips(uses, target, room):
        runs, start = [], 0
        for end in range(1, len(uses.stages) + 1):
            if end == len(uses.stages) or not keeps_channels_apart(uses.stages[start : end + 1]):
                can_cut = keeps_channels_apart(uses.stages[start:end])
                runs.append(Run(range(start, end), int(rng.integers(2, 5)) ** can_cut, can_cut))
                start = end
        return runs

    planners = itertools.cycle([any_runs, longest_strips, longest_strips, any_runs])

    def in_any_room(uses, runs, target, room):
        return place_buffers(uses, runs, target, room >> int(rng.choice([0, 5, 12])))

    monkeypatch.setattr(emitter, "best_tile", any_tile)
    monkeypatch.setattr(pipeline, "choose_runs", lambda *given: next(planners)(*given))
    monkeypatch.setattr(pipeline, "place_buffers", in_any_room)


def check_both_kinds(first, count):
    for seed, other in enumerate(small_sources(first, count, 2000), first):
        net, outputs = random_network(seed)
        net.check(RECTANGLE if seed % 3 else DEFAULT, *outputs)
        check(other, DEFAULT if seed % 3 else RECTANGLE)


def test_random_programs():
    check_both_kinds(0, 10)


@pytest.mark.acceptance
@pytest.mark.parametrize("first", range(100, 500, 50))
def test_many_more(first):
    check_both_kinds(first, 50)


def test_a_window_in_pieces_keeps_all_its_channels():
    net = Net()
    x = net.input(1, 7, 7, 16)
    layers = (net.depthwise, net.avg_pool, net.max_pool) * 4
    net.check(DEFAULT, *(layer(x, (5, 4)) for layer in layers))
