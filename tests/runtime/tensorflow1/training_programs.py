"""Programs that train: networks, optimisers and layers."""

import numpy as np

from tests.runtime.tensorflow1.expressions import normal, outcome

STEPS = 20


def losses_while_training(tf, session, loss, train, feeds_at, steps=STEPS):
    session.run(tf.global_variables_initializer())
    return [session.run([loss, train], feeds_at(step))[0] for step in range(steps)]


def class_loss(tf, logits, labels):
    return tf.reduce_mean(
        tf.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=logits)
    )


def names(variables):
    return [variable.name for variable in variables]


def start_from_fixed_weights(tf, session):
    session.run(tf.global_variables_initializer())
    for seed, variable in enumerate(tf.trainable_variables()):
        if "kernel" in variable.name:
            variable.load(0.3 * normal(seed, *variable.shape.as_list()), session)


def program_lstm_losses(tf, session):
    """Tells which of three features has the largest sum, over sequences of varying length."""
    xs, labels = tf.placeholder(tf.float32, [None, None, 3]), tf.placeholder(tf.int32, [None])
    kernel, bias = tf.Variable(0.3 * normal(1, 3 + 16, 4 * 16)), tf.Variable(tf.zeros([4 * 16]))

    def step(t, c, h):
        i, j, f, o = tf.split(tf.matmul(tf.concat([xs[t], h], 1), kernel) + bias, 4, axis=1)
        c = c * tf.sigmoid(f + 1.0) + tf.sigmoid(i) * tf.tanh(j)
        return t + 1, c, tf.tanh(c) * tf.sigmoid(o)

    start = tf.zeros([tf.shape(xs)[1], 16])
    _, _, h = tf.while_loop(lambda t, c, h: t < tf.shape(xs)[0], step, [0, start, start])
    loss = class_loss(tf, tf.matmul(h, tf.Variable(0.3 * normal(2, 16, 3))), labels)

    def batch(step):
        values = normal(100 + step, 6 + step % 5, 32, 3)
        return {xs: values, labels: values.sum(0).argmax(1)}

    train = tf.train.AdamOptimizer(0.02).minimize(loss)
    return losses_while_training(tf, session, loss, train, batch)


def program_cnn_losses(tf, session):
    """Tells which of four patterns lies under the noise."""
    images, labels = tf.placeholder(tf.float32, [None, 12, 12, 1]), tf.placeholder(tf.int64, [None])
    y = images
    for seed, shape in enumerate([(5, 5, 1, 6), (3, 3, 6, 8)]):
        y = tf.nn.conv2d(y, tf.Variable(0.2 * normal(seed, *shape)), [1, 1, 1, 1], "SAME")
        y = tf.nn.relu(y + tf.Variable(tf.constant(0.1, shape=shape[-1:])))
        y = tf.nn.max_pool(y, [1, 2, 2, 1], [1, 2, 2, 1], "SAME")
    logits = tf.matmul(tf.reshape(y, [-1, 72]), tf.Variable(0.1 * normal(3, 72, 4)))
    loss, patterns = class_loss(tf, logits, labels), normal(4, 4, 12, 12, 1)

    def batch(step):
        classes = np.random.RandomState(step).randint(4, size=16)
        return {images: patterns[classes] + normal(200 + step, 16, 12, 12, 1), labels: classes}

    train = tf.train.MomentumOptimizer(0.01, 0.9).minimize(loss)
    return losses_while_training(tf, session, loss, train, batch)


def program_optimizers_on_dense_and_sparse_gradients(tf, session):
    optimizers = {
        "descent": lambda: tf.train.GradientDescentOptimizer(0.1),
        "momentum": lambda: tf.train.MomentumOptimizer(0.1, 0.9),
        "nesterov": lambda: tf.train.MomentumOptimizer(0.1, 0.9, use_nesterov=True),
        "adam": lambda: tf.train.AdamOptimizer(0.1, beta1=0.8, beta2=0.9, epsilon=0.01),
        "adagrad": lambda: tf.train.AdagradOptimizer(0.1),
        "rmsprop": lambda: tf.train.RMSPropOptimizer(0.1, momentum=0.5),
    }
    rows, results = tf.placeholder(tf.int32, [None]), {}
    for name, make in optimizers.items():
        with tf.variable_scope(name):
            dense = tf.Variable(normal(1, 2).astype(np.float64), name="dense")
            sparse = tf.Variable(normal(2, 4, 2), name="sparse")
            mixed = tf.Variable(normal(3, 4), name="mixed")
        parts = [tf.gather(sparse, rows), tf.gather(sparse, [[1]]), tf.gather(mixed, rows), mixed]
        loss = tf.add_n([tf.reduce_sum(tf.square(x)) for x in [tf.to_float(dense), *parts]])
        optimizer = make()
        train = optimizer.minimize(loss)
        session.run(tf.global_variables_initializer())
        for picked in ([0, 2, 0], [3], []):
            session.run(train, {rows: picked})
        state = optimizer.variables()
        results[name] = [train.name, optimizer.get_slot_names(), names(state), session.run(state)]
        results[name] += session.run([dense, sparse, mixed])
    return results


