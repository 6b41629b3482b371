"""The string ops that input code uses. A string is bytes, and lengths and places count bytes."""

from __future__ import annotations

import base64
import functools
import inspect
import re
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from systoflow.framework import (
    Array,
    DType,
    DTypeLike,
    OpDef,
    Spec,
    Tensor,
    TensorInput,
    as_dtype,
    broadcast_shapes,
    convert_to_tensor,
    define_op,
    dtypes,
)
from systoflow.ops.fingerprint import fingerprint
from systoflow.ops.rules import either, replace_axis, with_rank
from systoflow.ops.sparse_tensor import SparseTensor, sparse_specs
from systoflow.ops.stacking import ragged


def require_strings(*specs: Spec) -> None:
    """Raise unless every input holds strings."""
    for spec in specs:
        if spec.dtype is not dtypes.string:
            raise TypeError(f"expected strings, got {spec.dtype}")


def shown(text: bytes) -> str:
    """The start of a string, quoted for an error message."""
    return repr(text[:80].decode(errors="replace")) + "..." * (len(text) > 80)


def to_number(text: bytes, dtype: DType) -> int | float:
    """The number that `text` spells, with or without spaces round it."""
    try:
        number = float(text) if dtype.is_floating else int(text)
    except ValueError:
        number = None
    if number is None or b"_" in text:  # Python would read 1_000.
        raise ValueError(f"{shown(text)} is not a valid {dtype}")
    if dtype.is_integer and not dtype.min <= number <= dtype.max:
        raise ValueError(f"{shown(text)} does not fit in {dtype}")
    return number


def _each(
    type: str, function: Callable[..., object], result: DType, strings: int | None = 1
) -> OpDef:
    """An op that calls `function` on each element. Its first `strings` inputs hold strings."""

    def infer(*inputs: Spec, **attrs: Any) -> Spec:
        require_strings(*inputs[:strings])
        shape = functools.reduce(broadcast_shapes, (spec.shape for spec in inputs))
        return Spec(attrs.get("dtype", result), shape)

    def cpu(*inputs: Array, **attrs: Any) -> Array:
        together = np.broadcast(*inputs)
        values = [function(*items, **attrs) for items in together]
        return np.array(values, attrs.get("dtype", result).numpy).reshape(together.shape)

    vars(cpu)["__signature__"] = inspect.signature(function)  # For the page of ops.
    return define_op(type, infer=infer, cpu=cpu)


def _substr(text: bytes, position: int, length: int) -> bytes:
    if not -len(text) <= position <= len(text):
        raise ValueError(f"the position {position} is outside {shown(text)}")
    return text[position:] if length < 0 else text[position:][:length]


def _as_string(value: np.generic, *, form: str) -> bytes:
    if isinstance(value, np.bool_):
        return b"true" if value else b"false"
    return str(form % value).encode()


