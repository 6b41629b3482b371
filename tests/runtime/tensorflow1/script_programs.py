"""Programs that use what ordinary scripts do: metrics, layer objects, slices and saved models."""

import tempfile
import uuid

import numpy as np

from tests.runtime.tensorflow1.expressions import normal, outcome
from tests.runtime.tensorflow1.training_programs import names, start_from_fixed_weights


def follow(tf, session, metrics, batches):
    got = [names(tf.local_variables()), len(tf.get_collection(tf.GraphKeys.METRIC_VARIABLES))]
    session.run(tf.local_variables_initializer())
    values, updates = zip(*metrics, strict=True)
    got += [session.run(values)] + [session.run(updates, feeds) for feeds in batches]
    return [*got, session.run(values), [x.dtype.base_dtype.name for x in values + updates]]


def program_metrics_of_numbers(tf, session):
    labels, guesses = tf.placeholder(tf.float32, [None, 1]), tf.placeholder(tf.float32, [None])
    weights = tf.abs(labels)
    metrics = [
        tf.metrics.mean_absolute_error(labels, guesses),
        tf.metrics.mean_squared_error(labels, guesses, weights),
        tf.metrics.root_mean_squared_error(labels, guesses, 2.0, name="rmse"),
        tf.metrics.mean(labels, weights[:, 0], updates_collections=["updates"]),
        tf.metrics.mean_tensor(tf.reshape(guesses[:2], [2]), [1, 3]),
    ]
    batches = [{labels: normal(n, n, 1), guesses: normal(9 + n, n)} for n in (3, 5)]
    unfit = outcome(tf, lambda: tf.metrics.accuracy(tf.zeros([3, 2]), tf.zeros([3])))
    return follow(tf, session, metrics, batches), len(tf.get_collection("updates")), unfit


def program_metrics_of_classes(tf, session):
    labels, scores = tf.placeholder(tf.int32, [None]), tf.placeholder(tf.float32, [None, 3])
    guesses, chances, weights = tf.argmax(scores, 1), tf.sigmoid(scores[:, 0]), scores[:, 1] ** 2
    counted = "precision recall true_positives true_negatives false_positives false_negatives"
    metrics = [getattr(tf.metrics, name)(labels, guesses, weights) for name in counted.split()]
    metrics += [tf.metrics.auc(labels > 0, chances, curve=curve) for curve in ("ROC", "PR")]
    metrics += [
        tf.metrics.auc(labels > 0, chances, weights, 5),
        tf.metrics.accuracy(labels[:, None], guesses, weights),
        tf.metrics.mean_iou(labels, guesses, 4),
        tf.metrics.mean_per_class_accuracy(labels, guesses, 4, weights),
    ]
    batches = [{labels: np.arange(n) % 3, scores: normal(n, n, 3)} for n in (7, 12)]
    return follow(tf, session, metrics, batches)


def program_confusion_matrix(tf, session):
    labels = tf.placeholder(tf.int32, [None])
    matrices = [
        tf.confusion_matrix(labels, [0, 2, 2, 1]),
        tf.math.confusion_matrix(labels, [0, 2, 2, 1], 4, tf.float32, weights=[1, 0.5, 2, 3.0]),
    ]
    return [
        outcome(tf, lambda given=given: session.run(matrices, {labels: given}))
        for given in ([0, 1, 1, 2], [0, 1, 1, 4], [0, 1, 1, -1])
    ] + [matrices[1].shape.as_list()]


def program_assignment_to_slices(tf, session):
    v, row = tf.Variable(np.zeros([3, 4], np.float32)), tf.placeholder(tf.int32, [])
    writes = [
        v[1].assign([1, 2, 3, 4]),
        v[:, ::-2].assign(normal(0, 3, 2)),
        v[row, 1].assign(7),
        tf.assign(v[..., None, 0], tf.ones([3, 1])),
        tf.scatter_nd_update(v, [[0, 0], [2, 3]], [8, 9]),
        tf.scatter_nd_add(v, [[1], [1]], normal(1, 2, 4)),
        tf.scatter_nd_sub(v, [[2, 2]], [1]),
    ]
    session.run(v.initializer)
    got = [session.run(write, {row: -1}) for write in writes]
    return got, outcome(tf, lambda: session.run(writes[2], {row: 3})), v[1, 2].eval(), v.eval()


