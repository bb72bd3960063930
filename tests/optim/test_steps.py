"""What the built-in optimizers do to parameters."""

import copy
import math
import pickle

import numpy as np
import pytest

import serrate
from serrate import optim
from serrate.operators import updates
from tests.optim.settings import Run, every_setting

DENSE = [optim.SGD, optim.Adagrad, optim.Adam, optim.AdamW]
BY_ROWS = [optim.SGD, optim.Adagrad, optim.SparseAdam]


def leaf(values, grad=None, dtype=serrate.float64):
    param = serrate.tensor(values, dtype=dtype, requires_grad=True)
    param.grad = None if grad is None else serrate.tensor(grad, dtype=dtype)
    return param


def rows_of(param, rows):
    values = serrate.ones(len(rows), *param.shape[1:], dtype=param.dtype)
    return serrate.sparse_coo_tensor(
        serrate.tensor([rows], dtype=serrate.int64), values, param.shape
    )


@pytest.mark.parametrize(
    ("make", "options", "expected"),
    [
        (optim.SGD, {}, 1 - 3 - 4),
        (optim.SGD, {"maximize": True}, 1 + 3 + 4),
        (optim.SGD, {"weight_decay": 0.5}, -2.5 - (4 - 1.25)),
        (optim.SGD, {"momentum": 0.5, "dampening": 0.25}, 1 - 3 - (1.5 + 3)),
        (optim.SGD, {"momentum": 0.5, "nesterov": True}, 1 - 4.5 - (4 + 5.5 / 2)),
        (optim.Adagrad, {"eps": 0, "lr_decay": 1}, 1 - 1 - 4 / 5 / 2),
        (optim.Adagrad, {"eps": 1, "initial_accumulator_value": 16}, 0.5 - 4 / (41**0.5 + 1)),
        (optim.Adam, {"betas": (0.5, 0.5), "eps": 1}, 0.25 - 11 / 3 / (math.sqrt(41 / 3) + 1)),
        (optim.AdamW, {"betas": (0, 0), "eps": 0, "weight_decay": 0.5}, -0.5 / 2 - 1),
    ],
)
def test_two_steps_by_hand(make, options, expected):
    param = leaf(1.0)
    optimizer = make([param], lr=1, **options)
    for gradient in (3.0, 4.0):
        param.grad = serrate.tensor(gradient, dtype=param.dtype)
        optimizer.step()
    assert param.item() == pytest.approx(expected, rel=1e-14)


def test_amsgrad_remembers_the_greatest_square():
    param = leaf(0.0, 4.0)
    optimizer = optim.Adam([param], lr=1, betas=(0, 0), eps=0, amsgrad=True)
    optimizer.step()
    param.grad.fill_(1)
    optimizer.step()
    assert param.item() == -1.25


@every_setting
def test_a_state_dict_resumes_exactly_and_is_copied(name, options, sparse):
    source = Run(serrate, name, options, sparse).steps(0, 5)
    resumed = Run(serrate, name, options, sparse).take_over(source, source.optimizer.state_dict())
    np.testing.assert_array_equal(source.steps(5, 10).result(), resumed.steps(5, 10).result())


@every_setting
def test_compiling_changes_nothing(name, options, sparse):
    def run():
        return Run(serrate, name, options, sparse).steps(0, 3).result()

    # Only Adafactor has sums, and a fused sum may round differently.
    rounding = 1e-15 if name == "Adafactor" else 0
    np.testing.assert_allclose(serrate.compile(run)(), run(), rtol=rounding)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))])
@pytest.mark.parametrize("make", DENSE)
def test_a_copy_carries_on_alone(make, clone):
    param = leaf([1.0, 2], [3.0, -4])
    optimizer = make([param])
    optimizer.register_step_post_hook(lambda *_: None)
    optimizer.step()
    twin = clone(optimizer)
    (other,) = twin.param_groups[0]["params"]
    other.grad = param.grad
    twin.step()
    assert not other.equal(param)
    optimizer.step()
    assert other.equal(param)


