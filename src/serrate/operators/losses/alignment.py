"""Connectionist temporal classification: the loss of a sequence, over all of its alignments.

An alignment walks through the states blank, label 0, blank, label 1, ..., blank. At each step it
stays, moves on by one, or skips a blank that lies between two different labels.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from serrate import lang
from serrate.core import dtypes
from serrate.core.geometry import as_integer
from serrate.core.operator import Api
from serrate.core.registry import structured
from serrate.core.tensor import Spec, Tensor
from serrate.lang import float64, int64, parallel, row, scratch
from serrate.lang.kernels import trusted_kernel
from serrate.operators.creation import as_tensor
from serrate.operators.losses.common import chosen_reduction, loss, reduced, result_dtype
from serrate.operators.pointwise.arithmetic import choose

Lengths = Tensor | Sequence[int] | int

_EDGE = 2  # Impossible states on each side, so that no move needs a test of its bounds.


def _check(log_probs: Tensor, targets: Tensor, lengths: tuple[Tensor, Tensor], blank: int) -> None:
    if log_probs.ndim != 3 or not log_probs.numel():
        raise RuntimeError(
            f"ctc_loss: `log_probs` has shape {list(log_probs._shape)}; "
            "pass [T, N, C] or [T, C], with no size of zero"
        )
    _, samples, classes = log_probs._shape
    if not 0 <= blank < classes:
        raise RuntimeError(f"ctc_loss: `blank` is {blank}; pass a class from 0 to {classes - 1}")
    if targets.ndim != 1 and targets._shape[:-1] != (samples,):
        raise RuntimeError(
            f"ctc_loss: `targets` has shape {list(targets._shape)}; "
            f"pass {samples} padded rows, or all labels in one vector"
        )
    for each in lengths:
        if each._shape != (samples,) or each._dtype not in dtypes.INTEGERS:
            raise RuntimeError(
                f"ctc_loss: got lengths of {each._dtype} and shape {list(each._shape)}; "
                f"pass {samples} integers"
            )


def _check_range(what: str, values: np.ndarray, most: int) -> None:
    wrong = values[(values < 0) | (values > most)]
    if wrong.size:
        raise RuntimeError(f"ctc_loss: {what} holds {wrong[0]}; pass from 0 to {most}")


def _padded_labels(targets: np.ndarray, lengths: np.ndarray, classes: int) -> np.ndarray:
    _check_range("`target_lengths`", lengths, targets.shape[-1])
    if targets.ndim == 1 and lengths.sum() != len(targets):
        raise RuntimeError(
            f"ctc_loss: `target_lengths` sums to {lengths.sum()}, and there are {len(targets)} "
            "targets; make them agree"
        )
    used = np.arange(lengths.max()) < lengths[:, None]
    labels = np.zeros(used.shape, np.int64)
    labels[used] = targets if targets.ndim == 1 else targets[:, : used.shape[1]][used]
    _check_range("`targets`", labels, classes - 1)
    return labels


def _run(
    losses: Any, slopes: Any, log_probs: Any, targets: Any, steps: Any, lengths: Any, blank: int
) -> None:
    steps, lengths = steps.astype(np.int64), lengths.astype(np.int64)
    _check_range("`input_lengths`", steps, len(log_probs))
    labels = _padded_labels(targets, lengths, log_probs.shape[2])
    _align(losses, slopes, np.ascontiguousarray(log_probs), labels, steps, lengths, blank)


def _log_sum(a: Any, b: Any, c: Any) -> Any:
    top = max(a, max(b, c))
    top = 0.0 if top == -math.inf else top
    return top + lang.log(lang.exp(a - top) + lang.exp(b - top) + lang.exp(c - top))


def _arrivals(chances: Any, t: Any, states: Any, s: Any, direction: int) -> Any:
    """The logarithm of the total chance of the states from which a step leads to state `s`."""
    far = s - 2 * direction
    skipping = chances[t, far] if states[far] != states[s] else -math.inf
    return _log_sum(chances[t, s], chances[t, s - direction], skipping)


def _clear(chances: Any, t: Any) -> None:
    for s in row(chances.shape[1]):
        chances[t, s] = -math.inf


@trusted_kernel
def _align(
    losses: Any, slopes: Any, log_probs: Any, labels: Any, steps: Any, lengths: Any, blank: int
) -> None:
    """Fill the losses, or else their slopes."""
    most_steps, samples, classes = log_probs.shape
    width = 2 * labels.shape[1] + 1 + 2 * _EDGE
    for n in parallel(samples, work=32 * samples * most_steps * width):
        last = _EDGE + 2 * lengths[n]
        states = scratch(int64, width)
        for s in range(width):
            states[s] = blank
        for k in range(lengths[n]):
            states[_EDGE + 2 * k + 1] = labels[n, k]

        # before[t, s]: the log-probability of being in state s after t steps.
        before = scratch(float64, most_steps + 1, width)
        _clear(before, 0)
        before[0, _EDGE] = 0
        for t in range(steps[n]):
            _clear(before, t + 1)
            for s in row(_EDGE, last + 1):
                before[t + 1, s] = _arrivals(before, t, states, s, 1) + log_probs[t, n, states[s]]
        total = _log_sum(before[steps[n], last], before[steps[n], last - 1], -math.inf)

        if slopes is None:
            losses[n] = -total
        else:
            for t in range(steps[n], most_steps):
                for c in row(classes):
                    slopes[t, n, c] = 0
            # The same from the end, of which only the latest two steps are kept.
            after, shares = scratch(float64, 2, width), scratch(float64, width)
            _clear(after, 0)
            _clear(after, 1)
            after[0, last] = 0
            for done in range(steps[n]):
                t = steps[n] - 1 - done
                for s in row(_EDGE, last + 1):
                    rest = _arrivals(after, done % 2, states, s, -1)
                    after[1 - done % 2, s] = rest + log_probs[t, n, states[s]]
                    shares[s] = lang.exp(before[t + 1, s] + rest - total)
                for c in row(classes):
                    slopes[t, n, c] = lang.exp(log_probs[t, n, c])
                for s in range(_EDGE, last + 1):
                    slopes[t, n, states[s]] -= shares[s]


@structured(api=Api.INTERNAL)
def alignment_loss(
    log_probs: Tensor, targets: Tensor, steps: Tensor, lengths: Tensor, blank: int
) -> Spec:
    """Minus the log-probability of each sample's labels."""
    _check(log_probs, targets, (steps, lengths), blank)
    return Spec(steps._shape, dtypes.widened(log_probs._dtype))


