"""FBGEMM's jagged operators against loops over rows, on seeded random input."""

import numpy as np
import pytest

import serrate
from serrate.operators.segments.padding import pad_segments, unpad_segments
from serrate.operators.segments.runs import copy_runs
from serrate.operators.segments.softmax import segment_softmax
from tests.operators import jagged_loops
from tests.operators.jagged_draws import NAMES, as_tensors, draw, offsets_for
from tests.operators.table.rows import assert_close, flatten, values_of

fbgemm = serrate.ops.fbgemm


def check(name, arguments, dtype):
    found = getattr(fbgemm, name)(*as_tensors(serrate, arguments, dtype))
    assert_close(found, getattr(jagged_loops, name)(*arguments))


@pytest.fixture(scope="module")
def draws():
    return [draw(seed, spare=seed % 3) for seed in range(40)]


@pytest.mark.parametrize("name", NAMES)
def test_random_rows(name, draws):
    for arguments in draws:
        check(name, arguments[name], "float64")


@pytest.mark.parametrize("name", ["jagged_2d_to_dense", "jagged_softmax"])
def test_float16_with_int32_offsets(name):
    for seed in range(3):
        check(name, draw(seed, "int32", widths=(19,))[name], "float16")


@pytest.mark.parametrize("name", ["jagged_dense_bmm", "jagged_jagged_bmm"])
def test_float32_tiles(name):
    for seed in range(8):
        check(name, draw(seed, "int64", 40, widths=(64, 70, 128))[name], "float32")


@pytest.fixture(scope="module")
def long_draws():
    shapes = [(3, 6000, (2,)), (4, 2000, (70,)), (5, 20000, (1,)), (10, 30, (260, 270))]
    return [draw(seed, "int64", *rest, spare=700) for seed, *rest in shapes]


@pytest.mark.parametrize("name", NAMES)
def test_rows_that_threads_share(name, long_draws):
    for arguments in long_draws:
        check(name, arguments[name], "float64")


@pytest.mark.parametrize("name", NAMES)
def test_gradients_match_a_difference_along_one_direction(name, long_draws):
    for arguments in long_draws[:1]:
        tensors = as_tensors(serrate, arguments[name], "float64", grad=True)
        leaves = [each for each in flatten(tensors) if getattr(each, "requires_grad", False)]

        def loss(tensors=tensors):
            results = [
                each
                for each in flatten(getattr(fbgemm, name)(*tensors))
                if each.is_floating_point()
            ]
            return sum(
                (each.flatten() * serrate.arange(each.numel()).cos()).sum() for each in results
            )

        serrate.manual_seed(0)
        steps = [serrate.randn_like(each) * 1e-5 for each in leaves]
        gradients = serrate.autograd.grad(loss(), leaves)
        predicted = sum((a * b).sum() for a, b in zip(gradients, steps, strict=True))
        losses = []
        with serrate.no_grad():
            for factor in (1, -2):
                for leaf, step in zip(leaves, steps, strict=True):
                    leaf.add_(step, alpha=factor)
                losses.append(float(loss()))
        assert (losses[0] - losses[1]) / 2 == pytest.approx(float(predicted), rel=1e-6, abs=1e-11)


def test_results_do_not_depend_on_threads(long_draws):
    before = serrate.get_num_threads()
    try:
        for name in NAMES:
            tensors, results = as_tensors(serrate, long_draws[0][name], "float64"), []
            tensors[0] = tensors[0] / 3
            for threads in (1, 3):
                serrate.set_num_threads(threads)
                results.append(flatten(getattr(fbgemm, name)(*tensors)))
            assert all(map(serrate.equal, *results)), name
    finally:
        serrate.set_num_threads(before)


@pytest.mark.parametrize("shape", [(), (2,)])
def test_softmax_of_a_long_row_that_is_mostly_masked(shape):
    values = serrate.full((30001, *shape), -np.inf, dtype=serrate.float64)
    values[[20000, 29999]] = 700.0
    found = fbgemm.jagged_softmax(values, serrate.tensor([0, 30000, 30001]), 30000)[0]
    assert (found[[20000, 29999]] == 0.5).all()
    assert (found[:30000].sum(0) == 1).all()
    assert found[30000].isnan().all()


def test_log_softmax_of_long_rows():
    lengths = [9000, 0, 5]
    values = serrate.randn(9005, dtype=serrate.float64, requires_grad=True)
    found = segment_softmax(values, serrate.tensor(offsets_for(np.array(lengths))), True, "test")
    expected = serrate.cat([row.log_softmax(0) for row in values.split(lengths)])
    weights = serrate.randn_like(found)
    assert_close(found, expected)
    assert_close(*(serrate.autograd.grad(each, values, weights) for each in (found, expected)))


