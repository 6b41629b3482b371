"""No TensorFlow for this Python has tf.estimator, so the answers are worked out by hand."""

import os
import uuid
from pathlib import Path

import numpy as np
import pytest

import systoflow as tf
from tests.runtime.train.estimator.line import X, estimator, model_fn, points, receiver


def test_training_goes_on_from_the_last_checkpoint(tmp_path):
    def after(**limit):
        line = estimator(tmp_path).train(points(None), **limit)
        return line.get_variable_value("global_step"), line.get_variable_value("slope")

    assert after(steps=1) == (1, 1.5)
    assert after(steps=1) == after(max_steps=2) == (2, 2.25)
    assert after(max_steps=3) == (3, 2.625)


def test_training_ends_with_its_input_and_keeps_the_last_checkpoints(tmp_path):
    line = estimator(tmp_path, save_checkpoints_steps=2, keep_checkpoint_max=2).train(points(7))
    kept = sorted(path.stem for path in tmp_path.glob("*.safetensors"))
    assert kept == ["model.ckpt-6", "model.ckpt-7"]
    assert line.get_variable_names() == ["global_step", "slope"]


def test_a_listener_can_stop_the_training(tmp_path):
    class AtFour(tf.train.CheckpointSaverListener):
        def after_save(self, session, step):
            return step == 4

    line = estimator(tmp_path, save_checkpoints_steps=2)
    assert line.train(points(9), saving_listeners=[AtFour()]).get_variable_value("global_step") == 4


def test_evaluation_adds_up_its_batches_and_changes_nothing(tmp_path):
    line = estimator(tmp_path).train(points(), steps=1)
    whole = {"error": 2.25, "loss": (0.45 * 2 + 1.8) / 2, "global_step": 1}
    assert line.evaluate(points(batch=3)) == pytest.approx(whole)
    assert line.evaluate(points(None, 1), steps=1, name="first")["error"] == 1.5
    assert list((tmp_path / "eval_first").glob("events.*"))
    assert line.evaluate(points(), checkpoint_path=tmp_path / "model.ckpt-0")["error"] == 4.5


def test_predictions_come_one_example_at_a_time_and_leave_the_default_graph(tmp_path):
    line, graph = estimator(tmp_path).train(points(), steps=1), tf.get_default_graph()
    endless = line.predict(points(None, 3))
    assert next(endless) == {"x": 1, "y": 1.5}
    assert tf.get_default_graph() is graph
    assert list(line.predict(points(batch=3), "y")) == [{"y": y} for y in 1.5 * X]
    batches = line.predict(points(batch=3), yield_single_examples=False)
    assert [len(batch["y"]) for batch in batches] == [3, 1]


@pytest.mark.parametrize("is_url", [False, True])
def test_each_export_gets_a_new_folder(tmp_path, is_url):
    folder = f"memory://{uuid.uuid4().hex}" if is_url else tmp_path
    line = estimator(folder)
    with pytest.raises(ValueError, match="train the estimator first"):
        line.export_saved_model(f"{folder}/export", receiver)
    exports = [line.train(points()).export_saved_model(f"{folder}/export", receiver) for _ in "ab"]
    for export, slope in zip(sorted(exports), (1.5, 2.25), strict=True):
        with tf.Session(graph=tf.Graph()) as session:
            call = tf.saved_model.load(session, ["serve"], export).signature_def["serving_default"]
            assert session.run(call.outputs["y"].name, {call.inputs["x"].name: [[2]]}) == 2 * slope


def test_an_export_can_take_examples_or_raw_tensors(tmp_path):
    export, line = tf.estimator.export, estimator(tmp_path).train(points())
    feature = tf.train.Feature(float_list=tf.train.FloatList(value=[2]))
    example = tf.train.Example(features=tf.train.Features(feature={"x": feature}))
    with tf.Graph().as_default():
        raw = export.build_raw_serving_input_receiver_fn({"x": tf.placeholder(tf.float32, [7, 1])})
    parsing = export.build_parsing_serving_input_receiver_fn(
        {"x": tf.FixedLenFeature([1], tf.float32)}
    )
    for receiver_fn, value in ((raw, [[2]]), (parsing, [example.SerializeToString()])):
        model = tf.load_model(line.export_saved_model(tmp_path / "export", receiver_fn))
        with tf.Session(graph=model.graph) as session:
            assert session.run(model.output("y").tensor, {model.inputs[0].tensor: value}) == 3


