"""No TensorFlow for this Python has tf.contrib, so these answers are worked out in NumPy."""

import numpy as np
import pytest

import systoflow as tf
from systoflow.contrib import eager, layers, slim
from tests.runtime.toys import fresh_graph  # noqa: F401

ROWS = np.random.default_rng(0).normal(size=(5, 3)).astype(np.float32)


def started():
    session = tf.Session()
    session.run(tf.global_variables_initializer())
    return session


def names():
    return [variable.op.name for variable in tf.global_variables()]


def test_a_fully_connected_layer_has_a_relu_and_the_old_names():
    y = layers.fully_connected(ROWS, 4, weights_regularizer=layers.l2_regularizer(0.5))
    layers.fully_connected(y, 2, None, weights_regularizer=layers.l1_regularizer(0.0))
    again = layers.fully_connected(ROWS, 4, scope="fully_connected", reuse=True)
    assert names() == [f"fully_connected{n}/{x}" for n in ("", "_1") for x in ("weights", "biases")]
    fetches = y, again, tf.global_variables()[0], tf.losses.get_regularization_losses()
    y, again, weights, [penalty] = started().run(fetches)
    np.testing.assert_allclose([y, again], [np.maximum(ROWS @ weights, 0)] * 2, rtol=1e-5)
    assert penalty == pytest.approx((weights**2).sum() / 4)


def test_an_argument_scope_puts_a_normaliser_in_the_place_of_the_bias():
    training = tf.placeholder(tf.bool)
    settings = {"is_training": training, "decay": 0.75, "updates_collections": None}
    with slim.arg_scope([slim.fully_connected], activation_fn=None) as outer:
        options = {"normalizer_fn": slim.batch_norm, "normalizer_params": settings}
        with slim.arg_scope([slim.fully_connected], **options):
            y = slim.fully_connected(ROWS, 2, scope="h")
    assert outer == {slim.fully_connected: {"activation_fn": None}}
    assert names() == ["h/weights"] + [
        f"h/BatchNorm/{name}" for name in ("beta", "moving_mean", "moving_variance")
    ]
    assert tf.get_collection(tf.GraphKeys.UPDATE_OPS) == []
    session = started()
    sums = ROWS @ session.run("h/weights:0")
    want = (sums - sums.mean(0)) / np.sqrt(sums.var(0) + 0.001)
    np.testing.assert_allclose(session.run(y, {training: True}), want, atol=1e-5)
    session.run(y, {training: False})
    np.testing.assert_allclose(session.run("h/BatchNorm/moving_mean:0"), sums.mean(0) / 4, 1e-5)
    assert slim.fully_connected(ROWS, 2).op.type == "Relu"


def test_images_keep_their_size_until_they_are_pooled():
    ones = tf.ones_initializer()
    y = layers.conv2d(np.ones((1, 4, 4, 1), np.float32), 1, 3, weights_initializer=ones)
    results = layers.flatten(layers.max_pool2d(y, 2)), layers.conv2d_transpose(y, 2, 3, 2)
    pooled, grown = started().run(results)
    assert (pooled.tolist(), grown.shape) == ([[9] * 4], (1, 8, 8, 2))
    assert names()[::2] == ["Conv/weights", "Conv2d_transpose/weights"]


def test_dropout_takes_the_share_to_keep():
    dropped = started().run(layers.dropout(tf.ones([1000]), 0.8, seed=1))
    assert set(dropped) == {0, 1.25}
    assert (dropped > 0).mean() == pytest.approx(0.8, abs=0.05)


@pytest.mark.parametrize(
    ("initializer", "variance"),
    [
        (layers.xavier_initializer(seed=1), 2 / 400),
        (layers.xavier_initializer(uniform=False, seed=1), 2 / 400),
        (layers.variance_scaling_initializer(seed=1), 2 / 100),
    ],
)
def test_initialisers_have_their_variance(initializer, variance):
    assert tf.Session().run(initializer([100, 300])).var() == pytest.approx(variance, rel=0.03)


