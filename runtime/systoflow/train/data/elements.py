"""The structure of a dataset's elements: tuples and dicts, with tensors at the leaves.

Unlike elsewhere, a list is not a structure here: it is converted to one tensor.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeAlias

from systoflow.client.eager.function import TensorSpec
from systoflow.framework import (
    DType,
    DTypeLike,
    Nest,
    ShapeLike,
    Spec,
    Tensor,
    TensorShape,
    are_compatible,
    common_shape,
    convert_to_tensor,
    nest,
)
from systoflow.ops.sparse_tensor import SparseTensor, SparseTensorValue, sparse_specs

ElementSpec: TypeAlias = Nest[TensorSpec]
"""The structure of an element, with a `TensorSpec` in place of each tensor."""


class SparseTensorSpec(TensorSpec):
    """The shape and type of a `SparseTensor`."""


class HasElements:
    """A dataset or an iterator. `element_spec` has a `TensorSpec` for each tensor of an element."""

    element_spec: ElementSpec

    @property
    def output_types(self) -> Nest[DType]:
        """The type of each tensor of an element."""
        return nest.map_structure(lambda spec: spec.dtype, self.element_spec)

    @property
    def output_shapes(self) -> Nest[TensorShape]:
        """What is known of the shape of each tensor of an element."""
        return nest.map_structure(lambda spec: spec.shape, self.element_spec)

    @property
    def output_classes(self) -> Nest[type]:
        """`Tensor` or `SparseTensor`, for each tensor of an element."""
        return nest.map_structure(
            lambda spec: SparseTensor if is_sparse(spec) else Tensor, self.element_spec
        )


def is_sparse(spec: TensorSpec) -> bool:
    """Whether a leaf of `element_spec` stands for a sparse tensor."""
    return isinstance(spec, SparseTensorSpec)


def as_element(value: Any) -> Any:
    """`value` with a tensor or a sparse tensor at each leaf."""
    if isinstance(value, SparseTensorValue):
        return SparseTensor(*value)
    if isinstance(value, Mapping):
        return {key: as_element(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(map(as_element, value))
    return value if isinstance(value, SparseTensor) else convert_to_tensor(value)


def spec_of(element: object) -> ElementSpec:
    """The `element_spec` of an element."""
    return nest.map_structure(
        lambda x: (SparseTensorSpec if isinstance(x, SparseTensor) else TensorSpec)(
            x.shape, x.dtype
        ),
        element,
    )


def declared_spec(
    types: Nest[DTypeLike], shapes: Nest[ShapeLike] = None, classes: Nest[type] | None = None
) -> ElementSpec:
    """The `element_spec` that has these `output_types`, and so on."""
    count = len(nest.flatten(types))
    sizes = [None] * count if shapes is None else leaves_like(types, shapes)
    kinds = [Tensor] * count if classes is None else leaves_like(types, classes)
    specs = [
        (SparseTensorSpec if kind is SparseTensor else TensorSpec)(shape, dtype)
        for dtype, shape, kind in zip(nest.flatten(types), sizes, kinds, strict=True)
    ]
    remaining = iter(specs)
    return nest.map_structure(lambda _: next(remaining), types)


def reshaped(element_spec: ElementSpec, change: Callable[[TensorSpec], ShapeLike]) -> ElementSpec:
    """`element_spec`, with the shape that `change` gives for each leaf."""
    return nest.map_structure(lambda spec: type(spec)(change(spec), spec.dtype), element_spec)


def leaves_like(structure: object, value: object) -> list[Any]:
    """The parts of `value` at the leaves of `structure`. They may be lists, as shapes are."""
    if isinstance(structure, Mapping):
        if isinstance(value, Mapping) and value.keys() == structure.keys():
            keys = nest.flatten({key: str(key) for key in structure})
            by_name = {str(key): leaves_like(structure[key], value[key]) for key in structure}
            return [leaf for key in keys for leaf in by_name[key]]
    elif isinstance(structure, list | tuple):
        if isinstance(value, list | tuple) and len(value) == len(structure):
            return [leaf for part in map(leaves_like, structure, value) for leaf in part]
    else:
        return [value]
    raise TypeError(f"expected the structure of {structure!r:.200}, got {value!r:.200}")


def tensors_of(element: object) -> list[Tensor]:
    """An element as a pipeline carries it: flat, with three tensors for a sparse one."""
    leaves = nest.flatten(element)
    return nest.flatten([x.fetch_structure() if isinstance(x, SparseTensor) else x for x in leaves])


def flat_specs(element_spec: ElementSpec) -> list[Spec]:
    """The spec of each of `tensors_of` an element."""
    return [
        flat
        for spec in nest.flatten(element_spec)
        for flat in (
            sparse_specs(spec.dtype, spec.shape.ndims)
            if is_sparse(spec)
            else [Spec(spec.dtype, spec.shape.sizes)]
        )
    ]


def element_of(element_spec: ElementSpec, tensors: Iterable[Tensor]) -> Any:
    """The reverse of `tensors_of`."""
    rest: Iterator[Tensor] = iter(tensors)
    return nest.map_structure(
        lambda spec: (
            SparseTensor(next(rest), next(rest), next(rest)) if is_sparse(spec) else next(rest)
        ),
        element_spec,
    )


def check_alike(expected: ElementSpec, given: ElementSpec, shapes_too: bool) -> None:
    """Raise TypeError unless two `element_spec`s have one structure and the same types."""
    pairs = zip(nest.flatten(expected), nest.flatten(given), strict=True)
    if nest.outline(expected) != nest.outline(given) or not all(
        type(a) is type(b)
        and a.dtype is b.dtype
        and (not shapes_too or are_compatible(a.shape.sizes, b.shape.sizes))
        for a, b in pairs
    ):
        raise TypeError(f"expected elements of {expected}, got {given}")


def common_spec(a: ElementSpec, b: ElementSpec) -> ElementSpec:
    """What is known of an element that has one spec or the other. Only their shapes may differ."""
    check_alike(a, b, shapes_too=False)
    others = iter(nest.flatten(b))
    return reshaped(a, lambda x: common_shape(x.shape.sizes, next(others).shape.sizes))
