"""Each pass, by the kernels that it leaves."""

import pytest

import serrate as torch
from serrate.compiler import trace
from serrate.nn import functional as F
from serrate.operators.gemm import prepacked
from tests.operators.table.rows import assert_close


def kernels(function, *args, **options):
    """It also holds the results, and what becomes of the arguments, to eager mode's."""
    compiled = torch.compile(function, mode="max-autotune", options=options)
    ours, theirs = ([each.clone() for each in args] for _ in range(2))
    assert_close(compiled(*ours), function(*theirs))
    assert all(map(torch.allclose, ours, theirs))
    return torch.compiler.explain(compiled)(*[each.clone() for each in args]).kernels


X, Y = torch.linspace(-2, 2, 60).view(3, 20), torch.linspace(3, 1, 20)


class TestRemoveDead:
    def test_what_nothing_reads_goes(self):
        def function(x):
            (x @ x.T).exp().add_(1)
            return x.sin()

        assert kernels(function, X) == ["sin"]
        assert len(kernels(function, X, remove_dead=False, fuse=False)) == 3

    def test_a_write_to_an_argument_stays(self):
        assert kernels(lambda x: x[0].neg_().shape, X) == ["neg"]


class TestMergeRepeated:
    def test_a_repeat_goes_with_all_that_repeats_after_it(self):
        found = kernels(lambda x: (x @ x.T).exp() + (x @ x.T).exp().T, X * 0.1, fuse=False)
        assert found == ["fused(mm, exp)", "add"]

    def test_a_write_in_between_makes_it_no_repeat(self):
        assert kernels(lambda x: x.sum(0) + x.add_(1).sum(0), X).count("sum") == 2

    def test_results_that_are_returned_or_changed_stay_apart(self):
        a, b = torch.compile(lambda x: (x.exp(), x.exp()))(X)
        assert a.data_ptr() != b.data_ptr()
        assert kernels(lambda x: x.sum(0) - x.sum(0).mul_(2), X).count("sum") == 2

    def test_numbers_that_only_happen_to_agree_are_checked_on_each_call(self):
        compiled = torch.compile(lambda x, a, b: x * a - x * b, mode="max-autotune")
        assert [compiled(torch.ones(1), 2.0, b).item() for b in (2.0, 0.5, 2.0)] == [0, 1.5, 0]

    def test_draws_are_never_repeats(self):
        assert torch.compile(lambda x: torch.rand_like(x) - torch.rand_like(x))(X).any()


class TestFuse:
    def test_a_chain_with_broadcasting_and_conversions(self):
        found = kernels(lambda x, y: ((x * y).bfloat16() > 0.3).float().mul_(x.T.T), X, Y)
        assert found == ["fused(mul, convert, gt, convert, mul)"]

    @pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.int8])
    def test_every_result_is_rounded_as_in_memory(self, dtype):
        def function(x):
            return (x * 113 * 37 * 29 + 3) - x, x * 3 == 150, x < 300

        x = (X * 25).to(dtype)
        for found, expected in zip(torch.compile(function)(x), function(x), strict=True):
            assert found.equal(expected)

    def test_a_scalar_tensor_takes_the_dtype_of_what_it_is_compared_with(self):
        x, scalar = torch.tensor([255, 1], dtype=torch.uint8), torch.tensor(-1)
        found = torch.compile(lambda: (~(x == scalar), ~(x == -1)))()
        assert [each.tolist() for each in found] == [[False, True], (x != -1).tolist()]

    def test_softmax_and_layer_norm_as_people_write_them(self):
        def softmax(x):
            powers = (x - x.max(-1, keepdim=True).values).exp()
            return powers / powers.sum(-1, keepdim=True)

        def layer_norm(x, y):
            return (x - x.mean(-1, True)) / (x.var(-1, False, True) + 1e-5).sqrt() * y

        assert len(kernels(softmax, X)) == len(kernels(layer_norm, X, Y)) == 1

    @pytest.mark.parametrize("shape", [(0, 3), (3, 0), (1, 1), (70_001,), (2, 3, 4, 9_000)])
    def test_into_reductions_of_any_size(self, shape):
        x = torch.rand(shape, dtype=torch.float64)
        found = kernels(lambda x: ((x * 2).sum(-1), (x + 1).mean(), (x > 0.5).sum()), x)
        assert found == ["fused(mul, sum)", "fused(add, mean)", "fused(gt, sum)"]

    def test_not_across_a_view_that_moves_elements(self):
        assert len(kernels(lambda x: (y := x.exp()) + y.T, X[:, :3])) == 2
        assert len(kernels(lambda x: x[1:].copy_(x[:-1] * 2), X)) == 2

    def test_sizes_that_only_happen_to_agree_are_checked_on_each_call(self):
        compiled = torch.compile(lambda x, y: (z := y * 2, x + z), mode="max-autotune")
        for rows in (1, 3):
            assert_close(compiled(X[:rows], Y[None]), (Y[None] * 2, X[:rows] + Y * 2))

    def test_jagged_operators_fuse_on_their_values(self):
        x = torch.nested.nested_tensor([X, X[:1]])
        found = kernels(lambda x, y: (x * y).sigmoid().sum(-1).values(), x, Y)
        assert found == ["fused(mul, sigmoid, sum)"]

    def test_a_long_chain_is_cut(self):
        def function(x):
            for number in range(100):
                x = x * 0.5 + Y[number % 20]
            return x

        assert 4 < len(kernels(function, X)) < 12


