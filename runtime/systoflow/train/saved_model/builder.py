"""Writing a saved model."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, TypedDict, Unpack

from systoflow.client.state.variables import Variable
from systoflow.client.storage.graph_file import write_graph
from systoflow.framework import (
    Graph,
    GraphElement,
    GraphKeys,
    TensorLike,
    Value,
    get_default_graph,
    nest,
    paths,
)
from systoflow.framework.atomic import write_atomically
from systoflow.framework.paths import PathLike
from systoflow.train.checkpoint_file import write_checkpoint
from systoflow.train.saved_model import manifest
from systoflow.train.saved_model.signatures import (
    SignatureDef,
    predict_signature_def,
    signature_constants,
    tag_constants,
)

if TYPE_CHECKING:
    from systoflow.client.session import Session

__all__ = ["SavedModelBuilder"]

Assets = Mapping[str, PathLike]

_LEFT_BY_A_KILLED_WRITE = re.compile(r"graph-\d+\.npz|variables\.safetensors|\..*-partial")


class _Options(TypedDict, total=False):
    main_op: GraphElement | None
    legacy_init_op: GraphElement | None
    clear_devices: bool
    strip_default_attrs: bool


class SavedModelBuilder:
    """Collects graphs that share their variables. Nothing is written until `save`.

    `export_dir` must be new or empty.
    """

    def __init__(self, export_dir: PathLike) -> None:
        self._folder = os.fsdecode(export_dir)
        self._values: Mapping[str, Value] | None = None
        self._graphs: list[tuple[Graph, manifest.MetaGraphDef]] = []
        self._check_folder()

    def add_meta_graph_and_variables(
        self,
        sess: Session,
        tags: Iterable[str],
        signature_def_map: Mapping[str, SignatureDef] | None = None,
        **options: Unpack[_Options],
    ) -> None:
        """Add the session's graph, and the values that its variables have now. This comes first.

        It takes the options of `add_meta_graph`.
        """
        if self._values is not None:
            raise AssertionError("the variables were added already: use add_meta_graph")
        values = sess.run(_variables(sess.graph))
        self._add(sess.graph, values, tags, signature_def_map, **options)
        self._values = values

    def add_meta_graph(
        self,
        tags: Iterable[str],
        signature_def_map: Mapping[str, SignatureDef] | None = None,
        **options: Unpack[_Options],
    ) -> None:
        """Add the default graph, which gets its variables' values from the first graph's.

        `main_op`, or `legacy_init_op`, runs when it has been loaded. With `clear_devices`, it is
        loaded without its requests for devices.
        """
        if self._values is None:
            raise AssertionError("call add_meta_graph_and_variables first")
        self._add(get_default_graph(), self._values, tags, signature_def_map, **options)

    def _add(
        self,
        graph: Graph,
        values: Mapping[str, Value],
        tags: Iterable[str],
        signatures: Mapping[str, SignatureDef] | None,
        main_op: GraphElement | None = None,
        legacy_init_op: GraphElement | None = None,
        clear_devices: bool = False,
        strip_default_attrs: bool = False,
    ) -> None:
        """Check a graph against the variables' `values` and its signatures, and list it."""
        if missing := sorted(_variables(graph).keys() - values.keys()):
            raise ValueError(f"the first graph has no variable {missing[0]!r} to share")
        for key, signature in (signatures or {}).items():
            _check_signature(graph, key, signature)
        start = legacy_init_op if main_op is None else main_op
        entry = manifest.MetaGraphDef(
            frozenset(nest.as_list(tags)),
            dict(signatures or {}),
            None if start is None else graph.as_graph_element(start).name,
            clear_devices,
        )
        if any(entry.tags == other.tags for _, other in self._graphs):
            raise ValueError(f"a graph with the tags {sorted(entry.tags)} was added already")
        self._graphs.append((graph, entry))

    def save(self, as_text: bool = False, *, assets_extra: Assets | None = None) -> bytes:
        """Write the model, and give its manifest's path. It appears whole, or not at all.

        `assets_extra` has files to copy into its folder "assets.extra", by their names there.
        """
        if self._values is None:
            raise AssertionError("call add_meta_graph_and_variables first")
        self._check_folder()
        assets = {name: paths.read_bytes(source) for name, source in (assets_extra or {}).items()}
        paths.make_dirs(self._folder)
        for index, (graph, _) in enumerate(self._graphs):
            names = {name: name for name in _variables(graph)}
            write_graph(manifest.graph_file(self._folder, index), graph, names)
        write_checkpoint(os.path.join(self._folder, manifest.VARIABLES), self._values, "")
        for name, contents in assets.items():
            paths.make_dirs(
                os.path.dirname(path := os.path.join(self._folder, "assets.extra", name))
            )
            write_atomically(path, contents)
        manifest.write_manifest(self._folder, [entry for _, entry in self._graphs])
        return os.fsencode(os.path.join(self._folder, manifest.MANIFEST))

    def _check_folder(self) -> None:
        names = paths.list_dir(self._folder) if paths.exists(self._folder) else []
        # The graphs are written first, so a checkpoint without one is somebody else's.
        is_foreign = "variables.safetensors" in names and "graph-0.npz" not in names
        if is_foreign or not all(map(_LEFT_BY_A_KILLED_WRITE.fullmatch, names)):
            # TensorFlow's own class of error.
            raise AssertionError(f"{self._folder} already exists and is not empty: give a new one")


def simple_save(
    session: Session,
    export_dir: PathLike,
    inputs: Mapping[str, TensorLike],
    outputs: Mapping[str, TensorLike],
    legacy_init_op: GraphElement | None = None,
) -> None:
    """Save the session's graph and variables for serving, with one signature: the default."""
    key = signature_constants.DEFAULT_SERVING_SIGNATURE_DEF_KEY
    signatures = {key: predict_signature_def(inputs, outputs)}
    builder = SavedModelBuilder(export_dir)
    builder.add_meta_graph_and_variables(
        session, [tag_constants.SERVING], signatures, main_op=legacy_init_op, clear_devices=True
    )
    builder.save()


def _variables(graph: Graph) -> dict[str, Variable]:
    return {x.op.name: x for x in graph.get_collection(GraphKeys.GLOBAL_VARIABLES)}


def _check_signature(graph: Graph, key: str, signature: SignatureDef) -> None:
    if not isinstance(signature, SignatureDef):
        raise TypeError(f"{key!r} must be a result of build_signature_def, got {signature!r:.80}")
    for info in (*signature.inputs.values(), *signature.outputs.values()):
        try:
            graph.get_tensor_by_name(info.name)
        except KeyError:
            raise ValueError(f"the signature {key!r} has {info.name!r} of another graph") from None