def program_layer_objects(tf, session):
    class Scaled(tf.layers.Layer):
        def build(self, input_shape):
            self.gain = self.add_weight("kernel", [int(input_shape[0][-1])])
            self.built = True

        def call(self, inputs, shift=0.0):
            return inputs[0] * self.gain + inputs[1] + shift

    def size(x):
        return tf.reduce_sum(tf.abs(x))

    images = tf.placeholder(tf.float32, [None, 6, 6, 2])
    dense = tf.layers.Dense(3, tf.tanh, kernel_regularizer=size, activity_regularizer=size)
    norm = tf.layers.BatchNormalization(momentum=0.5)
    y = tf.layers.Conv2D(4, 3, padding="same", name="first")(images)
    y = tf.layers.MaxPooling2D(2, 2)(norm(y, training=True))
    y = tf.layers.Conv2DTranspose(2, [2, 3], [3, 2], use_bias=False).apply(y)
    y = tf.layers.Conv1D(3, 2, dilation_rate=2, trainable=False)(y[:, 0])
    y = tf.layers.Dropout(0.5)(tf.layers.Flatten()(tf.layers.average_pooling1d(y, 2, 2)))
    with tf.variable_scope("outer"):
        once = dense(y)
    y = tf.layers.Dense(3)(Scaled()([once, dense(2 * y)], shift=1.0))
    start_from_fixed_weights(tf, session)
    tf.global_variables("conv1d/kernel")[0].load(normal(9, 2, 2, 3), session)
    penalties = tf.losses.get_regularization_losses()
    results = session.run([y, penalties], {images: normal(0, 2, 6, 6, 2)})
    lists = tf.global_variables(), tf.trainable_variables(), norm.weights, dense.trainable_weights
    return results, list(map(names, lists)), len(norm.updates), dense.units, dense.kernel.name


def program_transposed_convolution_of_any_size(tf, session):
    images = tf.placeholder(tf.float32, [None, None, None, 2])
    y = tf.layers.conv2d_transpose(images, 3, 2, 3, activation=tf.nn.relu)
    start_from_fixed_weights(tf, session)
    return y.shape.as_list(), session.run(y, {images: normal(0, 1, 2, 1, 2)})


def program_unrolled_from_both_ends(tf, session):
    steps = tf.unstack(tf.constant(normal(0, 3, 2, 4)))
    results = [
        tf.nn.static_bidirectional_rnn(
            tf.nn.rnn_cell.BasicLSTMCell(2),
            tf.nn.rnn_cell.GRUCell(3),
            steps,
            dtype=tf.float32,
            **options,
        )
        for options in ({}, {"sequence_length": [3, 2], "scope": "ragged"})
    ]
    start_from_fixed_weights(tf, session)
    return session.run(results), names(tf.global_variables())


def program_short_names(tf, session):
    kinds = tf.initializers.he_normal, tf.initializers.he_uniform, tf.initializers.lecun_normal
    drawn = [kind(seed=1)([3, 2]) for kind in (*kinds, tf.initializers.lecun_uniform)]
    first = tf.arg_min([[3, 1, 2]], dimension=1, output_type=tf.int32)
    session.run(tf.tables_initializer())
    texts = tf.compat.as_bytes("é") == b"\xc3\xa9", tf.compat.as_str(b"\xc3\xa9")
    return session.run([drawn, first]), isinstance(first.op.node_def, tf.NodeDef), texts


