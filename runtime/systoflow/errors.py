"""The errors that running a graph can raise, under TensorFlow's names."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from systoflow.framework.ir import Node

__all__ = [
    "AbortedError",
    "AlreadyExistsError",
    "CancelledError",
    "DataLossError",
    "DeadlineExceededError",
    "FailedPreconditionError",
    "InternalError",
    "InvalidArgumentError",
    "NotFoundError",
    "OpError",
    "OutOfRangeError",
    "PermissionDeniedError",
    "ResourceExhaustedError",
    "UnauthenticatedError",
    "UnavailableError",
    "UnimplementedError",
    "UnknownError",
]


class OpError(Exception):
    """A step failed. `node_def` is the node at fault, if there is one.

    Takes a message, or TensorFlow's `(node_def, op, message)`.
    """

    def __init__(self, *args: object) -> None:
        self.message = str(args[2] if len(args) >= 3 else args[0]) if args else ""
        self.node_def: Node | None = None
        super().__init__(self.message)

    def __str__(self) -> str:
        if self.node_def is None:
            return self.message
        return f"{self.message}\n  in {self.node_def.describe()}"


class AbortedError(OpError):
    """The step was given up, and may succeed if tried again."""


class AlreadyExistsError(OpError):
    """What was to be created exists."""


class CancelledError(OpError):
    """The session or queue was closed under a running step."""


class DataLossError(OpError):
    """A stored file is damaged."""


class DeadlineExceededError(OpError):
    """The step ran out of time."""


class FailedPreconditionError(OpError):
    """State is not as the op needs it: a variable is uninitialised, for example."""


class InternalError(OpError):
    """An invariant of the runtime or of a device is broken."""


class InvalidArgumentError(OpError):
    """An op got a value that it cannot take, or none."""


class NotFoundError(OpError):
    """A file, a variable or an op type is missing."""


class OutOfRangeError(OpError):
    """The input is used up."""


class PermissionDeniedError(OpError):
    """The caller may not do this."""


class ResourceExhaustedError(OpError):
    """Memory, or some other limit, ran out."""


class UnauthenticatedError(OpError):
    """The caller's token is missing or wrong."""


class UnavailableError(OpError):
    """A task or a device cannot be reached."""


class UnimplementedError(OpError):
    """The op is valid, but not supported."""


class UnknownError(OpError):
    """A kernel failed in a way that has no class of its own."""
