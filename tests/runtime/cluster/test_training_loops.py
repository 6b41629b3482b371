"""MonitoredTrainingSession, its hooks, Supervisor and summaries."""

import struct

import numpy as np
import pytest
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.record_writer import masked_crc32c

import systoflow as tf
from systoflow.client import summary
from tests.runtime.cluster.clusters import PATIENCE, eventually, in_thread


def events(path):
    data = path.read_bytes()
    while data:
        [size] = struct.unpack_from("<Q", data)
        record, data = data[12 : 12 + size], data[12 + size :]
        assert data[:4] == struct.pack("<I", masked_crc32c(record))
        yield Event.FromString(record)
        data = data[4:]


def scalars(folder):
    """(step, value) pairs by tag, from the folder's only event file."""
    [path], found = folder.glob("events.out.tfevents.*"), {}
    for event in events(path):
        for value in event.summary.value:
            found.setdefault(value.tag, []).append((event.step, value.simple_value))
    return found


def starts(folder):
    """The steps from which TensorBoard is told to forget an earlier run."""
    written = [event for path in folder.glob("events.*") for event in events(path)]
    return {event.step for event in written if event.session_log.status == SessionLog.START}


def count_to(last_step, folder, **options):
    """The steps that a new program takes."""
    with tf.Graph().as_default():
        step, seen = tf.train.get_or_create_global_step().assign_add(1), []
        hooks = [tf.train.StopAtStepHook(last_step=last_step)]
        with tf.train.MonitoredTrainingSession(
            checkpoint_dir=folder, hooks=hooks, **options
        ) as run:
            while not run.should_stop():
                seen.append(run.run(step))
    return seen


class Recorder(tf.train.SessionRunHook):
    def __init__(self, request=None):
        self.request, self.calls = request, []

    def begin(self):
        self.calls.append("begin")

    def after_create_session(self, session, coord):
        self.calls.append("created")

    def before_run(self, run_context):
        return self.request

    def after_run(self, run_context, run_values):
        self.calls.append(run_values.results)

    def end(self, session):
        self.calls.append("end")


def test_hooks_fetch_and_feed_beside_the_caller():
    x, y = tf.placeholder(tf.int32, []), tf.placeholder(tf.int32, [])
    total = x + y
    hook, idle = Recorder(tf.train.SessionRunArgs({"twice": x * 2}, {y: 10})), Recorder()
    with tf.train.MonitoredTrainingSession(hooks=[hook, idle]) as session:
        assert session.graph.finalized
        assert session.run([total], {x: 1}) == [11]
        with pytest.raises(RuntimeError, match="fed already"):
            session.run(total, {x: 1, y: 2})
    assert hook.calls == ["begin", "created", {"twice": 2}, "end"]
    assert idle.calls == ["begin", "created", None, "end"]
    assert session.should_stop()
    with pytest.raises(RuntimeError, match="closed"):
        session.run(total)


def test_an_error_skips_the_end_but_the_end_of_the_input_does_not():
    source, queue = tf.Variable(0), tf.FIFOQueue(2, tf.int32)
    supply = tf.FIFOQueue(3, tf.int32, shapes=[[]])
    tf.train.add_queue_runner(
        tf.train.QueueRunner(queue, [queue.enqueue(supply.dequeue() + source)])
    )
    with tf.control_dependencies([supply.enqueue_many([[1, 2, 3]])]):
        scaffold = tf.train.Scaffold(local_init_op=supply.close())
    take, failing, ending, got = queue.dequeue(), Recorder(), Recorder(), []
    with tf.train.MonitoredTrainingSession(scaffold=scaffold, hooks=[ending]) as session:
        while True:
            got.append(session.run(take))
    with pytest.raises(KeyError), tf.train.MonitoredTrainingSession(hooks=[failing]):
        raise KeyError
    assert (got, ending.calls[-1], failing.calls[-1]) == ([1, 2, 3], "end", "created")


