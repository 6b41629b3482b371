"""`systoflow board`: loads a real board, or stands in for one."""

import contextlib
import signal
from pathlib import Path

import click

from systoflow.cli import bad_input
from systoflow.cli.terminal import note, say
from systoflow_hw.boards import all_boards, load_board


@click.group()
def board() -> None:
    """Load an FPGA board, or simulate one."""


@board.command()
@click.option("--board", "name", required=True, type=click.Choice(list(all_boards())))
@click.option("--true-baud", is_flag=True, help="Keep the real length of a bit. Much slower.")
def simulate(name: str, true_baud: bool) -> None:
    """Run the whole SoC in Verilator, behind a serial device.

    Prints the device's path, then serves it until Ctrl-C.
    """
    from systoflow_sim.board import VirtualBoard

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with VirtualBoard(load_board(name), true_baud=true_baud) as virtual:
        with contextlib.suppress(KeyboardInterrupt):
            say(virtual.port)
            note(f"Use it with: systoflow run MODEL --backend board --port {virtual.port} ...")
            virtual.serve()
        note(f"Stopped after {virtual.cycles:,} cycles, with the SDRAM's timing kept.")


@board.command()
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@click.option("--permanent", is_flag=True, help="Write the flash memory, which outlasts power.")
def flash(folder: Path, permanent: bool) -> None:
    """Load the bitstream that `synth` wrote in DIR, with openFPGALoader."""
    from systoflow_hw.bitstream import BITSTREAM, flash

    with bad_input():
        target = flash.built_board(folder)
    flash.flash(target, folder / BITSTREAM, permanent=permanent)
    say(f"Loaded the {target.name}. Use it with: systoflow run MODEL --backend board --port DEVICE")
