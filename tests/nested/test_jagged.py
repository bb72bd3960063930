"""The jagged tensor itself: making one, taking it apart, and its place in autograd."""

import copy
import pickle
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import serrate as torch
from serrate import nested
from serrate.nested import nested_tensor, nested_tensor_from_jagged

ROWS = [[1, 2, 3], [], [4], [5, 6]]
DEEP = [[[1, 2], [], [3]], [], [[4, 5, 6]], [[], [7]]]


def jagged(values, offsets=(0, 1, 1, 3)):
    return nested_tensor_from_jagged(values, torch.tensor(offsets))


def test_pointwise_operators_run_on_the_values_and_share_the_offsets():
    values = torch.tensor([[1.0, -2.0], [-3.0, 4.0], [5.0, 6.0]], requires_grad=True)
    rows = jagged(values)
    result = (rows * torch.tensor([1.0, 10.0])).relu()
    assert result.is_nested
    assert result.offsets() is rows.offsets()
    assert result.tolist() == [[[1, 0]], [], [[0, 40], [5, 60]]]
    result.values().sum().backward()
    assert values.grad.tolist() == [[1, 0], [0, 10], [1, 10]]


def test_equal_offsets_combine_and_others_do_not():
    rows = jagged(torch.ones(3))
    assert rows.sub_(jagged(torch.arange(3.0))).tolist() == [[1], [], [0, -1]]
    narrow = nested_tensor_from_jagged(torch.ones(3), rows.offsets().int())
    assert torch.add(rows, narrow, out=narrow).tolist() == [[2], [], [1, 0]]
    with pytest.raises(RuntimeError, match=r"\[0, 1, 1, 3\] and \[0, 2, 2, 3\]"):
        rows + jagged(torch.ones(3), (0, 2, 2, 3))


@pytest.mark.parametrize(
    ("offsets", "where"),
    [((1, 3), "0 is 1"), ((0, 2, 1, 3), "2 is 1"), ((0, 5, 3), "1 is 5"), ((0, 2), "1 is 2")],
)
def test_bad_offsets_are_named(offsets, where):
    with pytest.raises(ValueError, match=f"position {where}"):
        jagged(torch.ones(3), offsets)


@pytest.mark.parametrize(
    ("lengths", "message"),
    [
        ([4, -1], "0 is 4"),
        ([2, -1, 2], "1 is -1"),
        ([2**62] * 4 + [3], "0 is 46"),
        ([1], "up to 1"),
    ],
)
def test_bad_lengths_are_named(lengths, message):
    with pytest.raises(ValueError, match=message):
        nested_tensor_from_jagged(torch.ones(3), lengths=torch.tensor(lengths))


@pytest.mark.parametrize(
    "code", ["x.sum(1)", "x.softmax(1)", "x.sort(1)", "x.cumsum(1)", "x.flip(1)", "x[[2, 0]]"]
)
def test_offsets_that_are_spoilt_later_are_still_checked(code):
    x = jagged(torch.ones(3))
    x.offsets()[2] = 10**9
    with pytest.raises((RuntimeError, ValueError), match="position"):
        eval(code)


def test_from_rows_of_any_kind():
    assert nested_tensor(ROWS, layout=torch.jagged).tolist() == ROWS
    assert nested_tensor([np.array(row, np.int64) for row in ROWS]).tolist() == ROWS
    assert nested_tensor([torch.tensor([1]), []], dtype=torch.int8).dtype is torch.int8
    assert str(nested_tensor([[[1, 2]], [], [[3, 4], [5, 6]]]).shape[1:]) == str(
        torch.Size([nested_tensor(ROWS).shape[1], 2])
    )
    assert nested_tensor([]).shape[0] == 0
    wide = nested_tensor([torch.ones(4, 2), torch.ones(4, 3)])
    assert (wide.shape[1], wide.values().shape) == (4, (4, 5))
    both = [torch.rand(2, 3, 2), torch.rand(1, 4, 2)]
    assert nested_tensor(both).tolist() == [each.tolist() for each in both]
    with pytest.raises(TypeError, match="3 is at depth 2"):
        nested_tensor([[[1, 2]], [3]])
    with pytest.raises(RuntimeError, match="ranks"):
        nested_tensor([torch.ones(2), torch.ones(2, 2)])


def test_only_as_nested_tensor_keeps_history_and_memory():
    row, batch = torch.ones(2, requires_grad=True), torch.zeros(2, 3)
    assert not nested_tensor([row]).requires_grad
    nested.as_nested_tensor([row, row * 2]).sum().backward()
    assert row.grad.tolist() == [3, 3]
    nested.as_nested_tensor(batch).add_(1)
    assert batch.sum() == 6