def test_a_warm_start_takes_the_weights_but_not_the_step(tmp_path):
    estimator(tmp_path / "first").train(points(2))
    second = tf.estimator.Estimator(
        model_fn, tmp_path / "second", warm_start_from=tmp_path / "first"
    )
    second.train(points())
    assert [second.get_variable_value(name) for name in ("global_step", "slope")] == [1, 2.625]


def test_a_warm_start_is_what_is_evaluated_until_there_is_a_checkpoint(tmp_path):
    estimator(tmp_path / "first").train(points())
    second = tf.estimator.Estimator(model_fn, tmp_path / "new", warm_start_from=tmp_path / "first")
    assert second.evaluate(points())["error"] == 2.25
    assert next(second.predict(points()))["y"] == 1.5
    assert next(second.train(points()).predict(points()))["y"] == 2.25


def test_a_warm_start_takes_the_variables_that_it_names(tmp_path):
    def evaluated(*names, **renamed):
        settings = tf.estimator.WarmStartSettings(tmp_path / "first", *names, **renamed)
        line = tf.estimator.Estimator(model_fn, tmp_path / "new", warm_start_from=settings)
        return [line.evaluate(points())[key] for key in ("global_step", "error")]

    estimator(tmp_path / "first").train(points())
    assert evaluated("slo.*") == [0, 2.25]
    assert evaluated(["global_step"]) == [1, 4.5]
    with pytest.raises(tf.errors.NotFoundError, match="no 'older'"):
        evaluated(var_name_to_prev_var_name={"slope": "older"})
    with pytest.raises(ValueError, match="no variable matches"):
        evaluated("slop$")


def test_metrics_can_be_added(tmp_path):
    line = estimator(tmp_path).train(points())
    more = tf.estimator.add_metrics(line, lambda labels: {"size": tf.metrics.mean(abs(labels))})
    assert more.evaluate(points()) == line.evaluate(points()) | {"size": 4.5}


def test_an_export_holds_its_vocabulary_and_can_be_called(tmp_path):
    def numbering(features, mode):
        table = tf.contrib.lookup.index_table_from_file(vocabulary, num_oov_buckets=1)
        words = tf.contrib.lookup.index_to_string_table_from_file(vocabulary)
        said = {
            "number": (numbers := table.lookup(features["word"])),
            "word": words.lookup(numbers),
        }
        step = tf.train.get_global_step().assign_add(1)
        return tf.estimator.EstimatorSpec(mode, said, tf.constant(0.0), step)

    def words():
        return {"word": tf.placeholder_with_default(["a"], [None])}

    (vocabulary := tmp_path / "words.txt").write_bytes("\ufeffa\r\nb\r\n".encode())
    trained = tf.estimator.Estimator(numbering, tmp_path).train(words, steps=1)
    export = trained.export_saved_model(
        tmp_path / "export", lambda: tf.estimator.export.ServingInputReceiver(*[words()] * 2)
    )
    vocabulary.unlink()
    predict = tf.contrib.predictor.from_saved_model(export)
    said = predict({"word": ["b", "z", "a"]})
    assert (said["number"].tolist(), said["word"].tolist()) == ([1, 2, 0], [b"b", b"UNK", b"a"])
    with pytest.raises(ValueError, match=r"no input 'words'.*'word'"):
        predict({"words": ["a"]})


def test_a_loss_that_diverges_is_an_error(tmp_path):
    with pytest.raises(tf.train.NanLossDuringTrainingError):
        estimator(tmp_path, rate=1e30).train(points(9))


