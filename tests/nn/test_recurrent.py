"""What the operator table cannot say of recurrent layers, and packed sequences."""

import copy
import pickle
from functools import partial

import pytest

import serrate
from serrate import nested, nn
from serrate.autograd import gradcheck, gradgradcheck
from serrate.nn.utils import rnn
from serrate.utils.checkpoint import checkpoint
from tests.operators.table.rows import assert_close, flatten

DOUBLE = {"dtype": serrate.float64}


@pytest.fixture(autouse=True)
def seeded():
    serrate.manual_seed(0)


def with_gradients(layer, input):
    results = flatten(layer(input))
    loss = sum(each.double().square().sum() for each in results)
    return [*results, *serrate.autograd.grad(loss, list(layer.parameters()))]


def test_jagged_rows_are_run_each_by_itself():
    layer = nn.LSTM(3, 5, 2, bidirectional=True, **DOUBLE)
    rows = [serrate.randn(n, 3, **DOUBLE).requires_grad_() for n in (2, 0, 4, 1)]
    first = tuple(serrate.randn(2, 4, 4, 5, **DOUBLE))
    input = nested.as_nested_tensor(rows)
    output, last = layer(input, first)
    assert output.offsets() is input.offsets()
    output.values().sum().backward()
    for n, row in enumerate(rows):
        alone = tuple(each[:, n] for each in first)
        if len(row):
            expected, alone = layer(row, alone)
            assert_close(
                [output[n], row.grad], [expected, *serrate.autograd.grad(expected.sum(), row)]
            )
        assert_close([each[:, n] for each in last], alone)


def test_empty_batches():
    layer = nn.GRU(3, 5, **DOUBLE)
    assert [each.shape for each in layer(serrate.ones(4, 0, 3, **DOUBLE))] == [(4, 0, 5), (1, 0, 5)]
    output, last = layer(nested.as_nested_tensor([serrate.ones(0, 3, **DOUBLE)] * 2))
    assert (output.values().shape, last.tolist()) == ((0, 5), [[[0] * 5] * 2])
    last.sum().backward()
    assert not layer.weight_hh_l0.grad.any()


def test_projection_to_second_order():
    layer = nn.LSTM(1, 2, proj_size=1, **DOUBLE)
    input = serrate.randn(3, 2, 1, **DOUBLE).requires_grad_()
    leaves = [input, layer.weight_hh_l0, layer.weight_hr_l0]
    assert gradcheck(lambda *_: flatten(layer(input)), leaves)
    assert gradgradcheck(lambda *_: flatten(layer(input)), leaves)


def test_threads_change_nothing():
    """With two, a large batch is dealt out by rows, and a small one shared by columns."""
    layer, before, found = nn.LSTM(8, 200), serrate.get_num_threads(), []
    batches = [serrate.randn(6, batch, 8) for batch in (35, 13)]
    try:
        for threads in (1, 2):
            serrate.set_num_threads(threads)
            found.append([each for batch in batches for each in with_gradients(layer, batch)])
    finally:
        serrate.set_num_threads(before)
    assert all(map(serrate.equal, *found))


@pytest.mark.parametrize(("dtype", "error"), [(serrate.float32, 1e-5), (serrate.bfloat16, 2e-2)])
def test_narrow_dtypes_stay_close_over_many_steps(dtype, error):
    layer, input = nn.LSTM(8, 37, dtype=dtype), serrate.randn(200, 3, 8).to(dtype)
    exact = with_gradients(copy.deepcopy(layer).double(), input.double())
    for found, expected in zip(with_gradients(layer, input), exact, strict=True):
        assert found.dtype is dtype
        assert (found - expected).abs().max() <= error * expected.abs().max()


def test_autocast():
    layer, input = nn.LSTM(8, 5), serrate.randn(4, 3, 8)
    with serrate.autocast("cpu", serrate.bfloat16):
        output, _ = layer(input, layer(input[:1])[1])
    assert output.dtype is serrate.bfloat16
    assert_close(output, layer(input, layer(input[:1])[1])[0])
    output.sum().backward()
    assert layer.weight_hh_l0.grad.dtype is serrate.float32


