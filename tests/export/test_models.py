"""Whole models, saved and loaded, at sizes other than the example's."""

import pytest

import serrate
from serrate import nn, rec
from serrate.ao.quantization import quantize_dynamic
from serrate.nested import nested_tensor_from_jagged
from tests.export import models
from tests.export.models import DENSE, KEYS, ROWS, WIDTH, assert_agrees


@pytest.fixture
def exported(tmp_path):
    def export(module, *example):
        serrate.export(module, example).save(tmp_path / "plan")
        return serrate.export.load(tmp_path / "plan")

    return export


def test_mlp(exported):
    model = models.mlp()
    plan = exported(model, serrate.randn(1, DENSE))
    for batch in (1, 0, 2, 300):
        assert_agrees(plan, model, serrate.randn(batch, DENSE))
    assert_agrees(plan, model, serrate.randn(DENSE, 4).T)
    assert_agrees(plan, model, serrate.randn(9, 2 * DENSE)[1:, DENSE:])


def test_bfloat16_weights(exported):
    model, input = models.mlp().bfloat16(), serrate.randn(3, DENSE).bfloat16()
    assert_agrees(exported(model, input[:1]), model, input)


def test_int8_layers(exported):
    model = quantize_dynamic(models.mlp())
    assert_agrees(exported(model, serrate.randn(1, DENSE)), model, serrate.randn(7, DENSE))


@pytest.mark.parametrize("kind", ["plain", "fused", "quantized"])
def test_dlrm(exported, kind):
    model = models.dlrm(kind)
    plan = exported(model, *models.request(1))
    for seed, batch in enumerate((1, 1, 1, 2, 0, 2, 40)):
        assert_agrees(plan, model, *models.request(batch, seed))


def test_weighted_collection_gives_a_keyed_tensor(exported):
    bags = models.dlrm(is_weighted=True).sparse_arch.embedding_bag_collection
    plan, batch = exported(bags, models.features(2, 0, True)), models.features(5, 1, True)
    serrate.testing.assert_close(plan(batch).to_dict(), bags(batch).to_dict())


def test_keys_in_another_order(exported):
    model = models.dlrm(is_weighted=True)

    def request(batch):
        return serrate.randn(batch, DENSE), models.features(batch, batch, True).permute([2, 0, 1])

    assert_agrees(exported(model, *request(1)), model, *request(4))
    with pytest.raises(NotImplementedError, match="just its own features"):
        serrate.export(lambda features: features["a"].values(), (models.features(1),))


def test_a_compiled_module(exported):
    model = serrate.compile(models.mlp(), fullgraph=True)
    assert_agrees(exported(model, serrate.randn(1, DENSE)), model, serrate.randn(2, DENSE))


def test_features_put_together_inside(exported):
    model = models.dlrm()

    def serve(dense, ids, lengths):
        return model(dense, rec.KeyedJaggedTensor(KEYS, ids, lengths=lengths)).sigmoid()

    def flat(batch):
        dense, features = models.request(batch, batch)
        return dense, features.values(), features.lengths()

    plan = exported(serve, *flat(1))
    assert_agrees(plan, serve, *flat(3))
    dense, ids, lengths = flat(3)
    with pytest.raises(RuntimeError, match="offsets must start at 0, never fall, and end at"):
        plan(dense, ids, lengths + 1)


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_embedding_bag(exported, mode):
    bag = nn.EmbeddingBag(ROWS, WIDTH, mode=mode)
    plan = exported(bag, serrate.tensor([1, 2, 3]), serrate.tensor([0, 1]))
    assert_agrees(plan, bag, serrate.randint(ROWS, (9,)), serrate.tensor([0, 4, 4, 8]))


def encoder():
    layer = nn.TransformerEncoderLayer(WIDTH, 2, 16, batch_first=True)
    return nn.TransformerEncoder(layer, 2).eval()


def test_encoder_on_dense_input(exported):
    model = encoder()

    def encode(tokens, padding):
        return model(tokens, src_key_padding_mask=padding)

    def batch(rows, length):
        return serrate.randn(rows, length, WIDTH), serrate.arange(length).expand(rows, -1) > 4

    plan = exported(encode, *batch(1, 6))
    for sizes in ((3, 7), (2, 1), (1, 150)):
        assert_agrees(plan, encode, *batch(*sizes))


def test_encoder_on_jagged_input(exported):
    model = encoder()
    plan = exported(model, models.jagged([5]))
    for lengths in ([3, 0, 6], [6, 2, 1], [1], [140, 9]):
        assert_agrees(plan, model, models.jagged(lengths))


def test_pooling_jagged_rows_that_are_put_together_inside(exported):
    table = nn.Embedding(ROWS, WIDTH)

    def pool(ids, offsets):
        rows = table(nested_tensor_from_jagged(ids, offsets))
        centred = rows - rows.mean(1, keepdim=True)
        return (centred.softmax(1) * rows).sum(1), rows.to_padded_tensor(0, (len(rows), 6, WIDTH))

    plan = exported(pool, serrate.tensor([1, 2, 3]), serrate.tensor([0, 3]))
    assert_agrees(plan, pool, serrate.randint(ROWS, (9,)), serrate.tensor([0, 4, 5, 9]))


def test_lstm_and_attention_weights(exported):
    lstm = nn.LSTM(WIDTH, WIDTH, batch_first=True)
    attention = nn.MultiheadAttention(WIDTH, 2, batch_first=True)

    def attend(tokens):
        states = lstm(tokens)[0]
        return attention(states, states, states)

    plan = exported(attend, serrate.randn(1, 3, WIDTH))
    for sizes in ((2, 5), (3, 1)):
        assert_agrees(plan, attend, serrate.randn(*sizes, WIDTH))


def test_cnn(exported):
    model = nn.Sequential(
        *(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(8, 8, 3, stride=2), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 2)),
    )
    model(serrate.randn(4, 3, 12, 12))
    plan = exported(model.eval(), serrate.randn(1, 3, 12, 12))
    assert_agrees(plan, model, serrate.randn(3, 3, 16, 10))


def test_autocast_is_part_of_the_plan(exported):
    model, input = models.mlp(), serrate.randn(3, DENSE)
    with serrate.autocast("cpu"):
        plan, wanted = serrate.export(model, (input[:1],)), model(input)
    assert_agrees(exported(serrate.autocast("cpu")(model.forward), input), lambda x: wanted, input)
    assert_agrees(plan, lambda x: wanted, input)
