"""Line and toggle coverage of the core's Verilog, from the files that Verilator writes."""

import re
from collections import Counter
from pathlib import Path

from systoflow_hw.registers import COUNTERS

_COUNTER = re.compile("|".join([r"(job__)?counters__\d+.*", *(c.name.lower() for c in COUNTERS)]))

# Toggles that are left out, by the name of the signal and its bit. The plan gives the reasons.
EXCLUDED = {
    "intermediate wires": lambda name, bit: name.startswith("$"),
    "the counters' upper halves": lambda name, bit: bit >= 16 and _COUNTER.fullmatch(name),
}


def read_points(files):
    """How often each point was hit, over several runs of one design."""
    points = Counter()
    for file in files:
        for key, count in re.findall(r"^C '(.*)' (\d+)$", Path(file).read_text(), re.MULTILINE):
            points[key] += int(count)
    return [
        (dict(field.split("\2", 1) for field in key.split("\1")[1:]), count)
        for key, count in points.items()
    ]


def classify(point):
    """The kind of a point, which is "line" or "toggle"; or the name of its exclusion."""
    if point["t"] != "toggle":
        return "line"
    name, bit = re.match(r"\\?(.*?) ?(?:\[(\d+)\])?:[01]->[01]$", point["o"]).groups()
    name = re.sub(r"__0([0-9a-fA-F]{2})", lambda escape: chr(int(escape[1], 16)), name)
    reasons = (reason for reason, applies in EXCLUDED.items() if applies(name, int(bit or 0)))
    return next(reasons, "toggle")


def summarize(files):
    """For each class of point, how many were hit and how many there are."""
    hit, total = Counter(), Counter()
    for point, count in read_points(files):
        kind = classify(point)
        total[kind] += 1
        hit[kind] += count > 0
    return hit, total
