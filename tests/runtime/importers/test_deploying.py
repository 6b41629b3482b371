"""From a trained graph to int8 and to ONNX, checked on the array's model and on onnxruntime."""

import tracemalloc

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

import systoflow as tf
from tests.cli import systoflow
from tests.onnx_models import host_ops, oracle, run
from tests.systolic import running

IMAGES = np.random.default_rng(0).standard_normal((40, 8, 8, 3), np.float32)


@pytest.fixture
def session():
    with tf.Graph().as_default(), tf.Session() as session:
        tf.set_random_seed(0)
        yield session


def train(session, x, logits, feed=(), steps=5):
    labels = np.arange(len(IMAGES)) % logits.shape[1]
    loss = tf.losses.sparse_softmax_cross_entropy(labels, logits)
    updates = [tf.train.AdamOptimizer(0.02).minimize(loss), *tf.get_collection("update_ops")]
    session.run(tf.global_variables_initializer())
    for _ in range(steps):
        session.run(updates, {x: IMAGES, **dict(feed)})


def residual_network(session):
    x = tf.placeholder(tf.float32, [None, 8, 8, 3], "image")
    training = tf.placeholder_with_default(False, [])

    def normalized(y, **options):
        return tf.layers.batch_normalization(y, momentum=0.5, training=training, **options)

    gains = tf.constant_initializer([1, -1, 0.5, -2, 1, 1, 1, 1])
    y = tf.layers.conv2d(x, 8, 3, padding="same", name="stem")
    y = tf.nn.relu6(normalized(y, gamma_initializer=gains))
    filters = tf.get_variable("depthwise", [3, 3, 8, 1])
    y = tf.nn.relu(y + normalized(tf.nn.depthwise_conv2d(y, filters, [1] * 4, "SAME")))
    y = tf.layers.max_pooling2d(y, 2, 2)
    y = tf.concat([y, tf.nn.swish(tf.layers.conv2d(y, 8, 1))], -1)
    y = tf.layers.dropout(tf.layers.average_pooling2d(y, 2, 2), training=training)
    y = tf.nn.relu(normalized(tf.layers.dense(tf.layers.flatten(y), 16, use_bias=False)))
    y = tf.cond(training, lambda: tf.nn.dropout(y, rate=0.1), lambda: y)
    logits = tf.layers.dense(y, 5, name="head")
    train(session, x, logits, {training: True})
    return x, logits


def on_array(model, images):
    feeds = {model.inputs[0].tensor: images}
    [y], metadata = running.run("fast", None, [model.outputs[0].tensor], feeds)
    return y, metadata


def error(got, want):
    return np.linalg.norm(got - want) / np.linalg.norm(want - want.mean())


def exported(model, folder, **ports):
    tf.export_onnx(model, folder / "model.onnx", **ports)
    onnx.checker.check_model(folder / "model.onnx", full_check=True)
    onnxruntime.InferenceSession(folder / "model.onnx")  # Its optimiser must take the file too.
    return onnx.load(folder / "model.onnx")


def test_a_trained_network_becomes_one_program_here_and_through_onnx(session, tmp_path):
    x, logits = residual_network(session)
    want = session.run(logits, {x: IMAGES})
    model = tf.quantize_model(session, IMAGES, inputs=x, outputs={"logits": logits})
    got, metadata = on_array(model, IMAGES)
    assert error(got, want) < 0.05
    assert (len(metadata.programs), host_ops(metadata)) == (1, ["Quantize", "Dequantize"])

    file = exported(model, tmp_path)
    [again], metadata = run(tmp_path / "model.onnx", {"image": IMAGES}, "fast")
    np.testing.assert_array_equal(again, got)
    assert (len(metadata.programs), host_ops(metadata)) == (1, ["Quantize", "Dequantize"])
    assert error(oracle(file, {"image": IMAGES})[0], got) < 0.02
    ops = [node.op_type for node in file.graph.node]
    assert (ops.count("Transpose"), ops.count("Mul"), ops.count("Add")) == (2, 1, 1)
    stored = [numpy_helper.to_array(each) for each in file.graph.initializer]
    assert {each.dtype.name for each in stored if each.ndim > 1} == {"uint8"}
    assert sum(each.dtype == np.int32 and each.any() for each in stored) == 5


