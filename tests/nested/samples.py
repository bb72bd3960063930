"""Jagged tensors, and the per-row loop that they are held to."""

import numpy as np

import serrate as torch
from serrate.nested import nested_tensor_from_jagged
from tests.operators.table.rows import assert_close, flatten

LENGTHS = [3, 0, 1, 5, 0, 3]
FULL = [3, 1, 5, 2, 3]


def jagged(lengths=LENGTHS, *sizes, dtype=torch.float64, seed=0, grad=True):
    random = np.random.default_rng(seed)
    values = torch.tensor(random.uniform(-4, 4, (sum(lengths), *sizes))).to(dtype)
    values.requires_grad_(grad and dtype.is_floating_point)
    return nested_tensor_from_jagged(values, lengths=torch.tensor(lengths, dtype=torch.int32))


def dense(*sizes, seed=1):
    return torch.tensor(np.random.default_rng(seed).uniform(-2, 2, sizes), requires_grad=True)


def row_of(arg, number, count):
    """One row as a dense batch of one. A dense tensor with an entry for each row gives that."""
    if not isinstance(arg, torch.Tensor) or not (arg.is_nested or arg.shape[:1] == (count,)):
        return arg
    return arg[number].unsqueeze(0)


def assert_like_a_loop(function, *args, per_row=None):
    """The same values and gradients as `function` gives for each row by itself."""
    count = next(len(arg) for arg in args if isinstance(arg, torch.Tensor) and arg.is_nested)
    found = flatten(function(*args))
    loop = [
        flatten((per_row or function)(*(row_of(arg, n, count) for arg in args)))
        for n in range(count)
    ]
    losses = [0, 0]
    for position, result in enumerate(found):
        assert len(result) == count
        for n, row in enumerate(result.unbind()):
            expected = loop[n][position][0]
            assert row.dtype is expected.dtype
            assert_close(row, expected)
            weights = torch.linspace(-1, 2 + n, row.numel(), dtype=torch.float64).view(row.shape)
            for side, each in enumerate((row, expected)):
                losses[side] = losses[side] + (each * weights).sum()
    leaves = [arg for arg in args if isinstance(arg, torch.Tensor) and arg.requires_grad]
    if count and losses[1].requires_grad:
        ours, theirs = (
            torch.autograd.grad(loss, leaves, retain_graph=True, materialize_grads=True)
            for loss in losses
        )
        assert_close(*([each._carrier() for each in side] for side in (ours, theirs)))
