"""Folds adds and lookups into the drain of the layer that feeds them, and sees through reshapes."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from systoflow.quant.rescale import Rescale, Rounding
from systoflow_systolic.compiler.layers import Add, Concat, Layer, Lookup, Product, Reshape, Tensor

IDENTITY = Rescale(np.array([1 << 30]), np.array([30]), Rounding.TWICE)


class Epilogue(NamedTuple):
    """`rescale(table[q] + operand_table[operand])` of a result q. A lookup has no operand."""

    table: NDArray[np.int32]
    rescale: Rescale = IDENTITY
    operand: Tensor | None = None
    operand_table: NDArray[np.int32] | None = None


@dataclass(eq=False)
class Operation:
    """A layer and what is fused into it. An add or a lookup on its own is a copy of `copies`."""

    layer: Layer
    epilogue: Epilogue | None = None
    copies: Tensor | None = None

    @property
    def can_fuse(self) -> bool:
        has_add = self.epilogue is not None and self.epilogue.operand is not None
        return not has_add and not isinstance(self.layer, Concat)

    def append(self, epilogue: Epilogue) -> None:
        if self.epilogue is not None:  # Two tables in a row are one table.
            epilogue = epilogue._replace(table=epilogue.table[self.epilogue.table + 128])
        self.epilogue = epilogue


class Network:
    """Operations in the order in which they run.

    A tensor's *root* is the program input, or the output of an operation's first layer, that stands
    for its elements.
    """

    def __init__(self, layers: Sequence[Layer], outputs: Sequence[Tensor]) -> None:
        self._roots: dict[Tensor, Tensor] = {}
        self._operations: dict[Tensor, Operation] = {}
        self._makers = {layer.output: layer for layer in layers}
        for layer in layers:
            if isinstance(layer, Reshape):
                self._roots[layer.output] = self.root(layer.input)
        working = [layer for layer in layers if not isinstance(layer, Reshape)]
        self.readers = Counter(self.root(tensor) for layer in working for tensor in layer.inputs)
        """How many times layers read each root."""
        self._fetched = {self.root(tensor) for tensor in outputs}
        self._turns: dict[Tensor, int] = {}
        for turn, layer in enumerate(working):
            self._add(layer, turn)

    @property
    def operations(self) -> list[Operation]:
        return [self._operations[root] for root in sorted(self._turns, key=self._turns.__getitem__)]

    def root(self, tensor: Tensor) -> Tensor:
        while tensor in self._roots:
            tensor = self._roots[tensor]
        return tensor

    def shaper(self, tensor: Tensor) -> str:
        """The name of the reshape that gave a tensor other channels than its root's."""
        layer = self._makers[tensor]
        while isinstance(layer, Lookup | Reshape) and layer.input.channels == tensor.channels:
            layer = self._makers[layer.input]
        return layer.name

    def _add(self, layer: Layer, turn: int) -> None:
        choices = _epilogues(layer)
        fusable = [(tensor, epilogue) for tensor, epilogue in choices if self._fuses(tensor, layer)]
        if not fusable:
            tensor, epilogue = choices[0] if choices else (None, None)
            self._operations[layer.output] = Operation(layer, epilogue, tensor)
            self._turns[layer.output] = turn
            return
        tensor, epilogue = max(fusable, key=lambda choice: self._preference(choice[0]))
        root = self.root(tensor)
        self._operations[root].append(epilogue)
        self._turns[root] = turn  # Nothing else reads it, so it can wait for the other operand.
        self._roots[layer.output] = root
        self.readers[root] = self.readers[layer.output]
        if layer.output in self._fetched:
            self._fetched.add(root)

    def _preference(self, tensor: Tensor) -> tuple[int, int]:
        """Longer sums hide the drain's extra work better. Among equals, the later one wins."""
        root = self.root(tensor)
        maker = self._makers[root]
        return maker.terms if isinstance(maker, Product) else 0, self._turns[root]

    def _fuses(self, tensor: Tensor, layer: Layer) -> bool:
        root = self.root(tensor)
        if root not in self._operations or self.readers[root] > 1 or root in self._fetched:
            return False
        same_layout = isinstance(layer, Lookup) or root.channels == tensor.channels
        return same_layout and self._operations[root].can_fuse


def _epilogues(layer: Layer) -> list[tuple[Tensor, Epilogue]]:
    """Each way to see the layer as an epilogue to one of its inputs."""
    if isinstance(layer, Lookup):
        return [(layer.input, Epilogue(layer.table.astype(np.int32)))]
    if isinstance(layer, Add):
        return [
            (layer.a, Epilogue(layer.table_a, layer.rescale, layer.b, layer.table_b)),
            (layer.b, Epilogue(layer.table_b, layer.rescale, layer.a, layer.table_a)),
        ]
    return []
