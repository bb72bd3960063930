"""Convolutions, pooling and batch norm in float32: ResNet-18 and its layers, and a small CNN."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from benchmarks.common import FRAMEWORKS, TOLERANCES, Wanted, normal, own
from benchmarks.harness import Case

TARGET = 0.8
# Channels in and out, image size, kernel, stride and groups.
LAYERS = (
    (3, 64, 224, 7, 2, 1),
    (64, 64, 56, 3, 1, 1),
    (64, 128, 56, 3, 2, 1),
    (64, 128, 56, 1, 2, 1),
    (256, 256, 14, 3, 1, 1),
    (512, 512, 7, 3, 1, 1),
    (144, 144, 56, 3, 1, 144),
    (144, 144, 56, 3, 2, 144),
    (576, 576, 14, 3, 1, 576),
)

Run = Callable[[], Any]


def cases(wanted: Wanted) -> Iterator[Case]:
    for name, target, make in _work():
        if wanted(name):
            contenders = {label: make(framework) for label, framework in FRAMEWORKS.items()}
            yield Case(name, target, contenders, 5 * TOLERANCES["float32"])


def _work() -> Iterator[tuple[str, float | None, Callable[[Any], Run]]]:
    yield "small CNN, training step, batch 64", TARGET, training_step
    for batch in (1, 16):
        yield f"ResNet-18, inference, batch {batch}", TARGET, partial(inference, batch)
    for layer in LAYERS:
        inputs, outputs, size, taps, stride, groups = layer
        name = f"{taps}x{taps}/{stride}, {inputs} to {outputs} channels of {size}x{size}"
        name += ", depthwise" * (groups > 1)
        yield f"{name}, batch 1", None, partial(convolution, layer, 1, False)
        yield f"{name}, batch 16", None, partial(convolution, layer, 16, False)
        yield f"{name}, batch 4, with gradients", None, partial(convolution, layer, 4, True)


def convolution(layer: tuple[int, ...], batch: int, trains: bool, torch: Any) -> Run:
    inputs, outputs, size, taps, stride, groups = layer
    image = own(torch, normal(batch, inputs, size, size)).requires_grad_(trains)
    weight = own(torch, normal(outputs, inputs // groups, taps, taps, seed=1))
    weight.requires_grad_(trains)
    forward = partial(torch.conv2d, image, weight, None, stride, taps // 2, 1, groups)
    if not trains:
        return forward
    grad = own(torch, normal(*forward().shape, seed=2))
    return lambda: torch.autograd.grad(forward(), (image, weight), grad)[1]


def seeded(torch: Any, model: Any) -> Any:
    """With weights that are the same in both frameworks."""
    with torch.no_grad():
        for seed, each in enumerate(model.parameters()):
            spread = (2 / each[0].numel()) ** 0.5 if each.ndim > 1 else 0.5
            each.copy_(own(torch, normal(*each.shape, seed=seed)) * spread)
    return model


def normalised(nn: Any, inputs: int, outputs: int, taps: int, stride: int = 1) -> Any:
    layer = nn.Conv2d(inputs, outputs, taps, stride, taps // 2, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs))


def training_step(torch: Any) -> Run:
    nn = torch.nn
    stages = [
        nn.Sequential(normalised(nn, inputs, outputs, 3), nn.ReLU(), nn.MaxPool2d(2))
        for inputs, outputs in ((3, 32), (32, 64), (64, 128))
    ]
    model = seeded(torch, nn.Sequential(*stages, nn.Flatten(), nn.Linear(128 * 4 * 4, 10)))
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)
    images, labels = own(torch, normal(64, 3, 32, 32)), torch.arange(64) % 10

    def step() -> Any:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()
        return model[0][0][0].weight.grad

    return step


def inference(batch: int, torch: Any) -> Run:
    nn = torch.nn

    class Residual(nn.Module):
        def __init__(self, inputs: int, outputs: int) -> None:
            super().__init__()
            stride = outputs // inputs
            first = normalised(nn, inputs, outputs, 3, stride)
            self.long = nn.Sequential(first, nn.ReLU(True), normalised(nn, outputs, outputs, 3))
            self.short = normalised(nn, inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

        def forward(self, image: Any) -> Any:
            return self.long(image).add_(self.short(image)).relu_()

    widths = (64, 64, 64, 128, 128, 256, 256, 512, 512)
    stem = normalised(nn, 3, 64, 7, 2), nn.ReLU(True), nn.MaxPool2d(3, 2, 1)
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000)
    model = seeded(torch, nn.Sequential(*stem, *map(Residual, widths, widths[1:]), *head)).eval()
    return partial(torch.no_grad()(model), own(torch, normal(batch, 3, 224, 224)))