def test_a_layer_is_its_cell_repeated_in_complex_numbers_too():
    for dtype in (serrate.float64, serrate.complex128):
        layer, cell = nn.RNN(3, 4, dtype=dtype), nn.RNNCell(3, 4, dtype=dtype)
        cell.load_state_dict({key[:-3]: each for key, each in layer.state_dict().items()})
        input = serrate.randn(2, 3, dtype=dtype)
        assert_close(layer(input)[0][1], cell(input[1], cell(input[0])))


def test_dropout_acts_between_layers_in_training():
    layer, input = nn.GRU(3, 16, 2, dropout=0.5, **DOUBLE), serrate.randn(4, 2, 3, **DOUBLE)
    output, last = layer(input)
    _, plain = layer.eval()(input)
    assert output.all()
    assert (last[0].equal(plain[0]), last[1].equal(plain[1])) == (True, False)
    with pytest.warns(UserWarning, match="with one layer"):
        nn.GRU(3, 4, dropout=0.5)


def test_first_values_fill_their_range():
    for module in (nn.LSTM(9, 100, proj_size=20), nn.GRUCell(9, 100)):
        for each in module.parameters():
            assert 0.09 < each.abs().max() <= 0.1


def test_copies_and_normed_weights():
    layer, input = nn.GRU(3, 4, **DOUBLE), serrate.randn(5, 2, 3, **DOUBLE)
    expected = layer(input)
    nn.utils.parametrizations.weight_norm(layer, "weight_hh_l0")
    assert_close(pickle.loads(pickle.dumps(layer))(input), expected)
    assert [len(each) for each in layer.all_weights] == [4]


def test_packing():
    rows = [serrate.tensor(each) for each in ([1, 2], [3, 4, 5], [6])]
    packed = rnn.pack_sequence(rows, enforce_sorted=False)
    assert [each.tolist() for each in packed] == [
        [3, 1, 6, 4, 2, 5],
        [3, 2, 1],
        [1, 0, 2],
        [1, 0, 2],
    ]
    padded, lengths = rnn.pad_packed_sequence(pickle.loads(pickle.dumps(packed)), True, -1)
    assert (padded.tolist(), lengths.tolist()) == ([[1, 2, -1], [3, 4, 5], [6, -1, -1]], [2, 3, 1])
    assert rnn.pad_sequence(rows, True, padding_side="left").tolist()[2] == [0, 0, 6]
    assert_close(rnn.unpack_sequence(packed), rows)
    assert_close(rnn.pack_sequence(nested.as_nested_tensor(rows), False), packed)
    assert packed.double().data.dtype is serrate.float64


@pytest.mark.parametrize(
    ("sizes", "order", "message"),
    [([1, 2], None, "never rise"), ([2, 2], None, "3 tokens"), ([2, 1], [0, 0], "once")],
)
def test_unsound_packed_sequences(sizes, order, message):
    order = None if order is None else serrate.tensor(order)
    packed = rnn.PackedSequence(serrate.ones(3, 2), serrate.tensor(sizes), order)
    for use in (nn.GRU(2, 2), rnn.pad_packed_sequence):
        with pytest.raises(RuntimeError, match=message):
            use(packed)


def test_mistakes():
    with pytest.raises(RuntimeError, match="each from 1 to 4"):
        rnn.pack_padded_sequence(serrate.ones(4, 2), [5, 1])
    with pytest.raises(TypeError, match=r"pair of tensors \(h, c\)"):
        nn.LSTM(2, 3)(serrate.ones(4, 1, 2), serrate.ones(1, 1, 3))
    with pytest.raises(ValueError, match="ragged, features"):
        nn.GRU(2, 3)(nested.nested_tensor([[1.0], [2.0, 3.0]]))


def test_compiled_and_checkpointed():
    layer, input = nn.LSTM(3, 4, **DOUBLE), serrate.randn(5, 2, 3, **DOUBLE)
    expected = with_gradients(layer, input)
    assert_close(serrate.compile(with_gradients)(layer, input), expected)
    layer.forward = partial(checkpoint, layer.forward, use_reentrant=False)
    assert_close(with_gradients(layer, input), expected)
