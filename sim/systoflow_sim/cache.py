"""The user's cache, and entries in it that several processes may want at once."""

import hashlib
import os
import shutil
from collections.abc import Callable
from pathlib import Path

import platformdirs
from filelock import FileLock

from systoflow_sim.errors import BuildError

CACHE_SETTING = "SYSTOFLOW_CACHE_DIR"
_COMPLETE = ".complete"


def cache_folder() -> Path:
    return Path(os.environ.get(CACHE_SETTING) or platformdirs.user_cache_dir("systoflow")).resolve()


def digest(*parts: str | bytes) -> str:
    """A short name for exactly these parts."""
    total = hashlib.sha256()
    for part in parts:
        total.update(hashlib.sha256(part.encode() if isinstance(part, str) else part).digest())
    return total.hexdigest()[:16]


def is_complete(folder: Path) -> bool:
    return (folder / _COMPLETE).exists()


def fill_once(folder: Path, fill: Callable[[Path], None]) -> Path:
    """Have `fill` fill an empty `folder`, unless some process has done so. Others wait for it.

    What an interrupted attempt left behind is thrown away.
    """
    if is_complete(folder):
        return folder
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder.with_name(f"{folder.name}.lock")).acquire()
    except OSError as error:
        raise BuildError(
            f"cannot write to the cache ({error}); set {CACHE_SETTING} to another folder"
        ) from error
    with lock:
        if not is_complete(folder):
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            fill(folder)
            (folder / _COMPLETE).touch()
    return folder
