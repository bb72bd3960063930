"""The draws themselves are tested in `test_variates.py`."""

from tests.operators.table.random import X, chances, drawn, fill
from tests.operators.table.rows import Call, Exactly, Values

DTYPES = ("float32", "bfloat16")
binomial = drawn(
    "binomial",
    [Call(Exactly([0, 4, 100]), chances(2, 1))],
    DTYPES,
    [
        (Call(Exactly([2.5]), chances(1)), RuntimeError, "2.5; pass whole"),
        (Call(Exactly([2]), Exactly([1.5])), RuntimeError, "`prob` holds 1.5"),
        (Call(Values(1, dtype="int64"), chances(1)), ValueError, "floating"),
    ],
)
gamma = drawn(
    "_standard_gamma",
    [Call(chances(2, 3))],
    DTYPES,
    [(Call(Exactly([1, -1])), RuntimeError, r"-1.0 at \[1\]")],
    ("standard_gamma", "gamma_drift"),
    orders=1,
)
binomial.unlike_peer = gamma.unlike_peer = {"bfloat16": "PyTorch has no such kernel"}

ROWS = [
    fill("cauchy_", [Call(X, 1, 2)], DTYPES, [(Call(X, 0, 0), RuntimeError, "sigma")], ("cauchy",)),
    fill(
        "log_normal_",
        [Call(X)],
        DTYPES,
        [(Call(X, 0, 0), RuntimeError, "`std` is 0")],
        ("log_normal",),
    ),
    fill(
        "geometric_",
        [Call(X, 0.3)],
        ("float32", "int64"),
        [(Call(X, 1), RuntimeError, "`p` is 1")],
        ("geometric",),
    ),
    drawn(
        "poisson",
        [Call(chances(2, 3)), Call(chances()), Call(chances(0))],
        DTYPES,
        [(Call(Exactly([1, float("nan")])), RuntimeError, r"nan at \[1\]")],
    ),
    binomial,
    gamma,
]
