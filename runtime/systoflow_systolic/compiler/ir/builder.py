"""The primitives in which device ops are written."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from systoflow.extend import Rescale, Window
from systoflow_hw.isa import Mode, Operation, Reduction, Rounding, Slot
from systoflow_systolic.compiler.ir.products import axes_of, checked, grouped
from systoflow_systolic.compiler.ir.refusal import require
from systoflow_systolic.compiler.ir.stage import Axis, Length, Source, Stage, Sweep
from systoflow_systolic.compiler.ir.tensor import Buffer, Role, Scalar, Shape, Tensor, constant

DTYPES = tuple(map(np.dtype, ("int8", "uint8", "int16", "int32", "int64")))
"""What tensors on the core can hold, narrowest first. Of an int64, only 48 bits are kept."""

Operand = Tensor | int | np.integer[Any] | NDArray[Any]
_SHARED_BYTES = 4096  # Constants up to this size are looked up by their contents.


class Sums(NamedTuple):
    """What the array will give. It can only be the first operand of `vector` or `rescale`."""

    shape: Shape
    sweeps: tuple[Sweep, ...]
    """Each gives some channels, in order."""
    length: Length | None = None


class Builder:
    """Collects stages, which run in the order in which they are added.

    Sizes are never a concern: the compiler cuts stages to fit the core, fuses them, and removes
    the copies that a view can replace. A loop in Python is unrolled.
    """

    def __init__(self) -> None:
        self.layer = ""
        """The name that new stages get."""
        self.stages: list[Stage] = []
        self.inputs: list[Tensor] = []
        self.macs: dict[str, int] = {}
        self._state: dict[str, Tensor] = {}
        self._constants: dict[tuple[str, bytes], Buffer] = {}

    def input(self, shape: Sequence[int], dtype: DTypeLike = "int8", name: str = "") -> Tensor:
        """A tensor that the host writes before each run."""
        buffer = Buffer(np.dtype(dtype), math.prod(shape), Role.INPUT, name)
        self.inputs.append(Tensor.whole(buffer, shape))
        return self.inputs[-1]

    def constant(self, value: NDArray[Any]) -> Tensor:
        """A tensor with these elements."""
        tensor = constant(value := np.asarray(value))
        if value.nbytes > _SHARED_BYTES:
            return tensor
        shared = self._constants.setdefault((value.dtype.str, value.tobytes()), tensor.buffer)
        return replace(tensor, buffer=shared)

    def state(self, name: str, initial: NDArray[Any]) -> Tensor:
        """A tensor that lasts from run to run, and is shared by name. Stages may write to it."""
        elements = np.ascontiguousarray(initial).reshape(-1)
        buffer = Buffer(initial.dtype, initial.size, Role.STATE, name, elements)
        known = self._state.setdefault(name, Tensor.whole(buffer, initial.shape))
        if (known.dtype, known.shape) != (initial.dtype, initial.shape):
            raise ValueError(f"the state {name!r} is {known.dtype} of shape {known.shape} already")
        return known

    def empty(self, shape: Sequence[int], dtype: DTypeLike = "int8") -> Tensor:
        """A tensor for stages to write, whole or a view at a time."""
        return Tensor.whole(Buffer(np.dtype(dtype), math.prod(shape)), shape)

    def scalar(self, x: Tensor, least: int, most: int) -> Scalar:
        """The present value of x's one element, kept within bounds, as a length or a place."""
        return Scalar(self.vector(self.reshape(x, (1,)), within=(least, most)), least, most)

    def vector(
        self,
        a: Operand | Sums,
        b: Operand = 0,
        *,
        operation: Operation = Operation.ADD,
        times: Operand = 1,
        shift: Operand = 0,
        rounding: Rounding = Rounding.UP,
        a_zero: int = 0,
        b_zero: int = 0,
        zero_point: int = 0,
        within: tuple[int, int] | None = None,
        a_table: NDArray[Any] | None = None,
        b_table: NDArray[Any] | None = None,
        table: NDArray[Any] | None = None,
        reduce: Reduction | None = None,
        axis: int | Sequence[int] = -1,
        length: Scalar | None = None,
        to: Tensor | DTypeLike = "int32",
    ) -> Tensor:
        """One pass of the chain that `isa.Vector` defines, over operands that broadcast.

        It computes `operation(a - a_zero, b - b_zero) * times / 2**shift`, rounds that, adds
        `zero_point`, clamps it to `within`, and looks it up in `table`. With `a_table` or `b_table`
        that operand is looked up first. Tables have 256 entries, by a value's low byte, and
        INTERPOLATE uses those two for its own. `reduce` merges along `axis`, which keeps size 1.
        Only `length` elements of the last axis count, if it is given. `to` is a view to write, or
        the type of a new tensor. The result is returned.
        """
        if isinstance(a, Sums) and reduce is not None:
            a = self.vector(a, to="int64" if a.sweeps[0].image.dtype == np.int16 else "int32")
        given = {"a": a, "b": b, "multiplier": times, "shift": shift}
        shapes = [getattr(x, "shape", ()) for x in given.values()]
        shape = np.broadcast_shapes(*shapes, to.shape if isinstance(to, Tensor) else ())
        axes = () if reduce is None else np.lib.array_utils.normalize_axis_tuple(axis, len(shape))
        to = self._result(to, tuple(1 if n in axes else size for n, size in enumerate(shape)))
        if not math.prod(shape):
            require(not to.size, "it reduces an empty tensor")
            return to
        require(
            all(-(2**15) <= z < 2**15 for z in (a_zero, b_zero)), "its zero point is past int16"
        )
        tables = {Slot.A: a_table, Slot.B: b_table, Slot.RESULT: table}
        fields: dict[str, Any] = {
            name: self._operand(x, shape) for name, x in given.items() if not isinstance(x, Sums)
        }
        require(_may_fit(fields["multiplier"], -(2**31), 2**31), "its multiplier is past int32")
        require(_may_fit(fields["shift"], 0, 64), "its shift is not from 0 to 63")
        stage = Stage(
            layer=self.layer,
            result=to.broadcast_to(shape),
            operation=operation,
            rounding=rounding,
            reduction=reduce or Reduction.SUM,
            a_zero=int(a_zero),
            b_zero=int(b_zero),
            zero_point=int(zero_point),
            clamp=within and (int(within[0]), int(within[1])),
            tables={slot: self._table(slot, x) for slot, x in tables.items() if x is not None},
            length=Length.of(length),
            **{"a": 0} | fields,
        )
        self.stages += self._drains(stage, a) if isinstance(a, Sums) else [stage]
        return to

    def rescale(self, a: Operand | Sums, rescale: Rescale, b: Operand = 0, **more: Any) -> Tensor:
        """`vector` with the multipliers, shifts, rounding, zero point and clamp of a `Rescale`."""
        times, shift = (
            x if x.size > 1 else x.item() for x in (rescale.multipliers, rescale.shifts)
        )
        more.setdefault("to", getattr(rescale, "dtype", "int8"))
        return self.vector(
            a,
            b,
            times=times,
            shift=shift,
            rounding=Rounding[rescale.rounding.name],
            zero_point=rescale.zero_point,
            within=(rescale.low, rescale.high),
            **more,
        )

    def copy(self, x: Operand, to: Tensor | None = None) -> Tensor:
        """Copy or broadcast to a view, or else to a new tensor in row-major order."""
        return self.vector(x, to=getattr(x, "dtype", "int32") if to is None else to)

    def reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        """A view if the strides allow one, or else a copy. One size may be -1."""
        shape = [x.size // -math.prod(shape) if size == -1 else size for size in shape]
        if (view := x.reshaped(shape)) is not None:
            return view
        whole = self.copy(x) if x.value is None else self.constant(x.value)
        return Tensor.whole(whole.buffer, shape)

    def matmul(
        self,
        x: Tensor,
        weights: Tensor | NDArray[np.int8],
        *,
        zero: Operand = 0,
        weight_zero: Operand = 0,
        depth: Scalar | None = None,
        width: Scalar | None = None,
    ) -> Sums:
        """`(x - zero) @ (weights - weight_zero)`, for (..., m, k) and (..., k, n) as in NumPy.

        x is int8 or int16, with one zero point. The weights are int8, with one for each column at
        most. `depth` and `width` are the live parts of k and n, where those change at run time.
        """
        weights = weights if isinstance(weights, Tensor) else self.constant(weights)
        are_matrices = min(x.ndim, weights.ndim) >= 2
        require(are_matrices, "it multiplies a vector where the array needs a matrix")
        lead, (rows, terms) = np.broadcast_shapes(x.shape[:-2], weights.shape[:-2]), x.shape[-2:]
        weights = weights.broadcast_to((*lead, terms, weights.shape[-1]))
        zeros = self._operand(weight_zero, weights.shape, "int8")
        if isinstance(zeros, Tensor):
            require(not zeros.strides[-2], "its weights have a zero point for each row")
        sweep = Sweep(
            mode=Mode.DENSE,
            image=x.broadcast_to((*lead, rows, terms))[..., None, :],
            y=Axis(rows),
            x=Axis(1),
            weights=weights[..., None, None, :, :],
            zero=self._zero(zero),
            weight_zero=zeros[..., 0, :] if isinstance(zeros, Tensor) else zeros,
            depth=Length.of(depth),
        )
        return Sums((*lead, rows, weights.shape[-1]), (checked(sweep),), Length.of(width))

    def convolve(
        self,
        image: Tensor,
        filters: Tensor | NDArray[np.int8],
        window: Window,
        *,
        zero: Operand = 0,
        weight_zero: Operand = 0,
    ) -> Sums:
        """The sums of NHWC images by (height, width, channels of a group, outputs) filters."""
        filters = filters if isinstance(filters, Tensor) else self.constant(filters)
        require(image.size and filters.size, "it has an empty tensor")
        zeros = self._operand(weight_zero, filters.shape, "int8")
        if isinstance(zeros, Tensor):
            require(not any(zeros.strides[:3]), "its filters have a zero point for each tap")
            zeros = zeros[0, 0, 0]
        shared, lead, sweeps = axes_of(window), image.shape[:-3], []
        shared["zero"] = self._zero(zero)
        for mode, part, weights, own in grouped(image, filters, zeros):
            weights = weights.broadcast_to(lead + weights.shape)
            own = own.broadcast_to(lead + own.shape) if isinstance(own, Tensor) else own
            sweep = Sweep(mode=mode, image=part, weights=weights, weight_zero=own, **shared)
            sweeps.append(checked(sweep))
        return Sums((*lead, *window.output, filters.shape[-1]), tuple(sweeps))

    def pool(self, image: Tensor, window: Window, mode: Mode, *, zero: int = 0) -> Sums:
        """The SUM or MAX of `image - zero` in each window of NHWC images. Padding counts as 0.

        For MAX, `zero` is the least value of the image's type, so that padding never wins.
        """
        require(
            mode != Mode.MAX or zero == np.iinfo(image.dtype).min, "padding could be its maximum"
        )
        sweep = checked(Sweep(mode=mode, image=image, zero=int(zero), **axes_of(window)))
        return Sums(sweep.shape, (sweep,))

    def source(self, outputs: Sequence[Tensor]) -> Source:
        """All that has been built, as a function from the inputs to these outputs."""
        whole = [
            x if x.is_whole and x.buffer.role is Role.TEMPORARY else self.copy(x) for x in outputs
        ]
        state = list(self._state.values())
        return Source(
            stages=self.stages, inputs=self.inputs, outputs=whole, state=state, macs=self.macs
        )

    def _result(self, to: Tensor | DTypeLike, shape: Shape) -> Tensor:
        to = to if isinstance(to, Tensor) else self.empty(shape, to)
        require(to.dtype in DTYPES, f"the core cannot give {to.dtype}")
        if to.buffer.role in (Role.INPUT, Role.CONSTANT):
            raise ValueError(f"a stage cannot write to a tensor that is {to.buffer.role.value}")
        if to.size and (to.repeats or to.size != math.prod(shape)):
            raise ValueError(f"results of shape {shape} do not fit a view of {to.distinct.shape}")
        return to

    def _operand(self, x: Operand, shape: Shape, dtype: str | None = None) -> Tensor | int:
        """Constants become one number if they can, or else take the narrowest type."""
        if isinstance(x, Tensor):
            require(x.dtype in DTYPES, f"the core cannot read {x.dtype}")
            if (known := x.distinct.value) is None:
                return x.broadcast_to(shape)
        value = known if isinstance(x, Tensor) else np.asarray(x)
        assert value is not None
        if value.dtype.kind not in "iub":
            raise TypeError(f"an operand must hold whole numbers, got {value.dtype}")
        least, most = int(value.min()), int(value.max())
        if least == most and -(2**31) <= least < 2**31:
            return least
        fits = (t for t in DTYPES if np.iinfo(t).min <= least and most <= np.iinfo(t).max)
        return self.constant(value.astype(dtype or next(fits), copy=False)).broadcast_to(shape)

    def _zero(self, zero: Operand) -> int | Scalar:
        operand = self._operand(zero, getattr(zero, "shape", ()))
        if not isinstance(operand, Tensor):
            return operand
        require(operand.distinct.size == 1, "its input has more than one zero point")
        limits = np.iinfo(operand.dtype)
        return self.scalar(operand.distinct, limits.min, limits.max)

    def _table(self, slot: Slot, entries: NDArray[Any]) -> Tensor:
        if np.shape(entries) != (256,):
            raise ValueError(f"a table has 256 entries, got shape {np.shape(entries)}")
        table = np.asarray(entries).astype("int8" if slot == Slot.RESULT else "int32")
        require(np.array_equal(table, entries), f"its table has entries that are not {table.dtype}")
        return self.constant(table)

    @staticmethod
    def _drains(stage: Stage, sums: Sums) -> list[Stage]:
        """The stage once for each sweep, with its sums as the first operand."""
        if stage.shape != sums.shape:
            raise ValueError(f"sums of shape {sums.shape} cannot be broadcast to {stage.shape}")
        if len(sums.shape) < len(sums.sweeps[0].shape):  # A matmul's image has one column.
            stage = stage.viewed(lambda x: x[..., None, :], length=sums.length)
        drains, first = [], 0
        for sweep in sums.sweeps:
            part = stage.part(len(stage.shape) - 1, first, first := first + sweep.shape[-1])
            drains.append(replace(part, a=sweep))
        return drains


def _may_fit(operand: Tensor | int, start: int, stop: int) -> bool:
    """False for a constant with a value outside the range, which the core would wrap."""
    value = operand.distinct.value if isinstance(operand, Tensor) else operand
    return value is None or start <= int(np.min(value)) <= int(np.max(value)) < stop
