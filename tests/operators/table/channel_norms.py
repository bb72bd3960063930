import numpy as np

from tests.operators.table.convolution import refused
from tests.operators.table.rows import Call, Row, Values

DOUBLE = ("float64",)
USUAL = ("float32", "float64", "bfloat16")
X, CHANNELS = Values(2, 2, 3), Values(2)
RUNNING = Values(2, grad=False), Values(2, low=0.5, grad=False)


def by_channel(vector, x, default):
    return default if vector is None else vector.reshape(-1, *[1] * (x.ndim - 2))


def affine(unit, weight, bias):
    return unit * by_channel(weight, unit, 1) + by_channel(bias, unit, 0)


def native_batch_norm(x, weight, bias, mean, variance, training, momentum, eps, *_):
    if training:
        mean, variance = (each(x, (0, *range(2, x.ndim))) for each in (np.mean, np.var))
    scale = (variance + eps) ** -0.5
    output = affine((x - by_channel(mean, x, 0)) * by_channel(scale, x, 1), weight, bias)
    return output, *(each if training else each[:0] for each in (mean, scale))


def native_group_norm(x, weight, bias, batch, channels, length, groups, eps):
    sets = x.reshape(batch, groups, -1)
    mean, scale = sets.mean(2), (sets.var(2) + eps) ** -0.5
    unit = ((sets - mean[..., None]) * scale[..., None]).reshape(x.shape)
    return affine(unit, weight, bias), mean, scale


def group_norm(x, groups, weight=None, bias=None, eps=1e-5):
    return native_group_norm(x, weight, bias, len(x), 0, 0, groups, eps)[0]


def instance_norm(x, weight, bias, mean, variance, own, momentum, eps, _):
    if own:
        return group_norm(x, x.shape[1], weight, bias, eps)
    return native_batch_norm(x, weight, bias, mean, variance, False, 0, eps)[0]


def native_layer_norm(x, shape, weight, bias, eps):
    mean, scale = x.mean(-1, keepdims=True), (x.var(-1, keepdims=True) + eps) ** -0.5
    return (x - mean) * scale * weight + bias, mean, scale


def rms_norm(x, shape, weight=None, eps=0):
    squares = np.square(x).mean(tuple(range(-len(shape), 0)), keepdims=True)
    return x / np.sqrt(squares + eps) * (1 if weight is None else weight)


def local_response_norm(x, size, alpha, beta, k):
    near = [x[:, max(c - size // 2, 0) : c + (size + 1) // 2] for c in range(x.shape[1])]
    return x / (k + alpha / size * np.stack([np.square(each).sum(1) for each in near], 1)) ** beta


ROWS = [
    Row(
        "batch_norm",
        [
            Call(x, CHANNELS, CHANNELS, *RUNNING, training, 0.1, 1e-3, True)
            for x, training in ((X, True), (X, False), (Values(4, 2), True))
        ],
        lambda *args: native_batch_norm(*args)[0],
        USUAL,
        [
            refused("pass both, or", X, None, None, None, None, False, 0.1, 1e-5),
            refused("neither", X, None, None, RUNNING[0], None, True, 0.1, 1e-5, error=ValueError),
            refused("`weight` is", X, Values(3), None, *RUNNING, True, 0.1, 1e-5),
            refused("`running_var` is", X, None, None, RUNNING[0], Values(3), True, 0.1, 1e-5),
            refused("batch, channels", CHANNELS, None, None, None, None, True, 0.1, 1e-5),
            refused(
                "`momentum` is", X, CHANNELS, CHANNELS, *RUNNING, True, None, 1e-5, error=TypeError
            ),
        ],
        ("normalise_channels", "normalise_channels_backward", "track_statistics"),
    ),
    Row(
        "native_batch_norm",
        [Call(X, CHANNELS, CHANNELS, *RUNNING, training, 0.1, 1e-3) for training in (True, False)],
        native_batch_norm,
        DOUBLE,
        orders=0,  # Its statistics have no gradients, and its output is that of batch_norm.
    ),
    Row(
        "instance_norm",
        [Call(X, CHANNELS, CHANNELS, *RUNNING, own, 0.1, 1e-3, True) for own in (True, False)],
        instance_norm,
        DOUBLE,
    ),
    Row(
        "group_norm",
        [Call(Values(2, 4, 2), 2, Values(4), Values(4)), Call(Values(2, 3), 1)],
        group_norm,
        ("float32", "float64"),
        [
            refused("do not make 3 equal groups", X, 3),
            refused("1 or more", X, 0),
            refused("with float", Values(2, 2, dtype="int64"), 1, error=NotImplementedError),
        ],
    ),
    Row(
        "native_group_norm",
        [Call(X, CHANNELS, CHANNELS, 2, 2, 3, 1, 1e-3)],
        native_group_norm,
        DOUBLE,
        unlike_peer="PyTorch's gradients of one statistic alone fail its own gradcheck",
    ),
    Row(
        "native_layer_norm",
        [Call(X, (3,), Values(3), Values(3), 1e-3)],
        native_layer_norm,
        DOUBLE,
        orders=0,  # Its statistics have no gradients, and its output is that of layer_norm.
    ),
    Row(
        "rms_norm",
        [Call(X, (3,), Values(3), 0.1), Call(X, (2, 3))],
        rms_norm,
        USUAL,
        [refused("rms_norm: `normalized_shape` is \\[2\\]", X, (2,))],
    ),
    Row(
        "nn.functional.local_response_norm",
        [Call(Values(1, 4, 2), size, 0.5, 0.75, 2.0) for size in (2, 3, 6)],
        local_response_norm,
        DOUBLE,
        [refused("3 or more", Values(2, 2), 2, error=ValueError)],
    ),
]