def program_saved_model(tf, session):
    x, w = tf.placeholder(tf.float32, [None, 2], "x"), tf.Variable([[1.0], [2.0]], name="w")
    y, saved = tf.matmul(x, w, name="y"), tf.saved_model
    session.run(w.assign([[3], [4]]))
    signature = saved.signature_def_utils.build_signature_def(
        {"in": saved.utils.build_tensor_info(x)},
        {"out": saved.utils.build_tensor_info(y)},
        saved.signature_constants.PREDICT_METHOD_NAME,
    )
    with tempfile.TemporaryDirectory() as folder:
        builder = saved.builder.SavedModelBuilder(folder)
        builder.add_meta_graph_and_variables(session, [saved.SERVING], {"call": signature})
        builder.save()
        got = [outcome(tf, lambda: saved.simple_save(session, folder, {"x": x}, {"y": y}))]
        with tf.Session(graph=tf.Graph()) as other:
            got += [outcome(tf, lambda: saved.loader.load(other, ["train"], folder))]
            got += [outcome(tf, lambda: saved.loader.load(other, ["serve"], f"{folder}/none"))]
            loaded = saved.loader.load(other, [saved.tag_constants.SERVING], folder)
            call = loaded.signature_def["call"]
            got += [other.run(call.outputs["out"].name, {call.inputs["in"].name: [[1, 10]]})]
            return got, call.method_name, names(tf.global_variables())


def program_assertions(tf, session):
    x, results = tf.placeholder(tf.int32, [None]), {}
    for name in ("equal", "none_equal", "less", "less_equal", "greater", "greater_equal"):
        results[name] = getattr(tf, f"assert_{name}")(x, 0, message="said")
    results["positive"] = tf.debugging.assert_positive(x, [x], 2)
    results["non_negative"] = tf.debugging.assert_non_negative(x)
    feeds = [0, 0], [0, 1], [0, -1], [1, 2], [-1, -2], []
    return {
        name: [outcome(tf, lambda op=op, fed=fed: session.run(op, {x: fed})) for fed in feeds]
        for name, op in results.items()
    }


def program_templates(tf, session):
    def network(x, width):
        return tf.layers.dense(tf.layers.dense(x, width), 1) + tf.get_variable("shift", [], None)

    x = tf.constant(normal(0, 2, 3))
    with tf.variable_scope("made", initializer=tf.ones_initializer()):
        early = tf.make_template("net", network, create_scope_now_=True, width=2)
        late, other = (tf.make_template("net", network, width=n) for n in (3, 4))
    with tf.variable_scope("called", initializer=tf.ones_initializer()):
        results = [early(x), late(x), other(x)]
    results += [early(2 * x), late(2 * x)]
    start_from_fixed_weights(tf, session)
    return session.run(results), names(tf.global_variables()), names(late.trainable_variables)


def program_separable_and_atrous_convolutions(tf, session):
    images, taps = tf.constant(normal(0, 1, 5, 5, 2)), normal(1, 2, 2, 2, 2)
    results = [
        tf.nn.separable_conv2d(images, taps, normal(2, 1, 1, 4, 1), [1, 2, 2, 1], "SAME"),
        tf.nn.atrous_conv2d(images, taps, 2, "VALID"),
        tf.layers.separable_conv2d(images, 3, 3, 2, depth_multiplier=2, activation="relu"),
        tf.layers.SeparableConv2D(1, 2, dilation_rate=2, use_bias=False)(images),
    ]
    start_from_fixed_weights(tf, session)
    return session.run([results, tf.gradients(results, images)]), names(tf.global_variables())


def program_lstm_with_peepholes_and_a_projection(tf, session):
    cells = tf.nn.rnn_cell
    first = cells.LSTMCell(4, True, 0.3, tf.constant_initializer(0.5), 2, 0.05, forget_bias=0.5)
    stack = cells.MultiRNNCell([first, cells.ResidualWrapper(cells.LSTMCell(2))])
    xs = tf.constant(normal(0, 2, 3, 3))
    outputs, state = tf.nn.dynamic_rnn(stack, xs, [3, 2], dtype=tf.float32)
    start_from_fixed_weights(tf, session)
    slopes = tf.gradients(outputs, first.trainable_variables[2:])
    return session.run([outputs, state, slopes]), names(tf.global_variables())


