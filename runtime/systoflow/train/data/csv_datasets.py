"""Datasets of the rows of CSV files."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Iterable, Iterator, Sequence

from systoflow.framework import (
    DType,
    Spec,
    Tensor,
    TensorInput,
    constant,
    convert_to_tensor,
    dtypes,
    nest,
    paths,
)
from systoflow.framework.paths import PathLike
from systoflow.ops.decoding import CsvForm, FileNames, csv_fields, csv_form, csv_specs
from systoflow.ops.stacking import blank
from systoflow.ops.strings import to_number
from systoflow.train.data.csv_file import csv_records
from systoflow.train.data.dataset import Dataset
from systoflow.train.data.elements import declared_spec
from systoflow.train.data.file_datasets import compression_name, file_names

_NARROWEST_FIRST = dtypes.int32, dtypes.int64, dtypes.float32


class CsvDataset(Dataset):
    """A tuple for each row of CSV files. A column with a type for a default must not be empty.

    Empty lines are passed over, unless a row has only one field.
    """

    def __init__(
        self,
        filenames: FileNames | Dataset,
        record_defaults: Iterable[TensorInput | DType],
        compression_type: str | Tensor | None = None,
        buffer_size: TensorInput | None = None,
        header: bool = False,
        field_delim: str = ",",
        use_quote_delim: bool = True,
        na_value: str = "",
        select_cols: Sequence[int] | None = None,
    ) -> None:
        defaults = [
            constant([], x) if isinstance(x, DType) else convert_to_tensor(x)
            for x in record_defaults
        ]
        settings = tuple(
            csv_form(len(defaults), field_delim, use_quote_delim, na_value, select_cols).values()
        )
        columns = csv_specs(Spec(dtypes.string, ()), *(x.spec for x in defaults))
        spec = declared_spec(tuple(x.dtype for x in columns), ((),) * len(columns))
        options = compression_name(compression_type), bool(header), settings
        rows = file_names(filenames).flat_map(
            lambda name: Dataset(spec, "csv", (), options, [name, *defaults])
        )
        super().__init__(spec, "concatenate", [rows])


def make_csv_dataset(
    file_pattern: PathLike | Iterable[PathLike],
    batch_size: int,
    column_names: Sequence[str] | None = None,
    column_defaults: Sequence[TensorInput | DType] | None = None,
    label_name: str | None = None,
    select_columns: Sequence[str | int] | None = None,
    field_delim: str = ",",
    use_quote_delim: bool = True,
    na_value: str = "",
    header: bool = True,
    num_epochs: int | None = None,
    shuffle: bool = True,
    shuffle_buffer_size: int = 10000,
    shuffle_seed: int | None = None,
    prefetch_buffer_size: int | None = None,
    num_parallel_reads: int | None = None,
    sloppy: bool = False,
    num_rows_for_inference: int | None = 100,
    compression_type: str | None = None,
    ignore_errors: bool = False,
) -> Dataset:
    """Batches of CSV files' rows: a dict of columns, and with `label_name` a pair of that and one.

    Names come from the header and types from the first rows, unless they are given.
    """
    files = [name for x in nest.as_list(file_pattern) for name in sorted(paths.glob(os.fspath(x)))]
    if not files:
        raise ValueError(f"no files match {file_pattern}")
    form = csv_form(0, field_delim, use_quote_delim, na_value, None)

    def tables() -> Iterator[Iterator[list[bytes]]]:
        return (_table(name, compression_name(compression_type), form) for name in files)

    if column_names is None and not header:
        raise ValueError("files with no header need column_names")
    names = list(column_names or _shared_header(files, tables()))
    chosen = sorted({_place(x, names) for x in select_columns or range(len(names))})
    keys = [names[place] for place in chosen]
    if len(set(keys)) < len(keys):
        raise ValueError(f"each column needs a name of its own, got {keys}")
    if label_name is not None:
        _place(label_name, keys)
    if column_defaults is None:
        rows = (row for table in tables() for row in itertools.islice(table, int(header), None))
        sample = [
            row for row in itertools.islice(rows, num_rows_for_inference) if len(row) == len(names)
        ]
        columns = ({row[place] for row in sample} - {b"", form["missing"]} for place in chosen)
        column_defaults = [blank(_type_of(values).numpy) for values in columns]
    if len(defaults := list(column_defaults)) != len(keys):
        raise ValueError(f"{len(defaults)} column_defaults were given for the columns {keys}")

    def rows_of(name: Tensor) -> Dataset:
        syntax = header, field_delim, use_quote_delim, na_value, chosen if select_columns else None
        return CsvDataset(name, defaults, compression_type, None, *syntax)

    def named(*columns: Tensor) -> object:
        features = dict(zip(keys, columns, strict=True))
        return features if label_name is None else (features, features.pop(label_name))

    dataset = Dataset.from_tensor_slices(files)
    dataset = dataset.shuffle(len(files), shuffle_seed) if shuffle else dataset
    dataset = dataset.interleave(rows_of, num_parallel_reads or 1)
    dataset = dataset._then("ignore_errors", ()) if ignore_errors else dataset
    dataset = dataset.shuffle(shuffle_buffer_size, shuffle_seed) if shuffle else dataset
    return dataset.repeat(num_epochs).batch(batch_size, num_epochs is None).map(named)


def _table(path: str, compression: str, form: CsvForm) -> Iterator[list[bytes]]:
    """The fields of each row. One that is malformed is reported later, as the dataset runs."""
    for _, record in csv_records(path, compression, form):
        if b"\0" in record and record.startswith((b"\xff\xfe", b"\xfe\xff")):
            raise ValueError(f"{path} looks like UTF-16: save it as UTF-8")
        try:
            if record.strip(b" "):
                yield csv_fields(record, form["delimiter"], form["quoted"])
        except ValueError:
            yield []


def _shared_header(files: Sequence[str], tables: Iterable[Iterator[list[bytes]]]) -> list[str]:
    first, *others = ([x.decode(errors="replace") for x in next(table, [])] for table in tables)
    if not first:
        raise ValueError(f"{files[0]} does not start with the names of its columns")
    if len(first) == 1 and (mark := re.search("[,;\t|]", first[0])):
        raise ValueError(
            f"{files[0]} has one column: to split at {mark[0]!r}, give that as field_delim"
        )
    for name, header in zip(files[1:], others, strict=True):
        if header != first:
            raise ValueError(f"{name} has the columns {header}, but {files[0]} has {first}")
    return first


def _place(column: str | int, names: Sequence[str]) -> int:
    if column not in names and column not in range(len(names)):
        raise ValueError(f"there is no column {column!r} among {list(names)}")
    return names.index(column) if isinstance(column, str) else column


def _type_of(values: set[bytes]) -> DType:
    """The narrowest type that holds all of a column's values."""
    for dtype in _NARROWEST_FIRST if values else ():
        try:
            for value in values:
                to_number(value, dtype)
        except ValueError:
            continue
        return dtype
    return dtypes.string
