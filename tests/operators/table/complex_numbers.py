import numpy as np

from tests.operators.table.rows import Call, Exactly, Row, Values

COMPLEX = ("complex64", "complex128")
PARTS = ("float32", "float64")
EITHER = (*COMPLEX, "float64")


def numbers(*shape):
    return Values(*shape, dtype="complex128")


def _conjugated(function):
    """PyTorch's lazy conjugate, carried out."""
    return lambda torch, input: function(input).clone()


MATRIX = [Call(Values(2, 3)), Call(numbers(2, 3))]

ROWS = [
    Row(
        "view_as_real",
        [Call(numbers(2, 3)), Call(numbers())],
        lambda z: np.stack([z.real, z.imag], -1),
        PARTS,
        errors=[(Call(Values(2)), RuntimeError, "pass a complex one")],
    ),
    Row(
        "view_as_complex",
        [Call(Values(3, 2)), Call(Values(2))],
        lambda x: x[..., 0] + 1j * x[..., 1],
        PARTS,
        errors=[(Call(Values(2, 3)), RuntimeError, "last size is 2")],
        call=lambda torch, input: torch.view_as_complex(input.contiguous()),
    ),
    Row("real", MATRIX, np.real, EITHER),
    Row(
        "imag",
        [Call(numbers(2, 3))],
        np.imag,
        PARTS,
        errors=[(Call(Values(2)), RuntimeError, "pass a complex one")],
    ),
    Row(
        "complex",
        [Call(Values(2, 3), Values(3))],
        lambda x, y: x + 1j * y,
        PARTS,
        errors=[(Call(Values(2), Values(2, dtype="float64")), RuntimeError, "convert one")],
    ),
    Row(
        "polar",
        [Call(Values(2, 3, low=0.1), Values(3))],
        lambda size, angle: size * np.exp(1j * angle),
        PARTS,
        errors=[(Call(Values(2, dtype="int64"), Values(2)), RuntimeError, "float()")],
    ),
    Row("conj", MATRIX, np.conj, EITHER, call=_conjugated(lambda z: z.conj())),
    Row("conj_physical", [Call(numbers(2, 3))], np.conj, PARTS),
    Row("adjoint", MATRIX, lambda z: z.conj().T, EITHER, call=_conjugated(lambda z: z.adjoint())),
    Row("angle", [*MATRIX, Call(Exactly([1, -1], grad=False))], np.angle, EITHER),
    Row("sgn", [Call(numbers(2, 3)), Call(Exactly([0, -2], grad=False))], np.sign, EITHER),
    Row("isreal", [*MATRIX, Call(Exactly([1, 1j], "complex128"))], np.isreal, EITHER),
    Row("is_complex", MATRIX, np.iscomplexobj, EITHER),
    *[Row(f"is_{name}", MATRIX, lambda z: False, EITHER) for name in ("conj", "neg")],
    *[Row(f"resolve_{name}", MATRIX, lambda z: z, EITHER) for name in ("conj", "neg")],
]
