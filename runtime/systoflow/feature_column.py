"""`tf.feature_column`: from a dict of raw features to the rows of numbers that a network takes."""

from typing import TYPE_CHECKING

from systoflow.client.absent import absent
from systoflow.client.columns.categories import (
    categorical_column_with_hash_bucket,
    categorical_column_with_identity,
    categorical_column_with_vocabulary_file,
    categorical_column_with_vocabulary_list,
)
from systoflow.client.columns.dense import (
    bucketized_column,
    embedding_column,
    indicator_column,
    input_layer,
    make_parse_example_spec,
    numeric_column,
)

__all__ = [
    "bucketized_column",
    "categorical_column_with_hash_bucket",
    "categorical_column_with_identity",
    "categorical_column_with_vocabulary_file",
    "categorical_column_with_vocabulary_list",
    "embedding_column",
    "indicator_column",
    "input_layer",
    "make_parse_example_spec",
    "numeric_column",
]

if not TYPE_CHECKING:

    def __getattr__(name):
        raise absent(__name__, name)
