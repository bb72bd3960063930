"""Recurrent layers, cells and packed sequences against PyTorch's."""

import numpy as np
import pytest

import serrate
from tests.operators.table.rows import assert_close, flatten

pytestmark = pytest.mark.peers

LAYERS = [
    ("RNN", {"num_layers": 2, "bidirectional": True}),
    ("RNN", {"nonlinearity": "relu", "bias": False, "batch_first": True}),
    ("GRU", {"num_layers": 2, "bidirectional": True, "batch_first": True}),
    ("LSTM", {"num_layers": 2, "bidirectional": True}),
    ("LSTM", {"num_layers": 2, "proj_size": 5, "bidirectional": True, "batch_first": True}),
    ("LSTM", {"num_layers": 2, "dropout": 1.0}),
]
LENGTHS = [2, 5, 1, 5, 3, 4, 2]


def normal(framework, *shape, seed=0):
    return framework.tensor(np.random.default_rng(seed).normal(size=shape)).requires_grad_()


def twins(torch, name, *sizes, **options):
    serrate.manual_seed(0)
    ours, theirs = (getattr(each.nn, name)(*sizes, **options).double() for each in (serrate, torch))
    assert repr(ours) == repr(theirs)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    theirs.load_state_dict(
        {key: torch.from_dlpack(each) for key, each in ours.state_dict().items()}
    )
    return (serrate, ours), (torch, theirs)


def with_gradients(framework, results, leaves):
    results = flatten(results)
    loss = sum((each * normal(framework, *each.shape, seed=1)).sum() for each in results)
    return results, framework.autograd.grad(loss, leaves)


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize("form", ["dense", "one step", "unbatched", "packed", "sorted"])
@pytest.mark.parametrize(("name", "options"), LAYERS)
def test_layers(torch, name, options, form):
    def outcome(framework, layer):
        rnn, first = framework.nn.utils.rnn, layer.batch_first
        length, batch = 1 if form == "one step" else 5, [] if form == "unbatched" else [7]
        input = normal(framework, *([*batch, length] if first else [length, *batch]), 3)
        leading = layer.num_layers * (1 + layer.bidirectional), *batch
        states = [normal(framework, *leading, layer.proj_size or 19, seed=2)]
        states += [normal(framework, *leading, 19, seed=3)] * (name == "LSTM")
        hx = tuple(states) if name == "LSTM" else states[0]
        if form in ("packed", "sorted"):
            lengths = LENGTHS if form == "packed" else sorted(LENGTHS, reverse=True)
            output, last = layer(
                rnn.pack_padded_sequence(input, lengths, first, form == "sorted"), hx
            )
            output = rnn.pad_packed_sequence(output, first)[0]
        else:
            output, last = layer(input, hx)
        leaves = [input, *states, *layer.parameters()]
        return with_gradients(framework, [output, last], leaves), layer.eval()(input)

    assert_close(*(outcome(*each) for each in twins(torch, name, 3, 19, **options)))


@pytest.mark.parametrize("batch", [(), (4,)])
@pytest.mark.parametrize(
    ("name", "options"),
    [("RNNCell", {"nonlinearity": "relu"}), ("GRUCell", {"bias": False}), ("LSTMCell", {})],
)
def test_cells(torch, name, options, batch):
    def outcome(framework, cell):
        input = normal(framework, *batch, 3)
        return with_gradients(framework, cell(input, cell(input)), [input, *cell.parameters()])

    assert_close(*(outcome(*each) for each in twins(torch, name, 3, 5, **options)))


@pytest.mark.parametrize("first", [False, True])
def test_sequences(torch, first):
    def outcome(framework):
        rnn = framework.nn.utils.rnn
        rows = [normal(framework, length, 2, seed=length) for length in (2, 5, 1, 3)]
        packed = rnn.pack_sequence(rows, enforce_sorted=False)
        padded, lengths = rnn.pad_packed_sequence(packed, first, -1.0, total_length=6)
        results = [
            padded,
            rnn.pad_sequence(rows, first, 7.0),
            rnn.pad_sequence(rows, first, padding_side="left"),
            rnn.unpack_sequence(packed),
            rnn.unpad_sequence(padded.clone(), lengths, first),
        ]
        return (
            tuple(packed),
            tuple(packed.float()),
            lengths,
            with_gradients(framework, results, rows),
        )

    assert_close(outcome(serrate), outcome(torch))


@pytest.mark.parametrize(
    "mistake",
    [
        lambda torch: torch.nn.LSTM(2, 0),
        lambda torch: torch.nn.LSTM(2, 3.0),
        lambda torch: torch.nn.LSTM(2, 3, proj_size=3),
        lambda torch: torch.nn.GRU(2, 3, proj_size=1),
        lambda torch: torch.nn.GRU(2, 3, 2, dropout=2),
        lambda torch: torch.nn.RNN(2, 3, nonlinearity="elu"),
        lambda torch: torch.nn.GRU(2, 3)(torch.ones(2)),
        lambda torch: torch.nn.GRU(2, 3)(torch.ones(0, 1, 2)),
        lambda torch: torch.nn.GRU(2, 3)(torch.ones(4, 1, 5)),
        lambda torch: torch.nn.GRU(2, 3)(torch.ones(4, 1, 2).double()),
        lambda torch: torch.nn.GRU(2, 3)(torch.ones(4, 1, 2), torch.ones(1, 2, 3)),
        lambda torch: torch.nn.GRU(2, 3)(torch.ones(4, 2), torch.ones(1, 1, 3)),
        lambda torch: torch.nn.GRUCell(2, 3)(torch.ones(4, 2), torch.ones(1, 3)),
        lambda torch: torch.nn.utils.rnn.pack_padded_sequence(torch.ones(4, 2), [1, 2]),
        lambda torch: torch.nn.utils.rnn.pack_padded_sequence(torch.ones(4, 2), [1, 0]),
        lambda torch: torch.nn.utils.rnn.pad_sequence([]),
    ],
)
def test_exception_classes(torch, mistake):
    with pytest.raises(Exception) as theirs:
        mistake(torch)
    with pytest.raises(theirs.type):
        mistake(serrate)
