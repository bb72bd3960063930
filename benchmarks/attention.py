"""A transformer layer on rows of mixed length, and attention on its own, in training and decoding.

The layer's rows average a fifth of the longest. In the "even" batch all the others are about
equally long, and in the "skewed" one their lengths have a heavy tail.
"""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch

import serrate
from benchmarks.common import FRAMEWORKS, TOLERANCES, Wanted, normal, own
from benchmarks.harness import OURS, Case

WIDTH, HEADS = 128, 4
# Without bfloat16 instructions PyTorch takes ten times as long, so that dtype gets less work.
BATCHES = {"float32": (32, 200), "bfloat16": (8, 100)}  # The rows, and the longest.
MOST_BFLOAT16_SCORES = 1 << 20
# Each peer's name, and the speed-up over it that is aimed at.
TARGETS = {"padded PyTorch": 3.0, "torch.nested": 2.0}
# Batch, heads, queries, keys, width, and whether it is causal.
DENSE = (
    (64, 4, 20, 20, 32, False),
    (8, 4, 128, 128, 64, True),
    (2, 4, 512, 512, 64, False),
    (1, 2, 2048, 2048, 64, True),
    (1, 12, 1, 128, 64, False),
    (1, 12, 1, 1024, 64, False),
)


def cases(wanted: Wanted) -> Iterator[Case]:
    for dtype, kind, peer in itertools.product(TOLERANCES, ("even", "skewed"), TARGETS):
        name = f"layer, {BATCHES[dtype][0]} {kind} rows, {dtype}, against {peer}"
        if wanted(name):
            yield _layer_case(name, _lengths(kind, *BATCHES[dtype]), dtype, peer)
    for dtype, (*sizes, causal) in itertools.product(TOLERANCES, DENSE):
        kind = "decoding" if sizes[2] == 1 else "causal" if causal else "full"
        name = f"attention, {kind}, {'x'.join(map(str, sizes))}, {dtype}"
        if wanted(name) and (dtype == "float32" or np.prod(sizes[:4]) <= MOST_BFLOAT16_SCORES):
            contenders = {
                label: _dense(framework, sizes, causal, dtype)
                for label, framework in FRAMEWORKS.items()
            }
            yield Case(name, None, contenders, TOLERANCES[dtype])


def _lengths(kind: str, rows: int, longest: int) -> np.ndarray:
    random, others = np.random.default_rng(0), rows - 1
    shares = (
        random.uniform(0.8, 1.2, others) if kind == "even" else random.lognormal(0, 1.2, others)
    )
    left = rows * longest // 5 - longest
    lengths = np.clip(np.rint(shares / shares.sum() * left), 1, longest).astype(np.int64)
    return random.permutation([longest, *lengths])


def _layer_case(name: str, lengths: np.ndarray, dtype: str, peer: str) -> Case:
    """Each contender gives the gradient of the real tokens. GELU has no corner to disagree at."""
    options = {"dropout": 0.0, "activation": "gelu", "batch_first": True}
    ours, theirs = (
        each.nn.TransformerEncoderLayer(WIDTH, HEADS, 4 * WIDTH, **options).to(getattr(each, dtype))
        for each in (serrate, torch)
    )
    state = ours.state_dict()
    theirs.load_state_dict({key: torch.from_numpy(state[key].float().numpy()) for key in state})
    arrays = normal(lengths.sum(), WIDTH), normal(lengths.sum(), WIDTH, seed=1)
    if peer == "torch.nested":
        step = _jagged_step(torch, theirs, partial(_by_parts, theirs), lengths, arrays, dtype)
    else:
        step = _padded_step(theirs, lengths, arrays, dtype)
    contenders = {OURS: _jagged_step(serrate, ours, ours, lengths, arrays, dtype), peer: step}
    return Case(name, TARGETS[peer], contenders, TOLERANCES[dtype])


def _jagged_step(
    framework: Any, layer: Any, forward: Any, lengths: np.ndarray, arrays: Any, dtype: str
) -> Callable[[], Any]:
    values, gradient = (own(framework, each, dtype) for each in arrays)
    offsets = own(framework, np.cumsum([0, *lengths]))
    learned = [values.requires_grad_(), *layer.parameters()]
    known = {"min_seqlen": int(lengths.min()), "max_seqlen": int(lengths.max())}
    known = known if framework is torch else {}

    def step() -> Any:
        output = forward(framework.nested.nested_tensor_from_jagged(values, offsets, **known))
        return framework.autograd.grad(output.values(), learned, gradient)[0]

    return step


def _by_parts(layer: Any, tokens: Any) -> Any:
    """PyTorch's own layer cannot train on a jagged tensor, but its parts can."""
    functional, attention = torch.nn.functional, layer.self_attn
    # Its attention refuses the chunks of one stacked projection, which are not contiguous.
    weights = zip(attention.in_proj_weight.chunk(3), attention.in_proj_bias.chunk(3), strict=True)
    projected = [functional.linear(tokens, *each) for each in weights]
    heads = [each.unflatten(-1, (HEADS, -1)).transpose(1, 2) for each in projected]
    joined = functional.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(-2)
    tokens = layer.norm1(tokens + attention.out_proj(joined))
    return layer.norm2(tokens + layer.linear2(functional.gelu(layer.linear1(tokens))))


def _padded_step(layer: Any, lengths: np.ndarray, arrays: Any, dtype: str) -> Callable[[], Any]:
    """The batch is padded beforehand, outside the timing."""
    real = np.arange(lengths.max()) < lengths[:, None]
    padded = np.zeros((2, *real.shape, WIDTH), np.float32)
    padded[:, real] = arrays
    tokens, gradient = (own(torch, each, dtype) for each in padded)
    learned, padding = [tokens.requires_grad_(), *layer.parameters()], own(torch, ~real)
    places = own(torch, np.flatnonzero(real))

    def step() -> Any:
        output = layer(tokens, src_key_padding_mask=padding)
        found = torch.autograd.grad(output, learned, gradient)[0]
        return found.flatten(0, 1).index_select(0, places)

    return step


def _dense(framework: Any, sizes: list[int], causal: bool, dtype: str) -> Callable[[], Any]:
    """Forward and backward, or for a single query, forward alone."""
    batch, heads, queries, keys, width = sizes
    *tokens, gradient = (
        own(framework, normal(batch, heads, length, width, seed=seed), dtype)
        for seed, length in enumerate((queries, keys, keys, queries))
    )
    attend = partial(
        framework.nn.functional.scaled_dot_product_attention, *tokens, is_causal=causal
    )
    if queries == 1:
        return attend
    learned = [each.requires_grad_() for each in tokens]
    return lambda: framework.autograd.grad(attend(), learned, gradient)[0]