@pytest.mark.parametrize("make", DENSE)
def test_strides_and_threads_change_nothing(make):
    start, grad = serrate.randn(2, 300, 401)
    gaps = serrate.zeros(300, 802)
    params = [start.clone(), start.t().contiguous().t(), gaps[:, ::2].copy_(start)]
    for threads, param in enumerate(params, 1):
        serrate.set_num_threads(threads)
        param.grad = grad
        optimizer = make([param], weight_decay=0.1)
        optimizer.step()
        optimizer.step()
        assert param.equal(params[0]) and not param.equal(start)
    assert not gaps[:, 1::2].any()


@pytest.mark.parametrize("dtype", [serrate.bfloat16, serrate.float16], ids=str)
@pytest.mark.parametrize("make", [optim.Adagrad, optim.Adam])
def test_the_state_of_16_bits_is_that_of_float32(make, dtype):
    params = [leaf([1.0], [1.0], each) for each in (dtype, serrate.float32)]
    optimizer = make(params)
    for number in range(600):
        for param in params:
            param.grad.fill_(1 if number < 300 else 0.5)
        optimizer.step()
    optimizer.load_state_dict(optimizer.state_dict())
    narrow, wide = (optimizer.state[param] for param in params)
    assert all(narrow[key].dtype is serrate.float32 and narrow[key] == wide[key] for key in wide)


def test_a_16_bit_parameter_is_rounded_once():
    start, grad = serrate.randn(2, 1000, dtype=serrate.bfloat16)
    narrow, wide = start.clone(), start.float()
    narrow.grad, wide.grad = grad, grad.float()
    optim.AdamW([narrow, wide], lr=0.1, weight_decay=0.3).step()
    assert narrow.equal(wide.bfloat16())


def test_changing_options_compiles_nothing():
    optimizer = optim.Adam([leaf([1.0], [1.0])])
    optimizer.step()
    kernel = updates._dense_kernel(updates._adam)
    compiled = len(kernel._compiled)
    for lr in (1, 0.5, np.float32(2), serrate.tensor(0.1)):
        optimizer.param_groups[0].update(lr=lr, weight_decay=lr, maximize=True)
        optimizer.step()
    assert len(kernel._compiled) == compiled


@pytest.mark.parametrize("make", DENSE)
def test_backward_notices_a_step(make):
    param = leaf([1.0], [1.0])
    loss = (param * param).sum()
    make([param]).step()
    with pytest.raises(RuntimeError, match="in place"):
        loss.backward()


def test_an_infinite_parameter_stays_infinite():
    param = leaf([-math.inf], [0.0])
    optim.Adam([param]).step()
    assert param.item() == -math.inf


def test_a_closure_has_gradients_on_and_gives_the_result():
    param = leaf(3.0)

    def closure():
        (param * param).backward()
        return "loss"

    with serrate.no_grad():
        assert optim.SGD([param], lr=0.5).step(closure) == "loss"
    assert param.item() == 0


# Sparse gradients


@pytest.mark.parametrize("make", BY_ROWS)
@pytest.mark.parametrize("layout", [lambda x: x, lambda x: x.permute(2, 1, 0)])
def test_only_the_given_rows_move_and_repeats_add_up(make, layout):
    sparse, dense = layout(serrate.zeros(5, 3, 5)), serrate.zeros(5, 3, 5)
    sparse.grad = rows_of(sparse, [3, 0, 3])
    dense.grad = sparse.grad.to_dense()
    make([sparse]).step()
    (optim.Adam if make is optim.SparseAdam else make)([dense]).step()
    np.testing.assert_allclose(sparse.numpy(), dense.numpy(), rtol=1e-6)
    assert [bool(row.any()) for row in sparse] == [True, False, False, True, False]


@pytest.mark.parametrize("make", BY_ROWS)
def test_a_gradient_with_no_rows(make):
    param = serrate.zeros(4, 2)
    param.grad = rows_of(param, [])
    make([param]).step()
    assert not param.any()


def test_a_gradient_that_is_sparse_in_two_dimensions():
    param, indices = serrate.zeros(2, 3), serrate.tensor([[1, 0], [0, 2]])
    param.grad = serrate.sparse_coo_tensor(indices, serrate.tensor([5.0, 7]), (2, 3))
    optim.SGD([param], lr=1).step()
    assert param.tolist() == [[0, 0, -7], [-5, 0, 0]]


