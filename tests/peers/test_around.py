"""Loaders, function transforms and the profiler's schedule, each run under both frameworks."""

import itertools
from collections import OrderedDict

import numpy as np
import pytest

import serrate
from tests.operators.table.rows import assert_close, dtype_name, flatten

pytestmark = pytest.mark.peers


def outline(tree):
    """Its structure and plain values, with each tensor's dtype, shape and need of gradients."""
    if isinstance(tree, dict):
        return type(tree), {key: outline(each) for key, each in tree.items()}
    if isinstance(tree, tuple | list):
        return type(tree), list(map(outline, tree))
    if hasattr(tree, "requires_grad"):
        return dtype_name(tree), tuple(tree.shape), tree.requires_grad
    return tree


def loading(torch):
    data = torch.utils.data
    samples = [
        OrderedDict(
            a=(n, n / 2, "s", True), b=np.full(2, n, np.int32), c=[np.float32(n), np.int8(n)]
        )
        for n in range(5)
    ]
    settings = [{"batch_size": 2}, {"batch_size": 2, "drop_last": True}, {"batch_size": None}]
    settings += [{"batch_sampler": [[4], [0, 2]]}, {"sampler": [3, 1]}]
    loaders = [data.DataLoader(samples, **each) for each in settings]
    shares = [
        list(data.DistributedSampler(range(size), 3, rank, shuffle=False, drop_last=drop))
        for size, rank, drop in itertools.product((1, 6, 7), range(3), (False, True))
    ]
    sizes = list(map(len, data.random_split(range(11), [0.3, 0.3, 0.4])))
    return [(len(each), each.batch_size, list(each)) for each in loaders], shares, sizes


def pair(x, y):
    return (x * y.sum()).sin(), y.exp()


def scalar(x, y):
    return (x.sin().sum() * y).square().sum()


def arguments(torch, grad):
    x = torch.linspace(0, 1, 6, dtype=torch.float64).view(2, 3).clone().requires_grad_(grad)
    return x, torch.tensor([0.5, -1.0], dtype=torch.float64)


def functional(torch):
    module, found = torch.autograd.functional, []
    for record in (False, True):
        args = arguments(torch, True)
        found += [module.jacobian(pair, args, record)[0], module.hessian(scalar, args, record)]
        found += [each(pair, args, args, record)[0] for each in (module.vjp, module.jvp)]
        found += [each(scalar, args, args, record) for each in (module.vhp, module.hvp)]
    return found + [each(pair, args, args) for each in (module.vjp, module.jvp)]


def transforms(torch):
    func, (x, y) = torch.func, arguments(torch, False)
    result, pull = func.vjp(pair, x, y)
    return [
        func.grad(scalar, (1, 0))(x, y),
        func.grad(scalar)(*arguments(torch, True)),
        func.grad_and_value(lambda d: (scalar(**d), d["y"]), has_aux=True)({"x": x, "y": y}),
        *(result, pull(result), func.jvp(pair, (x, y), (x, y))),
        *(func.jacrev(pair, (0, 1))(x, y), func.jacfwd(pair, 1)(x, y)),
        func.hessian(scalar, (0, 1))(x, y),
        func.vmap(pair, (1, None), (1, 0))(x, y),
    ]


def schedules(torch):
    return [
        plan(step).name
        for repeat, skip, skip_wait in itertools.product((0, 2), (0, 3), (0, 1))
        for plan in [
            torch.profiler.schedule(
                wait=2,
                warmup=1,
                active=2,
                repeat=repeat,
                skip_first=skip,
                skip_first_wait=skip_wait,
            )
        ]
        for step in range(16)
    ]


@pytest.mark.parametrize("program", [loading, functional, transforms, schedules])
def test_the_same_results(torch, program):
    ours, theirs = program(serrate), program(torch)
    assert outline(ours) == outline(theirs)
    assert_close(*([x for x in flatten(each) if hasattr(x, "detach")] for each in (ours, theirs)))
