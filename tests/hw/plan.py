"""Reads the verification plan in the manual."""

import re
from pathlib import Path

PLAN = Path(__file__).resolve().parents[2] / "docs" / "verification.md"


def _rows(heading):
    """The words in backticks of each row of the tables under a heading."""
    section = PLAN.read_text().partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    rows = [line.split("|")[1:-1] for line in section.splitlines() if line.startswith("|")]
    return [[re.findall(r"`([^`]+)`", cell) for cell in row] for row in rows]


def planned_points():
    return {f"{group[0]}.{name}" for *_, group, names in _rows("Plan") for name in names}


def explained_survivors():
    return {tuple(row[0]) for row in _rows("Mutation") if row[0]}
