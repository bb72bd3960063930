"""Ranks, scans, histograms, statistics, calculus and windows."""

import math

import numpy as np

from tests.operators.table.rows import Call, DType, Exactly, Row, Values, indices, mask

FLOATS = ("float32", "float64", "bfloat16")
NUMBERS = ("float32", "float64", "int64")
NAN = math.nan
DISTINCT = Exactly([[3, 9, 1, 4], [8, 2, 7, 5], [6, 0, 11, 10]])
GAPS = Exactly([[3, NAN, 1, 4], [8, 2, 7, 5], [NAN, 0, NAN, 10]], "float64", grad=False)
RUNS = Exactly([[1, 1, 2, 2], [1, 1, 2, 2], [3, 0, 3, 1]], grad=False)
POINTS = Exactly([0, 1, 3, 7])
ALONG = [Call(Values(3, 4), 1), Call(Values(3, 4), 0), Call(Values(0, 2), 0), Call(Values(), 0)]
NOTHING = (Call(Values(0, 2), 0), IndexError, "no elements")


def kthvalue(x, k, dim=-1, keepdim=False):
    order = np.argsort(x, dim).take([k - 1], dim)
    pair = np.take_along_axis(x, order, dim), order
    return pair if keepdim else [each.squeeze(dim) for each in pair]


def median(quantile):
    def reference(x, dim=None, keepdim=False):
        values = quantile(x, 0.5, dim, method="lower", keepdims=True)
        if dim is None:
            return values.squeeze()
        places = ((x == values) | (np.isnan(x) & np.isnan(values))).argmax(dim, keepdims=keepdim)
        return values.reshape(places.shape), places

    return reference


def mode(x, dim=-1):
    def last_of_commonest(line):
        values, counts = np.unique(line, return_counts=True)
        return np.flatnonzero(line == values[counts.argmax()])[-1]

    places = np.apply_along_axis(last_of_commonest, dim, x)
    return np.take_along_axis(x, np.expand_dims(places, dim), dim).squeeze(dim), places


def quantile(function):
    return lambda x, q, dim=None, keepdim=False, interpolation="linear": function(
        x, q, dim, keepdims=keepdim, method=interpolation
    )


def running(choose):
    def reference(x, dim):
        def places(line):
            return [n - choose(line[n::-1]) for n in range(len(line))]

        found = np.apply_along_axis(places, dim, x)
        return np.take_along_axis(x, found, dim), found

    return reference


def unique_consecutive(x, return_inverse=False, return_counts=False, dim=None):
    items = x.ravel().tolist() if dim is None else np.moveaxis(x, dim, 0).tolist()
    runs = np.cumsum([n > 0 and items[n] != items[n - 1] for n in range(len(items))], dtype=int)
    _, starts, counts = np.unique(runs, return_index=True, return_counts=True)
    inverse = runs.reshape(x.shape if dim is None else -1)
    return [x.take(starts, dim)] + [inverse] * return_inverse + [counts] * return_counts


def renorm(x, p, dim, maxnorm):
    norms = np.linalg.norm(x, p, 1 - dim, keepdims=True)
    return np.where(norms > maxnorm, x * maxnorm / (norms + 1e-7), x)


def gradient(x, spacing=1, dim=None, edge_order=1):
    spacing = spacing if isinstance(spacing, list) else [spacing]
    return np.gradient(x, *spacing, axis=dim, edge_order=edge_order)


def trapezoid(y, x=None, dx=1, dim=-1):
    return np.trapezoid(y, x, dx, dim)


def cumulative_trapezoid(y, x=None, dx=1, dim=-1):
    def first(array, count):
        return array if array is None else array.take(range(count), dim if array.ndim > 1 else 0)

    counts = range(2, y.shape[dim] + 1)
    return np.stack([trapezoid(first(y, n), first(x, n), dx, dim) for n in counts], dim)


def window(name, symmetric, *more):
    def reference(length, periodic=True, *parameters, dtype=None):
        return symmetric(length + (periodic and length > 1), *parameters)[:length]

    samples = [Call(6), Call(5, False, dtype=DType("float64")), Call(1), Call(0), *more]
    errors = [
        (Call(-1), RuntimeError, "-1"),
        (Call(3, dtype=DType("int64")), RuntimeError, "floating-point"),
    ]
    return Row(f"{name}_window", samples, reference, ("float32",), errors)


