"""The models in examples/, eager and in float32, with random weights of the real shapes.

The CNN and ResNet-18 are in `convolution`, and the LSTM is in `recurrent`.
"""

import itertools
import warnings
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import numpy as np
import torch

import serrate
from benchmarks.common import FRAMEWORKS, TOLERANCES, Wanted, normal, own
from benchmarks.examples import example
from benchmarks.harness import Case

Run = Callable[[], Any]

# Batch, inputs, width and classes.
MLPS = ((64, 64, 128, 10), (256, 784, 512, 10))
# Batch, symbols, length and width.
TRANSFORMERS = ((16, 100, 32, 64), (16, 1000, 128, 256))
# Batch, and the tokens that are in the cache.
DECODING = ((1, 32), (1, 512), (8, 128))


def cases(wanted: Wanted) -> Iterator[Case]:
    for name, target, contenders in _work():
        if wanted(name):
            yield Case(name, target, contenders(), 5 * TOLERANCES["float32"])


def _work() -> Iterator[tuple[str, float | None, Callable[[], dict[str, Run]]]]:
    for sizes in MLPS:
        name = "MLP {1} to 2x{2} to {3}, batch {0}, training step".format(*sizes)
        yield name, 1.2, partial(trainers, mlp, sizes)
    for sizes in TRANSFORMERS:
        name = "transformer 2x{3}, {2} tokens, batch {0}, training step".format(*sizes)
        yield name, 1.2, partial(trainers, transformer, sizes)
    for batch, seen in DECODING:
        name = f"GPT-2, a token after {seen}, batch {batch}"
        yield name, 0.8, partial(in_both, partial(decoding, batch, seen))
    yield "GPT-2, a prompt of 128", None, partial(in_both, partial(prompting, 128))
    for count in (8, 32):
        yield f"MiniLM, {count} sentences of mixed length", 1.5, partial(encoders, count)


def in_both(make: Callable[[Any], Run]) -> dict[str, Run]:
    return {label: make(framework) for label, framework in FRAMEWORKS.items()}


def seeded(framework: Any, model: Any) -> Any:
    """With weights that are the same in both frameworks. The model may be on the meta device."""
    pool, weights = normal(1_000_003), model.state_dict()
    for number, (name, each) in enumerate(model.named_parameters()):
        values = np.resize(pool[1000 * number :], tuple(each.shape))
        is_gain = each.ndim == 1 and name.endswith("weight")
        weights[name] = own(framework, values).mul_(each.shape[-1] ** -0.5).add_(int(is_gain))
    model.load_state_dict(weights, assign=True)
    return model


def integers(framework: Any, bound: int, *shape: int, seed: int = 0) -> Any:
    return own(framework, np.random.default_rng(seed).integers(bound, size=shape))


# Training


def mlp(framework: Any, batch: int, inputs: int, width: int, classes: int) -> tuple[Any, ...]:
    model = example("train_mlp", framework).make_model(inputs, width, classes)
    return model, own(framework, normal(batch, inputs)), integers(framework, classes, batch)


def transformer(framework: Any, batch: int, symbols: int, length: int, width: int) -> Any:
    model = example("train_transformer", framework).make_model(symbols, length, width)
    labels = integers(framework, symbols, batch * length, seed=1)
    return model, integers(framework, symbols, batch, length), labels


def training_step(framework: Any, model: Any, input: Any, labels: Any, **options: Any) -> Run:
    # The rate is so low that the one batch is not learnt, which would make gradients subnormal.
    optimizer = framework.optim.Adam(seeded(framework, model).parameters(), lr=1e-6, **options)
    first = next(model.parameters())

    def step() -> Any:
        optimizer.zero_grad()
        framework.nn.functional.cross_entropy(model(input).flatten(0, -2), labels).backward()
        optimizer.step()
        return first.grad

    return step


def trainers(make: Callable[..., Any], sizes: tuple[int, ...]) -> dict[str, Run]:
    steps = in_both(lambda framework: training_step(framework, *make(framework, *sizes)))
    return steps | {"PyTorch, fused Adam": training_step(torch, *make(torch, *sizes), fused=True)}


# GPT-2


@cache
def gpt2(framework: Any) -> Any:
    script = example("gpt2", framework)
    with framework.device("meta"):
        model = script.GPT2()
    return seeded(framework, model).eval()


def decoding(batch: int, seen: int, framework: Any) -> Run:
    """The cache grows with each call, as in real use, and goes back after 32 tokens."""
    model, token = gpt2(framework), integers(framework, 50257, batch, 1)
    cache = model.empty_cache(batch, seen + 32)
    past = own(framework, normal(*cache[0][0].shape))
    for keys, values in cache:
        keys.copy_(past), values.copy_(past)
    positions = itertools.cycle(range(seen, seen + 32))
    return framework.no_grad()(lambda: model(token, cache, next(positions)))


def prompting(length: int, framework: Any) -> Run:
    model, prompt = gpt2(framework), integers(framework, 50257, 1, length)
    return partial(framework.no_grad()(model), prompt, model.empty_cache(1, length))


# MiniLM


def sentences(count: int) -> list[list[int]]:
    """Their lengths are log-normal about 24 tokens, and at most the tokenizer's 128."""
    random = np.random.default_rng(0)
    lengths = random.lognormal(np.log(24), 0.7, count).clip(4, 128).astype(int)
    return [random.integers(1, 30522, length).tolist() for length in lengths]


def minilm(framework: Any) -> Any:
    return seeded(framework, example("minilm", framework).MiniLM()).eval()


def jagged_encoding(count: int) -> Run:
    tokens = serrate.nested.nested_tensor(sentences(count), layout=serrate.jagged)
    return partial(serrate.no_grad()(minilm(serrate)), tokens)


def encoders(count: int) -> dict[str, Run]:
    return {"serrate": jagged_encoding(count), **padded_encodings(count)}


def padded_encodings(count: int) -> dict[str, Run]:
    """Given a mask, PyTorch's encoder can drop the padding and run fused layers on the rest."""
    model = minilm(torch)
    tokens = torch.nn.utils.rnn.pad_sequence([*map(torch.tensor, sentences(count))], True)
    padding = tokens == 0
    warnings.filterwarnings("ignore", ".*nested tensors")

    @torch.no_grad()
    def padded(nests: bool) -> Any:
        model.encoder.use_nested_tensor = nests
        x = model.norm(model.words(tokens) + model.positions.weight[: tokens.shape[1]])
        states = model.encoder(x, src_key_padding_mask=padding)
        return torch.nn.functional.normalize(states.masked_fill(padding[..., None], 0).sum(1))

    return {"PyTorch, padded": partial(padded, False), "PyTorch, nested": partial(padded, True)}
