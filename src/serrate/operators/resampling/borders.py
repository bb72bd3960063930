"""Padding whose values come from the input itself."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from serrate.core import geometry
from serrate.core.geometry import as_integers
from serrate.core.operator import Api
from serrate.core.registry import composite, structured
from serrate.core.tensor import Spec, Tensor
from serrate.operators import indexing
from serrate.operators.elementwise import copy_into

# What is added before and after each dimension, from the first to the last.
Borders = tuple[tuple[int, int], ...]


def _grown(shape: Sequence[int], borders: Borders, sign: int) -> tuple[int, ...]:
    sizes = [size + sign * sum(pair) for size, pair in zip(shape, borders, strict=True)]
    return geometry.as_shape("pad", sizes)


def _inside(shape: Sequence[int], borders: Borders) -> list[slice]:
    return [slice(before, n - after) for n, (before, after) in zip(shape, borders, strict=True)]


def _strips(padded: np.ndarray, borders: Borders, mode: str) -> Iterator[tuple[int, Any, Any]]:
    """The dimension of each border, a view of the border, and a view of what it copies.

    The last dimension's come first, and the later ones take in the corners.
    """
    inside = _inside(padded.shape, borders)
    for dim in reversed(range(padded.ndim)):
        before, after = borders[dim]
        lines = np.moveaxis(padded[*inside[:dim]], dim, 0)
        middle = lines[inside[dim]]
        # The far border is the near one, seen from the other end.
        for border, source in ((lines[:before], middle), (lines[::-1][:after], middle[::-1])):
            if width := len(border):
                copied = {"reflect": source[width:0:-1], "replicate": source[:1]}
                source = copied.get(mode, source[-width:])
                yield dim, np.moveaxis(border, 0, dim), np.moveaxis(source, 0, dim)


@structured(api=Api.INTERNAL)
def add_borders(input: Tensor, borders: Borders, mode: str) -> Spec:
    """With borders, of widths that are not negative."""
    for size, pair in zip(input._shape, borders, strict=True):
        widest = {"reflect": size - 1, "circular": size}.get(mode, max(pair) if size else 0)
        if max(pair) > max(widest, 0):
            raise RuntimeError(
                f"pad: the widths are {pair[0]} and {pair[1]}, but in {mode} mode a dimension of "
                f"{size} allows {max(widest, 0)} at most; pad by less"
            )
    return Spec(_grown(input._shape, borders, 1), input._dtype)


@add_borders.implementation
def _(out: np.ndarray, input: np.ndarray, borders: Borders, mode: str) -> None:
    copy_into(out[*_inside(out.shape, borders)], input)
    for _, border, source in _strips(out, borders, mode):
        copy_into(border, source)


@structured(api=Api.INTERNAL)
def fold_borders(input: Tensor, borders: Borders, mode: str) -> Spec:
    """The transpose of `add_borders`: each border is added to what it would copy."""
    return Spec(_grown(input._shape, borders, -1), input._dtype)


@fold_borders.expression
def _(input: np.ndarray, borders: Borders, mode: str) -> np.ndarray:
    totals = input.copy()
    for dim, border, source in reversed([*_strips(totals, borders, mode)]):
        source += border.sum(dim, keepdims=True) if mode == "replicate" else border
    return totals[*_inside(totals.shape, borders)]


add_borders.derivative(input=lambda grad, borders, mode: fold_borders(grad, borders, mode))
fold_borders.derivative(input=lambda grad, borders, mode: add_borders(grad, borders, mode))
add_borders.takes_complex = fold_borders.takes_complex = True


@composite(api=Api.INTERNAL)
def pad_from_input(input: Tensor, pad: Sequence[int], mode: str) -> Tensor:
    """With borders that "reflect" the input, "replicate" its edges or are "circular"."""
    widths = as_integers("pad", "a width", pad)
    count, odd = divmod(len(widths), 2)
    if odd or count > input.ndim:
        raise RuntimeError(
            f"pad: got the widths {list(widths)}; pass two for each of the last dimensions"
        )
    if mode not in ("reflect", "replicate", "circular"):
        raise NotImplementedError(
            f"pad: there is no mode {mode!r}; use 'constant', 'reflect', 'replicate' or 'circular'"
        )
    if not 1 <= count <= 3 or input.ndim - count not in (1, 2):
        raise NotImplementedError(
            f"pad: got {len(widths)} widths for the shape {list(input._shape)}; in {mode} mode, "
            "pass two for each of the 1 to 3 dimensions that follow the channels"
        )
    added = [max(width, 0) for width in widths] + [0, 0] * (input.ndim - count)
    borders = tuple(zip(added[::2], added[1::2], strict=True))[::-1]
    if min(widths) >= 0:
        return add_borders(input, borders, mode)
    trimmed = [min(width, 0) for width in widths]
    if mode == "circular":  # What is trimmed does not come round.
        return add_borders(indexing.pad(input, trimmed), borders, mode)
    return indexing.pad(add_borders(input, borders, mode), trimmed)