def test_truncated_values_do_not_reach_the_results():
    values, offsets = serrate.tensor([[1.0, 2.0], [np.nan, np.inf]]), serrate.tensor([0, 2])
    assert fbgemm.jagged_softmax(values, offsets, 1)[0].tolist() == [[1, 1], [0, 0]]
    assert fbgemm.jagged_jagged_bmm(values, values, offsets, 1).tolist() == [[[1, 2], [2, 4]]]
    product = fbgemm.jagged_dense_bmm(values, offsets, serrate.ones(1, 2, 1), 1)[0]
    assert product.tolist() == [[3], [0]]
    weights = serrate.ones(1, 1)
    assert fbgemm.batched_dense_vec_jagged_2d_mul(weights, values, offsets).tolist() == [[1, 2]]


def test_values_of_no_width_still_have_their_offsets_checked():
    values, good, bad = serrate.ones(3, 0), serrate.tensor([0, 3]), serrate.tensor([0, 4])
    for call, shape in [
        (lambda offsets: fbgemm.jagged_2d_to_dense(values, offsets, 2), (1, 2, 0)),
        (lambda offsets: fbgemm.jagged_softmax(values, offsets, 2)[0], (3, 0)),
        (lambda offsets: fbgemm.jagged_jagged_bmm(values, values, offsets, 2), (1, 0, 0)),
        (
            lambda offsets: fbgemm.jagged_dense_bmm(values, offsets, serrate.ones(1, 0, 2), 3)[0],
            (3, 2),
        ),
    ]:
        assert call(good).equal(serrate.zeros(shape))
        with pytest.raises(RuntimeError, match="position 1 is 4"):
            call(bad)


def test_padding_values():
    offsets = serrate.tensor([0, 0])
    for dtype, padding, expected in [
        (serrate.float16, -1e9, -np.inf),
        (serrate.int64, -1.7, -1),
        (serrate.int64, 2**62 + 1, 2**62 + 1),
        (serrate.bool, 1.0, True),
    ]:
        values = serrate.zeros(0, dtype=dtype)
        assert fbgemm.jagged_to_padded_dense(values, [offsets], [1], padding).item() == expected
    with pytest.raises(RuntimeError, match=r"jagged_1d_to_dense.*300"):
        fbgemm.jagged_1d_to_dense(serrate.zeros(0, dtype=serrate.int8), offsets, 1, 300)


def test_operands_are_promoted_and_broadcast():
    values, offsets = serrate.tensor([[1], [2]]), [serrate.tensor([0, 2])]
    found = fbgemm.jagged_dense_elementwise_mul(values, offsets, serrate.full((1, 2, 3), 0.5))[0]
    assert found.tolist() == [[0.5] * 3, [1.0] * 3]


def test_complex_values_are_moved_whole():
    values = serrate.tensor([[1 + 2j, 3j], [4, 5 - 1j]], dtype=serrate.complex128)
    offsets = serrate.tensor([0, 2])
    dense = pad_segments(values, [offsets], [3], 1j, "test")
    assert dense.tolist() == [[*values.tolist(), [1j, 1j]]]
    assert_close(unpad_segments(dense, [offsets], 2, "test"), values_of(values))


@pytest.mark.parametrize("start", [-1, 2, 2**63 - 1])
def test_a_run_outside_the_values_is_refused(start):
    starts, offsets = serrate.tensor([0, start]), serrate.tensor([0, 1, 3])
    with pytest.raises(RuntimeError, match=f"^test: the run at position 1 starts at {start} "):
        copy_runs(serrate.ones(3), starts, offsets, 3, "test")


def test_bfloat16_pairs_round_as_single_values_do():
    every = np.arange(-1, 1 << 16).astype(np.int16)[1:]  # No pair is aligned.
    values, others = (
        serrate.from_numpy(each).view(serrate.bfloat16).view(-1, 4)
        for each in (every, np.random.default_rng(0).permutation(every))
    )
    offsets = [serrate.tensor([0, len(values)])]
    for dense in (others, values * 0.7, -values):
        for found, expected in [
            (fbgemm.jagged_dense_elementwise_add(values, offsets, dense[None])[0], values + dense),
            (fbgemm.jagged_dense_elementwise_mul(values, offsets, dense[None])[0], values * dense),
        ]:
            np.testing.assert_array_equal(values_of(found), values_of(expected))
