import json

import pytest

import systoflow as tf
from systoflow.estimator import experimental
from tests.runtime.train.estimator.line import estimator, points

OFTEN = {"run_every_secs": None, "run_every_steps": 1}


def last_step(model, hook):
    training = tf.estimator.TrainSpec(points(None), 8, [hook])
    evaluation = tf.estimator.EvalSpec(points(), throttle_secs=0)
    return tf.estimator.train_and_evaluate(model, training, evaluation)[0]["global_step"]


# At a rate of 0.5 the error is 4.5 / 2**step, and at 2 it stays 4.5. An evaluation is seen one step
# after its own.
@pytest.mark.parametrize(
    ("rate", "make", "limit", "least", "last"),
    [
        (0.5, experimental.stop_if_lower_hook, 1.2, 0, 3),
        (0.5, experimental.stop_if_higher_hook, 2, 0, 2),
        (0.5, experimental.stop_if_higher_hook, 2, 2, 8),
        (0.5, experimental.stop_if_no_decrease_hook, 1, 0, 8),
        (0.5, experimental.stop_if_no_increase_hook, 2, 0, 4),
        (2.0, experimental.stop_if_no_decrease_hook, 2, 2, 5),
    ],
)
def test_training_stops_when_the_evaluations_say(tmp_path, rate, make, limit, least, last):
    model = estimator(tmp_path, rate, save_checkpoints_steps=1)
    assert last_step(model, make(model, "error", limit, min_steps=least, **OFTEN)) == last
    assert model.get_variable_names() == ["global_step", "slope"]


def test_a_misspelt_metric_is_refused(tmp_path):
    model = estimator(tmp_path, save_checkpoints_steps=1)
    with pytest.raises(ValueError, match=r"no metric 'eror', only \['error', 'loss'\]"):
        last_step(model, experimental.stop_if_lower_hook(model, "eror", 1, **OFTEN))


def test_the_chief_stops_the_other_workers(tmp_path, monkeypatch):
    def monitored(job):
        cluster = {"ps": ["127.0.0.1:1"], "chief": ["127.0.0.1:2"], "worker": ["127.0.0.1:3"]}
        monkeypatch.setenv("TF_CONFIG", json.dumps({"cluster": cluster, "task": {"type": job}}))
        hook = experimental.make_early_stopping_hook(estimator(tmp_path), lambda: True)
        with tf.Graph().as_default():
            step = tf.train.get_or_create_global_step()
            return tf.train.MonitoredTrainingSession(
                server.target, job == "chief", hooks=[hook]
            ), step

    server = tf.train.Server.create_local_server()
    try:
        (chief, its_step), (worker, step) = monitored("chief"), monitored("worker")
        with chief, worker:
            worker.run(step)
            assert not worker.should_stop()
            chief.run(its_step)
            worker.run(step)
            assert chief.should_stop() and worker.should_stop()
    finally:
        server.stop()