def _text(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


def _pattern(pattern: bytes) -> re.Pattern[str]:
    try:
        return re.compile(_text(pattern), re.ASCII)
    except re.error as error:
        raise ValueError(f"{shown(pattern)} is not a regular expression: {error}") from None


def _replace(text: bytes, pattern: bytes, rewrite: bytes, *, count: int) -> bytes:
    template = _text(rewrite).replace(r"\0", r"\g<0>")
    return _pattern(pattern).sub(template, _text(text), count).encode(errors="surrogateescape")


def _from_base64(text: bytes) -> bytes:
    try:
        return base64.b64decode(text + b"=" * (-len(text) % 4), b"-_", validate=True)
    except ValueError:
        raise ValueError(f"{shown(text)} is not base64") from None


def _split_specs(source: Spec, separator: Spec, **_: object) -> list[Spec]:
    require_strings(source, separator)
    with_rank(source, 1, "the strings to split")
    with_rank(separator, 0, "the separator")
    return sparse_specs(dtypes.string, 2)


def _split_at_any(source: Array, separator: Array, *, skip_empty: bool) -> list[Array]:
    _split_specs(Spec(dtypes.string, source.shape), Spec(dtypes.string, separator.shape))
    if not separator.item():
        return ragged([re.findall(b"(?s).", text) for text in source], source.dtype)
    marks = re.compile(b"[%s]" % re.escape(separator.item()))
    rows = [marks.split(text) if text else [] for text in source]
    return ragged([list(filter(None, row)) for row in rows] if skip_empty else rows, source.dtype)


def _split(source: Array, separator: Array, *, most: int) -> list[Array]:
    _split_specs(Spec(dtypes.string, source.shape), Spec(dtypes.string, separator.shape))
    return ragged([text.split(separator.item() or None, most) for text in source], source.dtype)


def _reduce_join_spec(x: Spec, *, axis: int | None, separator: bytes) -> Spec:
    require_strings(x)
    return Spec(dtypes.string, () if axis is None else replace_axis(x.shape, axis))


def _reduce_join(x: Array, *, axis: int | None, separator: bytes) -> Array:
    rows = x.reshape(-1) if axis is None else np.moveaxis(x, axis, -1)
    joined = [separator.join(rows[index]) for index in np.ndindex(rows.shape[:-1])]
    return np.array(joined, object).reshape(rows.shape[:-1])


TO_NUMBER = _each("StringToNumber", lambda text, *, dtype: to_number(text, dtype), dtypes.float32)
AS_STRING = _each("AsString", _as_string, dtypes.string, strings=0)
JOIN = _each("StringJoin", lambda *parts, separator: separator.join(parts), dtypes.string, None)
LENGTH = _each("StringLength", lambda text: len(text), dtypes.int32)
STRIP = _each("StringStrip", lambda text: text.strip(), dtypes.string)
LOWER = _each("StringLower", lambda text: text.lower(), dtypes.string)
SUBSTR = _each("Substr", _substr, dtypes.string)
REGEX_REPLACE = _each("RegexReplace", _replace, dtypes.string, strings=3)
REGEX_FULL_MATCH = _each(
    "RegexFullMatch",
    lambda text, pattern: _pattern(pattern).fullmatch(_text(text)) is not None,
    dtypes.bool,
    strings=2,
)
HASH_BUCKET = _each(
    "StringToHashBucketFast", lambda text, *, buckets: fingerprint(text) % buckets, dtypes.int64
)
DECODE_BASE64 = _each("DecodeBase64", _from_base64, dtypes.string)
SPLIT_AT_ANY = define_op("StringSplit", infer=_split_specs, cpu=_split_at_any, multi_output=True)
SPLIT = define_op("StringSplitV2", infer=_split_specs, cpu=_split, multi_output=True)
REDUCE_JOIN = define_op("ReduceJoin", infer=_reduce_join_spec, cpu=_reduce_join)


def as_bytes(text: str | bytes) -> bytes:
    """Text in UTF-8. Bytes stay as they are."""
    return text.encode() if isinstance(text, str) else text


def string_to_number(
    string_tensor: TensorInput, out_type: DTypeLike = dtypes.float32, name: str | None = None
) -> Tensor:
    """The number that each string spells."""
    if not ((dtype := as_dtype(out_type)).is_floating or dtype.is_integer):
        raise TypeError(f"out_type must be a type of number, got {dtype}")
    return TO_NUMBER(string_tensor, dtype=dtype, name=name)


def string_to_hash_bucket_fast(
    input: TensorInput, num_buckets: int, name: str | None = None
) -> Tensor:
    """A number below `num_buckets` for each string: the same as TensorFlow gives it."""
    if num_buckets < 1:
        raise ValueError(f"num_buckets must be 1 or more, got {num_buckets}")
    return HASH_BUCKET(input, buckets=int(num_buckets), name=name)


def decode_base64(input: TensorInput, name: str | None = None) -> Tensor:
    """The bytes that each string spells in base64 for URLs, with or without its padding."""
    return DECODE_BASE64(input, name=name)


def as_string(
    input: TensorInput,
    precision: int = -1,
    scientific: bool = False,
    shortest: bool = False,
    width: int = -1,
    fill: str = "",
    name: str | None = None,
) -> Tensor:
    """Each number written out, as C's `printf` would. `fill` is a space or "0"."""
    if (x := convert_to_tensor(input)).dtype is dtypes.string:
        return x
    if fill not in ("", " ", "0"):
        raise ValueError(f"fill must be a space or '0', got {fill!r}")
    kind = "e" if scientific else "g" if shortest else "f" if x.dtype.is_floating else "d"
    form = f"%{fill}{width if width > 0 else ''}{f'.{precision}' * (precision >= 0)}{kind}"
    return AS_STRING(x, form=form, name=name)


def string_join(
    inputs: Iterable[TensorInput], separator: str | bytes = "", name: str | None = None
) -> Tensor:
    """Several tensors' strings joined, element by element."""
    return JOIN(*inputs, separator=as_bytes(separator), name=name)


def reduce_join(
    inputs: TensorInput,
    axis: int | None = None,
    *,
    separator: str | bytes = "",
    name: str | None = None,
) -> Tensor:
    """The strings along one axis joined, or all of them."""
    return REDUCE_JOIN(inputs, axis=axis, separator=as_bytes(separator), name=name)


def length(input: TensorInput, name: str | None = None) -> Tensor:
    """The number of bytes in each string."""
    return LENGTH(input, name=name)


def string_strip(input: TensorInput, name: str | None = None) -> Tensor:
    """Each string without the white space at its ends."""
    return STRIP(input, name=name)


def lower(input: TensorInput, name: str | None = None) -> Tensor:
    """Each string with its ASCII letters in lower case."""
    return LOWER(input, name=name)


def substr(
    input: TensorInput, pos: TensorInput, len: TensorInput, name: str | None = None
) -> Tensor:
    """Up to `len` bytes of each string from `pos`, which counts from the end if it is negative."""
    return SUBSTR(input, pos, len, name=name)


def regex_replace(
    input: TensorInput,
    pattern: TensorInput,
    rewrite: TensorInput,
    replace_global: bool = True,
    name: str | None = None,
) -> Tensor:
    """Each string with the matches of a Python regular expression replaced, or only the first."""
    return REGEX_REPLACE(input, pattern, rewrite, count=int(not replace_global), name=name)


def regex_full_match(input: TensorInput, pattern: TensorInput, name: str | None = None) -> Tensor:
    """Whether the whole of each string matches a Python regular expression."""
    return REGEX_FULL_MATCH(input, pattern, name=name)


def string_split(
    source: TensorInput,
    sep: TensorInput | None = None,
    skip_empty: bool = True,
    delimiter: TensorInput | None = None,
    name: str | None = None,
) -> SparseTensor:
    """A row of pieces for each of a vector of strings, cut at any of the bytes of `sep`.

    By default that is a space. An empty `sep` gives single bytes.
    """
    marks = either(sep, delimiter, " ")
    return SparseTensor(*SPLIT_AT_ANY.outputs(source, marks, skip_empty=skip_empty, name=name))


def split(
    input: TensorInput, sep: TensorInput | None = None, maxsplit: int = -1, name: str | None = None
) -> SparseTensor:
    """A row of pieces for each of a vector of strings, cut as Python's `split` does."""
    separator = "" if sep is None else sep
    if (input := convert_to_tensor(input)).spec.rank == 0:
        input = input[None]
    return SparseTensor(*SPLIT.outputs(input, separator, most=maxsplit, name=name))
