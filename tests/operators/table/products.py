import numpy as np

from tests.operators.table.matmul import pairs
from tests.operators.table.rows import Call, Exactly, Row, Values

TYPES = ("float32", "float64", "bfloat16", "int64")
# In 16 bits, a product of several factors rounds each time.
WIDE = ("float32", "float64", "int64")
V = Values


def distances(a, b, p=2, compute_mode=None):
    return np.linalg.norm(a[..., None, :] - b[..., None, :, :], p, -1)


def scaled(product):
    return lambda x, a, b, beta=1, alpha=1: (beta * x if beta else 0) + alpha * product(a, b)


ROWS = [
    Row(
        "einsum",
        [
            Call("bij,bjk->bik", V(2, 2, 3), V(2, 3, 2)),
            Call("kj, ji", V(2, 3), V(3, 2)),
            Call("ii", V(3, 3)),
            Call("iji->ji", V(2, 3, 2)),
            Call("...i,...ij->j...", V(2, 1, 3), V(2, 3, 2)),
            Call("i,j,->ji", V(2), V(3), V()),
            Call("ij,jk->k", V(2, 1), V(3, 2)),
            Call("ij,jk", V(2, 0), V(0, 2)),
            Call("ab,cd,bc,b->da", V(2, 3), V(2, 2), V(3, 2), V(3)),
            Call(V(2, 3), [..., 30], V(3, 2), [30, 1], [1, ...]),
        ],
        np.einsum,
        WIDE,
        [
            (Call("ij,jk", V(2, 3), V(2, 3)), RuntimeError, "labelled 'j' differ"),
            (Call("ii", V(1, 3)), RuntimeError, "labelled 'i' differ"),
            (Call("ij", V(2)), RuntimeError, "operand 0 has 1 dimensions"),
            (Call("ij...", V(2)), RuntimeError, "operand 0 has 1 dimensions"),
            (Call("i,i", V(2)), RuntimeError, "2 operands"),
            (Call("i1", V(2, 2)), RuntimeError, "only letters"),
            (Call("i->ii", V(2)), RuntimeError, "each once"),
            (Call("i->j", V(2)), RuntimeError, "label 'j'"),
            (Call("i", 3), TypeError, "then tensors"),
            (Call(V(2), [52]), ValueError, "0 to 51"),
            (Call("i"), ValueError, "no operand"),
        ],
    ),
    Row(
        "tensordot",
        [
            Call(V(2, 3, 2), V(3, 2, 2)),
            Call(V(2, 3, 2), V(2, 1, 3), ([1, 0], [-1, 0])),
            Call(V(2), V(3), 0),
        ],
        np.tensordot,
        TYPES,
        [
            (Call(V(2, 3), V(2, 3), 1), RuntimeError, "differ in size"),
            (Call(V(2), V(2), ([0], [])), RuntimeError, "as many of each"),
            (Call(V(2), V(2), -1), RuntimeError, "a count"),
        ],
    ),
    Row(
        "inner",
        pairs([(2, 3), (2, 2, 3)], [(), (2,)]),
        np.inner,
        TYPES,
        [(Call(V(2), V(1)), RuntimeError, "same size")],
    ),
    Row("vdot", pairs([(3,), (3,)]), np.vdot, (*TYPES, "complex128")),
    Row("kron", pairs([(2, 3), (2, 2)], [(2,), (2, 1, 2)]), np.kron, TYPES),
    Row("trace", [Call(V(2, 3))], np.trace, TYPES, [(Call(V(2)), RuntimeError, "a matrix")]),
    Row(
        "cross",
        [Call(V(3, 2), V(3, 1), 0)],
        lambda a, b, dim: np.cross(a, b, axis=dim),
        TYPES,
        [(Call(V(2), V(2)), RuntimeError, "size 3")],
    ),
    Row(
        "addbmm",
        [Call(V(2, 2), V(3, 2, 2), V(3, 2, 2), beta=2), Call(V(2), V(0, 1, 2), V(0, 2, 2))],
        scaled(lambda a, b: (a @ b).sum(0)),
        TYPES,
        [(Call(V(2, 2), V(3, 2, 2), V(2, 3, 2)), RuntimeError, "b, m, k")],
    ),
    Row("addmv", [Call(V(2), V(2, 3), V(3), alpha=2)], scaled(np.matmul), TYPES),
    Row(
        "addr",
        [Call(V(2, 3), V(2), V(3), beta=3), Call(V(1), V(2), V(3), beta=0)],
        scaled(np.outer),
        TYPES,
        [(Call(*[V(1, dtype="int64")] * 3, alpha=0.5), RuntimeError, "scaled by 0.5")],
    ),
    Row(
        "chain_matmul",
        [Call(V(3, 1), V(1, 3), V(3, 2))],
        lambda a, b, c: a @ b @ c,
        WIDE,
        [(Call(V(2, 3), V(2, 3)), RuntimeError, "as many rows")],
    ),
    Row(
        "cdist",
        [
            Call(V(2, 2, 3), V(3, 3)),
            Call(V(2, 3), V(3, 3), compute_mode="use_mm_for_euclid_dist"),
            Call(V(2, 3), V(2, 3), 1.5),
            Call(V(2, 3), V(2, 3), np.inf),
            Call(V(2, 0), V(3, 0)),
            Call(V(0, 2), Exactly([[1, 2]]), 1),
        ],
        distances,
        TYPES[:3],
        [
            (Call(V(2, 3), V(2, 2)), RuntimeError, "m, k"),
            (Call(V(2, 2), V(2, 2), -1), RuntimeError, "0 or more"),
            (Call(V(2, 2), V(2, 2), 2, "fast"), ValueError, "mode 'fast'"),
        ],
        unlike_peer={"bfloat16": "PyTorch has no kernel for it"},
    ),
]
