"""`tf.nn`: the ops that neural networks are made of."""

from systoflow.client.recurrent import cells as rnn_cell
from systoflow.client.recurrent.loops import (
    bidirectional_dynamic_rnn,
    dynamic_rnn,
    static_bidirectional_rnn,
    static_rnn,
)
from systoflow.ops.activations import (
    bias_add,
    elu,
    leaky_relu,
    log_softmax,
    relu,
    relu6,
    selu,
    softmax,
    softplus,
    softsign,
    swish,
)
from systoflow.ops.bags import embedding_lookup_sparse
from systoflow.ops.candidates import nce_loss, sampled_softmax_loss
from systoflow.ops.convolution import (
    atrous_conv2d,
    conv1d,
    conv2d,
    conv2d_transpose,
    depthwise_conv2d,
    separable_conv2d,
)
from systoflow.ops.cross_entropy import (
    sigmoid_cross_entropy_with_logits,
    softmax_cross_entropy_with_logits,
    softmax_cross_entropy_with_logits_v2,
    sparse_softmax_cross_entropy_with_logits,
    weighted_cross_entropy_with_logits,
)
from systoflow.ops.functions import sigmoid, tanh
from systoflow.ops.network import (
    batch_normalization,
    dropout,
    embedding_lookup,
    in_top_k,
    l2_loss,
    l2_normalize,
    local_response_normalization,
    moments,
    xw_plus_b,
    zero_fraction,
)
from systoflow.ops.pooling import avg_pool1d, avg_pool2d, max_pool1d, max_pool2d
from systoflow.ops.sorting import top_k

avg_pool, max_pool, lrn = avg_pool2d, max_pool2d, local_response_normalization

__all__ = [
    "atrous_conv2d",
    "avg_pool",
    "avg_pool1d",
    "avg_pool2d",
    "batch_normalization",
    "bias_add",
    "bidirectional_dynamic_rnn",
    "conv1d",
    "conv2d",
    "conv2d_transpose",
    "depthwise_conv2d",
    "dropout",
    "dynamic_rnn",
    "elu",
    "embedding_lookup",
    "embedding_lookup_sparse",
    "in_top_k",
    "l2_loss",
    "l2_normalize",
    "leaky_relu",
    "local_response_normalization",
    "log_softmax",
    "lrn",
    "max_pool",
    "max_pool1d",
    "max_pool2d",
    "moments",
    "nce_loss",
    "relu",
    "relu6",
    "rnn_cell",
    "sampled_softmax_loss",
    "selu",
    "separable_conv2d",
    "sigmoid",
    "sigmoid_cross_entropy_with_logits",
    "softmax",
    "softmax_cross_entropy_with_logits",
    "softmax_cross_entropy_with_logits_v2",
    "softplus",
    "softsign",
    "sparse_softmax_cross_entropy_with_logits",
    "static_bidirectional_rnn",
    "static_rnn",
    "swish",
    "tanh",
    "top_k",
    "weighted_cross_entropy_with_logits",
    "xw_plus_b",
    "zero_fraction",
]
