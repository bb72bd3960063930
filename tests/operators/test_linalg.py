"""What the table's small, well-behaved matrices cannot show."""

import pickle

import numpy as np
import pytest

import serrate
from serrate import linalg
from serrate.core import dispatch
from serrate.core.registry import OPERATORS
from tests.operators import test_table
from tests.operators.table.linalg import ROWS


def drawn(*shape):
    return serrate.from_numpy(np.random.default_rng(len(shape)).normal(size=shape))


def assert_near(found, expected, atol=1e-9):
    np.testing.assert_allclose(np.asarray(found), np.asarray(expected), rtol=1e-9, atol=atol)


@pytest.mark.parametrize(
    "row",
    [
        row
        for row in ROWS
        if not row.call and row.path.startswith("linalg.") and OPERATORS[row.covers[0]].out
    ],
    ids=lambda row: row.path,
)
def test_out(row):
    test_table.test_out(row)


@pytest.mark.parametrize("shape", [(2, 37, 37), (41, 23), (23, 41)])
def test_elimination_of_larger_matrices(shape):
    A = drawn(*shape)
    P, L, U = linalg.lu(A)
    assert_near(P @ L @ U, A)
    assert L.abs().max() == 1
    unpivoted = linalg.lu(A, pivot=False)
    assert unpivoted.P.shape == (0,)
    assert_near(unpivoted.L @ unpivoted.U, A, 1e-7)


def test_indefinite_systems_use_both_sizes_of_block():
    A, B = drawn(30, 30), drawn(2, 30, 3)
    LD, pivots = linalg.ldl_factor(A)
    assert pivots.min() < 0 < pivots.max()
    assert_near((A.tril() + A.tril(-1).T) @ linalg.ldl_solve(LD, pivots, B), B)
    for bad in (pivots * 0, pivots + 31, pivots.abs().neg()):
        with pytest.raises(RuntimeError, match="those that ldl_factor gave"):
            linalg.ldl_solve(LD, bad, B)


def test_one_bad_matrix_spares_the_rest_of_the_batch():
    A = serrate.tensor([[[4.0, 2.0], [2.0, 2.0]], [[1.0, 2.0], [2.0, 4.0]], [[0.0, 0.0]] * 2])
    for attempt in (linalg.inv_ex, linalg.cholesky_ex, linalg.lu_factor_ex):
        found = attempt(A)
        assert found.info.tolist() == [0, 2, 1]
        assert found[0][0].tolist() == attempt(A[0])[0].tolist()
        with pytest.raises(linalg.LinAlgError, match=r"matrix \[1\]"):
            attempt(A, check_errors=True)
    assert linalg.cond(A, 1).tolist() == [9, np.inf, np.inf]
    assert linalg.cholesky_ex(A[0] * np.nan).info == 1
    with pytest.raises(linalg.LinAlgError, match="full rank"):
        linalg.lstsq(A[2], A[0], driver="gels")


def test_results_have_names():
    found = pickle.loads(pickle.dumps(linalg.slogdet(-serrate.eye(1))))
    assert isinstance(found, serrate.return_types.linalg_slogdet)
    assert (found.sign, found.logabsdet) == (-1, 0)


def test_the_unread_triangle_may_hold_anything():
    clean = serrate.tensor([[4.0, 0.0], [1.0, 3.0]], dtype=serrate.float64)
    dirty = clean.clone()
    dirty[0, 1] = np.nan
    for read in (
        linalg.cholesky,
        linalg.eigvalsh,
        lambda A: linalg.cholesky(A.T, upper=True),
        lambda A: linalg.solve_triangular(A, clean, upper=False),
        lambda A: linalg.pinv(A, hermitian=True),
    ):
        assert read(dirty).tolist() == read(clean).tolist()


def test_exponentials_of_every_size_in_one_batch():
    angles = np.array([0, 1e-3, 2, 100, np.nan])[:, None, None]
    turn = np.array([[0.0, -1.0], [1.0, 0.0]])
    expected = np.cos(angles) * np.eye(2) + np.sin(angles) * turn
    assert_near(linalg.matrix_exp(serrate.from_numpy(angles * turn)), expected, 1e-13)


def test_low_rank_estimates():
    serrate.manual_seed(0)
    A = drawn(2, 20, 3) @ drawn(3, 30)
    U, S, V = serrate.svd_lowrank(A, q=4)
    assert (U.shape, S.shape, V.shape) == ((2, 20, 4), (2, 4), (2, 30, 4))
    assert_near(U * S[:, None] @ V.mT, A)
    assert linalg.matrix_rank(A).tolist() == [3, 3]
    assert_near(serrate.norm(A[0], "nuc"), S[0].sum())


@pytest.mark.parametrize(
    "multiply",
    [lambda *each: serrate.einsum("ij,jk,k->i", *each), lambda *each: linalg.multi_dot(each)],
)
def test_a_chain_keeps_its_partial_products_small(multiply, monkeypatch):
    sizes, run = [], dispatch._run
    monkeypatch.setattr(test_table.local.mode, "intercepted", True)  # No shortcuts.
    monkeypatch.setattr(
        dispatch,
        "_run",
        lambda op, args, outs, *rest: sizes.append(outs[0].numel()) or run(op, args, outs, *rest),
    )
    a, b, c = drawn(9, 9), drawn(9, 9), drawn(9)
    assert_near(multiply(a, b, c), a.numpy() @ b.numpy() @ c.numpy())
    assert max(sizes) == 9


def test_distances_in_pieces_and_between_equal_rows(monkeypatch):
    monkeypatch.setattr(serrate.operators.products, "_DIFFERENCES_AT_ONCE", 200)
    x = drawn(30, 2).round().requires_grad_()
    exact = np.linalg.norm(x.detach().numpy()[:, None] - x.detach().numpy(), axis=-1)
    for mode in ("use_mm_for_euclid_dist", "donot_use_mm_for_euclid_dist"):
        found = serrate.cdist(x, x, compute_mode=mode)
        assert_near(found.detach(), exact)
        assert serrate.autograd.grad(found.sum(), x)[0].isfinite().all()


def test_integer_products_drop_the_fraction_of_a_scale():
    ones = serrate.ones(1, 1, dtype=serrate.int64)
    assert serrate.addmv(ones[0], ones, ones[0], beta=2.5, alpha=0.5).tolist() == [2]


def test_a_sum_with_a_product_rounds_once():
    factor = serrate.full((1, 1, 1), 17.0).bfloat16()  # Its square, 289, is no bfloat16.
    assert serrate.baddbmm(serrate.tensor(-288.0).bfloat16(), factor, factor).item() == 1
