"""Output for people: tables and progress bars that also read well through a pipe."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence

import click

_PIPE_WIDTH = 10_000  # A pipe has no edge, and a row that is cut or folded would defeat grep.


def plain(text: object) -> str:
    """`text` with its control characters spelled out, since names in a file may hold anything."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def shortened(name: str, width: int) -> str:
    """`name` without its start if it is too long, as the names of layers differ most at the end."""
    return name if len(name) <= width else "..." + name[3 - width :]


def short_device(name: str) -> str:
    """`CPU:0` for `/job:localhost/replica:0/task:0/device:CPU:0`."""
    return name.rpartition("device:")[2]


def say(text: str = "") -> None:
    """Print a line of results."""
    click.echo(_encodable(plain(text)))


def note(text: str) -> None:
    """Print a remark on standard error, where it stays out of piped results."""
    click.echo(plain(text), err=True)


def _encodable(text: str) -> str:
    encoding = sys.stdout.encoding or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table. A heading that starts with `>` aligns its column to the right.

    In a narrow terminal the widest column of text is shortened.
    """
    from rich.cells import cell_len
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    console = Console(width=None if sys.stdout.isatty() else _PIPE_WIDTH)
    cells = [[_encodable(plain(cell)) for cell in row] for row in rows]
    titles = [heading.removeprefix(">") for heading in headings]
    widths = [max(map(cell_len, column)) for column in zip(titles, *cells, strict=True)]
    widest = max(range(len(widths)), key=lambda i: (not headings[i].startswith(">"), widths[i]))
    room = max(console.width - (sum(widths) - widths[widest]) - 2 * (len(widths) - 1), 12)
    table = Table(box=None, pad_edge=False, header_style="bold")
    for heading, title in zip(headings, titles, strict=True):
        table.add_column(Text(title), justify="left" if heading == title else "right")
    for row in cells:
        row[widest] = shortened(row[widest], room)
        table.add_row(*map(Text, row))
    console.print(table)


@contextlib.contextmanager
def progress(description: str, total: int | None = None) -> Iterator[Callable[[], None]]:
    """Show a bar on standard error, if that is a terminal. Yields the call that advances it."""
    if not sys.stderr.isatty():
        yield lambda: None
        return
    from rich import progress as bars
    from rich.console import Console

    counted = [bars.MofNCompleteColumn(), bars.TimeRemainingColumn()] if total else []
    columns = [bars.TextColumn("{task.description}", markup=False), bars.BarColumn(), *counted]
    with bars.Progress(
        *columns,
        bars.TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task(plain(description), total=total)
        yield lambda: bar.advance(task)
