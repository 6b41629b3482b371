"""What each kind of dataset does as it runs. `Dataset`'s methods describe them."""

from __future__ import annotations

import itertools
import os
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from systoflow.client.state.queue_state import QueueState, random_words
from systoflow.framework import Array, Dims, GraphDef, Step, records
from systoflow.framework.errors import (
    CancelledError,
    FailedPreconditionError,
    OpError,
    OutOfRangeError,
)
from systoflow.ops.decoding import csv_form
from systoflow.ops.python_calls import as_argument, function_of
from systoflow.ops.sampling import Seeds
from systoflow.ops.stacking import padded, stacked, stacked_sparse
from systoflow.train.data.cache_file import cached_in_file
from systoflow.train.data.csv_file import csv_rows
from systoflow.train.data.pipeline import (
    Element,
    Item,
    Items,
    Plan,
    as_item,
    attempt,
    build,
    current_context,
    interruption,
    loaded,
    stage,
)

AUTOTUNE = -1
_AUTOMATIC_BUFFER = 2

RECORD_FORMATS: dict[str, Callable[..., Iterator[bytes]]] = {
    "tfrecord": records.tf_record_iterator,
    "lines": records.text_lines,
    "fixed": records.fixed_length_records,
}


def _positive(value: Array, role: str) -> int:
    if value < 1:
        raise ValueError(f"{role} must be 1 or more, got {value}")
    return int(value)


@stage("tensors")
def _tensors(*values: Array) -> Items:
    yield values


@stage("slices")
def _slices(*values: Array) -> Items:
    sizes = {value.shape[:1] for value in values}
    if len(sizes) > 1 or () in sizes:
        shapes = [list(value.shape) for value in values]
        raise ValueError(f"tensors to slice need first axes of one size, got the shapes {shapes}")
    return ([value[row, ...] for value in values] for row in range(len(values[0])))


@stage("range")
def _range(*bounds: Array) -> Items:
    return ([np.array(number, np.int64)] for number in range(*map(int, bounds)))


@stage("generator")
def _generator(token: str, *arguments: Array) -> Items:
    yield from function_of(token)(*map(as_argument, arguments))


@stage("files")
def _files(names: Items, kind: str, compression: str, *settings: Array) -> Items:
    for item in names:
        if isinstance(item, OpError):
            yield item
            continue
        path = os.fsdecode(item[0].item())
        try:
            for record in RECORD_FORMATS[kind](path, compression, *map(int, settings)):
                yield [np.array(record, object)]
        except OpError as error:
            yield as_item(error)


@stage("csv")
def _csv(
    compression: str, header: bool, settings: tuple[Any, ...], name: Array, *defaults: Array
) -> Items:
    form = csv_form(len(defaults), *settings)
    return csv_rows(os.fsdecode(name.item()), compression, header, form, defaults)


@stage("map")
def _map(source: Items, function: GraphDef, *captured: Array) -> Items:
    return map(loaded(function, captured), source)


@stage("filter")
def _filter(source: Items, function: GraphDef, *captured: Array) -> Items:
    test = loaded(function, captured)
    for item in source:
        if isinstance(verdict := test(item), OpError):
            yield verdict
        else:
            yield from [item] if verdict[0] else interruption()


@stage("interleave")
def _interleave(
    source: Items, function: GraphDef, plan: Plan, cycle: Array, block: Array, *captured: Array
) -> Items:
    """Keep `cycle` inner datasets open, and take `block` items from each in turn."""
    openings = map(loaded(function, captured), source)
    length = _positive(block, "block_length")
    places: list[Iterator[Item] | None] = [None] * _positive(cycle, "cycle_length")
    is_used_up = False
    while not is_used_up or any(places):
        for place, inner in enumerate(places):
            if inner is None:
                if (values := next(openings, None)) is None:
                    is_used_up = True
                    continue
                inner = iter([values] if isinstance(values, OpError) else build(plan, iter(values)))
            count = 0
            for item in itertools.islice(inner, length):
                count += 1
                yield item
            places[place] = inner if count == length else None
        yield from interruption()


