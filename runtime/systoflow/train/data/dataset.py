"""`Dataset`: a sequence of elements, and the ways to make one from another."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from systoflow import ops
from systoflow.client.eager.function import TensorSpec
from systoflow.client.state.queue_state import seeds_for
from systoflow.framework import (
    DTypeLike,
    Nest,
    ShapeLike,
    Tensor,
    TensorInput,
    TensorLike,
    TensorShape,
    control_dependencies,
    convert_to_tensor,
    dtypes,
    identity,
    nest,
)
from systoflow.ops.decoding import FileNames, matching_files, path_tensor
from systoflow.ops.python_calls import token_for
from systoflow.ops.rules import known_integer, static_value, with_rank
from systoflow.ops.sparse_tensor import SparseTensor
from systoflow.ops.stacking import blank
from systoflow.train.data import elements, iterators
from systoflow.train.data.description import Description, trace
from systoflow.train.data.elements import ElementSpec
from systoflow.train.data.generators import checked_generator
from systoflow.train.data.stages import AUTOTUNE


def integer(value: TensorInput, role: str) -> Tensor:
    """A count, which may be a tensor of any integer type."""
    tensor = convert_to_tensor(value, None if isinstance(value, TensorLike) else dtypes.int64)
    known_integer(tensor.spec, role)
    return tensor


class Dataset(Description):
    """A sequence of elements, each a tensor or a structure of tuples and dicts of tensors.

    A function that a method takes is called once, to build a graph, which then runs on the CPU for
    each element in turn. A tuple's items are its separate arguments.
    """

    @staticmethod
    def from_tensors(tensors: Nest[TensorInput | SparseTensor]) -> Dataset:
        """A dataset of one element."""
        element = elements.as_element(tensors)
        return Dataset(elements.spec_of(element), "tensors", tensors=elements.tensors_of(element))

    @staticmethod
    def from_tensor_slices(tensors: Nest[TensorInput | SparseTensor]) -> Dataset:
        """An element for each row of the tensors, which must have as many rows as each other."""
        element = elements.as_element(tensors)
        whole, rows = elements.spec_of(element), TensorShape([None])
        for spec in _dense(whole, "sliced"):
            rows = rows.merge_with(spec.shape.with_rank_at_least(1)[:1])
        each = elements.reshaped(whole, lambda spec: spec.shape[1:])
        return Dataset(each, "slices", tensors=elements.tensors_of(element))

    @staticmethod
    def from_generator(
        generator: Callable[..., Iterable[object]],
        output_types: Nest[DTypeLike],
        output_shapes: Nest[ShapeLike] = None,
        args: Iterable[TensorInput] | None = None,
    ) -> Dataset:
        """What `generator(*args)` yields. It is called anew for each pass, in this process."""
        spec = elements.declared_spec(output_types, output_shapes)
        token = token_for(checked_generator(generator, spec))
        return Dataset(spec, "generator", (), [token], list(map(convert_to_tensor, args or ())))

    @staticmethod
    def range(*args: TensorInput) -> Dataset:
        """The numbers of Python's `range`, as int64."""
        if not 1 <= len(args) <= 3:
            raise ValueError(f"range takes 1 to 3 arguments, got {len(args)}")
        bounds = [integer(bound, "a bound") for bound in args]
        return Dataset(elements.declared_spec(dtypes.int64, []), "range", tensors=bounds)

    @staticmethod
    def zip(datasets: Nest[Dataset]) -> Dataset:
        """The elements of a tuple or a dict of datasets side by side, until the shortest ends."""
        sources = list(map(_dataset, nest.flatten(datasets)))
        datasets = tuple(datasets) if isinstance(datasets, list) else datasets
        return Dataset(nest.map_structure(lambda x: x.element_spec, datasets), "zip", sources)

    @staticmethod
    def list_files(
        file_pattern: FileNames, shuffle: bool | None = None, seed: int | None = None
    ) -> Dataset:
        """The names of the files that match, shuffled unless `shuffle` is False."""
        patterns = path_tensor(file_pattern)
        names = matching_files(patterns)
        count = ops.size(names)
        with control_dependencies([ops.Assert(count > 0, ["no files match", patterns])]):
            files = Dataset.from_tensor_slices(identity(names))
        return files.shuffle(count, seed) if shuffle is None or shuffle else files

    def map(
        self, map_func: Callable[..., object], num_parallel_calls: TensorInput | None = None
    ) -> Dataset:
        """What `map_func` gives for each element."""
        function, captured, result = trace(map_func, self.element_spec)
        if isinstance(result, Description):
            raise TypeError("map's function gave a dataset: use flat_map")
        return Dataset(elements.spec_of(result), "map", [self], [function], captured)

    def filter(self, predicate: Callable[..., TensorInput]) -> Dataset:
        """The elements for which `predicate` holds."""
        function, captured, result = trace(predicate, self.element_spec)
        if not (isinstance(result, Tensor) and result.dtype.is_bool and not result.spec.shape):
            raise ValueError(f"a predicate must give one bool, got {result!r:.200}")
        return self._then("filter", [function], *captured)

    def flat_map(self, map_func: Callable[..., Dataset]) -> Dataset:
        """The elements of the datasets that `map_func` gives, one dataset after another."""
        return self.interleave(map_func, cycle_length=1)

    def interleave(
        self,
        map_func: Callable[..., Dataset],
        cycle_length: TensorInput | None = None,
        block_length: TensorInput = 1,
        num_parallel_calls: TensorInput | None = None,
    ) -> Dataset:
        """Like `flat_map`, but `cycle_length` datasets take turns of `block_length` elements."""
        function, captured, result = trace(map_func, self.element_spec)
        if cycle_length is None or (isinstance(cycle_length, int) and cycle_length == AUTOTUNE):
            cycle_length = os.cpu_count() or 1
        lengths = integer(cycle_length, "cycle_length"), integer(block_length, "block_length")
        options = function, (inner := _dataset(result))._plan()
        return Dataset(inner.element_spec, "interleave", [self], options, [*lengths, *captured])

    def concatenate(self, dataset: Dataset) -> Dataset:
        """These elements, and then those of `dataset`."""
        spec = elements.common_spec(self.element_spec, _dataset(dataset).element_spec)
        # One stage however many are joined, or a loop that joins them would nest too deeply.
        earlier = self._sources if self._stage == "concatenate" else [self]
        return Dataset(spec, "concatenate", [*earlier, dataset])

    def enumerate(self, start: TensorInput = 0) -> Dataset:
        """Pairs of a number and an element."""
        return Dataset.zip((Dataset.range(start, dtypes.int64.max), self))

    def repeat(self, count: TensorInput | None = None) -> Dataset:
        """`count` passes over the elements; with None or -1, passes without end."""
        return self._then("repeat", (), integer(-1 if count is None else count, "count"))

    def take(self, count: TensorInput) -> Dataset:
        """The first `count` elements; with -1, all of them."""
        return self._then("take", (), integer(count, "count"))

    def skip(self, count: TensorInput) -> Dataset:
        """All but the first `count` elements; with -1, none."""
        return self._then("skip", (), integer(count, "count"))

    def shard(self, num_shards: TensorInput, index: TensorInput) -> Dataset:
        """One element in every `num_shards`, starting with number `index`."""
        return self._then("shard", (), integer(num_shards, "num_shards"), integer(index, "index"))

    def shuffle(
        self,
        buffer_size: TensorInput,
        seed: int | Tensor | None = None,
        reshuffle_each_iteration: bool | None = None,
    ) -> Dataset:
        """Each element drawn at random from the next `buffer_size`. Each pass draws anew."""
        options = (
            seeds_for(static_value(seed, "a shuffle's seed")),
            reshuffle_each_iteration is None or bool(reshuffle_each_iteration),
        )
        return self._then("shuffle", options, integer(buffer_size, "buffer_size"))

    def cache(self, filename: FileNames = "") -> Dataset:
        """The same elements, which after one whole pass come from memory, or from a file.

        The file is `filename` with ".systoflow-cache" added. Later programs read it too, in place
        of the dataset, until it is deleted.
        """
        with_rank((name := path_tensor(filename)).spec, 0, "a cache's filename")
        layout = ", ".join(map(str, elements.flat_specs(self.element_spec)))
        return self._then("cache", [layout], name)

    def prefetch(self, buffer_size: TensorInput | None) -> Dataset:
        """The same elements, of which a thread prepares up to `buffer_size` ahead."""
        size = AUTOTUNE if buffer_size is None else buffer_size
        return self._then("prefetch", (), integer(size, "buffer_size"))

    def batch(self, batch_size: TensorInput, drop_remainder: TensorInput = False) -> Dataset:
        """Elements stacked, `batch_size` at a time. The last batch may be short, or be dropped."""
        rows, tensors = _batching(batch_size, drop_remainder)
        spec = elements.reshaped(self.element_spec, lambda spec: rows + spec.shape)
        are_sparse = tuple(map(elements.is_sparse, nest.flatten(spec)))
        return Dataset(spec, "batch", [self], [are_sparse], tensors)

    def padded_batch(
        self,
        batch_size: TensorInput,
        padded_shapes: Nest[ShapeLike] = None,
        padding_values: Nest[TensorInput] | None = None,
        drop_remainder: TensorInput = False,
    ) -> Dataset:
        """Like `batch`, but each tensor is padded to its shape in `padded_shapes`.

        A size of None or -1 is that of the batch's largest. The padding is zero or "" by default.
        """
        specs = _dense(self.element_spec, "padded")
        asked = self.output_shapes if padded_shapes is None else padded_shapes
        shapes = list(map(_padded_shape, specs, elements.leaves_like(self.output_types, asked)))
        if isinstance(padding_values, tuple | dict):
            fills = elements.leaves_like(self.output_types, padding_values)
        else:
            fills = [padding_values] * len(specs)
        rows, tensors = _batching(batch_size, drop_remainder)
        for spec, fill in zip(specs, fills, strict=True):
            fill = convert_to_tensor(blank(spec.dtype.numpy) if fill is None else fill, spec.dtype)
            with_rank(fill.spec, 0, "a padding value")
            tensors.append(fill)
        remaining = iter(shapes)
        batches = elements.reshaped(self.element_spec, lambda _: rows + next(remaining))
        return Dataset(batches, "padded_batch", [self], [tuple(shapes)], tensors)

    def unbatch(self) -> Dataset:
        """An element for each row of each element."""
        whole = type(self.element_spec) is tuple
        return self.flat_map(
            lambda *parts: Dataset.from_tensor_slices(parts if whole else parts[0])
        )

    def window(
        self,
        size: TensorInput,
        shift: TensorInput | None = None,
        stride: TensorInput = 1,
        drop_remainder: TensorInput = False,
    ) -> Windows:
        """Datasets of `size` elements that are `stride` apart. One starts every `shift`."""
        batches = self.batch(size, drop_remainder)
        steps = integer(size if shift is None else shift, "shift"), integer(stride, "stride")
        _dense(self.element_spec, "put in windows")
        spec = elements.reshaped(self.element_spec, lambda x: TensorShape([None]) + x.shape)
        return Windows(Dataset(spec, "window", [self], (), [*batches._tensors, *steps]))

    def reduce(self, initial_state: Nest[TensorInput], reduce_func: Callable[..., object]) -> Any:
        """The state that is left once `reduce_func(state, element)` has had every element."""
        first = elements.as_element(initial_state)
        spec = elements.spec_of(first)
        while True:  # Until the state's shapes allow for all that the function does to them.
            function, captured, result = trace(reduce_func, (spec, self.element_spec))
            narrow, spec = spec, elements.common_spec(spec, elements.spec_of(result))
            if elements.flat_specs(narrow) == elements.flat_specs(spec):
                break
        start = elements.tensors_of(first)
        last = Dataset(spec, "reduce", [self], [function, len(start)], [*start, *captured])
        return iterators.get_single_element(last)

    def with_options(self, options: Options) -> Dataset:
        """This dataset, as no option changes how it runs."""
        return self

    def apply(self, transformation_func: Callable[[Dataset], Dataset]) -> Dataset:
        """`transformation_func(self)`, written as one more link of a chain."""
        return _dataset(transformation_func(self))

    def make_one_shot_iterator(self) -> iterators.Iterator:
        """An iterator that starts by itself, and goes through the dataset once in each session."""
        return iterators.make_one_shot_iterator(self)

    def make_initializable_iterator(self) -> iterators.Iterator:
        """An iterator that starts when its `initializer` runs, which may be fed."""
        return iterators.make_initializable_iterator(self)

    def __iter__(self) -> iterators.Iterator:
        return iter(self.make_one_shot_iterator())

    def _then(self, stage: str, options: Sequence[object], *tensors: Tensor) -> Dataset:
        return Dataset(self.element_spec, stage, [self], options, tensors)


