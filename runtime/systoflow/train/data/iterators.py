"""Iterators: the ops that start a pipeline, and take its elements one step at a time.

An iterator's handle is the name under which its session keeps it, on the task where it was made.
"""

from __future__ import annotations

import itertools
import threading
import weakref
from collections.abc import Callable
from collections.abc import Iterator as PythonIterator
from typing import Any, Self, TypeVar

import numpy as np

from systoflow.client.eager.mode import EagerGraph
from systoflow.client.state.resource import Declaration
from systoflow.framework import (
    Array,
    DType,
    DTypeLike,
    GraphDef,
    KernelContext,
    Nest,
    Operation,
    Resources,
    Shape,
    ShapeLike,
    Spec,
    Tensor,
    TensorInput,
    TensorShape,
    are_compatible,
    colocate_with,
    convert_to_tensor,
    define_op,
    dtypes,
    errors,
    frozen,
    get_default_graph,
)
from systoflow.framework.current import state_scope
from systoflow.framework.forking import free_after_fork
from systoflow.ops.rules import not_differentiable
from systoflow.passes.extract import extract
from systoflow.train.data import elements, stages  # noqa: F401 (A stored plan names the stages.)
from systoflow.train.data.description import Description
from systoflow.train.data.elements import ElementSpec
from systoflow.train.data.pipeline import Item, Plan, build, current_context, loaded

T = TypeVar("T")

Layout = tuple[tuple[DType, Shape], ...]
"""The type and shape of each tensor of an element."""


class _State:
    """Where an iterator has got to."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.items: PythonIterator[Item] | None = None
        self.lock = threading.Lock()
        free_after_fork(self)


def _state(store: Resources, handle: Array, layout: Layout) -> _State:
    """The iterator that a handle names, which must give elements of this layout."""
    state: _State | None = store.get((_State, handle.item()))
    if state is None:
        raise errors.NotFoundError(
            f"this session has no iterator with the handle {handle.item()!r}"
        )
    if state.layout != layout and not (
        len(layout) == len(state.layout)
        and all(
            ours[0] is theirs[0] and are_compatible(ours[1], theirs[1])
            for ours, theirs in zip(layout, state.layout, strict=True)
        )
    ):
        raise ValueError(f"expected an iterator of {layout}, got one of {state.layout}")
    return state


def _handle(
    context: KernelContext,
    *,
    resource: Declaration,
    layout: Layout,
    one_shot: tuple[GraphDef, Plan] | None,
) -> Array:
    name = resource[0].encode()
    state = context.session_resources.get_or_create((_State, name), lambda: _State(layout))
    if one_shot is not None and state.items is None:
        with state.lock:
            state.items = state.items or _within(context, _started, *one_shot)
    return np.array(name, object)


def _started(inputs: GraphDef, plan: Plan) -> PythonIterator[Item]:
    if isinstance(values := loaded(inputs)(()), errors.OpError):
        raise values
    return iter(build(plan, iter(values)))


def _within(context: KernelContext, work: Callable[..., T], *arguments: object) -> T:
    token = current_context.set(context)
    try:
        return work(*arguments)
    finally:
        current_context.reset(token)


def _start(
    context: KernelContext, handle: Array, *values: Array, plan: Plan, layout: Layout
) -> None:
    # A fed array is the user's own, who may change it later. A variable's handle has no value.
    copies: Any = (None if value is None else np.array(value) for value in values)
    state = _state(context.session_resources, handle, layout)
    state.items = iter(build(plan, copies))


def _next(context: KernelContext, handle: Array, *, layout: Layout) -> list[Array]:
    state = _state(context.session_resources, handle, layout)
    if state.items is None:
        raise errors.FailedPreconditionError(
            "the iterator has not been initialized: run its initializer first"
        )
    with state.lock:
        item: Item | None = _within(context, next, state.items, None)
    if item is None:
        raise errors.OutOfRangeError("End of sequence")
    if isinstance(item, errors.OpError):
        raise item
    return list(map(frozen, item))  # A cache may hold them too.


def _only(context: KernelContext, *values: Array, plan: Plan, layout: Layout) -> list[Array]:
    items: list[Item] = _within(context, list, itertools.islice(build(plan, iter(values)), 2))
    found = []
    for item in items:
        if isinstance(item, errors.OpError):
            raise item
        found.append(list(item))
    if len(found) != 1:
        raise ValueError(f"expected one element, but the dataset has {'more' if found else 'none'}")
    return found[0]


ITERATOR = define_op(
    "Iterator", infer=lambda **_: Spec(dtypes.string, ()), cpu=_handle, stateful=True
)
MAKE_ITERATOR = define_op("MakeIterator", infer=lambda *_, **__: (), cpu=_start, stateful=True)
GET_NEXT = define_op(
    "IteratorGetNext",
    infer=lambda handle, *, layout: [Spec(*entry) for entry in layout],
    cpu=_next,
    gradient=not_differentiable,
    multi_output=True,
    stateful=True,
)
ONLY_ELEMENT = define_op(
    "DatasetToSingleElement",
    infer=lambda *_, plan, layout: [Spec(*entry) for entry in layout],
    cpu=_only,
    gradient=not_differentiable,
    multi_output=True,
    stateful=True,
)


def _layout(element_spec: ElementSpec) -> Layout:
    return tuple((spec.dtype, spec.shape) for spec in elements.flat_specs(element_spec))


def _new_handle(element_spec: ElementSpec, one_shot: tuple[GraphDef, Plan] | None = None) -> Tensor:
    with state_scope("Iterator") as scope:
        layout, resource = _layout(element_spec), (scope[:-1], False)
        return ITERATOR(resource=resource, layout=layout, one_shot=one_shot, name=scope)


class Iterator(elements.HasElements):
    """A place in a dataset. Each session has its own. A `Dataset`'s methods make one."""

    def __init__(self, handle: Tensor, element_spec: ElementSpec) -> None:
        self.element_spec = element_spec
        self._handle = handle
        self._initializer: Operation | None = None

    @classmethod
    def from_structure(
        cls,
        output_types: Nest[DTypeLike],
        output_shapes: Nest[ShapeLike] = None,
        *,
        output_classes: Nest[type] | None = None,
    ) -> Self:
        """An iterator that `make_initializer` can start on any dataset of such elements."""
        element_spec = elements.declared_spec(output_types, output_shapes, output_classes)
        return cls(_new_handle(element_spec), element_spec)

    @classmethod
    def from_string_handle(
        cls,
        string_handle: TensorInput,
        output_types: Nest[DTypeLike],
        output_shapes: Nest[ShapeLike] = None,
        output_classes: Nest[type] | None = None,
    ) -> Self:
        """Whichever iterator's `string_handle()` a tensor holds, or is fed."""
        element_spec = elements.declared_spec(output_types, output_shapes, output_classes)
        return cls(convert_to_tensor(string_handle, dtypes.string), element_spec)

    @property
    def initializer(self) -> Operation:
        """The operation that starts the iterator, or starts it again."""
        if self._initializer is None:
            raise ValueError("only make_initializable_iterator gives an iterator an initializer")
        return self._initializer

    def make_initializer(self, dataset: Description, name: str | None = None) -> Operation:
        """An operation that starts the iterator on `dataset`."""
        elements.check_alike(self.element_spec, dataset.element_spec, shapes_too=True)
        attrs: dict[str, object] = {"plan": dataset._plan(), "layout": _layout(self.element_spec)}
        with colocate_with(self._handle):
            return MAKE_ITERATOR.operation(self._handle, *dataset._inputs(), name=name, **attrs)

    def get_next(self, name: str | None = None) -> Any:
        """An element that is new at each step. After the last, a step fails: `OutOfRangeError`."""
        with colocate_with(self._handle):
            tensors = GET_NEXT.outputs(self._handle, layout=_layout(self.element_spec), name=name)
        return elements.element_of(self.element_spec, tensors)

    def string_handle(self, name: str | None = None) -> Tensor:
        """A string that stands for this iterator in its session: see `from_string_handle`."""
        return self._handle

    def __iter__(self) -> Self:
        if not get_default_graph().is_eager:
            raise RuntimeError("only eager mode can loop over a dataset: in a graph, use get_next")
        return self

    def __next__(self) -> Any:
        """The next element, in eager mode."""
        try:
            return iter(self).get_next()
        except errors.OutOfRangeError:
            raise StopIteration from None

    next = __next__


