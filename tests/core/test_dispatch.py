"""The forms that the dispatcher derives, and its seams."""

import numpy as np
import pytest

import serrate as torch
from serrate.core.mode import local


class TestOut:
    def test_an_empty_output_is_resized_quietly(self, recwarn):
        out = torch.empty(0)
        assert torch.add(torch.ones(2, 3), 1, out=out) is out
        assert out.tolist() == [[2.0] * 3] * 2
        assert not recwarn

    def test_any_other_is_resized_with_a_warning(self):
        whole = torch.zeros(8)
        with pytest.warns(UserWarning, match=r"had shape \[5\] and was resized to \[2\]"):
            torch.add(torch.ones(2), 1, out=whole[3:])
        assert whole.tolist() == [0, 0, 0, 2, 2, 0, 0, 0]

    def test_shared_memory_cannot_grow(self):
        with pytest.raises(RuntimeError, match="cannot grow"):
            torch.add(torch.ones(4), 1, out=torch.from_numpy(np.zeros(0, np.float32)))

    def test_pointwise_results_are_cast_up_but_never_down(self):
        assert torch.add(torch.tensor([1]), 2, out=torch.empty(1)).tolist() == [3.0]
        with pytest.raises(RuntimeError, match=r"float32 and cannot be stored in .*int64"):
            torch.add(torch.tensor([1]), 2.5, out=torch.tensor([0]))
        with pytest.raises(RuntimeError, match="cannot be stored"):
            torch.mm(torch.eye(2), torch.eye(2), out=torch.eye(2).double())

    def test_gradients_are_refused(self):
        weight = torch.ones(2, requires_grad=True)
        with pytest.raises(RuntimeError, match="`out=` cannot be differentiated"):
            torch.exp(weight, out=torch.empty(2))
        with torch.no_grad():
            assert torch.neg(weight, out=weight).tolist() == [-1, -1]

    def test_a_product_may_overwrite_its_own_operand(self):
        matrix = torch.arange(4.0).view(2, 2)
        torch.mm(matrix, matrix, out=matrix)
        assert matrix.tolist() == [[2, 3], [6, 11]]


class TestInPlace:
    def test_the_shape_cannot_grow(self):
        with pytest.raises(RuntimeError, match=r"add_: .* \[2, 3\], which does not fit"):
            torch.ones(3).add_(torch.ones(2, 3))

    def test_an_expanded_tensor_cannot_be_written(self):
        with pytest.raises(RuntimeError, match="share memory"):
            torch.ones(1).expand(3).add_(1)

    @pytest.mark.parametrize("other", [lambda x: x.t(), lambda x: x[0]])
    def test_partial_overlap_is_refused(self, other):
        matrix = torch.arange(4.0).view(2, 2)
        with pytest.raises(RuntimeError, match="overlaps part of an input"):
            matrix.add_(other(matrix))
        assert matrix.tolist() == [[0, 1], [2, 3]]

    def test_overlap_that_pytorch_leaves_undefined_reads_the_old_values(self):
        values = torch.arange(200.0)
        values[2::2].add_(values[:-2:2])
        assert values[2::2].tolist() == list(range(2, 396, 4))

    def test_overlap_through_numpy_reads_the_old_values(self):
        array = np.arange(100.0)
        torch.from_numpy(array[1:]).copy_(torch.from_numpy(array[:-1]))
        assert array.tolist() == [0, *range(99)]

    def test_views_share_a_version(self):
        base = torch.zeros(4)
        view, detached = base[1:], base.detach()
        view.add_(1)
        assert base._version == view._version == detached._version == 1


class TestRepeatedCalls:
    """The second call of a kind takes a shortcut, which must notice all that differs."""

    def test_equal_numbers_of_other_types(self):
        flags = torch.tensor([True])
        for _ in range(2):
            found = [(flags * number).dtype for number in (True, 1, 1.0)]
            assert found == [torch.bool, torch.int64, torch.float32]

    def test_numbers_that_change(self):
        narrow = torch.tensor([0.1, 0.3], dtype=torch.bfloat16)
        assert [(narrow == each).tolist() for each in (0.1, 0.3)] == [[True, False], [False, True]]
        assert [torch.ones(1).fill_(each).item() for each in (2.0, 3.0, 2.0)] == [2, 3, 2]
        assert [str(torch.full((1,), each).item()) for each in (0.0, -0.0)] == ["0.0", "-0.0"]

    def test_a_dimension_given_as_a_tensor(self):
        matrix = torch.ones(2, 3)
        assert [matrix.flip(torch.tensor(dim)).shape for dim in (0, 1)] == [(2, 3)] * 2
        assert [matrix.sum(torch.tensor(dim)).shape for dim in (0, 1)] == [(3,), (2,)]

    def test_a_tensor_that_has_moved(self):
        tensor = torch.ones(2, 3)
        for _ in range(2):
            assert (tensor + 1).shape == (2, 3)
        assert (tensor.t_() + 1).shape == (3, 2)

    def test_writes_are_still_checked_and_counted(self):
        values, other = torch.zeros(5), torch.ones(4)
        for _ in range(2):
            values[1:].add_(other)
        assert values._version == 2
        with pytest.raises(RuntimeError, match="overlaps"):
            values[1:].add_(values[:4])
        with pytest.raises(RuntimeError, match="a leaf"):
            torch.zeros(4, requires_grad=True).add_(other)
        with pytest.raises(RuntimeError, match="read-only"):
            torch.from_numpy(np.frombuffer(bytes(16), np.float32)).add_(other)


def test_an_output_keeps_its_inputs_order_in_memory():
    transposed = torch.ones(3, 4).t()
    assert (transposed + 1).stride() == transposed.clone().stride() == (1, 4)
    assert transposed.contiguous().stride() == (3, 1)


class TestMeta:
    def test_shapes_are_worked_out_without_memory(self):
        huge = torch.empty(2**20, 2**20, device="meta", requires_grad=True)
        loss = (huge @ huge).relu().sum(0)
        assert (loss.shape, loss.device.type) == ((2**20,), "meta")
        loss.sum().backward()
        assert huge.grad.shape == huge.shape

    def test_shape_rules_still_validate(self):
        with torch.device("meta"), pytest.raises(RuntimeError, match="do not broadcast"):
            torch.ones(2) + torch.ones(3)

    def test_there_is_nothing_to_read(self):
        ghost = torch.ones(1, device="meta")
        with pytest.raises(RuntimeError, match="has no data"):
            ghost.item()
        with pytest.raises(NotImplementedError, match="no data to copy"):
            ghost.cpu()
        with pytest.raises(NotImplementedError, match="the result's size depends on data"):
            ghost.nonzero()


def test_autocast_sees_the_operators_that_ask_for_it_before_autograd():
    def narrow(op, args):
        return tuple(op.replace_tensors(args, lambda each: each.bfloat16()))

    weight = torch.eye(2, requires_grad=True)
    local.mode.intercept(autocast=narrow)
    try:
        product, total = weight @ weight, weight + weight
    finally:
        local.mode.intercept(autocast=None)
    assert (product.dtype, total.dtype) == (torch.bfloat16, torch.float32)
    product.sum().backward()
    assert weight.grad.dtype is torch.float32