@stage("zip")
def _zip(*sources: Items) -> Items:
    for items in zip(*sources, strict=False):
        failures = [item for item in items if isinstance(item, OpError)]
        parts = (value for item in items if not isinstance(item, OpError) for value in item)
        yield failures[0] if failures else list(parts)


@stage("concatenate")
def _concatenate(*sources: Items) -> Items:
    return itertools.chain(*sources)


@stage("repeat")
def _repeat(source: Items, count: Array) -> Items:
    for _ in itertools.count() if count < 0 else range(int(count)):
        is_empty = True
        for item in source:
            is_empty = False
            yield item
        if is_empty:
            return


@stage("take")
def _take(source: Items, count: Array) -> Items:
    left, items = int(count), iter(source)
    while left and (item := next(items, None)) is not None:
        left -= not isinstance(item, OpError)
        yield item


@stage("skip")
def _skip(source: Items, count: Array) -> Items:
    left = int(count)
    for item in source:
        if left and not isinstance(item, OpError):
            left -= 1
        else:
            yield item


@stage("shard")
def _shard(source: Items, count: Array, index: Array) -> Items:
    if not 0 <= index < count:
        raise ValueError(f"there is no shard {index} of {count}")
    turns = itertools.cycle(range(int(count)))
    return (item for item in source if isinstance(item, OpError) or next(turns) == index)


@stage("ignore_errors")
def _ignore_errors(source: Items) -> Items:
    for item in source:
        yield from interruption() if isinstance(item, OpError) else [item]


@stage("cache", remembers=True)
def _cache(source: Items, layout: str, filename: Array, *, memory: dict[str, list[Item]]) -> Items:
    if filename.item():
        yield from cached_in_file(source, os.fsdecode(filename.item()), layout)
        return
    if "items" in memory:
        yield from memory["items"]
        return
    items = []
    for item in source:
        items.append(item)
        yield item
    if not any(isinstance(item, OpError) for item in items):
        memory["items"] = items


@stage("shuffle", remembers=True)
def _shuffle(
    source: Items, seeds: Seeds, reshuffle: bool, size: Array, *, memory: dict[str, Any]
) -> Items:
    """Draws as TensorFlow does, so that a seed gives the same order here."""
    supply = memory.setdefault("supply", random_words(seeds))
    if reshuffle:
        seeds = next(supply), next(supply)
    else:
        seeds = seeds or memory.setdefault("seeds", (next(supply), next(supply)))
    words, capacity, items = random_words(seeds), _positive(size, "buffer_size"), iter(source)
    waiting: dict[int, Element] = {}  # By their places, which start at `first`.
    for first in itertools.count():
        while len(waiting) < capacity and (item := next(items, None)) is not None:
            if isinstance(item, OpError):
                yield item
            else:
                waiting[first + len(waiting)] = item
        if not waiting:
            return
        chosen = first + next(words) % len(waiting)
        waiting[first], waiting[chosen] = waiting[chosen], waiting[first]
        yield waiting.pop(first)


def _batches(
    source: Items, size: Array, drop: Array, join: Callable[[Iterator[Sequence[Array]]], Element]
) -> Items:
    """`join` gets the column of values of each of the elements' tensors."""
    count = _positive(size, "batch_size")
    rows: list[Element] = []
    for item in source:
        if isinstance(item, OpError):
            rows = []  # As in TensorFlow, the batch fails as a whole.
            yield item
            continue
        rows.append(item)
        if len(rows) == count:
            yield attempt(join, zip(*rows, strict=True))
            rows = []
    if rows and not drop:
        yield attempt(join, zip(*rows, strict=True))


@stage("batch")
def _batch(source: Items, are_sparse: Sequence[bool], size: Array, drop: Array) -> Items:
    def join(columns: Iterator[Sequence[Array]]) -> Element:
        batch = []
        for is_sparse in are_sparse:
            first = next(columns)
            if is_sparse:
                batch += stacked_sparse(first, next(columns), next(columns))
            else:
                batch.append(stacked(first))
        return batch

    return _batches(source, size, drop, join)


