"""`tf.summary`: values for TensorBoard. A summary's value is a serialised `Summary` message."""

from __future__ import annotations

import os
import re
import weakref
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar, Self, SupportsFloat

import numpy as np

from systoflow.client.events import INSTALL_ADVICE as INSTALL_ADVICE
from systoflow.client.events import EventLog, drawn_graph, message_class
from systoflow.client.events import is_available as is_available
from systoflow.framework import (
    Array,
    Graph,
    GraphDef,
    GraphKeys,
    OpDef,
    Spec,
    Tensor,
    TensorInput,
    define_op,
    dtypes,
    get_default_graph,
    name_scope,
    paths,
)
from systoflow.ops.rules import NUMBERS, element_type, spec_of, with_rank

if TYPE_CHECKING:
    from google.protobuf.message import Message

_BUCKETS = 30
_NOT_FINITE = 255, 0, 0, 255  # The colour of a pixel that holds NaN or infinity.


def _message(values: Sequence[Mapping[str, object]]) -> bytes:
    return bytes(message_class("Summary")(value=values).SerializeToString())


def _serialised(scalars: Mapping[str, SupportsFloat]) -> bytes:
    return _message([{"tag": tag, "simple_value": float(value)} for tag, value in scalars.items()])


def _histogram(values: Array, *, tag: str) -> Array:
    x = np.ravel(values).astype(np.float64)
    if not np.isfinite(x).all():
        raise ValueError(f"the histogram {tag!r} was given NaN or infinity")
    fields = {"num": x.size, "sum": x.sum(), "sum_squares": x @ x}
    if x.size:
        limits = _bucket_limits(x.min(), x.max())
        counts, _ = np.histogram(x, [x.min(), *limits])
        fields |= {"min": x.min(), "max": x.max(), "bucket_limit": limits, "bucket": counts}
    return np.array(_message([{"tag": tag, "histo": fields}]), object)


def _bucket_limits(low: float, high: float) -> Array:
    """The right edges of equal buckets: fewer of them, if too few floats lie between the two."""
    shares = np.arange(1, _BUCKETS + 1) / _BUCKETS
    # `high - low` could overflow.
    return np.unique(np.clip(low * (1 - shares) + high * shares, low, high))


def _image_spec(images: Spec, *, tag: str, most: int) -> Spec:
    if not (images.dtype.is_floating or images.dtype is dtypes.uint8):
        raise TypeError(f"pictures hold floats or uint8, got {images.dtype}")
    if with_rank(images, 4, "a batch of pictures")[3] not in (None, 1, 3, 4):
        raise ValueError(f"pictures have 1, 3 or 4 channels, got the shape {images.shape}")
    return Spec(dtypes.string, ())


def _as_bytes(image: Array) -> Array:
    """Floats scaled so that the largest is 255; or if any is negative, so that zero is 128."""
    if image.dtype == np.uint8:
        return image
    x = image.astype(np.float32)
    is_finite = np.isfinite(x).all(-1, keepdims=True)
    shown = np.where(is_finite, x, 0)
    reach, middle = (127, 128) if shown.min() < 0 else (255, 0)
    largest = np.abs(shown).max()
    scaled = shown * (reach / largest if largest > 1e-6 else 0) + middle
    return np.where(is_finite, scaled, _NOT_FINITE[: x.shape[-1]]).astype(np.uint8)


def _images(images: Array, *, tag: str, most: int) -> Array:
    from systoflow.ops.image.codecs import encoded  # Which most programs never need.

    _image_spec(spec_of(images), tag=tag, most=most)
    fields = dict(zip(("height", "width", "colorspace"), images.shape[1:], strict=True))
    files = [encoded(_as_bytes(image), format="PNG").item() for image in images[:most]]
    values = [
        {
            "tag": f"{tag}/image/{index}" if most > 1 else f"{tag}/image",
            "image": {**fields, "encoded_image_string": file},
        }
        for index, file in enumerate(files)
    ]
    return np.array(_message(values), object)


