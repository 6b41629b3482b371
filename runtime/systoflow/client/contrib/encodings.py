"""From ids to vectors, and from scores to probabilities, as `tf.contrib.layers` has them."""

from __future__ import annotations

from systoflow import ops
from systoflow.client.contrib.arguments import add_arg_scope
from systoflow.client.state.initializers import InitializerLike
from systoflow.client.state.scopes import (
    Regularizer,
    Reuse,
    VariableScope,
    get_variable,
    variable_scope,
)
from systoflow.framework import Tensor, TensorInput, dtypes
from systoflow.ops import activations
from systoflow.ops.network import embedding_lookup


def embed_sequence(
    ids: TensorInput,
    vocab_size: int | None = None,
    embed_dim: int | None = None,
    unique: bool = False,
    initializer: InitializerLike | None = None,
    regularizer: Regularizer | None = None,
    trainable: bool = True,
    scope: str | VariableScope | None = None,
    reuse: Reuse = None,
) -> Tensor:
    """A learned vector for each id. The sizes may be left out under `reuse`."""
    with variable_scope(scope, "EmbedSequence", [ids], reuse=reuse):
        shape = vocab_size, embed_dim
        table = get_variable(
            "embeddings", shape, dtypes.float32, initializer, regularizer, trainable
        )
        return embedding_lookup(table, ids)


@add_arg_scope
def one_hot_encoding(
    labels: TensorInput,
    num_classes: int,
    on_value: float = 1.0,
    off_value: float = 0.0,
    *,
    scope: str | None = None,
) -> Tensor:
    """`tf.one_hot`."""
    return ops.one_hot(labels, num_classes, on_value, off_value, name=scope)


@add_arg_scope
def softmax(logits: TensorInput, scope: str | None = None) -> Tensor:
    """`tf.nn.softmax`."""
    return activations.softmax(logits, name=scope)