def make_initializable_iterator(dataset: Description) -> Iterator:
    """An iterator that starts when its `initializer` runs, which may be fed."""
    iterator = Iterator(_new_handle(dataset.element_spec), dataset.element_spec)
    iterator._initializer = iterator.make_initializer(dataset)
    return iterator


def make_one_shot_iterator(dataset: Description) -> Iterator:
    """An iterator that starts by itself, and goes through the dataset once in each session."""
    graph, element_spec = get_default_graph(), dataset.element_spec
    if isinstance(graph, EagerGraph):
        iterator = Iterator(handle := _new_handle(element_spec), element_spec)
        key = _State, handle.numpy()
        graph.resources.get(key).items = iter(dataset._eager_pipeline)
        weakref.finalize(iterator, graph.resources.discard, key)
        return iterator
    inputs = extract([], dataset._inputs(), ())
    for node in inputs.node:
        if node.op in ("Placeholder", "Argument") or "variable" in node.attrs:
            raise ValueError(
                f"the dataset depends on {node.name!r}, which has no value when a one-shot "
                "iterator starts: use make_initializable_iterator"
            )
    return Iterator(_new_handle(element_spec, (inputs, dataset._plan())), element_spec)


def get_single_element(dataset: Description) -> Any:
    """The element of a dataset that has just one. Each step goes through the dataset anew."""
    attrs: dict[str, object] = {"plan": dataset._plan(), "layout": _layout(dataset.element_spec)}
    tensors = ONLY_ELEMENT.outputs(*dataset._inputs(), name=None, **attrs)
    return elements.element_of(dataset.element_spec, tensors)


def get_output_types(dataset_or_iterator: elements.HasElements) -> Nest[DType]:
    """The type of each tensor of an element."""
    return dataset_or_iterator.output_types


def get_output_shapes(dataset_or_iterator: elements.HasElements) -> Nest[TensorShape]:
    """What is known of the shape of each tensor of an element."""
    return dataset_or_iterator.output_shapes
