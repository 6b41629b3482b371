"""`saved_model.json`, which lists a saved model's graphs. A folder without it holds no model."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from systoflow.framework import TensorShape, as_dtype, errors, paths
from systoflow.framework.atomic import write_atomically
from systoflow.framework.paths import PathLike
from systoflow.train.checkpoint_file import refuse_newer_format
from systoflow.train.saved_model.signatures import SignatureDef, StoredShape, TensorInfo

FORMAT = "systoflow-saved-model"
FORMAT_VERSION = 1
MANIFEST = "saved_model.json"
VARIABLES = "variables"  # The prefix of the checkpoint.


@dataclass(frozen=True)
class MetaGraphDef:
    """What a saved model says of one of its graphs."""

    tags: frozenset[str]
    signature_def: Mapping[str, SignatureDef]
    main_op: str | None
    """The name of what to run once the variables are restored."""
    clear_devices: bool


def graph_file(folder: PathLike, index: int) -> str:
    """The path of the saved model's graph with this number."""
    return os.path.join(folder, f"graph-{index}.npz")


def contains_saved_model(export_dir: PathLike | bytes) -> bool:
    """Whether a folder holds a saved model that was written to its end."""
    return paths.is_file(os.path.join(os.fsdecode(export_dir), MANIFEST))


def write_manifest(folder: PathLike, graphs: Iterable[MetaGraphDef]) -> None:
    """Write the list of graphs, which makes the folder a saved model."""

    def tensors(infos: Mapping[str, TensorInfo]) -> dict[str, object]:
        return {
            key: {"name": x.name, "dtype": x.dtype.name, "shape": _sizes(x.tensor_shape)}
            for key, x in infos.items()
        }

    def entry(graph: MetaGraphDef) -> dict[str, object]:
        signatures = {
            key: {
                "inputs": tensors(s.inputs),
                "outputs": tensors(s.outputs),
                "method": s.method_name,
            }
            for key, s in graph.signature_def.items()
        }
        settings = {"main_op": graph.main_op, "clear_devices": graph.clear_devices}
        return {"tags": sorted(graph.tags), "signatures": signatures, **settings}

    document = {"format": FORMAT, "format_version": FORMAT_VERSION, "graphs": [*map(entry, graphs)]}
    write_atomically(
        os.path.join(folder, MANIFEST), json.dumps(document, indent=2).encode() + b"\n"
    )


def _sizes(shape: TensorShape) -> list[int | None] | None:
    return None if shape.ndims is None else shape.as_list()


def read_manifest(folder: PathLike) -> list[MetaGraphDef]:
    """The graphs, in the order of their files."""
    path = os.path.join(folder, MANIFEST)
    if not paths.is_file(path):
        raise OSError(f"{os.fspath(folder)} holds no saved model: {_why_none(folder)}")
    try:
        document = json.loads(paths.read_bytes(path))
        if document["format"] != FORMAT:
            raise ValueError(f"its format is {document['format']!r}")
        refuse_newer_format(path, document["format_version"], FORMAT_VERSION)
        return list(map(_meta_graph, document["graphs"]))
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise errors.DataLossError(f"{path} is damaged: {error!r:.200}") from error


def _why_none(folder: PathLike) -> str:
    if paths.exists(os.path.join(folder, "saved_model.pb")):
        return "saved_model.pb is TensorFlow's own format. Convert it to ONNX or TFLite"
    if inner := paths.glob(os.path.join(folder, "*", MANIFEST)):
        return f"but {os.path.dirname(inner[-1])} does"
    return f"it has no {MANIFEST}"


def _meta_graph(entry: Any) -> MetaGraphDef:
    def tensors(listed: Any) -> dict[str, TensorInfo]:
        return {
            key: TensorInfo(str(x["name"]), as_dtype(x["dtype"]), StoredShape(x["shape"]))
            for key, x in listed.items()
        }

    signatures = {
        key: SignatureDef(tensors(each["inputs"]), tensors(each["outputs"]), each["method"])
        for key, each in entry["signatures"].items()
    }
    tags = frozenset(map(str, entry["tags"]))
    return MetaGraphDef(tags, signatures, entry["main_op"], entry["clear_devices"])
