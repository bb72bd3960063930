"""The less common activations, dropout of channels, and functions of pairs of vectors."""

from itertools import pairwise

import numpy as np

from tests.operators.table.rows import Call, Row, Values, indices

DTYPES = ("float32", "float64", "bfloat16")
X = Values(3, 4, low=-4, high=4)
ENDS = indices([1, 4], "int32")
IMAGES = Values(2, 3, 1, 2)


def row(path, reference, *samples, dtypes=DTYPES, **options):
    return Row(path, [*samples] or [Call(X)], reference, dtypes, **options)


def functional(name, *args, **options):
    return row(f"nn.functional.{name}", *args, **options)


def celu(x, alpha=1):
    return np.where(x > 0, x, alpha * np.expm1(x / alpha))


def selu(x):
    return 1.0507009873554805 * np.where(x > 0, x, 1.6732632423543772 * np.expm1(x))


def glu(x, dim=-1):
    values, gates = np.split(x, 2, dim)
    return values / (1 + np.exp(-gates))


def distance(a, b, p=2, eps=1e-6, keepdim=False):
    return np.linalg.norm(a - b + eps, p, -1, keepdim)


def pdist(x, p=2):
    earlier, later = np.triu_indices(len(x), 1)
    return distance(x[earlier], x[later], p, 0)


def grouped(a, b, offs=None):
    if offs is None:
        return a @ b
    parts = [slice(*each) for each in pairwise([0, *offs])]
    if a.ndim == b.ndim:
        return np.stack([a[:, part] @ b[part] for part in parts])
    if a.ndim == 2:
        return np.vstack([a[part] @ b[k] for k, part in enumerate(parts)])
    return np.hstack([a[k] @ b[:, part] for k, part in enumerate(parts)])


def dropout(name, *covers, errors=()):
    """What is drawn is tested in test_activations.py."""
    return row(
        name,
        None,
        Call(IMAGES, 0.4, True),
        repeatable=False,
        errors=[(Call(IMAGES, 1.5, True), RuntimeError, "1.5"), *errors],
        covers=covers,
    )


ROWS = [
    row(
        "celu",
        celu,
        Call(X),
        Call(X, 0.5),
        errors=[(Call(X, 0), RuntimeError, "`alpha` is 0")],
        covers=("elu_backward", "celu_", "selu_", "relu_"),
    ),
    row("selu", selu),
    row(
        "threshold",
        lambda x, threshold, value: np.where(x > threshold, x, value),
        Call(X, 1, 7),
        dtypes=(*DTYPES, "int64"),
        covers=("replace_up_to", "pass_outside", "threshold_"),
    ),
    row(
        "rrelu",
        lambda x, lower, upper: np.where(x > 0, x, x * (lower + upper) / 2),
        Call(X, 0.1, 0.5),
        errors=[(Call(X, 0.5, 0.1), RuntimeError, "swap")],
        covers=("leak", "rrelu_"),
    ),
    row("hardshrink", lambda x, lambd: x * (abs(x) > lambd), Call(X, 1.5)),
    functional(
        "softshrink",
        lambda x, lambd: np.sign(x) * np.maximum(abs(x) - lambd, 0),
        Call(X, 1.5),
        errors=[(Call(X, -1), RuntimeError, "-1")],
    ),
    functional(
        "hardsigmoid",
        lambda x: np.clip(x / 6 + 0.5, 0, 1),
        covers=("pass_between",),
        unlike_peer="PyTorch rounds the slope to float32",
    ),
    functional(
        "hardswish", lambda x: x * np.clip(x / 6 + 0.5, 0, 1), covers=("hardswish_backward",)
    ),
    functional(
        "mish",
        lambda x: x * np.tanh(np.logaddexp(0, x)),
        Call(X),
        Call(Values(3, 4, low=-120, high=120)),
        covers=("mish_backward",),
    ),
    functional("softsign", lambda x: x / (1 + abs(x)), covers=("softsign_backward",)),
    functional("tanhshrink", lambda x: x - np.tanh(x), covers=("tanhshrink_backward",)),
    functional("glu", glu, errors=[(Call(X, 0), RuntimeError, "even size")], covers=("gated",)),
    functional(
        "softmin", lambda x, dim: np.exp(-x) / np.exp(-x).sum(dim, keepdims=True), Call(X, 1)
    ),
    dropout("dropout", "dropout_", "functional_dropout"),
    dropout("native_dropout"),
    dropout(
        "feature_dropout",
        "feature_dropout_",
        errors=[(Call(Values(3), 0.5, True), RuntimeError, r"\[N, C, ...\]")],
    ),
    dropout("alpha_dropout", "alpha_dropout_"),
    dropout("feature_alpha_dropout", "feature_alpha_dropout_"),
    functional(
        "grouped_mm",
        grouped,
        Call(Values(4, 4), Values(2, 4, 4), offs=ENDS),
        Call(Values(2, 1, 4), Values(4, 4), offs=ENDS),
        Call(Values(1, 4), Values(4, 4), offs=ENDS),
        Call(Values(2, 1, 4), Values(2, 4, 4)),
        dtypes=("float32",),
        errors=[
            (Call(X, Values(2, 4, 4), offs=ENDS), RuntimeError, "to 3 at most"),
            (Call(X, Values(2, 4, 4)), RuntimeError, "pass `offs`"),
        ],
    ),
    row("pairwise_distance", distance, Call(X, X), Call(X, Values(4), 1, 0.5, True)),
    row(
        "pdist",
        pdist,
        Call(X),
        Call(X, 1),
        Call(Values(1, 2)),
        dtypes=DTYPES[:2],
        errors=[(Call(Values(3)), RuntimeError, "a matrix")],
    ),
    row(
        "bilinear",
        lambda a, b, weight, bias=0: np.einsum("...i,kij,...j->...k", a, weight, b) + bias,
        Call(X, Values(3, 2), Values(2, 4, 2), Values(2)),
        Call(Values(3), Values(2), Values(1, 3, 2)),
        errors=[(Call(X, X, Values(2, 4, 2)), RuntimeError, r"\[K, I, J\]")],
    ),
]