def test_many_rows_on_several_threads():
    serrate.set_num_threads(3)
    param = serrate.zeros(20_000, 24, dtype=serrate.bfloat16)
    param.grad = rows_of(param, [*range(0, 20_000, 2)])
    optim.SGD([param], lr=2).step()
    assert (param[::2] == -2).all() and not param[1::2].any()


@pytest.mark.parametrize(
    ("rows", "error", "pattern"),
    [
        ([0, 4], IndexError, "position 1 is 4"),
        ([-1, 2], IndexError, "position 0 is -1"),
        ([2, 2], RuntimeError, "coalesce"),
    ],
)
def test_every_row_is_checked_before_any_is_written(rows, error, pattern):
    param = serrate.zeros(4, 2)
    args = serrate.tensor([rows]), serrate.ones(2, 2), param, None, 1.0, 0.0, 1.0, 0.0, 0.0, False
    with pytest.raises(error, match=pattern):
        updates.sgd_update(*args)
    with pytest.raises(error, match=pattern):
        updates.prepare(updates.sgd_update, *args)
    assert not param.any()


# Refusals


def give_sparse(optimizer, param):
    param.grad = rows_of(param, [0])


def give_sparse_with_decay(optimizer, param):
    param.grad = rows_of(param, [0])
    optimizer.param_groups[1]["weight_decay"] = 0.1


def resize(optimizer, param):
    param.data = serrate.ones(3)
    param.grad = serrate.ones(3)


def expand(optimizer, param):
    param.data = serrate.ones(1).expand(2)


def spoil_rate(optimizer, param):
    optimizer.param_groups[1]["lr"] = math.nan


@pytest.mark.parametrize(
    ("make", "spoil", "error", "pattern"),
    [
        (optim.Adam, give_sparse, RuntimeError, "use SparseAdam"),
        (optim.Adagrad, give_sparse_with_decay, RuntimeError, "`weight_decay` is 0.1"),
        (optim.SGD, give_sparse_with_decay, RuntimeError, "`weight_decay` is 0.1"),
        (optim.Adam, resize, RuntimeError, "new optimizer"),
        (optim.SGD, expand, RuntimeError, "expanded"),
        (optim.AdamW, spoil_rate, ValueError, "`lr` is nan"),
    ],
)
def test_a_refused_step_changes_nothing(make, spoil, error, pattern):
    first, second = (leaf([1.0, 2], [3.0, 4], serrate.float32) for _ in range(2))
    optimizer = make([{"params": first}, {"params": second}])
    optimizer.step()
    spoil(optimizer, second)
    before = repr([first.tolist(), optimizer.state_dict()])
    with pytest.raises(error, match=pattern):
        optimizer.step()
    assert repr([first.tolist(), optimizer.state_dict()]) == before


def test_a_refused_first_step_leaves_no_state():
    sparse, dense = leaf([1.0]), leaf([1.0], [1.0])
    sparse.grad = rows_of(sparse, [0])
    optimizer = optim.SparseAdam([sparse, dense])
    with pytest.raises(RuntimeError, match="use Adam"):
        optimizer.step()
    assert not optimizer.state and sparse.item() == 1


@pytest.mark.parametrize(
    ("make", "options", "error", "pattern"),
    [
        (optim.SGD, {"lr": -1}, ValueError, "`lr` is -1"),
        (optim.SGD, {"lr": "0.1"}, TypeError, "pass a number"),
        (optim.SGD, {"nesterov": True}, ValueError, "some momentum"),
        (optim.SGD, {"differentiable": True}, NotImplementedError, "differentiable"),
        (optim.Adagrad, {"lr_decay": -1}, ValueError, "`lr_decay` is -1"),
        (optim.Adam, {"betas": (0.9, 1)}, ValueError, r"`betas\[1\]` is 1"),
        (optim.Adam, {"betas": 0.9}, ValueError, "two numbers"),
        (optim.AdamW, {"capturable": True}, NotImplementedError, "capturable"),
        (optim.SparseAdam, {"eps": -1}, ValueError, "`eps` is -1"),
    ],
)
def test_bad_options(make, options, error, pattern):
    with pytest.raises(error, match=pattern):
        make([leaf(1.0)], **options)
