"""Convolution and pooling in NumPy, a tap or a cell at a time."""

import itertools
import math

import numpy as np


def each_dimension(rank, *settings):
    return [np.broadcast_to(each, rank) for each in settings]


def under_taps(kernel, counts, stride, dilation):
    """Each tap, and the index of what it meets in the padded image."""
    for tap in np.ndindex(*kernel):
        axes = zip(tap, counts, stride, dilation, strict=True)
        yield tap, (..., *(slice(k * gap, k * gap + n * s, s) for k, n, s, gap in axes))


def with_bias(out, bias):
    return out if bias is None else out + bias.reshape(-1, *[1] * (out.ndim - 2))


def conv(x, w, bias=None, stride=1, padding=0, dilation=1, groups=1):
    if x.ndim < w.ndim:
        return conv(x[None], w, bias, stride, padding, dilation, groups)[0]
    stride, dilation = each_dimension(w.ndim - 2, stride, dilation)
    reach = (np.array(w.shape[2:]) - 1) * dilation
    margins = (
        reach * (padding == "same") if isinstance(padding, str) else 0 * reach + padding + padding
    )
    x = np.pad(x, [(0, 0), (0, 0), *((n // 2, n - n // 2) for n in margins)])
    counts = (x.shape[2:] - reach - 1) // stride + 1
    x = x.reshape(len(x), groups, w.shape[1], *x.shape[2:])
    w = w.reshape(groups, len(w) // groups, *w.shape[1:])
    out = sum(
        np.einsum("ngc...,goc->ngo...", x[met], w[..., *tap])
        for tap, met in under_taps(w.shape[3:], counts, stride, dilation)
    )
    return with_bias(out.reshape(len(x), groups * w.shape[1], *counts), bias)


def conv_transpose(x, w, bias=None, stride=1, padding=0, output_padding=0, groups=1, dilation=1):
    if x.ndim < w.ndim:
        return conv_transpose(x[None], w, bias, stride, padding, output_padding, groups, dilation)[
            0
        ]
    counts, kernel = np.array(x.shape[2:]), np.array(w.shape[2:])
    stride, padding, dilation = each_dimension(len(kernel), stride, padding, dilation)
    sizes = (counts - 1) * stride + (kernel - 1) * dilation + 1 + output_padding
    out = np.zeros((len(x), groups, w.shape[1], *sizes), x.dtype)
    x, w = x.reshape(len(x), groups, len(w) // groups, *counts), w.reshape(groups, -1, *w.shape[1:])
    for tap, met in under_taps(kernel, counts, stride, dilation):
        out[met] += np.einsum("ngc...,gco->ngo...", x, w[..., *tap])
    out = out.reshape(len(x), groups * w.shape[2], *sizes)
    return with_bias(out[..., *map(slice, padding, sizes - padding)], bias)


def unfold(x, kernel_size, dilation=1, padding=0, stride=1):
    kernel = np.broadcast_to(kernel_size, 2)
    one_tap_each = np.eye(kernel.prod()).reshape(-1, 1, *kernel)
    w = np.concatenate([one_tap_each] * x.shape[-3])
    out = conv(x, w, None, stride, padding, dilation, x.shape[-3])
    return out.reshape(*out.shape[:-2], -1)


def fold(x, output_size, *settings):
    """By the transpose of `unfold`'s matrix."""
    matrix = unfold(np.eye(math.prod(output_size)).reshape(-1, 1, *output_size), *settings)
    columns = x.reshape(*x.shape[:-2], -1, *matrix.shape[1:])
    return np.einsum("...tp,itp->...i", columns, matrix).reshape(*columns.shape[:-2], *output_size)


def sliding_cells(sizes, kernel, stride=None, padding=0, dilation=1, ceil_mode=False):
    """For each dimension and cell, its places up to the end of the padding."""
    settings = each_dimension(len(sizes), kernel, stride or kernel, padding, dilation)
    found = []
    for size, taps, step, margin, gap in zip(sizes, *settings, strict=True):
        span = (taps - 1) * gap + 1
        stop = size + margin - span + (step if ceil_mode else 1)
        starts = range(-margin, min(stop, size), step)
        found.append([range(at, min(at + span, size + margin), gap) for at in starts])
    return found


def adaptive_cells(sizes, counts):
    counts = counts if isinstance(counts, tuple) else (counts,) * len(sizes)
    counts = [size if n is None else n for size, n in zip(sizes, counts, strict=True)]
    return [
        [range(i * size // n, math.ceil((i + 1) * size / n)) for i in range(n)]
        for size, n in zip(sizes, counts, strict=True)
    ]


def pooled(x, cells, reduce):
    """`reduce(values, their indices, the count with padding)` of each cell."""
    sizes, leading = x.shape[-len(cells) :], x.shape[: -len(cells)]
    flat, results = x.reshape(*leading, math.prod(sizes)), []
    for cell in itertools.product(*cells):
        inside = [[at for at in each if 0 <= at < n] for each, n in zip(cell, sizes, strict=True)]
        indices = np.ravel_multi_index(np.ix_(*inside), sizes).ravel()
        results.append(reduce(flat[..., indices], indices, math.prod(map(len, cell))))
    return np.stack(results, -1).reshape(*leading, *map(len, cells))


def maxima(x, cells):
    values = pooled(x, cells, lambda values, *_: values.max(-1))
    return values, pooled(x, cells, lambda values, indices, _: indices[values.argmax(-1)])


def averages(x, cells, count_include_pad=True, divisor=None):
    def average(values, indices, count):
        return values.sum(-1) / (divisor or (count if count_include_pad else len(indices)))

    found = pooled(x, cells, average)
    return found if x.dtype.kind == "f" else np.trunc(found)
