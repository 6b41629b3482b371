"""What TensorFlow's recorded answers do not show: sessions, threads, eager mode, files, tasks."""

import functools
import gc
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import systoflow as tf
from tests.runtime.tensorflow1.input.harness import drain


@pytest.fixture
def session():
    with tf.Graph().as_default(), tf.Session() as session:
        yield session


def next_of(dataset):
    return dataset.make_one_shot_iterator().get_next()


def prefetchers():
    return [thread for thread in threading.enumerate() if thread.name == "prefetch"]


def test_each_session_and_each_imported_copy_has_its_own_place(session):
    element = next_of(tf.data.Dataset.range(3).map(lambda x: x * 2))
    [copy] = tf.import_graph_def(session.graph_def, return_elements=[element.name])
    assert [session.run(x) for x in (element, element, copy)] == [0, 2, 0]
    with tf.Session() as other:
        assert other.run(element) == 0


def test_threads_share_the_elements_out(session):
    element = next_of(tf.data.Dataset.range(200).map(lambda x: x + 1).prefetch(2))
    with ThreadPoolExecutor(4) as pool:
        shares = pool.map(lambda _: drain(tf, session, element, most=300), range(4))
        assert sorted(x for share in shares for x in share) == list(range(1, 201))


def test_a_fed_or_fetched_array_may_be_changed_afterwards(session):
    rows, fed = tf.placeholder(tf.float64), np.ones((1, 2))
    dataset = tf.data.Dataset.from_tensor_slices(rows).map(lambda x: x * 2).cache().repeat()
    iterator = dataset.make_initializable_iterator()
    session.run(iterator.initializer, {rows: fed})
    fed[:] = 5
    session.run(iterator.get_next())[:] = 7
    assert session.run(iterator.get_next()).tolist() == [2, 2]


def test_prefetching_ends_with_its_pass_or_its_session(session):
    iterator = tf.data.Dataset.range(9).repeat().prefetch(1).make_initializable_iterator()
    started = set()
    for _ in range(3):
        session.run(iterator.initializer)
        session.run(iterator.get_next())
        started.update(prefetchers())
    session.close()
    for thread in started:
        thread.join(20)
    assert len(started) >= 3
    assert not any(thread.is_alive() for thread in started)


def test_a_step_that_times_out_loses_no_prefetched_element(session):
    go = threading.Event()
    slow = tf.data.Dataset.from_generator(lambda: (n for n in range(2) if go.wait()), tf.int32)
    element = next_of(slow.prefetch(1))
    with pytest.raises(tf.errors.DeadlineExceededError):
        session.run(element, options=tf.RunOptions(timeout_in_ms=20))
    go.set()
    assert drain(tf, session, element) == [0, 1]


def test_a_search_without_end_obeys_the_timeout(session):
    element = next_of(tf.data.Dataset.range(3).repeat().filter(lambda x: x > 5))
    with pytest.raises(tf.errors.DeadlineExceededError):
        session.run(element, options=tf.RunOptions(timeout_in_ms=20))


def test_an_error_in_a_function_names_its_line(session):
    element = next_of(tf.data.Dataset.from_tensors("x").map(lambda x: tf.string_to_number(x)))
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"(?s)'x' is not.*test_datasets.py"):
        session.run(element)


def test_a_missing_file_is_reported_once(session, tmp_path):
    (tmp_path / "b").write_text("line")
    element = next_of(tf.data.TextLineDataset([tmp_path / "a", tmp_path / "b"]))
    assert drain(tf, session, element) == ["NotFoundError", b"line"]


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ("1;2", "give that as field_delim"),
        ("", "the line is empty"),
        ("x,y", "in field 0, 'x' is not a valid float32"),
        ('1,2"', "field 1 has a quote"),
        ("1,2".encode("utf-16"), "UTF-16"),
    ],
)
def test_a_bad_csv_record_is_shown_with_the_cause(session, record, cause):
    with pytest.raises(tf.errors.InvalidArgumentError, match=cause):
        session.run(tf.decode_csv(record, [0.0, 0.0]))


def test_eager_loops():
    with tf.eager_mode():
        scale, calls = tf.Variable(2.0), []
        shift = tf.constant(1.0) * 1

        def counted():
            calls.append(None)
            yield from range(8)

        numbers = tf.data.Dataset.from_generator(counted, tf.float32, []).cache()
        batches = numbers.shuffle(8, seed=1).map(lambda x: {"y": x * scale + shift}).batch(8)
        [first] = [batch["y"].numpy().tolist() for batch in batches]
        scale.assign(-2.0)
        [second] = [batch["y"].numpy().tolist() for batch in batches.prefetch(1)]
        assert sorted(first) == list(range(1, 17, 2))
        assert sorted(second) == list(range(-13, 3, 2))
        assert second != [2 - y for y in first]
        assert len(calls) == 1
        nested = tf.data.Dataset.range(3).flat_map(
            lambda n: numbers.take(n).map(lambda x: x + shift)
        )
        assert list(map(float, nested)) == [1, 1, 2]
        shuffled = tf.data.Dataset.zip((numbers.shuffle(8, seed=3), numbers.shuffle(8, seed=3)))
        assert all(a == b for a, b in shuffled)


def test_an_eager_loop_that_is_left_stops_prefetching():
    with tf.eager_mode():
        for _ in tf.data.Dataset.range(9).repeat().prefetch(1):
            started = prefetchers()
            break
        gc.collect()
        for thread in started:
            thread.join(20)
        assert started
        assert not any(thread.is_alive() for thread in started)


def test_a_graph_cannot_be_looped_over(session):
    with pytest.raises(RuntimeError, match="use get_next"):
        list(tf.data.Dataset.range(3))


