"""The global step, and learning rates that follow it."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import ParamSpec

from systoflow import ops
from systoflow.client.state.initializers import zeros_initializer
from systoflow.client.state.scopes import get_variable
from systoflow.client.state.variables import Variable
from systoflow.framework import (
    Graph,
    GraphKeys,
    ScalarInput,
    Tensor,
    TensorInput,
    convert_alike,
    convert_to_tensor,
    dtypes,
    get_default_graph,
)
from systoflow.framework.defaults import RunsGraphs, in_graph_of_arguments

P = ParamSpec("P")

_NAME = GraphKeys.GLOBAL_STEP


def get_global_step(graph: Graph | None = None) -> Variable | None:
    """The variable in the GLOBAL_STEP collection, or else the one named "global_step", or None."""
    graph = (graph or get_default_graph()).outermost()
    named = graph.get_collection(GraphKeys.GLOBAL_VARIABLES, f"{_NAME}:0$")
    step: Variable | None = next(iter(graph.get_collection(GraphKeys.GLOBAL_STEP) + named), None)
    if step is not None and not (step.dtype.is_integer and step.shape.ndims == 0):
        raise TypeError(f"the global step must be an integer scalar, got {step!r}")
    return step


def create_global_step(graph: Graph | None = None) -> Variable:
    """Make the int64 variable that counts updates. A graph can have only one."""
    graph = (graph or get_default_graph()).outermost()
    if get_global_step(graph) is not None:
        raise ValueError("the graph already has a global step")
    with graph.as_default(), graph.name_scope(None):
        step = get_variable(_NAME, [], dtypes.int64, zeros_initializer(), trainable=False)
    graph.add_to_collection(GraphKeys.GLOBAL_STEP, step)
    return step


def get_or_create_global_step(graph: Graph | None = None) -> Variable:
    """The int64 variable that counts updates. Pass it to `Optimizer.minimize`."""
    step = get_global_step(graph)
    return create_global_step(graph) if step is None else step


def global_step(sess: RunsGraphs | None, global_step_tensor: Tensor | Variable) -> int:
    """The step's value in a session."""
    return int(global_step_tensor.numpy() if sess is None else sess.run(global_step_tensor))


def _schedule(rate: Callable[P, Tensor]) -> Callable[P, Tensor | Callable[[], Tensor]]:
    """In eager mode a tensor would keep its first value, so a schedule is a function there."""

    @in_graph_of_arguments
    @functools.wraps(rate)
    def schedule(*args: P.args, **kwargs: P.kwargs) -> Tensor | Callable[[], Tensor]:
        current = functools.partial(rate, *args, **kwargs)
        return current if get_default_graph().is_eager else current()

    return schedule


def _periods(
    rate: TensorInput, step: ScalarInput | None, period: TensorInput, staircase: bool = False
) -> tuple[Tensor, Tensor]:
    """The rate as a tensor, and how many periods have passed."""
    if step is None:
        raise ValueError("a schedule needs the global step")
    rate = convert_to_tensor(rate)
    passed = ops.cast(step, rate.dtype) / ops.cast(period, rate.dtype)
    return rate, ops.floor(passed) if staircase else passed


@_schedule
def exponential_decay(
    learning_rate: ScalarInput,
    global_step: ScalarInput,
    decay_steps: TensorInput,
    decay_rate: ScalarInput,
    staircase: bool = False,
    name: str | None = None,
) -> Tensor:
    """A rate that shrinks by the factor `decay_rate` every `decay_steps`.

    With `staircase` it does so in jumps, and otherwise smoothly.
    """
    rate, passed = _periods(learning_rate, global_step, decay_steps, staircase)
    return ops.multiply(rate, decay_rate**passed, name or "ExponentialDecay")


@_schedule
def natural_exp_decay(
    learning_rate: ScalarInput,
    global_step: ScalarInput,
    decay_steps: TensorInput,
    decay_rate: ScalarInput,
    staircase: bool = False,
    name: str | None = None,
) -> Tensor:
    """A rate that falls as `exp(-decay_rate * t)`, where t counts periods of `decay_steps`."""
    rate, passed = _periods(learning_rate, global_step, decay_steps, staircase)
    return ops.multiply(rate, ops.exp(-passed * decay_rate), name or "NaturalExpDecay")


@_schedule
def inverse_time_decay(
    learning_rate: ScalarInput,
    global_step: ScalarInput,
    decay_steps: TensorInput,
    decay_rate: ScalarInput,
    staircase: bool = False,
    name: str | None = None,
) -> Tensor:
    """A rate that falls as `1 / (1 + decay_rate * t)`, where t counts periods of `decay_steps`."""
    rate, passed = _periods(learning_rate, global_step, decay_steps, staircase)
    return ops.divide(rate, 1 + passed * decay_rate, name or "InverseTimeDecay")


@_schedule
def polynomial_decay(
    learning_rate: ScalarInput,
    global_step: ScalarInput,
    decay_steps: TensorInput,
    end_learning_rate: ScalarInput = 0.0001,
    power: ScalarInput = 1.0,
    cycle: bool = False,
    name: str | None = None,
) -> Tensor:
    """Falls to `end_learning_rate` over `decay_steps`; with `cycle`, over each multiple of it."""
    rate, passed = _periods(learning_rate, global_step, decay_steps)
    done = passed / ops.maximum(ops.ceil(passed), 1) if cycle else ops.minimum(passed, 1)
    above_end = (rate - end_learning_rate) * (1 - done) ** power
    return ops.add(above_end, end_learning_rate, name or "PolynomialDecay")


@_schedule
def cosine_decay(
    learning_rate: ScalarInput,
    global_step: ScalarInput,
    decay_steps: TensorInput,
    alpha: ScalarInput = 0.0,
    name: str | None = None,
) -> Tensor:
    """Falls along half a cosine to `alpha * learning_rate` over `decay_steps`."""
    rate, passed = _periods(learning_rate, global_step, decay_steps)
    wave = (1 + ops.cos(math.pi * ops.minimum(passed, 1))) / 2
    return ops.multiply(rate, (1 - alpha) * wave + alpha, name or "CosineDecay")


@_schedule
def piecewise_constant(
    x: TensorInput,
    boundaries: Sequence[TensorInput],
    values: Sequence[TensorInput],
    name: str | None = None,
) -> Tensor:
    """`values[0]` up to and including `boundaries[0]`, then `values[1]`, and so on."""
    if len(values) != len(boundaries) + 1:
        raise ValueError(f"{len(boundaries)} boundaries need one more value, got {len(values)}")
    x, edges = convert_alike(x, list(boundaries))
    return ops.gather(list(values), ops.count_nonzero(x > edges), name=name or "PiecewiseConstant")