def _text_spec(text: Spec, *, tag: str) -> Spec:
    if text.dtype is not dtypes.string:
        raise ValueError(f"a text summary holds strings, got {text.dtype}: use tf.as_string")
    return Spec(dtypes.string, ())


def _text(text: Array, *, tag: str) -> Array:
    from systoflow.ops.tensor_bytes import tensor_fields  # Which most programs never need.

    metadata = {"plugin_data": {"plugin_name": "text"}}
    value = {"tag": tag, "metadata": metadata, "tensor": tensor_fields(np.asarray(text, object))}
    return np.array(_message([value]), object)


def _histogram_spec(values: Spec, *, tag: str) -> Spec:
    element_type(NUMBERS, values)
    return Spec(dtypes.string, ())


def _scalar_spec(value: Spec, *, tag: str) -> Spec:
    element_type(NUMBERS, value)
    with_rank(value, 0, "a scalar summary's value")
    return Spec(dtypes.string, ())


def _merged_spec(*summaries: Spec) -> Spec:
    if not summaries or any(summary.dtype is not dtypes.string for summary in summaries):
        raise TypeError("expected one or more summaries")
    return Spec(dtypes.string, ())


def _merged(*summaries: Array) -> Array:
    # Protocol buffers merge by concatenation.
    return np.array(b"".join(np.asarray(summary, object).item() for summary in summaries), object)


SCALAR_SUMMARY = define_op(
    "ScalarSummary",
    infer=_scalar_spec,
    cpu=lambda value, *, tag: np.array(_serialised({tag: value.item()}), object),
    foldable=False,
)
HISTOGRAM_SUMMARY = define_op(
    "HistogramSummary", infer=_histogram_spec, cpu=_histogram, foldable=False
)
IMAGE_SUMMARY = define_op("ImageSummary", infer=_image_spec, cpu=_images, foldable=False)
TEXT_SUMMARY = define_op("TextSummary", infer=_text_spec, cpu=_text, foldable=False)
MERGE_SUMMARY = define_op("MergeSummary", infer=_merged_spec, cpu=_merged, foldable=False)


def scalar(
    name: str,
    tensor: TensorInput,
    collections: Iterable[str] | None = None,
    family: str | None = None,
) -> Tensor:
    """A summary of one number, tagged with `name` in the current name scope.

    A character that no op's name may hold becomes an underscore. A `family` goes first in the tag,
    so TensorBoard groups by it.
    """
    return _summary(SCALAR_SUMMARY, name, tensor, collections, family)


def histogram(
    name: str,
    values: TensorInput,
    collections: Iterable[str] | None = None,
    family: str | None = None,
) -> Tensor:
    """A summary of how a tensor's elements are spread, tagged as `scalar` tags."""
    return _summary(HISTOGRAM_SUMMARY, name, values, collections, family)


def image(
    name: str,
    tensor: TensorInput,
    max_outputs: int = 3,
    collections: Iterable[str] | None = None,
    family: str | None = None,
) -> Tensor:
    """A summary of the first `max_outputs` of a batch of pictures. Floats are scaled to be seen."""
    if max_outputs < 1:
        raise ValueError(f"max_outputs must be 1 or more, got {max_outputs}")
    return _summary(IMAGE_SUMMARY, name, tensor, collections, family, most=int(max_outputs))


def text(name: str, tensor: TensorInput, collections: Iterable[str] | None = None) -> Tensor:
    """A summary of strings, which TensorBoard shows as Markdown; a matrix of them, as a table."""
    return _summary(TEXT_SUMMARY, name, tensor, collections, None)


def _summary(
    op: OpDef,
    name: str,
    tensor: TensorInput,
    collections: Iterable[str] | None,
    family: str | None,
    **attrs: object,
) -> Tensor:
    tag = re.sub(r"[^-/\w.]", "_", name, flags=re.ASCII).strip("/")
    prefix = f"{family}/" if family else ""
    with name_scope(prefix + tag, values=[tensor]) as scope:
        summary = op(tensor, tag=prefix + scope[:-1], name=scope, **attrs)
    keys = [GraphKeys.SUMMARIES] if collections is None else collections
    summary.graph.add_to_collections(keys, summary)
    return summary


