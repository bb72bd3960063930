"""The tiled kernels against a loop.

Compiling is the cost here, so the cases share a few kernels.
"""

import subprocess
import sys

import numpy as np
import pytest

import serrate
from serrate.autograd import gradcheck, gradgradcheck
from serrate.nested import nested_tensor_from_jagged
from serrate.nn.attention import SDPBackend, sdpa_kernel
from serrate.nn.functional import hstu_attention, scaled_dot_product_attention
from serrate.operators.attention import tiled
from serrate.operators.attention.arguments import Guides, Operands, Settings
from tests.operators import attention_loop as loop
from tests.operators.table.rows import assert_close, values_of

# The largest error, as a share of the largest value.
ERRORS = {"float64": 1e-12, "float32": 1e-5, "bfloat16": 1e-2, "float16": 2e-3}
# On both sides of a vector, a panel, and the blocks of keys and of queries.
LENGTHS = [0, 1, 2, 3, 5, 7, 8, 15, 16, 17, 33, 95, 96, 97, 128, 129, 200]
TOKENS = ("query", "key", "value")


def jagged(values, offsets):
    """From `[heads, tokens, width]`."""
    return nested_tensor_from_jagged(values.transpose(0, 1), offsets).transpose(1, 2)


class Problem:
    """Random tokens for rows of the given lengths, to which a test adds masks and tables."""

    def __init__(self, seed, dtype, queries=None, keys=None, heads=None):
        self.random = random = np.random.default_rng(seed)
        queries = random.choice(LENGTHS, random.integers(1, 5)) if queries is None else queries
        if keys is None:
            keys = queries if seed % 2 else random.choice(LENGTHS, len(queries))
        self.offsets = [np.cumsum([0, *each]) for each in (queries, keys)]
        self.longest = max(queries), max(keys)
        self.heads, shared = heads or [(1, 1), (2, 2), (4, 2), (3, 1)][random.integers(4)]
        width, value_width = random.choice([1, 3, 8, 16, 20, 33], 2)
        self.dtype, self.tensors = dtype, {}
        self.options = {"is_causal": seed % 4 > 1, "scale": width**-0.5, "enable_gqa": True}
        self.add("query", self.heads, sum(queries), width)
        self.add("key", shared, sum(keys), width)
        self.add("value", shared, sum(keys), value_width)
        self.gradient = self.drawn(self.heads, sum(queries), value_width)

    def drawn(self, *shape):
        return serrate.from_numpy(self.random.standard_normal(shape)).to(
            getattr(serrate, self.dtype)
        )

    def add(self, name, *shape):
        self.tensors[name] = self.drawn(*shape).requires_grad_()

    def add_mask(self, dtype):
        full = len(self.offsets[0]) - 1, self.heads, self.longest[0] + 2, self.longest[1] + 2
        shape = [size if self.random.random() < 0.6 else 1 for size in full[:3]] + [full[3]]
        seen = serrate.from_numpy(self.random.random(shape) < 0.7)
        seen[-1, 0, 0] = False
        hidden = self.drawn(*shape).masked_fill(~seen, -np.inf).requires_grad_()
        self.tensors["mask"] = seen if dtype == "bool" else hidden

    def run(self, function=scaled_dot_product_attention, **options):
        """The output's values, then the gradients."""
        cuts = [serrate.tensor(each) for each in self.offsets]
        tokens = map(jagged, (self.tensors[name] for name in TOKENS), (*cuts, cuts[1].int()))
        serrate.manual_seed(0)
        output = function(*tokens, attn_mask=self.tensors.get("mask"), **self.options, **options)
        assert output.offsets().equal(cuts[0])
        learned = [each for each in self.tensors.values() if each.requires_grad]
        return output.values(), *serrate.autograd.grad(output.values(), learned, self.gradient)

    def check(self, found, **options):
        arrays = {name: values_of(each) for name, each in self.tensors.items()}
        settings = self.options["scale"], self.options["is_causal"]
        output, by = loop.attend(
            arrays, self.offsets, values_of(self.gradient), *settings, **options
        )
        expected = [
            output,
            *(by[name] for name, each in self.tensors.items() if each.requires_grad),
        ]
        for ours, theirs in zip(found, expected, strict=True):
            assert (ours.shape, ours.dtype) == (theirs.shape, getattr(serrate, self.dtype))
            allowed = ERRORS[self.dtype] * np.abs(theirs).max(initial=1)
            np.testing.assert_allclose(values_of(ours), theirs, rtol=0, atol=allowed)