@structured(api=Api.INTERNAL)
def alignment_slopes(
    log_probs: Tensor, targets: Tensor, steps: Tensor, lengths: Tensor, blank: int
) -> Spec:
    """The gradient of each sample's loss, for the scores whose `log_softmax` the input is."""
    _check(log_probs, targets, (steps, lengths), blank)
    return Spec(log_probs._shape, dtypes.widened(log_probs._dtype))


def _gradient(
    grad: Tensor, log_probs: Tensor, targets: Tensor, steps: Tensor, lengths: Tensor, blank: int
) -> Tensor:
    grad = grad.unsqueeze(1)
    # A sample that cannot be aligned has slopes of NaN, which must not count once it is left out.
    return choose(grad == 0, 0, alignment_slopes(log_probs, targets, steps, lengths, blank)) * grad


alignment_loss.implementation(lambda out, *arguments: _run(out, None, *arguments))
alignment_slopes.implementation(lambda out, *arguments: _run(None, out, *arguments))
alignment_loss.derivative(log_probs=_gradient)


@loss
def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Lengths,
    target_lengths: Lengths,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """Minus the log-probability that a sequence, less its repeats and blanks, spells the target.

    `log_probs` is [T, N, C] or [T, C], and must come from `log_softmax` for the gradient to be
    right. "mean" divides each loss by its target's length first. With `zero_infinity`, a target
    that cannot be aligned counts as zero.
    """
    reduction = chosen_reduction("ctc_loss", reduction)
    result_dtype("ctc_loss", log_probs, targets)
    dtype, single = result_dtype("ctc_loss", log_probs), log_probs.ndim == 2
    steps, lengths = (
        as_tensor(each, device=log_probs.device).reshape(-1)
        for each in (input_lengths, target_lengths)
    )
    if single:
        log_probs, targets = log_probs.unsqueeze(1), targets.reshape(1, targets.numel())
    blank = as_integer("ctc_loss", "`blank`", blank)
    losses = alignment_loss(log_probs, targets.long(), steps, lengths, blank)
    if zero_infinity:
        losses = choose(losses == math.inf, 0, losses)
    if reduction == "mean":
        losses = losses / lengths.clamp(min=1)
    return reduced(losses.squeeze(0) if single else losses, reduction, dtype)
