"""When results agree: value by value, or in distribution."""

from typing import NamedTuple

import numpy as np


class Wrong(AssertionError):
    """Serrate gave a result without complaint, and it is not PyTorch's."""


class Tolerance(NamedTuple):
    """An error is measured as a fraction of `floor` plus the exact value's magnitude."""

    floor: float
    allowed: float
    # An ill-conditioned sample may be `LEEWAY` times as far out as PyTorch is, up to this.
    at_worst: float


LEEWAY = 4
TOLERANCES = {  # From the coarsest to the finest.
    "bfloat16": Tolerance(2**-4, 2**-6, 2**-3),
    "float16": Tolerance(2**-4, 2**-9, 2**-6),
    "float32": Tolerance(1, 2e-5, 2e-3),
    "float64": Tolerance(1, 1e-9, 1e-7),
}
PARTS = {"complex32": "float16", "complex64": "float32", "complex128": "float64"}

DRAWS = 100
# Two sets of draws from one distribution are further apart than this once in a million times.
FURTHEST = np.sqrt(np.log(2e6) / DRAWS)


def tolerance(*kinds):
    """That of the coarsest among the dtypes of the arguments and of the result."""
    names = [PARTS.get(kind, kind) for each in kinds for kind in each.split()]
    return next((TOLERANCES[name] for name in TOLERANCES if name in names), TOLERANCES["float64"])


def errors(values, exact, floor):
    found = np.abs(values - exact) / (floor + np.abs(exact))
    same = (values == exact) | (np.isnan(values) & np.isnan(exact))
    return np.where(same, 0, np.where(np.isnan(found), np.inf, found))


def check_forms(ours, theirs, strides=False):
    def form(result):
        # The stride of a dimension with under two elements means nothing.
        shape = result.values.shape
        pairs = zip(shape, result.strides, strict=True) if strides and 0 not in shape else ()
        return result.kind, shape, *(step for size, step in pairs if size > 1)

    forms = [[form(each) for each in results] for results in (ours, theirs)]
    if forms[0] != forms[1]:
        raise Wrong(f"got {forms[0]}, not {forms[1]}")


def check_values(what, ours, theirs, exact, dtype):
    """Against `exact()`, which is PyTorch's float64. What it gives in the dtype itself is right
    too, since some results depend on that: overflow, `nextafter`, a comparison with 0.1."""
    got, given = ours.values, theirs.values
    floor, allowed, at_worst = tolerance(dtype, theirs.kind)
    is_float = got.dtype.kind in "fc"
    bad = got != given
    if is_float and bad.any():
        # PyTorch's bfloat16 is itself too rough for being near it to count.
        bad = errors(got, given, floor) > (0 if dtype == "bfloat16" else allowed)
    if not bad.any():
        return
    wanted = exact().values
    if wanted.shape != given.shape:
        wanted = given
    if is_float:
        own = errors(given, wanted, floor)
        limit = np.clip(LEEWAY * own[np.isfinite(own)].max(initial=0), allowed, at_worst)
        bad &= errors(got, wanted, floor) > limit
    else:
        bad &= got != wanted
    if bad.any():
        at = tuple(np.argwhere(bad)[0].tolist())
        raise Wrong(
            f"{what}: {bad.sum()} of {bad.size} differ; at {at} got {got[at]}, "
            f"not {given[at]} ({wanted[at]} in float64)"
        )


def summaries(draws):
    """Figures of each draw as a whole, so that they are independent where elements are not."""
    flat = np.nan_to_num(np.stack([each.values.ravel() for each in draws]).real, 1e30, 1e30, -1e30)
    flat = flat.astype(np.float64)
    weights = np.random.default_rng(0).uniform(-1, 1, flat.shape[1])
    return {
        "first element": flat[:, 0],
        "least element": flat.min(1),
        "greatest element": flat.max(1),
        "mean": flat.mean(1),
        "weighted mean": (flat * weights).mean(1),
        "mean magnitude": np.abs(flat).mean(1),
        "spread": flat.std(1),
        "mean step": np.abs(flat - np.roll(flat, 1, 1)).mean(1),
    }


def check_distribution(what, ours, theirs, dtype):
    """Kolmogorov and Smirnov's test on each summary, blind to differences of mere rounding."""
    if not ours[0].values.size:
        return
    floor, allowed, _ = tolerance(dtype, ours[0].kind)
    got, wanted = summaries(ours), summaries(theirs)
    for name in wanted:
        first, second = np.sort(got[name]), np.sort(wanted[name])
        size = max(np.median(np.abs(second)), np.median(wanted["mean magnitude"]))
        for low, high in ((first, second), (second, first)):
            blur = allowed * (floor + np.maximum(size, np.abs(low)))  # Rounding grows with a value.
            ahead = np.arange(1, DRAWS + 1) - np.searchsorted(high, low + blur, side="right")
            if ahead.max() / DRAWS > FURTHEST:
                quartiles = [np.percentile(each, (25, 50, 75)) for each in (first, second)]
                raise Wrong(f"{what}: its {name} has quartiles {quartiles[0]}, not {quartiles[1]}")
