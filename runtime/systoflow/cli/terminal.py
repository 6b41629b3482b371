"""Output for people: tables and progress bars that also read well through a pipe."""

from __future__ import annotations

import contextlib
import shutil
import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence

import click

_PIPE_WIDTH = 10_000  # A pipe has no edge, and a row that is cut or folded would defeat grep.
_READABLE_WIDTH = 20
_GAP = 2
_RESERVED = "systoflow.standard_output_is_reserved"


def plain(text: object) -> str:
    """`text` with its control characters spelled out, since names in a file may hold anything."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def shortened(name: str, width: int) -> str:
    """`name` as plain text within `width`. In a path, the part before the last says the most."""
    name = plain(name)
    if len(name) > width and name.count("/") > 1:
        name = name.rpartition("/")[0] + "/…"
    return name if len(name) <= width else "…" + name[1 - width :]


def shape_text(shape: Sequence[int | None] | None) -> str:
    """A shape as `[1, ?, 3]`."""
    if shape is None:
        return "any shape"
    return f"[{', '.join('?' if size is None else str(size) for size in shape)}]"


def say(text: str = "", *, wrap: bool = False, indent: int = 0) -> None:
    """Print a line of results. `wrap` folds prose to a terminal's width; a pipe gets one line."""
    line = " " * indent + plain(text)
    if wrap and sys.stdout.isatty():
        width = shutil.get_terminal_size().columns
        line = textwrap.fill(line, width, subsequent_indent=" " * (indent + 2))
    _echo(line)


def reserve_standard_output(context: click.Context) -> None:
    """Leave standard output to a file that the command writes. Results go to standard error."""
    context.meta[_RESERVED] = True


def _echo(line: str) -> None:
    context = click.get_current_context(silent=True)
    click.echo(_encodable(line), err=context is not None and _RESERVED in context.meta)


def note(*lines: str) -> None:
    """Print remarks on standard error, where they stay out of piped results."""
    for line in lines:
        click.echo(plain(line), err=True)


def counted(count: int, noun: str) -> str:
    """A number with its noun, such as `1 layer` or `2 layers`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _encodable(text: str) -> str:
    encoding = sys.stdout.encoding or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def print_table(
    headings: Sequence[str], rows: Iterable[Sequence[object]], *, spare: Sequence[str] = ()
) -> None:
    """Print a table. A heading that starts with `>` aligns its column to the right.

    In a narrow terminal the longest column of text is shortened. Rather than make that
    unreadable, the columns named in `spare` are left out, in that order.
    """
    from rich.cells import cell_len
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    console = Console(width=None if sys.stdout.isatty() else _PIPE_WIDTH)
    titles = [heading.removeprefix(">") for heading in headings]
    cells = [[_encodable(plain(cell)) for cell in row] for row in rows]
    widths = dict(enumerate(max(map(cell_len, each)) for each in zip(titles, *cells, strict=True)))
    longest = max(widths, key=lambda column: (titles[column] == headings[column], widths[column]))

    def room() -> int:
        return console.width - sum(widths[i] + _GAP for i in widths if i != longest)

    for title in spare:
        if title in titles and room() < min(widths[longest], _READABLE_WIDTH):
            del widths[titles.index(title)]
    table = Table(box=None, pad_edge=False, header_style="bold")
    for i in widths:
        table.add_column(Text(titles[i]), justify="left" if titles[i] == headings[i] else "right")
    for row in cells:
        row[longest] = shortened(row[longest], max(room(), _READABLE_WIDTH // 2))
        table.add_row(*(Text(row[i]) for i in widths))
    with console.capture() as captured:
        console.print(table)
    for line in captured.get().splitlines():
        _echo(line.rstrip())


@contextlib.contextmanager
def progress(description: str, total: int | None = None) -> Iterator[Callable[..., None]]:
    """Show a bar on standard error, if that is a terminal.

    Yields `advance`. `advance()` counts one more step as done, and `advance(0.4)` shows how far
    the next one has got.
    """
    if not sys.stderr.isatty():
        yield lambda part=None: None
        return
    from rich import progress as bars
    from rich.console import Console

    counts = [bars.MofNCompleteColumn(), bars.TimeRemainingColumn()] if total else []
    columns = [bars.TextColumn("{task.description}", markup=False), bars.BarColumn(), *counts]
    with bars.Progress(
        *columns,
        bars.TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task(plain(description), total=total)
        done = 0

        def advance(part: float | None = None) -> None:
            nonlocal done
            done += part is None
            bar.update(task, completed=done + min(part or 0, 0.99))

        yield advance
