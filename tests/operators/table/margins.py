"""Losses with margins, likelihoods and alignments."""

import itertools
import math

import numpy as np

from tests.operators.table.activations import distance
from tests.operators.table.losses import chances, reduced, weights
from tests.operators.table.rows import Call, Row, Values, indices

DTYPES = ("float32", "float64")  # The tests of the layers run each of these in bfloat16.
X, SIGNS = Values(3, 4), indices([1, -1, -1])


def loss(name, elements, *samples, dtypes=DTYPES, **options):
    def reference(*args, reduction="mean", **kwargs):
        losses = elements(*args, **kwargs)
        return (
            losses.sum() / len(losses) if reduction == "batchmean" else reduced(losses, reduction)
        )

    return Row(f"nn.functional.{name}", [*samples], reference, dtypes, **options)


def kl(x, y, log_target=False):
    y = np.exp(y) if log_target else y
    return y * (np.log(y) - x)


def poisson(x, y, log_input=True, full=False):
    stirling = (y * np.log(y) - y + np.log(math.tau * y) / 2) * (y > 1)
    return (np.exp(x) - y * x if log_input else x - y * np.log(x + 1e-8)) + full * stirling


def gaussian(x, y, var, full=False):
    var = var[:, None] if np.ndim(var) == 1 else var
    return (np.log(var) + (x - y) ** 2 / var + full * math.log(math.tau)) / 2


def cosine(a, b, signs, margin=0):
    cos = (a * b).sum(-1) / np.linalg.norm(a, axis=-1) / np.linalg.norm(b, axis=-1)
    return np.where(signs == 1, 1 - cos, np.maximum(cos - margin, 0))


def shortfall(scores, listed, p=1, margin=1):
    others = np.delete(scores, listed)
    return sum((np.maximum(margin - scores[k] + others, 0) ** p).sum() for k in listed) / len(
        scores
    )


def multi_margin(x, classes, p=1, margin=1, weight=None):
    losses = np.array([shortfall(row, [k], p, margin) for row, k in zip(x, classes, strict=True)])
    return losses if weight is None else losses * weight[classes]


def multilabel_margin(x, lists):
    listed = [[*itertools.takewhile(lambda k: k >= 0, each)] for each in lists]
    return np.array([shortfall(row, each) for row, each in zip(x, listed, strict=True)])


def triplet(anchor, positive, negative, margin=1, p=2, swap=False, distance_function=None):
    apart = distance_function or (lambda a, b: distance(a, b, p))
    far = np.minimum(apart(anchor, negative), apart(positive, negative) if swap else np.inf)
    return np.maximum(margin + apart(anchor, positive) - far, 0)


def ctc(scores, targets, steps, lengths, blank=0, reduction="mean", zero_infinity=False):
    """By trying every path."""
    chance = np.exp(scores) / np.exp(scores).sum(-1, keepdims=True)
    rows = np.split(targets, np.cumsum(lengths)) if targets.ndim == 1 else targets
    totals = np.zeros(len(steps))
    for n, count in enumerate(steps):
        for path in itertools.product(range(scores.shape[2]), repeat=count):
            spelled = [label for label, _ in itertools.groupby(path) if label != blank]
            totals[n] += (spelled == list(rows[n][: lengths[n]])) * chance[
                range(count), n, path
            ].prod()
    losses = np.where((totals == 0) & zero_infinity, 0, -np.log(totals))
    return reduced(losses / (np.maximum(lengths, 1) if reduction == "mean" else 1), reduction)


SCORES, LABELS = Values(4, 3, 3), indices([[1, 1, 0], [2, 1, 2], [1, 0, 0]])

ROWS = [
    loss(
        "kl_div",
        kl,
        Call(X, chances(3, 4), reduction="batchmean"),
        Call(X, X, reduction="none", log_target=True),
    ),
    loss(
        "poisson_nll_loss",
        poisson,
        Call(X, weights(3, 4, grad=True), full=True),
        Call(chances(3, 4), weights(3, 4), False, reduction="sum"),
    ),
    loss(
        "gaussian_nll_loss",
        gaussian,
        Call(X, X, weights(3, grad=True), full=True),
        Call(X, X, 0.5, reduction="none"),
        errors=[
            (Call(X, X, -1.0), ValueError, "-1"),
            (Call(X, X, weights(4)), ValueError, r"\[3, 4\]"),
        ],
    ),
    loss(
        "hinge_embedding_loss",
        lambda x, signs, margin: np.where(signs == 1, x, np.maximum(margin - x, 0)),
        Call(Values(4, 3), SIGNS, 0.5),
    ),
    loss(
        "cosine_embedding_loss",
        cosine,
        Call(X, X, SIGNS, -0.5, reduction="none"),
        errors=[(Call(X, X, X), RuntimeError, r"\[N\]")],
    ),
    loss(
        "soft_margin_loss", lambda x, y: np.logaddexp(0, -x * y), Call(X, Values(3, 4, grad=False))
    ),
    loss(
        "multilabel_soft_margin_loss",
        lambda x, y, weight: ((np.logaddexp(0, x) - x * y) * weight).mean(-1),
        Call(X, chances(3, 4), weights(4), reduction="none"),
    ),
    loss(
        "multi_margin_loss",
        multi_margin,
        Call(X, indices([3, 0, 0])),
        Call(X, indices([3, 0, 1]), 2, 0.5, weights(4), reduction="none"),
        errors=[(Call(X, indices([3, 4, 0])), RuntimeError, "holds 4")],
    ),
    loss(
        "multilabel_margin_loss",
        multilabel_margin,
        Call(X, indices([[3, 0, -1, 1], [-1, 0, 0, 0], [1, 1, 2, -1]]), reduction="none"),
        errors=[(Call(Values(2), indices([0, -2])), RuntimeError, "holds -2")],
    ),
    loss(
        "triplet_margin_loss",
        triplet,
        Call(X, X, X),
        Call(X, X, X, 2.0, 1, swap=True, reduction="none"),
        errors=[(Call(X, X, X, 0), ValueError, "margin is 0")],
    ),
    loss(
        "triplet_margin_with_distance_loss",
        triplet,
        Call(X, X, X, swap=True),
        Call(X, X, X, distance_function=lambda a, b: ((a - b) ** 2).sum(-1)),
    ),
    Row(
        "nn.functional.ctc_loss",
        [
            Call(SCORES, LABELS, (4, 3, 2), (2, 3, 0)),
            Call(SCORES, indices([0, 0, 1, 1, 0]), (2, 4, 4), (2, 2, 1), 2, "none", True),
        ],
        ctc,
        DTYPES,
        errors=[
            (Call(SCORES, LABELS, (5, 3, 2), (2, 3, 0)), RuntimeError, "`input_lengths` holds 5"),
            (Call(SCORES, LABELS, (4, 3, 2), (2, 4, 0)), RuntimeError, "`target_lengths` holds 4"),
            (Call(SCORES, indices([3]), (4, 3, 2), (0, 1, 0)), RuntimeError, "`targets` holds 3"),
            (Call(SCORES, indices([1]), (4, 3, 2), (1, 1, 0)), RuntimeError, "sums to 2"),
            (Call(SCORES, LABELS, (4, 3), (2, 3)), RuntimeError, "3 integers"),
        ],
        covers=("alignment_loss", "alignment_slopes"),
        orders=1,
        call=lambda torch, x, *rest: torch.nn.functional.ctc_loss(x.log_softmax(-1), *rest),
    ),
]
