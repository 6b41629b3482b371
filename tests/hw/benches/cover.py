"""Named cover points: situations that the benches must really have met."""

from pathlib import Path

HITS_FILE = "hits.txt"
POINTS = set()  # Filled as the benches are imported.
_hit = set()


def cover_points(block, names):
    """Defines `block.name` for each word of `names`; gives the function that records a hit."""
    points = {name: f"{block}.{name}" for name in names.split()}
    POINTS.update(points.values())

    def cover(name, happened=True):
        if (point := points[name]) not in _hit and happened:
            _hit.add(point)
            with Path(HITS_FILE).open("a") as hits:
                print(point, file=hits)

    return cover
