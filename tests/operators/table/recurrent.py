"""Recurrent layers and cells, against a loop over time."""

from functools import partial

import numpy as np

from tests.operators.table.rows import Call, Row, Values, indices

GATES = {"rnn_tanh": 1, "rnn_relu": 1, "gru": 3, "lstm": 4}
FEATURES, UNITS = 2, 2


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def step(kind, input, hx, w_ih, w_hh, b_ih=0, b_hh=0):
    given, sums = input @ w_ih.T + b_ih, (hx[0] if kind == "lstm" else hx) @ w_hh.T + b_hh
    if kind == "lstm":
        i, f, g, o = np.split(given + sums, 4, -1)
        c = sigmoid(f) * hx[1] + sigmoid(i) * np.tanh(g)
        return sigmoid(o) * np.tanh(c), c
    if kind == "gru":
        r, z, _ = np.split(sigmoid(given + sums), 3, -1)
        n = np.tanh(np.split(given, 3, -1)[2] + r * np.split(sums, 3, -1)[2])
        return (1 - z) * n + z * hx
    return np.tanh(given + sums) if kind == "rnn_tanh" else np.maximum(given + sums, 0)


def one_layer(kind, input, hx, params, *rest):
    """Each sequence by itself, in one direction or both."""
    if isinstance(rest[0], list):
        sizes, hx, params, both = hx, params, rest[0], rest[-1]
        starts = np.cumsum(sizes) - sizes
        places = [starts[sizes > n] + n for n in range(sizes[0])]
    else:
        both, grid = rest[-2], np.arange(len(input) * input.shape[1]).reshape(input.shape[:2])
        places = grid if rest[-1] else grid.T
    tokens, states = input.reshape(-1, FEATURES), np.array(hx if kind == "lstm" else [hx])
    output = np.zeros((len(tokens), 1 + both, UNITS))
    for way in range(1 + both):
        for n, row in enumerate(places):
            for at in row[::-1] if way else row:
                state = states[:, way, n] if kind == "lstm" else states[0, way, n]
                states[:, way, n] = step(kind, tokens[at], state, *params[4 * way : 4 * way + 4])
                output[at, way] = states[0, way, n]
    return output.reshape(*input.shape[:-1], -1), *states


def small(*shape, grad=True):
    return Values(*shape, low=-0.7, high=0.7, grad=grad)


def weights(kind, grad=True):
    """The input's are left to the row of `linear`, since finite differences are slow here."""
    rows = GATES[kind] * UNITS
    by_input = small(rows, FEATURES, grad=False), small(rows, grad=False)
    return [by_input[0], small(rows, UNITS, grad=grad), by_input[1], small(rows, grad=grad)]


def state(kind, *leading):
    return [small(*leading, UNITS)] * 2 if kind == "lstm" else small(*leading, UNITS)


def layer_row(kind):
    settings = True, 1, 0.0, False
    dense = state(kind, 1, 1), weights(kind), *settings, False, True
    packed = indices([2, 1]), state(kind, 2, 2), weights(kind, False) * 2, *settings, True
    return Row(
        kind,
        samples=[
            Call(Values(1, 2, FEATURES), *dense),
            *[Call(Values(3, FEATURES), *packed)] * (kind == "rnn_tanh"),
        ],
        reference=partial(one_layer, kind),
        dtypes=("float64",),
        errors=[
            (Call(Values(2, 3, 5), *dense), RuntimeError, "pass 2 features"),
            (Call(Values(4, 3, FEATURES), *dense), RuntimeError, "the state has shape"),
            (Call(Values(4, FEATURES), *packed), RuntimeError, "add up to the 4 tokens"),
        ],
        covers=("recurrent_forward", "recurrent_backward"),
    )


def cell_row(kind):
    return Row(
        f"{kind}_cell",
        samples=[Call(Values(2, FEATURES), state(kind, 2), *weights(kind))],
        reference=partial(step, kind),
        dtypes=("float64",),
        errors=[(Call(Values(3, FEATURES), state(kind, 2), *weights(kind)), RuntimeError, "state")],
    )


ROWS = [make(kind) for kind in GATES for make in (layer_row, cell_row)]
