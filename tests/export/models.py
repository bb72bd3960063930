"""Small models, and batches of any size for them."""

import numpy as np

import serrate
from serrate import nn, rec
from serrate.nested import nested_tensor_from_jagged
from serrate.testing import assert_close

KEYS, ROWS, WIDTH, DENSE = ["a", "b", "c"], 20, 8, 5


def mlp():
    return nn.Sequential(nn.Linear(DENSE, 16), nn.ReLU(), nn.Linear(16, 3), nn.Softmax(-1))


def dlrm(kind="plain", is_weighted=False):
    tables = [rec.EmbeddingBagConfig(ROWS, WIDTH, key, feature_names=[key]) for key in KEYS]
    if kind == "fused":
        bags = rec.FusedEmbeddingBagCollection(tables, rec.RowWiseAdagrad, {"lr": 0.1})
    else:
        bags = rec.EmbeddingBagCollection(tables, is_weighted)
    if kind == "quantized":
        bags = rec.quant.EmbeddingBagCollection.from_float(bags)
    return rec.DLRM(bags, DENSE, [16, WIDTH], [16, 1])


def random_lengths(count, seed, longest=4):
    return serrate.from_numpy(np.random.default_rng(seed).integers(0, longest + 1, count))


def features(batch, seed=0, is_weighted=False):
    lengths = random_lengths(len(KEYS) * batch, seed)
    ids = serrate.randint(ROWS, (int(lengths.sum()),))
    weights = serrate.rand(len(ids)) if is_weighted else None
    return rec.KeyedJaggedTensor(KEYS, ids, weights, lengths)


def request(batch, seed=0):
    return serrate.randn(batch, DENSE), features(batch, seed)


def jagged(lengths, width=WIDTH):
    values = serrate.randn(sum(lengths), width)
    return nested_tensor_from_jagged(values, lengths=serrate.tensor(lengths, dtype=serrate.int64))


def assert_agrees(plan, module, *args, **kwargs):
    with serrate.no_grad():
        wanted = module(*args, **kwargs)
    found = plan(*args, **kwargs)
    if isinstance(wanted, serrate.Tensor) and wanted.is_nested:
        found, wanted = ((each.values(), each.offsets()) for each in (found, wanted))
    assert_close(found, wanted)
