"""Factors are not unique, so rows put them together again, or fix their signs."""

from dataclasses import replace

import numpy as np

from serrate.linalg import LinAlgError
from tests.operators.table.rows import Call, DType, Exactly, Row, Values, indices

TYPES = ("float32", "float64", "bfloat16", "complex128")
REAL = TYPES[:3]
V, la = Values, np.linalg
NO_16_BITS = {"bfloat16": "PyTorch's LAPACK takes no 16-bit floats"}


class Regular(Values):
    """Matrices that are far from singular, and need their rows swapped unless `ordered`."""

    def __init__(self, *shape, ordered=False):
        super().__init__(*shape, low=-0.5, high=0.5)
        self.ordered = ordered

    def array(self, dtype, random):
        noise = super().array(dtype, random)
        ridge = np.eye(*self.shape[-2:]) * np.linspace(2, 3, self.shape[-1])
        return (noise + (ridge if self.ordered else np.roll(ridge, 1, 0))).astype(noise.dtype)


def ordered(*shape):
    return Regular(*shape, ordered=True)


def adjoint(A):
    return A.swapaxes(-1, -2).conj()


def hermitian(A):
    return A + adjoint(A)


def row(path, samples, reference, errors=(), covers=(), dtypes=TYPES, **options):
    if path.startswith("linalg."):
        covers = (path.replace(".", "_"), *covers)
    options = {"unlike_peer": NO_16_BITS, **options}
    return Row(path, samples, reference, dtypes, list(errors), tuple(covers), **options)


def through(path, samples, call, reference, *rest, **options):
    """A row for a formula around the operator. In 16 bits it would round several times."""
    made = row(path, samples, reference, *rest, dtypes=("float32", "float64", "complex128"))
    return replace(made, call=call, **options)


def with_info(reference):
    return lambda A, *rest: (reference(A, *rest), np.zeros(A.shape[:-2]))


def triangle(A, upper, unit):
    part = np.triu(A, unit) if upper else np.tril(A, -unit)
    return part + unit * np.eye(A.shape[-1])


def solve(A, B, left=True):
    if B.shape == A.shape[:-1]:
        return la.solve(A, B[..., None])[..., 0]
    return la.solve(A, B) if left else B @ la.inv(A)


def triangular_solve(B, A, upper=True, transpose=False, unitriangular=False):
    part = triangle(A, upper, int(unitriangular))
    return la.solve(part.mT if transpose else part, B), np.broadcast_to(A, (*B.shape[:-2], 3, 3))


def of_factor(L, upper=False):
    L = np.tril(adjoint(L) if upper else L)
    return L @ adjoint(L)


def product(factors):
    first, *rest = factors
    return first @ product(rest) if rest else first


def signless(values, vectors):
    return values, abs(vectors)


def by_size(torch, values, vectors):
    order = torch.argsort(abs(values))
    return values[order], abs(vectors[:, order])


def lstsq(A, B, driver=None):
    X, residuals, rank, sizes = la.lstsq(A, B)
    return (X, residuals, rank, sizes) if driver else (X, np.empty(0), rank, np.empty(0))


def matrix_exp(A):
    values, vectors = la.eig(A)
    result = vectors * np.exp(values)[..., None, :] @ la.inv(vectors)
    return result if np.iscomplexobj(A) else result.real


def householder(packed, tau, full=False):
    Q = np.eye(len(packed))
    for v, scale in zip((np.tril(packed, -1) + np.eye(*packed.shape)).T, tau, strict=False):
        Q = Q - scale * np.outer(Q @ v, v.conj())
    return Q if full else Q[:, : packed.shape[1]]


def ormqr(packed, tau, B, left=True, transpose=False):
    Q = householder(packed, tau, True)
    Q = adjoint(Q) if transpose else Q
    return Q @ B if left else B @ Q


def small(*shape):
    return V(*shape, low=-0.5, high=0.5)


def norm(x, ord=None, dim=None, keepdim=False, dtype=None):
    return la.norm(x, ord, dim, keepdim)


SQUARES = [Call(Regular(2, 3, 3)), Call(Regular(0, 2, 2)), Call(Regular(0, 0))]
OBLONGS = [Call(Regular(2, 3, 2)), Call(Regular(2, 3)), Call(Regular(0, 3, 2)), Call(Regular(2, 0))]
SINGULAR = Exactly([[[1, 0], [0, 1]], [[1, 2], [2, 4]]])
IS_SINGULAR = (Call(SINGULAR), LinAlgError, r"matrix \[1\] of the batch is singular, since pivot 2")
NOT_SQUARE = (Call(V(2, 3)), RuntimeError, r"\[2, 3\]; pass matrices, as \[..., n, n\]")
NOT_FLOAT = (Call(V(2, 2, dtype="int64")), RuntimeError, "floating point")
NOT_FINITE = (Call(Exactly([[1, 0], [np.inf, 1]])), LinAlgError, "NaN or infinity")
REFLECTIONS = [Call(small(4, 3), small(2)), Call(small(2, 2), Exactly([0.5, 0]))]

