"""The `checkpoint` file, which lists a folder's checkpoints, and finding the newest whole one."""

from __future__ import annotations

import contextlib
import json
import os
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from systoflow import errors
from systoflow.atomic import write_atomically
from systoflow.train.checkpoint_file import (
    SUFFIX,
    PathLike,
    file_of,
    read_checkpoint,
    refuse_newer_format,
)

FORMAT = "systoflow-checkpoint-index"
FORMAT_VERSION = 1


@dataclass
class CheckpointState:
    """The newest checkpoint of a folder, and all of those that are kept, oldest first."""

    model_checkpoint_path: str
    all_model_checkpoint_paths: list[str]


def update_checkpoint_state(
    save_dir: PathLike,
    model_checkpoint_path: PathLike,
    all_model_checkpoint_paths: Sequence[PathLike] | None = None,
    latest_filename: str | None = None,
) -> None:
    """Write the folder's index. Its paths are relative, so the folder can be moved."""
    given = [*(all_model_checkpoint_paths or ()), model_checkpoint_path]
    *older, newest = (_relative(path, save_dir) for path in given)
    paths = [*(path for path in older if path != newest), newest]
    index = {"format": FORMAT, "format_version": FORMAT_VERSION, "checkpoints": paths}
    write_atomically(_index_path(save_dir, latest_filename), json.dumps(index, indent=2).encode())


def _relative(prefix: PathLike, folder: PathLike) -> str:
    """Goes by the file's name: a prefix such as "run/" or "run/." would be taken for a folder."""
    file = os.path.relpath(os.fspath(prefix) + SUFFIX, os.fspath(folder) or ".")
    return file.removesuffix(SUFFIX)


def get_checkpoint_state(
    checkpoint_dir: PathLike, latest_filename: str | None = None
) -> CheckpointState | None:
    """The folder's checkpoints up to the newest whole one, or None if it has none.

    Damage to the newest checkpoint or to the index gives a warning, and an older checkpoint takes
    its place. If files are damaged and none is whole, this raises `DataLossError`, since None
    would make the caller train from the start.
    """
    index = _index_path(checkpoint_dir, latest_filename)
    if not index.is_file():
        return None
    listed = _read_index(checkpoint_dir, index)
    if listed is None:
        found, damage = _scan(checkpoint_dir)
        problems: list[errors.OpError] = [_damaged_index(index), *damage]
    else:
        found, problems = _up_to_newest_whole(listed)
        if listed and not found:
            # An index lists one Saver's files; an earlier run may have left others of the series.
            found, _ = _scan(checkpoint_dir, _series(listed[-1]))
    report = "; ".join(problem.message for problem in problems)
    if not found and any(isinstance(problem, errors.DataLossError) for problem in problems):
        advice = f"No whole checkpoint is left: delete {index} to start afresh"
        raise errors.DataLossError(f"{report}. {advice}")
    if problems:
        outcome = f"Using {found[-1]} instead" if found else "No other checkpoint is left"
        warnings.warn(f"{report}. {outcome}.", RuntimeWarning, stacklevel=2)
    return CheckpointState(found[-1], found) if found else None


def latest_checkpoint(checkpoint_dir: PathLike, latest_filename: str | None = None) -> str | None:
    """The path of the newest whole checkpoint, for `Saver.restore`, or None if there is none."""
    state = get_checkpoint_state(checkpoint_dir, latest_filename)
    return state.model_checkpoint_path if state else None


def checkpoint_exists(checkpoint_prefix: PathLike) -> bool:
    return file_of(checkpoint_prefix).is_file()


def list_variables(ckpt_dir_or_file: PathLike) -> list[tuple[str, list[int]]]:
    """The name and shape of each variable in a checkpoint, or in a folder's newest one."""
    return sorted((name, list(value.shape)) for name, value in _load(ckpt_dir_or_file).items())


def load_variable(ckpt_dir_or_file: PathLike, name: str) -> Any:
    """One variable's value in a checkpoint, or in a folder's newest one."""
    tensors = _load(ckpt_dir_or_file)
    key = name.removesuffix(":0")
    if key not in tensors:
        message = f"{ckpt_dir_or_file} has no variable {key!r}; it has {sorted(tensors)}"
        raise errors.NotFoundError(message)
    return tensors[key][()]


def _load(place: PathLike) -> dict[str, Any]:
    is_folder = os.path.isdir(place) and not checkpoint_exists(place)
    prefix = latest_checkpoint(place) if is_folder else place
    if prefix is None:
        raise ValueError(f"The folder {place} holds no checkpoint")
    return read_checkpoint(prefix).tensors


def _index_path(folder: PathLike, name: str | None) -> Path:
    return Path(folder, name or "checkpoint")


def _damaged_index(index: Path) -> errors.DataLossError:
    message = f"Cannot read {index}: it is cut short, or systoflow did not write it"
    return errors.DataLossError(message)


def _read_index(folder: PathLike, index: Path) -> list[str] | None:
    with contextlib.suppress(ValueError):
        match json.loads(index.read_bytes()):
            case {"format": str(mark), "format_version": int(version), **rest} if mark == FORMAT:
                refuse_newer_format(index, version, FORMAT_VERSION)
                names = rest.get("checkpoints")
                if isinstance(names, list) and all(isinstance(name, str) for name in names):
                    return [os.path.join(folder, name) for name in names]
    return None


def _up_to_newest_whole(prefixes: list[str]) -> tuple[list[str], list[errors.OpError]]:
    problems: list[errors.OpError] = []
    for count in range(len(prefixes), 0, -1):
        try:
            read_checkpoint(prefixes[count - 1])
        except (errors.DataLossError, errors.NotFoundError) as problem:
            problems.append(problem)
        else:
            return prefixes[:count], problems
    return [], problems


def _series(prefix: str) -> str:
    """A checkpoint's name without its step."""
    return re.sub(r"-\d+$", "", os.path.basename(prefix))


def _scan(folder: PathLike, series: str | None = None) -> tuple[list[str], list[errors.OpError]]:
    """The whole checkpoints in a folder, oldest first, and what is wrong with the others."""
    saved_at: dict[str, int] = {}
    problems: list[errors.OpError] = []
    for path in sorted(Path(folder).glob(f"*{SUFFIX}")):
        prefix = os.path.join(folder, path.name.removesuffix(SUFFIX))
        if series in (None, _series(prefix)):
            try:
                saved_at[prefix] = read_checkpoint(prefix).saved_at
            except (errors.DataLossError, errors.NotFoundError) as problem:
                problems.append(problem)
    return sorted(saved_at, key=saved_at.__getitem__), problems
