"""Results that are not unique, each rewritten as what every right answer has in common.

A rule takes the results as arrays, then the call's arguments with its input as an array.
"""

import numpy as np


def adjoint(matrix):
    return np.swapaxes(matrix, -1, -2).conj()


def picked(input, indices, dim):
    """The elements that the indices name, which tied indices agree on."""
    if not input.ndim or not indices.size:
        return indices
    if indices.ndim < input.ndim:
        indices = np.expand_dims(indices, dim)
    return np.take_along_axis(input, indices, dim)


def repeats(indices, dim):
    return (np.diff(np.sort(np.atleast_1d(indices), dim), axis=dim) == 0).sum()


def argsort(results, input, dim=-1, descending=False, stable=False):
    indices = results[-1]
    if stable:
        return results
    return [*results[:-1], picked(input, indices, dim), repeats(indices, dim)]


def topk(results, input, k, dim=-1, largest=True, sorted=True):
    values, indices = results
    if not sorted and input.ndim:
        order = np.argsort(values, dim)
        values, indices = (np.take_along_axis(each, order, dim) for each in results)
    return argsort([values, indices], input, dim)


def selected(results, input, dim=-1, keepdim=False):
    return [results[0], *(picked(input, indices, dim) for indices in results[1:])]


def kthvalue(results, input, k, *args, **kwargs):
    return selected(results, input, *args, **kwargs)


def singular(results, *args, **kwargs):
    """The values, the product of the factors, and that their columns are orthonormal."""
    left, values, right = results
    count = values.shape[-1]
    product = left[..., :count] * values[..., None, :] @ adjoint(right[..., :count])
    return [values, product, adjoint(left) @ left, adjoint(right) @ right]


def singular_with_adjoint(results, *args, **kwargs):
    return singular([*results[:2], adjoint(results[2])])


def symmetric_eigen(results, *args, **kwargs):
    return singular([results[1], *results])


def eigenvalues(results, *args, **kwargs):
    """In any order. Conjugate pairs are told apart by sorting along a slanted line."""
    values = results[0]
    return [np.take_along_axis(values, np.argsort(values.real + values.imag / np.pi), -1)]


def eigen(results, input):
    """The values, and that the vectors are of length one and belong to them."""
    values, vectors = results
    residual = (input @ vectors - vectors * values[..., None, :]) / np.abs(input).max(initial=1)
    return [*eigenvalues(results), residual, np.linalg.norm(vectors, axis=-2)]


def resized(results, input, *args, **kwargs):
    """Elements that were added hold anything."""
    return [results[0].ravel()[: input.size]]


RULES = {
    "argsort": argsort,
    "sort": argsort,
    "topk": topk,
    "kthvalue": kthvalue,
    "median": selected,
    "nanmedian": selected,
    "mode": selected,
    "svd": singular,
    "svd_lowrank": singular,
    "pca_lowrank": singular,
    "linalg.svd": singular_with_adjoint,
    "linalg.eigh": symmetric_eigen,
    "linalg.eig": eigen,
    "linalg.eigvals": eigenvalues,
    "resize_": resized,
    "resize_as_": resized,
}