@stage("padded_batch")
def _padded_batch(
    source: Items, shapes: Sequence[Dims], size: Array, drop: Array, *fills: Array
) -> Items:
    return _batches(source, size, drop, lambda columns: list(map(padded, columns, shapes, fills)))


@stage("window")
def _window(source: Items, size: Array, drop: Array, shift: Array, stride: Array) -> Items:
    step, gap = _positive(shift, "shift"), _positive(stride, "stride")
    span = (_positive(size, "size") - 1) * gap + 1
    rows: list[Element] = []
    skipped = 0  # Still to pass over, where windows lie further apart than they are long.

    def joined() -> Item:
        return attempt(lambda: list(map(stacked, zip(*rows[::gap], strict=True))))

    for item in source:
        if isinstance(item, OpError):
            yield item
        elif skipped:
            skipped -= 1
        elif len(rows := [*rows, item]) == span:
            yield joined()
            rows, skipped = rows[step:], max(step - span, 0)
    while rows and not drop:
        yield joined()
        rows = rows[step:]


@stage("groups")
def _groups(source: Items) -> Items:
    """Of elements that start with a key and a size: the key, and that many as one value."""
    waiting: defaultdict[int, list[Element]] = defaultdict(list)

    def emptied(key: int) -> Element:
        rows = np.empty((), object)
        rows[()] = waiting.pop(key)
        return [np.array(key, np.int64), rows]

    for item in source:
        if isinstance(item, OpError):
            yield item
            continue
        waiting[key := int(item[0])].append(item[2:])
        if len(waiting[key]) >= _positive(item[1], "window_size"):
            yield emptied(key)
    yield from map(emptied, sorted(waiting))


@stage("group")
def _group(rows: Array) -> Items:
    yield from rows.item()


@stage("choose")
def _choose(choices: Items, *sources: Items) -> Items:
    """For each choice, the next item of that source, unless it is used up."""
    left = dict(enumerate(map(iter, sources)))
    for choice in choices:
        if isinstance(choice, OpError):
            yield choice
        elif (number := int(choice[0])) not in range(len(sources)):
            raise ValueError(f"there is no dataset {number} among {len(sources)}")
        elif number in left and (item := next(left[number], None)) is not None:
            yield item
        else:
            left.pop(number, None)
            if not left:
                return
            yield from interruption()


@stage("reduce")
def _reduce(source: Items, function: GraphDef, count: int, *values: Array) -> Items:
    """One element: the state, which starts as the first `count` values, after the last."""
    state: Element = values[:count]
    step = loaded(function, values[count:])
    for item in source:
        current_context.get().step.check()
        if isinstance(
            result := item if isinstance(item, OpError) else step([*state, *item]), OpError
        ):
            raise result
        state = result
    yield state


@stage("prefetch")
def _prefetch(source: Items, size: Array) -> Items:
    """`source`'s items, which a thread of its own reads up to `size` ahead.

    Errors are given as items, so that the pipeline can go on after one.
    """
    if size == 0:
        yield from source
        return
    capacity = _AUTOMATIC_BUFFER if size == AUTOTUNE else _positive(size, "buffer_size")
    queue: QueueState[Item] = QueueState("prefetch", capacity)
    ahead = replace(current_context.get(), step=Step())

    def fill() -> None:
        current_context.set(ahead)
        try:
            for item in source:
                queue.put(ahead, [item])
        except CancelledError:
            pass
        finally:
            queue.close(cancel_pending_enqueues=True)

    threading.Thread(target=fill, name="prefetch", daemon=True).start()
    process = os.getpid()
    try:
        while True:
            if os.getpid() != process:
                yield FailedPreconditionError(
                    "this iterator's prefetching thread stayed in the parent process: "
                    "in a forked child, initialise the iterator again, or use a new session"
                )
                continue
            try:
                [item] = queue.take(current_context.get(), 1, 1)
            except OutOfRangeError:
                return
            except OpError as error:  # The step ended as it waited.
                item = error
            yield item
    finally:
        ahead.step.abort(CancelledError("the iterator is gone"))