def program_adadelta_and_ftrl(tf, session):
    results = []
    for optimizer in (
        tf.train.AdadeltaOptimizer(1.0, 0.9, 0.01),
        tf.train.FtrlOptimizer(0.5),
        tf.train.FtrlOptimizer(0.5, -0.75, 0.2, 2.0, 0.25),
    ):
        dense, sparse = tf.Variable(normal(1, 3)), tf.Variable(normal(2, 4, 2))
        loss = tf.reduce_sum((dense - 1) ** 2) + tf.reduce_sum(tf.gather(sparse, [0, 2, 0]) ** 2)
        train = optimizer.minimize(loss)
        session.run(tf.global_variables_initializer())
        for _ in range(3):
            session.run(train)
        state = optimizer.variables()
        results += [optimizer.get_slot_names(), names(state), session.run([dense, sparse, state])]
    return results


def program_more_schedules_losses_and_metrics(tf, session):
    step = tf.constant(7)
    rates = [
        decay(0.5, step, 3, 0.25, staircase)
        for decay in (tf.train.natural_exp_decay, tf.train.inverse_time_decay)
        for staircase in (False, True)
    ]
    labels, scores = np.float32([[1, 0, 1], [0, 0, 1]]), tf.constant(normal(0, 2, 3))
    tf.losses.hinge_loss(labels, scores)
    tf.losses.cosine_distance(labels, tf.linalg.l2_normalize(scores, 1), 1, [[1], [3]])
    tf.losses.add_loss(tf.constant(10.0))
    metrics = [
        metric(labels, tf.sigmoid(scores), [0.1, 0.7, 1.0], [[1], [2]])
        for metric in (tf.metrics.precision_at_thresholds, tf.metrics.recall_at_thresholds)
    ]
    losses = tf.losses.get_losses(), tf.losses.get_total_loss()
    return session.run([rates, losses]), follow(tf, session, metrics, [{}])


def program_bands_and_measures_of_pictures(tf, session):
    x, pixels = tf.constant(normal(0, 2, 3, 4)), np.arange(24, dtype=np.uint8).reshape(2, 3, 2, 2)
    results = [tf.linalg.band_part(x, *band) for band in ((-1, 0), (0, -1), (1, 2), (0, 0))]
    results += [tf.linalg.diag(x[0]), tf.image.total_variation(x), tf.image.psnr(x, x * x, 4.0)]
    batches = tf.image.total_variation(x[..., None]), tf.image.psnr(pixels, pixels * 3, 255)
    return session.run([results, batches, tf.gradients(results, x)])


def program_families_of_summaries(tf, session):
    with tf.name_scope("outer"):
        tf.summary.scalar("loss", 1.0, family="training")
        tf.summary.histogram("weights", [1.0], family="sizes")
        tf.summary.image("seen", tf.zeros([1, 2, 2, 1]), family="pictures")
    tf.summary.merge([tf.summary.merge_all(name="all")], ["merged"])
    summary = tf.Summary.FromString(session.run(tf.get_collection("merged")[0]))
    with tempfile.TemporaryDirectory() as folder:
        tf.summary.FileWriter(folder, filename_suffix=".mine").close()
        suffixes = [name.rpartition(".")[2] for name in tf.gfile.ListDirectory(folder)]
    tf.train.Saver([tf.Variable(1)], write_version=tf.train.SaverDef.V2)
    return [value.tag for value in summary.value], suffixes