@pytest.mark.parametrize("layers", ["dense", "convolution", "shared"])
def test_onnxruntime_s_default_kernels_do_not_saturate(session, tmp_path, layers):
    x = tf.placeholder(tf.float32, [None, 8, 8, 3], "image")
    ones = {"kernel_initializer": tf.ones_initializer()}  # Every weight is 127.
    layer = (
        tf.layers.Conv2D(3, 3, **ones) if layers == "convolution" else tf.layers.Dense(8, **ones)
    )
    y = layer(x if layers == "convolution" else tf.reshape(x, [-1, 8]))
    y = layer(y) if layers == "shared" else y
    session.run(tf.global_variables_initializer())
    model = tf.quantize_model(session, IMAGES, inputs=x, outputs=y)
    exported(model, tmp_path)
    [got] = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"image": IMAGES})
    assert error(got, on_array(model, IMAGES)[0]) < 0.01


def test_a_float_export_gives_the_sessions_answers(session, tmp_path):
    x, logits = residual_network(session)
    outputs = {"scores": tf.nn.softmax(logits), "classes": tf.argmax(logits, 1)}
    file = exported(session, tmp_path, inputs=x, outputs=outputs)
    assert [y.name for y in file.graph.output] == list(outputs)
    for got, want in zip(oracle(file, {"image": IMAGES}), outputs.values(), strict=True):
        np.testing.assert_allclose(got, session.run(want, {x: IMAGES}), atol=1e-5)