def test_a_sequences_loss_is_a_weighted_mean():
    logits, targets = np.stack([ROWS, -ROWS]), np.arange(10).reshape(2, 5) % 3
    weights = np.float32([[1, 1, 1, 0, 0], [2, 1, 1, 1, 1]])
    picked = np.take_along_axis(logits, targets[..., None], 2)[..., 0]
    losses = (np.log(np.exp(logits).sum(2)) - picked) * weights
    for flags, axis in {(True, True): None, (True, False): 1, (False, True): 0}.items():
        got = tf.Session().run(tf.contrib.seq2seq.sequence_loss(logits, targets, weights, *flags))
        np.testing.assert_allclose(got, losses.sum(axis) / weights.sum(axis), rtol=1e-5)


def test_a_network_learns_from_implicit_gradients():
    class Line(eager.Network):
        def __init__(self):
            super().__init__()
            self.line = self.track_layer(tf.layers.Dense(1))

        def call(self, x):
            return self.line(x)

    with tf.eager_mode():
        line, optimizer = Line(), tf.train.GradientDescentOptimizer(0.2)
        slopes = eager.implicit_gradients(lambda x: tf.reduce_mean((line(x) - 3 * x - 1) ** 2))
        batches = eager.Iterator([np.float32([[-1], [1]])] * 30)
        for _ in range(30):
            optimizer.apply_gradients(slopes(batches.next()))
        assert [x.numpy().item() for x in line.variables] == pytest.approx([3, 1], abs=1e-4)
        assert list(map(float, eager.gradients_function(tf.multiply)(2.0, 5.0))) == [5, 2]


def test_layers_in_a_row_have_numbered_scopes_and_take_an_argument_scope():
    with slim.arg_scope([slim.fully_connected], weights_initializer=tf.ones_initializer()):
        y = slim.repeat(np.float32([[1, 2]]), 2, slim.fully_connected, 3, scope="fc")
        y = slim.stack(y, slim.fully_connected, [2, (1, tf.negative)])
    assert names()[::2] == [
        *(f"fc/fc_{n}/weights" for n in (1, 2)),
        *(f"Stack/fully_connected_{n}/weights" for n in (1, 2)),
    ]
    assert started().run(y).tolist() == [[-3 * 3 * 3 * 2]]


def test_layer_norm_spans_all_but_the_batch_and_learns_the_last_axis():
    x = np.stack([ROWS, 3 * ROWS + 1])
    y = layers.layer_norm(x)
    assert names() == ["LayerNorm/beta", "LayerNorm/gamma"]
    session, (beta, gamma) = started(), tf.global_variables()
    session.run([beta.assign([1, 2, 3]), gamma.assign([4, 5, 6])])
    want = (ROWS - ROWS.mean()) / ROWS.std() * [4, 5, 6] + [1, 2, 3]
    np.testing.assert_allclose(session.run(y), [want, want], atol=1e-5)


def test_a_projection_changes_a_cells_output_and_not_its_state():
    cell = tf.contrib.rnn.OutputProjectionWrapper(tf.contrib.rnn.BasicRNNCell(4), 2)
    outputs, state = tf.nn.dynamic_rnn(cell, ROWS[None], dtype=tf.float32)
    assert names()[2:] == [f"rnn/output_projection_wrapper/{x}" for x in ("kernel", "bias")]
    outputs, state, kernel = started().run([outputs, state, tf.global_variables()[2]])
    np.testing.assert_allclose(outputs[:, -1], state @ kernel, rtol=1e-5)


def test_each_bidirectional_layer_reads_both_directions_of_the_last():
    class Total(tf.contrib.rnn.RNNCell):
        state_size = output_size = 1

        def call(self, inputs, state):
            return (state + tf.reduce_sum(inputs, 1, keepdims=True),) * 2

    results = tf.contrib.rnn.stack_bidirectional_dynamic_rnn(
        [Total(), Total()],
        [Total(), Total()],
        np.float32([[[1], [2], [50]]]),
        initial_states_bw=[tf.zeros([1, 1]), tf.ones([1, 1])],
        dtype=tf.float32,
        sequence_length=[2],
    )
    outputs, ahead, back = started().run(results)  # The first layer gives (1, 3) and (3, 2).
    assert outputs.tolist() == [[[4, 10], [9, 6], [0, 0]]]
    assert np.ravel([ahead, back]).tolist() == [3, 9, 3, 10]


