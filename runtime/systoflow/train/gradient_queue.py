"""Where one variable's gradients wait, on its own device, to be chosen for an update.

Each waits under a *ticket*: the number by which the barrier of synchronous training chooses it.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from systoflow.client.state.resource import Declaration, Resource, anchor_op, state_of
from systoflow.client.state.variables import Variable
from systoflow.framework import (
    Array,
    KernelContext,
    Operation,
    Spec,
    Tensor,
    TensorInput,
    colocate_with,
    convert_to_tensor,
    define_op,
    errors,
    known_shape,
)
from systoflow.ops.sparse import IndexedSlices


def _by_ticket(name: str, is_sparse: bool) -> dict[int, Sequence[Array]]:
    """A new, empty queue, from its declaration."""
    return {}


def _put(context: KernelContext, ticket: Array, *parts: Array, resource: Declaration) -> None:
    state_of(context, resource, _by_ticket)[int(ticket)] = [np.array(part) for part in parts]


def _mean(
    context: KernelContext, tickets: Array, *, resource: Declaration, **_: object
) -> list[Array]:
    """The mean of the gradients that these tickets name. The queue is then emptied."""
    queue = state_of(context, resource, _by_ticket)
    try:
        values, *indices = zip(*[queue[ticket] for ticket in tickets.tolist()], strict=True)
    except KeyError:
        raise errors.AbortedError("a gradient was lost, as its task has restarted") from None
    queue.clear()  # The rest are stale: the next round has not begun.
    if indices:
        return [np.concatenate(values) / len(values), np.concatenate(indices[0])]
    total = values[0]
    for value in values[1:]:
        total += value
    total /= len(values)
    return [total]


_QUEUE = anchor_op("GradientQueue")
_PUT = define_op("GradientQueuePut", infer=lambda *_, resource: (), cpu=_put, stateful=True)
_MEAN = define_op(
    "GradientQueueMean",
    infer=lambda tickets, *, resource, parts: [Spec(*part) for part in parts],
    cpu=_mean,
    stateful=True,
    multi_output=True,
)


class GradientQueue(Resource):
    """The workers' gradients of one variable.

    A gradient that is a set of rows stays one, so that it is applied as it would be alone.
    """

    def __init__(self, gradient: TensorInput, variable: Variable) -> None:
        self._rows = gradient if isinstance(gradient, IndexedSlices) else None
        self._variable = variable
        self._parts = (
            [convert_to_tensor(gradient, variable.dtype)]
            if self._rows is None
            else [self._rows.values, self._rows.indices]
        )
        with colocate_with(variable):
            super().__init__(_QUEUE, "gradients", variable.op.name, self._rows is not None)

    def put(self, ticket: Tensor) -> Operation:
        """Queue this worker's gradient."""
        return self._apply(_PUT, None, "put", ticket, *self._parts)

    def mean(self, tickets: Tensor) -> Tensor | IndexedSlices:
        """The mean of the gradients with these tickets. Empties the queue."""
        dtype, shape = self._variable.dtype, self._variable.anchor().spec.shape
        if self._rows is None:
            return self._apply(_MEAN, None, "mean", tickets, parts=((dtype, shape),)).outputs[0]
        parts = ((dtype, shape and (None, *shape[1:])), (self._rows.indices.dtype, (None,)))
        values, indices = self._apply(_MEAN, None, "mean", tickets, parts=parts).outputs
        # The worker's own dense_shape may depend on its feeds, which the chief's update lacks.
        return IndexedSlices(values, indices, known_shape(shape) or None)
