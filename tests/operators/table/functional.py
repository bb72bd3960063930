import math

import numpy as np

from tests.operators.table.rows import FLOATS, Call, Exactly, Row, Values

erf = np.vectorize(math.erf, otypes=[float])
PLAIN = [Call(Values(3, 4)), Call(Values()), Call(Values(0, 2))]


def row(name, reference, *samples, plain=PLAIN, **options):
    return Row(f"nn.functional.{name}", [*plain, *samples], reference, FLOATS, **options)


def gelu(x, approximate="none"):
    if approximate == "none":
        return x * (1 + erf(x / math.sqrt(2))) / 2
    return x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2


def softplus(x, beta=1, threshold=20):
    return np.where(x * beta > threshold, x, np.logaddexp(0, x * beta) / beta)


def prelu(x, slopes):
    slopes = slopes.reshape([-1 if dim == 1 else 1 for dim in range(x.ndim)])
    return np.where(x > 0, x, x * slopes)


def unit(x, p=2, dim=1, eps=1e-12):
    return x / np.maximum(np.linalg.norm(x, p, dim, keepdims=True), eps)


def cosine(a, b, dim=1):
    a, b = np.broadcast_arrays(a, b)
    return (unit(a, dim=dim) * unit(b, dim=dim)).sum(dim)


ROWS = [
    row(
        "leaky_relu",
        lambda x, negative_slope=0.01: np.where(x > 0, x, x * negative_slope),
        Call(Values(5), negative_slope=-0.5),
    ),
    row(
        "elu",
        lambda x, alpha=1: np.where(x > 0, x, alpha * np.expm1(x)),
        Call(Values(5), alpha=0.5),
    ),
    row(
        "softplus",
        softplus,
        Call(Values(9), beta=2, threshold=1),
        Call(Exactly([-50.0, 100.0])),
        covers=("softplus_backward",),
    ),
    row("logsigmoid", lambda x: -np.logaddexp(0, -x), Call(Exactly([-100.0, 100.0]))),
    row("silu", lambda x: x / (1 + np.exp(-x)), covers=("silu_backward",)),
    row(
        "gelu",
        gelu,
        Call(Values(7), approximate="tanh"),
        errors=[(Call(Values(2), approximate="fast"), RuntimeError, "'fast'")],
        covers=("gelu_backward", "gelu_tanh", "gelu_tanh_backward"),
    ),
    row(
        "hardtanh",
        lambda x, low=-1, high=1: np.clip(x, low, high),
        Call(Values(8), -0.5, 1.5),
        errors=[(Call(Values(2), 1, 0), ValueError, "swap")],
    ),
    row("relu6", lambda x: np.clip(x, 0, 6), Call(Values(9, high=9))),
    row(
        "prelu",
        prelu,
        plain=[
            Call(Values(2, 3, 2), Values(3)),
            Call(Values(2, 3), Values(1)),
            Call(Values(4), Values(1)),
            Call(Values(), Values()),
        ],
        errors=[(Call(Values(2, 3), Values(2)), RuntimeError, r"\[1\] or \[3\]")],
    ),
    row(
        "linear",
        lambda x, weight, bias=0: x @ weight.T + bias,
        plain=[
            Call(Values(3, 4), Values(2, 4), Values(2)),
            Call(Values(2, 3, 4), Values(2, 4)),
            Call(Values(4), Values(2, 4), Values(2)),
            Call(Values(3, 4), Values(4)),
            Call(Values(0, 4), Values(2, 4), Values(2)),
            Call(Values(3, 0), Values(2, 0), Values(2)),
            Call(Values(3, 4), Values(2, 4), Values(3, 2)),
        ],
        errors=[(Call(Values(3, 4), Values(4, 2)), RuntimeError, r"\[3, 4\].*\[4, 2\]")],
    ),
    row(
        "normalize",
        unit,
        plain=[Call(Values(3, 4)), Call(Values(3, 2), p=1, dim=0), Call(Values(2, 2), eps=10)],
    ),
    row(
        "cosine_similarity",
        cosine,
        plain=[Call(Values(3, 4), Values(3, 4)), Call(Values(2, 1, 3), Values(4, 3), dim=-1)],
    ),
]
