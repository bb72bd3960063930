"""What the tables cannot say of `nn.functional`: corners, numbered forms and larger sizes."""

import inspect
import math

import pytest

import serrate
from tests.operators.table.rows import Call, Values, assert_close, indices

pytestmark = pytest.mark.peers
X, SIGNS = Values(3, 4), indices([1, -1, 1])
CHANCES = Values(3, 4, low=0.1, high=0.9)

NUMBERED = {
    "binary_cross_entropy_with_logits": Call(X, CHANCES, None, Values(4, low=1)),
    "cosine_embedding_loss": Call(X, X, SIGNS, -0.5),
    "ctc_loss": Call(Values(4, 1, 3), indices([[1, 2]]), [4], [2]),
    "embedding": Call(X, indices([2, 0])),
    "hinge_embedding_loss": Call(Values(3), SIGNS, 2.0),
    "kl_div": Call(X, CHANCES, 1),
    "margin_ranking_loss": Call(Values(3), Values(3), SIGNS, 0.5, 2),
    "poisson_nll_loss": Call(CHANCES, CHANCES, False, True, 0.1, 0),
    "triplet_margin_loss": Call(X, X, X, 2.0, 1.0, 0.1, True, 2),
}


@pytest.mark.parametrize("name", NUMBERED)
def test_numbered_forms(torch, name):
    call = NUMBERED[name]
    assert_close(
        *(getattr(each, name)(*call.tensors(each, "float32")[0]) for each in (serrate, torch))
    )


@pytest.mark.parametrize(
    "name", ["hardswish", "hardsigmoid", "hardshrink", "softshrink", "selu", "softsign", "mish"]
)
def test_at_the_corners(torch, name):
    def outcome(framework):
        leaf = framework.tensor([-1e30, -3, -0.5, 0, 0.5, 3, 1e30], requires_grad=True)
        activate = getattr(framework.nn.functional, name)
        activate(leaf).sum().backward()
        return activate(leaf), leaf.grad, activate(leaf * math.nan)

    assert_close(outcome(serrate), outcome(torch))


def test_long_alignments(torch):
    def outcome(framework):
        call = Call(Values(150, 3, 20), Values(3, 40, low=1, high=5, dtype="int64"))
        (scores, labels), _ = call.tensors(framework, "float64", grad=True)
        losses = framework.nn.functional.ctc_loss(
            scores.log_softmax(-1), labels, (150, 90, 0), (40, 21, 0), reduction="none"
        )
        losses.sum().backward()
        return losses, scores.grad

    assert_close(outcome(serrate), outcome(torch))


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
def test_nearest_breaks_ties_alike(torch, mode):
    def picked(framework, before, after):
        places = framework.arange(float(before)).view(1, 1, -1)
        return framework.nn.functional.interpolate(places, after, mode=mode).tolist()

    for sizes in ((before, after) for before in range(1, 40, 3) for after in range(1, 60)):
        assert picked(serrate, *sizes) == picked(torch, *sizes), sizes


def test_signatures(torch):
    def described(space, name):
        parameters = inspect.signature(getattr(space.nn.functional, name)).parameters.values()
        return [(each.name, each.default) for each in parameters if each.name != "generator"]

    readable = [
        name
        for name in serrate.nn.functional.__all__
        if inspect.isfunction(getattr(torch.nn.functional, name, None)) and "pool" not in name
    ]
    assert [name for name in readable if described(serrate, name) != described(torch, name)] == []
