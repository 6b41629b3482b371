import inspect
from concurrent.futures import ThreadPoolExecutor

import pytest

import systoflow as tf
from systoflow.extend import Spec, define_op, find_op
from tests.runtime.toys import fresh_graph  # noqa: F401


def test_names_are_unique_whatever_their_case():
    names = [tf.constant(0, name=name).op.name for name in ("a", "a_1", "a", "A")]
    assert names == ["a", "a_1", "a_2", "A_3"]


def test_name_scopes_nest_restart_and_name_an_op():
    with tf.name_scope("a") as a, tf.name_scope("b"):
        inner = tf.no_op()
        with tf.name_scope(None):
            top = tf.no_op()
        named = tf.no_op(name=a)
    assert [inner.name, top.name, named.name] == ["a/b/NoOp", "NoOp", "a"]


@pytest.mark.parametrize("name", ["a b", "a:0", "_a"])
def test_a_name_must_be_one_that_tensorflow_allows(name):
    with pytest.raises(ValueError, match="not a valid name"):
        tf.no_op(name)
    with tf.Graph(free_names=True).as_default():
        assert tf.no_op(name).name == name


def test_lookup_by_name():
    graph = tf.get_default_graph()
    logits = tf.constant(1.0, name="logits")
    assert graph.get_tensor_by_name("logits:0") is logits
    assert graph.get_operation_by_name("logits") is logits.op
    for name, error in [("logits", ValueError), ("logits:1", KeyError), ("x:0", KeyError)]:
        with pytest.raises(error):
            graph.get_tensor_by_name(name)
    with pytest.raises(ValueError, match="names a tensor"):
        graph.get_operation_by_name("logits:0")


def test_collections_are_copied_and_filtered_by_scope():
    with tf.name_scope("a"):
        inside = tf.constant(0)
    for item in (inside, tf.constant(0), "unnamed"):
        tf.add_to_collection("things", item)
    tf.get_collection("things").clear()
    assert len(tf.get_collection("things")) == 3
    assert tf.get_collection("things", scope="a") == [inside]


def test_a_finalized_graph_runs_but_does_not_grow():
    one = tf.constant(1)
    one.graph.finalize()
    assert tf.Session().run(one) == 1
    for change in (lambda: one + 1, lambda: tf.add_to_collection("x", one)):
        with pytest.raises(RuntimeError, match="finalized"):
            change()


def test_an_op_joins_the_graph_of_its_inputs():
    with tf.Graph().as_default() as other:
        x = tf.constant([1.0])
    y = tf.concat([x + 1, [5.0]], 0)
    assert tf.Session(graph=other).run(y).tolist() == [2, 5]
    with pytest.raises(ValueError, match="another graph"):
        x + tf.constant([1.0])


def test_device_scopes_merge_and_functions_see_the_inner_choice():
    seen = []

    def choose(op):
        seen.append((op.type, op.device))
        return f"/task:3{op.device}"

    with tf.device("/job:worker/cpu:0"), tf.device(choose), tf.device("/cpu:1"):
        merged = tf.no_op()
        with tf.device(None):
            cleared = tf.no_op()
    assert (merged.device, cleared.device) == ("/job:worker/task:3/device:CPU:1", "")
    assert seen == [("NoOp", "/device:CPU:1")]


def test_each_thread_has_its_own_scopes_and_no_name_is_given_twice():
    graph = tf.get_default_graph()

    def build(_):
        with graph.as_default():
            return [tf.no_op() for _ in range(300)]

    with tf.name_scope("main"), tf.device("/cpu:1"), ThreadPoolExecutor(4) as pool:
        ops = [op for made in pool.map(build, range(4)) for op in made]
    assert len({op.name for op in ops}) == 1200
    assert not any(op.device or "main" in op.name for op in ops)


def test_a_building_error_names_the_node_its_inputs_and_the_users_line():
    with pytest.raises(ValueError) as raised:
        line = inspect.currentframe().f_lineno + 1
        tf.matmul(tf.zeros([2, 3]), tf.zeros([4, 5]), name="product")
    expected = f"node 'product' (MatMul), made at {__file__}:{line}, given float32(2, 3)"
    assert expected in str(raised.value)


def test_a_tensor_has_no_value_yet():
    with pytest.raises(TypeError, match=r"use tf\.cond"):
        bool(tf.constant(True))
    with pytest.raises(ValueError, match="no default session"):
        tf.constant(1).eval()


def test_set_shape_only_adds_knowledge():
    x = tf.placeholder(tf.float32, [None, 2])
    x.set_shape([3, None])
    assert x.shape == [3, 2]
    with pytest.raises(ValueError):
        x.set_shape([4, 2])


def test_a_rule_that_passes_its_input_on_does_not_pass_on_its_value():
    double = define_op("TestDouble", infer=lambda x: x, cpu=lambda x: 2 * x)
    assert tf.Session().run(double([1.0] * 100)).tolist() == [2] * 100
    with pytest.raises(ValueError, match="already defined"):
        define_op("TestDouble", infer=lambda: Spec(tf.bool, ()), cpu=bool)
    with pytest.raises(tf.errors.NotFoundError, match="NoSuchOp"):
        find_op("NoSuchOp")
