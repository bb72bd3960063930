"""Calling a plan: its checks, its memory, and threads."""

import copy
import itertools
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

import serrate
from serrate import nn, rec
from serrate.export import plans
from serrate.export.arrays import Block
from serrate.export.programs import lay_out
from tests.export import models
from tests.export.models import DENSE, KEYS, ROWS, WIDTH, assert_agrees


@pytest.fixture(scope="module")
def model():
    return models.dlrm()


@pytest.fixture
def plan(model):
    return serrate.export(model, models.request(1))


def keyed(keys=KEYS, ids=(1, 2, 3), **options):
    lengths = serrate.ones(len(keys), dtype=serrate.int64)
    return rec.KeyedJaggedTensor(keys, serrate.tensor(ids), lengths=lengths, **options)


@pytest.mark.parametrize(
    ("args", "error", "message"),
    [
        ((serrate.ones(1, DENSE),), TypeError, "args is a tuple of length 1; pass .* length 2"),
        (([1.0], keyed()), TypeError, r"args\[0\] is a list .* pass a dense tensor"),
        ((serrate.ones(1, DENSE).double(), keyed()), TypeError, "float64 .* pass serrate.float32"),
        ((serrate.ones(1, DENSE, device="meta"), keyed()), TypeError, "on meta; .* on the CPU"),
        ((serrate.ones(DENSE), keyed()), ValueError, "pass a tensor with 2 dimensions"),
        ((serrate.ones(1, 2), keyed()), RuntimeError, r"size 1 of args\[0\] == 5"),
        ((serrate.ones(2, DENSE), keyed()), RuntimeError, r"size 0 of args\[0\] == "),
        ((serrate.ones(1, DENSE), {}), TypeError, "pass a rec.KeyedJaggedTensor"),
        ((serrate.ones(1, DENSE), keyed(["b", "a", "c"])), ValueError, r"keys is \['b', 'a'"),
        ((serrate.ones(1, DENSE), keyed(weights=serrate.ones(3))), ValueError, "weights is a"),
        ((serrate.ones(1, DENSE), keyed(ids=(1, ROWS, 3))), IndexError, "position 1 is 20, but"),
    ],
)
def test_wrong_input(plan, model, args, error, message):
    with pytest.raises(error, match=message):
        plan(*args)
    assert_agrees(plan, model, *models.request(1))


def test_bad_offsets_of_a_jagged_tensor():
    plan, x = serrate.export(lambda x: x.sum(1), (models.jagged([2]),)), models.jagged([2, 3])
    x.offsets()[1] = 99
    with pytest.raises(RuntimeError, match="sum: the offset at position 1 is 99"):
        plan(x)


def test_no_python_runs_between_kernels():
    def calls(depth):
        layers, x = nn.Sequential(*[nn.Linear(4, 4) for _ in range(depth)]), serrate.ones(1, 4)
        plan, events = serrate.export(layers, (x,)), []
        sys.setprofile(lambda *event: events.append(event[1]))
        plan(x)
        sys.setprofile(None)
        return len(events)

    assert calls(2) == calls(12)


@pytest.mark.parametrize("kind", ["plain", "quantized", "weighted"])
def test_the_number_of_ids_needs_no_new_program(kind):
    model = models.dlrm(kind, kind == "weighted")
    requests = [
        (serrate.randn(1, DENSE), models.features(1, n, kind == "weighted")) for n in range(40)
    ]
    empty = rec.KeyedJaggedTensor(
        KEYS,
        *[each[:0] for each in (serrate.arange(1), serrate.ones(1))][: 1 + (kind == "weighted")],
        lengths=serrate.zeros(3, dtype=serrate.int64),
    )
    plan = serrate.export(model, (requests[0][0], empty))
    for request in (*requests, (requests[0][0], empty)):
        assert_agrees(plan, model, *request)
    assert len(plan._programs) == 1


def test_ids_and_weights_must_stay_equally_long():
    bag, offsets = nn.EmbeddingBag(ROWS, WIDTH, mode="sum"), serrate.tensor([0])
    plan = serrate.export(bag, (serrate.arange(3), offsets, serrate.ones(3)))
    assert_agrees(plan, bag, serrate.arange(9), offsets, serrate.randn(9))
    assert_agrees(plan, bag, serrate.arange(9)[::2], offsets, serrate.randn(5))
    with pytest.raises(ValueError, match="one weight for each index"):
        plan(serrate.arange(9), offsets, serrate.ones(3))


def test_programs_are_bounded(monkeypatch):
    monkeypatch.setattr(plans, "_MOST_PROGRAMS", 3)
    plan = serrate.export(serrate.neg, (serrate.ones(1),))
    for size in (2, 3, 4, 5, 1):
        assert plan(serrate.ones(size)).tolist() == [-1] * size
    assert len(plan._programs) == 3


def test_results_and_weights_are_the_plans_own():
    layer = nn.Linear(2, 2)
    plan = serrate.export(lambda x: (layer(x), layer.bias), (serrate.ones(1, 2),))
    first = plan(serrate.ones(1, 2))
    wanted = [each.clone() for each in first]
    nn.init.zeros_(layer.weight)
    plan(serrate.zeros(1, 2))[1].zero_()
    serrate.testing.assert_close([first, plan(serrate.ones(1, 2))], [wanted, wanted])
    assert not first[0].requires_grad


def test_threads_share_a_plan(plan, model):
    requests = [models.request(1 + seed % 5, seed) for seed in range(60)]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda request: plan(*request), requests * 5))
    with serrate.no_grad():
        serrate.testing.assert_close(found, [model(*each) for each in requests] * 5)


def test_as_a_module(plan, model):
    assert_agrees(plan.module(), model, *models.request(2))
    with pytest.raises(TypeError, match="use save"):
        copy.deepcopy(plan)


@given(st.lists(st.tuples(st.integers(0, 300), st.integers(0, 6), st.integers(0, 3)), max_size=12))
def test_blocks_that_are_in_use_together_lie_apart(uses):
    blocks = [Block(size, None) for size, _, _ in uses]
    for block, (_, first, span) in zip(blocks, uses, strict=True):
        block.first, block.last = first, first + span
    starts, total = lay_out(blocks)
    assert all(starts[each] % 64 == 0 and starts[each] + each.size <= total for each in blocks)
    for a, b in itertools.combinations(blocks, 2):
        if a.size and b.size and a.first <= b.last and b.first <= a.last:
            assert starts[a] + a.size <= starts[b] or starts[b] + b.size <= starts[a]


def test_a_chain_needs_two_temporaries():
    layers = nn.Sequential(*[nn.Linear(4, 4) for _ in range(9)])
    (program,) = serrate.export(layers, (serrate.ones(1, 4),))._programs.values()
    assert program.arena_bytes == 64 + 16
