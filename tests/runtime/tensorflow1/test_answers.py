"""Expressions and programs give the answers that record.py got from TensorFlow."""

import json

import pytest

import systoflow as tf
from tests.runtime.tensorflow1 import programs
from tests.runtime.tensorflow1.expressions import evaluate, read_expressions
from tests.runtime.tensorflow1.record import ANSWERS, plain

EXPRESSIONS = read_expressions()
BAD_SHAPE = {"ValueError", "InvalidArgumentError"}


@pytest.fixture(scope="module")
def answers():
    return json.loads(ANSWERS.read_text())


def differences(want, got, path=""):
    if isinstance(want, dict) and isinstance(got, dict) and want.keys() == got.keys():
        return [line for key in want for line in differences(want[key], got[key], f"{path}.{key}")]
    if isinstance(want, list) and isinstance(got, list) and len(want) == len(got):
        pairs = enumerate(zip(want, got, strict=True))
        return [line for index, pair in pairs for line in differences(*pair, f"{path}[{index}]")]
    close = pytest.approx(want, rel=1e-4, abs=2e-6) if isinstance(want, float) else want
    return [] if type(want) is type(got) and got == close else [f"{path}: {want!r} != {got!r}"]


def knows_as_much(ours, theirs):
    return theirs is None or (ours is not None and tf.TensorShape(ours).merge_with(theirs) == ours)


@pytest.mark.parametrize("expression", EXPRESSIONS, ids=lambda expression: expression.text)
def test_expression(expression, answers):
    want, got = dict(answers[expression.text]), plain(evaluate(tf, expression))
    if expression.mark == "early":
        assert want == {"error": "InvalidArgumentError"}
        want = {"error": "ValueError"}
    shapes = got.pop("shapes", []), want.pop("shapes", [])
    assert differences(want, got) == []
    assert all(map(knows_as_much, *shapes)), shapes
    if expression.mark == "static":
        return
    got = plain(evaluate(tf, expression, known_shapes=False))
    got.pop("shapes", None)
    if want.get("error") in BAD_SHAPE:
        assert got.get("error") in BAD_SHAPE, "accepted when shapes are known only at run time"
    else:
        assert differences(want, got) == []


@pytest.mark.parametrize("name", programs.PROGRAMS)
def test_program(name, answers):
    assert differences(answers[name], plain(programs.run(tf, name))) == []


@pytest.mark.parametrize("name", ["lstm_losses", "cnn_losses"])
def test_the_recorded_networks_learn_for_twenty_steps(name, answers):
    losses = answers[name]
    assert len(losses) == 20
    assert sum(losses[-3:]) < 0.7 * sum(losses[:3])


def test_ops_join_their_inputs_graph_though_it_is_not_the_default():
    # These make tensors from no tensor, which go to the default graph in TensorFlow too.
    makers = "tf.constant(", "tf.zeros(", "tf.range(2)", "tf.tile(["
    strays = []
    for expression in (e for e in EXPRESSIONS if not any(maker in e.text for maker in makers)):
        with tf.Graph().as_default():
            tensors = {k: tf.placeholder(v.dtype, v.shape) for k, v in expression.inputs().items()}
        with tf.Graph().as_default():
            try:
                expression.build(tf, tensors)
            except Exception as error:
                strays += [expression.text] * ("another graph" in str(error))
    assert strays == []