def program_clipping_schedule_and_constraint(tf, session):
    table = tf.Variable(normal(1, 5, 2), name="table")
    w = tf.Variable([3.0, -1.0], constraint=tf.nn.relu)
    step = tf.train.get_or_create_global_step()
    loss = tf.reduce_sum(tf.square(tf.nn.embedding_lookup(table, [1, 1, 4]) * w))
    optimizer = tf.train.MomentumOptimizer(tf.train.exponential_decay(0.5, step, 1, 0.5), 0.5)
    gradients, variables = zip(*optimizer.compute_gradients(loss), strict=True)
    clipped, norm = tf.clip_by_global_norm(gradients, 1.0)
    train = optimizer.apply_gradients(zip(clipped, variables, strict=True), step)
    norms = losses_while_training(tf, session, norm, train, lambda _: {}, 3)
    return [norms, session.run([table, w, step]), [type(g).__name__ for g in clipped[:1]]]


def program_fetched_gradient_of_a_gather(tf, session):
    table = tf.constant(normal(1, 4, 2))
    (rows,) = tf.gradients(tf.square(tf.gather(table, [[3], [0], [3]])), table)
    value = session.run(rows)
    return [value.values, value.indices, value.dense_shape, tf.convert_to_tensor(rows).eval()]


def program_gradient_options(tf, session):
    a = tf.constant(2.0)
    b, unused, count = 3 * a, tf.constant([1.0, 2.0]), tf.constant(2)
    y = a * b * tf.cast(count, tf.float32)
    v = tf.Variable([1.0, 2.0])
    found = {
        "total": tf.gradients(y, [a, b]),
        "partial": tf.gradients(y, [a, b], stop_gradients=[b]),
        "several": tf.gradients([y, b, y], a, grad_ys=[2.0, None, 0.5]),
        "itself": tf.gradients(a, a),
        "zero": tf.gradients(y, unused, unconnected_gradients="zero"),
        "third": tf.gradients(tf.gradients(tf.gradients(a**4, a), a), a),
        "variable": tf.gradients(v, v),
        "hessian": tf.hessians(tf.reduce_prod(v) * v[0], v),
    }
    absent = [tf.gradients(y, unused), tf.gradients(y, count), tf.gradients(tf.stop_gradient(y), a)]
    absent += [tf.gradients(tf.floor(y), a), tf.gradients(tf.cast(y > 0, tf.float32), a)]
    session.run(v.initializer)
    wrong = [
        outcome(tf, lambda: tf.gradients(y, a, grad_ys=[1.0, 2.0])),
        outcome(tf, lambda: tf.gradients(y, a, grad_ys=tf.constant(1))),
        outcome(tf, lambda: tf.train.AdamOptimizer().minimize(count)),
        outcome(tf, lambda: tf.train.AdamOptimizer().minimize(y, var_list=[])),
        outcome(tf, lambda: tf.train.AdamOptimizer().apply_gradients([])),
    ]
    return [session.run(found), absent, wrong]


def program_layers(tf, session):
    x, training = tf.placeholder(tf.float32, [None, 6, 6, 2]), tf.placeholder(tf.bool, [])

    def model(x):
        y = tf.layers.conv2d(x, 3, 3, padding="same", kernel_regularizer=tf.nn.l2_loss)
        y = tf.layers.batch_normalization(y, momentum=0.5, training=training)
        y = tf.layers.max_pooling2d(tf.nn.relu(y), 2, 1)
        y = tf.layers.conv2d(y, 2, (2, 1), strides=2, use_bias=False, name="narrow")
        y = tf.layers.flatten(tf.layers.average_pooling2d(y, 2, 2, "same"))
        y = tf.layers.dense(tf.layers.dropout(y), 4, tf.tanh)
        y = tf.layers.batch_normalization(y, momentum=0.5, scale=False, training=training)
        return tf.layers.dense(y, 2)

    with tf.variable_scope("net"):
        logits = model(x)
    updates = tf.get_collection(tf.GraphKeys.UPDATE_OPS)
    with tf.variable_scope("net", reuse=True):
        again = model(x * 2)
    tf.losses.sparse_softmax_cross_entropy([0, 1, 1, 0, 1], logits)
    loss = tf.losses.get_total_loss()
    with tf.control_dependencies(updates):
        train = tf.train.GradientDescentOptimizer(0.1).minimize(loss)
    start_from_fixed_weights(tf, session)
    images = normal(9, 5, 6, 6, 2)
    history = [session.run([loss, train], {x: images, training: True})[0] for _ in range(3)]
    tested = session.run([logits, again, updates], {x: images, training: False})[:2]
    state = {v.name: session.run(v) for v in tf.global_variables() if "moving" in v.name}
    listed = [names(tf.global_variables()), names(tf.trainable_variables())]
    return [history, tested, state, listed, logits.shape.as_list()]


