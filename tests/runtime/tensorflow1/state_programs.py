"""Programs that keep state: variables, scopes, queues, accumulators and checkpoints."""

import os
import tempfile

import numpy as np

from tests.runtime.tensorflow1.expressions import outcome
from tests.runtime.tensorflow1.training_programs import names


def runner(tf, session, timeout_in_ms=0):
    """Runs a fetch, and gives its value or its error's name."""
    options = tf.RunOptions(timeout_in_ms=timeout_in_ms)
    return lambda fetch, feeds=None: outcome(tf, lambda: session.run(fetch, feeds, options=options))


def program_initialisation(tf, session):
    run = runner(tf, session)
    a = tf.Variable([1.0, 2.0], name="a")
    b = tf.Variable(a.initialized_value() * 2, name="b")
    c = tf.Variable(a + b, name="c", trainable=False)
    tf.Variable(0, name="local", collections=[tf.GraphKeys.LOCAL_VARIABLES])
    missing = tf.report_uninitialized_variables()
    seen = [run(a), run(a + 1), run(tf.assign_add(a, [1, 1])), run(missing)]
    seen += [run(c.initializer), run(c), run(missing), run(tf.is_variable_initialized(a))]
    seen += [run(a.assign([5, 6])), run(b.initializer), run(b), run("b:0")]
    seen += [run(tf.local_variables_initializer()), run(missing)]
    with tf.Session() as other:
        seen.append(runner(tf, other)(a))
    return [seen, names(tf.global_variables()), names(tf.trainable_variables())]


def program_variable_attributes(tf, session):
    with tf.name_scope("outer"):
        v, w = tf.Variable(np.zeros((2, 3))), tf.Variable(1, dtype=tf.int64)
    session.run(tf.global_variables_initializer())
    w.load(7, session)
    loose = tf.placeholder(tf.float32)
    return [
        [v.name, w.name, v.op.name, v.op.type, v.initializer.name, v.initializer.type],
        [v.dtype.base_dtype.name, v.get_shape().as_list(), w.eval(), v[1, :2].eval(), bool(v)],
        [x.name for x in (w + 1, 2 * w, w * w, tf.constant(1), -w, v[0], tf.assign(w, 1))],
        outcome(tf, lambda: tf.Variable(loose).name),
        outcome(tf, lambda: tf.Variable(None).name),
        outcome(tf, lambda: tf.Variable(1.5, dtype=tf.int32).name),
        outcome(tf, lambda: tf.assign_add(v, np.ones(3)).name),
        outcome(tf, lambda: v.load(np.ones(3), session)),
    ]


def program_order_of_reads_and_writes(tf, session):
    v, step = tf.Variable(1.0), tf.train.get_or_create_global_step()
    with tf.control_dependencies([v.assign(10.0)]):
        after = [v.read_value(), v + 1, tf.identity(v)]
    chained = tf.assign_add(tf.assign(v, 2.0), 3.0)
    train = tf.train.GradientDescentOptimizer(0.25).minimize(v * v, step)
    counted = tf.while_loop(
        lambda i: i < 3, lambda i: i + 1 + 0 * tf.cast(tf.assign_add(v, 1.0), tf.int32), [0]
    )
    with tf.control_dependencies([v.initializer]):
        initialised = v.read_value()
    session.run(step.initializer)
    fetches = [initialised, after, chained, [train, step, v], counted, v]
    return [session.run(fetch) for fetch in fetches]


def program_values_are_copied(tf, session):
    v, given = tf.Variable([0.0, 0.0]), np.array([1, 2], np.float32)
    source = tf.placeholder(tf.float32, [2])
    session.run(v.assign(source), {source: given})
    given[0] = 9
    session.run(v)[1] = 9
    before = session.run(v)
    session.run(v.assign_add([1, 1]))
    return [before, session.run(v)]


