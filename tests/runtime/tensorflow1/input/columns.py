"""Programs that use `tf.feature_column`, hashes and sparse embeddings."""

from pathlib import Path

import numpy as np

from tests.runtime.tensorflow1.input.harness import described, outcome

PEOPLE = {
    "age": np.array([22, 30, 58, 41]),
    "school": np.array(["BA", "", "PhD", "other"]),
    "pets": np.array([[0, 2], [1, 1], [-1, -1], [2, -1]]),
    "place": np.float32([[0, 1], [2.5, -1], [1, 1], [9, 0]]),
}


def ramp(shape, dtype=None, partition_info=None):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


def layers(tf, session, features, *columns):
    def run(column):
        y = tf.feature_column.input_layer(features, column)
        session.run([tf.global_variables_initializer(), tf.tables_initializer()])
        return described(tf, session, y)[1:]

    return [outcome(tf, lambda column=column: run(column)) for column in columns]


def program_numbers(tf, session):
    kit = tf.feature_column
    age, place = kit.numeric_column("age"), kit.numeric_column("place", 2)
    halved = kit.numeric_column("age", normalizer_fn=lambda x: x / 2)
    return layers(
        tf,
        session,
        PEOPLE,
        [place, halved],
        [kit.bucketized_column(age, [30, 50]), age],
        kit.bucketized_column(halved, [15]),
        kit.bucketized_column(place, [0, 2.5]),
        kit.embedding_column(kit.bucketized_column(place, [0, 2.5]), 2, initializer=ramp),
        kit.numeric_column("height"),
        [age, halved],
        [],
    )


def program_categories(tf, session):
    kit = tf.feature_column
    listed, schools = kit.categorical_column_with_vocabulary_list, ["PhD", "BA"]
    Path("schools").write_text("PhD\nBA\n")
    columns = [
        listed("school", schools),
        listed("school", schools, default_value=0),
        listed("school", schools, num_oov_buckets=3),
        listed("age", [58, 22], num_oov_buckets=3),
        kit.categorical_column_with_vocabulary_file("school", "schools"),
        kit.categorical_column_with_hash_bucket("school", 5),
        kit.categorical_column_with_hash_bucket("age", 5, tf.int64),
        kit.categorical_column_with_hash_bucket("age", 5),
        kit.categorical_column_with_identity("pets", 3),
        kit.categorical_column_with_identity("pets", 2, default_value=0),
    ]
    return layers(tf, session, PEOPLE, *map(kit.indicator_column, columns), columns[0])


def program_embeddings(tf, session):
    kit = tf.feature_column
    pets = kit.categorical_column_with_identity("pets", 3)
    columns = [kit.embedding_column(pets, 2, way, ramp) for way in ("mean", "sqrtn", "sum")]
    columns.append(kit.embedding_column(pets, 2, initializer=ramp, max_norm=2, trainable=False))
    found = layers(tf, session, PEOPLE, *columns)
    return found, [x.name for x in tf.trainable_variables()]


def program_momentum_where_values_are_absent(tf, session):
    kit, ids = tf.feature_column, tf.placeholder(tf.int64, [None, 2])
    column = kit.embedding_column(kit.categorical_column_with_identity("id", 3), 1, "sum", ramp)
    loss = tf.reduce_sum(kit.input_layer({"id": ids}, [column]))
    step = tf.train.MomentumOptimizer(1.0, 0.5).minimize(loss)
    session.run(tf.global_variables_initializer())
    for batch in [[0, 1]], [[-1, 2]], [[-1, -1], [2, 2]]:
        session.run(step, {ids: batch})
    return session.run(tf.trainable_variables())


def program_parsed(tf, session):
    kit = tf.feature_column
    columns = [
        kit.numeric_column("point", [2, 2]),
        kit.numeric_column("absent", 2, default_value=7),
        kit.indicator_column(kit.categorical_column_with_identity("words", 3)),
        kit.indicator_column(kit.categorical_column_with_vocabulary_list("name", ["n2", "n0"])),
    ]
    records = list(tf.io.tf_record_iterator("examples.tfrecord"))
    features = tf.parse_example(records, kit.make_parse_example_spec(columns))
    return layers(tf, session, features, columns)


def program_hashes(tf, session):
    """Every branch of the hash, which goes by the length."""
    lengths = [*range(18), 31, 32, 33, 63, 64, 65, 127, 128, 129, 300]
    words = [bytes((37 * i + n) % 255 + 1 for i in range(n)) for n in lengths]
    return [str(x) for x in session.run(tf.string_to_hash_bucket_fast(words, 2**63 - 1))]


def program_sparse_embeddings(tf, session):
    ids, places = tf.sparse_placeholder(tf.int64), [[0, 0], [0, 1], [1, 0], [2, 1]]
    weights = tf.SparseTensor(places, [2.0, 0.5, 1, 3], [3, 2])
    table, feeds = (
        tf.constant(ramp([4, 2])),
        {ids: tf.SparseTensorValue(places, [1, 3, 0, 1], [3, 2])},
    )
    return [
        session.run(tf.nn.embedding_lookup_sparse(table, ids, given, combiner=way), feeds)
        for given in (None, weights)
        for way in ("mean", "sqrtn", "sum")
    ]
