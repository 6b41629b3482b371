"""From files to bytes, and from bytes to numbers: `read_file`, `decode_raw` and `decode_csv`."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence
from typing import TypeAlias, TypedDict, Unpack

import numpy as np

from systoflow.framework import (
    Array,
    DType,
    DTypeLike,
    KernelContext,
    Spec,
    Tensor,
    TensorInput,
    as_dtype,
    convert_to_tensor,
    define_op,
    dtypes,
    nest,
    paths,
)
from systoflow.ops.rules import with_rank
from systoflow.ops.strings import as_bytes, require_strings, shown, to_number

FileNames: TypeAlias = TensorInput | paths.PathLike | Iterable[paths.PathLike]
"""One name or several: as text, as `pathlib` paths, or as a tensor."""

_CSV_TYPES = (dtypes.float32, dtypes.float64, dtypes.int32, dtypes.int64, dtypes.string)


def path_tensor(names: FileNames) -> Tensor:
    """File names as a tensor. They may be `pathlib` paths."""
    listed = nest.listed(names)
    leaves = [os.fsencode(x) if isinstance(x, os.PathLike) else x for x in nest.flatten(listed)]
    return convert_to_tensor(nest.pack_as(listed, leaves), dtypes.string)


def _read_file_spec(name: Spec) -> Spec:
    require_strings(name)
    return Spec(dtypes.string, with_rank(name, 0, "a file's name"))


def _read_file(context: KernelContext, name: Array) -> Array:
    with paths.op_errors(path := os.fsdecode(name.item())):
        return np.array(paths.read_bytes(path), object)


def _matching_files(context: KernelContext, patterns: Array) -> Array:
    found = []
    for pattern in map(os.fsdecode, patterns.flat):
        with paths.op_errors(pattern):
            found += paths.glob(pattern)
    return np.array(sorted(map(os.fsencode, found)), object)


def _raw_spec(data: Spec, *, dtype: DType, little_endian: bool) -> Spec:
    require_strings(data)
    if dtype.numpy.hasobject:
        raise TypeError(f"out_type must be a type of number, got {dtype}")
    return Spec(dtype, None if data.shape is None else (*data.shape, None))


def _raw(data: Array, *, dtype: DType, little_endian: bool) -> Array:
    size, *others = sorted({len(item) for item in data.flat}) or [0]
    if others:
        raise ValueError(f"the strings must have one length, got {size} and {others[0]} bytes")
    if size % dtype.size:
        raise ValueError(f"{size} bytes are not a whole number of {dtype} values")
    stored = dtype.numpy.newbyteorder("<" if little_endian else ">")
    values = np.frombuffer(b"".join(data.flat), stored).astype(dtype.numpy, copy=False)
    return values.reshape(*data.shape, size // dtype.size)


def csv_fields(record: bytes, delimiter: bytes, quoted: bool) -> list[bytes]:
    """A record's fields by RFC 4180. Python's `csv` would let a stray quote pass."""
    if not re.search(b'["\r\n]' if quoted else b"[\r\n]", record):
        return record.split(delimiter) if record else []
    mark = re.escape(delimiter)
    forms = b'"((?:[^"]|"")*+)"|([^"\r\n%s]*)' if quoted else b"(?!)()|([^\r\n%s]*)"
    field = re.compile(b"(?:%s)(%s|\\Z)" % (forms % mark, mark))
    fields: list[bytes] = []
    position = 0
    while match := field.match(record, position):
        fields.append(match[2] if match[1] is None else match[1].replace(b'""', b'"'))
        if not match[3]:
            return fields
        position = match.end()
    raise ValueError(
        f"field {len(fields)} has a quote or a line break out of place: a field that holds either "
        "must start and end with a quote, and double those inside it"
    )


def _miscount(record: bytes, count: int, expected: int, delimiter: bytes) -> str:
    if not record.strip():
        return "the line is empty: filter such lines out"
    problem = f"expected {expected} fields, got {count}"
    for other in {b",", b";", b"\t", b"|"} - {delimiter}:
        if record.count(other) == expected - 1 > 0:
            return f"{problem}: to split at {shown(other)}, give that as field_delim"
    return problem


class CsvForm(TypedDict):
    """How the fields of a record are told apart, and which of them are wanted."""

    delimiter: bytes
    quoted: bool
    missing: bytes
    columns: tuple[int, ...] | None


def _csv_row(
    record: bytes,
    defaults: Sequence[tuple[DType, list[object]]],
    *,
    delimiter: bytes,
    quoted: bool,
    missing: bytes,
    columns: tuple[int, ...] | None,
) -> list[object]:
    """One record's values, for the chosen columns. An empty field takes its default."""
    fields = csv_fields(record, delimiter, quoted)
    expected = columns[-1] + 1 if columns else len(defaults)
    if len(fields) < expected or (len(fields) > expected and not columns):
        raise ValueError(_miscount(record, len(fields), expected, delimiter))
    row: list[object] = []
    for column, (dtype, default) in zip(columns or range(expected), defaults, strict=True):
        if (field := fields[column]) and field != missing:
            try:
                row.append(field if dtype is dtypes.string else to_number(field, dtype))
            except ValueError as error:
                raise ValueError(f"in field {column}, {error}") from None
        elif default:
            row.append(default[0])
        else:
            raise ValueError(f"field {column} is missing, and has no default")
    return row