def program_recurrent_cells(tf, session):
    cells = tf.nn.rnn_cell
    xs, lengths = tf.placeholder(tf.float32, [None, None, 2]), tf.placeholder(tf.int32, [None])
    stack = cells.MultiRNNCell([cells.BasicLSTMCell(3), cells.GRUCell(2), cells.LSTMCell(2)])
    ys, state = tf.nn.dynamic_rnn(stack, xs, lengths, dtype=tf.float32)
    steps = tf.unstack(ys, 4, axis=1)
    last, _ = tf.nn.static_rnn(cells.BasicRNNCell(2), steps, dtype=tf.float32, scope="top")
    loss = tf.reduce_sum(tf.square(last[-1] - 1)) + tf.reduce_sum(state[0].c)
    train = tf.train.GradientDescentOptimizer(0.1).minimize(loss)
    start_from_fixed_weights(tf, session)
    feeds = {xs: normal(9, 3, 4, 2), lengths: [4, 2, 0]}
    history = [session.run([loss, train], feeds)[0] for _ in range(3)]
    return [history, session.run([ys, state], feeds), names(tf.global_variables())]


def program_seeded_streams(tf, session):
    """A seeded op goes on from run to run, and starts again in a new session."""
    tf.set_random_seed(42)
    draws = [tf.random_uniform([3], seed=1), tf.truncated_normal([5], seed=0)]
    unnumbered = [tf.random_normal([2]), tf.random_uniform([2])]
    runs = [session.run(draws), session.run(draws)]
    first = session.run(unnumbered)
    with tf.Session() as other:
        repeats = [np.array_equal(other.run(unnumbered), first) for _ in range(2)]
        return [runs, other.run(draws), repeats]


def program_names_and_devices_of_an_optimisers_state(tf, session):
    with tf.device(tf.train.replica_device_setter(ps_tasks=2)), tf.variable_scope("model"):
        step = tf.train.get_or_create_global_step()
        a, b = tf.get_variable("a", [2]), tf.Variable([1.0, 2.0], name="b")
        loss = tf.reduce_sum(a * b)
        adam = tf.train.AdamOptimizer()
        trains = [adam.minimize(loss, step), adam.minimize(2 * loss, var_list=[b], name="again")]
        trains.append(tf.train.AdamOptimizer().minimize(loss, var_list=[a]))
        trains.append(tf.train.MomentumOptimizer(0.1, 0.9, name="Heavy").minimize(loss))
    placed = {variable.name: variable.device for variable in tf.global_variables()}
    return [placed, [train.name for train in trains], adam.get_slot(step, "m")]


