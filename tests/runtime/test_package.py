import operator
import subprocess
import sys

import pytest

import systoflow as tf


def modules_after(program):
    report = "\nimport sys; print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", program + report], text=True).split())


def test_importing_the_package_imports_nothing_heavy():
    assert not modules_after("import systoflow") & {"numpy", "systoflow.framework"}


def test_a_float_program_does_not_load_the_accelerator():
    modules = modules_after("import systoflow as tf; tf.Session().run(tf.constant(1.0) + 1)")
    assert not modules & {"systoflow_systolic", "systoflow.quant", "amaranth", "onnx", "grpc"}


def test_every_listed_name_can_be_had():
    assert len(tf.__all__) == len(set(tf.__all__))
    assert all(hasattr(tf, name) for name in dir(tf))


def test_an_unknown_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="no attribute 'placeholdr'"):
        _ = tf.placeholdr


def test_the_package_imports_as_tensorflow_2_offers_version_1():
    assert modules_after("import systoflow.compat.v1 as tf; tf.disable_v2_behavior(); tf.Session")


def test_a_plain_program_loads_no_namespace_that_it_does_not_use():
    modules = modules_after("import systoflow as tf; tf.train.AdamOptimizer(), tf.layers.dense")
    unused = "absl", "columns", "contrib", "estimator", "metrics", "saved_model"
    assert not [name for name in modules if set(name.split(".")) & set(unused)]


@pytest.mark.parametrize(
    ("path", "advice"),
    [
        ("keras", "use tf.layers"),
        ("train.CheckpointManager", "use tf.train.Saver"),
        ("estimator.DNNClassifier", "write a model_fn"),
        ("contrib.quantize", "fake_quant"),
        ("feature_column.shared_embedding_columns", "docs/api.md"),
    ],
)
def test_a_name_of_tensorflow_s_that_is_absent_comes_with_advice(path, advice):
    with pytest.raises(AttributeError, match=advice):
        operator.attrgetter(path)(tf)


def test_what_scripts_ask_first():
    assert (tf.VERSION, tf.get_logger().name) == (tf.__version__, "systoflow")
    assert not (tf.test.is_gpu_available() or tf.test.is_built_with_cuda())
    assert tf.train.queue_runner.QueueRunner is tf.train.QueueRunner