def program_scatter_and_resize(tf, session):
    run = runner(tf, session)
    table = tf.Variable([[1, 2], [3, 4], [5, 6]])
    growing = tf.Variable([1.0], validate_shape=False)
    session.run(tf.global_variables_initializer())
    return [
        run(tf.scatter_update(table, [2], [[0, 0]])),
        run(tf.scatter_add(table, [0, 0], [[1, 1], [10, 10]])),
        run(tf.scatter_sub(table, 1, [1, 1])),
        run(tf.scatter_add(table, [3], [[1, 1]])),
        run(tf.assign(growing, [1.0, 2.0])),
        run(tf.assign(growing, tf.concat([growing, [3.0]], 0), validate_shape=False)),
        run(growing),
    ]


def program_variable_scopes(tf, session):
    def get(*args, **kwargs):
        return outcome(tf, lambda: tf.get_variable(*args, **kwargs).name)

    with tf.name_scope("ignored"), tf.variable_scope("a", initializer=tf.ones_initializer()) as a:
        w = tf.get_variable("w", [2])
        seen = [w.name, (w + 1).name, tf.Variable(0, name="w").name, get("w", [2]), get("x")]
        with tf.variable_scope("b") as b:
            seen += [get("w", initializer=[1, 2]), get("y", [2], initializer=[1, 2]), b.name]
            b.reuse_variables()
            seen += [get("w", dtype=tf.int32), get("new", [1]), b.reuse]
        seen += [bool(tf.get_variable_scope().reuse), get("z", [], trainable=False)]
    with tf.variable_scope("a", reuse=True):
        seen += [tf.get_variable("w") is w, get("w", [3]), get("w", dtype=tf.int32), (w * 2).name]
        with tf.variable_scope("b", reuse=False):
            seen += [get("w", dtype=tf.int32), tf.get_variable_scope().reuse]
        with tf.variable_scope(a):
            seen += [get("w", [2]), tf.constant(0).name]
    with tf.variable_scope("other"), tf.variable_scope(a, reuse=tf.AUTO_REUSE):
        seen += [get("w", [2]), get("fresh", [1]), get("fresh", [1]), tf.constant(0).name]
    for _ in range(2):
        with tf.variable_scope(None, "layer", dtype=tf.float64):
            seen += [get("k", 1), tf.get_variable("j", [1]).dtype.base_dtype.name]
    seen += [get("count", [], tf.int32), get("open", [None]), get("text", [], tf.string)]
    session.run(tf.global_variables_initializer())
    in_a = tf.get_collection(tf.GraphKeys.TRAINABLE_VARIABLES, scope="a/")
    return [seen, names(in_a), session.run(in_a), names(a.global_variables())]


def program_variables_in_control_flow(tf, session):
    def body(i, total):
        with tf.variable_scope("loop", reuse=tf.AUTO_REUSE):
            w = tf.get_variable("w", [], initializer=tf.constant_initializer(2.0))
        return i + 1, total * w

    y = tf.while_loop(lambda i, _: i < 3, body, [0, 1.0])[1]
    (w,) = tf.trainable_variables()
    flag = tf.placeholder(tf.bool, [])
    either = tf.cond(flag, lambda: tf.assign_add(w, 1.0), lambda: tf.identity(w))
    session.run(tf.global_variables_initializer())
    slope = session.run([y, tf.gradients(y, w)])
    return [w.name, slope, [session.run(either, {flag: value}) for value in (False, True, False)]]


def program_queue_timeouts(tf, session):
    run = runner(tf, session, timeout_in_ms=200)
    queue = tf.FIFOQueue(capacity=2, dtypes=tf.float32, shapes=())
    put, take = queue.enqueue(1.0), queue.dequeue()
    seen = [run(take), run(queue.enqueue_many([[2.0, 3.0]])), run(put), run(queue.size())]
    return [*seen, run(take), run(put), run(queue.dequeue_many(2)), run(queue.dequeue_many(0))]


