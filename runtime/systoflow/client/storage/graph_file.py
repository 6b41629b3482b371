"""A graph on disk: a NumPy .npz archive of one JSON document and the arrays that it refers to.

The archive's checksums show damage, and nothing in it is unpickled or run.
"""

from __future__ import annotations

import io
import json
import os
import warnings
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import IO, Any

import numpy as np

from systoflow.client.state.queue_runner import QueueRunner
from systoflow.client.state.variables import Variable
from systoflow.client.storage.importing import copy_nodes
from systoflow.framework import Array, Graph, GraphDef, Operation, Tensor, errors, get_default_graph
from systoflow.framework.atomic import write_atomically
from systoflow.framework.ir import GraphFormat
from systoflow.framework.paths import open_file
from systoflow.framework.plain import GRAPH_KINDS, Codec
from systoflow.passes.subgraphs import everywhere

FORMAT = "systoflow-graph"
FORMAT_VERSION = 2

Saved = Mapping[str, str]
"""For each name in the checkpoint that a graph is written beside, the name of its variable."""

# A file that is passed on should not tell the paths of its author's machine.
[_NODE] = [kind for kind in GRAPH_KINDS if kind.tag == "node"]
_WITHOUT_ORIGIN = _NODE._replace(split=lambda node: _NODE.split(node._replace(origin=None)))
_CODEC = Codec([*GRAPH_KINDS, _WITHOUT_ORIGIN])


def save_graph(path: str | os.PathLike[str], graph: Graph | None = None) -> None:
    """Write a graph, by default the default one, atomically. Variables' values are not part of it.

    Collections keep their tensors, operations, variables, queue runners, numbers and strings.
    """
    graph = graph or get_default_graph()
    for key in graph.get_all_collection_keys():
        if lost := list(map(_stored, graph.get_collection(key))).count(None):
            message = f"{lost} items of the collection {key!r} cannot be saved in a graph"
            warnings.warn(message, stacklevel=2)
    write_graph(path, graph)


def write_graph(path: str | os.PathLike[str], graph: Graph, saved: Saved | None = None) -> None:
    """`save_graph`, with no warning of what the collections lose."""
    if graph.is_eager:
        raise RuntimeError("eager mode keeps no graph to save")
    collections = tuple((key, _stored_items(graph, key)) for key in graph.get_all_collection_keys())
    write_atomically(path, _archive(graph.as_graph_def(), collections, graph.seed, saved))


def _archive(
    graph_def: GraphDef,
    collections: object = (),
    seed: int | None = None,
    saved: Saved | None = None,
) -> bytes:
    content, arrays = _CODEC.to_plain((graph_def, collections, seed))
    document = {"format": FORMAT, "format_version": FORMAT_VERSION, "content": content}
    if saved is not None:
        document["saved"] = dict(saved)
    archive = io.BytesIO()
    np.savez(archive, *arrays, graph=np.frombuffer(json.dumps(document).encode(), np.uint8))
    return archive.getvalue()


def load_graph(path: str | os.PathLike[str], graph: Graph | None = None) -> Graph:
    """Read what `save_graph` wrote, into `graph` or else into a new one."""
    read_graph(path, graph := graph or Graph())
    return graph


def read_graph(
    path: str | os.PathLike[str], graph: Graph, clear_devices: bool = False
) -> Saved | None:
    """Add a file's nodes and collections to `graph`."""
    path = os.fspath(path)
    with _reading(path), open_file(path) as file:
        document, arrays = _read(file, path)
        graph_def, collections, seed = _CODEC.from_plain(document["content"], arrays)
        saved = dict(document["saved"]) if "saved" in document else None
        if clear_devices:
            graph_def = _with_all_nodes(graph_def, device="")
        operations = copy_nodes(graph_def, graph, {}, _migrations(document))
        variables: dict[Operation, Variable] = {}
        for key, items in collections:
            for item in items:
                value = _restored(item, operations)
                if isinstance(value, Variable):  # One object, however many collections hold it.
                    value = variables.setdefault(value.op, value)
                graph.add_to_collection(key, value)
    graph.seed = seed if graph.seed is None else graph.seed
    return saved


