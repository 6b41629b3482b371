"""Tables that turn words into numbers and back. They are constants, so need no initialising."""

from __future__ import annotations

import uuid
from collections import Counter
from typing import Any

import numpy as np

from systoflow.framework import (
    Array,
    DTypeLike,
    KernelContext,
    Spec,
    Tensor,
    TensorInput,
    constant,
    convert_to_tensor,
    define_op,
    dtypes,
    no_op,
)
from systoflow.framework.paths import PathLike
from systoflow.framework.records import text_lines
from systoflow.ops.fingerprint import fingerprint
from systoflow.ops.rules import static_value
from systoflow.ops.sparse_tensor import SparseTensor


def _find_spec(wanted: Spec, keys: Spec, values: Spec, default: Spec, **_: object) -> Spec:
    if wanted.dtype is not keys.dtype:
        raise TypeError(f"the table's keys are {keys.dtype}, got {wanted.dtype}")
    return Spec(values.dtype, wanted.shape)


def _find(
    context: KernelContext, wanted: Array, *table: Array, identity: str, buckets: int
) -> Array:
    keys, values, default = table
    known: dict[object, object] = context.session_resources.get_or_create(
        (_find, identity), lambda: dict(zip(keys.tolist(), values.tolist(), strict=True))
    )

    def unknown(key: object) -> object:
        text = key if isinstance(key, bytes) else str(key).encode()
        return len(keys) + fingerprint(text) % buckets if buckets else default.item()

    found = [known[key] if key in known else unknown(key) for key in wanted.ravel().tolist()]
    return np.array(found, values.dtype).reshape(wanted.shape)


LOOKUP = define_op("LookupTableFind", infer=_find_spec, cpu=_find, stateful=True)


class KeyValueTensorInitializer:
    """A table's contents: two constant vectors of one length."""

    def __init__(
        self,
        keys: TensorInput,
        values: TensorInput,
        key_dtype: DTypeLike | None = None,
        value_dtype: DTypeLike | None = None,
    ) -> None:
        self.keys = convert_to_tensor(keys, key_dtype)
        self.values = convert_to_tensor(values, value_dtype)
        self.keys.shape.with_rank(1).assert_is_compatible_with(self.values.shape)
        counts = Counter(np.asarray(static_value(self.keys, "a table's keys"), object).tolist())
        static_value(self.values, "a table's values")
        if repeated := [key for key, count in counts.items() if count > 1]:
            raise ValueError(f"a table's keys must differ, but {repeated[0]!r} is repeated")


class StaticHashTable:
    """Gives each key's value, and `default_value` for any other."""

    def __init__(
        self,
        initializer: KeyValueTensorInitializer,
        default_value: TensorInput,
        name: str | None = None,
    ) -> None:
        self._keys, self._values = initializer.keys, initializer.values
        self._default = convert_to_tensor(default_value, self._values.dtype)
        self._identity, self._buckets = uuid.uuid4().hex, 0
        self.initializer = self.init = no_op()

    def lookup(self, keys: TensorInput | SparseTensor, name: str | None = None) -> Any:
        """The value of each of `keys`, in their shape."""
        if isinstance(keys, SparseTensor):
            return SparseTensor(keys.indices, self.lookup(keys.values, name), keys.dense_shape)
        table = self._keys, self._values, self._default
        wanted = convert_to_tensor(keys, self._keys.dtype)
        return LOOKUP(wanted, *table, identity=self._identity, buckets=self._buckets, name=name)

    def size(self) -> Tensor:
        """How many keys it has, with its buckets for others."""
        return constant(_length(self._keys) + self._buckets, dtypes.int64)


def _length(vector: Tensor) -> int:
    return len(static_value(vector, "a vocabulary"))


def _numbered(mapping: TensorInput) -> tuple[Tensor, Array]:
    words = convert_to_tensor(mapping)
    return words, np.arange(_length(words), dtype=np.int64)


def read_vocabulary(file: PathLike, size: int | None) -> list[bytes]:
    """The lines of a file, or its first `size`."""
    words = list(text_lines(file))[:size]
    if len(words) < (size or 1):
        raise ValueError(f"{file} has {len(words)} lines, and needs at least {size or 1}")
    return words


def index_table_from_tensor(
    mapping: TensorInput,
    num_oov_buckets: int = 0,
    default_value: int = -1,
    *,
    name: str | None = None,
) -> StaticHashTable:
    """A table of each word's place. With buckets, other words get the numbers after the last."""
    table = StaticHashTable(KeyValueTensorInitializer(*_numbered(mapping)), default_value)
    table._buckets = num_oov_buckets
    return table


def index_table_from_file(
    vocabulary_file: PathLike,
    num_oov_buckets: int = 0,
    vocab_size: int | None = None,
    default_value: int = -1,
    *,
    name: str | None = None,
) -> StaticHashTable:
    """`index_table_from_tensor` of a file's lines. It is read now, so an export holds its words."""
    words = read_vocabulary(vocabulary_file, vocab_size)
    return index_table_from_tensor(words, num_oov_buckets, default_value)


def index_to_string_table_from_tensor(
    mapping: TensorInput, default_value: str = "UNK", name: str | None = None
) -> StaticHashTable:
    """A table of the word at each place."""
    words, places = _numbered(mapping)
    return StaticHashTable(KeyValueTensorInitializer(places, words), default_value)


def index_to_string_table_from_file(
    vocabulary_file: PathLike,
    vocab_size: int | None = None,
    default_value: str = "UNK",
    name: str | None = None,
) -> StaticHashTable:
    """A table of the text on each line of a file."""
    words = read_vocabulary(vocabulary_file, vocab_size)
    return index_to_string_table_from_tensor(words, default_value)
