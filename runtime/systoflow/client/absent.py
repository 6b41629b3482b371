"""The error for a name of TensorFlow's that is not offered, with what to use in its place."""

_CUSTOM_MODEL = "write a model_fn for tf.estimator.Estimator"
_EXPORT = "use tf.quantize_model and tf.export_onnx"
_FAKE_QUANT = "use tf.quantization.fake_quant_with_min_max_vars, and then tf.quantize_model"
_CLUSTER = "use an Estimator or tf.train.replica_device_setter, under `systoflow launch`"

_ADVICE = {  # By the start of the name.
    "keras": "use tf.layers, or export the Keras model to ONNX or TFLite for tf.load_model",
    "lite": _EXPORT,
    "contrib.lite": _EXPORT,
    "contrib.quantize": _FAKE_QUANT,
    "quantization.quantize": _FAKE_QUANT,
    "distribute": _CLUSTER,
    "contrib.distribute": _CLUSTER,
    "contrib.estimator": "add_metrics is in tf.estimator, and early stopping in its experimental",
    "estimator.Baseline": _CUSTOM_MODEL,
    "estimator.BoostedTrees": _CUSTOM_MODEL,
    "estimator.DNN": f"{_CUSTOM_MODEL}, with tf.feature_column.input_layer",
    "estimator.Linear": f"{_CUSTOM_MODEL}, with tf.feature_column.input_layer",
    "feature_column.crossed_column": "join the features with tf.string_join, and hash the result",
    "feature_column.linear_model": "give tf.layers.dense the input_layer of indicator columns",
    "lookup.": "for a vocabulary, use tf.contrib.lookup.index_table_from_file",
    "print": "use tf.Print",
    "train.Checkpoint": "use tf.train.Saver",
    "train.maybe_": "use tf.data.Dataset.filter",
    "train.warm_start": "use tf.train.init_from_checkpoint",
}


def absent(module: str, name: str) -> AttributeError:
    """What a namespace's `__getattr__` raises."""
    path = f"{module}.{name}".removeprefix("systoflow.")
    fallback = "it offers a part of TensorFlow 1's API, which docs/api.md lists"
    advice = next((text for start, text in _ADVICE.items() if path.startswith(start)), fallback)
    return AttributeError(f"module {module!r} has no attribute {name!r}: {advice}")
