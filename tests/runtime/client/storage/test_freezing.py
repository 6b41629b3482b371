import pytest

import systoflow as tf
from tests.runtime.toys import fresh_graph  # noqa: F401


def frozen(outputs, **lists):
    with tf.Session() as session:
        session.run(tf.global_variables_initializer())
        session.run([variable.assign_add(1) for variable in tf.trainable_variables()])
        return tf.graph_util.convert_variables_to_constants(
            session, session.graph_def, outputs, **lists
        )


def run(graph_def, fetch, feeds=None):
    with tf.Graph().as_default(), tf.Session() as session:
        tf.import_graph_def(graph_def, name="")
        return session.run(fetch, feeds)


def test_reads_of_every_kind_become_one_constant():
    n, w = tf.placeholder(tf.int32, [], "n"), tf.Variable(2.0, name="w")

    def body(i, y):
        return i + 1, tf.cond(i > 0, lambda: y * w, lambda: y)

    power = tf.while_loop(lambda i, _: i < n, body, [0, 1.0])[1]
    tf.add(power, w.read_value() + w, "y")
    tf.train.AdamOptimizer().minimize(power)
    graph_def = frozen(["y"])
    assert graph_def.nodes["w"].op == "Const"
    assert not [node.name for node in graph_def.walk() if "variable" in node.attrs]
    assert run(graph_def, "y:0", {"n:0": 3}) == 3 * 3 + 6


@pytest.mark.parametrize(
    "lists", [{"variable_names_whitelist": ["a"]}, {"variable_names_blacklist": ["b"]}]
)
def test_the_lists_choose_the_variables(lists):
    tf.add(tf.Variable(1, name="a"), tf.Variable(2, name="b"), "y")
    graph_def = frozen(["y"], **lists)
    assert [graph_def.nodes[name].op for name in "ab"] == ["Const", "VariableV2"]
    assert run(graph_def, "y:0", {"b:0": 10}) == 12


def test_a_variable_that_the_outputs_write_is_refused():
    tf.Variable(1, name="count").assign_add(1, name="y")
    with pytest.raises(ValueError, match=r"'count' cannot become a constant.*'y' \(AssignAdd\)"):
        frozen(["y"])


def test_a_subgraph_keeps_what_its_nodes_wait_for():
    x = tf.constant(1, name="x")
    with tf.control_dependencies([tf.no_op("first")]):
        tf.negative(tf.identity(x, "y"), "z")
    graph_def = tf.get_default_graph().as_graph_def()
    assert list(tf.graph_util.extract_sub_graph(graph_def, ["y"]).nodes) == ["x", "first", "y"]
    with pytest.raises(AssertionError, match="y:0 is not in graph; a node's name has no ':0'"):
        tf.graph_util.extract_sub_graph(graph_def, ["y:0"])


def test_clearing_devices_passes_where_there_are_none_and_says_how_where_there_are():
    with tf.Graph().as_default() as graph:
        tf.constant(1.0)
        with tf.device("/cpu:0"):
            tf.constant(2.0, name="placed")
    free, placed = graph.as_graph_def().node
    free.device = ""
    with pytest.raises(AttributeError, match=r"'device' of 'placed'.*clear_devices=True"):
        placed.device = ""