def test_training_resumes_and_old_checkpoints_go(tmp_path):
    assert count_to(5, tmp_path, save_checkpoint_steps=2) == [1, 2, 3, 4, 5]
    assert count_to(5, tmp_path) == []
    assert count_to(8, tmp_path, save_checkpoint_steps=2) == [6, 7, 8]
    kept = sorted(path.stem for path in tmp_path.glob("*.safetensors"))
    assert kept == [f"model.ckpt-{step}" for step in (2, 4, 5, 7, 8)]


@pytest.mark.parametrize(
    ("damaged", "resumed"), [("model.ckpt-4.safetensors", [3, 4, 5]), ("checkpoint", [5])]
)
def test_a_truncated_file_warns_and_the_last_whole_checkpoint_is_used(tmp_path, damaged, resumed):
    count_to(4, tmp_path, save_checkpoint_steps=2)
    path = tmp_path / damaged
    path.write_bytes(path.read_bytes()[:30])
    with pytest.warns(RuntimeWarning, match=path.name):
        assert count_to(5, tmp_path) == resumed


def test_the_chief_writes_scalars_for_tensorboard(tmp_path):
    step, x = tf.train.get_or_create_global_step(), tf.placeholder(tf.float32, [])
    with tf.name_scope("model"):
        tf.summary.scalar("half", x / 2)
    tf.summary.scalar("whole part", tf.cast(x, tf.int32))
    bump, options = step.assign_add(1), {"save_summaries_steps": 2, "log_step_count_steps": 2}
    with tf.train.MonitoredTrainingSession(checkpoint_dir=tmp_path, **options) as session:
        for value in range(10, 15):
            session.run(bump, {x: value})
    written = scalars(tmp_path)
    assert written["model/half"] == [(1, 5), (3, 6), (5, 7)]
    assert written["whole_part"] == [(1, 10), (3, 12), (5, 14)]
    assert [step for step, rate in written["global_step/sec"] if rate > 0] == [2, 4]


@pytest.mark.parametrize("unwanted", ["save_summaries_steps", "log_step_count_steps"])
def test_a_resumed_run_tells_tensorboard_where_it_starts(tmp_path, unwanted):
    for last_step in (3, 5):
        count_to(last_step, tmp_path, **{unwanted: None})
    assert starts(tmp_path) == {1, 4}


def test_both_loops_leave_their_graph_and_events_under_a_url(tmp_path):
    tf.train.get_or_create_global_step()
    supervisor = tf.train.Supervisor(logdir=f"memory://{tmp_path.name}/supervisor")
    monitored = tf.train.MonitoredTrainingSession(summary_dir=f"memory://{tmp_path.name}/monitored")
    with supervisor.managed_session(), monitored:
        pass
    for loop in ("supervisor", "monitored"):
        paths = tf.gfile.Glob(f"memory://{tmp_path.name}/{loop}/events.*")
        written = [event for path in paths for event in tf.train.summary_iterator(path)]
        assert {"graph_def", "session_log"} <= {event.WhichOneof("what") for event in written}


