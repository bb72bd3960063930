import copy
import itertools
import pickle

import pytest

import serrate
from serrate.operators.embedding import embedding


def sample():
    return serrate.sparse_coo_tensor([[2, 0, 2]], [[1.0, 2], [3, 4], [5, 6]], (4, 2))


@pytest.mark.parametrize(
    "compute",
    [
        lambda x: -x * 2 / 4,
        lambda x: x.clone().mul_(3).add_(x, alpha=2) - x,
        lambda x: serrate.ones(2, 4).t().add_(x, alpha=-2),
        lambda x: x - serrate.ones(4, 2),
        lambda x: x.double().detach(),
        lambda x: x.zero_(),
        lambda x: pickle.loads(pickle.dumps(copy.deepcopy(x))),
    ],
)
def test_agrees_with_dense(compute):
    assert compute(sample()).to_dense().equal(compute(sample().to_dense()))


def test_coalesce():
    with pytest.raises(RuntimeError, match="coalesce"):
        sample().indices()
    assert sample().coalesce().indices().tolist() == [[0, 2]]
    assert sample().coalesce().values().tolist() == [[3, 4], [6, 8]]


@pytest.mark.parametrize("compute", [serrate.exp, lambda x: x + 1, lambda x: 1 / x, lambda x: x[0]])
def test_the_rest_is_refused(compute):
    with pytest.raises(NotImplementedError, match="to_dense"):
        compute(sample())


@pytest.mark.parametrize("kinds", [*itertools.product([False, True], repeat=3)])
def test_gradients_accumulate(kinds):
    table = serrate.zeros(3, 1, requires_grad=True)
    a, b, c = (embedding(serrate.tensor([2, 0, 2]), table, sparse=each).sum() for each in kinds)
    (a + b).backward()
    c.backward()
    assert table.grad.is_sparse == all(kinds)
    assert table.grad.to_dense().tolist() == [[3], [0], [6]]


def test_products_sums_and_transposes_count_repeated_places():
    values = serrate.tensor([1.0, 2.0, 4.0], requires_grad=True)
    sparse = serrate.sparse_coo_tensor([[1, 0, 1], [2, 0, 2]], values, (2, 3))
    dense, other = sparse.to_dense(), serrate.arange(6.0).view(3, 2)
    for use in (
        lambda x: x @ other,
        lambda x: other @ x,
        lambda x: x @ other[:, 0],
        lambda x: serrate.nn.functional.linear(x, other.t(), other[0]),
        lambda x: x.t() * 2,
        lambda x: x.sum(),
        lambda x: x.sum(1),
    ):
        results = [use(each).to_dense() for each in (sparse, dense)]
        assert serrate.equal(*results)
        grads = [serrate.autograd.grad(each.sum(), values, retain_graph=True) for each in results]
        assert serrate.equal(grads[0][0], grads[1][0])


def test_sums_over_dense_dimensions():
    dense = serrate.tensor([[1, 2], [0, 0], [3, 4]], dtype=serrate.int32)
    by_row, by_column = (serrate.sparse.sum(dense.to_sparse(1), dim) for dim in (1, 0))
    assert by_row.is_sparse and by_row.to_dense().tolist() == [3, 0, 7]
    assert by_column.tolist() == [4, 6] and by_row.dtype is by_column.dtype is serrate.int64
