"""`sort` and `topk` on a million elements, in rows of many lengths, and over a vocabulary."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from benchmarks.common import FRAMEWORKS, Wanted, normal, own
from benchmarks.harness import Case

TOTAL, VOCABULARY = 1 << 20, 50_000
LENGTHS = (4, 32, 200, 4096, TOTAL)
# The dtype, the shape, the dimension, and k for `topk` or None for `sort`.
WORK = [
    *(("float32", (TOTAL // length, length), 1, None) for length in LENGTHS),
    *(("int64", (TOTAL // length, length), 1, None) for length in (32, TOTAL)),
    *((dtype, (1, TOTAL), 1, None) for dtype in ("bfloat16", "float64")),
    ("float32", (1024, 1024), 0, None),
    *(("float32", (1, VOCABULARY), 1, k) for k in (1, 50, 1000)),
    *((dtype, (20, VOCABULARY), 1, 50) for dtype in ("float32", "bfloat16")),
    *(("float32", (TOTAL // length, length), 1, k) for length, k in ((8, 2), (64, 2), (1000, 5))),
    *(("float32", (1, TOTAL), 1, k) for k in (100, 100_000)),
]


def cases(wanted: Wanted) -> Iterator[Case]:
    for dtype, shape, dim, k in WORK:
        name = f"{'sort' if k is None else f'top {k}'} of {shape} along {dim}, {dtype}"
        if wanted(name):
            values = normal(*shape) * (1e6 if dtype == "int64" else 1)
            contenders = {
                label: ranking(each, values, dtype, dim, k) for label, each in FRAMEWORKS.items()
            }
            yield Case(name, 1.0, contenders, 0)


def ranking(
    framework: Any, values: np.ndarray, dtype: str, dim: int, k: int | None
) -> Callable[[], Any]:
    x = own(framework, values, dtype)
    return (lambda: x.sort(dim).values) if k is None else (lambda: x.topk(k, dim).values)