W = torch.linspace(-1, 1, 20 * 37).sin().view(37, 20)


class TestFuseEpilogues:
    @pytest.mark.parametrize("rows", [(0,), (1,), (2, 20)])
    def test_a_bias_an_activation_and_a_residual(self, rows):
        def function(x, w, skip):
            return F.leaky_relu(F.linear(x, w, w[:, 0]), 0.2) * w[:, 1] + skip

        found = kernels(function, torch.rand(*rows, 20), W, torch.rand(*rows, 37))
        assert found == ["fused(linear, leaky_relu, mul, add)"]

    def test_in_place_and_in_bfloat16(self):
        found = kernels(lambda x, w: (x @ w.T).relu_(), X.bfloat16(), W.bfloat16())
        assert found == ["fused(mm, relu)"]

    def test_not_if_the_product_is_needed_or_an_operand_changes(self):
        assert kernels(lambda x, w: ((y := x @ w.T), y.exp()), X, W) == ["mm", "exp"]
        assert len(kernels(lambda x, w: (x @ w.T).add_(x.zero_().sum()), X, W)) == 4
        assert len(kernels(lambda x, w: x.add_(x @ w[:20]), X, W)) == 2


class TestPackWeights:
    def test_they_are_packed_once_and_again_after_any_write(self, monkeypatch):
        packed, count = prepacked._packed, []
        monkeypatch.setattr(prepacked, "_packed", lambda *args: count.append(1) or packed(*args))
        x, w = torch.rand(50, 700) - 0.5, torch.randn(83, 700) / 50
        compiled = torch.compile(F.linear, mode="max-autotune")
        for number, write in enumerate([w.neg_, w.data.neg_, w[3].zero_], 1):
            write()
            for _ in range(4):
                assert compiled(x, w).equal(F.linear(x, w))
            assert len(count) == number
        w.numpy()[:] = 1
        assert compiled(x, w).equal(F.linear(x, w))

    def test_never_while_they_are_being_trained(self):
        x, w = torch.rand(40, 20), W.clone()
        step = torch.compile(lambda: (F.linear(x, w), w.mul_(2))[0], mode="max-autotune")
        assert all(step().allclose(F.linear(x, w / 2)) for _ in range(3))
        assert w._storage.derived is None


class TestPlanBuffers:
    def allocations(self, monkeypatch, **options):
        def function(x):
            for _ in range(5):
                x = x.exp().softmax(0)
            return x

        allocate, count = trace.allocate, []
        monkeypatch.setattr(trace, "allocate", lambda *args: count.append(1) or allocate(*args))
        assert_close(torch.compile(function, options=options)(X), function(X))
        return len(count)

    def test_a_pointwise_result_takes_over_its_input(self, monkeypatch):
        assert self.allocations(monkeypatch, plan_buffers=False) == 10
        assert self.allocations(monkeypatch) == 6

    def test_not_one_that_is_read_in_another_order(self):
        assert kernels(lambda x: (y := x @ x) * y.T, X[:, :3]) == ["mm", "mul"]