def csv_specs(records: Spec, *defaults: Spec, **_: object) -> list[Spec]:
    """The spec of each column, once the defaults have been checked."""
    require_strings(records)
    for column, default in enumerate(defaults):
        if default.dtype not in _CSV_TYPES:
            raise TypeError(f"a column's type is one of {_CSV_TYPES}, got {default.dtype}")
        if default.shape not in (None, (), (0,), (1,), (None,)):
            raise ValueError(f"column {column} has one default or none, got {default.shape}")
    return [Spec(default.dtype, records.shape) for default in defaults]


def csv_columns(records: Array, *defaults: Array, **form: Unpack[CsvForm]) -> list[Array]:
    """An array for each column of some records."""
    listed = [(as_dtype(default.dtype), np.ravel(default).tolist()) for default in defaults]
    rows = []
    for record in records.flat:
        try:
            rows.append(_csv_row(record, listed, **form))
        except ValueError as error:
            cause = "it looks like UTF-16: save the file as UTF-8" if b"\0" in record else error
            raise ValueError(f"cannot decode the CSV record {shown(record)}: {cause}") from None
    return [
        np.array([row[column] for row in rows], default.dtype).reshape(records.shape)
        for column, default in enumerate(defaults)
    ]


READ_FILE = define_op("ReadFile", infer=_read_file_spec, cpu=_read_file, stateful=True)
MATCHING_FILES = define_op(
    "MatchingFiles",
    infer=lambda patterns: Spec(dtypes.string, (None,)),
    cpu=_matching_files,
    stateful=True,
)
DECODE_RAW = define_op("DecodeRaw", infer=_raw_spec, cpu=_raw)
DECODE_CSV = define_op("DecodeCSV", infer=csv_specs, cpu=csv_columns, multi_output=True)


def read_file(filename: FileNames, name: str | None = None) -> Tensor:
    """The whole of a file, as one string."""
    return READ_FILE(path_tensor(filename), name=name)


def matching_files(pattern: FileNames, name: str | None = None) -> Tensor:
    """The sorted names of the files that match one pattern or several."""
    return MATCHING_FILES(path_tensor(pattern), name=name)


def decode_raw(
    input_bytes: TensorInput,
    out_type: DTypeLike,
    little_endian: bool = True,
    name: str | None = None,
) -> Tensor:
    """Each string's bytes as a vector of `out_type`, along a new last axis."""
    dtype = as_dtype(out_type)
    return DECODE_RAW(input_bytes, dtype=dtype, little_endian=bool(little_endian), name=name)


def decode_csv(
    records: TensorInput,
    record_defaults: Iterable[TensorInput],
    field_delim: str | bytes = ",",
    use_quote_delim: bool = True,
    name: str | None = None,
    na_value: str | bytes = "",
    select_cols: Sequence[int] | None = None,
) -> list[Tensor]:
    """A tensor for each column of lines of CSV.

    `record_defaults` gives each column's type, and its value where a field is empty or `na_value`.
    A column whose default is an empty list must be there in every record.
    """
    defaults = list(record_defaults)
    form = csv_form(len(defaults), field_delim, use_quote_delim, na_value, select_cols)
    return DECODE_CSV.outputs(records, *defaults, name=name, **form)


def csv_form(
    count: int,
    field_delim: str | bytes,
    use_quote_delim: bool,
    na_value: str | bytes,
    select_cols: Sequence[int] | None,
) -> CsvForm:
    """The arguments of `decode_csv` for `count` columns, checked."""
    columns = None if select_cols is None else tuple(map(int, select_cols))
    if len(delimiter := as_bytes(field_delim)) != 1:
        raise ValueError(f"field_delim must be one character, got {field_delim!r}")
    if columns is not None and (
        len(columns) != count or list(columns) != sorted({*columns}) or columns[0] < 0
    ):
        raise ValueError(f"select_cols must list a column for each default, rising, got {columns}")
    quoted, missing = bool(use_quote_delim), as_bytes(na_value)
    return CsvForm(delimiter=delimiter, quoted=quoted, missing=missing, columns=columns)
