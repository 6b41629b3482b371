"""A CSV file's rows, read a piece at a time."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence

import numpy as np

from systoflow.framework import (
    Array,
)
from systoflow.framework.records import text_lines
from systoflow.ops.decoding import CsvForm, csv_columns
from systoflow.train.data.pipeline import Items, as_item


def csv_records(path: str, compression: str, form: CsvForm) -> Iterator[tuple[int, bytes]]:
    """Each record, with the number of its first line. A quoted field may span lines."""
    mark = re.escape(form["delimiter"])
    left_open = re.compile(b'(?:(?:"(?:[^"]|"")*+"|[^"%s]*+)%s)*+"(?:[^"]|"")*+' % (mark, mark))
    lines = enumerate(text_lines(path, compression), 1)
    for number, line in lines:
        parts = [line]
        if form["quoted"] and line.count(b'"') % 2 and left_open.fullmatch(line):
            for _, more in lines:
                parts.append(more)
                if more.count(b'"') % 2:
                    break
        yield number, b"\n".join(parts)


def csv_rows(
    path: str, compression: str, header: bool, form: CsvForm, defaults: Sequence[Array]
) -> Items:
    """An element for each row, or an error that names its line."""
    records = csv_records(path, compression, form)
    if len(defaults) > 1 or form["columns"]:  # Or else an empty line is one missing value.
        records = (each for each in records if each[1].strip(b" "))
    for number, record in itertools.islice(records, int(header), None):
        try:
            yield csv_columns(np.array(record, object), *defaults, **form)
        except ValueError as error:
            yield as_item(ValueError(f"{path}, line {number}: {error}"))
