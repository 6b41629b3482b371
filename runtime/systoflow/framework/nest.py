"""Nested lists, tuples, named tuples and dicts, as fetches and loop variables come."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any


def flatten(structure: Any) -> list[Any]:
    """The leaves, with a dict's in the order of its sorted keys."""
    if isinstance(structure, list | tuple):
        return [leaf for item in structure for leaf in flatten(item)]
    if isinstance(structure, Mapping):
        return flatten([structure[key] for key in _sorted_keys(structure)])
    return [structure]


def map_structure(function: Callable[[Any], Any], structure: Any) -> Any:
    """The same structure, with `function` applied to the leaves in `flatten`'s order."""
    if isinstance(structure, list | tuple):
        items = [map_structure(function, item) for item in structure]
        kind: Any = type(structure)
        return kind(*items) if hasattr(kind, "_fields") else kind(items)
    if isinstance(structure, Mapping):
        mapped = {key: map_structure(function, structure[key]) for key in _sorted_keys(structure)}
        ordered = {key: mapped[key] for key in structure}
        keeps_type = isinstance(structure, dict) and not isinstance(structure, defaultdict)
        return type(structure)(ordered) if keeps_type else ordered  # type: ignore[call-arg]
    return function(structure)


def pack_as(structure: Any, leaves: Iterable[Any]) -> Any:
    """`leaves`, arranged as `structure` is."""
    remaining = iter(leaves)
    return map_structure(lambda _: next(remaining), structure)


def outline(structure: Any) -> Any:
    """A hashable form that is equal for equal structures. Lists and tuples count as the same."""
    if isinstance(structure, list | tuple):
        return tuple(outline(item) for item in structure)
    if isinstance(structure, Mapping):
        return frozenset((key, outline(item)) for key, item in structure.items())
    return None


def _sorted_keys(mapping: Mapping[Any, Any]) -> list[Any]:
    try:
        return sorted(mapping)
    except TypeError:
        return list(mapping)