ROWS = [
    # Square systems
    row(
        "linalg.solve",
        [
            Call(Regular(2, 3, 3), V(2, 3)),
            Call(Regular(3, 3), V(2, 3, 2)),
            Call(Regular(2, 2, 2), V(3, 2), left=False),
            Call(Regular(0, 0), V(2, 0, 2)),
        ],
        solve,
        [
            (Call(SINGULAR, V(2)), *IS_SINGULAR[1:]),
            (Call(V(2, 2), V(3, 1)), RuntimeError, r"must be \[..., 2, k\]"),
            (Call(V(2, 2), V(2, dtype="bfloat16")), RuntimeError, "dtypes"),
        ],
        ["solved"],
    ),
    row("linalg.solve_ex", [Call(Regular(2, 2), V(2))], with_info(solve)),
    row("linalg.inv", SQUARES, la.inv, [IS_SINGULAR, NOT_SQUARE, NOT_FLOAT]),
    row("linalg.inv_ex", SQUARES[:1], with_info(la.inv)),
    row("inverse", SQUARES[:1], la.inv),
    through(
        "linalg.tensorinv",
        [Call(Regular(4, 4))],
        lambda torch, A: torch.linalg.tensorinv(A.reshape(4, 2, 2), 1),
        lambda A: la.tensorinv(A.reshape(4, 2, 2), 1),
    ),
    through(
        "linalg.tensorsolve",
        [Call(Regular(4, 4), V(4))],
        lambda torch, A, B: torch.linalg.tensorsolve(A.reshape(2, 2, 4), B, (1, 0)),
        lambda A, B: la.tensorsolve(A.reshape(2, 2, 4), B, (1, 0)),
    ),
    row("linalg.det", SQUARES, la.det, [NOT_SQUARE], ["determinant"]),
    row("det", [Call(SINGULAR)], la.det, orders=1, unlike_peer="PyTorch's gradient here is zero"),
    row("linalg.slogdet", SQUARES, la.slogdet, covers=["log_determinant"]),
    row("slogdet", SQUARES[:1], la.slogdet),
    row("logdet", [Call(ordered(2, 2, 2))], lambda A: np.log(la.det(A))),
    # Triangles
    row(
        "linalg.solve_triangular",
        [
            Call(ordered(2, 3, 3), V(3, 2), upper=True),
            Call(small(3, 3), V(2, 1, 3), upper=False, left=False, unitriangular=True),
            Call(V(0, 0), V(0, 2), upper=False),
        ],
        lambda A, B, upper, left=True, unitriangular=False: solve(
            triangle(A, upper, int(unitriangular)), B, left
        ),
        covers=["substituted"],
    ),
    row("triangular_solve", [Call(V(2, 3, 1), ordered(3, 3), transpose=True)], triangular_solve),
    through(
        "linalg.cholesky",
        [Call(ordered(2, 3, 3)), Call(ordered(2, 2), upper=True), Call(ordered(0, 2, 2))],
        lambda torch, A, **options: torch.linalg.cholesky(hermitian(A), **options),
        lambda A, **options: la.cholesky(hermitian(A), **options),
        [(Call(Exactly([[1, 2], [2, 1]])), LinAlgError, "not positive-definite.* 2 by 2")],
        ["cholesky_factor"],
    ),
    row("linalg.cholesky_ex", [Call(ordered(3, 3))], with_info(la.cholesky), orders=0),
    row("cholesky", [Call(ordered(3, 3))], la.cholesky, orders=0),
    through(
        "cholesky_solve",
        [Call(V(2, 3, 1), ordered(3, 3))],
        lambda torch, B, L: torch.cholesky_solve(B, L.tril()),
        lambda B, L: la.solve(of_factor(L), B),
        [],
        ["cholesky_solved"],
    ),
    through(
        "cholesky_inverse",
        [Call(ordered(2, 2, 2))],
        lambda torch, U: torch.cholesky_inverse(U.triu(), True),
        lambda U: la.inv(of_factor(U, True)),
        dtypes=REAL[:2],
    ),
    # Elimination. The tests against PyTorch hold the factors themselves to LAPACK's.
    through(
        "linalg.lu",
        [*OBLONGS, *SQUARES],
        lambda torch, A: product(torch.linalg.lu(A)),
        lambda A: A,
        covers=("linalg_lu", "linalg_lu_factor_ex", "lu_factors", "pivoted_order"),
    ),
    row(
        "lu",
        [Call(Exactly([[1, 2], [4, 4]]), get_infos=True)],
        lambda A, get_infos: (np.array([[4, 4], [0.25, 1]]), np.array([2, 2]), 0),
    ),
    row(
        "lu_unpack",
        [Call(V(3, 2), indices([3, 3], "int32"))],
        lambda LU, _: (np.eye(3)[:, [2, 0, 1]], np.tril(LU, -1) + np.eye(3, 2), np.triu(LU[:2])),
        [
            (Call(V(2, 2), indices([3, 1], "int32")), RuntimeError, "from 1 to 2"),
            (Call(V(2, 2), indices([1], "int32")), RuntimeError, r"int32 \[2\]"),
        ],
    ),
    through(
        "linalg.lu_solve",
        [
            Call(Regular(2, 3, 3), V(3, 2), left=True, adjoint=False),
            Call(Regular(3, 3), V(2, 3, 1), left=True, adjoint=True),
            Call(Regular(3, 3), V(2, 3), left=False, adjoint=False),
        ],
        lambda torch, A, B, **how: torch.linalg.lu_solve(*torch.linalg.lu_factor(A), B, **how),
        lambda A, B, left, **how: solve(adjoint(A) if how["adjoint"] else A, B, left),
        [(Call(SINGULAR, V(2, 1)), *IS_SINGULAR[1:])],
        ["linalg_lu_factor"],
    ),
    through(
        "lu_solve",
        [Call(Regular(2, 2), V(2, 1))],
        lambda torch, A, B: B.lu_solve(*A.lu()),
        la.solve,
    ),
    through(
        "linalg.ldl_solve",
        [Call(Regular(4, 4), V(2, 4, 2)), Call(ordered(2, 2, 2), V(2, 2, 1))],
        lambda torch, A, B: torch.linalg.ldl_solve(
            *torch.linalg.ldl_factor(hermitian(A), hermitian=True), B, hermitian=True
        ),
        lambda A, B: la.solve(hermitian(A), B),
        [],
        ["linalg_ldl_factor", "linalg_ldl_factor_ex", "ldl_factors", "ldl_solved"],
        orders=0,
    ),
    # Reflections
    row(
        "linalg.qr",
        [*OBLONGS, Call(Regular(2, 2), "complete")],
        la.qr,
        [(Call(V(2, 2), "full"), RuntimeError, "mode is 'full'")],
        ["qr_factors"],
    ),
    row("qr", [Call(Regular(3, 2), False)], lambda A, some: la.qr(A, "complete"), orders=0),
    row(
        "geqrf",
        OBLONGS,
        lambda A: (la.qr(A, "raw")[0].mT, la.qr(A, "raw")[1]),
        covers=["reflections"],
        orders=0,
    ),
    row(
        "linalg.householder_product",
        REFLECTIONS,
        householder,
        [
            (Call(V(2, 3), V(2)), RuntimeError, "no more columns"),
            (Call(V(3, 2), V(3)), RuntimeError, "at most 2"),
        ],
    ),
    row("orgqr", REFLECTIONS[:1], householder),
    row(
        "ormqr",
        [
            Call(small(3, 2), small(2), V(3, 2), transpose=True),
            Call(small(3, 4), small(3), V(2, 3), left=False),
        ],
        ormqr,
    ),
    # Spectra
    through(
        "linalg.svd",
        [*OBLONGS, *SQUARES[:1]],
        lambda torch, A: [*map(abs, torch.linalg.svd(A, False))],
        lambda A: [*map(abs, la.svd(A, False))],
        [NOT_FINITE, NOT_FLOAT],
        ["singular_factors"],
    ),
    row("linalg.svdvals", OBLONGS, la.svdvals, [NOT_FINITE], ["singular_values"]),
    through(
        "svd",
        OBLONGS[:2],
        lambda torch, A: (lambda U, S, V: U * S[..., None, :] @ V.mH)(*torch.svd(A)),
        lambda A: A,
    ),
    through(
        "linalg.eigh",
        [Call(ordered(2, 3, 3)), Call(ordered(2, 2), "U"), Call(V(0, 0))],
        lambda torch, A, *rest: signless(*torch.linalg.eigh(hermitian(A), *rest)),
        lambda A, *rest: signless(*la.eigh(hermitian(A), *rest)),
        [NOT_FINITE, (Call(V(2, 2), "X"), RuntimeError, "UPLO")],
        ["hermitian_factors"],
    ),
    through(
        "linalg.eigvalsh",
        SQUARES,
        lambda torch, A: torch.linalg.eigvalsh(hermitian(A)),
        lambda A: la.eigvalsh(hermitian(A)),
        [],
        ["hermitian_values"],
    ),
    through(
        "linalg.eig",
        [Call(Exactly([[1, 1, 0], [0.5, 3, 1], [0, 0.25, -5]]))],
        lambda torch, A: by_size(torch, *torch.linalg.eig(A)),
        lambda A: by_size(np, *la.eig(A)),
        [NOT_FINITE, NOT_SQUARE],
        ["eigen_factors"],
    ),
    through(
        "linalg.eigvals",
        SQUARES,
        lambda torch, A: torch.linalg.eigvals(A / 2).exp().sum(-1),
        lambda A: np.exp(la.eigvals(A / 2)).sum(-1),
    ),
    through(
        "svd_lowrank",
        [Call(Regular(4, 2), M=small(2))],
        lambda torch, A, M: torch.svd_lowrank(A, 2, M=M)[1],
        lambda A, M: la.svdvals(A - M),
        orders=1,
    ),
    through(
        "pca_lowrank",
        [Call(Regular(4, 2))],
        lambda torch, A: torch.pca_lowrank(A)[1],
        lambda A: la.svdvals(A - A.mean(0)),
        orders=1,
        dtypes=REAL[:2],
    ),
    # Any rank
    row(
        "linalg.matrix_rank",
        [Call(SINGULAR), Call(ordered(2, 3), atol=100), Call(SINGULAR, hermitian=True)],
        lambda A, atol=None, hermitian=False: la.matrix_rank(A, atol, hermitian),
        [(Call(V(2, 2), 1.0, atol=1.0), TypeError, "`tol` as well")],
        orders=0,
    ),
    row("linalg.pinv", OBLONGS, la.pinv, [NOT_FINITE], ["pseudo_inverse"]),
    row("pinverse", [Call(SINGULAR, 1e-3)], la.pinv, orders=0),
    through(
        "linalg.lstsq",
        [Call(Regular(2, 3), V(2, 1))],
        lambda torch, A, B: torch.linalg.lstsq(A, B),
        lstsq,
        [(Call(V(2, 3), V(3, 1)), RuntimeError, "m, n")],
    ),
    row("linalg.lstsq", [Call(Regular(3, 2), V(3, 2), driver="gelsd")], lstsq, orders=0),
    # Norms
    row(
        "linalg.vector_norm",
        [Call(V(2, 3)), Call(V(2, 3), -np.inf, 1, True), Call(V(3), 1)],
        lambda x, ord=2, dim=None, keep=False: la.vector_norm(x, ord=ord, axis=dim, keepdims=keep),
        [
            (Call(V(0), -1), RuntimeError, "not empty"),
            (Call(V(2), dtype=DType("float16")), RuntimeError, "no wider"),
        ],
    ),
    row(
        "linalg.matrix_norm",
        [Call(Regular(2, 2, 3), ord, (2, 1), True) for ord in ("fro", "nuc", -2, 1, -np.inf)],
        norm,
        [(Call(V(2, 2), 3), RuntimeError, "order is 3")],
    ),
    row(
        "linalg.norm",
        [Call(V(2, 2, 2)), Call(V(2, 3), 1), Call(V(2, 3), 1, 0)],
        norm,
        [(Call(V(2, 2, 2), 2), RuntimeError, "one or two")],
    ),
    row("linalg.cond", [Call(Regular(3, 2))], la.cond),
    row("linalg.cond", [Call(Regular(2, 2, 2), 1)], la.cond, unlike_peer="Its backward fails"),
    # Functions of matrices, and products
    row(
        "linalg.matrix_exp",
        [Call(V(2, 2, 2, low=-1, high=1)), Call(V(1, 1)), Call(V(0, 2, 2))],
        matrix_exp,
        [NOT_SQUARE],
        ["matrix_exponential"],
    ),
    row("matrix_exp", [Call(small(2, 2))], matrix_exp),
    row(
        "linalg.matrix_power",
        [Call(small(2, 2, 2), 5), Call(Regular(2, 2), -2), Call(V(2, 2, 2), 0)],
        la.matrix_power,
    ),
    row("matrix_power", [Call(V(2, 2), 3)], la.matrix_power, dtypes=("int64",)),
    row(
        "linalg.vander",
        [Call(V(3)), Call(Exactly([0, 2]), N=4)],
        lambda x, N=None: np.vander(x, N, True),
        dtypes=(*REAL, "int64"),
    ),
    row(
        "linalg.multi_dot",
        [Call([V(2), V(2, 3), V(3, 1)]), Call([V(2, 3), V(3)])],
        la.multi_dot,
        dtypes=REAL[:2],
    ),
    row("linalg.vecdot", [Call(V(2, 3), V(3))], np.vecdot),
    row("linalg.cross", [Call(V(3, 3), V(1, 3))], np.cross),
    row("linalg.diagonal", [Call(V(2, 2, 3), offset=1)], la.diagonal),
]
