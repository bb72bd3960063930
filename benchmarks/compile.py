"""`serrate.compile` against eager PyTorch and `torch.compile`, and against our own eager mode."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import torch

import serrate
from benchmarks import dlrm
from benchmarks.common import TOLERANCES, Wanted, normal, own
from benchmarks.harness import OURS, Case

EAGER = "serrate, eager"


def chain(framework: Any, x: Any, y: Any) -> Any:
    return (x * 0.5 + y).sigmoid() * x.tanh() - y


def cheap_chain(framework: Any, x: Any, y: Any) -> Any:
    return ((x - y) * 2 + x * y).relu() + 1


def layer_norm(framework: Any, x: Any, y: Any) -> Any:
    centred = x - x.mean(-1, keepdim=True)
    return centred * (centred.square().mean(-1, keepdim=True) + 1e-5).rsqrt() * y[0] + y[1]


def softmax(framework: Any, x: Any, y: Any) -> Any:
    powers = (x - x.amax(-1, keepdim=True)).exp()
    return powers / powers.sum(-1, keepdim=True)


def residual_norm(framework: Any, x: Any, y: Any) -> Any:
    return framework.nn.functional.layer_norm(x + y, x.shape[-1:], y[0], y[1])


def masked_softmax(framework: Any, x: Any, y: Any) -> Any:
    return (x * 0.125).masked_fill(y[0] > 1, -1e4).softmax(-1)


FUNCTIONS = {
    "chain with sigmoid and tanh": chain,
    "chain of arithmetic": cheap_chain,
    "layer norm, written out": layer_norm,
    "softmax, written out": softmax,
    "residual and layer_norm": residual_norm,
    "scale, mask and softmax": masked_softmax,
}


def cases(wanted: Wanted) -> Iterator[Case]:
    if not shutil.which("g++"):  # `torch.compile` needs it.
        return
    for label, function in FUNCTIONS.items():
        for shape in ((2048, 512), (16384, 768)):
            if wanted(name := f"{label}, {shape[0]} x {shape[1]}"):
                contenders = {
                    who: partial(
                        framework.compile(function, dynamic=None if who == OURS else False),
                        framework,
                        *(own(framework, normal(*shape, seed=n)) for n in (0, 1)),
                    )
                    for who, framework in ((OURS, serrate), ("torch.compile", torch))
                }
                yield Case(name, 1.0, contenders, TOLERANCES["float32"])
    for label, make, target in (("DLRM", dlrm_step, 2.5), ("transformer", transformer_step, 1.3)):
        if wanted(name := f"{label} training step"):
            yield Case(
                name, target, {who: make(who) for who in (OURS, "PyTorch", "torch.compile")}, 1e-3
            )
        if wanted(name := f"{label} training step, against our eager mode"):
            yield Case(name, 0.9, {who: make(who) for who in (OURS, EAGER)}, 1e-3)
    for rows in (1, 64):
        if wanted(name := f"MLP inference at batch {rows}, against our eager mode"):
            yield Case(name, 0.9, {who: mlp(who, rows) for who in (OURS, EAGER)})
    if wanted(name := "first DLRM step, empty caches"):
        timers = {who: partial(first_call, who, None) for who in (OURS, "torch.compile")}
        yield Case(name, 10, timers, unit="ms")
    if wanted(name := "first DLRM step, warm cache, against three eager steps"):
        with tempfile.TemporaryDirectory() as folder:
            first_call(OURS, folder, "warming")
            timers = {who: partial(first_call, who, folder) for who in (OURS, EAGER)}
            yield Case(name, 1.0, timers, unit="ms")


def dlrm_step(who: str) -> Callable[[], Any]:
    builder = {"PyTorch": "PyTorch with FBGEMM", EAGER: OURS}.get(who, who)
    step = dlrm.stepper(dlrm.with_same_weights(dlrm.BUILDERS[builder]()), "uniform", dlrm.BATCH)
    return serrate.compile(step) if who == OURS else step


def with_seeded_weights(framework: Any, model: Any) -> Any:
    with framework.no_grad():
        for number, each in enumerate(model.parameters()):
            values = normal(*each.shape, seed=number) * each.shape[-1] ** -0.5
            each.copy_(framework.from_numpy(values))
    return model


def transformer_step(who: str) -> Callable[[], Any]:
    """Two layers of width 128 on 32 sequences of 64 tokens, with AdamW."""
    framework = serrate if who in (OURS, EAGER) else torch
    nn = framework.nn
    layer = nn.TransformerEncoderLayer(128, 4, 512, 0.0, "gelu", batch_first=True, norm_first=True)
    encoder = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)
    model = nn.Sequential(nn.Embedding(1000, 128), encoder, nn.Linear(128, 1000))
    optimizer = framework.optim.AdamW(
        with_seeded_weights(framework, model).parameters(), fused=True
    )
    tokens = own(framework, (abs(normal(32, 65)) * 300 % 1000).astype("int64"))

    def loss_of(tokens: Any) -> Any:
        logits = model(tokens[:, :-1]).flatten(0, 1)
        return nn.functional.cross_entropy(logits, tokens[:, 1:].flatten())

    forward = torch.compile(loss_of) if who == "torch.compile" else loss_of

    def step() -> Any:
        optimizer.zero_grad()
        (loss := forward(tokens)).backward()
        optimizer.step()
        return loss.detach()

    return serrate.compile(step) if who == OURS else step


def mlp(who: str, rows: int) -> Callable[[], Any]:
    nn = serrate.nn
    layers = [each for _ in range(4) for each in (nn.Linear(512, 512), nn.ReLU())]
    model = with_seeded_weights(serrate, nn.Sequential(*layers)).requires_grad_(False)
    return partial(
        serrate.compile(model) if who == OURS else model, own(serrate, normal(rows, 512))
    )


@cache
def first_call(who: str, folder: str | None, purpose: str = "") -> float:
    """In a new process, once: `torch.compile` takes too long for more."""
    with tempfile.TemporaryDirectory() as empty:
        caches = dict.fromkeys(("SERRATE_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR"), folder or empty)
        command = [sys.executable, "-m", "benchmarks.compile", who]
        return float(subprocess.check_output(command, env=os.environ | caches).split()[-1])


def time_first_call(who: str) -> float:
    """For eager mode, three steps after the first."""
    step, count = dlrm_step(who), 3 if who == EAGER else 1
    if who == EAGER:
        step()
    start = time.perf_counter()
    for _ in range(count):
        step()
    return 1e3 * (time.perf_counter() - start)


if __name__ == "__main__":
    print(time_first_call(sys.argv[1]))