def test_rows_with_gaps_and_from_padded_tensors():
    values, padded = torch.arange(6), torch.arange(8).view(2, 4)
    gaps = nested_tensor_from_jagged(values, torch.tensor([1, 4, 6]), torch.tensor([2, 1]))
    assert gaps.tolist() == [[1, 2], [4]]
    assert nested.narrow(padded, 1, torch.tensor([1, 0]), torch.tensor([3, 1])).tolist() == [
        [1, 2, 3],
        [4],
    ]
    assert nested.masked_select(padded, padded % 3 == 0).tolist() == [[0, 3], [6]]
    with pytest.raises(ValueError, match="length at position 0 is 4"):
        nested.narrow(padded, 1, 1, 4)
    with pytest.raises(ValueError, match="row 0 has length 4"):
        nested_tensor_from_jagged(values, torch.tensor([0, 4, 6]), max_seqlen=3)


def test_padding():
    x = nested_tensor(ROWS)
    assert x.to_padded_tensor(0).tolist() == [[1, 2, 3], [0, 0, 0], [4, 0, 0], [5, 6, 0]]
    assert nested.to_padded_tensor(x, -1, (5, 1)).tolist() == [[1], [-1], [4], [5], [-1]]
    assert x.unsqueeze(1).to_padded_tensor(0).equal(x.to_padded_tensor(0).unsqueeze(1))
    assert nested_tensor(DEEP).to_padded_tensor(0)[3].tolist() == [[0, 0, 0], [7, 0, 0], [0, 0, 0]]


def test_picking_rows_and_entries():
    x = nested_tensor(ROWS)
    assert x[-1].tolist() == [5, 6] and x[1:3].tolist() == [[], [4]]
    assert x[::2].tolist() == ROWS[::2] and x[[3, -4, 3]].tolist() == [[5, 6], [1, 2, 3], [5, 6]]
    assert x[x.lengths() > 1, -1].tolist() == [3, 6]
    assert x[torch.tensor([0, 3]), torch.tensor([1, -2])].tolist() == [2, 5]
    assert x[x % 2 == 1].tolist() == [[1, 3], [], [], [5]]
    assert x[:, : torch.tensor([1, 5, 0, -1])].tolist() == [[1], [], [], [5]]
    assert [each.tolist() for each in x.chunk(2)] == [ROWS[:2], ROWS[2:]]
    assert torch.cat([x, x[:1]]).tolist() == ROWS + ROWS[:1]
    assert x.flip(0).tolist() == ROWS[::-1] and x.flatten().tolist() == [1, 2, 3, 4, 5, 6]
    with pytest.raises(IndexError, match="position 1 is -1, but that row has 0"):
        x[:, -1]
    with pytest.raises(IndexError, match="position 1 is 4, but the batch has 4"):
        x[[0, 4]]


def test_assignment():
    x = nested_tensor(ROWS)
    x[0] = 0
    x[x > 5] = 9
    x[:, -1:] += 10
    x[[2]] = -1
    assert x.tolist() == [[0, 0, 10], [], [-1], [5, 19]]


def lists(depth):
    return st.integers(-9, 9) if not depth else st.lists(lists(depth - 1), max_size=3)


def at_depth(change, depth, rows):
    return change(rows) if not depth else [at_depth(change, depth - 1, row) for row in rows]


def build(rows, depth):
    """Ragged at every level, even where the lengths happen to agree."""
    offsets = []
    for _ in range(depth):
        offsets.append(torch.tensor([0, *map(len, rows)]).cumsum(0))
        rows = [item for row in rows for item in row]
    return nested_tensor_from_jagged(torch.tensor(rows, dtype=torch.int64), offsets)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(data=st.data(), depth=st.integers(1, 4))
def test_any_depth(data, depth):
    rows = data.draw(lists(depth + 1))
    x, dim = build(rows, depth), data.draw(st.integers(0, depth))
    assert x.tolist() == rows == nested.to_arrow(x).to_pylist()
    assert nested.from_arrow(x).tolist() == rows
    assert x.sum(-1).tolist() == at_depth(sum, depth, rows)
    assert x.sort(-1).values.tolist() == at_depth(sorted, depth, rows)
    assert x.flip(dim).tolist() == at_depth(lambda row: row[::-1], dim, rows)
    assert x[*[slice(None)] * dim, -2::2].tolist() == at_depth(lambda row: row[-2::2], dim, rows)
    assert torch.cat([x, x], dim).tolist() == at_depth(lambda row: row + row, dim, rows)
    centred = at_depth(lambda row: [each - sum(row) for each in row], depth, rows)
    assert (x - x.sum(-1, keepdim=True)).tolist() == centred
    if dim < depth:
        joined = at_depth(lambda row: [item for part in row for item in part], dim, rows)
        assert x.flatten(dim, dim + 1).tolist() == joined