def program_queue_forms(tf, session):
    run = runner(tf, session)
    named = tf.FIFOQueue(5, [tf.string, tf.int64], [[], [2]], names=["key", "pair"])
    shapeless, value = tf.FIFOQueue(-1, [tf.int32], name="any"), tf.placeholder(tf.int64)
    return [
        run(named.enqueue({"key": "x", "pair": [1, 2]})),
        run(named.enqueue_many({"key": ["y", "z"], "pair": [[3, 4], [5, 6]]})),
        run(named.enqueue({"key": "x", "pair": value}), {value: [1, 2, 3]}),
        [run(named.dequeue()), run(named.dequeue_many(2)), run(named.is_closed())],
        [named.dequeue_many(3)["pair"].shape.as_list(), named.dequeue_up_to(3)["key"].shape.ndims],
        outcome(tf, lambda: named.enqueue(["x", [1, 2]])),
        outcome(tf, lambda: named.enqueue({"key": "x", "pair": [1]})),
        outcome(tf, lambda: named.enqueue_many({"key": ["x"], "pair": [[1, 2], [3, 4]]})),
        outcome(tf, lambda: tf.FIFOQueue(1, [tf.int32, tf.int32], [[]])),
        [run(shapeless.enqueue([[1, 2]])), run(shapeless.enqueue(3)), run(shapeless.dequeue())],
        [run(shapeless.dequeue_many(1)), shapeless.name, named.name],
        [run(shapeless.close()), run(shapeless.dequeue()), run(shapeless.dequeue())],
    ]


def program_shared_queue(tf, session):
    run = runner(tf, session)
    first, second, larger = (tf.FIFOQueue(n, tf.int32, shared_name="q") for n in (2, 2, 3))
    return [run(first.enqueue(5)), run(second.dequeue()), run(larger.size())]


def program_accumulator(tf, session):
    run = runner(tf, session, timeout_in_ms=200)
    total, loose = tf.ConditionalAccumulator(tf.float32, shape=[2]), tf.placeholder(tf.float32)
    count = total.num_accumulated()
    steps = [
        total.apply_grad([1.0, 2.0]),
        total.take_grad(2),
        total.apply_grad([3.0, 6.0], local_step=0),
        total.apply_grad([5.0, 1.0], local_step=4),
        count,
        total.take_grad(2),
        total.apply_grad([9.0, 9.0], local_step=0),
        count,
        total.apply_grad([1.0, 1.0], local_step=1),
        total.set_global_step(7),
        total.apply_grad([9.0, 9.0], local_step=6),
        total.take_grad(1),
        total.take_grad(0),
    ]
    wrong = run(total.apply_grad(loose, local_step=9), {loose: [1.0]})
    return [[run(step) for step in steps], wrong, outcome(tf, lambda: total.apply_grad([1.0]))]


def program_coordinator(tf, session):
    def fail_with(error):
        coord = tf.train.Coordinator()
        with coord.stop_on_exception():
            raise error
        coord.request_stop(KeyError("too late"))
        return [coord.should_stop(), outcome(tf, coord.join), coord.joined]

    queue = tf.FIFOQueue(2, tf.int32, shapes=[[]])
    tf.train.add_queue_runner(tf.train.QueueRunner(queue, [queue.enqueue(1)] * 2))
    coord = tf.train.Coordinator()
    threads = tf.train.start_queue_runners(session, coord)
    batch = session.run(queue.dequeue_many(5))
    coord.request_stop()
    coord.join(threads, stop_grace_period_secs=5)
    ends = [fail_with(ValueError("bad")), fail_with(tf.errors.OutOfRangeError(None, None, "end"))]
    return [batch, len(threads), session.run(queue.is_closed()), ends]


