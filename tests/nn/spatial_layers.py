"""Samples of the layers of convolution, pooling and norms, in the form of `layers.LAYERS`."""

import numpy as np

from tests.operators.table.rows import Call, Values, indices

INPUTS = {rank: Call(Values(2, 2, *(6, 5, 4)[:rank])) for rank in (1, 2, 3)}
# The name of a class without its rank, and its arguments.
RANKED = [
    ("Conv", Call(2, 4, 2, padding=1, dilation=2, groups=2, bias=False)),
    ("Conv", Call(2, 2, 2, padding="same", padding_mode="reflect")),
    ("ConvTranspose", Call(2, 3, 3, 2, 1, 1)),
    ("MaxPool", Call(3, 2, 1, ceil_mode=True)),
    ("AvgPool", Call(3, padding=1, count_include_pad=False)),
    ("LPPool", Call(2, 3, 2, True)),
    ("AdaptiveAvgPool", Call(3)),
    ("AdaptiveMaxPool", Call(3)),
    ("BatchNorm", Call(2, momentum=None)),
    ("InstanceNorm", Call(2, affine=True, track_running_stats=True)),
]


def unpooling(rank):
    ones = (1,) * (rank - 1)
    places = indices(np.reshape([1, 2], (1, *ones, 2)))
    return f"MaxUnpool{rank}d", Call(2), Call(Values(1, *ones, 2), places)


def fractional(rank):
    samples = Values(2, 2, rank, low=0, high=1, grad=False)
    return f"FractionalMaxPool{rank}d", Call(1, None, 0.8, _random_samples=samples), INPUTS[rank]


LAYERS = [
    *((f"{name}{rank}d", call, x) for name, call in RANKED for rank, x in INPUTS.items()),
    *map(unpooling, INPUTS),
    *map(fractional, (2, 3)),
    ("Conv2d", Call(2, 2, (3, 2), padding=(2, 1), padding_mode="circular"), INPUTS[2]),
    ("ConvTranspose1d", Call(2, 2, 2, 3), Call(Values(2, 3), [10])),
    ("Unfold", Call(2, padding=(1, 0)), INPUTS[2]),
    ("Fold", Call((3, 4), 2), Call(Values(2, 4, 6))),
    ("BatchNorm1d", Call(2, bias=False, track_running_stats=False), Call(Values(5, 2))),
    ("SyncBatchNorm", Call(2), INPUTS[2]),
    ("InstanceNorm1d", Call(2), Call(Values(2, 5))),
    ("GroupNorm", Call(1, 2), INPUTS[2]),
    ("RMSNorm", Call([6, 5], 0.1), INPUTS[2]),
    ("LocalResponseNorm", Call(2, 0.5), INPUTS[2]),
    ("CrossMapLRN2d", Call(3, 0.5), INPUTS[2]),
]
