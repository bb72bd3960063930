"""Resizing, sampling and padding of pictures, and the CTC loss."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from benchmarks.common import FRAMEWORKS, Wanted, normal, own
from benchmarks.harness import Case

PICTURES = {"photos": (4, 3, 256, 256), "features": (4, 64, 48, 48)}
TARGET = 0.5

# Each takes `nn.functional`, pictures, and a grid of their size.
WORK: dict[str, Callable[[Any, Any, Any], Any]] = {
    "nearest, doubled": lambda f, x, grid: f.interpolate(x, scale_factor=2),
    "bilinear, doubled": lambda f, x, grid: f.interpolate(x, scale_factor=2, mode="bilinear"),
    "bilinear, shrunk": lambda f, x, grid: f.interpolate(x, scale_factor=0.75, mode="bilinear"),
    "bicubic, antialiased": lambda f, x, grid: f.interpolate(
        x, scale_factor=0.5, mode="bicubic", antialias=True
    ),
    "grid, bilinear": lambda f, x, grid: f.grid_sample(x, grid, align_corners=True),
    "grid, nearest": lambda f, x, grid: f.grid_sample(x, grid, "nearest", align_corners=True),
    "reflection": lambda f, x, grid: f.pad(x, (2, 2, 2, 2), "reflect"),
}


def cases(wanted: Wanted) -> Iterator[Case]:
    for kind, shape in PICTURES.items():
        for label, work in WORK.items():
            for suffix, run in (("", forward), (", with backward", both_ways)):
                if wanted(name := f"{label}, {kind}{suffix}"):
                    arrays = normal(*shape), warp(shape[0], shape[2])
                    contenders = {
                        label: partial(
                            run,
                            work,
                            each,
                            *(own(each, a).requires_grad_(bool(suffix)) for a in arrays),
                        )
                        for label, each in FRAMEWORKS.items()
                    }
                    yield Case(name, TARGET, contenders, 1e-4)
    if wanted(name := "CTC loss, with backward"):
        yield Case(name, TARGET, {label: ctc(each) for label, each in FRAMEWORKS.items()}, 2e-3)


def warp(batch: int, side: int) -> np.ndarray:
    """Each pixel's own place, moved by a pixel or so, as optical flow does."""
    line = np.linspace(-1, 1, side, dtype=np.float32)
    return np.stack(np.meshgrid(line, line), -1) + normal(batch, side, side, 2, seed=1) * 2 / side


def forward(work: Any, framework: Any, *tensors: Any) -> Any:
    return work(framework.nn.functional, *tensors)


def both_ways(work: Any, framework: Any, *tensors: Any) -> Any:
    result = forward(work, framework, *tensors)
    return framework.autograd.grad(result, tensors, result.detach(), allow_unused=True)[0]


def ctc(framework: Any) -> Callable[[], Any]:
    steps, batch, classes, length = 200, 16, 32, 40
    scores = own(framework, normal(steps, batch, classes)).requires_grad_()
    labels = own(framework, np.random.default_rng(0).integers(1, classes, (batch, length)))

    def work(functional: Any, scores: Any) -> Any:
        return functional.ctc_loss(
            scores.log_softmax(-1), labels, [steps] * batch, [length] * batch
        )

    return partial(both_ways, work, framework, scores)
