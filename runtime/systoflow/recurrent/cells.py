"""`tf.nn.rnn_cell`: one step of a recurrent network, with TensorFlow's weight names and layout."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import systoflow as tf
from systoflow.framework import Tensor, TensorLike, convert_to_tensor, nest
from systoflow.ops.activations import bias_add
from systoflow.ops.network import dropout
from systoflow.state.scopes import get_variable, variable_scope
from systoflow.state.variables import Variable

__all__ = [
    "BasicLSTMCell",
    "BasicRNNCell",
    "DropoutWrapper",
    "GRUCell",
    "LSTMCell",
    "LSTMStateTuple",
    "MultiRNNCell",
    "RNNCell",
]

Activation = Callable[[Tensor], Tensor]


class LSTMStateTuple(NamedTuple):
    c: Any
    h: Any


class RNNCell:
    """`output, state = cell(inputs, state)`. A cell makes its variables when it is first called."""

    state_size: Any
    output_size: int

    def __call__(self, inputs: Any, state: Any) -> tuple[Tensor, Any]:
        raise NotImplementedError

    def zero_state(self, batch_size: Any, dtype: Any) -> Any:
        return nest.map_structure(lambda size: tf.zeros([batch_size, size], dtype), self.state_size)


class _AffineCell(RNNCell):
    """A cell whose weights are dense layers over its input and its state, side by side."""

    default_name: str

    def __init__(
        self,
        num_units: int,
        activation: Activation | None = None,
        reuse: Any = None,
        name: str | None = None,
    ) -> None:
        self.state_size = self.output_size = num_units
        self._activation = activation or tf.tanh
        self._reuse, self._name = reuse, name or self.default_name
        self._kernel_initializer: Any = None
        self._layers: dict[str, tuple[Variable, Variable]] = {}

    @property
    def variables(self) -> list[Variable]:
        return nest.flatten(list(self._layers.values()))

    def _dense(self, x: Any, h: Any, blocks: int, prefix: str = "", bias: float = 0.0) -> Tensor:
        joined = tf.concat([x, h], 1)
        if prefix not in self._layers:
            width, dtype = blocks * self.output_size, joined.dtype
            shape = joined.shape[1], width
            with variable_scope(self._name, reuse=self._reuse):
                self._layers[prefix] = (
                    get_variable(f"{prefix}kernel", shape, dtype, self._kernel_initializer),
                    get_variable(f"{prefix}bias", width, dtype, tf.constant_initializer(bias)),
                )
        weights, biases = self._layers[prefix]
        return bias_add(joined @ weights, biases)


class BasicRNNCell(_AffineCell):
    default_name = "basic_rnn_cell"

    def __call__(self, inputs: Any, state: Any) -> tuple[Tensor, Tensor]:
        output = self._activation(self._dense(inputs, state, 1))
        return output, output


class GRUCell(_AffineCell):
    default_name = "gru_cell"

    def __call__(self, inputs: Any, state: Any) -> tuple[Tensor, Tensor]:
        reset, keep = tf.split(tf.sigmoid(self._dense(inputs, state, 2, "gates/", 1.0)), 2, 1)
        candidate = self._activation(self._dense(inputs, reset * state, 1, "candidate/"))
        output = keep * state + (1 - keep) * candidate
        return output, output


class BasicLSTMCell(_AffineCell):
    """Its state is an `LSTMStateTuple`. `forget_bias` is added to the forget gate's input."""

    default_name = "basic_lstm_cell"

    def __init__(
        self,
        num_units: int,
        forget_bias: float = 1.0,
        state_is_tuple: bool = True,
        activation: Activation | None = None,
        reuse: Any = None,
        name: str | None = None,
    ) -> None:
        if not state_is_tuple:
            raise ValueError("an LSTM's state is always a tuple")
        super().__init__(num_units, activation, reuse, name)
        self.state_size = LSTMStateTuple(num_units, num_units)
        self._forget_bias = forget_bias

    def __call__(self, inputs: Any, state: Any) -> tuple[Tensor, LSTMStateTuple]:
        c, h = state
        write, candidate, forget, read = tf.split(self._dense(inputs, h, 4), 4, 1)
        kept = c * tf.sigmoid(forget + self._forget_bias)
        c = kept + tf.sigmoid(write) * self._activation(candidate)
        h = self._activation(c) * tf.sigmoid(read)
        return h, LSTMStateTuple(c, h)


class LSTMCell(BasicLSTMCell):
    """`BasicLSTMCell` with a choice of initialiser. It has no peepholes and no projection."""

    default_name = "lstm_cell"

    def __init__(self, num_units: int, *, initializer: Any = None, **options: Any) -> None:
        super().__init__(num_units, **options)
        self._kernel_initializer = initializer


class MultiRNNCell(RNNCell):
    """A stack of cells. Its state is the tuple of theirs."""

    def __init__(self, cells: Sequence[RNNCell], state_is_tuple: bool = True) -> None:
        if not cells or not state_is_tuple:
            raise ValueError("a stack needs at least one cell, and its state is always a tuple")
        self._cells = list(cells)
        self.state_size = tuple(cell.state_size for cell in cells)
        self.output_size = cells[-1].output_size

    def __call__(self, inputs: Any, state: Any) -> tuple[Tensor, tuple[Any, ...]]:
        states = []
        for index, (cell, old) in enumerate(zip(self._cells, state, strict=True)):
            with variable_scope(f"multi_rnn_cell/cell_{index}"):
                inputs, new = cell(inputs, old)
            states.append(new)
        return inputs, tuple(states)


class DropoutWrapper(RNNCell):
    """Applies dropout to a cell's input and output, but not to its state."""

    def __init__(
        self,
        cell: RNNCell,
        input_keep_prob: float | TensorLike = 1.0,
        output_keep_prob: float | TensorLike = 1.0,
    ) -> None:
        self._cell, self._keep = cell, (input_keep_prob, output_keep_prob)
        self.state_size, self.output_size = cell.state_size, cell.output_size

    def __call__(self, inputs: Any, state: Any) -> tuple[Tensor, Any]:
        output, state = self._cell(dropout(convert_to_tensor(inputs), self._keep[0]), state)
        return dropout(output, self._keep[1]), state