class Windows:
    """What `Dataset.window` gives. A function gets a dataset in place of each tensor."""

    def __init__(self, stacked: Dataset) -> None:
        self._stacked = stacked

    def flat_map(self, map_func: Callable[..., Dataset]) -> Dataset:
        """The elements of the datasets that `map_func` gives, one dataset after another."""
        return self._stacked.flat_map(
            lambda *parts: map_func(*nest.map_structure(Dataset.from_tensor_slices, parts))
        )


class Options(SimpleNamespace):
    """Takes TensorFlow's settings for speed and determinism. The order here is always fixed."""

    def __init__(self) -> None:
        groups = "distribute", "optimization", "threading"
        super().__init__(**{f"experimental_{name}": SimpleNamespace() for name in groups})


def _dataset(value: object) -> Dataset:
    if not isinstance(value, Dataset):
        raise TypeError(f"expected a Dataset, got {value!r:.80}")
    return value


def _dense(element_spec: ElementSpec, action: str) -> list[TensorSpec]:
    if any(map(elements.is_sparse, specs := nest.flatten(element_spec))):
        raise TypeError(f"a SparseTensor cannot be {action}: use tf.sparse.to_dense first")
    return specs


def _batching(
    batch_size: TensorInput, drop_remainder: TensorInput
) -> tuple[TensorShape, list[Tensor]]:
    """What is known of a batch's first axis, and the stage's tensors."""
    size, drop = integer(batch_size, "batch_size"), convert_to_tensor(drop_remainder, dtypes.bool)
    rows = known_integer(size.spec, "batch_size") if drop.spec.value else None
    return TensorShape([rows]), [size, drop]


def _padded_shape(spec: TensorSpec, asked: TensorShape | ArrayLike) -> tuple[int | None, ...]:
    sizes = asked.sizes if isinstance(asked, TensorShape) else np.ravel(asked).tolist()
    if sizes is None or spec.shape.ndims not in (None, len(sizes)):
        raise ValueError(f"tensors of the shape {spec.shape} cannot be padded to {asked!s}")
    return tuple(None if size in (None, -1) else int(size) for size in sizes)
