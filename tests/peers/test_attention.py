"""Attention and its layers against PyTorch's, dense and jagged: values, gradients and errors."""

import numpy as np
import pytest

import serrate
from tests.operators.table.rows import Call, Exactly, Values, assert_close, flatten

pytestmark = [pytest.mark.peers, pytest.mark.filterwarnings("ignore::UserWarning")]


def tokens(*shape):
    return Values(*shape, low=-1, high=1)


def hiding(*shape):
    """True for every third entry, so that no row is hidden whole."""
    return Exactly(np.arange(np.prod(shape)).reshape(shape) % 3 == 2, "bool")


def outcome(framework, function, call, learned=(), dtype="float32"):
    """The results, then the gradients."""
    args, kwargs = call.tensors(framework, dtype, grad=True)
    results = [each for each in flatten(function(*args, **kwargs)) if each is not None]
    given = [each for each in flatten([args, kwargs]) if getattr(each, "requires_grad", False)]
    pulls = [framework.linspace(-1, 1, each.numel(), dtype=each.dtype) for each in results]
    pulls = [pull.view(each.shape) for pull, each in zip(pulls, results, strict=True)]
    return results, framework.autograd.grad(results, [*given, *learned], pulls)


def twins(torch, build):
    ours, theirs = build(serrate.nn), build(torch.nn)
    assert repr(ours) == repr(theirs)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    with serrate.no_grad():
        for parameter in ours.parameters():
            parameter.add_(serrate.randn_like(parameter), alpha=0.1)
    theirs.load_state_dict({key: torch.from_dlpack(n) for key, n in ours.state_dict().items()})
    return ours, theirs


def assert_same_layers(torch, build, call):
    """PyTorch works in float64, so that the only error is ours."""
    ours, theirs = twins(torch, build)
    assert_close(
        outcome(serrate, ours, call, ours.parameters()),
        outcome(torch, theirs.double(), call, theirs.parameters(), "float64"),
    )


QKV = tokens(2, 4, 20, 8), tokens(2, 4, 110, 8), tokens(2, 4, 110, 5)


@pytest.mark.parametrize(
    "call",
    [
        Call(*QKV, is_causal=True, scale=0.2),
        Call(*QKV, Values(4, 1, 110)),
        Call(*QKV, Exactly(np.arange(20)[:, None] > np.arange(110), "bool")),
        Call(QKV[0], tokens(2, 2, 9, 8), tokens(2, 1, 9, 8), enable_gqa=True),
        Call(tokens(3, 2, 1, 6, 8), tokens(4, 7, 8), tokens(4, 7, 2), Values(3, 1, 1, 6, 7)),
    ],
)
def test_dense(torch, call):
    ours, theirs = (each.nn.functional.scaled_dot_product_attention for each in (serrate, torch))
    assert_close(outcome(serrate, ours, call), outcome(torch, theirs, call, dtype="float64"))


def test_jagged(torch):
    def attend(framework):
        def function(*values):
            cuts = [framework.tensor(each) for each in ([0, 3, 20, 21], [0, 12, 13, 30])]
            nested = map(framework.nested.nested_tensor_from_jagged, values, (*cuts, cuts[1]))
            heads = [each.transpose(1, 2) for each in nested]
            output = framework.nn.functional.scaled_dot_product_attention(*heads)
            return output.transpose(1, 2).values()

        return outcome(framework, function, Call(tokens(21, 2, 8), *[tokens(30, 2, 8)] * 2))

    assert_close(attend(serrate), attend(torch))


CROSS = tokens(5, 2, 8), tokens(7, 2, 8), tokens(7, 2, 8)
LATER = Exactly(~np.tri(5, 7, dtype=bool), "bool")


@pytest.mark.parametrize("need_weights", [False, True])
@pytest.mark.parametrize(
    ("options", "args", "kwargs"),
    [
        ({"bias": False}, CROSS, {"average_attn_weights": False}),
        ({}, CROSS, {"key_padding_mask": hiding(2, 7), "attn_mask": LATER, "is_causal": True}),
        ({}, CROSS, {"key_padding_mask": Values(2, 7), "attn_mask": Values(4, 5, 7)}),
        ({"add_bias_kv": True, "add_zero_attn": True}, CROSS, {"attn_mask": hiding(5, 7)}),
        (
            {"add_zero_attn": True},
            CROSS,
            {"key_padding_mask": hiding(2, 7), "attn_mask": LATER, "is_causal": True},
        ),
        (
            {"kdim": 3, "vdim": 4, "batch_first": True},
            (tokens(2, 5, 8), tokens(2, 7, 3), tokens(2, 7, 4)),
            {},
        ),
        ({}, [tokens(5, 8)] * 3, {"key_padding_mask": hiding(5), "attn_mask": Values(2, 5, 5)}),
    ],
)
def test_multihead_attention(torch, options, args, kwargs, need_weights):
    call = Call(*args, **kwargs, need_weights=need_weights)
    assert_same_layers(torch, lambda nn: nn.MultiheadAttention(8, 2, **options), call)