MEDIANS = [Call(DISTINCT), Call(DISTINCT, 1), Call(DISTINCT, 0, True), Call(GAPS), Call(GAPS, 1)]
QUANTILES = [
    Call(DISTINCT, 0.3),
    Call(DISTINCT, Exactly([0.125, 0.75]), 1, True),
    Call(GAPS, 0.25, 1),
    *(
        Call(DISTINCT, 0.375, 0, interpolation=kind)
        for kind in ("lower", "higher", "nearest", "midpoint")
    ),
]
BAD_QUANTILES = [
    (Call(DISTINCT, 1.5), RuntimeError, "q is 1.5"),
    (Call(DISTINCT, Exactly([-1])), RuntimeError, "use 0 to 1"),
    (Call(Values(0), 0.5), RuntimeError, "some elements"),
    (Call(DISTINCT, 0.5, interpolation="cubic"), RuntimeError, "'cubic'"),
]
SUMS = [Call(DISTINCT), Call(GAPS, 1, True), Call(GAPS)]
EXTREMES = [Call(DISTINCT, 0), Call(DISTINCT, 1), Call(RUNS, 1), Call(GAPS, 0)]
AREAS = [
    Call(DISTINCT),
    Call(DISTINCT, POINTS),
    Call(DISTINCT, dx=2, dim=0),
    Call(DISTINCT, DISTINCT),
]
OBSERVED = Exactly([[3, 9, 1, 4], [8, 2, 7, 5]])
COUNTED = Exactly([0.25, 1, 1.5, 2, 3.5, 4], grad=False)

