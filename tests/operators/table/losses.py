import numpy as np

from tests.operators.table.rows import FLOATS, Call, Exactly, Row, Values, indices

X, SCORES, CLASSES = Values(2, 3), Values(4, 3), indices([2, 0, -100, 1])


def chances(*shape, grad=True):
    return Values(*shape, low=0.1, high=0.9, grad=grad)


def weights(*shape, grad=False):
    return Values(*shape, low=0.5, high=2, grad=grad)


def reduced(losses, reduction="mean", shares=None):
    if reduction == "none":
        return losses
    count = np.size(losses) if shares is None else np.sum(shares)
    return np.sum(losses) / (1 if reduction == "sum" else np.float64(count))


def distance(curve):
    def reference(x, y, reduction="mean", weight=None):
        return reduced(curve(x - y) * (1 if weight is None else weight), reduction, weight)

    return reference


def huber(x, y, reduction="mean", delta=1.0, weight=1):
    size = abs(x - y)
    losses = np.where(size < delta, size**2 / 2, delta * (size - delta / 2))
    return reduced(losses * weight, reduction)


def smooth_l1(x, y, reduction="mean", beta=1.0):
    return huber(x, y, reduction, beta) / beta if beta else reduced(abs(x - y), reduction)


def binary(p, y, weight=1, reduction="mean", pos_weight=1):
    return reduced(-weight * (pos_weight * y * np.log(p) + (1 - y) * np.log(1 - p)), reduction)


def nll(logs, target, weight=None, ignore_index=-100, reduction="mean", label_smoothing=0):
    logs = np.moveaxis(logs, int(logs.ndim > 1), -1)
    count = logs.shape[-1]
    weight = np.ones(count) if weight is None else weight
    if target.dtype.kind == "f":
        target, shares, counted = np.moveaxis(target, int(logs.ndim > 1), -1), None, True
    else:
        counted = target != ignore_index
        target = target[..., None] == np.arange(count)
        shares = target @ weight * counted
    target = target * (1 - label_smoothing) + label_smoothing / count
    return reduced(-(logs * target) @ weight * counted, reduction, shares)


def cross_entropy(x, *args, **kwargs):
    return nll(x - np.log(np.exp(x).sum(int(x.ndim > 1), keepdims=True)), *args, **kwargs)


def loss(name, args, samples, reference, errors=(), covers=()):
    samples = [*(Call(*args, reduction=each) for each in ("mean", "sum", "none")), *samples]
    errors = [(Call(*args, reduction="max"), ValueError, "'max'"), *errors]
    return Row(f"nn.functional.{name}", samples, reference, FLOATS, errors, covers)


DISTANCES = [Call(X, X, weight=weights(2, 3, grad=True)), Call(Values(), Values())]
BAD_DISTANCES = [
    (Call(X, Values(4)), RuntimeError, "4"),
    (Call(X, X, weight=Values(3)), ValueError, "same shape"),
    (Call(X, 1.0), TypeError, "`target` must be a tensor|pass tensors"),
]
BAD_BINARY = [
    (Call(chances(2, 1), chances(2)), ValueError, "same shape"),
    (Call(chances(2), indices([0, 1])), RuntimeError, "takes floats"),
    (Call(chances(2), chances(2), weights(2, 2)), RuntimeError, "broadcasts"),
]
BY_CLASS = [
    Call(SCORES, CLASSES, weights(3)),
    Call(SCORES, indices([2, 0, 1, 1]), weights(3), ignore_index=1, reduction="none"),
    Call(SCORES, indices([2, 0, 1, 1], "uint8")),
    Call(Values(3), indices(1)),
    Call(Values(2, 3, 2, 2), indices([[[0, 1], [2, -100]], [[1, 1], [0, 2]]]), weights(3)),
    Call(Values(0, 3), indices([]), reduction="sum"),
]
BAD_CLASSES = [
    (Call(SCORES, indices([0, 1, 3, 0])), IndexError, "position 2 is class 3"),
    (Call(SCORES, indices([0, -1, 0, 0])), IndexError, "position 1 is class -1"),
    (Call(SCORES, indices([0, 1])), ValueError, r"classes of shape \[4\]"),
    (Call(SCORES, Values(4)), RuntimeError, "int64"),
    (Call(SCORES, CLASSES, weights(2)), RuntimeError, "each of the 3 classes"),
]

ROWS = [
    loss("mse_loss", (X, X), DISTANCES, distance(np.square), BAD_DISTANCES),
    loss("l1_loss", (X, X), DISTANCES, distance(np.abs), BAD_DISTANCES),
    loss(
        "huber_loss",
        (X, X),
        [*DISTANCES, Call(X, X, delta=0.5)],
        huber,
        [*BAD_DISTANCES, (Call(X, X, delta=0), RuntimeError, "`delta` is 0")],
        ("huber",),
    ),
    loss(
        "smooth_l1_loss",
        (X, X),
        [Call(X, X, beta=2.5), Call(X, X, beta=0)],
        smooth_l1,
        [(Call(X, X, beta=-1), RuntimeError, "`beta` is -1")],
    ),
    loss(
        "margin_ranking_loss",
        (X, X, Exactly([[1, -1, 1]], grad=False)),
        [Call(X, X, X, margin=0.5)],
        lambda a, b, y, margin=0, **how: reduced(np.maximum(margin - y * (a - b), 0), **how),
        [(Call(X, X, Values(3)), RuntimeError, "as many dimensions")],
    ),
    loss(
        "binary_cross_entropy",
        (chances(2, 3), chances(2, 3)),
        [Call(chances(2, 3), chances(2, 3), weights(3))],
        binary,
        [
            *BAD_BINARY,
            (Call(Exactly([0.5, 1.5]), chances(2)), RuntimeError, "input is 1.5"),
            (Call(chances(2), Exactly([0, -1])), RuntimeError, "target is -1"),
        ],
        ("log_loss",),
    ),
    loss(
        "binary_cross_entropy_with_logits",
        (X, chances(2, 3)),
        [
            Call(X, chances(2, 3), weights(2, 1)),
            Call(X, chances(2, 3), pos_weight=weights(3)),
            Call(X, chances(2, 3), weights(2, 3), pos_weight=weights()),
        ],
        lambda x, *args, **kwargs: binary(1 / (1 + np.exp(-x)), *args, **kwargs),
        BAD_BINARY,
        ("logit_loss", "logit_loss_backward"),
    ),
    loss(
        "nll_loss",
        (SCORES, CLASSES),
        BY_CLASS,
        nll,
        BAD_CLASSES,
        ("pick_class", "pick_class_mean", "pick_class_backward"),
    ),
    loss(
        "cross_entropy",
        (SCORES, CLASSES),
        [
            *BY_CLASS,
            *(Call(*each.args, **each.kwargs, label_smoothing=0.2) for each in BY_CLASS),
            Call(SCORES, chances(4, 3)),
            Call(Values(3), chances(3), weights(3)),
            Call(Values(2, 3, 2), chances(2, 3, 2), weights(3), label_smoothing=0.1),
        ],
        cross_entropy,
        [
            *BAD_CLASSES,
            (Call(SCORES, CLASSES, label_smoothing=2), RuntimeError, "`label_smoothing` is 2"),
            (Call(SCORES, SCORES, ignore_index=1), RuntimeError, "probabilities"),
        ],
    ),
]
