import inspect

import numpy as np
import pytest

import serrate as torch
from serrate.nn import functional


def matrix():
    return torch.arange(6.0).view(2, 3)


def test_numpy_keywords():
    x = matrix()
    assert x.sum(axis=1, keepdims=True).tolist() == [[3], [12]]
    assert torch.sum(x, axis=0, out=torch.empty(3)).tolist() == [3, 5, 7]
    assert torch.cat([x, x], axis=1).shape == (2, 6)
    assert x.max(axis=1).values.tolist() == [2, 5]
    assert x.unsqueeze(axis=0).shape == (1, 2, 3)
    assert len(x.chunk(3, axis=1)) == 3


@pytest.mark.parametrize(
    "call",
    [lambda x: x.sum(axis=0, dim=1), lambda x: x.squeeze(0, axis=1), lambda x: x.exp(axis=0)],
)
def test_a_keyword_that_does_not_apply_is_refused(call):
    with pytest.raises(TypeError, match="argument"):
        call(matrix())


@pytest.mark.parametrize(
    ("call", "blamed"),
    [
        (lambda a: torch.reshape(a, (2,)), "reshape: `input`"),
        (lambda a: torch.zeros_like(input=a), "zeros_like: `input`"),
        (lambda a: matrix().expand_as(a), "expand_as: `other`"),
        (lambda a: functional.cosine_similarity(matrix(), a), "cosine_similarity: `x2`"),
        (lambda a: functional.linear(matrix(), a), "linear: `weight`"),
    ],
)
@pytest.mark.parametrize("wrong", [np.ones(2), [1, 2], None])
def test_what_is_no_tensor_is_named(call, blamed, wrong):
    with pytest.raises(TypeError, match=f"{blamed} must be a tensor"):
        call(wrong)


def test_a_composite_keeps_its_signature():
    assert list(inspect.signature(torch.flatten).parameters) == ["input", "start_dim", "end_dim"]


def test_sizes_one_by_one_or_by_keyword():
    x = matrix()
    assert x.view(size=(3, 2)).shape == (3, 2)
    assert x.view(dtype=torch.int32).dtype is torch.int32
    assert x.expand(size=(2, 2, 3)).shape == (2, 2, 3)
    assert x.repeat(repeats=(1, 2)).shape == (2, 6)
    assert x.tile(2, 1).shape == x.tile(dims=(2, 1)).shape == (4, 3)
    assert x.flip(0, 1).tolist() == x.flip(dims=[0, 1]).tolist() == [[5, 4, 3], [2, 1, 0]]
    assert len(x.split(split_size=1, dim=1)) == 3
    assert x.t().contiguous(memory_format=torch.contiguous_format).is_contiguous()


@pytest.mark.parametrize("call", [torch.hstack, lambda each: torch.broadcast_tensors(*each)])
def test_a_number_among_tensors_is_named(call):
    with pytest.raises(TypeError, match=r"got (a )?int"):
        call([matrix(), 2])


def test_a_warning_names_the_users_line():
    with pytest.warns(UserWarning, match="degrees of freedom") as caught:
        torch.nested.nested_tensor([[[1.0]]]).std(-1)
    assert caught[0].filename == __file__
