"""The layers, with the arguments, defaults and variable names of `tf.contrib.layers`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from systoflow import ops
from systoflow.client.contrib.arguments import add_arg_scope
from systoflow.client.control_flow.constructs import cond
from systoflow.client.layers import products, weightless
from systoflow.client.layers.base import Activation, Layer, LayerOptions, Sizes
from systoflow.client.layers.normalization import BatchNormalization
from systoflow.client.state.initializers import (
    InitializerLike,
    glorot_uniform_initializer,
    ones_initializer,
    zeros_initializer,
)
from systoflow.client.state.scopes import (
    Regularizer,
    Reuse,
    VariableScope,
    get_variable,
    variable_scope,
)
from systoflow.client.state.variables import Variable
from systoflow.framework import (
    GraphKeys,
    ScalarInput,
    Tensor,
    TensorInput,
    TensorLike,
    TensorShape,
    control_dependencies,
    convert_to_tensor,
    dtypes,
    identity,
)
from systoflow.ops.activations import relu
from systoflow.ops.convolution import conv2d, depthwise_conv2d
from systoflow.ops.network import NoiseShape, batch_normalization, moments

_FORMATS = {None: "channels_last", "NHWC": "channels_last", "NCHW": "channels_first"}


class _OldNames(Layer):
    def add_weight(self, name: str, *settings: Any, **options: Any) -> Variable:
        old_name = name.replace("kernel", "weights").replace("bias", "biases")
        return super().add_weight(old_name, *settings, **options)


class _Dense(_OldNames, products.Dense): ...


class _Conv2D(_OldNames, products.Conv2D): ...


class _Conv2DTranspose(_OldNames, products.Conv2DTranspose): ...


class _Separable(_OldNames, products.Conv2D):
    def __init__(
        self, filters: int | None, multiplier: int, *settings: Any, **options: Any
    ) -> None:
        super().__init__(filters or 1, *settings, **options)
        self._multiplier, self._mixes = multiplier, filters is not None

    def build(self, input_shape: TensorShape) -> None:
        channels = self._channels(input_shape)
        shape = *self.kernel_size, channels, self._multiplier
        self._depthwise = self.add_weight("depthwise_kernel", shape, None, *self._kernel)
        if self._mixes:
            self._add_weights(
                1, 1, channels * self._multiplier, self.filters, name="pointwise_kernel"
            )
        elif self.use_bias:
            self.bias = self.add_weight("bias", [channels * self._multiplier], None, *self._bias)

    def call(self, inputs: Tensor) -> Tensor:
        y = depthwise_conv2d(inputs, self._depthwise, self.strides, **self._window())
        if self._mixes:
            y = conv2d(y, self.kernel, 1, "VALID", data_format=self._layout)
        return self._finish(y, self._layout)


def _product(
    kind: Callable[..., Layer],
    default_name: str,
    inputs: TensorInput,
    settings: tuple[object, ...],
    activation_fn: Activation | None = relu,
    normalizer_fn: Callable[..., Tensor] | None = None,
    normalizer_params: Mapping[str, object] | None = None,
    weights_initializer: InitializerLike = glorot_uniform_initializer,
    weights_regularizer: Regularizer | None = None,
    biases_initializer: InitializerLike | None = zeros_initializer,
    biases_regularizer: Regularizer | None = None,
    reuse: Reuse = None,
    trainable: bool = True,
    scope: str | VariableScope | None = None,
) -> Tensor:
    """A normaliser takes the place of the bias."""
    with variable_scope(scope, default_name, [inputs], reuse=reuse) as opened:
        has_bias = normalizer_fn is None and biases_initializer is not None
        initializers = weights_initializer, biases_initializer
        regularizers = weights_regularizer, biases_regularizer
        layer = kind(
            *settings,
            None,
            has_bias,
            *initializers,
            *regularizers,
            trainable=trainable,
            _scope=opened,
        )
        y: Tensor = layer(inputs)
        if normalizer_fn is not None:
            y = normalizer_fn(y, **(normalizer_params or {}))
        return activation_fn(y) if activation_fn else y


@add_arg_scope
def fully_connected(
    inputs: TensorInput, num_outputs: int, *settings: Any, **options: Any
) -> Tensor:
    """A dense layer, whose `activation_fn` is a ReLU unless it is given."""
    return _product(_Dense, "fully_connected", inputs, (num_outputs,), *settings, **options)


@add_arg_scope
def convolution2d(
    inputs: TensorInput,
    num_outputs: int,
    kernel_size: Sizes,
    stride: Sizes = 1,
    padding: str = "SAME",
    data_format: str | None = None,
    rate: Sizes = 1,
    *settings: Any,
    **options: Any,
) -> Tensor:
    """A convolution, with the options of `fully_connected`."""
    window = num_outputs, kernel_size, stride, padding, _FORMATS[data_format], rate
    return _product(_Conv2D, "Conv", inputs, window, *settings, **options)


@add_arg_scope
def conv2d_transpose(
    inputs: TensorInput,
    num_outputs: int,
    kernel_size: Sizes,
    stride: Sizes = 1,
    padding: str = "SAME",
    data_format: str | None = None,
    *settings: Any,
    **options: Any,
) -> Tensor:
    """A transposed convolution, with the options of `fully_connected`."""
    window = num_outputs, kernel_size, stride, padding, _FORMATS[data_format]
    return _product(_Conv2DTranspose, "Conv2d_transpose", inputs, window, *settings, **options)


@add_arg_scope
def separable_conv2d(
    inputs: TensorInput,
    num_outputs: int | None,
    kernel_size: Sizes,
    depth_multiplier: int = 1,
    stride: Sizes = 1,
    padding: str = "SAME",
    data_format: str = "NHWC",
    rate: Sizes = 1,
    *settings: Any,
    **options: Any,
) -> Tensor:
    """A convolution of each channel apart and then, unless `num_outputs` is None, one of 1x1."""
    window = (
        num_outputs,
        depth_multiplier,
        kernel_size,
        stride,
        padding,
        _FORMATS[data_format],
        rate,
    )
    return _product(_Separable, "SeparableConv2d", inputs, window, *settings, **options)


def _pooling(pool: Callable[..., Tensor]) -> Callable[..., Tensor]:
    @add_arg_scope
    def layer(
        inputs: TensorInput,
        kernel_size: Sizes,
        stride: Sizes = 2,
        padding: str = "VALID",
        data_format: str | None = None,
        scope: str | None = None,
    ) -> Tensor:
        return pool(inputs, kernel_size, stride, padding, _FORMATS[data_format], scope)

    layer.__doc__ = pool.__doc__
    return layer


max_pool2d, avg_pool2d = _pooling(weightless.max_pooling2d), _pooling(weightless.average_pooling2d)


@add_arg_scope
def flatten(inputs: TensorInput, *, scope: str | None = None) -> Tensor:
    """One row for each item of the batch."""
    return weightless.flatten(inputs, scope)


@add_arg_scope
def dropout(
    inputs: TensorInput,
    keep_prob: ScalarInput = 0.5,
    noise_shape: NoiseShape | None = None,
    is_training: bool | TensorLike = True,
    *,
    scope: str | None = None,
    seed: int | None = None,
) -> Tensor:
    """Dropout, which is on unless `is_training` says otherwise."""
    return weightless.dropout(inputs, 1 - keep_prob, noise_shape, seed, is_training, scope)


@add_arg_scope
def batch_norm(
    inputs: TensorInput,
    decay: ScalarInput = 0.999,
    center: bool = True,
    scale: bool = False,
    epsilon: float = 0.001,
    activation_fn: Activation | None = None,
    *,
    updates_collections: str | Iterable[str] | None = GraphKeys.UPDATE_OPS,
    is_training: bool | TensorLike = True,
    reuse: Reuse = None,
    trainable: bool = True,
    fused: bool | None = None,
    data_format: str = "NHWC",
    scope: str | VariableScope | None = None,
) -> Tensor:
    """Batch normalisation. With `updates_collections=None`, the result waits for the updates."""
    with variable_scope(scope, "BatchNorm", [inputs], reuse=reuse) as opened:
        axis = 1 if _FORMATS[data_format] == "channels_first" else -1
        options: LayerOptions = {"trainable": trainable, "_scope": opened}
        layer = BatchNormalization(
            axis,
            decay,
            epsilon,
            center,
            scale,
            fused=fused,
            _collections=updates_collections or (),
            **options,
        )

        def updating() -> Tensor:
            y = layer.apply(inputs, True)
            with control_dependencies(layer.updates):
                return identity(y)

        if updates_collections is not None:
            y = layer.apply(inputs, is_training)
        elif isinstance(is_training, TensorLike):  # In a branch, which an export can leave out.
            flag = ops.reshape(ops.cast(is_training, dtypes.bool), [])
            y = cond(flag, updating, lambda: layer.apply(inputs))
        else:
            y = updating() if is_training else layer.apply(inputs)
        return activation_fn(y) if activation_fn else y


@add_arg_scope
def layer_norm(
    inputs: TensorInput,
    center: bool = True,
    scale: bool = True,
    activation_fn: Activation | None = None,
    reuse: Reuse = None,
    *,
    trainable: bool = True,
    begin_norm_axis: int = 1,
    begin_params_axis: int = -1,
    scope: str | VariableScope | None = None,
) -> Tensor:
    """Normalise over the axes from `begin_norm_axis`, then scale and shift by learned values."""
    with variable_scope(scope, "LayerNorm", [inputs], reuse=reuse):
        x = convert_to_tensor(inputs)
        sizes = x.shape.as_list()

        def learned(name: str, initializer: InitializerLike) -> Variable:
            return get_variable(
                name, sizes[begin_params_axis:], x.dtype, initializer, trainable=trainable
            )

        beta = learned("beta", zeros_initializer) if center else None
        gamma = learned("gamma", ones_initializer) if scale else None
        axes = list(range(len(sizes)))[begin_norm_axis:]
        y = batch_normalization(x, *moments(x, axes, keepdims=True), beta, gamma, 1e-12)
        return activation_fn(y) if activation_fn else y


def repeat(
    inputs: TensorInput,
    repetitions: int,
    layer: Callable[..., Tensor],
    *args: object,
    **kwargs: Any,
) -> Tensor:
    """So many layers in a row, all with the same arguments, and each with variables of its own."""
    return _in_a_row("Repeat", inputs, layer, [args] * repetitions, **kwargs)


def stack(
    inputs: TensorInput, layer: Callable[..., Tensor], stack_args: Iterable[object], **kwargs: Any
) -> Tensor:
    """Layers in a row: one for each of `stack_args`, which is an argument or a list of them."""
    arguments = [x if isinstance(x, list | tuple) else [x] for x in stack_args]
    return _in_a_row("Stack", inputs, layer, arguments, **kwargs)


def _in_a_row(
    default_name: str,
    inputs: TensorInput,
    layer: Callable[..., Tensor],
    arguments: Iterable[Iterable[object]],
    scope: str | None = None,
    **options: object,
) -> Tensor:
    with variable_scope(scope, default_name, [inputs]):
        x, name = convert_to_tensor(inputs), scope or getattr(layer, "__name__", "layer")
        for number, given in enumerate(arguments, 1):
            x = layer(x, *given, scope=f"{name}_{number}", **options)
        return x