ROWS = [
    Row("msort", [Call(DISTINCT)], lambda x: np.sort(x, 0), NUMBERS),
    Row(
        "kthvalue",
        [Call(DISTINCT, 2), Call(DISTINCT, 3, 0, True)],
        kthvalue,
        NUMBERS,
        [(Call(DISTINCT, 5), RuntimeError, "k is 5")],
    ),
    Row("median", MEDIANS, median(np.quantile), NUMBERS, [NOTHING]),
    Row("nanmedian", MEDIANS, median(np.nanquantile), NUMBERS, [NOTHING]),
    Row("mode", [Call(RUNS), Call(RUNS, 0), Call(DISTINCT)], mode, NUMBERS, [NOTHING]),
    *(
        Row(
            each.__name__,
            QUANTILES,
            quantile(each),
            FLOATS,
            BAD_QUANTILES,
            unlike_peer={"bfloat16": "PyTorch refuses it"},
        )
        for each in (np.quantile, np.nanquantile)
    ),
    Row(
        "unique_consecutive",
        [
            Call(RUNS),
            Call(RUNS, True, True),
            Call(RUNS, True, True, 0),
            Call(Values(0), False, True),
        ],
        unique_consecutive,
        NUMBERS,
        orders=0,
    ),
    Row(
        "isin",
        [Call(RUNS, POINTS), Call(RUNS, 2, invert=True), Call(3, POINTS)],
        np.isin,
        NUMBERS,
        [(Call(mask(2), mask(2)), RuntimeError, "bools")],
    ),
    Row(
        "histc",
        [Call(COUNTED, 3), Call(COUNTED, 2, 1, 3)],
        lambda x, bins, *span: np.histogram(x, bins, span or None)[0],
        FLOATS,
        [
            (Call(COUNTED, 0), RuntimeError, "0 bins"),
            (Call(COUNTED, 2, 3, 1), RuntimeError, "3 to 1"),
            (Call(GAPS), RuntimeError, "nan to nan"),
        ],
        orders=0,
    ),
    Row(
        "histogram",
        [
            Call(COUNTED, 3),
            Call(COUNTED, 4, range=(1.0, 3.0), density=True),
            Call(COUNTED, POINTS, weight=COUNTED),
        ],
        lambda x, bins, weight=None, **options: np.histogram(x, bins, weights=weight, **options),
        FLOATS[:2],
        [
            (Call(COUNTED, Values(1)), RuntimeError, "two or more"),
            (Call(COUNTED, 2, weight=POINTS), RuntimeError, "`weight` is"),
            (Call(COUNTED, POINTS, range=(0, 1)), RuntimeError, "`range` is"),
        ],
        covers=("equal_bins", "count_in_bins"),
        orders=0,
    ),
    Row(
        "histogramdd",
        [Call(Values(9, 2), [2, 3], density=True), Call(Values(9, 2), [POINTS, POINTS])],
        np.histogramdd,
        FLOATS[:2],
        [
            (Call(Values(3, 2), [1]), RuntimeError, "1 items"),
            (Call(POINTS, 2), RuntimeError, "rows"),
        ],
        orders=0,
    ),
    Row(
        "cumprod",
        [*ALONG, Call(Exactly([2, 0, 3, 0, 5]), 0)],
        dtypes=NUMBERS,
        covers=("recurrence",),
    ),
    Row("logcumsumexp", [*ALONG, Call(Exactly([900, 901, -900]), 0)], dtypes=FLOATS[:2]),
    Row("cummax", EXTREMES, running(np.argmax), NUMBERS),
    Row("cummin", EXTREMES, running(np.argmin), NUMBERS),
    Row(
        "aminmax",
        [Call(DISTINCT), Call(DISTINCT, dim=1, keepdim=True)],
        lambda x, dim=None, keepdim=False: [f(dim, keepdims=keepdim) for f in (x.min, x.max)],
        NUMBERS,
        [(Call(Values(0)), RuntimeError, "aminmax: there are no elements")],
    ),
    Row(
        "nansum",
        SUMS,
        lambda x, dim=None, keep=False: np.nansum(x, dim, keepdims=keep),
        NUMBERS,
        covers=("sum_of_numbers",),
    ),
    Row(
        "nanmean",
        SUMS,
        lambda x, dim=None, keep=False: np.nanmean(x, dim, keepdims=keep),
        FLOATS,
        [(Call(indices([1])), RuntimeError, "floating point")],
    ),
    Row(
        "dist",
        [Call(Values(4), Values(4)), Call(Values(4), Values(4), 1)],
        lambda a, b, p=2: np.linalg.norm(a - b, p),
        FLOATS,
    ),
    Row(
        "renorm",
        [Call(DISTINCT, 2, 0, 11), Call(DISTINCT, 1, 1, 18)],
        renorm,
        FLOATS,
        [
            (Call(POINTS, 2, 0, 1), RuntimeError, "two dim"),
            (Call(RUNS, 0, 0, 1), RuntimeError, "p is 0"),
        ],
    ),
    Row(
        "cov",
        [
            Call(OBSERVED),
            Call(POINTS, correction=0),
            Call(OBSERVED, fweights=indices([1, 2, 0, 3]), aweights=Exactly([1, 3, 2, 1])),
        ],
        lambda x, correction=1, **weights: np.cov(x, ddof=correction, **weights),
        FLOATS,
        [
            (Call(Values(2, 2, 2)), RuntimeError, "matrix or vector"),
            (Call(POINTS, fweights=POINTS), RuntimeError, "4 integers"),
            (Call(POINTS, fweights=indices([1, -2, 0, 3])), RuntimeError, "holds -2"),
            (Call(POINTS, fweights=indices([0] * 4)), RuntimeError, "weights are zero"),
        ],
    ),
    Row("corrcoef", [Call(OBSERVED), Call(POINTS)], np.corrcoef, NUMBERS),
    Row(
        "diff",
        [
            Call(DISTINCT),
            Call(DISTINCT, 2, 0, OBSERVED, OBSERVED),
            Call(POINTS, 0),
            Call(POINTS, 9),
        ],
        np.diff,
        (*NUMBERS, "bool"),
        [(Call(Values()), RuntimeError, "scalar"), (Call(POINTS, -1), RuntimeError, "n is -1")],
    ),
    Row(
        "gradient",
        [
            Call(DISTINCT),
            Call(DISTINCT, spacing=2.0, dim=0, edge_order=2),
            Call(DISTINCT, spacing=[POINTS], dim=[1], edge_order=2),
            Call(OBSERVED, spacing=[2.0, 0.5]),
        ],
        gradient,
        NUMBERS,
        [
            (Call(OBSERVED, edge_order=2), RuntimeError, "2 samples"),
            (Call(POINTS, edge_order=3), RuntimeError, "use 1 or 2"),
            (Call(POINTS, spacing=[1, 2]), RuntimeError, "2 items"),
            (Call(POINTS, spacing=[COUNTED]), RuntimeError, "coordinates have shape"),
        ],
    ),
    Row(
        "trapezoid", AREAS, trapezoid, NUMBERS, [(Call(POINTS, COUNTED), RuntimeError, "6 points")]
    ),
    Row("cumulative_trapezoid", AREAS, cumulative_trapezoid, NUMBERS),
    window("hann", np.hanning),
    window("hamming", np.hamming),
    window("blackman", np.blackman),
    window("bartlett", np.bartlett),
    window("kaiser", lambda length, beta=12: np.kaiser(length, beta), Call(7, True, 3.0)),
]
