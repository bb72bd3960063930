"""Factories with a layout of the caller's choice, and sparse algebra."""

import numpy as np

from tests.operators.table.rows import Call, DType, Exactly, Row, Values

ONCE, LONG = ("float32",), DType("int64")
SPARSE = Exactly([[0, 2, 0], [1, 0, -3]], grad=False)


def uninitialised(path, sample, bad, pattern):
    return Row(path, [sample], None, ONCE, [(bad, RuntimeError, pattern)], (), 0, False)


def sparse(name, reference, *samples, position=0, errors=()):
    def call(torch, *args, **kwargs):
        args = [each.to_sparse() if n == position else each for n, each in enumerate(args)]
        return getattr(torch.sparse, name)(*args, **kwargs).to_dense()

    dtypes = ("float32", "float64", "int64")
    return Row(f"sparse_{name}", list(samples), reference, dtypes, list(errors), call=call)


ROWS = [
    uninitialised("empty_strided", Call((2, 3), (1, 4)), Call((2,), (-1,)), "nothing negative"),
    uninitialised("empty_permuted", Call((2, 3), (1, 0)), Call((2, 3), (1, 1)), "once"),
    uninitialised(
        "Tensor.new_empty_strided",
        Call(Values(1), (2, 3), (1, 4)),
        Call(Values(1), (2, 3), (1,)),
        "a stride for each size",
    ),
    Row("scalar_tensor", [Call(2), Call(3, dtype=LONG)], lambda s, dtype=None: np.array(s), ONCE),
    Row(
        "logspace",
        [Call(0, 2, 5), Call(3, -1, 5, base=2), Call(0, 3, 4, dtype=LONG)],
        np.logspace,
        ONCE,
    ),
    Row(
        "asarray",
        [Call([1, 2.5]), Call(Values(2)), Call(Values(2), copy=True)],
        np.array,
        ONCE,
        [(Call([1], copy=False), ValueError, "cannot share")],
    ),
    Row(
        "frombuffer",
        [Call(bytearray(range(9)), dtype=DType("int16"), count=3, offset=2)],
        np.frombuffer,
        ONCE,
        [
            (Call(bytearray(9), dtype=LONG), ValueError, "9 bytes"),
            (Call(bytearray(8), dtype=LONG, count=2), ValueError, "16 bytes"),
        ],
        call=lambda torch, *args, **kwargs: torch.frombuffer(*args, **kwargs).to(
            torch.get_default_device()
        ),
    ),
    sparse("sum", np.sum, Call(Values(2, 3)), Call(Values(2, 3), 0)),
    sparse(
        "mm",
        np.matmul,
        Call(SPARSE, Values(3, 2)),
        Call(Values(2, 3), Values(3, 1)),
        errors=[(Call(SPARSE, Values(2, 2)), RuntimeError, r"\[m, k\] and \[k, n\]")],
    ),
    sparse(
        "addmm",
        lambda x, a, b, beta, alpha: beta * x + alpha * (a @ b),
        Call(Values(2, 2), SPARSE, Values(3, 2), beta=2, alpha=3),
        position=1,
    ),
    Row(
        "sparse_mask",
        [Call(Values(2, 3), SPARSE)],
        lambda x, mask: x * (mask != 0),
        ("float32", "float64"),
        call=lambda torch, x, mask: x.sparse_mask(mask.to_sparse()).to_dense(),
    ),
]
