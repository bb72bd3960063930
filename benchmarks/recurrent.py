"""LSTM, GRU and RNN: training steps and inference, on padded and packed batches."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from benchmarks.common import FRAMEWORKS, TOLERANCES, Wanted, normal, own
from benchmarks.harness import Case

TARGET = 0.8
# Batch, steps, features, units and layers.
SIZES = ((16, 32, 32, 64, 1), (32, 50, 128, 256, 2), (64, 35, 512, 512, 1))
_CLASSES = 10

Run = Callable[[], Any]


def cases(wanted: Wanted) -> Iterator[Case]:
    for name, target, dtype, make in _work():
        if wanted(name):
            contenders = {label: make(framework) for label, framework in FRAMEWORKS.items()}
            yield Case(name, target, contenders, 5 * TOLERANCES[dtype])


def _work() -> Iterator[tuple[str, float | None, str, Callable[[Any], Run]]]:
    def named(kind: str, sizes: tuple[int, ...]) -> str:
        batch, steps, features, units, layers = sizes
        return f"{kind} {features} to {layers}x{units}, {steps} steps, batch {batch}"

    for sizes in SIZES:
        step = partial(training_step, "LSTM", sizes, "float32", False)
        yield f"{named('LSTM', sizes)}, training step", TARGET, "float32", step
    sizes = SIZES[1]
    for kind, dtype, is_packed in (
        ("LSTM", "float32", True),
        ("LSTM", "bfloat16", False),
        ("GRU", "float32", False),
        ("RNN", "float32", False),
    ):
        name = f"{named(kind, sizes)}, {'packed' if is_packed else dtype}, training step"
        yield name, None, dtype, partial(training_step, kind, sizes, dtype, is_packed)
    for each in (sizes, (1, *sizes[1:])):
        yield f"{named('LSTM', each)}, inference", None, "float32", partial(inference, each)


def seeded(torch: Any, model: Any, units: int) -> Any:
    """With weights that are the same in both frameworks."""
    with torch.no_grad():
        for seed, each in enumerate(model.parameters()):
            each.copy_(own(torch, normal(*each.shape, seed=seed)) * (3 * units) ** -0.5)
    return model


def training_step(
    kind: str, sizes: tuple[int, ...], dtype: str, is_packed: bool, torch: Any
) -> Run:
    nn, (batch, steps, features, units, layers) = torch.nn, sizes
    body, head = (
        getattr(nn, kind)(features, units, layers, batch_first=True),
        nn.Linear(units, _CLASSES),
    )
    model = seeded(torch, nn.ModuleList([body, head]), units).to(getattr(torch, dtype))
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)
    input = own(torch, normal(batch, steps, features), dtype)
    lengths = np.random.default_rng(0).integers(1, steps + 1, batch).tolist()
    labels = torch.arange(sum(lengths) if is_packed else batch * steps) % _CLASSES

    def step() -> Any:
        optimizer.zero_grad()
        if is_packed:
            output = body(
                nn.utils.rnn.pack_padded_sequence(input, sorted(lengths, reverse=True), True)
            )[0].data
        else:
            output = body(input)[0].flatten(0, 1)
        nn.functional.cross_entropy(head(output), labels).backward()
        optimizer.step()
        return body.weight_hh_l0.grad

    return step


def inference(sizes: tuple[int, ...], torch: Any) -> Run:
    batch, steps, features, units, layers = sizes
    model = seeded(torch, torch.nn.LSTM(features, units, layers), units).eval()
    input = own(torch, normal(steps, batch, features))
    return torch.no_grad()(lambda: model(input)[0])