def test_static_keys(torch):
    weights = tokens(24, 8), tokens(24), None, None, True, 0.5, tokens(8, 8), None
    static = {"static_k": tokens(4, 6, 4), "static_v": tokens(4, 6, 4)}
    call = Call(CROSS[0], *[Values(7, 2, 8, grad=False)] * 2, 8, 2, *weights, False, **static)
    ours, theirs = (each.nn.functional.multi_head_attention_forward for each in (serrate, torch))
    assert_close(
        *(outcome(*each, call, dtype="float64") for each in ((serrate, ours), (torch, theirs)))
    )


@pytest.mark.parametrize(
    "options",
    [{}, {"norm_first": True, "activation": "gelu", "bias": False, "layer_norm_eps": 0.1}],
)
def test_transformer(torch, options):
    later = serrate.nn.Transformer.generate_square_subsequent_mask(5).numpy()
    assert np.array_equal(later, torch.nn.Transformer.generate_square_subsequent_mask(5))
    padding = {f"{side}_key_padding_mask": hiding(2, 7) for side in ("src", "memory")}
    call = Call(CROSS[1], CROSS[0], tgt_mask=Exactly(later < 0, "bool"), **padding)
    assert_same_layers(torch, lambda nn: nn.Transformer(8, 2, 2, 1, 12, 0.0, **options), call)


@pytest.mark.parametrize("heads", [1, 2])
@pytest.mark.parametrize("padding", [[[0, 0, 0, 0, 1], [0, 0, 1, 1, 1]], [[1, 0, 0, 0, 0]] * 2])
def test_inference_gives_the_same_at_the_padding(torch, heads, padding):
    def build(nn):
        return nn.Transformer(8, heads, 2, 1, 12, batch_first=True).encoder.eval()

    def infer(framework, encoder):
        args, _ = Call(tokens(2, 5, 8), None, Exactly(padding, "bool")).tensors(
            framework, "float32"
        )
        with framework.no_grad():
            return encoder(*args)

    assert_close(*map(infer, (serrate, torch), twins(torch, build)))


@pytest.mark.parametrize(
    "build",
    [
        lambda nn: nn.MultiheadAttention(512, 2, add_bias_kv=True, kdim=40),
        lambda nn: nn.TransformerDecoderLayer(256, 2, 300),
        lambda nn: nn.Transformer(256, 2, 1, 1, 300),
    ],
)
def test_initial_distributions(torch, build):
    torch.manual_seed(0)
    ours, theirs = (build(each.nn).state_dict() for each in (serrate, torch))
    for key, expected in theirs.items():
        spreads = [float(each.square().mean().sqrt()) for each in (ours[key], expected)]
        assert spreads[0] == pytest.approx(spreads[1], rel=3 / expected.numel() ** 0.5), key


@pytest.mark.parametrize(
    "mistake",
    [
        lambda nn, x: nn.MultiheadAttention(7, 2),
        lambda nn, x: nn.MultiheadAttention(0, 2),
        lambda nn, x: nn.MultiheadAttention(8, 2)(x, x[0], x[0]),
        lambda nn, x: nn.MultiheadAttention(8, 2)(x[..., :4], x, x),
        lambda nn, x: nn.MultiheadAttention(8, 2)(x, x, x[:2]),
        lambda nn, x: nn.MultiheadAttention(8, 2)(x, x, x, x[0]),
        lambda nn, x: nn.MultiheadAttention(8, 2)(x, x, x, attn_mask=x[0]),
        lambda nn, x: nn.MultiheadAttention(8, 2)(x, x, x, attn_mask=x.new_zeros(3, 3).long()),
        lambda nn, x: nn.TransformerEncoderLayer(8, 2, activation="tanh"),
        lambda nn, x: nn.Transformer(8, 2, 1, 1, 4)(x, x[:, :1]),
    ],
)
def test_exception_classes(torch, mistake):
    def raised(framework):
        with pytest.raises((AssertionError, ValueError, RuntimeError)) as caught:
            mistake(framework.nn, framework.ones(3, 2, 8))
        return caught.type

    assert raised(serrate) is raised(torch)
