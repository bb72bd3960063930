"""Softmax attention for so few queries that a panel would be mostly empty, as in decoding.

Reading the keys and values is then the whole cost, so they are read in place and in order.
"""

import math
from functools import cache
from typing import Any

from serrate.lang import fma, parallel, row, scratch, targets, unrolled
from serrate.lang.kernels import Kernel, trusted_kernel
from serrate.lang.maths import exp_nonpositive
from serrate.lang.types import Type
from serrate.operators.attention.forward import finite_peak, reciprocal_total
from serrate.operators.attention.planning import Task, task_at, tasks_of
from serrate.operators.attention.scores import Terms, masked, visible_keys
from serrate.operators.attention.tiles import QUERY_BLOCK

MOST_QUERIES = 3  # In a row, on average.
_STREAMS, _VALUE_RUN = 4, 32


@cache
def kernel(compute: Type) -> Kernel:
    """It takes the forward kernel's arguments, but for the divisor."""

    @trusted_kernel
    def attend_singly(
        out: Any,
        statistics: Any,
        query: Any,
        key: Any,
        value: Any,
        tasks: Any,
        bounds: Any,
        work: int,
        *terms: Any,
    ) -> None:
        for piece in parallel(len(bounds) - 1, work=work):
            for number in tasks_of(bounds, piece):
                task = task_at(tasks, number)
                first = task.part * QUERY_BLOCK
                for i in range(first, min(first + QUERY_BLOCK, task.queries.length)):
                    results, tokens = (out, statistics), (query, key, value)
                    _attend_one(compute, results, tokens, task, i, Terms(*terms))

    return attend_singly


def _attend_one(compute: Type, results: Any, tokens: Any, task: Task, i: Any, terms: Terms) -> None:
    (out, statistics), (query, key, value) = results, tokens
    place = task.queries.batch, task.head, task.queries.start + i
    shared = task.keys.batch, task.head // (query.shape[1] // key.shape[1])
    count, start = visible_keys(terms, task, i + 1), task.keys.start
    scores, sums = scratch(compute, count + _STREAMS), scratch(compute, value.shape[3])

    _dot_products(scores, query[place], key[shared], start, count)
    peak = compute(-math.inf)
    for j in row(count):
        score = scores[j] * compute(terms.scale)
        if terms.mask is not None:
            score = masked(score, terms.mask[task.row, task.head, i, j], terms.mask)
        scores[j] = score
        peak = max(peak, score)
    shift, total = finite_peak(peak), compute(0)
    for j in row(count):
        weight = exp_nonpositive(scores[j] - shift)
        scores[j] = weight
        total += weight
    share = reciprocal_total(total)
    statistics[place][0], statistics[place][1] = shift, share

    for e in row(len(sums)):
        sums[e] = 0
    for top in range(0, count, _VALUE_RUN):
        for e in row(len(sums)):
            part = compute(0)
            for j in range(top, min(top + _VALUE_RUN, count)):
                part = fma(scores[j], value[shared][start + j, e], part)
            sums[e] += part
    for e in row(len(sums)):
        out[place][e] = sums[e] * share


def _dot_products(scores: Any, asked: Any, keys: Any, start: Any, count: Any) -> None:
    compute, lanes, width = scores.dtype, targets.host().lanes, len(asked)
    for top in range(0, count, _STREAMS):
        lines = [keys[start + min(top + n, count - 1)] for n in unrolled(_STREAMS)]

        def add(parts: Any, e: Any, lines: Any = lines) -> Any:
            return [fma(asked[e], line[e], parts[n]) for n, line in enumerate(lines)]

        totals = [compute(0)] * _STREAMS
        for lane in row(lanes):
            parts = [compute(0)] * _STREAMS
            for step in range(width // lanes):
                parts = add(parts, step * lanes + lane)
            if lane < width % lanes:
                parts = add(parts, width - width % lanes + lane)
            for n in unrolled(_STREAMS):
                totals[n] += parts[n]
        for n in unrolled(_STREAMS):
            scores[top + n] = totals[n]
