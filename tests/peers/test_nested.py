"""Jagged tensors against PyTorch's, wherever those work on a CPU."""

import re

import numpy as np
import pytest

import serrate
from tests.operators.table.rows import assert_close, flatten

pytestmark = pytest.mark.peers

CODES = """
    x * x.sin() + r
    F.gelu(F.linear(x, w))
    F.layer_norm(x, (4,))
    x.sum(1)
    x.sum(-1, keepdim=True)
    x.sum((0, 1))
    x.mean(1)
    x.prod(1)
    x.max(1)
    x.amin(1)
    x.argmax(1)
    x.softmax(1)
    x.softmax(2)
    x.unflatten(-1, (2, 2)).transpose(1, 2)
    x.view(3, -1, 2, 2)
    x.unsqueeze(1)
    x.chunk(2, 0)
    x.split(3, -1)
    x[1]
    x.unbind()
    torch.cat([x, x], 2)
    torch.stack([x, x], 2)
    x @ w.T
    x @ (r.mT * r)
    x.mT @ x
    x + x.to_padded_tensor(1.0)
    torch.nested.to_padded_tensor(x, -1.0, (3, 2, 4))
    torch.nested.as_nested_tensor(r, layout=torch.jagged)
    torch.nested.as_nested_tensor([w, w[:1]], layout=torch.jagged)
    torch.nested.masked_select(w.detach(), w.detach() > 0)
"""
# PyTorch's backward raises for these, or for softmax(1) is wrong: a row of it does not sum to zero.
# Ours are held to a loop over the rows.
NO_GRADIENT = re.compile(r"x\.(sum|mean|prod|max|softmax|unsqueeze|split)|to_padded")


def run(framework, code):
    random = np.random.default_rng(0)
    values, r, w = (
        framework.tensor(random.normal(size=shape), requires_grad=True)
        for shape in [(8, 4), (3, 1, 4), (5, 4)]
    )
    x = framework.nested.nested_tensor_from_jagged(values, framework.tensor([0, 2, 7, 8]))
    names = {"torch": framework, "F": framework.nn.functional, "x": x, "r": r, "w": w}
    results = flatten(eval(code, names))
    forms = [(each.is_nested, each.ndim) for each in results]
    results = [each.values() if each.is_nested else each for each in results]
    return forms, results, values


@pytest.mark.parametrize("code", [line.strip() for line in CODES.strip().splitlines()])
def test_values_and_gradients(torch, code):
    (forms, ours, our_leaf), (expected, theirs, their_leaf) = run(serrate, code), run(torch, code)
    assert forms == expected
    assert_close(ours, theirs)
    if ours[0].requires_grad and not NO_GRADIENT.search(code):
        for results in (ours, theirs):
            results[0].sin().sum().backward()
        if their_leaf.grad is not None:
            assert_close(our_leaf.grad, their_leaf.grad)
