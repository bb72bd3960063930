"""Memory formats, storages, and memory that other objects own."""

import array
import pickle

import numpy as np
import pytest

import serrate as torch


@pytest.mark.parametrize(
    "format, shape, strides",
    [
        (torch.channels_last, (2, 3, 4, 5), (60, 1, 15, 3)),
        (torch.channels_last_3d, (2, 3, 4, 5, 2), (120, 1, 30, 6, 3)),
    ],
)
def test_channels_last(format, shape, strides):
    x = torch.randn(shape)
    assert not x.is_contiguous(memory_format=format)
    copies = [x.to(memory_format=format), x.contiguous(memory_format=format)]
    copies += [x.clone(memory_format=format), x.float(memory_format=format)]
    for each in copies:
        assert torch.equal(each, x)
        assert each.to(memory_format=format) is each is each.contiguous(memory_format=format)
    made = [torch.empty(shape, memory_format=format), torch.ones_like(x, memory_format=format)]
    made += [torch.empty(0).resize_(shape, memory_format=format), copies[0].double()]
    for each in (*copies, *made):
        assert each.stride() == strides
        assert each.is_contiguous(memory_format=format) and not each.is_contiguous()
    assert copies[0].dim_order() == (0, *range(2, len(shape)), 1)
    assert pickle.loads(pickle.dumps(format)) is format


def test_a_format_is_for_one_rank():
    assert not torch.ones(2, 2).is_contiguous(memory_format=torch.channels_last)
    with pytest.raises(RuntimeError, match="for 4 dimensions"):
        torch.ones(2, 2).to(memory_format=torch.channels_last)
    with pytest.raises(TypeError, match="'last'"):
        torch.ones(2, 2).contiguous(memory_format="last")


def test_factories_refuse_other_layouts_and_pinning():
    x = torch.ones(2)
    for make, args in {
        torch.zeros: (2,),
        torch.ones_like: (x,),
        x.new_full: ((2,), 1),
        x.new_empty: (2,),
        torch.arange: (2,),
        torch.randn: (2,),
        torch.randint: (3, (2,)),
        torch.randperm: (2,),
    }.items():
        assert make(*args, layout=torch.strided, pin_memory=False).shape == (2,)
        with pytest.raises(NotImplementedError, match="sparse_coo"):
            make(*args, layout=torch.sparse_coo)
        with pytest.raises(RuntimeError, match="pinned"):
            make(*args, pin_memory=True)
    with pytest.raises(RuntimeError, match="pinned"):
        x.pin_memory()


def test_chosen_strides():
    assert torch.empty_strided((2, 3), (1, 4)).stride() == (1, 4)
    assert torch.empty_permuted((2, 3, 4), (2, 0, 1)).stride() == (3, 1, 6)
    with pytest.raises(RuntimeError, match="too many"):
        torch.empty_strided((2**20, 2), (2**59, 1))


def test_integer_sequences_drop_their_bounds_fractions():
    assert torch.arange(0.5, 5.5, 1.5, dtype=torch.int64).tolist() == [0, 1, 2, 3, 4]
    assert torch.arange(-1.5, 3.5, dtype=torch.int32).tolist() == [-1, 0, 1, 2, 3]
    assert torch.linspace(-0.9, 3.9, 5, dtype=torch.int64).tolist() == [0, 0, 1, 2, 3]
    with pytest.raises(ValueError, match="no steps of 0.25"):
        torch.arange(0, 1, 0.25, dtype=torch.int64)


def test_complex_powers():
    found = torch.logspace(0, 1j, 2)
    torch.testing.assert_close(found, torch.tensor([1, 10**1j]))


def test_views_share_a_storage():
    x = torch.tensor([1, 2, 3], dtype=torch.int16)
    memory = x[1:].untyped_storage()
    assert torch.is_storage(memory) and not torch.is_storage(x)
    assert memory == x.untyped_storage() != memory.clone()
    assert (memory.data_ptr(), memory.nbytes(), len(memory)) == (x.data_ptr(), 6, 6)
    assert bytes(memory.tolist()) == x.numpy().tobytes()
    x[1:].storage()[0] = 7
    assert (x[0], x.storage()[-1], list(x.storage())) == (7, 3, [7, 2, 3])
    memory.copy_(torch.UntypedStorage(6).fill_(1))
    assert x.tolist() == [257] * 3
    with pytest.raises(RuntimeError, match="pass one of 6"):
        memory.copy_(torch.UntypedStorage([1]))


def test_set():
    source, x = torch.arange(6.0), torch.empty(0)
    assert x.set_(source[2:]).is_set_to(source[2:])
    assert x.set_(source.untyped_storage(), 1, (2, 2), (1, 3)).tolist() == [[1, 4], [2, 5]]
    x.zero_()
    assert source.tolist() == [0, 0, 0, 3, 0, 0]
    with pytest.raises(RuntimeError, match="storage of 6"):
        x.set_(source.untyped_storage(), 3, (4,))
    with pytest.raises(RuntimeError, match="int64"):
        x.set_(torch.arange(2))
    assert x.shape == (2, 2) and x.set_().shape == (0,)


def test_a_parameter_is_set_only_without_gradients():
    weight = torch.nn.Parameter(torch.ones(2))
    with pytest.raises(RuntimeError, match="no_grad"):
        weight.set_(torch.zeros(3))
    with torch.no_grad():
        weight.set_(torch.zeros(3))
    weight.sum().backward()
    assert weight.grad.tolist() == [1, 1, 1]


def test_as_subclass_shares_memory_and_history():
    class Image(torch.Tensor):
        pass

    x = torch.ones(2, requires_grad=True)
    image = x.as_subclass(Image)
    assert type(image) is Image and image.data_ptr() == x.data_ptr()
    (image * 3).sum().backward()
    assert x.grad.tolist() == [3, 3]


def test_buffers_and_arrays_are_shared():
    numbers, grid = array.array("f", [1, 2, 3]), np.zeros(2)
    torch.frombuffer(numbers, dtype=torch.float32, offset=4).neg_()
    torch.asarray(numbers, copy=False).mul_(2)
    assert numbers.tolist() == [2, -4, -6]
    torch.asarray(grid).add_(1)
    torch.asarray(grid, copy=True).add_(1)
    assert grid.tolist() == [1, 1]
    with pytest.raises(ValueError, match="cannot share"):
        torch.asarray(grid, dtype=torch.float32, copy=False)
    with pytest.raises(RuntimeError, match="read-only"):
        torch.frombuffer(b"ab", dtype=torch.uint8).zero_()


def test_a_buffer_need_not_be_aligned():
    data = bytearray(b"-" + np.arange(100, dtype=np.float32).tobytes())
    assert (torch.frombuffer(data, dtype=torch.float32, offset=1) * 2).sum() == 9900