def test_training_goes_on_without_tensorboards_library(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(summary, "is_available", lambda: False)
    step = tf.train.get_or_create_global_step().assign_add(1)
    tf.summary.scalar("step", step)
    with tf.train.MonitoredTrainingSession(checkpoint_dir=tmp_path) as session:
        assert session.run(step) == 1
    assert "pip install 'systoflow[cluster]'" in caplog.text


def test_logging_nan_and_final_hooks(capsys):
    x = tf.placeholder(tf.float32, [], name="x")
    final = tf.train.FinalOpsHook(x + 1, {x: 4})
    hooks = [tf.train.LoggingTensorHook({"x": x}, 2), tf.train.NanTensorHook(x, False), final]
    with tf.train.MonitoredSession(hooks=hooks) as session:
        for value in (0.5, 1.5, 2.5, np.nan):
            assert not session.should_stop()
            session.run(x, {x: value})
        with pytest.raises(RuntimeError, match="after should_stop"):
            session.run(x, {x: 0})
    assert (capsys.readouterr().err, final.final_ops_values) == ("x = 0.5\nx = 2.5\n", 5)
    with (
        pytest.raises(tf.train.NanLossDuringTrainingError, match="x:0"),
        tf.train.MonitoredSession(hooks=[tf.train.NanTensorHook(x)]) as session,
    ):
        session.run(x, {x: np.nan})


def test_a_fault_that_returns_after_every_recovery_is_raised():
    class Faulty(Recorder):
        def before_run(self, run_context):
            raise tf.errors.AbortedError("again")

    one, hook = tf.constant(1), Faulty()
    with pytest.raises(tf.errors.AbortedError), tf.train.MonitoredSession(hooks=[hook]) as session:
        session.run(one)
    assert hook.calls == ["begin", *["created"] * 6]


def test_a_worker_waits_for_the_chief_and_initialises_only_its_own(new_cluster):
    def connect(index, **options):
        with tf.Graph().as_default(), cluster.replica(index):
            shared = tf.Variable(index + 10, name="shared")
            with tf.device(f"/job:worker/task:{index}"):
                own = tf.Variable(index, collections=[tf.GraphKeys.LOCAL_VARIABLES])
            target = cluster.target(f"worker{index}")
            with tf.train.MonitoredTrainingSession(target, index == 0, **options) as session:
                return session.run([shared, own])

    cluster = new_cluster(worker=2).start()
    with pytest.raises(tf.errors.DeadlineExceededError, match="chief to initialise shared"):
        connect(1, max_wait_secs=0)
    waiting = in_thread(connect, 1)
    assert [connect(0), waiting.result(PATIENCE)] == [[10, 0], [10, 1]]


def test_a_variable_that_nothing_initialises_is_named():
    first = tf.Variable(1)
    tf.Variable(2, name="forgotten")
    with pytest.raises(RuntimeError, match="not restored or initialised: forgotten"):
        tf.train.MonitoredTrainingSession(scaffold=tf.train.Scaffold(first.initializer))


def test_a_supervisor_initialises_once_and_then_restores(tmp_path):
    def program():
        with tf.Graph().as_default():
            step = tf.train.get_or_create_global_step()
            bump = step.assign_add(1)
            supervisor = tf.train.Supervisor(
                logdir=tmp_path, save_model_secs=0, init_fn=lambda session: step.load(10, session)
            )
        with supervisor.managed_session() as session:
            reached = session.run(bump)
            supervisor.saver.save(session, supervisor.save_path, global_step=step)
        assert supervisor.should_stop()
        return reached

    assert [program(), program()] == [11, 12]
    assert tf.train.latest_checkpoint(tmp_path) == str(tmp_path / "model.ckpt-12")
    assert starts(tmp_path) == {10, 11}


def test_a_supervisors_threads_save_and_summarise(tmp_path):
    step = tf.train.get_or_create_global_step()
    bump = step.assign_add(7)
    tf.summary.scalar("twice", step * 2)
    supervisor = tf.train.Supervisor(
        logdir=tmp_path, save_model_secs=0.05, save_summaries_secs=0.05
    )
    with supervisor.managed_session() as session:
        session.run(bump)
        eventually(lambda: tf.train.latest_checkpoint(tmp_path).endswith("-7"))
        supervisor.summary_computed(session, session.run(supervisor.summary_op))
    assert (7, 14) in scalars(tmp_path)["twice"]


def test_a_supervisor_raises_its_threads_error_and_hides_the_end_of_the_input():
    supervisor = tf.train.Supervisor()
    with pytest.raises(ZeroDivisionError), supervisor.managed_session():
        supervisor.loop(0, lambda: 1 / 0)
        supervisor.wait_for_stop()
    with supervisor.managed_session():
        assert not supervisor.should_stop()
        raise tf.errors.OutOfRangeError("the end")