def program_checkpoints(tf, session):
    w, step = tf.Variable([[1.0, 2.0]], name="w"), tf.train.get_or_create_global_step()
    tf.Variable([b"caf\xc3\xa9", b""], name="words", trainable=False)
    train = tf.train.AdamOptimizer(0.1).minimize(tf.reduce_sum(w * w), step)
    saver = tf.train.Saver(max_to_keep=2, save_relative_paths=True)
    with tempfile.TemporaryDirectory() as root:
        folder, moved = os.path.join(root, "first"), os.path.join(root, "moved")
        prefix = os.path.join(folder, "model")
        os.mkdir(folder)
        seen = [tf.train.latest_checkpoint(folder), tf.train.get_checkpoint_state(folder)]
        seen.append(outcome(tf, lambda: saver.save(session, prefix)))
        session.run(tf.global_variables_initializer())
        paths = []
        for _ in range(4):
            session.run(train)
            paths.append(saver.save(session, prefix, global_step=step))
        paths += [saver.save(session, prefix, 3), *saver.last_checkpoints]
        seen.append([tf.train.checkpoint_exists(path) for path in paths])
        os.rename(folder, moved)
        state = tf.train.get_checkpoint_state(moved)
        paths += [state.model_checkpoint_path, *state.all_model_checkpoint_paths]
        seen += [tf.train.list_variables(moved), tf.train.load_variable(moved, "w")]
        for missing in (None, prefix):
            seen.append(outcome(tf, lambda path=missing: saver.restore(session, path)))
        with tf.Session() as other:
            saver.restore(other, tf.train.latest_checkpoint(moved))
            other.run(train)
            seen.append(other.run(tf.global_variables()))
        return [seen, [os.path.relpath(path, root) for path in paths]]


def program_fetching_a_variable_with_its_update(tf, session):
    v, queue = tf.Variable([1.0, 2.0]), tf.FIFOQueue(1, tf.float32, [[2]])
    train = tf.train.GradientDescentOptimizer(1.0).minimize(tf.reduce_sum(v * queue.dequeue()))
    session.run([v.initializer, queue.enqueue([[1, 1]])])
    return session.run([train, v])


def program_initialisers_as_functions(tf, session):
    def partitioned(shape, dtype, partition_info):
        return tf.ones(shape, dtype)

    a = tf.get_variable("a", [2], initializer=partitioned)
    b = tf.get_variable("b", initializer=lambda: tf.fill([3], 2.0))
    session.run(tf.global_variables_initializer())
    return session.run([a, b])


def program_state_refuses_tensors_of_other_types(tf, session):
    whole = tf.constant(1)
    actions = [
        lambda: tf.Variable(whole, dtype=tf.float32),
        lambda: tf.FIFOQueue(1, tf.float32).enqueue(whole),
        lambda: tf.ConditionalAccumulator(tf.float32).apply_grad(whole),
    ]
    return [outcome(tf, action) for action in actions]


def program_closing_a_queue_twice(tf, session):
    queue, run = tf.FIFOQueue(1, tf.int32), runner(tf, session)
    return [run(queue.close(cancel)) for cancel in (False, False, True)]


def program_checkpoint_named_by_its_folder(tf, session):
    v = tf.Variable(3)
    saver = tf.train.Saver()
    session.run(v.initializer)
    with tempfile.TemporaryDirectory() as folder:
        saver.save(session, f"{folder}/")
        session.run(v.assign(4))
        saver.restore(session, found := tf.train.latest_checkpoint(folder))
        return [found.removeprefix(folder), session.run(v)]


def program_graph_idioms(tf, session):
    x = tf.placeholder(tf.float32, [None, 6], name="x")
    rows, width = x.shape
    sizes = [width * width, 1 + width, width // 4, 8 - width, width % 4, rows * width, 2 + rows]
    config = tf.ConfigProto(gpu_options=tf.GPUOptions(allow_growth=True))
    return [
        [size.value for size in sizes],
        x.op.control_inputs == [],
        [node.name for node in session.graph_def.node],
        config.gpu_options.allow_growth,
    ]
