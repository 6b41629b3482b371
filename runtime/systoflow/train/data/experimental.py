"""`tf.data.experimental`: the transformations that scripts commonly pass to `Dataset.apply`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from systoflow import ops
from systoflow.framework import Nest, ShapeLike, Tensor, TensorInput, convert_to_tensor, dtypes
from systoflow.ops.rules import with_rank
from systoflow.train.data import elements
from systoflow.train.data.csv_datasets import CsvDataset, make_csv_dataset
from systoflow.train.data.dataset import Dataset
from systoflow.train.data.iterators import get_single_element
from systoflow.train.data.stages import AUTOTUNE

__all__ = [
    "AUTOTUNE",
    "Counter",
    "CsvDataset",
    "batch_and_drop_remainder",
    "bucket_by_sequence_length",
    "choose_from_datasets",
    "get_single_element",
    "group_by_window",
    "ignore_errors",
    "make_csv_dataset",
    "map_and_batch",
    "parallel_interleave",
    "sample_from_datasets",
    "shuffle_and_repeat",
    "unbatch",
]

Transformation = Callable[[Dataset], Dataset]

_DRAWS_AT_ONCE = 256


def batch_and_drop_remainder(batch_size: TensorInput) -> Transformation:
    """`batch`, with a short last batch left out."""
    return lambda dataset: dataset.batch(batch_size, drop_remainder=True)


def parallel_interleave(
    map_func: Callable[..., Dataset],
    cycle_length: TensorInput,
    block_length: TensorInput = 1,
    sloppy: bool = False,
) -> Transformation:
    """`interleave`. The order is fixed, whatever `sloppy` says."""
    return lambda dataset: dataset.interleave(map_func, cycle_length, block_length)


def unbatch() -> Transformation:
    """An element for each row of each element."""
    return Dataset.unbatch


def ignore_errors() -> Transformation:
    """Leave out the elements that fail, and the rest of a file after a damaged record."""
    return lambda dataset: Dataset(dataset.element_spec, "ignore_errors", [dataset])


def map_and_batch(
    map_func: Callable[..., object],
    batch_size: TensorInput,
    num_parallel_batches: TensorInput | None = None,
    drop_remainder: TensorInput = False,
    num_parallel_calls: TensorInput | None = None,
) -> Transformation:
    """`map`, then `batch`."""
    return lambda dataset: dataset.map(map_func).batch(batch_size, drop_remainder)


def shuffle_and_repeat(
    buffer_size: TensorInput, count: TensorInput | None = None, seed: int | None = None
) -> Transformation:
    """`shuffle`, then `repeat`."""
    return lambda dataset: dataset.shuffle(buffer_size, seed).repeat(count)


def Counter(start: TensorInput = 0, step: int = 1) -> Dataset:
    """The int64 numbers from `start`, without end."""
    return Dataset.range(start, dtypes.int64.max if step > 0 else dtypes.int64.min, step)


def choose_from_datasets(datasets: Sequence[Dataset], choice_dataset: Dataset) -> Dataset:
    """For each number in `choice_dataset`, the next element of that one of `datasets`, if any."""
    elements.check_alike(
        elements.declared_spec(dtypes.int64, []), choice_dataset.element_spec, shapes_too=True
    )
    spec = functools.reduce(elements.common_spec, (x.element_spec for x in datasets))
    return Dataset(spec, "choose", [choice_dataset, *datasets])


def sample_from_datasets(
    datasets: Sequence[Dataset], weights: TensorInput | None = None, seed: int | None = None
) -> Dataset:
    """The elements of several datasets, each from one that is drawn at random by `weights`."""
    chances = ops.cast([1] * len(datasets) if weights is None else weights, dtypes.float32)
    chances.shape.assert_is_compatible_with([len(datasets)])
    logits = Dataset.from_tensors(ops.log(chances)[None]).repeat()
    draws = logits.map(lambda x: ops.multinomial(x, _DRAWS_AT_ONCE, seed)[0])
    return choose_from_datasets(datasets, draws.unbatch())


def group_by_window(
    key_func: Callable[..., TensorInput],
    reduce_func: Callable[[Tensor, Dataset], Dataset],
    window_size: TensorInput | None = None,
    window_size_func: Callable[[Tensor], TensorInput] | None = None,
) -> Transformation:
    """What `reduce_func(key, window)` makes of each `window_size` elements that share a key."""
    if (window_size is None) == (window_size_func is None):
        raise ValueError("give either window_size or window_size_func")

    def keyed(*parts: object) -> tuple[object, ...]:
        key = convert_to_tensor(key_func(*parts), dtypes.int64)
        with_rank(key.spec, 0, "a key")
        return key, window_size_func(key) if window_size_func else window_size, parts

    def grouped(dataset: Dataset) -> Dataset:
        spec = elements.declared_spec((dtypes.int64, dtypes.variant), ([], []))
        return Dataset(spec, "groups", [dataset.map(keyed)]).flat_map(
            lambda key, rows: reduce_func(
                key, Dataset(dataset.element_spec, "group", tensors=[rows])
            )
        )

    return grouped


def bucket_by_sequence_length(
    element_length_func: Callable[..., Tensor],
    bucket_boundaries: Sequence[int],
    bucket_batch_sizes: Sequence[int],
    padded_shapes: Nest[ShapeLike] = None,
    padding_values: Nest[TensorInput] | None = None,
    *,
    drop_remainder: bool = False,
) -> Transformation:
    """`padded_batch`, among the elements whose lengths lie between the same two boundaries."""
    sizes = list(map(int, bucket_batch_sizes))
    if len(sizes) != len(bucket_boundaries) + 1 or min(sizes) < 1:
        raise ValueError(f"expected a positive batch size for each bucket, got {sizes}")

    def bucket_of(*parts: object) -> Tensor:
        length = ops.cast(element_length_func(*parts), dtypes.int32)
        return ops.count_nonzero(length >= list(map(int, bucket_boundaries)))

    def size_of(bucket: Tensor) -> Tensor:
        return ops.gather(sizes, bucket)

    def batched(bucket: Tensor, window: Dataset) -> Dataset:
        return window.padded_batch(size_of(bucket), padded_shapes, padding_values, drop_remainder)

    return group_by_window(bucket_of, batched, window_size_func=size_of)