@pytest.mark.parametrize("dtype", ERRORS)
def test_softmax(dtype):
    for seed in range(12):
        problem = Problem(seed, dtype)
        problem.check(problem.run())


@pytest.mark.parametrize("kind", ["bool", "float"])
def test_masks(kind):
    for seed in range(12):
        problem = Problem(seed, "float32")
        problem.add_mask(kind)
        problem.check(problem.run())


def test_decoding():
    for seed in range(12):
        problem = Problem(2 * seed, "float32", [1, 0, 3, 1], [300, 4, 37, 0])
        if seed % 3:
            problem.add_mask("bool" if seed % 3 == 1 else "float")
        problem.check(problem.run())


def test_compiled():
    for seed in (1, 3):
        problem = Problem(seed, "float32", [5, 0, 9])
        problem.check(serrate.compile(problem.run)())


def test_the_math_backend_agrees():
    for seed in range(4):
        problem = Problem(seed, "float32", [5, 0, 9])
        problem.add_mask("float" if seed % 2 else "bool")
        with sdpa_kernel(SDPBackend.MATH):
            found = problem.run()
        problem.check(found)


def with_tables(problem, per_head):
    """HSTU's arguments, and the loop's."""
    most, heads = max(*problem.longest, 1), problem.heads if per_head else 1
    problem.add("position_bias", heads, 2 * most - 1)
    problem.add("time_bias", heads, 12)
    # Beyond float32's reach, and so close together that no gap lies at the edge of a bucket.
    times = [1_700_000_000 + problem.random.integers(0, 60, each[-1]) for each in problem.offsets]
    known, asked = (
        nested_tensor_from_jagged(serrate.tensor(times[n]), serrate.tensor(problem.offsets[n]))
        for n in (1, 0)
    )
    tables = {name: problem.tensors[name] for name in ("position_bias", "time_bias")}
    ours = {"max_length": most, "timestamps": known, "query_timestamps": asked, **tables}
    return ours, {"max_length": most, "times": times}


def test_hstu():
    for seed in range(12):
        problem = Problem(seed, "float32")
        ours, theirs = with_tables(problem, seed % 3)
        problem.check(problem.run(hstu_attention, **ours), **theirs)
    with sdpa_kernel(SDPBackend.MATH):
        problem.check(problem.run(hstu_attention, **ours), **theirs)


@pytest.mark.parametrize("seed", [1, 3])
@pytest.mark.parametrize("softmax", [True, False])
def test_a_giant_row_is_shared_out_and_threads_change_nothing(seed, softmax):
    problem = Problem(seed, "float32", [3, 800, 0, 20], heads=(2, 1))
    if softmax:
        problem.add_mask("float")
    ours, theirs = ({}, {}) if softmax else with_tables(problem, True)
    results = []
    for threads in (1, 3):
        serrate.set_num_threads(threads)
        results.append(
            problem.run(scaled_dot_product_attention if softmax else hstu_attention, **ours)
        )
    assert all(map(serrate.equal, *results))
    problem.check(results[0], **theirs)


def test_dropout_is_the_same_going_back():
    problem = Problem(2, "float64", [150, 0, 7], [110, 3, 20], heads=(4, 2))
    # With equal scores and one-hot values, the output shows which weights are kept.
    cuts, one_hot = [serrate.tensor(each) for each in problem.offsets], np.eye(110)
    value = np.concatenate([n * one_hot[:n] for n in np.diff(problem.offsets[1])])
    value = serrate.from_numpy(value).expand(2, -1, -1)
    tokens = problem.tensors["query"].detach() * 0, problem.tensors["key"].detach(), value
    shown = [jagged(each, cuts[n > 0]) for n, each in enumerate(tokens)]

    def draw(chance):
        output = scaled_dot_product_attention(*shown, dropout_p=chance, enable_gqa=True)
        return output.values().numpy()

    serrate.manual_seed(0)
    factors = draw(0.25)
    assert set(factors.round(9).ravel()) == {0, round(4 / 3, 9)}
    kept = factors[:, :150] > 0
    assert abs(kept.mean() - 0.75) < 0.01
    for axis in range(3):  # Neighbours along any dimension are independent.
        assert abs((kept & np.roll(kept, 1, axis)).mean() - 0.75**2) < 0.01
    assert not np.array_equal(factors, draw(0.25))
    assert not draw(1.0).any()
    problem.check(problem.run(dropout_p=0.25), factors=factors)


