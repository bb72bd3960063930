"""The examples: published weights against `transformers`, and loss curves against PyTorch."""

import importlib
import re

import numpy as np
import pytest

import serrate
from benchmarks.examples import example

pytestmark = pytest.mark.peers

TEXT = "A ragged batch wastes nothing on padding, so"


@pytest.fixture(scope="module")
def transformers(torch):
    return importlib.import_module("transformers")


@pytest.fixture(autouse=True)
def one_peer_thread(torch):
    """Beside other tests, PyTorch's threads would spend most of their time waiting for a core."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def published(name):
    """The example, once its weights are at hand."""
    from huggingface_hub import errors, hf_hub_download

    script = example(name, serrate)
    try:
        hf_hub_download(script.REPOSITORY, "model.safetensors")
    except errors.LocalEntryNotFoundError:
        pytest.skip("Hugging Face cannot be reached")
    return script


def assert_matches(ours, theirs):
    """To 1e-4, which is relative only for values above 1."""
    expected = theirs.detach().numpy()
    assert ours.shape == expected.shape
    errors = np.abs(ours.detach().numpy() - expected) / np.maximum(np.abs(expected), 1)
    assert errors.max() <= 1e-4


def test_gpt2_gives_the_same_logits_for_a_prompt_and_from_its_cache(torch, transformers):
    script = published("gpt2")
    reference = transformers.GPT2LMHeadModel.from_pretrained(script.REPOSITORY).eval()
    row = transformers.AutoTokenizer.from_pretrained(script.REPOSITORY).encode(TEXT)
    rows = [row, row[::-1]]
    model, tokens = script.pretrained(), serrate.tensor(rows)
    with torch.no_grad(), serrate.no_grad():
        expected, cache = reference(torch.tensor(rows)).logits, model.empty_cache(*tokens.shape)
        assert_matches(model(tokens[:, :5], cache), expected[:, 4])
        for at in range(5, len(row)):
            assert_matches(model(tokens[:, at : at + 1], cache, at), expected[:, at])

        whole = torch.cat([torch.tensor(rows), torch.tensor(model.generate(tokens, 6).tolist())], 1)
        likeliest = reference(whole[:, :-1]).logits.argmax(-1)
    assert likeliest[:, -6:].tolist() == whole[:, -6:].tolist()


def test_gpt2_continues_a_text(capsys):
    published("gpt2").main("Monday, Tuesday, Wednesday,")
    assert capsys.readouterr().out.startswith("Monday, Tuesday, Wednesday, Thursday, Friday")


def test_minilm_on_jagged_rows_matches_bert_on_padded_ones(torch, transformers):
    script = published("minilm")
    tokenizer = transformers.AutoTokenizer.from_pretrained(script.REPOSITORY)
    sentences = [*script.SENTENCES, "", TEXT * 9]
    batch = tokenizer(sentences, padding=True, return_tensors="pt")
    reference = transformers.BertModel.from_pretrained(script.REPOSITORY).eval()
    model, tokens = script.pretrained(), script.tokenize(sentences)
    with torch.no_grad(), serrate.no_grad():
        expected, mask = reference(**batch).last_hidden_state, batch["attention_mask"].bool()
        assert_matches(model.states(tokens).values(), expected[mask])
        pooled = torch.nn.functional.normalize((expected * mask[..., None]).sum(1))
        assert_matches(model(tokens), pooled)


def test_minilm_ranks_the_answer_next_to_the_question(capsys):
    published("minilm").main()
    question, answer, *_ = capsys.readouterr().out.splitlines()
    assert question.startswith(" 1.000") and "loaf" in answer


def resnet_key(name):
    """Where the ResNet in `transformers` keeps one of timm's weights."""
    rules = {
        r"^conv1": "resnet.embedder.embedder.convolution",
        r"^bn1": "resnet.embedder.embedder.normalization",
        r"^fc": "classifier.1",
        r"^layer(\d)": lambda found: f"resnet.encoder.stages.{int(found[1]) - 1}.layers",
        r"conv(\d)": lambda found: f"layer.{int(found[1]) - 1}.convolution",
        r"bn(\d)": lambda found: f"layer.{int(found[1]) - 1}.normalization",
        r"downsample.0": "shortcut.convolution",
        r"downsample.1": "shortcut.normalization",
    }
    for pattern, replacement in rules.items():
        name = re.sub(pattern, replacement, name)
    return name


def test_resnet18_gives_the_same_logits(torch, transformers):
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    script = published("resnet18")
    config = transformers.ResNetConfig(
        layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512], num_labels=1000
    )
    reference = transformers.ResNetForImageClassification(config).eval()
    weights = load_file(hf_hub_download(script.REPOSITORY, "model.safetensors"))
    reference.load_state_dict({resnet_key(name): each for name, each in weights.items()})
    noise = np.random.default_rng(0).integers(256, size=(224, 224, 3), dtype=np.uint8)
    images = serrate.cat([script.prepared(script.chessboard()), script.prepared(noise)])
    with torch.no_grad(), serrate.no_grad():
        expected = reference(torch.from_numpy(images.numpy())).logits
        assert_matches(script.pretrained()(images), expected)


def test_resnet18_reads_a_picture_as_it_takes_its_pixels(tmp_path, capsys):
    from PIL import Image

    script = published("resnet18")
    Image.fromarray(script.chessboard()[..., 0]).save(tmp_path / "grey.png")
    script.main(tmp_path / "grey.png")
    script.main()
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) == 10 and lines[:5] == lines[5:]


@pytest.mark.parametrize("kind", ["mlp", "cnn", "lstm", "transformer"])
def test_one_script_has_the_same_loss_curve_in_both_frameworks(torch, kind):
    ours, theirs = (example(f"train_{kind}", each) for each in (serrate, torch))
    torch.manual_seed(0)
    model, reference = ours.make_model(), theirs.make_model()
    assert isinstance(reference, torch.nn.Module)
    weights = reference.state_dict()
    model.load_state_dict({name: serrate.tensor(each.numpy()) for name, each in weights.items()})
    found, expected = list(ours.train(model)), list(theirs.train(reference))
    assert len(found) == 200 and np.mean(found[-10:]) < found[0] / 2
    np.testing.assert_allclose(found, expected, rtol=1e-3)
