"""The updates of the optimizers that take only dense gradients, made as in `updates`."""

from typing import Any

from serrate.core.tensor import Tensor
from serrate.lang import sqrt
from serrate.operators.updates import check_operands, descent, fused_update


def _adadelta(j: Any, gradient: Any, param: Any, squares: Any, moves: Any, *numbers: Any) -> None:
    sign, weight_decay, lr, rho, eps = numbers
    value, moved = param[j], moves[j]
    gradient = descent(gradient, value, sign, weight_decay)
    square = squares[j] * rho + (1 - rho) * gradient * gradient
    move = sqrt(moved + eps) / sqrt(square + eps) * gradient
    squares[j], moves[j] = square, moved * rho + (1 - rho) * move * move
    param[j] = value - lr * move


@fused_update(_adadelta, "square_avg", "acc_delta")
def adadelta_update(
    indices: Tensor | None,
    grad: Tensor,
    param: Tensor,
    square_avg: Tensor,
    acc_delta: Tensor,
    sign: float,
    weight_decay: float,
    lr: float,
    rho: float,
    eps: float,
) -> None:
    """A step of Adadelta."""
    check_operands("adadelta_update", indices, grad, param, square_avg, acc_delta)


def _adamax(j: Any, gradient: Any, param: Any, means: Any, peaks: Any, *numbers: Any) -> None:
    sign, weight_decay, step_size, beta1, beta2, eps = numbers
    value, mean = param[j], means[j]
    gradient = descent(gradient, value, sign, weight_decay)
    mean += (gradient - mean) * (1 - beta1)
    peak = max(peaks[j] * beta2, abs(gradient) + eps)
    means[j], peaks[j] = mean, peak
    param[j] = value - step_size * mean / peak


@fused_update(_adamax, "exp_avg", "exp_inf")
def adamax_update(
    indices: Tensor | None,
    grad: Tensor,
    param: Tensor,
    exp_avg: Tensor,
    exp_inf: Tensor,
    sign: float,
    weight_decay: float,
    step_size: float,
    beta1: float,
    beta2: float,
    eps: float,
) -> None:
    """A step of Adamax, with the correction for bias folded into `step_size`."""
    check_operands("adamax_update", indices, grad, param, exp_avg, exp_inf)


def _asgd(j: Any, gradient: Any, param: Any, averages: Any, *numbers: Any) -> None:
    sign, weight_decay, lr, shrink, share = numbers
    value, average = param[j], averages[j]
    moved = value * shrink - lr * descent(gradient, value, sign, weight_decay)
    param[j] = moved
    averages[j] = moved if share == 1 else average + (moved - average) * share


@fused_update(_asgd, "average")
def asgd_update(
    indices: Tensor | None,
    grad: Tensor,
    param: Tensor,
    average: Tensor,
    sign: float,
    weight_decay: float,
    lr: float,
    shrink: float,
    share: float,
) -> None:
    """A step of gradient descent, whose result makes up `share` of the new average."""
    check_operands("asgd_update", indices, grad, param, average)


def _blend(j: Any, gradient: Any, param: Any, means: Any, squares: Any, *numbers: Any) -> None:
    sign, weight_decay, shrink, beta1, beta2, of_mean, of_gradient, eps, adaptive = numbers
    value, mean = param[j], means[j]
    gradient = descent(gradient, value, sign, weight_decay)
    mean += (gradient - mean) * (1 - beta1)
    square = squares[j] * beta2 + (1 - beta2) * gradient * gradient
    means[j], squares[j] = mean, square
    move = mean * of_mean + gradient * of_gradient
    param[j] = value * shrink - (move / (sqrt(square) + eps) if adaptive else move)


@fused_update(_blend, "exp_avg", "exp_avg_sq")
def blended_adam_update(
    indices: Tensor | None,
    grad: Tensor,
    param: Tensor,
    exp_avg: Tensor,
    exp_avg_sq: Tensor,
    sign: float,
    weight_decay: float,
    shrink: float,
    beta1: float,
    beta2: float,
    of_mean: float,
    of_gradient: float,
    eps: float,
    adaptive: bool,
) -> None:
    """A step along a blend of Adam's mean and the gradient, as NAdam and RAdam take.

    If `adaptive`, it is divided by the root of the second moment.
    """
    check_operands("blended_adam_update", indices, grad, param, exp_avg, exp_avg_sq)


def _rmsprop(
    j: Any, gradient: Any, param: Any, squares: Any, velocities: Any, means: Any, *numbers: Any
) -> None:
    sign, weight_decay, lr, alpha, eps, momentum = numbers
    value = param[j]
    gradient = descent(gradient, value, sign, weight_decay)
    spread = squares[j] * alpha + (1 - alpha) * gradient * gradient
    squares[j] = spread
    if means is not None:
        mean = means[j] + (gradient - means[j]) * (1 - alpha)
        means[j] = mean
        spread -= mean * mean
    move = gradient / (sqrt(spread) + eps)
    if velocities is not None:
        move += velocities[j] * momentum
        velocities[j] = move
    param[j] = value - lr * move


@fused_update(_rmsprop, "square_avg", "momentum_buffer", "grad_avg")
def rmsprop_update(
    indices: Tensor | None,
    grad: Tensor,
    param: Tensor,
    square_avg: Tensor,
    momentum_buffer: Tensor | None,
    grad_avg: Tensor | None,
    sign: float,
    weight_decay: float,
    lr: float,
    alpha: float,
    eps: float,
    momentum: float,
) -> None:
    """A step of RMSprop, which is centred if there is a `grad_avg`."""
    check_operands("rmsprop_update", indices, grad, param, square_avg, momentum_buffer, grad_avg)


def _rprop(j: Any, gradient: Any, param: Any, previous: Any, sizes: Any, *numbers: Any) -> None:
    sign, shrink, grow, least, most = numbers
    gradient, size = gradient * sign, sizes[j]
    agreement = gradient * previous[j]
    size = size * grow if agreement > 0 else size * shrink if agreement < 0 else size
    size = least if size < least else most if size > most else size
    # After an overshoot the element rests for a step.
    gradient = 0 if agreement < 0 else gradient
    previous[j], sizes[j] = gradient, size
    param[j] -= size if gradient > 0 else -size if gradient < 0 else 0


@fused_update(_rprop, "prev", "step_size")
def rprop_update(
    indices: Tensor | None,
    grad: Tensor,
    param: Tensor,
    prev: Tensor,
    step_size: Tensor,
    sign: float,
    shrink: float,
    grow: float,
    least: float,
    most: float,
) -> None:
    """A step of resilient backpropagation."""
    check_operands("rprop_update", indices, grad, param, prev, step_size)
