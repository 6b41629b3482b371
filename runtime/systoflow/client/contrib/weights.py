"""Initialisers and regularisers, with the arguments that `tf.contrib.layers` gives them."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from systoflow import ops
from systoflow.client.state import initializers
from systoflow.client.state.scopes import Regularizer
from systoflow.client.state.variables import Variable, global_variables
from systoflow.framework import (
    DTypeLike,
    GraphKeys,
    ScalarInput,
    Tensor,
    TensorLike,
    dtypes,
    get_default_graph,
    nest,
)
from systoflow.ops.network import l2_loss


def variance_scaling_initializer(
    factor: float = 2.0,
    mode: str = "FAN_IN",
    uniform: bool = False,
    seed: int | None = None,
    dtype: DTypeLike = dtypes.float32,
) -> initializers.Initializer:
    """Random weights of variance `factor` / n. The defaults give He's initialiser."""
    distribution = "uniform" if uniform else "truncated_normal"
    return initializers.variance_scaling_initializer(
        factor, mode.lower(), distribution, seed, dtype
    )


def xavier_initializer(
    uniform: bool = True, seed: int | None = None, dtype: DTypeLike = dtypes.float32
) -> initializers.Initializer:
    """Glorot's initialiser."""
    return variance_scaling_initializer(1.0, "FAN_AVG", uniform, seed, dtype)


def _regularizer(size: Callable[[TensorLike], Tensor], scale: ScalarInput) -> Regularizer:
    if isinstance(scale, int | float) and scale <= 0:
        if scale < 0:
            raise ValueError(f"a regulariser's scale cannot be negative, got {scale}")
        return lambda _: None
    return lambda weights: ops.multiply(size(weights), scale)


def l1_regularizer(scale: ScalarInput, scope: str | None = None) -> Regularizer:
    """A penalty of `scale` times the sum of the weights' magnitudes."""
    return _regularizer(lambda weights: ops.reduce_sum(ops.abs(weights)), scale)


def l2_regularizer(scale: ScalarInput, scope: str | None = None) -> Regularizer:
    """A penalty of `scale` times half the sum of the weights' squares."""
    return _regularizer(l2_loss, scale)


def apply_regularization(
    regularizer: Regularizer, weights_list: Iterable[Variable] | None = None
) -> Tensor:
    """The sum of the weights' penalties, which also goes to REGULARIZATION_LOSSES."""
    graph = get_default_graph()
    if not (weights := list(weights_list or graph.get_collection(GraphKeys.WEIGHTS))):
        raise ValueError("there are no weights to regularise")
    penalties = [0.0 if (loss := regularizer(x)) is None else loss for x in weights]
    graph.add_to_collection(GraphKeys.REGULARIZATION_LOSSES, total := ops.add_n(penalties))
    return total


def get_variables_to_restore(
    include: Iterable[str] | None = None, exclude: Iterable[str] | None = None
) -> list[Variable]:
    """The global variables whose names start as a pattern in `include` does, but not `exclude`."""
    left_out = {x.name for scope in nest.as_list(exclude or ()) for x in global_variables(scope)}
    scopes = [None] if include is None else nest.as_list(include)
    return [x for scope in scopes for x in global_variables(scope) if x.name not in left_out]
