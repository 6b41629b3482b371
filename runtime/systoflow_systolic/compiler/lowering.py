"""Lowers each operation to stages."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from systoflow.ops.window import Window
from systoflow_hw.config import Config
from systoflow_hw.isa import MatrixMode
from systoflow_systolic.compiler import first_layer, layouts, relayout
from systoflow_systolic.compiler.fusion import Network, Operation
from systoflow_systolic.compiler.layers import (
    AvgPool,
    Concat,
    Conv,
    MatMul,
    MaxPool,
    Product,
    Tensor,
)
from systoflow_systolic.compiler.memory import HostValue, View, ceil_div
from systoflow_systolic.compiler.stages import Axis, Filters, Geometry, Sink, Stage, block_spans
from systoflow_systolic.compiler.storage import Storage, has_gaps

_SMALLEST = -128


class LoweredLayer(NamedTuple):
    name: str
    stages: list[Stage]


def lower(network: Network, storage: Storage, config: Config) -> list[LoweredLayer]:
    """The layers that have any work to do, in order."""
    lowering = _Lowering(network, storage, config)
    for operation in network.operations:
        if stages := list(lowering.stages(operation)):
            lowering.done.append(LoweredLayer(operation.layer.name, stages))
    return lowering.done


class _Lowering:
    def __init__(self, network: Network, storage: Storage, config: Config) -> None:
        self._network, self._storage, self._config = network, storage, config
        self._cols = config.cols
        self.done: list[LoweredLayer] = []

    def stages(self, operation: Operation) -> Iterator[Stage]:
        layer, sink = operation.layer, self._sink(operation)
        if operation.copies is not None:
            yield self._copy(operation.copies, sink)
        elif isinstance(layer, Conv):
            yield self._conv(layer, sink)
        elif isinstance(layer, MatMul):
            yield from self._matmul(layer, sink)
        elif isinstance(layer, MaxPool):
            stage = self._pool(layer, MatrixMode.MAX, sink)
            # Less this zero point no value is negative, so padding, which is 0, never wins.
            restoring = replace(relayout.unchanged(self._cols).rescale, zero_point=_SMALLEST)
            rescaling = layouts.rescaling(restoring, 0, self._cols)
            yield replace(stage, zero_point=_SMALLEST, rescaling=rescaling)
        elif isinstance(layer, AvgPool):
            yield from self._average_pool(layer, sink)
        elif isinstance(layer, Concat):
            yield from self._concat(layer, sink)
        else:
            raise TypeError(f"{layer.name} is no kind of layer that the compiler knows")

    def _sink(self, operation: Operation) -> Sink:
        target = self._storage.reserve(operation.layer.output, operation.layer)
        if (epilogue := operation.epilogue) is None:
            return Sink(target)
        operand = epilogue.operand and self._view(epilogue.operand)
        return Sink(target, layouts.tables(epilogue, self._cols), operand)

    def _view(self, tensor: Tensor) -> View:
        """The tensor, after any work that it takes to give it its shape."""
        if (view := self._storage.find(tensor)) is None:
            root, view = self._network.root(tensor), self._storage.reserve(tensor)
            sizes = root.pixels * root.channels, root.channels, tensor.channels, self._cols
            stages = list(relayout.reshape(self._view(root), view, *sizes))
            self.done.append(LoweredLayer(self._network.shaper(tensor), stages))
        return view

    def _copy(self, tensor: Tensor, sink: Sink) -> Stage:
        return relayout.copy(self._view(tensor), sink, tensor.pixels, tensor.channels, self._cols)

    def _concat(self, layer: Concat, sink: Sink) -> Iterator[Stage]:
        places = self._storage.joins[layer]
        for part, place in zip(layer.parts, places, strict=True):
            if self._view(part) != place:
                yield self._copy(part, Sink(place))
        if has_gaps(layer, self._cols):
            widths = [part.channels for part in layer.parts]
            yield relayout.close_gaps(places[0], sink, layer.output.pixels, widths, self._cols)

    def _pool(self, layer: MaxPool | AvgPool, mode: MatrixMode, sink: Sink) -> Stage:
        images, y, x = _axes(layer.input, layer.window)
        geometry = Geometry(mode, images, y, x, block_spans(layer.input.channels, self._cols))
        source = self._view(layer.input).as_images(y.size, x.size)
        return Stage(geometry, source, sink.as_images(y.outputs, x.outputs), None)

    def _average_pool(self, layer: AvgPool, sink: Sink) -> Iterator[Stage]:
        """One stage for each rectangle of outputs that share a divisor."""
        whole = self._pool(layer, MatrixMode.SUM, sink)
        y, x = whole.geometry.y, whole.geometry.x
        rescalings = {n: layouts.rescaling(by, 0, self._cols) for n, by in layer.rescales.items()}
        counts = layer.counts
        if len(np.unique(counts)) == 1:  # The axes may then have been merged.
            counts = np.broadcast_to(counts.flat[0], (y.outputs, x.outputs))
        for lines, pixels in itertools.product(_equal_runs(counts), _equal_runs(counts.T)):
            yield replace(
                whole,
                geometry=replace(whole.geometry, y=y.part(lines), x=x.part(pixels)),
                sink=whole.sink.at(pixels=lines.start * x.outputs + pixels.start),
                rescaling=rescalings[int(counts[lines.start, pixels.start])],
                zero_point=layer.input_zero,
            )

    def _conv(self, layer: Conv, sink: Sink) -> Stage:
        channels, (*_, depth, outputs) = layer.input.channels, layer.weights.shape
        groups = channels // depth
        narrow = first_layer.is_narrow(channels, self._config)
        packs = narrow and groups == 1 and self._storage.is_fed(layer.input)
        images, y, x = _axes(layer.input, layer.window)
        mode = MatrixMode.DEPTHWISE if 1 < groups == channels == outputs else MatrixMode.DENSE
        geometry = Geometry(mode, images, y, x, _spans(channels, outputs, groups, self._cols))
        values = self._storage.host_value(layer.weights)
        values = values.then(lambda array: array.reshape(y.taps, x.taps, depth, outputs))
        filters = Filters(values, self._weight_zeros(layer, (outputs,)), groups)
        if packs:
            image, zero = map(self._storage.host_value, (layer.input, layer.input_zero))
            geometry, source, filters = first_layer.pack_input(
                image, zero, geometry, filters, self._config
            )
        else:
            source = self._view(layer.input).as_images(y.size, x.size)
        return self._product(layer, geometry, source, sink.as_images(y.outputs, x.outputs), filters)

    def _matmul(self, layer: MatMul, sink: Sink) -> Iterator[Stage]:
        """One stage for each matrix of weights."""
        *weight_batch, depth, outputs = layer.weights.shape
        all_zeros = self._weight_zeros(layer, (*weight_batch, 1, outputs))
        is_single = set(weight_batch) <= {1}
        if is_single and (stage := self._flatten_and_multiply(layer, sink, all_zeros)):
            yield stage
            return
        rows = layer.input.pixels if is_single else layer.input.shape[-2]
        spans = _spans(depth, outputs, 1, self._cols)
        geometry = Geometry(MatrixMode.DENSE, 1, Axis.plain(1), Axis.plain(rows), spans)
        first = self._product(layer, geometry, self._view(layer.input), sink, None)
        pairs = [(0, 0)] if is_single else _pairs(layer.input.shape[:-2], tuple(weight_batch))
        all_values = self._matrices(layer)
        filters = {}
        for index, (left, right) in enumerate(pairs):
            if right not in filters:
                zeros = all_zeros and _pick(all_zeros, (outputs,), right)
                if isinstance(all_values, View):
                    filters[right] = Filters(all_values.moved(pixels=right * depth), zeros)
                else:
                    filters[right] = Filters(
                        _pick(all_values, (1, 1, depth, outputs), right), zeros
                    )
            source, target = first.source.moved(pixels=left * rows), sink.at(pixels=index * rows)
            yield replace(first, source=source, sink=target, filters=filters[right])

    def _flatten_and_multiply(
        self, layer: MatMul, sink: Sink, zeros: HostValue | None
    ) -> Stage | None:
        """Rows that are flattened images stay as they are, under a window of their whole size."""
        root, (depth, outputs) = self._network.root(layer.input), layer.weights.shape[-2:]
        if self._storage.find(layer.input) or depth % root.channels:
            return None
        if isinstance(values := self._matrices(layer), View):
            return None
        taps = depth // root.channels
        y, x = Axis.plain(layer.input.pixels), Axis(taps, 1, taps)
        geometry = Geometry(
            MatrixMode.DENSE, 1, y, x, _spans(root.channels, outputs, 1, self._cols)
        )
        values = _pick(values, (1, taps, root.channels, outputs), 0)
        filters = Filters(values, zeros and _pick(zeros, (outputs,), 0))
        source = self._view(root).as_images(1, taps)
        return self._product(layer, geometry, source, sink.as_images(1, 1), filters)

    def _matrices(self, layer: MatMul) -> HostValue | View:
        if isinstance(layer.weights, Tensor) and not self._storage.is_fed(layer.weights):
            return self._view(layer.weights)
        return self._storage.host_value(layer.weights)

    def _weight_zeros(self, layer: Product, shape: tuple[int, ...]) -> HostValue | None:
        if not isinstance(layer.weight_zeros, Tensor) and not np.any(layer.weight_zeros):
            return None
        zeros = self._storage.host_value(layer.weight_zeros)
        return zeros.then(lambda z: np.broadcast_to(z.reshape(z.shape[-len(shape) :]), shape))

    def _product(
        self, layer: Product, geometry: Geometry, source: View, sink: Sink, filters: Filters | None
    ) -> Stage:
        rescaling = layer.rescale and layouts.rescaling(layer.rescale, layer.bias, self._cols)
        zero = layer.input_zero
        zero_point = self._storage.host_value(zero) if isinstance(zero, Tensor) else int(zero)
        return Stage(geometry, source, sink, rescaling, zero_point, filters)


def _axes(tensor: Tensor, window: Window) -> tuple[int, Axis, Axis]:
    """The number of images and their axes, merged where that lets a band span several images."""
    images, y, x = int(tensor.shape[0]), Axis.of(window, 0), Axis.of(window, 1)
    if all(a.taps == a.stride == 1 and a.outputs == a.size for a in (y, x)):
        return 1, Axis.plain(1), Axis.plain(tensor.pixels)
    if all(a.taps == a.size and a.outputs == a.dilation == 1 and not a.start for a in (y, x)):
        return 1, Axis.plain(images), Axis(window.size, 1, window.size)
    return images, y, x


def _spans(channels: int, outputs: int, groups: int, cols: int) -> tuple[range, ...]:
    """For each block of outputs, the input channels of the groups that it holds."""
    depth, share = channels // groups, outputs // groups
    return tuple(
        range(block.start // share * depth, ceil_div(block.stop, share) * depth)
        for block in block_spans(outputs, cols)
    )


def _equal_runs(rows: NDArray[Any]) -> list[range]:
    """Runs of neighbouring rows that are equal."""
    changes = np.flatnonzero(np.any(rows[1:] != rows[:-1], axis=1)) + 1
    return list(itertools.starmap(range, itertools.pairwise([0, *changes.tolist(), len(rows)])))


def _pairs(left: tuple[int, ...], right: tuple[int, ...]) -> list[tuple[int, int]]:
    """Which matrices of two batches meet, under broadcasting."""
    numbers = (np.arange(np.prod(shape, dtype=int)).reshape(shape) for shape in (left, right))
    lefts, rights = np.broadcast_arrays(*numbers)
    return list(zip(lefts.ravel().tolist(), rights.ravel().tolist(), strict=True))


def _pick(batch: HostValue, shape: tuple[int, ...], index: int) -> HostValue:
    """One of the arrays of `shape` that a batch consists of."""
    return batch.then(lambda array: array.reshape(-1, *shape)).then(itemgetter(index))
