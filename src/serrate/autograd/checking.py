"""Checks derivatives against finite differences."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from serrate.autograd.engine import grad
from serrate.core import dtypes
from serrate.core.errors import warn
from serrate.core.exchange import from_numpy
from serrate.core.tensor import Tensor, data_of


class GradcheckError(RuntimeError):
    """A derivative disagrees with finite differences."""


def gradcheck(
    func: Callable[..., Any],
    inputs: Tensor | Sequence[Any],
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
) -> bool:
    """Compare the Jacobian from `backward` with central differences of width `2 * eps`.

    Every input that requires gradients is checked, and should be float64 or complex128.
    A complex number counts as two elements, its real and its imaginary part.
    """
    inputs = _as_list(inputs)
    checked = {
        n: each for n, each in enumerate(inputs) if isinstance(each, Tensor) and each.requires_grad
    }
    if not checked:
        raise ValueError("gradcheck: no input requires gradients; call requires_grad_() on one")
    if any(each.dtype.to_real() is not dtypes.float64 for each in checked.values()):
        warn("gradcheck: finite differences are too coarse below float64")
    analytic = _analytic_jacobians(_float_outputs(func, inputs), list(checked.values()))
    for (position, tensor), found in zip(checked.items(), analytic, strict=True):
        expected = _numeric_jacobian(lambda: _float_outputs(func, inputs), tensor, eps, len(found))
        wrong = np.argwhere(~np.isclose(found, expected, rtol=rtol, atol=atol))
        if len(wrong) and raise_exception:
            row, column = wrong[0]
            raise GradcheckError(
                f"gradcheck: for output element {row} and element {column} of input {position}, "
                f"backward gives {found[row, column]:.6g} and finite differences give "
                f"{expected[row, column]:.6g}; {len(wrong)} of {found.size} entries disagree"
            )
        if len(wrong):
            return False
    return True


def gradgradcheck(
    func: Callable[..., Any],
    inputs: Tensor | Sequence[Any],
    grad_outputs: Tensor | Sequence[Tensor] | None = None,
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
) -> bool:
    """Run `gradcheck` on the function's own backward, which checks its second derivatives."""
    inputs = _as_list(inputs)
    if grad_outputs is None:
        random = np.random.default_rng(0)
        grad_outputs = [
            from_numpy(
                np.asarray(sum(unit * random.uniform(-1, 1, each.shape) for unit in _units(each)))
            )
            .to(each.dtype)
            .requires_grad_()
            for each in _float_outputs(func, inputs)
        ]

    def first_derivatives(*args: Any) -> tuple[Any, ...]:
        own, weights = args[: len(inputs)], args[len(inputs) :]
        pairs = [
            pair
            for pair in zip(_float_outputs(func, own), weights, strict=True)
            if pair[0].requires_grad
        ]
        wanted = [each for each in own if isinstance(each, Tensor) and each.requires_grad]
        if not pairs:
            return ()
        outputs, seeds = zip(*pairs, strict=True)
        return grad(outputs, wanted, seeds, create_graph=True, materialize_grads=True)

    everything = inputs + _as_list(grad_outputs)
    return gradcheck(
        first_derivatives,
        everything,
        eps=eps,
        atol=atol,
        rtol=rtol,
        raise_exception=raise_exception,
    )


def _as_list(things: Any) -> list[Any]:
    return list(things) if isinstance(things, tuple | list) else [things]


def _float_outputs(func: Callable[..., Any], inputs: Sequence[Any]) -> list[Tensor]:
    return [
        each
        for each in _as_list(func(*inputs))
        if isinstance(each, Tensor) and each._dtype._is_inexact
    ]


def _values(tensor: Tensor) -> np.ndarray:
    array = data_of(tensor.to_dense() if tensor.is_sparse else tensor)
    return (
        array.astype(np.complex128 if tensor.is_complex() else np.float64).ravel().view(np.float64)
    )


def _units(tensor: Tensor) -> tuple[complex, ...]:
    return (1, 1j) if tensor.is_complex() else (1,)


def _directions(tensor: Tensor) -> list[tuple[tuple[int, ...], complex]]:
    """Each way in which the tensor can change, in the order of `_values`."""
    return [(index, unit) for index in np.ndindex(*tensor.shape) for unit in _units(tensor)]


def _analytic_jacobians(outputs: list[Tensor], inputs: list[Tensor]) -> list[np.ndarray]:
    """For each input, a row for every element of the outputs."""
    elements = [(output, *each) for output in outputs for each in _directions(output)]
    jacobians = [np.zeros((len(elements), len(_directions(each)))) for each in inputs]
    for row, (output, index, unit) in enumerate(elements):
        if output.requires_grad:
            seed = output.new_zeros(output.shape)
            data_of(seed)[index] = unit
            found = grad(output, inputs, seed, retain_graph=True, materialize_grads=True)
            for jacobian, each in zip(jacobians, found, strict=True):
                jacobian[row] = _values(each)
    return jacobians


def _numeric_jacobian(
    run: Callable[[], list[Tensor]], tensor: Tensor, eps: float, rows: int
) -> np.ndarray:
    directions, array = _directions(tensor), data_of(tensor)
    jacobian = np.zeros((rows, len(directions)))
    for column, (index, unit) in enumerate(directions):
        original = array[index]
        try:
            for sign in (1, -1):
                array[index] = original + sign * eps * unit
                jacobian[:, column] += sign * np.concatenate([[], *map(_values, run())]) / (2 * eps)
        finally:
            array[index] = original
    return jacobian