def test_each_kind_of_resize_is_exported(session, tmp_path):
    x = tf.placeholder(tf.float32, [None, 8, 8, 3], "image")
    ys = [
        tf.image.resize_images(x, [5, 11], method, corners)
        for method in range(4)
        for corners in (False, True)
    ]
    ys += [
        tf.image.resize_bicubic(x, [16, 3], half_pixel_centers=True),
        tf.image.resize_images(x[0], tf.shape(x)[:2] // 4),
    ]
    file = exported(session, tmp_path, inputs=x, outputs={f"y{n}": y for n, y in enumerate(ys)})
    for got, want in zip(
        oracle(file, {"image": IMAGES}), session.run(ys, {x: IMAGES}), strict=True
    ):
        np.testing.assert_allclose(got, want, atol=1e-4)


def test_a_network_that_enlarges_its_pictures_is_the_same_through_onnx(session, tmp_path):
    x = tf.placeholder(tf.float32, [None, 8, 8, 3], "image")
    y = tf.layers.conv2d(tf.image.resize_bilinear(tf.layers.conv2d(x, 4, 1, 2), [7, 7]), 2, 1)
    session.run(tf.global_variables_initializer())
    model = tf.quantize_model(session, IMAGES, inputs=x, outputs=y)
    want, _ = on_array(model, IMAGES)
    assert error(oracle(exported(model, tmp_path), {"image": IMAGES})[0], want) < 0.02
    np.testing.assert_array_equal(
        run(tmp_path / "model.onnx", {"image": IMAGES}, "fast")[0][0], want
    )


def test_the_command_quantises_a_saved_model_just_as_the_call_does(session, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x, logits = residual_network(session)
    tf.saved_model.simple_save(session, "saved", {"x": x}, {"y": logits})
    np.save("x.npy", IMAGES)
    systoflow("quantize", "saved", "--calibration", "x.npy", "-o", "int8.onnx")
    systoflow(
        "run", "int8.onnx", "-i", "x.npy", "-o", "y.npz", "--backend", "fast", "--require-offload"
    )
    want, _ = on_array(tf.quantize_model(tf.load_model("saved"), {"x": IMAGES}), IMAGES)
    np.testing.assert_array_equal(np.load("y.npz")["y"], want)


@pytest.mark.parametrize("bits", [8, 4])
def test_the_ranges_that_were_learned_are_the_ones_used(session, tmp_path, bits):
    def rounded(x, low, high):
        bounds = tf.Variable(np.float32(low)), tf.Variable(np.float32(high))
        if np.ndim(low):
            return tf.fake_quant_with_min_max_vars_per_channel(x, *bounds, bits, narrow_range=True)
        return tf.fake_quant_with_min_max_vars(x, *bounds, bits)

    x = tf.placeholder(tf.float32, [None, 8, 8, 3], "image")
    filters = rounded(tf.get_variable("filters", [3, 3, 3, 4]), [-0.2] * 4, [0.2, 0.2, 0.3, 0.1])
    y = tf.nn.conv2d(rounded(x, -1, 1.5), filters, 2, "SAME")
    y = rounded(tf.nn.relu(y * [1, -2, 0.5, -1] + 0.1), 0, 0.5)
    weights = rounded(tf.get_variable("weights", [5, 64]), -0.2, 0.3)
    logits = rounded(tf.matmul(tf.layers.flatten(y), weights, transpose_b=True), -0.7, 1)
    train(session, x, logits)
    want, (low, high) = session.run([logits, logits.op.inputs[1:]], {x: IMAGES})
    assert (low, high) != (np.float32(-0.7), 1)

    # Data with other ranges altogether must not change them.
    model = tf.quantize_model(session, IMAGES / 3, inputs=x, outputs=logits)
    got, metadata = on_array(model, IMAGES)
    step = (high - low) / (2**bits - 1)
    assert len(metadata.programs) == 1
    for y in got, oracle(exported(model, tmp_path), {"image": IMAGES})[0]:
        assert np.abs(y - want).max() < 1.01 * step and np.mean(np.abs(y - want) < 1e-5) > 0.95
    [floats] = oracle(exported(session, tmp_path, inputs=x, outputs=logits), {"image": IMAGES})
    assert np.mean(np.abs(floats - want) < 1e-5) > 0.98


def dense(session, shape=(None, 6), dtype=tf.float32):
    x = tf.placeholder(dtype, shape, "x")
    y = tf.layers.dense(tf.layers.dense(x, 64, tf.nn.relu, name="first"), 3, name="last")
    session.run(tf.global_variables_initializer())
    return {"inputs": x, "outputs": y}


ROWS = IMAGES.reshape(-1, 6)[:50]


@pytest.mark.parametrize("batch", [None, 1, 8])
def test_calibration_data_may_come_in_any_usual_form(session, batch):
    ports = dense(session, (batch, 6))
    forms = ROWS, ROWS.astype(np.float64), {"x": ROWS}, {ports["inputs"]: ROWS}
    forms += np.array_split(ROWS, 3), ({"x:0": part} for part in np.array_split(ROWS, 2))
    forms += (list(ROWS), ROWS.tolist()) if batch != 8 else ()
    models = [tf.quantize_model(session, form, **ports) for form in forms]
    scales = [
        [op.inputs[1].spec.value for op in model.graph.get_operations() if op.type == "Quantize"]
        for model in models
    ]
    np.testing.assert_allclose(scales, [scales[0]] * len(forms), rtol=1e-5)
    assert scales[0][0] == pytest.approx(np.ptp(ROWS) / 255)


@pytest.mark.parametrize("dtype", [tf.float16, tf.float64])
def test_a_model_of_other_floats_keeps_its_types_at_the_ends(session, dtype):
    ports, rows = dense(session, dtype=dtype), ROWS.astype(dtype.as_numpy_dtype)
    got, metadata = on_array(tf.quantize_model(session, rows, **ports), rows)
    want = session.run(ports["outputs"], {ports["inputs"]: rows})
    assert got.dtype == want.dtype and error(got, want) < 0.05 and len(metadata.programs) == 1


def test_the_layers_round_a_loop_are_quantised(session):
    x = tf.placeholder(tf.float32, [None, 5, 6])
    _, state = tf.nn.dynamic_rnn(tf.nn.rnn_cell.GRUCell(8), tf.layers.dense(x, 8), dtype=tf.float32)
    y, sequences = tf.layers.dense(state, 3), ROWS.reshape(10, 5, 6)
    session.run(tf.global_variables_initializer())
    got, metadata = on_array(tf.quantize_model(session, sequences, inputs=x, outputs=y), sequences)
    assert error(got, session.run(y, {x: sequences})) < 0.05 and len(metadata.programs) == 2


def test_a_large_negative_bias_is_no_mask(session):
    ports = dense(session)
    ports["outputs"] = ports["outputs"] * 1e4 - [2e4, 0, 1e4]
    model = tf.quantize_model(session, ROWS, **ports)
    assert host_ops(on_array(model, ROWS)[1]) == ["Quantize", "Dequantize"]


def test_a_sequence_is_not_cut_into_rows(session):
    sound = tf.placeholder(tf.float32, [None, 1])
    y = tf.nn.conv1d(sound[None], ROWS[:40, None, :2], 1, "VALID")[0]
    samples = ROWS.reshape(-1, 1)
    got, _ = on_array(tf.quantize_model(session, samples, inputs=sound, outputs=y), samples)
    assert error(got, session.run(y, {sound: samples})) < 0.03


def test_layers_can_stay_in_float(session):
    model = tf.quantize_model(session, ROWS, **dense(session), keep_float="last/*")
    assert "MatMul" in host_ops(on_array(model, ROWS)[1])


def test_memory_stays_flat_over_ten_times_the_samples(session):
    ports = dense(session, (None, 4096))

    def peak(count):
        rng = np.random.default_rng(0)
        batches = (rng.standard_normal((4, 4096), np.float32) for _ in range(count))
        tracemalloc.start()
        try:
            tf.quantize_model(session, batches, **ports)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(640) < 1.2 * peak(64)


def test_a_ruined_model_is_given_only_when_forced(session):
    ports = dense(session)
    ports["outputs"] = tf.sin(ports["outputs"] * 1e4)
    with pytest.raises(tf.ModelError, match=r"ruins the output 'Sin'.*'(first|last)/"):
        tf.quantize_model(session, ROWS, **ports)
    with pytest.warns(UserWarning, match="ruins"):
        assert tf.quantize_model(session, ROWS, **ports, force=True).is_quantized


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (ROWS[:, :5], {}, r"'x' has shape .* data has shape \(50, 5\)"),
        (ROWS[:0], {}, "no samples"),
        ([], {}, "no samples"),
        (ROWS * np.nan, {}, "NaN or infinity"),
        ({"y": ROWS}, {}, "no input named 'y'"),
        ({}, {}, "no values for the input 'x'"),
        (ROWS, {"keep_float": ["lats"]}, "no layer 'lats'"),
        (ROWS, {"keep_float": "*"}, "nothing to quantise"),
        (ROWS, {"inputs": []}, "placeholder 'x'"),
        (ROWS, {"inputs": None}, "inputs= and outputs="),
    ],
)
def test_refusals(session, data, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        tf.quantize_model(session, data, **dense(session) | options)


def test_a_quantised_model_is_not_quantised_again(session):
    with pytest.raises(tf.ModelError, match="quantised already"):
        tf.quantize_model(tf.quantize_model(session, ROWS, **dense(session)), ROWS)


def test_an_export_may_go_to_a_url(session, tmp_path):
    x, url = tf.placeholder(tf.float32, [1], "x"), f"memory://{tmp_path.name}/m.onnx"
    tf.export_onnx(session, url, inputs=x, outputs={"y": -x})
    assert [port.name for port in tf.load_model(url).outputs] == ["y"]


@pytest.mark.parametrize(("name", "start"), [("frozen.pb", b"\n2\n"), ("saved_model.pb", b"\b\1")])
def test_tensorflow_s_own_files_are_named_as_such(tmp_path, name, start):
    (tmp_path / name).write_bytes(start)
    with pytest.raises(tf.ModelError, match="TensorFlow's own format"):
        tf.load_model(tmp_path / name)


def forced_updates(x, training):
    return tf.contrib.layers.batch_norm(x, 0.5, is_training=training, updates_collections=None)


def averages_by_hand(x, training):
    moments, follower = tf.nn.moments(x, [0, 1, 2]), tf.train.ExponentialMovingAverage(0.5)

    def updating():
        with tf.control_dependencies([follower.apply(moments)]):
            return [tf.identity(each) for each in moments]

    used = tf.cond(training, updating, lambda: list(map(follower.average, moments)))
    return tf.nn.batch_normalization(x, *used, None, None, 1e-3)


@pytest.mark.parametrize("normalize", [forced_updates, averages_by_hand])
def test_a_normalisation_that_updates_itself_while_training_folds(session, tmp_path, normalize):
    x = tf.placeholder(tf.float32, [None, 8, 8, 3], "image")
    training = tf.placeholder_with_default(False, [])
    y = tf.nn.relu(normalize(tf.layers.conv2d(x, 4, 3), training))
    session.run(tf.global_variables_initializer())
    for _ in range(4):
        session.run(y, {x: IMAGES, training: True})
    tf.saved_model.simple_save(session, tmp_path / "model", {"image": x}, {"y": y})
    model = tf.quantize_model(tf.load_model(tmp_path / "model"), IMAGES)
    got, metadata = on_array(model, IMAGES)
    assert error(got, session.run(y, {x: IMAGES})) < 0.05
    assert (len(metadata.programs), host_ops(metadata)) == (1, ["Quantize", "Dequantize"])
    assert "Mul" not in [node.op_type for node in exported(model, tmp_path).graph.node]


def test_a_write_in_the_branch_that_is_taken_is_not_dropped(session):
    x, count = tf.placeholder(tf.float32, [None, 2]), tf.Variable(0.0)

    def counting():
        with tf.control_dependencies([count.assign_add(1)]):
            return x + count

    y = tf.cond(tf.placeholder_with_default(True, []), counting, lambda: x)
    session.run(count.initializer)
    with pytest.raises(ValueError, match="cannot become a constant"):
        tf.export_onnx(session, "never.onnx", inputs=x, outputs=y)
