"""`tf.summary`: values for TensorBoard."""

from typing import Any

from systoflow.client.events import message_class
from systoflow.client.summary import (
    FileWriter,
    FileWriterCache,
    histogram,
    image,
    merge,
    merge_all,
    scalar,
    text,
)

Event: Any
Summary: Any

__all__ = [
    "Event",
    "FileWriter",
    "FileWriterCache",
    "Summary",
    "histogram",
    "image",
    "merge",
    "merge_all",
    "scalar",
    "text",
]


def __getattr__(name: str) -> Any:
    """TensorBoard's messages, whose library is slow to import."""
    if name in __all__:
        return message_class(name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
