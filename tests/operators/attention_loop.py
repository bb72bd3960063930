"""Attention as a loop over rows and heads, in float64, with gradients worked out by hand."""

import numpy as np


def one_head(query, key, value, bias, scale, max_length=0, factors=1.0):
    """The output, and a function from its gradient to those of the four arrays.

    `bias` is minus infinity where a key is hidden. `factors` is the dropout.
    """
    seen = bias > -np.inf
    scores = np.where(seen, query @ key.T * scale + bias, 0)
    if max_length:
        gate = (1 + np.tanh(scores / 2)) / 2
        weights = scores * gate / max_length
    else:
        peaks = scores.max(1, keepdims=True, where=seen, initial=-1e300)
        powers = np.exp(np.where(seen, scores - peaks, -np.inf))
        weights = powers / np.maximum(powers.sum(1, keepdims=True), 1e-300)

    def back(gradient):
        pulls = gradient @ value.T * factors
        if max_length:
            slopes = pulls * seen * gate * (1 + scores * (1 - gate)) / max_length
        else:
            slopes = weights * (pulls - (weights * pulls).sum(1, keepdims=True))
        by_value = (weights * factors).T @ gradient
        return slopes @ key * scale, slopes.T @ query * scale, by_value, slopes

    return (weights * factors) @ value, back


def as_bias(mask):
    return np.where(mask, 0, -np.inf) if mask.dtype == bool else mask


def later(queries, keys):
    return as_bias(np.tri(queries, keys, dtype=bool))


def buckets(asked, known, count, width=0.301):
    gaps = np.maximum(np.abs(asked[:, None] - known), 1)
    return np.minimum(np.log(gaps) // width, count - 1).astype(int)


def attend(arrays, offsets, gradient, scale, causal=False, max_length=0, times=None, factors=None):
    """The output, and the gradient of each of the named arrays.

    `query`, `key` and `value` are `[heads, tokens, width]`, and `mask` has four dimensions.
    `position_bias` and `time_bias` have two.
    """
    query, key, value = (arrays[name] for name in ("query", "key", "value"))
    output = np.zeros((*query.shape[:2], value.shape[2]))
    found = {name: np.zeros(each.shape) for name, each in arrays.items()}
    for row, head in np.ndindex(len(offsets[0]) - 1, len(query)):
        asking, known = (slice(*each[row : row + 2]) for each in offsets)
        i, j = np.indices((asking.stop - asking.start, known.stop - known.start))
        places = {"mask": (row, head, i, j), "position_bias": (head, max_length - 1 + j - i)}
        if times:
            count = arrays["time_bias"].shape[1]
            places["time_bias"] = head, buckets(times[0][asking], times[1][known], count)
        places = {
            name: tuple(n * (size > 1) for n, size in zip(place, arrays[name].shape, strict=True))
            for name, place in places.items()
            if name in arrays
        }
        bias = sum(as_bias(arrays[name][place]) for name, place in places.items())
        bias = bias + (later(*i.shape) if causal else np.zeros(i.shape))
        own, shared = (head, asking), (head * len(key) // len(query), known)
        kept = 1.0 if factors is None else factors[own][:, : i.shape[1]]
        tokens = query[own], key[shared], value[shared]
        output[own], back = one_head(*tokens, bias, scale, max_length, kept)
        *by_tokens, slopes = back(gradient[own])
        for name, place, each in zip(arrays, (own, shared, shared), by_tokens, strict=False):
            found[name][place] += each
        for name, place in places.items():
            np.add.at(found[name], place, slopes)
    return output, found