def merge(
    inputs: Iterable[Tensor], collections: Iterable[str] | None = None, name: str | None = None
) -> Tensor:
    """Several summaries as one."""
    summary = MERGE_SUMMARY(*inputs, name=name)
    summary.graph.add_to_collections(collections or (), summary)
    return summary


def merge_all(
    key: str = GraphKeys.SUMMARIES, scope: str | None = None, name: str | None = None
) -> Tensor | None:
    """All the default graph's summaries as one, or None if it has none."""
    summaries = get_default_graph().get_collection(key, scope)
    return merge(summaries, name=name) if summaries else None


class FileWriter:
    """Writes events for TensorBoard into `logdir`, starting with `graph` if one is given.

    In a local folder each event is on disk when its call returns. Under a URL, events wait for
    `flush`, `close` or `flush_secs`. Run metadata is accepted, and is not written.
    """

    def __init__(
        self,
        logdir: str | os.PathLike[str],
        graph: Graph | GraphDef | None = None,
        max_queue: int = 10,
        flush_secs: float = 120,
        graph_def: GraphDef | None = None,
        filename_suffix: str | None = None,
    ) -> None:
        self._logdir = os.fspath(logdir)
        self._log = EventLog(logdir, flush_secs, filename_suffix or "")
        weakref.finalize(self, self._log.flush)
        if (graph := graph or graph_def) is not None:
            self.add_graph(graph)

    def get_logdir(self) -> str:
        """The folder that the events go to."""
        return self._logdir

    def add_summary(self, summary: bytes | Message, global_step: int | None = None) -> None:
        """Write the fetched value of a summary, or a `Summary` message."""
        data = summary if isinstance(summary, bytes) else summary.SerializeToString()
        self._log.add(summary=message_class("Summary").FromString(data), step=int(global_step or 0))

    def add_scalars(
        self, scalars: Mapping[str, SupportsFloat], global_step: int | None = None
    ) -> None:
        """Write numbers that were computed outside the graph, by tag."""
        self.add_summary(_serialised(scalars), global_step)

    def add_session_start(self, global_step: int) -> None:
        """Tell TensorBoard to forget what an earlier run wrote from this step on."""
        self._log.add(session_log={"status": "START"}, step=global_step)

    def add_graph(self, graph: Graph | GraphDef, global_step: int | None = None) -> None:
        """Write a graph for TensorBoard to draw."""
        self._log.add(graph_def=drawn_graph(graph), step=int(global_step or 0))

    def add_run_metadata(
        self, run_metadata: object, tag: str, global_step: int | None = None
    ) -> None:
        """Do nothing: TensorBoard can show only TensorFlow's own run metadata."""

    def flush(self) -> None:
        """Write the events that are waiting."""
        self._log.flush()

    def close(self) -> None:
        """The same as `flush`: no file is held open."""
        self._log.flush()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


_shared: weakref.WeakValueDictionary[str, FileWriter] = weakref.WeakValueDictionary()


def shared_writer(logdir: str | os.PathLike[str]) -> FileWriter:
    """One writer for all of a folder's hooks, as TensorBoard follows only its newest file."""
    folder = paths.absolute(logdir)
    return _shared.get(folder) or _shared.setdefault(
        folder, FileWriter(folder, get_default_graph())
    )


class FileWriterCache:
    """The writers that hooks use, one for each folder, for a program to add its own events."""

    _kept: ClassVar[set[FileWriter]] = set()

    @classmethod
    def get(cls, logdir: str | os.PathLike[str]) -> FileWriter:
        """The folder's writer."""
        cls._kept.add(writer := shared_writer(logdir))
        return writer

    @classmethod
    def clear(cls) -> None:
        """Flush the writers, and let each folder have a new one."""
        for writer in list(_shared.values()):
            writer.flush()
        cls._kept.clear()
        _shared.clear()