def program_metrics_of_ranks_and_curves(tf, session):
    scores, metrics = tf.constant(normal(0, 6, 4)), tf.metrics
    labels = np.int64([[0, 1], [3, 3], [2, 9], [1, 0], [0, 0], [2, 3]])
    truths, chances = normal(1, 6, 4) > 0, tf.sigmoid(scores)
    ranks = [
        metric(given, scores, 2, weights=weights)
        for metric in (metrics.precision_at_k, metrics.recall_at_k)
        for given, weights in ((labels, None), (labels[:, 0], np.arange(6.0)))
    ]
    others = [
        metrics.auc(truths, chances, None, 9, curve="PR", summation_method="careful_interpolation"),
        metrics.true_negatives_at_thresholds(truths, chances, [0.3, 0.6]),
        metrics.false_positives_at_thresholds(truths, chances, [0.3, 0.6]),
        metrics.mean_relative_error(scores, chances, tf.nn.relu(scores)),
        metrics.percentage_below(scores, 0.5),
    ]
    return follow(tf, session, ranks + others, [{}, {}])[2:]


def program_metrics_of_trade_offs_and_angles(tf, session):
    scores, metrics = tf.constant(normal(0, 6, 4)), tf.metrics
    labels = np.int64([[0, 1], [3, 3], [2, 9], [1, 0], [0, 0], [2, 3]])
    truths, chances, unit = normal(1, 6, 4) > 0, tf.sigmoid(scores), tf.nn.l2_normalize(scores, 1)
    found = [
        metrics.sensitivity_at_specificity(truths, chances, 0.4),
        metrics.specificity_at_sensitivity(truths, chances, 0.7, chances, 9),
        metrics.mean_cosine_distance(unit, unit[::-1], 1, chances[:, :1]),
        metrics.average_precision_at_k(labels, scores, 3),
        metrics.average_precision_at_k(labels[:, 0], scores, 2, np.arange(6.0)),
    ]
    loss = tf.nn.weighted_cross_entropy_with_logits(targets=chances, logits=scores, pos_weight=2)
    return follow(tf, session, found, [{}, {}])[2:], session.run(loss)


def program_overridden_gradients(tf, session):
    @tf.RegisterGradient(name := f"Clipped{uuid.uuid4().hex}")
    def clipped(op, dy):
        return dy * tf.cast(tf.abs(op.inputs[0]) < 1, dy.dtype)

    x = tf.constant([-1.5, 0.4, 0.7])
    with tf.get_default_graph().gradient_override_map({"Round": "Identity", "Sign": name}):
        ys = [tf.round(x * 3, name="rounded"), tf.sign(x), tf.floor(x) + x]
        ys += [tf.while_loop(lambda n, y: n < 2, lambda n, y: (n + 1, tf.sign(y) / 2), (0, x))[1]]
    ys += [tf.round(x) + x]
    return session.run([ys, "rounded:0", [tf.gradients(y * y, x) for y in ys]])


def program_starting_from_a_checkpoint(tf, session):
    with tempfile.TemporaryDirectory() as folder:
        with tf.Graph().as_default(), tf.Session() as first:
            for value, name in enumerate(["old/a", "old/b/c", "d"], 1):
                first.run(tf.Variable([float(value)], name=name).initializer)
            stored = tf.train.load_checkpoint(tf.train.Saver().save(first, f"{folder}/model"))
        a, *_ = (
            tf.get_variable(name, initializer=[0.0]) for name in ("new/a", "new/b/c", "e", "f")
        )
        tf.train.init_from_checkpoint(folder, {"old/": "new/", "d": "e"})
        refusals = [
            outcome(tf, lambda bad=bad: tf.train.init_from_checkpoint(folder, bad))
            for bad in ({"old": "new"}, {"nothing": a}, {"d": tf.Variable([0.0, 0.0])})
        ]
        with tf.train.SingularMonitoredSession() as monitored:
            values = monitored.raw_session().run(tf.global_variables())
        return values, refusals, stored.get_variable_to_dtype_map()["d"].name


def program_removing_training_nodes(tf, session):
    x = tf.identity(tf.placeholder(tf.float32, name="x"), "passed")
    tf.identity(tf.negative(tf.identity(x, "kept"), "negated"), "y")
    graph_def = tf.graph_util.remove_training_nodes(session.graph_def, ["kept", "y"])
    return [(node.name, list(node.input)) for node in graph_def.node]