def test_second_derivatives_of_jagged_self_attention_with_dropout():
    offsets = serrate.tensor([0, 3, 3, 5])

    def attend(values):
        serrate.manual_seed(0)
        tokens = jagged(values, offsets)
        return scaled_dot_product_attention(tokens, tokens, tokens, None, 0.3, True).values()

    values = serrate.randn(1, 5, 2, dtype=serrate.float64, requires_grad=True)
    by_kernel, by_operators = (
        serrate.autograd.grad(attend(values).square().sum(), values, create_graph=each)
        for each in (False, True)
    )
    assert_close(by_kernel, by_operators)
    assert gradcheck(attend, [values]) and gradgradcheck(attend, [values])


def test_dense_queries_pool_jagged_rows():
    query, offsets = serrate.randn(3, 1, 4), serrate.tensor([0, 5, 5, 7])
    keys = nested_tensor_from_jagged(serrate.randn(7, 4), offsets)
    rows = zip(query, keys.unbind(), strict=True)
    expected = [scaled_dot_product_attention(asked, known, known) for asked, known in rows]
    assert_close(scaled_dot_product_attention(query, keys, keys), serrate.stack(expected))


def test_a_row_hidden_by_the_least_float_is_averaged():
    """Such a mask swallows the scores, and would swallow the logarithm of the total too."""
    query, value = serrate.randn(1, 1, 5, 4), serrate.randn(1, 1, 5, 4, requires_grad=True)
    mask = serrate.full((5, 5), float(np.finfo(np.float32).min), requires_grad=True)
    output = scaled_dot_product_attention(query, query, value, mask)
    assert_close(output, value.mean(2, True).expand(output.shape))
    assert_close(serrate.autograd.grad(output.sum(), value), [np.ones(value.shape)])


def test_nan_stays_in_its_row():
    values = serrate.randn(1, 20, 4)
    values[0, 7, 1] = np.nan
    tokens = jagged(values.requires_grad_(), serrate.tensor([0, 6, 11, 20]))
    output = scaled_dot_product_attention(tokens, tokens, tokens).values()
    for each in (output, *serrate.autograd.grad(output.sum(), values)):
        assert each[0].isnan().any(1).tolist() == [False] * 6 + [True] * 5 + [False] * 9


def test_the_output_is_laid_out_like_the_query():
    by_head, by_token = serrate.randn(2, 3, 5, 4), serrate.randn(2, 5, 3, 4).transpose(1, 2)
    for query in (by_head, by_token):
        assert scaled_dot_product_attention(query, by_head, by_head).stride() == query.stride()


@pytest.mark.parametrize(
    ("offsets", "message"),
    [
        ([1, 3, 6], "position 0 is 1"),
        ([0, 4, 3], "position 2 is 3"),
        ([0, 1 << 40, 6], f"position 1 is {1 << 40}"),
        ([0, 3, 5], "5"),
    ],
)
@pytest.mark.parametrize("side", Guides._fields[:2])
def test_offsets_are_checked(offsets, message, side):
    tokens, good = serrate.randn(1, 1, 6, 4), serrate.tensor([0, 2, 6])
    guides = Guides(good, good)._replace(**{side: serrate.tensor(offsets)})
    with pytest.raises(RuntimeError, match=f"caller: .*{message}"):
        tiled.attend(Operands(tokens, tokens, tokens), guides, Settings("caller", 1.0, False, 0.0))


def test_jagged_arguments_that_do_not_fit():
    values = serrate.randn(2, 6, 4)
    tokens, other, more = (
        jagged(values, serrate.tensor(n)) for n in ([0, 2, 6], [0, 3, 6], [0, 6])
    )
    for arguments, error, message in [
        ((tokens, tokens, other), RuntimeError, "the same offsets"),
        ((tokens, more, more), RuntimeError, "2 rows and the key 1"),
        ((tokens.transpose(1, 2),) * 3, RuntimeError, r"transpose\(1, 2\)"),
        ((tokens,) * 3 + (serrate.ones(3, 3),), RuntimeError, "row 1 has 4 queries"),
        ((tokens,) * 4, TypeError, "the mask is jagged"),
    ]:
        with pytest.raises(error, match=message):
            scaled_dot_product_attention(*arguments)


MEMORY = """
import resource, serrate
from serrate.nn.functional import scaled_dot_product_attention as attend

for length in (100, 8192):
    x = serrate.randn(1, 1, length, 4, requires_grad=True)
    attend(x, x, x, is_causal=True).sum().backward()
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the unit of peak memory is Linux's")
def test_memory_is_linear():
    before, after = map(int, subprocess.check_output([sys.executable, "-c", MEMORY]).split())
    assert after - before < 16 << 10  # In KiB. The scores would take 256 MiB.
