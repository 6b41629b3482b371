import importlib

from tests.hw.benches.cover import POINTS
from tests.hw.benches.running import BENCHES
from tests.hw.plan import planned_points


def test_the_plan_names_exactly_the_cover_points_of_the_benches():
    for bench in {name for names in BENCHES.values() for name in names}:
        importlib.import_module(f"tests.hw.benches.{bench}")
    assert POINTS and planned_points() == POINTS