def program_names_of_ops(tf, session):
    x, v = tf.placeholder(tf.float32, [None, 2]), tf.Variable(tf.ones([2, 2]))
    made = [x, x + 1, 1 - x, x * 2, x / 2, x // 2, x**2, x > 0, abs(x), x[0], x @ v]
    made += [tf.add(x, 1), tf.multiply(x, x), tf.matmul(x, v), tf.reduce_sum(x), tf.reduce_mean(x)]
    made += [tf.reshape(x, [-1]), tf.transpose(x), tf.concat([x, x], 0), tf.stack([x, x])]
    made += [tf.split(x, 2, 1)[1], tf.shape(x), tf.zeros([2]), tf.cast(x, tf.int32), tf.argmax(x)]
    made += [tf.nn.relu(x), tf.nn.softmax(x), tf.sigmoid(x), tf.where(x > 0, x, x), tf.square(x)]
    made += [tf.random_normal([2]), tf.one_hot([1], 2), tf.gather(x, 0), tf.tile(x, [1, 2])]
    return [tensor.name for tensor in made]


def program_gradients_round_state(tf, session):
    v, x = tf.Variable(3.0), tf.constant(2.0)
    queue = tf.FIFOQueue(1, tf.float32, shapes=[[]])
    with tf.control_dependencies([queue.enqueue(x)]):
        ys = [v * x, tf.assign(v, x) * x, queue.dequeue() * v, tf.stop_gradient(v) * x]
    ys.append(tf.cond(x > 0, lambda: x, lambda: v * x))
    session.run(v.initializer)
    slopes = [tf.gradients(y, [v, x]) for y in ys]
    return [[None if dx is None else session.run(dx) for dx in pair] for pair in slopes[::4]] + [
        [dx is None for dx in pair] for pair in slopes
    ]


def program_cells_of_ones_own(tf, session):
    cells = tf.nn.rnn_cell

    class Plain(cells.RNNCell):
        state_size = output_size = 2

        def __call__(self, x, h, scope=None):
            return (tf.tanh(x + h @ tf.get_variable("kernel", [2, 2])),) * 2

    class MyRNNLayer2(cells.RNNCell):
        state_size = output_size = property(lambda self: 2)

        def call(self, x, h):
            return (tf.layers.dense(tf.concat([x, h], 1), 2, tf.tanh),) * 2

    xs = tf.constant(normal(1, 2, 3, 2))
    steps, _ = tf.nn.static_rnn(Plain(), tf.unstack(xs, axis=1), dtype=tf.float32)
    steps, h = tf.nn.static_rnn(MyRNNLayer2(), steps, dtype=tf.float32)
    gated = cells.GRUCell(2, bias_initializer=tf.constant_initializer(0.5), dtype=tf.float32)
    for cell in (gated, cells.GRUCell(2), gated):
        h, _ = cell(h, cell.zero_state(tf.constant([2]), tf.float32))
    h, _ = cells.BasicRNNCell(2)(h, h, scope="top")
    both = tf.nn.bidirectional_dynamic_rnn(
        MyRNNLayer2(), cells.LSTMCell(2), tf.stack(steps, 1), [3, 2], dtype=tf.float32
    )
    whole = tf.nn.bidirectional_dynamic_rnn(gated, gated, xs, dtype=tf.float32, time_major=True)
    start_from_fixed_weights(tf, session)
    return [session.run([h, both, whole]), names(tf.global_variables())]


def program_word_vectors(tf, session):
    vectors, weights, biases = (tf.Variable(normal(1, *shape)) for shape in ([6, 3], [7, 3], [7]))
    x = tf.nn.embedding_lookup(vectors, [1, 4, 1], partition_strategy="div")
    losses = []
    for labels in ([[0], [2], [5]], [[0, 1], [2, 6], [5, 3]]):
        counts = np.abs(normal(2, *np.shape(labels)))
        sample = tf.constant([2, 0, 4], tf.int64), counts, np.float32([0.5, 0.9, 0.2])
        arguments = weights, biases, tf.constant(labels), x, 3, 7, len(labels[0]), sample
        losses += [tf.nn.nce_loss(*arguments), tf.nn.nce_loss(*arguments, True)]
        losses += [tf.nn.sampled_softmax_loss(*arguments)]
    train = tf.train.MomentumOptimizer(0.1, 0.5).minimize(tf.add_n(losses))
    return losses_while_training(tf, session, losses, train, lambda _: {}, 3)


def program_moving_averages(tf, session):
    step, w = tf.train.get_or_create_global_step(), tf.Variable([1.0, 2.0], name="w")
    training, loss = tf.placeholder(tf.bool, []), tf.reduce_sum(w * w, name="loss")
    weights = tf.train.ExponentialMovingAverage(0.25, step)
    to_restore = {key: v.name for key, v in weights.variables_to_restore().items()}
    with tf.control_dependencies([tf.train.GradientDescentOptimizer(0.1).minimize(loss, step)]):
        train = weights.apply()
    statistics, x = tf.train.ExponentialMovingAverage(0.5), tf.constant([4.0], name="x")

    def updated():
        with tf.control_dependencies([statistics.apply([x])]):
            return tf.identity(x)

    with tf.variable_scope("norm"):
        y = tf.cond(training, updated, lambda: statistics.average(x))
    session.run(tf.global_variables_initializer())
    seen = []
    for is_training in (True, True, False):
        seen += [session.run([y, train], {training: is_training})[0], weights.average(w).eval()]
    refused = outcome(tf, lambda: weights.apply([step]))
    return [seen, to_restore, refused, names(tf.global_variables())]


def program_fed_gradient_of_a_gather(tf, session):
    table, optimizer = tf.Variable(normal(1, 4, 2)), tf.train.GradientDescentOptimizer(0.1)
    [(rows, _)] = pairs = optimizer.compute_gradients(tf.square(tf.gather(table, [1, 2])))
    train = optimizer.apply_gradients(pairs)
    session.run(table.initializer)
    found = session.run(rows)
    session.run(train, {rows: found._replace(values=found.values * 2, indices=[0, 3])})
    return [session.run(table), rows.device, rows.op is rows.values.op]


def program_batch_normalization_options(tf, session):
    y = tf.layers.batch_normalization(
        tf.constant(normal(1, 3, 2)),
        moving_mean_initializer=tf.constant_initializer(2),
        moving_variance_initializer=tf.constant_initializer(9),
        gamma_regularizer=tf.nn.l2_loss,
    )
    session.run(tf.global_variables_initializer())
    return session.run([y, tf.losses.get_regularization_losses()])
