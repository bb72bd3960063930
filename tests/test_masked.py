"""Each masked function gives what the ordinary one gives for the selected elements alone."""

import pytest

import serrate
from serrate import masked
from serrate.autograd import gradcheck

MASK = serrate.tensor([[True, False, True, True], [False, True, True, False]])


def values():
    """What the mask hides would spoil any result that it reached."""
    rows = [[3, serrate.nan, -1, 4], [serrate.inf, 2, 7, -9]]
    return serrate.tensor(rows, dtype=serrate.float64, requires_grad=True)


def assert_rows(found, function):
    for ours, row, selected in zip(found, values(), MASK, strict=True):
        assert (ours[selected] if ours.ndim else ours).allclose(function(row[selected]))


@pytest.mark.parametrize(
    "name", ["sum", "prod", "amax", "amin", "mean", "var", "std", "median", "norm", "logsumexp"]
)
def test_reductions(name):
    function = getattr(masked, name)
    plain = (lambda row: row.logsumexp(0)) if name == "logsumexp" else getattr(serrate, name)
    assert_rows(function(values(), dim=1, mask=MASK), plain)
    assert function(values(), dim=1, keepdim=True, mask=MASK).shape == (2, 1)
    assert function(values()[0, 2:], dim=0).allclose(plain(values()[0, 2:]))
    assert gradcheck(lambda x: function(x, dim=1, mask=MASK), values())


@pytest.mark.parametrize("name", ["cumsum", "cumprod", "softmax", "log_softmax"])
def test_along_a_dimension(name):
    assert_rows(getattr(masked, name)(values(), 1, mask=MASK), lambda row: getattr(row, name)(0))


def test_the_others():
    x = values()
    assert masked.argmax(x, 1, mask=MASK).tolist() == [3, 2]
    assert masked.argmin(x, 1, mask=MASK).tolist() == [2, 1]
    assert_rows(masked.softmin(x, 1, mask=MASK), lambda row: (-row).softmax(0))
    assert_rows(masked.normalize(x, 1, 1, mask=MASK), lambda row: row / row.abs().sum())
    assert_rows(masked.norm(x, -1, 1, mask=MASK), lambda row: row.norm(-1))
    zeros = serrate.zeros_like(x)
    assert masked.logaddexp(x, zeros, input_mask=MASK)[~MASK].tolist() == [0, 0, 0]


def test_a_selection_of_nothing():
    x, nothing = serrate.tensor([1, 2]), serrate.tensor(False)
    assert masked.amax(x, mask=nothing).item() == serrate.iinfo(serrate.int64).min
    assert masked.mean(x.float(), mask=nothing).isnan()
    with pytest.raises(ValueError, match="no selected element"):
        masked.median(x, mask=nothing)


def test_bad_input():
    with pytest.raises(IndexError, match="the mask has 2 dimensions"):
        masked.sum(serrate.ones(4), mask=MASK)
    with pytest.raises(RuntimeError, match="broadcasts to"):
        masked.sum(serrate.ones(1, 4), mask=MASK)
    with pytest.raises(TypeError, match="`mask` must be a tensor"):
        masked.sum(serrate.ones(1), mask=[True])
    with pytest.raises(ValueError, match="floating point"):
        masked.mean(serrate.tensor([1]))
