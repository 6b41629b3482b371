"""`tf.strings`: ops on strings."""

from systoflow.ops.strings import (
    as_string,
    length,
    lower,
    reduce_join,
    regex_full_match,
    regex_replace,
    split,
    substr,
)
from systoflow.ops.strings import string_join as join
from systoflow.ops.strings import string_strip as strip
from systoflow.ops.strings import string_to_hash_bucket_fast as to_hash_bucket_fast
from systoflow.ops.strings import string_to_number as to_number

__all__ = [
    "as_string",
    "join",
    "length",
    "lower",
    "reduce_join",
    "regex_full_match",
    "regex_replace",
    "split",
    "strip",
    "substr",
    "to_hash_bucket_fast",
    "to_number",
]
