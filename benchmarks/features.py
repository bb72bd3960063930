"""FBGEMM's operators for sparse features, on 26 features of 2,048 bags, checks on.

A plain copy of as many bytes as the results hold is reported as the full bandwidth.
"""

import timeit
from collections.abc import Callable, Iterator
from typing import Any

import fbgemm_gpu  # noqa: F401
import numpy as np
import torch

import serrate
from benchmarks.common import Wanted, normal, own
from benchmarks.harness import Case

FEATURES, BATCH, MEAN_LENGTH, WIDTH = 26, 2048, 10, 64
Work = tuple[str, str, tuple[Any, ...]]  # A label, the operator and its arguments.


def cases(wanted: Wanted) -> Iterator[Case]:
    for label, operator, arguments in every_work():
        # FBGEMM cannot permute bfloat16 weights.
        for dtype in ("float32", "float16" if operator == "permute_2D_sparse_data" else "bfloat16"):
            name = f"{operator}, {label}" + f", {dtype}" * has_floats(arguments)
            if not wanted(name) or not (has_floats(arguments) or dtype == "float32"):
                continue
            contenders = {
                who: bound(framework, operator, arguments, dtype)
                for who, framework in (("serrate", serrate), ("FBGEMM", torch))
            }
            copying = plain_copy(contenders["serrate"]().tensors)
            # FBGEMM rounds each partial sum to bfloat16.
            tolerance = 0.5 if operator == "segment_sum_csr" and dtype != "float32" else 2e-5
            yield Case(name, 1.3, contenders, tolerance, at_full_bandwidth=copying)


def every_work() -> Iterator[Work]:
    random = np.random.default_rng(0)
    bags = FEATURES * BATCH
    even = random.integers(0, 2 * MEAN_LENGTH + 1, bags)
    skewed = np.minimum(random.pareto(1.2, bags) * MEAN_LENGTH / 4, 5000).astype(np.int64)
    yield from on_bags("even", even, random)
    yield from on_bags("skewed", skewed, random)

    yield "one batch", "asynchronous_complete_cumsum", (even[:BATCH].astype(np.int32),)
    yield "all bags", "asynchronous_complete_cumsum", (even,)
    yield "all bags", "invert_permute", (random.permutation(bags).astype(np.int32),)

    pooled, order = normal(BATCH, FEATURES * WIDTH), random.permutation(FEATURES)
    columns = np.arange(FEATURES + 1) * WIDTH
    yield "one batch", "permute_pooled_embs", (pooled, columns, order, columns, np.argsort(order))
    keys = [[f"f{n}" for n in range(first, first + FEATURES // 2)] for first in (0, FEATURES // 2)]
    groups = [[f"f{n}" for n in half] for half in np.split(order, 2)]
    widths = [[WIDTH] * (FEATURES // 2)] * 2
    yield "one batch", "regroup_keyed_tensor", (np.split(pooled, 2, 1), keys, widths, groups)

    height, rows = 2000, random.integers(2000, size=bags)
    tables = normal(FEATURES * height, WIDTH)
    yield "all bags", "index_select_dim0", (tables, random.integers(len(tables), size=bags))
    sizes = [[size] * FEATURES for size in (BATCH, height, WIDTH)]
    yield "all bags", "batch_index_select_dim0", (tables.ravel(), rows, *sizes)


def on_bags(label: str, lengths: np.ndarray, random: np.random.Generator) -> Iterator[Work]:
    total, order = int(lengths.sum()), random.permutation(len(lengths))
    ids, weights, narrow = (
        random.integers(10**6, size=total),
        normal(total),
        lengths.astype(np.int32),
    )
    features = random.permutation(FEATURES).astype(np.int32)
    offsets, permuted = (np.append(0, each.cumsum()) for each in (lengths, lengths[order]))
    yield label, "permute_2D_sparse_data", (features, narrow.reshape(FEATURES, -1), ids, weights)
    yield label, "permute_1D_sparse_data", (order.astype(np.int32), narrow, ids)
    yield label, "expand_into_jagged_permute", (order, offsets, permuted, total)
    yield label, "offsets_range", (offsets[:-1], total)
    blocks = np.full(FEATURES, 10**6 // 8)
    yield label, "block_bucketize_sparse_features", (lengths, ids, False, True, blocks, 8)
    yield label, "segment_sum_csr", (1, offsets, weights)
    yield label, "pack_segments", (normal(offsets[BATCH], WIDTH), narrow[:BATCH], 2 * MEAN_LENGTH)


def has_floats(argument: Any) -> bool:
    if isinstance(argument, list | tuple):
        return any(map(has_floats, argument))
    return isinstance(argument, np.ndarray) and argument.dtype.kind == "f"


class Results:
    """Several tensors, which become one only if the harness compares them."""

    def __init__(self, framework: Any, results: Any) -> None:
        self.framework, self.results = framework, results

    @property
    def tensors(self) -> list[Any]:
        several = isinstance(self.results, list | tuple)
        return [each for each in self.results if each is not None] if several else [self.results]

    def detach(self) -> Any:
        parts = [each.double().flatten() for each in self.tensors]
        return self.framework.cat([each / each.abs().max() for each in parts])


def bound(framework: Any, operator: str, arguments: Any, dtype: str) -> Callable[[], Results]:
    def converted(each: Any) -> Any:
        if isinstance(each, np.ndarray):
            return own(framework, np.ascontiguousarray(each), dtype if has_floats(each) else None)
        return [*map(converted, each)] if isinstance(each, list) else each

    call, given = getattr(framework.ops.fbgemm, operator), [*map(converted, arguments)]
    return lambda: Results(framework, call(*given))


def plain_copy(tensors: list[Any]) -> float:
    """Microseconds, by the quicker of the two frameworks, into memory that is already there."""
    source, times = np.ones(sum(each.nbytes for each in tensors), np.uint8), []
    for framework in (serrate, torch):
        pair = own(framework, source), own(framework, source)
        times += timeit.repeat(lambda pair=pair: pair[0].copy_(pair[1]), number=1, repeat=10)
    return min(times) * 1e6
