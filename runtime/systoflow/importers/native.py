"""Saved models and graph files, as models: only what the outputs need, with no variables."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from systoflow.client.storage.freezing import freeze, variables_of
from systoflow.client.storage.graph_file import load_graph
from systoflow.client.storage.importing import copy_nodes
from systoflow.framework import (
    IDENTITY,
    Edge,
    Graph,
    GraphDef,
    Layer,
    Tensor,
    dtypes,
    errors,
    placeholder,
)
from systoflow.framework.basic_ops import PLACEHOLDER, PLACEHOLDER_WITH_DEFAULT
from systoflow.importers.model import Model, ModelError, Port, check_size
from systoflow.passes.extract import extract
from systoflow.passes.inference import for_inference, with_known_branches
from systoflow.passes.subgraphs import everywhere
from systoflow.train.checkpoint_file import file_of, read_checkpoint
from systoflow.train.saved_model import manifest
from systoflow.train.saved_model.signatures import signature_constants, tag_constants

Tensors = Mapping[str, Tensor]


def import_saved_model(path: Path) -> Model:
    """The default signature of the graph for serving; or the only one, whatever its name."""
    folder = path if path.is_dir() else path.parent
    with _as_model_errors():
        graphs = manifest.read_manifest(folder)
        tags = [",".join(sorted(graph.tags)) for graph in graphs]
        index = tags.index(_chosen(tags, tag_constants.SERVING, "graph"))
        signatures = graphs[index].signature_def
        default = signature_constants.DEFAULT_SERVING_SIGNATURE_DEF_KEY
        signature = signatures[_chosen(list(signatures), default, "signature")]
        graph = load_graph(manifest.graph_file(folder, index))
        inputs, outputs = (
            {key: graph.get_tensor_by_name(info.name) for key, info in side.items()}
            for side in (signature.inputs, signature.outputs)
        )
        stored = read_checkpoint(folder / manifest.VARIABLES).tensors
        return frozen_model(inputs, outputs, stored, folder)


def saved_model_files(folder: Path) -> list[Path]:
    """The files that a saved model is made of."""
    graphs = folder.glob("graph-*.npz")
    return [folder / manifest.MANIFEST, Path(file_of(folder / manifest.VARIABLES)), *graphs]


def import_graph_file(path: Path) -> Model:
    """Read a graph file as a model.

    Its outputs are the collection "outputs", or else the results that nothing else uses.
    """
    with _as_model_errors():
        graph = load_graph(path)
        results = [x for x in graph.get_collection("outputs") if isinstance(x, Tensor)]
        if not (results := results or _unused_results(graph)):
            raise ModelError("the graph computes nothing from a placeholder")
        needed = extract([], results, []).nodes
        operations = graph.get_operations()
        feeds = [op.outputs[0] for op in operations if op.definition is PLACEHOLDER]
        inputs = {x.op.name: x for x in feeds if x.op.name in needed}
        outputs = {x.name if x.value_index else x.op.name: x for x in results}
        return frozen_model(inputs, outputs, {}, path)


def frozen_model(inputs: Tensors, outputs: Tensors, values: Mapping[str, Any], path: Path) -> Model:
    """The function from `inputs` to `outputs`, in a graph of its own that asks for no device.

    Variables become constants, with `values` by name. So do placeholders that have defaults.
    """
    function = extract(list(inputs.values()), list(outputs.values()), [])
    if missing := sorted(variables_of(function) - values.keys()):
        raise ModelError(
            f"it holds no value for the variable {missing[0]!r}. Write the model with "
            "tf.saved_model.simple_save, or freeze it with "
            "tf.graph_util.convert_variables_to_constants."
        )
    if unfed := [node.name for node in function.node if node.op == PLACEHOLDER.type]:
        raise ModelError(
            f"the outputs need the placeholder {unfed[0]!r}, which is not among the inputs. Add "
            "it to them, or make it with tf.placeholder_with_default."
        )
    # A branch for training may write to variables, so it has to go before they become constants.
    function = with_known_branches(everywhere(_standing_alone, function))
    function = _in_layers(freeze(function, values))
    for name, x in zip(function.arguments, inputs.values(), strict=True):
        check_size(f"the input {name!r}", x.spec.shape or (), x.dtype.numpy)
    graph, feeds, results = as_graph(function)
    layers = dict.fromkeys(node.layer for node in function.node if node.layer)
    return Model(
        graph,
        tuple(map(_port, inputs.items(), feeds)),
        tuple(map(_port, outputs.items(), results)),
        tuple(layers),
        path,
    )


def as_function(model: Model) -> GraphDef:
    """A model as a function from its inputs to its outputs, with nothing but inference in it."""
    feeds, results = ([port.tensor for port in side] for side in (model.inputs, model.outputs))
    return for_inference(extract(feeds, results, []))


def as_graph(
    function: GraphDef, graph: Graph | None = None
) -> tuple[Graph, list[Tensor], list[Tensor]]:
    """A function in a graph, by default its own, with its placeholders and its results."""
    graph = Graph(free_names=True) if graph is None else graph
    with graph.as_default():
        specs = {name: function.spec(Edge(name)) for name in function.arguments}
        given = {Edge(name): placeholder(x.dtype, x.shape, name) for name, x in specs.items()}
    operations = copy_nodes(function, graph, given)
    results = [
        given[e] if e in given else operations[e.node].outputs[e.port] for e in function.results
    ]
    return graph, list(given.values()), results


def _port(original: tuple[str, Tensor], copy: Tensor) -> Port:
    name, tensor = original
    return Port(name, copy, other_names=(tensor.name, tensor.op.name))


def _chosen(names: list[str], usual: str, kind: str) -> str:
    if usual not in names and len(names) != 1:
        raise ModelError(f"it needs one {kind}, or one named {usual!r}, but has {names}")
    return usual if usual in names else names[0]


def _unused_results(graph: Graph) -> list[Tensor]:
    """The numbers that follow from placeholders, and that no operation reads or waits for."""
    operations = [op for op in graph.get_operations() if op.body is None]
    fed = {op for op in operations if op.definition is PLACEHOLDER}
    used = set(fed)
    for op in operations:
        sources = [x.op for x in op.inputs]
        used.update(sources, op.control_inputs)
        if not fed.isdisjoint(sources):
            fed.add(op)
    results = [x for op in operations if op in fed and op not in used for x in op.outputs]
    return [x for x in results if x.dtype not in (dtypes.string, dtypes.variant)]


def _standing_alone(function: GraphDef) -> GraphDef:
    nodes = {}
    for node in function.node:
        if node.op == PLACEHOLDER_WITH_DEFAULT.type:
            node = node._replace(op=IDENTITY.type, attrs={})
        nodes[node.name] = node._replace(device="", colocation="")
    return function.with_nodes(nodes)


def _in_layers(function: GraphDef) -> GraphDef:
    """Each node that follows from an input is a layer, unless it is part of one already."""
    nodes, fed = {}, set(function.arguments)
    for node in function.node:
        if not fed.isdisjoint(edge.node for edge in node.inputs):
            fed.add(node.name)
            node = node._replace(layer=node.layer or Layer(node.name, node.op))
        nodes[node.name] = node
    return function.with_nodes(nodes)


@contextmanager
def _as_model_errors() -> Iterator[None]:
    try:
        yield
    except errors.OpError as error:
        raise ModelError(error.message) from error
    except KeyError as error:
        raise ModelError(error.args[0]) from error
    except (OSError, TypeError, ValueError) as error:
        raise ModelError(str(error)) from error
