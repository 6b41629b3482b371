"""Loads a bitstream into a board with openFPGALoader."""

import json
import shutil
import subprocess
from pathlib import Path

from systoflow_hw.bitstream import BITSTREAM, FORMAT_VERSION, REPORT
from systoflow_hw.boards import Board, load_board

LOADER = "openFPGALoader"


class FlashError(RuntimeError):
    """openFPGALoader is missing, or could not load the board."""


def built_board(folder: Path) -> Board:
    """The board for which the bitstream in `folder` was built."""
    for name in (BITSTREAM, REPORT):
        if not (folder / name).is_file():
            raise ValueError(
                f"{folder} has no {name}; give the folder that `systoflow synth` wrote"
            )
    try:
        report = json.loads((folder / REPORT).read_bytes())
        version, name = report["format_version"], str(report["board"])
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{folder / REPORT} is not a report of `systoflow synth`") from error
    if version != FORMAT_VERSION:
        raise ValueError(
            f"{folder / REPORT} has format_version {version!r}; this release reads {FORMAT_VERSION}"
        )
    return load_board(name)


def flash(board: Board, bitstream: Path, *, permanent: bool = False) -> None:
    """Configure the FPGA until it loses power or, if `permanent`, write its flash memory."""
    if not (loader := shutil.which(LOADER)):
        raise FlashError(
            f"{LOADER} is not on PATH. Install it with one of:\n"
            "  apt install openfpgaloader\n"
            "  brew install openfpgaloader\n"
            "or see https://github.com/trabucayre/openFPGALoader"
        )
    target = "--write-flash" if permanent else "--write-sram"
    command = [loader, "--board", board.loader_name, target, str(bitstream.resolve())]
    if status := subprocess.run(command, check=False).returncode:
        raise FlashError(
            f"{LOADER} failed with status {status}. Check that the board is plugged in, that no "
            "other program has its serial port open, and that you may use its USB device"
        )
