"""Finds the models and sample programs that live beside the repository."""

import os
from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"


def shared_path(*parts):
    """The path of a shared file. Without it the test skips, or fails when `CI` is set."""
    path = SHARED.joinpath(*parts)
    if not path.exists():
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop(f"needs shared/{'/'.join(parts)} beside the repository")
    return path
