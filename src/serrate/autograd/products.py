"""Products with a Jacobian, from a graph that has been recorded. None stands for zeros."""

from collections.abc import Sequence
from typing import Any

from serrate.autograd import engine
from serrate.autograd.grad_mode import enable_grad
from serrate.core.registry import FUNCTIONS
from serrate.core.tensor import Tensor

Maybe = Sequence[Tensor | None]


def variable(tensor: Tensor, linked: bool) -> Tensor:
    """A stand-in to differentiate by, so that other uses of the tensor do not count.

    If `linked`, gradients go on through it to the tensor.
    """
    if linked and tensor.requires_grad:
        values = tensor._carrier()
        with enable_grad():
            return tensor._with_values(values.view(values._shape))
    return (tensor.clone() if tensor.is_inference() else tensor.detach()).requires_grad_()


def pull_back(outputs: Maybe, inputs: Sequence[Tensor], weights: Maybe, record: bool) -> list[Any]:
    """`weights @ J`, for each input. The graph is kept."""
    pairs = [
        (output, weight)
        for output, weight in zip(outputs, weights, strict=True)
        if output is not None and output.requires_grad and weight is not None
    ]
    if not pairs:
        return [None] * len(inputs)
    roots, seeds = zip(*pairs, strict=True)
    return list(engine.grad(roots, inputs, seeds, True, record, allow_unused=True))


def push_forward(
    outputs: Sequence[Tensor], inputs: Sequence[Tensor], tangents: Maybe, record: bool
) -> list[Any]:
    """`J @ tangents`, for each output. `u @ J` is linear in `u`, and this is its derivative."""
    probes = {
        index: FUNCTIONS["zeros_like"](output.detach()).requires_grad_()
        for index, output in enumerate(outputs)
        if output.requires_grad
    }
    places = range(len(outputs))
    pulled = pull_back(outputs, inputs, [probes.get(index) for index in places], True)
    found = dict(zip(probes, pull_back(pulled, [*probes.values()], tangents, record), strict=True))
    return [found.get(index) for index in places]


def jacobians(
    output: Tensor, inputs: Sequence[Tensor], record: bool, zeros: bool = True
) -> list[Any]:
    """For each input, a tensor of shape `[*output.shape, *input.shape]`, found row by row."""
    rows = []
    for index in range(output.numel()):
        weight = output.new_zeros(output.numel())
        weight[index] = 1
        rows.append(pull_back([output], inputs, [weight.view(output.shape)], record))
    found = []
    for place, input in enumerate(inputs):
        column, shape = [row[place] for row in rows], (*output.shape, *input.shape)
        if column and column[0] is not None:
            found.append(FUNCTIONS["stack"](column).view(shape))
        else:
            found.append(input.new_zeros(shape) if zeros or not column else None)
    return found


def or_zeros(found: Maybe, models: Sequence[Tensor]) -> list[Tensor]:
    return [
        FUNCTIONS["zeros_like"](model.detach()) if each is None else each
        for each, model in zip(found, models, strict=True)
    ]