def test_deep_tensors_come_from_lists_and_from_jagged_ones():
    x = nested_tensor(DEEP)
    assert x.tolist() == DEEP and x.lengths(1).tolist() == [2, 0, 1, 3, 0, 1]
    assert nested_tensor(list(x)).equal(x)
    assert nested_tensor_from_jagged(x.flatten(0, 1), x.offsets()).equal(x)
    assert x.sum((1, 2)).tolist() == [6, 0, 15, 7]


def test_arrow_shares_memory_both_ways():
    array = pa.array(
        [[[1.0, 2.0]], [], [[3.0, 4.0], [5.0, 6.0]]], pa.list_(pa.list_(pa.float32(), 2))
    )
    x = nested.from_arrow(array)
    assert x.shape[2] == 2 and x.tolist() == array.to_pylist()
    assert x.values().data_ptr() == array.values.values.buffers()[1].address
    assert x.offsets().data_ptr() == array.buffers()[1].address
    assert nested.to_arrow(x).values.values.buffers()[1].address == x.values().data_ptr()
    assert pa.array(x).equals(array)
    assert nested.from_arrow(array[2:]).tolist() == array[2:].to_pylist()
    assert len(nested.from_arrow(pa.chunked_array([array, array]))) == 6
    assert nested.from_arrow(pa.array([[True], []])).tolist() == [[True], []]
    with pytest.raises(RuntimeError, match="read-only"):
        x.add_(1)
    with pytest.raises(ValueError, match="position 1 of depth 1 is null"):
        nested.from_arrow(pa.array([[1, None]]))
    with pytest.raises(TypeError, match="list<item: string>"):
        nested.from_arrow(pa.array([["a"]]))


def test_printing():
    assert repr(nested_tensor([[1.5, 20], [], [3]], requires_grad=True)) == (
        "nested_tensor([[ 1.5000, 20.0000],\n"
        "               [],\n"
        "               [ 3.0000]], size=(3, ragged), requires_grad=True)"
    )
    text = repr(nested_tensor([list(range(n)) for n in range(100)]))
    assert text.count("\n") == 6 and "[ 0,  1,  2,  ..., 96, 97, 98]]" in text
    assert repr(nested_tensor(ROWS).to("meta")).startswith("nested_tensor(..., device='meta'")


def test_on_the_meta_device():
    x = nested_tensor([torch.ones(2, 4), torch.ones(1, 4)]).to("meta")
    assert x.offsets().is_meta
    assert (x.softmax(1) * x.mean(1, keepdim=True)).max(1).values.shape == (2, 4)


def test_copies_and_pickles():
    x = nested_tensor([torch.rand(2, 1), torch.rand(2, 3)], requires_grad=True)
    for twin in (copy.deepcopy(x), pickle.loads(pickle.dumps(x))):
        assert twin.equal(x) and twin.requires_grad and twin.values() is not x.values()
    stored = Path(__file__).parents[1] / "fixtures" / "jagged-v1.pickle"
    assert pickle.loads(stored.read_bytes()).tolist() == ROWS


def test_a_jagged_leaf_has_a_jagged_gradient():
    x, seen = nested_tensor([[1.0, 2.0], [3.0]], requires_grad=True), []
    y = x * x
    y.register_hook(lambda grad: seen.append(grad.tolist()) or grad * 2)
    assert x.is_leaf and not y.is_leaf
    assert torch.autograd.grad(y.sum(), x, retain_graph=True)[0].tolist() == [[4, 8], [12]]
    y.backward(x.detach())
    assert x.grad.tolist() == [[4, 16], [36]] and seen[1] == x.tolist()
    with pytest.raises(RuntimeError, match="same offsets"):
        (x * 2).backward(torch.ones(3))
    assert not y.detach_().requires_grad


def test_functions_and_module_hooks_see_jagged_gradients():
    class Cube(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            y = x**3
            ctx.save_for_backward(x, y)
            return y

        @staticmethod
        def backward(ctx, grad):
            x, y = ctx.saved_tensors
            return grad * 3 * y / x

    x, layer, seen = nested_tensor([[1.0, 2.0], [3.0]], requires_grad=True), torch.nn.ReLU(), []
    layer.register_full_backward_hook(lambda _, into, out: seen.append(into[0].tolist()))
    Cube.apply(layer(x)).sum().backward()
    assert x.grad.tolist() == seen[0] == [[3, 12], [27]]
