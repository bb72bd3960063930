"""Matrix products in which a side is jagged."""

from math import prod
from typing import Any

from serrate.core import geometry
from serrate.core.tensor import Tensor
from serrate.nested.broadcasting import aligned
from serrate.nested.jagged import JaggedTensor
from serrate.nested.ragged import Ragged, from_lengths
from serrate.nested.rules import rule
from serrate.operators.joining import cat
from serrate.operators.matmul import matmul
from serrate.operators.segments.products import segment_mm, segment_outer


def _pattern(matrix: Tensor) -> tuple[bool, ...]:
    """Which of the last two dimensions are ragged."""
    return tuple(isinstance(size, Ragged) for size in matrix._shape[-2:])


def _mismatch(left: Tensor, right: Tensor) -> RuntimeError:
    return RuntimeError(
        f"matmul: shapes {list(left._shape)} and {list(right._shape)} cannot be multiplied; "
        "they must be [rows, ..., m, k] and [rows, ..., k, n], with equal offsets if k is ragged"
    )


@rule("matmul")
def _matmul(input: Tensor, other: Tensor) -> Any:
    if not isinstance(input, Tensor) or not isinstance(other, Tensor):
        return NotImplemented
    if (input.ndim == 2 and input.is_nested) or (other.ndim == 2 and other.is_nested):
        raise _mismatch(input, other)
    if other.ndim == 1:
        return _matmul(input, other.unsqueeze(1)).squeeze(-1)
    if input.ndim == 1:
        return _matmul(input.unsqueeze(0), other).squeeze(-2)
    if not input.ndim or not other.ndim:
        raise _mismatch(input, other)
    (m, k), (inner, n) = _pattern(input), _pattern(other)
    left: Any = input
    right: Any = other
    if not (k or inner) and input._shape[-1] != other._shape[-2]:
        raise _mismatch(input, other)
    if not (m or k or inner or n):
        frame = left if left.is_nested else right
        return frame._with_values(matmul(*(_matrices(each, frame) for each in (left, right))))
    if (m and k and inner and not n) or (m and n and not (k or inner)):
        return _row_by_row(left, right)
    if k or inner:
        if m or n:
            raise _mismatch(input, other)
        return _over_positions(left, right)
    if (m and right.is_nested) or (n and left.is_nested):
        raise _mismatch(input, other)
    return _times_dense(left, right) if m else _times_dense(right.mT, left.mT).mT


@rule("bmm")
def _bmm(input: Tensor, mat2: Tensor) -> Tensor:
    if (input.ndim, mat2.ndim) != (3, 3) or len(input) != len(mat2):
        raise _mismatch(input, mat2)
    return _matmul(input, mat2)


def _matrices(operand: Tensor, frame: JaggedTensor) -> Tensor:
    """Both of the last dimensions are dense, so the ragged ones only say which matrices pair up."""
    return aligned("matmul", operand, frame) if operand.ndim > 2 else operand


def _heads(left: Tensor, right: Tensor) -> tuple[int, ...]:
    """The dense dimensions between the batch and the matrices."""
    frame: Any = left if left.is_nested else right
    rank = frame.ndim
    shapes = [(1,) * (rank - each.ndim) + each._shape for each in (left, right)]
    if any(len(shape) != rank or shape[0] not in (1, len(frame)) for shape in shapes):
        raise _mismatch(left, right)
    heads = [shape[1:-2] for shape in shapes]
    if any(isinstance(size, Ragged) for each in heads for size in each):
        raise NotImplementedError(
            f"matmul: shapes {list(left._shape)} and {list(right._shape)} are ragged both in the "
            "matrices and before them; merge the outer ragged dimensions with flatten()"
        )
    return geometry.broadcast("matmul", *heads)


def _stacked(input: JaggedTensor, heads: tuple[int, ...]) -> Tensor:
    """The values of `[rows, ..., ragged, width]` as one matrix, each head after the last."""
    return input._values.expand(*heads, -1, -1).flatten(0, -2)


def _times_dense(input: JaggedTensor, matrices: Tensor) -> Tensor:
    """`[rows, ..., ragged, k] @ [rows, ..., k, n]`"""
    if matrices.ndim == 2:
        return input._with_values(matmul(input._values, matrices))
    heads, (level,) = _heads(input, matrices), input._levels
    batch = matrices.expand(len(input), *heads, -1, -1).movedim(0, -3).flatten(0, -3)
    offsets = level.repeated(prod(heads)).offsets
    product = segment_mm(_stacked(input, heads), offsets, batch, "matmul")
    return input._with_values(product.view(*heads, level.total, batch.shape[-1]))


def _over_positions(input: Tensor, other: Tensor) -> Tensor:
    """`[rows, ..., m, ragged] @ [rows, ..., ragged, n]`. A dense side counts as padded."""
    heads = _heads(input, other)
    sides = [input.mT, other]
    frame: Any = other if other.is_nested else sides[0]
    (level,) = frame._levels
    for n, side in enumerate(sides):
        if not side.is_nested:
            if side._shape[-2] == 1 < level.longest():
                raise _mismatch(input, other)
            values = aligned("matmul", side[(None,) * (frame.ndim - side.ndim)], frame)
            sides[n] = frame._with_values(values.expand(*values.shape[:-2], level.total, -1))
        elif side._shape[-2] != level:
            raise _mismatch(input, other)
    left, right = (_stacked(side, heads) for side in sides)  # type: ignore[arg-type]
    product = segment_outer(left, right, level.repeated(prod(heads)).offsets, "matmul")
    return product.view(*heads, level.count, *product.shape[1:]).movedim(-3, 0)


def _row_by_row(input: JaggedTensor, other: JaggedTensor) -> Tensor:
    """Scores of every position against every other, which are ragged twice, or their use."""
    heads = _heads(input, other)
    outer, (inner,) = input._levels[0], other._levels
    heights, widths = outer.host_lengths().tolist(), inner.host_lengths().tolist()
    if len(input) != len(other):
        raise _mismatch(input, other)
    pairs = from_lengths(outer.spread(inner.lengths(), "matmul"))
    if len(input._levels) == 1:
        parts = [matmul(a, b).flatten(-2) for a, b in zip(input, other, strict=True)]
        none = input._values.new_empty(*heads, 0)
        return JaggedTensor(cat([none, *parts], -1), (outer, pairs), len(heads))
    if input._levels[1] != pairs:
        raise _mismatch(input, other)
    shapes = list(zip(heights, widths, strict=True))
    blocks = input._values.split([prod(shape) for shape in shapes], -1)
    parts = [
        matmul(block.unflatten(-1, shape), rows)
        for block, shape, rows in zip(blocks, shapes, other, strict=True)
    ]
    none = input._values.new_empty(*heads, 0, other._shape[-1])
    return JaggedTensor(cat([none, *parts], -2), (outer,), len(heads))
