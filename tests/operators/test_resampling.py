import math

import numpy as np
import pytest

import serrate
from serrate.nn import functional
from tests.operators.table.resampling import interpolate
from tests.operators.table.rows import assert_close


def test_resizing_rounds_once():
    serrate.manual_seed(0)
    picture = serrate.randint(256, (1, 2, 9, 21), dtype=serrate.uint8)
    exact = interpolate(picture.double().numpy(), (4, 37), mode="bicubic")
    for dtype in (serrate.uint8, serrate.bfloat16):
        found = functional.interpolate(picture.to(dtype), (4, 37), mode="bicubic")
        expected = exact.clip(0, 255) if dtype is serrate.uint8 else exact
        assert found.dtype is dtype
        reach = 0.501 if dtype is serrate.uint8 else abs(exact) / 256 + 1e-3
        assert (abs(found.double().numpy() - expected) <= reach).all()


def test_nearest_keeps_an_infinity_to_its_own_pixels():
    signal = serrate.tensor([[[1, math.inf, 2]]])
    assert functional.interpolate(signal, 6).tolist() == [[[1, 1, math.inf, math.inf, 2, 2]]]


def test_the_identity_grid_gives_the_picture_and_its_gradient():
    """With more points than one block, and more channels than one group."""
    picture = serrate.randn(2, 19, 17, 33, requires_grad=True)
    grid = functional.affine_grid(serrate.eye(2, 3).expand(2, 2, 3), picture.shape, False)
    found = functional.grid_sample(picture, grid, align_corners=False)
    found.backward(picture.detach())
    for each in (found.detach(), picture.grad):
        np.testing.assert_allclose(each.numpy(), picture.detach().numpy(), atol=1e-4)


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_wild_points_stay_inside_the_picture(padding):
    picture = serrate.ones(1, 1, 3, 3, requires_grad=True)
    wild = serrate.tensor([math.nan, math.inf, -math.inf, 1e30, -1e30, 3e9])
    grid = serrate.stack([wild, wild.flip(0)], -1).view(1, 1, 6, 2)
    found = functional.grid_sample(picture, grid, "bilinear", padding, False)
    found.sum().backward()
    inside = padding != "zeros"
    assert found.nan_to_num(0).flatten().tolist() == [inside] * 6
    assert picture.grad.sum().item() == 6 * inside


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("upsample", {}),
        ("upsample_nearest", {}),
        ("upsample_bilinear", {"mode": "bilinear", "align_corners": True}),
    ],
)
def test_the_older_names(name, options):
    picture = serrate.randn(1, 1, 2, 3)
    with pytest.warns(UserWarning, match="use interpolate"):
        found = getattr(functional, name)(picture, 5)
    assert_close(found, functional.interpolate(picture, 5, **options))


def test_the_numbered_forms():
    picture, theta = serrate.randn(1, 1, 2, 3), serrate.randn(1, 2, 3)
    grid = serrate.affine_grid_generator(theta, (1, 1, 4, 4), True)
    assert_close(grid, functional.affine_grid(theta, (1, 1, 4, 4), True))
    expected = functional.grid_sample(picture, grid, "bilinear", "reflection", True)
    assert_close(serrate.grid_sampler_2d(picture, grid, 0, 2, True), expected)
