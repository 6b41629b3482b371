"""Programs that use `tf.data`."""

import collections
from pathlib import Path

import numpy as np

from tests.runtime.tensorflow1.input.harness import drain, outcome

Pair = collections.namedtuple("Pair", "x y")


def shapes_of(value):
    if isinstance(value, dict):
        return {key: shapes_of(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return list(map(shapes_of, value))
    return None if value.ndims is None else value.as_list()


def each(tf, session, *makers):
    """For each function that makes a dataset: its static shapes and its elements, or an error."""

    def run(make):
        dataset = make()
        iterator = dataset.make_initializable_iterator()
        session.run(iterator.initializer)
        return [shapes_of(dataset.output_shapes), drain(tf, session, iterator.get_next())]

    return [outcome(tf, lambda make=make: run(make)) for make in makers]


def program_sources(tf, session):
    data = tf.data.Dataset
    return each(
        tf,
        session,
        lambda: data.from_tensors(([1, 2], {"b": "x", "a": 1.5})),
        lambda: data.from_tensor_slices([[1, 2], [3, 4]]),
        lambda: data.from_tensor_slices(Pair(["a", "bc"], np.eye(2))).map(lambda p: (p.y, p.x)),
        lambda: data.from_tensor_slices(([1, 2], [1, 2, 3])),
        lambda: data.from_tensor_slices(3),
        lambda: data.from_tensor_slices(np.zeros((0, 2))).repeat(),
        lambda: data.range(10, 2, -3),
        lambda: data.range(tf.constant(2, tf.int64)),
    )


def program_order_and_count(tf, session):
    data, five = tf.data.Dataset, tf.data.Dataset.range(5)
    return each(
        tf,
        session,
        lambda: five.take(2).repeat(2),
        lambda: five.repeat().skip(3).take(4),
        lambda: five.take(-1).skip(0),
        lambda: five.skip(-1),
        lambda: five.repeat(0),
        lambda: five.shard(3, 1),
        lambda: five.filter(lambda x: x % 2 > 0).cache().repeat(2).prefetch(2),
        lambda: five.take(1).concatenate(five.skip(3)),
        lambda: five.concatenate(five.map(lambda x: (x, x))),
        lambda: five.batch(2, True).concatenate(five.batch(3, True)),
        lambda: data.zip((five, {"k": five.skip(2).batch(2)})),
        lambda: five.skip(3).enumerate(7),
        lambda: five.filter(lambda x: x),
        lambda: five.batch(2).unbatch(),
        lambda: five.map(lambda x: (x, -x)).batch(4).unbatch(),
        lambda: five.apply(tf.data.experimental.map_and_batch(lambda x: x * x, 2)),
    )


def program_shuffles(tf, session):
    ten = tf.data.Dataset.range(10)
    found = each(
        tf,
        session,
        lambda: ten.shuffle(10, seed=3).batch(10),
        lambda: ten.shuffle(4, seed=3).batch(10).repeat(3),
        lambda: ten.shuffle(100, 5, reshuffle_each_iteration=False).batch(10).repeat(2),
        lambda: ten.repeat(2).shuffle(1).batch(20),
    )
    tf.set_random_seed(9)
    return found + each(tf, session, lambda: ten.shuffle(7, seed=0).batch(10))


def program_functions(tf, session):
    data, three = tf.data.Dataset, tf.data.Dataset.range(3)
    table = tf.constant([10.0, 20.0, 30.0]) * 2

    def looped(x):
        total = tf.while_loop(lambda i, s: i < x, lambda i, s: (i + 1, s + table[i]), [x * 0, 0.0])
        return tf.cond(x > 1, lambda: -total[1], lambda: total[1])

    return each(
        tf,
        session,
        lambda: three.map(lambda x: [x, table[x], 7], num_parallel_calls=2),
        lambda: three.map(lambda x: {"a": [x, x], "s": "text"}).batch(2),
        lambda: three.map(looped),
        lambda: three.map(lambda x: tf.py_func(lambda n: np.arange(n), [x], tf.int64)),
        lambda: three.flat_map(lambda x: data.from_tensors(table[x]).repeat(x)),
        lambda: three.flat_map(lambda x: data.range(2).map(lambda y: (x, y, table[y]))),
        lambda: data.range(6).interleave(lambda x: data.from_tensors(x).repeat(x), 2, 2),
        lambda: data.range(1, 6).interleave(lambda x: data.range(x * 10, x * 11), 3),
    )


def program_batches(tf, session):
    rows = tf.data.Dataset.range(1, 4).map(lambda n: tf.range(n))
    pairs = rows.map(lambda row: {"row": row, "text": tf.as_string(row), "n": tf.size(row)})
    shapes = {"row": [4], "text": [None], "n": []}
    return each(
        tf,
        session,
        lambda: rows.batch(2),
        lambda: rows.padded_batch(2, [None]),
        lambda: rows.padded_batch(2, [-1], tf.constant(9, tf.int64), drop_remainder=True),
        lambda: rows.padded_batch(2, tf.TensorShape([2])),
        lambda: rows.padded_batch(2, [None, None]),
        lambda: pairs.padded_batch(3, shapes),
        lambda: pairs.padded_batch(3, shapes, {"row": np.int64(-1), "text": "?", "n": 0}),
        lambda: pairs.padded_batch(3),
    )


def program_an_error_costs_one_step(tf, session):
    texts = tf.data.Dataset.from_tensor_slices(["1", "2", "3", "x", "5", "6", "7"])
    numbers = texts.map(tf.string_to_number)
    return each(
        tf,
        session,
        lambda: numbers,
        lambda: numbers.prefetch(3).take(5),
        lambda: numbers.batch(2),
        lambda: numbers.apply(tf.data.experimental.ignore_errors()).batch(2),
    )


def program_generators(tf, session):
    data = tf.data.Dataset

    def rows(count=3):
        for n in range(count):
            yield {"row": [1.5] * n, "name": f"r{n}"}, n

    def failing():
        yield 1
        raise KeyError("lost")

    types = {"row": tf.float32, "name": tf.string}, tf.int32
    return each(
        tf,
        session,
        lambda: data.from_generator(rows, types).repeat(2),
        lambda: data.from_generator(rows, types, ({"row": [None], "name": []}, []), args=[2]),
        lambda: data.from_generator(lambda: [[1, 2], [3]], tf.int64, [2]).take(2).batch(1).take(1),
        lambda: data.from_generator(failing, tf.int32),
        lambda: data.from_generator(rows(), types),
    )


def program_files(tf, session):
    data = tf.data
    Path("a.txt").write_bytes(b"one\r\n\ntwo")
    Path("b.txt").write_bytes(b"three\n")
    Path("c.bin").write_bytes(b"HHaabbccF")
    return each(
        tf,
        session,
        lambda: data.TextLineDataset(["a.txt", "b.txt"]),
        lambda: data.TextLineDataset(data.Dataset.list_files("./*.txt", shuffle=False)).batch(9),
        lambda: data.Dataset.list_files("./*.txt", False).interleave(data.TextLineDataset, 2),
        lambda: data.Dataset.list_files("./*.none"),
        lambda: data.FixedLengthRecordDataset("c.bin", 2, header_bytes=2, footer_bytes=1),
        lambda: data.TFRecordDataset("examplesGZIP.tfrecord", "GZIP").map(tf.strings.length),
        lambda: data.TFRecordDataset(
            ["examplesZLIB.tfrecord"] * 2, "ZLIB", num_parallel_reads=2
        ).map(tf.strings.length),
    )


def program_parsed_records(tf, session):
    records = tf.data.TFRecordDataset("examples.tfrecord")
    wanted = {"words": tf.VarLenFeature(tf.int64), "point": tf.FixedLenFeature([2, 2], tf.float32)}
    singly = records.map(lambda record: tf.parse_single_example(record, wanted))
    return each(
        tf,
        session,
        lambda: singly.batch(3).map(lambda found: (found["words"], found["point"])),
        lambda: singly.map(lambda found: tf.sparse.to_dense(found["words"])).padded_batch(
            4, [None]
        ),
        lambda: records.batch(3).map(lambda batch: tf.parse_example(batch, wanted)["words"]),
    )


def program_iterators(tf, session):
    data = tf.data
    count = tf.placeholder(tf.int64, [])
    training, testing = data.Dataset.range(count).batch(2), data.Dataset.range(7, 9).batch(count)
    shared = data.Iterator.from_structure(training.output_types, training.output_shapes)
    element, found = shared.get_next(), []
    found.append(outcome(tf, lambda: session.run(element)))
    for dataset in (training, testing, training):
        session.run(shared.make_initializer(dataset), {count: 3})
        found.append(drain(tf, session, element))
    found.append(outcome(tf, lambda: shared.make_initializer(data.Dataset.from_tensors(1.0))))
    found.append(outcome(tf, lambda: shared.initializer))
    found.append(outcome(tf, training.make_one_shot_iterator))
    handle = tf.placeholder(tf.string, [])
    chosen = data.Iterator.from_string_handle(handle, tf.int64, []).get_next()
    sources = data.Dataset.range(3), data.Dataset.range(10, 13), data.Dataset.from_tensors("x")
    handles = session.run([x.make_one_shot_iterator().string_handle() for x in sources])
    turns = [handles[n] for n in (0, 1, 1, 0, 2)]
    return found + [outcome(tf, lambda h=h: session.run(chosen, {handle: h})) for h in turns]


def program_a_function_reads_a_variable(tf, session):
    scale = tf.get_variable("scale", initializer=2.0, use_resource=True)
    dataset = tf.data.Dataset.from_tensor_slices([1.0, 2.0]).map(lambda x: x * scale)
    iterator = dataset.make_initializable_iterator()
    session.run(scale.initializer)
    session.run(iterator.initializer)
    return drain(tf, session, iterator.get_next())


def program_windows_and_buckets(tf, session):
    data, extra = tf.data.Dataset, tf.data.experimental
    pairs = data.zip((data.range(8), extra.Counter(3, -1)))

    def windows(*sizes):
        return pairs.window(*sizes).flat_map(lambda a, b: data.zip((a.batch(9), b.batch(9))))

    rows = data.range(1, 9).map(lambda n: ({"x": tf.range(n * 5 % 7)}, n))
    buckets = extra.bucket_by_sequence_length(lambda row, n: tf.size(row["x"]), [2, 5], [2, 2, 3])
    options = tf.data.Options()
    options.experimental_optimization.map_fusion = True
    return each(
        tf,
        session,
        *(lambda s=s: windows(*s) for s in ([3], [3, 1, 1, True], [3, 2, 2], [2, 5])),
        lambda: rows.apply(buckets).with_options(options),
    )


def program_csv_files(tf, session):
    Path("rows.csv").write_text('a;b;c\n1;2.5;"x;y"\n?;3;\n')
    csv, form = (
        tf.data.experimental.CsvDataset,
        {"header": True, "field_delim": ";", "na_value": "?"},
    )
    return each(
        tf,
        session,
        lambda: csv(["rows.csv"] * 2, [[7], tf.float32, [""]], **form),
        lambda: csv("rows.csv", [tf.int32, tf.float32], select_cols=[0, 1], **form),
    )


def program_tables(tf, session):
    contents = tf.lookup.KeyValueTensorInitializer(["a", "bc"], [1.5, 2.5])
    table = tf.lookup.StaticHashTable(contents, -1.0)
    session.run(tf.tables_initializer())
    lines = tf.data.Dataset.from_tensor_slices(["a z", "bc"])
    return session.run([table.size(), table.lookup(tf.constant([["bc"], ["a"]]))]), each(
        tf,
        session,
        lambda: lines.map(lambda x: tf.sparse.to_dense(table.lookup(tf.string_split([x])))),
        lambda: tf.data.Dataset.range(1).map(table.lookup),
    )


def program_eager_functions(tf, session):
    x, word = tf.constant([1.0, 2.0]), tf.constant("abc")
    y, n = tf.py_function(
        lambda x, s: (x * x * 3, len(s.numpy())), [x, word], [tf.float32, tf.int64]
    )
    z = tf.py_function(lambda a, b: tf.tanh(a) * b, [x / 3, x], tf.float32)
    doubled = tf.data.Dataset.range(2).map(
        lambda n: tf.py_function(lambda n: n.numpy() * 2, [n], tf.int64)
    )
    results = [y, n, z, tf.gradients(z, x), tf.numpy_function(np.negative, [x], tf.float32)]
    return session.run(results), each(tf, session, lambda: doubled)


def program_reductions(tf, session):
    data, only = tf.data.Dataset, tf.data.experimental.get_single_element
    rows, scale = data.from_tensor_slices({"x": [[1.0, 2], [3, 4]]}), tf.constant(2.0)
    results = [
        data.range(5).reduce(np.int64(0), lambda total, x: total + x),
        data.range(0).reduce("none", lambda state, _: state),
        rows.reduce((0, [0.0, 0]), lambda state, row: (state[0] + 1, state[1] + scale * row["x"])),
        rows.reduce(tf.zeros([0]), lambda seen, row: tf.concat([seen, row["x"]], 0)),
        data.from_tensor_slices(["1", "x"]).map(tf.string_to_number).reduce(0.0, tf.add),
        only(rows.batch(2)),
        only(rows),
        only(rows.take(0)),
    ]
    found = [outcome(tf, lambda x=x: session.run(x)) for x in results * 2]
    return found, outcome(tf, lambda: rows.reduce(0, lambda count, row: row["x"][0]))


def program_groups_and_choices(tf, session):
    data, more = tf.data.Dataset, tf.data.experimental
    ramps, several = data.range(1, 8).map(tf.range), [data.range(3), data.range(10, 12)]

    def padded(key, window):
        return window.padded_batch(2, [None]).map(lambda x: (key, x))

    found = each(
        tf,
        session,
        lambda: ramps.apply(more.group_by_window(lambda x: -x[-1] % 3, padded, 2)),
        lambda: data.range(9).apply(
            more.group_by_window(lambda x: x % 2, lambda _, x: x.batch(9), None, lambda k: k + 2)
        ),
        lambda: more.choose_from_datasets(several, data.range(2).repeat(2)),
        lambda: more.choose_from_datasets(several, data.range(2).repeat()),
    )
    [[_, drawn]] = each(tf, session, lambda: more.sample_from_datasets(several, [0.9, 0.1]))
    return found, sorted(drawn)


def program_csv_batches(tf, session):
    Path("a.csv").write_text(
        'y,n,big,x,text,none\n1,,1,2.5,"two\nlines",\n0,7,9876543210,3,"a ""b""",\n'
    )
    Path("b.csv").write_text("y,n,big,x,text,none\n1,NA,2,,c,\n")
    Path("c.tsv").write_text("1\ta\n2\tb\n3\tc\n")

    def table(*settings, **options):
        options = {"num_epochs": 1, "shuffle": False, **options}
        return tf.data.experimental.make_csv_dataset(*settings, **options)

    def typed(dataset):
        return {name: kind.name for name, kind in dataset.output_types.items()}

    plain = {"header": False, "field_delim": "\t", "column_names": ["n", "s"]}
    return typed(table("?.csv", 2, na_value="NA")), each(
        tf,
        session,
        lambda: table("?.csv", 2, label_name="y", na_value="NA"),
        lambda: table(
            "a.csv", 2, select_columns=["text", "n"], column_defaults=[[-1.0], tf.string]
        ),
        lambda: table("c.tsv", 2, num_epochs=None, **plain).take(2),
        lambda: table("a.csv", 2, label_name="z"),
        lambda: table("c.tsv", 2, header=False),
        lambda: tf.data.TextLineDataset(["c.tsv", "b.csv"], num_parallel_reads=2),
    )