def _parsed(serialized: bytes) -> GraphDef:
    file, name = io.BytesIO(serialized), "the serialised graph"
    with _reading(name):
        document, arrays = _read(file, name)
        graph_def: GraphDef = _CODEC.from_plain(document["content"], arrays)[0]
        if migrations := _migrations(document):
            copy_nodes(graph_def, graph := Graph(), {}, migrations)
            return graph.as_graph_def()
        return graph_def


GraphDef.file_format = GraphFormat(_archive, _parsed)


@contextmanager
def _reading(path: str) -> Iterator[None]:
    """Report whatever goes wrong with a file's contents as damage."""
    try:
        yield
    except FileNotFoundError:
        raise errors.NotFoundError(f"there is no graph file at {path}") from None
    except (
        zipfile.BadZipFile,
        zlib.error,
        AttributeError,
        EOFError,
        LookupError,
        RuntimeError,  # JSON nested too deeply, or an archive whose flags ask for a password.
        TypeError,
        ValueError,
    ) as error:
        raise errors.DataLossError(
            f"{path} is damaged, or is not a saved graph: {error}"
        ) from error


def _read(file: IO[bytes], path: str) -> tuple[Any, list[Array]]:
    if file.read(1) == b"\n":  # How a protocol buffer's first node begins.
        raise ValueError("it looks like TensorFlow's own GraphDef. Convert that to ONNX or TFLite")
    file.seek(0)
    with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
        document = json.loads(archive["graph"].tobytes())
        if document["format"] != FORMAT:
            raise ValueError(f"its format is {document['format']!r}")
        if document["format_version"] > FORMAT_VERSION:
            raise errors.FailedPreconditionError(
                f"{path} has format version {document['format_version']}, "
                f"and this systoflow reads up to {FORMAT_VERSION}: upgrade systoflow"
            )
        return document, [archive[f"arr_{i}"] for i in range(len(archive.files) - 1)]


def _with_all_nodes(graph: GraphDef, **fields: Any) -> GraphDef:
    def changed(part: GraphDef) -> GraphDef:
        return part.with_nodes({node.name: node._replace(**fields) for node in part.node})

    return everywhere(changed, graph)


def _stored_items(graph: Graph, key: str) -> tuple[object, ...]:
    return tuple(filter(None, map(_stored, graph.get_collection(key))))


def _stored(item: object) -> tuple[object, ...] | None:
    if isinstance(item, Variable):
        return "variable", *((name, _stored(part)) for name, part in item.parts().items())
    if isinstance(item, QueueRunner):
        parts = tuple((name, _stored(part)) for name, part in item.parts().items())
        return ("queue_runner", *parts) if all(part for _, part in parts) else None
    if isinstance(item, Tensor) and item.op.body is None:
        return "tensor", item.op.name, item.value_index
    if isinstance(item, Operation) and item.body is None:
        return "operation", item.name
    return ("value", item) if isinstance(item, bool | int | float | str | bytes) else None


def _restored(item: tuple[Any, ...], operations: Mapping[str, Operation]) -> Any:
    match item:
        case ("variable", *parts):
            return Variable.from_parts({key: _restored(part, operations) for key, part in parts})
        case ("queue_runner", *parts):
            return QueueRunner.from_parts({key: _restored(part, operations) for key, part in parts})
        case ("tensor", name, port):
            return operations[name].outputs[port]
        case ("operation", name):
            return operations[name]
        case ("value", value):
            return value
    raise ValueError(f"a collection holds {item!r:.80}")


def _migrations(document: Mapping[str, Any]) -> Mapping[str, Any]:
    # Not at the top: they bring the quantised ops, which a float program never needs.
    from systoflow.client.storage.migrations import migrations_for

    return migrations_for(document["format_version"])
