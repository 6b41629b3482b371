"""What tensors and variables have in common: conversion to a tensor, and Python's operators."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import systoflow as tf  # The op library is built on this module, so it is looked up late.

if TYPE_CHECKING:
    from systoflow.framework.tensor import Tensor


class TensorLike:
    """Anything that ops take in place of a tensor."""

    __slots__ = ()
    __array_ufunc__ = None  # Makes `array * tensor` call `__rmul__`.

    def as_tensor(self) -> Tensor:
        """The value, as an op that is being added now should see it."""
        raise NotImplementedError

    def fetch_target(self) -> Tensor:
        """The tensor that `Session.run` computes for this. Adds nothing to the graph."""
        return self.anchor()

    def anchor(self) -> Tensor:
        """The tensor that every use starts from: feeds replace it, and gradients flow to it."""
        return self.as_tensor()

    def __add__(self, other: Any) -> Tensor:
        return tf.add(self, other, name="add")

    def __radd__(self, other: Any) -> Tensor:
        return tf.add(other, self, name="add")