def test_steps_that_are_never_counted_get_a_warning(tmp_path, caplog):
    def uncounted(features, mode):
        return tf.estimator.EstimatorSpec(mode, loss=tf.constant(0.0), train_op=tf.group(features))

    estimator(tmp_path / "counted").train(points())
    assert "global step" not in caplog.text
    tf.estimator.Estimator(uncounted, tmp_path).train(points())
    assert "Nothing adds to the global step" in caplog.text


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (lambda x, y: None, "takes `features`"),
        (lambda features: None, "must give an EstimatorSpec"),
        (lambda features: tf.estimator.EstimatorSpec("infer", features), "'train' needs loss"),
        (lambda features, labels: tf.estimator.EstimatorSpec("eval", loss=labels), "a scalar"),
    ],
)
def test_a_bad_model_fn_is_explained(tmp_path, bad, message):
    with pytest.raises(ValueError, match=message):
        tf.estimator.Estimator(bad, tmp_path).train(lambda: ({"x": tf.constant(X)}, tf.constant(X)))


def test_arrays_are_batched_across_epochs_and_shuffled_in_step():
    def batches(**options):
        rows = np.arange(5)
        input_fn = tf.estimator.inputs.numpy_input_fn({"x": rows}, -rows, 4, 2, **options)
        got = []
        with tf.Graph().as_default():
            tf.set_random_seed(0)
            features, labels = input_fn()
            with tf.train.MonitoredSession() as session:
                while True:
                    x, y = session.run([features["x"], labels])
                    assert (x == -y).all()
                    got.append(x.tolist())
        return got

    assert batches(shuffle=False) == [[0, 1, 2, 3], [4, 0, 1, 2], [3, 4]]
    assert batches(shuffle=True) == batches(shuffle=True) != batches(shuffle=False)
    assert sorted(np.concatenate(batches(shuffle=True))[:5]) == [0, 1, 2, 3, 4]
    with pytest.raises(ValueError, match="same number of rows"):
        tf.estimator.inputs.numpy_input_fn(X, X[1:], shuffle=False)


def test_an_export_has_its_extra_assets_and_its_shapes(tmp_path):
    (tmp_path / "words").write_text("a")
    line, assets = estimator(tmp_path).train(points()), {"text/words.txt": tmp_path / "words"}
    folder = Path(os.fsdecode(line.export_saved_model(tmp_path / "export", receiver, assets)))
    assert (folder / "assets.extra/text/words.txt").read_text() == "a"
    with tf.Session(graph=tf.Graph()) as session:
        call = tf.saved_model.load(session, ["serve"], folder).signature_def["serving_default"]
    assert [dim.size for dim in call.inputs["x"].tensor_shape.dim] == [-1, 1]


def test_a_hook_adds_its_own_events_to_the_estimator_s_file(tmp_path):
    class Marker(tf.train.SessionRunHook):
        def after_run(self, run_context, run_values):
            tf.summary.FileWriterCache.get(tmp_path).add_scalars({"mark": 1})

    estimator(tmp_path).train(points(2), [Marker()])
    tf.summary.FileWriterCache.clear()
    [path] = tmp_path.glob("events.*")
    tags = [x.tag for event in tf.train.summary_iterator(path) for x in event.summary.value]
    assert sorted(tags) == ["loss", "mark", "mark"]


def test_a_listener_hears_of_each_step_s_checkpoint_once(tmp_path):
    class Listener(tf.train.CheckpointSaverListener):
        def after_save(self, session, step):
            steps.append(step)

    steps = []
    estimator(tmp_path, save_checkpoints_steps=2).train(points(4), saving_listeners=[Listener()])
    assert steps == [0, 2, 4]


def test_a_metric_that_is_a_summary_reaches_tensorboard(tmp_path):
    def pictures():
        picture = tf.summary.image("seen", tf.zeros([1, 2, 2, 1]))
        return {"picture": (picture, tf.no_op()), "word": (tf.constant("text"), tf.no_op())}

    tf.estimator.add_metrics(estimator(tmp_path).train(points()), pictures).evaluate(points())
    [path] = tmp_path.glob("eval/events.*")
    tags = [x.tag for event in tf.train.summary_iterator(path) for x in event.summary.value]
    assert sorted(tags) == ["error", "loss", "picture/0"]


def test_the_config_may_get_its_folder_from_the_environment(monkeypatch):
    monkeypatch.setenv("TF_CONFIG", '{"model_dir": "memory://run"}')
    config = tf.estimator.RunConfig(save_checkpoints_steps=5)
    assert tf.estimator.Estimator(model_fn, config=config).model_dir == "memory://run"
    assert config.save_checkpoints_secs is None
