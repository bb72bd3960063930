"""Padding, shuffling, resizing and sampling on grids."""

import itertools
import math

import numpy as np

from tests.operators.table.rows import Call, Row, Values

DTYPES = ("float32", "float64")  # The tests of the layers run these in bfloat16.
SIGNAL, PICTURE, VOLUME = Values(2, 1, 5), Values(1, 2, 3, 4), Values(1, 1, 2, 3, 2)
POINTS = Values(1, 2, 3, 2, low=-1.8, high=1.8)


def padded(x, widths, mode):
    pairs = [(0, 0)] * (x.ndim - len(widths) // 2) + [
        *zip(widths[-2::-2], widths[::-2], strict=True)
    ]
    kept = [slice(max(-before, 0), after if after < 0 else None) for before, after in pairs]
    spelled = {"replicate": "edge", "circular": "wrap"}.get(mode, mode)
    return np.pad(x[*kept], np.maximum(pairs, 0), spelled)


def pixel_shuffle(x, r):
    out = np.empty((len(x), x.shape[1] // r**2, x.shape[2] * r, x.shape[3] * r))
    for i, j in np.ndindex(r, r):
        out[..., i::r, j::r] = x[:, i * r + j :: r * r]
    return out


def pixel_unshuffle(x, r):
    phases = [x[..., i::r, j::r] for i, j in np.ndindex(r, r)]
    return np.stack(phases, 2).reshape(len(x), -1, *phases[0].shape[2:])


def tent(distance):
    return max(1 - abs(distance), 0)


def cubic(distance, a=-0.75):
    x = abs(distance)
    return np.polyval([a + 2, -a - 3, 0, 1] if x < 1 else [a, -5 * a, 8 * a, -4 * a], x) * (x < 2)


SMOOTH = {
    "bilinear": tent,
    "bicubic": lambda x: cubic(x, -0.5),
    "lanczos": lambda x: np.sinc(x) * np.sinc(x / 3) * (abs(x) < 3),
}


def blend(i, before, after, step, mode, aligned, antialias):
    """The weight of each input in output `i`."""
    weights, centre = np.zeros(before), i * step if aligned else (i + 0.5) * step - 0.5
    if antialias:
        weights[:] = [SMOOTH[mode]((k - centre) / max(step, 1)) for k in range(before)]
    elif mode == "area":
        weights[i * before // after : math.ceil((i + 1) * before / after)] = 1
    elif mode.startswith("nearest"):
        weights[int((i + 0.5 * (mode != "nearest")) * step)] = 1
    else:
        for k in range(-3, before + 3):
            weights[np.clip(k, 0, before - 1)] += (cubic if "cubic" in mode else tent)(k - centre)
    return weights / weights.sum()


def interpolate(x, size=None, scale_factor=None, mode="nearest", align_corners=None, **options):
    for dim, before in enumerate(x.shape[2:], 2):
        after = size[dim - 2] if size else int(before * scale_factor)
        step = before / after if size or options.get("recompute_scale_factor") else 1 / scale_factor
        step = (before - 1) / (after - 1) if align_corners else step
        how = before, after, step, mode, align_corners, options.get("antialias")
        matrix = np.array([blend(i, *how) for i in range(after)])
        x = np.moveaxis(np.tensordot(matrix, x, (1, dim)), 0, dim)
    return x


def taps(coordinate, size, mode, padding, aligned):
    def pad(place):
        low, high = (0, size - 1) if aligned else (-0.5, size - 0.5)
        while padding == "reflection" and not low <= place <= high:
            place = 2 * (low if place < low else high) - place
        return place if padding == "zeros" else min(max(place, 0), size - 1)

    place = (coordinate + 1) / 2 * (size - 1) if aligned else ((coordinate + 1) * size - 1) / 2
    if mode == "bicubic":
        found = [(int(pad(k)), cubic(k - place)) for k in range(-9, size + 9)]
    elif mode == "nearest":
        found = [(round(pad(place)), 1)]
    else:
        found = [(k, tent(k - pad(place))) for k in range(size)]
    return [(k, weight) for k, weight in found if 0 <= k < size and weight]


def grid_sample(x, grid, *how):
    out = np.zeros((*x.shape[:2], *grid.shape[1:-1]))
    for n, *point in np.ndindex(grid.shape[:-1]):
        axes = [taps(*each, *how) for each in zip(grid[n, *point][::-1], x.shape[2:], strict=True)]
        for corner in itertools.product(*axes):
            pixel, weights = zip(*corner, strict=True)
            out[n, :, *point] += x[n, :, *pixel] * np.prod(weights)
    return out


def affine_grid(theta, size, aligned):
    lines = [(2 * np.arange(n) + 1 - n) / (n - aligned) for n in size[2:]]
    points = np.meshgrid(*lines, indexing="ij")[::-1]
    return np.einsum("nij,j...->n...i", theta, [*points, np.ones(size[2:])])


ROWS = [
    Row(
        "nn.functional.pad_from_input",
        [
            *(Call(PICTURE, (3, 1, 0, 2), mode) for mode in ("reflect", "replicate", "circular")),
            Call(SIGNAL, (-1, 2), "circular"),
            Call(Values(1, 2), (4, -1), "replicate"),
        ],
        padded,
        ("float32", "float64", "int64"),
        errors=[
            (Call(SIGNAL, (5, 0), "reflect"), RuntimeError, "4 at most"),
            (Call(SIGNAL, (6, 0), "circular"), RuntimeError, "5 at most"),
            (Call(SIGNAL, (-3, -3), "replicate"), RuntimeError, "trim less"),
            (Call(SIGNAL, (1, 1), "reflect", 2), RuntimeError, "value 2"),
            (Call(SIGNAL, (1, 1), "mirror"), NotImplementedError, "'mirror'"),
            (Call(PICTURE, (1, 1), "reflect"), NotImplementedError, "2 widths"),
        ],
        covers=("add_borders", "fold_borders"),
        call=lambda torch, *args: torch.nn.functional.pad(*args),
    ),
    Row(
        "pixel_shuffle",
        [Call(Values(1, 8, 1, 2), 2)],
        pixel_shuffle,
        DTYPES,
        errors=[(Call(PICTURE, 2), RuntimeError, "multiple of 4")],
    ),
    Row(
        "pixel_unshuffle",
        [Call(Values(1, 2, 2, 4), 2)],
        pixel_unshuffle,
        DTYPES,
        errors=[(Call(PICTURE, 2), RuntimeError, "3 by 4"), (Call(PICTURE, 0), RuntimeError, "0")],
    ),
    Row(
        "channel_shuffle",
        [Call(Values(1, 6, 2), 2)],
        lambda x, groups: x[:, [0, 3, 1, 4, 2, 5]],
        DTYPES,
        errors=[(Call(PICTURE, 3), RuntimeError, "multiple of 3")],
    ),
    Row(
        "nn.functional.interpolate",
        [
            Call(PICTURE, scale_factor=2),
            Call(SIGNAL, (3,), mode="nearest-exact"),
            Call(SIGNAL, (3,), mode="area"),
            Call(SIGNAL, scale_factor=1.7, mode="linear"),
            Call(SIGNAL, scale_factor=1.7, mode="linear", recompute_scale_factor=True),
            Call(PICTURE, (3, 4), mode="bilinear"),
            Call(PICTURE, (2, 6), mode="bilinear", align_corners=True),
            Call(VOLUME, (3, 2, 3), mode="trilinear"),
            Call(PICTURE, (5, 2), mode="bicubic"),
            *(Call(Values(1, 1, 2, 9), (3, 2), mode=mode, antialias=True) for mode in SMOOTH),
            Call(Values(0, 1, 2), (3,)),
        ],
        interpolate,
        DTYPES,
        errors=[
            (Call(PICTURE), ValueError, "either"),
            (Call(PICTURE, (2,)), ValueError, "each of the 2"),
            (Call(PICTURE, 0), RuntimeError, r"\[0, 0\]"),
            (Call(PICTURE, scale_factor=math.inf), ValueError, "finite"),
            (Call(PICTURE, 2, mode="linear"), NotImplementedError, "1 more"),
            (Call(PICTURE, 2, align_corners=True), ValueError, "no corners"),
            (Call(PICTURE, 2, antialias=True), ValueError, "`antialias`"),
        ],
        covers=("resize_along",),
    ),
    Row(
        "nn.functional.grid_sample",
        [
            Call(PICTURE, POINTS, "bilinear", "zeros", False),
            Call(PICTURE, POINTS, "bilinear", "reflection", True),
            Call(PICTURE, POINTS, "nearest", "border", False),
            Call(PICTURE, POINTS, "bicubic", "reflection", False),
            Call(VOLUME, Values(1, 2, 1, 2, 3, low=-1.2, high=1.2), "bilinear", "border", True),
        ],
        grid_sample,
        ("float64",),
        errors=[
            (Call(PICTURE, PICTURE, align_corners=True), RuntimeError, r"\[N, h, w, 2\]"),
            (Call(PICTURE, POINTS, "cubic"), ValueError, "'cubic'"),
        ],
        covers=("read_grid", "spread_grid", "grid_sampler"),
    ),
    Row(
        "nn.functional.affine_grid",
        [Call(Values(2, 2, 3), (2, 1, 2, 3), False), Call(Values(1, 3, 4), (1, 1, 2, 2, 3), True)],
        affine_grid,
        DTYPES,
        errors=[(Call(Values(1, 2, 2), (1, 1, 2, 2), True), ValueError, r"\[1, 2, 3\]")],
        covers=("affine_grid_generator",),
    ),
]
