"""Datasets of the records in files. Files are read in order, and a piece at a time."""

from __future__ import annotations

from systoflow import ops
from systoflow.framework import Tensor, TensorInput, dtypes
from systoflow.framework.records import compression_of
from systoflow.ops.decoding import FileNames, path_tensor
from systoflow.ops.rules import static_value
from systoflow.train.data.dataset import Dataset, integer
from systoflow.train.data.elements import check_alike, declared_spec

_STRING = declared_spec(dtypes.string, [])


def file_names(filenames: FileNames | Dataset) -> Dataset:
    """One name, several, or a dataset of names, as the last."""
    if not isinstance(filenames, Dataset):
        return Dataset.from_tensor_slices(ops.reshape(path_tensor(filenames), [-1]))
    check_alike(_STRING, filenames.element_spec, shapes_too=True)
    return filenames


def compression_name(compression: str | Tensor | None) -> str:
    """A `compression_type`, which may be a constant tensor, as a stage takes it."""
    value = static_value(compression, "compression_type")
    return compression_of(value.decode() if type(value) is bytes else value)


class _Records(Dataset):
    def __init__(
        self,
        filenames: FileNames | Dataset,
        kind: str,
        compression: str | Tensor | None,
        at_once: TensorInput | None,
        *settings: Tensor,
    ) -> None:
        def records(names: FileNames | Dataset) -> Dataset:
            options = kind, compression_name(compression)
            return Dataset(_STRING, "files", [file_names(names)], options, settings)

        whole = (
            records(filenames)
            if at_once is None
            else file_names(filenames).interleave(records, at_once)
        )
        super().__init__(_STRING, whole._stage, whole._sources, whole._options, whole._tensors)


class TFRecordDataset(_Records):
    """The records of TFRecord files: one name, several, or a dataset of names.

    With `num_parallel_reads`, that many files take turns.
    """

    def __init__(
        self,
        filenames: FileNames | Dataset,
        compression_type: str | Tensor | None = None,
        buffer_size: TensorInput | None = None,
        num_parallel_reads: TensorInput | None = None,
    ) -> None:
        super().__init__(filenames, "tfrecord", compression_type, num_parallel_reads)


class TextLineDataset(_Records):
    """The lines of text files, without their ends."""

    def __init__(
        self,
        filenames: FileNames | Dataset,
        compression_type: str | Tensor | None = None,
        buffer_size: TensorInput | None = None,
        num_parallel_reads: TensorInput | None = None,
    ) -> None:
        super().__init__(filenames, "lines", compression_type, num_parallel_reads)


class FixedLengthRecordDataset(_Records):
    """The records of `record_bytes` each that lie between each file's header and its footer."""

    def __init__(
        self,
        filenames: FileNames | Dataset,
        record_bytes: TensorInput,
        header_bytes: TensorInput | None = None,
        footer_bytes: TensorInput | None = None,
        buffer_size: TensorInput | None = None,
        compression_type: str | Tensor | None = None,
        num_parallel_reads: TensorInput | None = None,
    ) -> None:
        sizes = (0 if size is None else size for size in (record_bytes, header_bytes, footer_bytes))
        super().__init__(
            filenames,
            "fixed",
            compression_type,
            num_parallel_reads,
            *(integer(n, "a size") for n in sizes),
        )