def test_the_loss_of_a_list_of_steps_is_each_sequences_weighted_mean():
    logits, targets = np.stack([ROWS, -ROWS]), np.arange(10).reshape(2, 5) % 3
    weights = np.float32([[1, 1, 1, 0, 0], [2, 1, 1, 1, 0]])
    picked = np.take_along_axis(logits, targets[..., None], 2)[..., 0]
    totals = ((np.log(np.exp(logits).sum(2)) - picked) * weights).sum(0)
    steps = list(logits), list(targets), list(weights)
    losses = [tf.contrib.legacy_seq2seq.sequence_loss_by_example(*steps, x) for x in (False, True)]
    np.testing.assert_allclose(started().run(losses), [totals, totals / [3, 2, 2, 1, 1]], rtol=1e-5)


def test_optimize_loss_clips_decays_updates_and_counts():
    w, updates, step = tf.Variable(3.0), tf.Variable(0), tf.train.create_global_step()
    tf.add_to_collection(tf.GraphKeys.UPDATE_OPS, updates.assign_add(1))
    train = layers.optimize_loss(
        w * w, None, 0.5, "SGD", clip_gradients=2.0, learning_rate_decay_fn=lambda x, _: x / 2
    )
    session = started()
    assert [session.run(train) for _ in range(2)] == [9, 6.25]
    assert session.run([w, updates, step]) == [2, 2, 2]


def test_settings_keep_their_types():
    settings = tf.contrib.training.HParams(rate=0.1, widths=[1], on=True, name="a")
    parsed = settings.parse("rate=2, widths=[3, 4],on=False,name=b c").values()
    assert repr(parsed) == "{'rate': 2.0, 'widths': [3, 4], 'on': False, 'name': 'b c'}"
    for text, cause in {
        "rat=1": "no setting",
        "widths=[0.5]": "cannot be",
        "on": "name=value",
    }.items():
        with pytest.raises(ValueError, match=cause):
            settings.parse(text)


def test_streaming_metrics_take_the_predictions_first():
    _, precision = tf.contrib.metrics.streaming_precision([1, 1, 0], [1, 0, 0])
    (session := started()).run(tf.local_variables_initializer())
    assert session.run(precision) == 0.5


def test_a_vocabulary_is_refused_if_a_word_is_repeated():
    with pytest.raises(ValueError, match="b'a' is repeated"):
        tf.contrib.lookup.index_table_from_tensor(["a", "b", "a"])


@pytest.mark.parametrize("outputs", [None, 3])
def test_a_separable_convolution_mixes_the_channels_only_if_it_has_outputs(outputs):
    x = np.random.default_rng(0).random((1, 3, 3, 2), np.float32)
    y = slim.separable_conv2d(x, outputs, 3, 2, padding="VALID", activation_fn=None, scope="s")
    parts = ["depthwise_weights", *["pointwise_weights"] * bool(outputs), "biases"]
    assert names() == [f"s/{part}" for part in parts]
    y, (filters, *mixing, _) = started().run([y, tf.global_variables()])
    want = np.einsum("hwc,hwcm->cm", x[0], filters).ravel()
    np.testing.assert_allclose(y.ravel(), want @ mixing[0][0, 0] if mixing else want, atol=1e-6)


def test_an_embedding_is_shared_and_variables_are_chosen_by_scope():
    first = layers.embed_sequence([[2, 0]], 3, 4, scope="words")
    again = layers.embed_sequence([2], scope="words", reuse=True)
    layers.fully_connected(ROWS, 1, scope="head")
    [table] = slim.get_variables_to_restore(exclude=["head"])
    assert table.name == "words/embeddings:0"
    assert len(slim.get_variables_to_restore(["head"], ["head/b"])) == 1
    first, again, table = started().run([first, again, table])
    np.testing.assert_equal([first[0], again], [table[[2, 0]], table[[2]]])
