"""What is on the chip as the jobs are written: whole buffers, windows, and loaded tiles."""

from collections.abc import Callable, Container, Hashable, Mapping
from typing import NamedTuple

from systoflow_hw.config import Config
from systoflow_hw.isa import Load
from systoflow_systolic.compiler.emit.jobs import Segments, Step
from systoflow_systolic.compiler.emit.transfers import room_for, transfer
from systoflow_systolic.compiler.ir import Buffer, Length, Sweep, Tensor
from systoflow_systolic.compiler.ir.tensor import empty
from systoflow_systolic.compiler.plan.forms import wanted_pitches
from systoflow_systolic.compiler.plan.uses import Uses


class _Window(NamedTuple):
    """The padded elements of a buffer that `region` holds."""

    region: Buffer
    extent: range

    def view(self, extent: range) -> Tensor:
        """Some of those elements, as a flat tensor in the region."""
        return Tensor(self.region, (), (), extent.start - self.extent.start).strided(
            [len(extent)], [1]
        )


class _Copy(NamedTuple):
    """A view in memory, and where it has been loaded."""

    far: Tensor
    near: Tensor


class Chip:
    """Keeps track of which tensors are on the chip, and writes the loads for those that are not.

    Whatever is on the chip lies in a *region*: a buffer of its own, which the allocator later
    places in the scratchpad. A view in memory is called *far*, and its copy on the chip *near*.
    """

    def __init__(self, uses: Uses, segments: Segments, config: Config) -> None:
        self.loads: list[Step] = []
        """Those that no job has taken yet."""
        self._uses, self._segments, self._config = uses, segments, config
        self._regions: set[Buffer] = set()
        self._windows: dict[Buffer, _Window] = {}
        self._copies: dict[Hashable, _Copy] = {}  # By slot, or else by what was asked for.

    def adopt(self, view: Tensor) -> Tensor:
        """Make the view's buffer a region."""
        self._regions.add(view.buffer)
        return view

    def hold(self, buffer: Buffer, span: range) -> tuple[Tensor, Tensor] | None:
        """Keep a span of a buffer on the chip, in a new region.

        If the buffer's last region held some of that span, gives the views to copy from and to.
        """
        extent, old = self._uses.layout(buffer).extent(span), self._windows.get(buffer)
        word = max(self._config.word_bytes // buffer.dtype.itemsize, 1)
        extent = range(extent.start - extent.start % word, extent.stop)
        region = self.adopt(empty([len(extent)], buffer.dtype)).buffer
        new = self._windows[buffer] = _Window(region, extent)
        shared = range(self._uses.layout(buffer).place(span.start), old.extent.stop if old else 0)
        return (old.view(shared), new.view(shared)) if old and shared else None

    def release(self, buffer: Buffer) -> None:
        """Stop holding a buffer, which from now on is found in memory."""
        self._windows.pop(buffer, None)

    def place(self, view: Tensor) -> Tensor | None:
        """The view on the chip, or None if it is in memory."""
        if view.buffer in self._regions:
            return view
        if (window := self._windows.get(view.buffer)) is None:
            return None
        return self._uses.layout(view.buffer).moved(view, window.region, -window.extent.start)

    def fetch(
        self,
        view: Tensor,
        slot: str | None = None,
        reader: Sweep | None = None,
        live: Mapping[int, Length | None] | None = None,
    ) -> Tensor:
        """The view on the chip, loaded if need be, with the strides that its `reader` wants.

        The copy serves again until it is forgotten, or if it has a `slot`, until that gets another.
        """
        if (near := self.place(view)) is not None:
            return near
        far = view if reader else view.distinct
        pitches = reader and wanted_pitches(reader, far.shape, self._config)
        key = slot or (far, pitches, *(live or {}).items())
        if key not in self._copies or self._copies[key].far != far:
            near = room_for(far)
            if pitches:
                strides = (0,) * (far.ndim - 3) + (pitches.line, pitches.pixel, 1)
                near = empty([far.shape[-3] * pitches.line], far.dtype).strided(far.shape, strides)
            self.loads += transfer(Load, far, self.adopt(near), self._segments, live)
            self._copies[key] = _Copy(far, near)
        return self._copies[key].near.broadcast_to(view.shape)

    def take_loads(self) -> list[Step]:
        """Hand over the loads that have been written since the last call."""
        loads, self.loads = self.loads, []
        return loads

    def forget(self, written: Buffer) -> None:
        """Drop the copies of a buffer that has been written."""
        self._keep(lambda _, copy: copy.far.buffer is not written)

    def forget_all(self, but: Container[Tensor] = ()) -> None:
        """Drop every copy, but for those of some views."""
        self._keep(lambda _, copy: copy.far in but)

    def forget_tiles(self) -> None:
        """Drop the copies that are in slots, which are one stage's tiles."""
        self._keep(lambda key, _: not isinstance(key, str))

    def _keep(self, is_kept: Callable[[Hashable, _Copy], bool]) -> None:
        self._copies = {key: copy for key, copy in self._copies.items() if is_kept(key, copy)}
