"""Elementwise operators: every operand is lined up with the values of the deepest."""

from typing import Any

from serrate.core.dispatch import dispatch
from serrate.core.operator import Operator
from serrate.core.tensor import Tensor, strided
from serrate.nested.jagged import JaggedTensor
from serrate.operators.creation import arange

# Parameters whose dimensions have nothing to do with the input's batch.
_SHARED = frozenset({"weight", "packed", "boundaries", "test_elements"})


def elementwise(op: Operator, args: tuple[Any, ...], out: Any, inplace: bool) -> Tensor:
    frame = max(
        [each for each in op.tensors(args) if isinstance(each, JaggedTensor)],
        key=lambda each: len(each._levels),
    )
    lined_up = tuple(op.replace_tensors(args, lambda each: aligned(op.name, each, frame)))
    target = args[0] if inplace else out
    if target is None:
        return frame._with_values(op.call(lined_up))
    check_fits(op.name, frame, target)
    dispatch(op, lined_up, None if inplace else target._values, inplace)
    target._become_like(target)  # Its values may have been resized.
    return target


def check_fits(caller: str, result: JaggedTensor, target: Any) -> None:
    if not isinstance(target, Tensor):
        raise TypeError(f"{caller}: `out` must be a tensor, but got {type(target).__name__}")
    if not isinstance(target, JaggedTensor) or not _same_rows(target, result):
        raise RuntimeError(
            f"{caller}: the result is jagged, of {_described(result)}, and does not fit in a "
            f"tensor of {_described(target)}; use the form that returns a new tensor"
        )


def _described(tensor: Tensor) -> str:
    shape = f"shape {list(tensor._shape)}"
    if not isinstance(tensor, JaggedTensor) or tensor.is_meta:
        return shape
    return f"{shape} with offsets {tensor.offsets().tolist()!r:.80}"


def goes_with_rows(parameter: str, arg: Any, frame: JaggedTensor) -> bool:
    """Whether an argument is a dense tensor that has a dimension for the frame's batch."""
    return (
        isinstance(arg, Tensor)
        and arg._layout is strided
        and arg.ndim > frame._values.ndim
        and parameter not in _SHARED
    )


def _same_rows(left: JaggedTensor, right: JaggedTensor) -> bool:
    return (left._levels, left._packed, left.ndim) == (right._levels, right._packed, right.ndim)


def aligned(caller: str, operand: Tensor, frame: JaggedTensor) -> Tensor:
    """The operand as it broadcasts against the frame's values."""
    if operand is frame:
        return frame._values
    if isinstance(operand, JaggedTensor):
        if _same_rows(operand, frame):
            return operand._values
        return _from_shallower(caller, operand, frame)
    if operand._layout is strided and operand.ndim < frame.ndim - frame._ragged_dims[-1]:
        return operand
    return _from_dense(caller, operand, frame)


def _from_shallower(caller: str, operand: JaggedTensor, frame: JaggedTensor) -> Tensor:
    """It has size 1 where the frame has its deeper ragged dimensions."""
    depth, packed = len(operand._levels), frame._packed
    deeper = frame._ragged_dims[depth:]
    if (
        (operand._packed, operand.ndim) != (packed, frame.ndim)
        or operand._levels != frame._levels[:depth]
        or any(operand._shape[dim] != 1 for dim in deeper)
    ):
        raise RuntimeError(
            f"{caller}: the jagged tensors have offsets {frame.offsets().tolist()!r:.80} and "
            f"{operand.offsets().tolist()!r:.80}, and shapes {list(frame._shape)} and "
            f"{list(operand._shape)}; their ranks and their ragged dimensions must agree"
        )
    items = operand._items().squeeze(tuple(range(packed + 1, packed + 1 + len(deeper))))
    for level in frame._levels[depth:]:
        items = level.spread(items, caller)
    return items.movedim(0, packed) if packed else items


def _from_dense(caller: str, operand: Tensor, frame: JaggedTensor) -> Tensor:
    """One entry for each row, for each position in a row, for both, or for neither."""
    packed, levels, ragged = frame._packed, frame._levels, frame._ragged_dims
    shape = (1,) * (frame.ndim - operand.ndim) + operand._shape
    by_position = [shape[dim] != 1 for dim in ragged]
    if (
        operand._layout is not strided
        or len(shape) != frame.ndim
        or shape[0] not in (1, len(frame))
        or (any(by_position) and operand.ndim != frame.ndim)
    ):
        raise NotImplementedError(
            f"{caller}: a tensor of shape {list(operand._shape)} does not line up with the ragged "
            f"dimension of {list(frame._shape)}; give it all {frame.ndim} dimensions, with size 1 "
            "in the ragged one for an entry per row, or the longest length for one per position"
        )
    before, after = shape[1 : packed + 1], shape[ragged.stop :]
    if shape[0] == 1 and not any(by_position):
        return operand.reshape(*before, 1, *after)
    if any(by_position):
        grid = operand.movedim(tuple(ragged), tuple(range(1, len(ragged) + 1)))
        items = grid.flatten(0, len(ragged)).index_select(0, _cells(caller, shape, frame))
    else:
        items = operand.reshape(shape[0], *before, *after)
        for level in levels:
            items = level.spread(items, caller)
    return items.movedim(0, packed) if packed else items


def _cells(caller: str, shape: tuple[int, ...], frame: JaggedTensor) -> Tensor:
    """Where each value lies in a padded tensor whose batch and ragged dimensions are flattened."""
    cells = arange(shape[0], device=frame.device).expand(len(frame))
    for level, dim in zip(frame._levels, frame._ragged_dims, strict=True):
        cells = level.spread(cells, caller)
        if shape[dim] == 1:
            continue
        if not frame.is_meta and shape[dim] < level.longest():
            raise RuntimeError(
                f"{caller}: the dense tensor has size {shape[dim]} in dimension {dim}, where the "
                f"longest row has {level.longest()}; give it at least that many, or 1"
            )
        cells = cells * shape[dim] + level.positions(caller)
    return cells