RESUME = """
import systoflow as tf
graph = tf.load_graph("model.meta")
with tf.Session(graph=graph) as session:
    session.run([v.initializer for v in graph.get_collection("local_variables")])
    coordinator = tf.train.Coordinator()
    threads = tf.train.start_queue_runners(session, coordinator)
    print(sorted(session.run("queued:0").tolist()), session.run("mapped:0"))
    for name in "queued:0", "python:0":
        try:
            session.run(name)
        except tf.errors.OpError as error:
            print(type(error).__name__)
    coordinator.request_stop()
    coordinator.join(threads)
"""


def test_pipelines_and_queue_runners_are_kept_in_meta_files(session, tmp_path):
    (tmp_path / "a.csv").write_text("1\n2\n3\n")
    _, line = tf.TextLineReader().read(tf.train.string_input_producer(["a.csv"], num_epochs=1))
    tf.identity(tf.train.shuffle_batch(tf.decode_csv(line, [0]), 3, 10, 2), "queued")
    lines = tf.data.Dataset.from_tensors("a.csv").flat_map(tf.data.TextLineDataset)
    tf.identity(next_of(lines.map(tf.string_to_number).batch(3)), "mapped")
    tf.identity(tf.py_func(lambda: 1, [], tf.int64), "python")
    tf.train.export_meta_graph(tmp_path / "model.meta")
    assert __file__.encode() not in (tmp_path / "model.meta").read_bytes()
    printed = subprocess.check_output([sys.executable, "-c", RESUME], cwd=tmp_path, text=True)
    assert printed.splitlines() == ["[1, 2, 3] [1. 2. 3.]", "OutOfRangeError", "NotFoundError"]


def test_a_plain_program_imports_none_of_this():
    program = (
        "import sys, systoflow as tf; x = tf.Variable(1.0); tf.train.Saver();"
        "tf.train.AdamOptimizer().minimize(x * x); tf.Session().run(x.initializer);"
        "print(*sys.modules)"
    )
    modules = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    heavy = {"systoflow.train.data", "fsspec", "google.protobuf", "google_crc32c", "PIL"}
    assert not modules & heavy


def test_an_imported_function_reads_the_imported_variable(session, tmp_path):
    scale = tf.Variable(2.0, name="scale")
    ones = tf.data.Dataset.from_tensors(1.0)
    iterator = ones.flat_map(lambda _: ones.map(lambda x: x * scale)).make_initializable_iterator()
    element = iterator.get_next()
    tf.train.export_meta_graph(tmp_path / "model.meta")
    tf.train.import_meta_graph(tmp_path / "model.meta", import_scope="copy")
    session.run(tf.global_variables_initializer())
    session.run(scale.assign(5.0))
    session.run(f"copy/{iterator.initializer.name}")
    assert session.run(f"copy/{element.name}") == 2


def test_a_sparse_tensor_is_cast_fed_and_evaluated(session):
    halves = tf.cast(tf.SparseTensor([[1]], [2.5], [2]), tf.int32)
    assert tf.sparse.to_dense(halves).eval().tolist() == [0, 2]
    words = tf.string_split(["a b"])
    assert words.eval().values.tolist() == [b"a", b"b"]
    fed = tf.SparseTensorValue([[0, 1]], ["z"], [1, 2])
    assert session.run(tf.sparse.to_dense(words), {words: fed}).tolist() == [[b"", b"z"]]


def test_a_loop_may_join_many_datasets(session):
    joined = functools.reduce(tf.data.Dataset.concatenate, [tf.data.Dataset.range(2)] * 1500)
    assert session.run(next_of(joined.batch(5000))).tolist() == [0, 1] * 1500


def test_a_csv_file_may_have_empty_lines_and_a_bad_row_is_named_by_its_line(session, tmp_path):
    (path := tmp_path / "a.csv").write_text('\nn,s\n1,"a\n\nb"\n \n2,5" nail\n,c\n\n')
    row = next_of(tf.data.experimental.CsvDataset(path, [[7], [""]], header=True))
    assert session.run(row) == (1, b"a\n\nb")
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"a\.csv, line 7: .* a quote"):
        session.run(row)
    assert drain(tf, session, row) == [(7, b"c")]


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (b"x;y\n1;2\n", "to split at ';'"),
        ("x,y\n1,2\n".encode("utf-16"), "UTF-16"),
        (b"Sales\nx,y\n1,2\n", r"no column 'y' among \['Sales'\]"),
        (b"", "does not start with the names"),
    ],
)
def test_a_csv_file_whose_header_cannot_be_read_is_refused(tmp_path, contents, cause):
    (tmp_path / "a.csv").write_bytes(contents)
    with pytest.raises(ValueError, match=cause):
        tf.data.experimental.make_csv_dataset(tmp_path / "a.csv", 1, label_name="y")


def test_a_reduction_of_groups_is_kept_in_a_graph_file(session, tmp_path):
    pairs = tf.data.experimental.group_by_window(lambda x: x % 2, lambda _, x: x.batch(2), 2)
    dataset = tf.data.Dataset.range(4).apply(pairs)
    total = dataset.reduce(np.int64(0), lambda total, pair: total + tf.reduce_prod(pair))
    tf.save_graph(tmp_path / "graph.npz")
    assert tf.Session(graph=tf.load_graph(tmp_path / "graph.npz")).run(total.name) == 3


def test_a_reduction_is_done_at_once_in_eager_mode():
    with tf.eager_mode():
        assert tf.data.Dataset.range(4).reduce(np.int64(1), tf.add).numpy() == 7
