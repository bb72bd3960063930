"""Files pass between PyTorch and serrate. Run as a script, this writes the stored ones."""

import io
from pathlib import Path

import numpy as np
import pytest

import serrate
from tests.serialization.samples import check_checkpoint, checkpoint, described, jagged

pytestmark = [pytest.mark.peers, pytest.mark.filterwarnings("ignore::UserWarning")]


def passed(thing, writer, reader, **options):
    file = io.BytesIO()
    writer.save(thing, file)
    file.seek(0)
    return reader.load(file, **options)


@pytest.mark.parametrize("mmap", [False, True])
def test_both_directions(torch, tmp_path, mmap):
    for writer, reader in ((serrate, torch), (torch, serrate)):
        path = tmp_path / f"{writer.__name__}.pt"
        writer.save([checkpoint(writer), jagged(writer).transpose(1, 2), b""], path)
        loaded, rows, _ = reader.load(path, mmap=mmap)
        check_checkpoint(loaded, reader)
        assert [row.tolist() for row in rows.unbind()] == [[[1, 1]] * 3, [[0]] * 3]


@pytest.mark.parametrize("protocol", [2, 4])
def test_legacy_files_in_a_row(torch, protocol):
    file, options = io.BytesIO(), {"_use_new_zipfile_serialization": False}
    torch.save(checkpoint(torch), file, pickle_protocol=protocol, **options)
    torch.save(torch.nn.Linear(2, 3), file, pickle_protocol=protocol, **options)
    file.seek(0)
    check_checkpoint(serrate.load(file), serrate)
    assert serrate.load(file, weights_only=False)(serrate.ones(2)).shape == (3,)


def test_views_that_only_one_side_has(torch):
    base = torch.tensor([1 + 2j, 3 - 4j])
    views = [base, base.conj(), base.clone().conj().imag]
    assert [each.tolist() for each in passed(views, torch, serrate)] == [
        each.resolve_conj().resolve_neg().tolist() for each in views
    ]
    gaps = torch.nested.nested_tensor_from_jagged(
        torch.arange(5.0), torch.tensor([0, 3, 5]), torch.tensor([1, 2])
    )
    assert passed(gaps, torch, serrate).tolist() == [[0], [3, 4]]

    ones = serrate.ones(2)
    floats, bits = passed([ones, ones.view(serrate.int32)], serrate, torch)
    bits[0] = 0
    assert floats.tolist() == [0, 1] and bits.dtype is torch.int32


def test_training_resumes_in_the_other_framework(torch):
    def parts(framework):
        model = framework.nn.Sequential(framework.nn.Linear(3, 2), framework.nn.BatchNorm1d(2))
        optimizer = framework.optim.Adam(model.parameters(), lr=0.1, eps=1e-3)
        return model, optimizer, framework.optim.lr_scheduler.MultiStepLR(optimizer, [1, 3])

    def train(framework, model, optimizer, scheduler):
        for _ in range(2):
            optimizer.zero_grad()
            model(framework.arange(12.0).reshape(4, 3).sin()).exp().sum().backward()
            optimizer.step()
            scheduler.step()
        return np.concatenate([each.detach().numpy().ravel() for each in model.parameters()])

    for writer, reader in ((serrate, torch), (torch, serrate)):
        first, second = parts(writer), parts(reader)
        train(writer, *first)
        states = passed([each.state_dict() for each in first], writer, reader)
        assert described(states[0]) == described(first[0].state_dict())
        for part, state in zip(second, states, strict=True):
            part.load_state_dict(state)
        np.testing.assert_allclose(train(reader, *second), train(writer, *first), atol=1e-4)


def doubled(module, args, kwargs):
    return (args[0] * 2,), kwargs


def test_whole_modules(torch):
    nn = torch.nn
    models = nn.ModuleDict(
        {
            "dense": nn.Sequential(nn.Linear(4, 3), nn.GELU(), nn.Dropout(), nn.LayerNorm(3)),
            "spatial": nn.Sequential(nn.Conv1d(4, 3, 2), nn.BatchNorm1d(3), nn.MaxPool1d(2)),
            "recurrent": nn.LSTM(4, 3, 2, bidirectional=True),
            "attention": nn.TransformerEncoderLayer(4, 2, 8),
        }
    ).eval()
    models["dense"].register_forward_pre_hook(doubled, with_kwargs=True)
    models["dense"][0].extra = nn.ParameterList([torch.ones(1)])
    loaded, input = passed(models, torch, serrate, weights_only=False), torch.randn(2, 4, 4)
    assert described(loaded.state_dict()) == described(models.state_dict())
    assert loaded["dense"][0].extra[0].tolist() == [1]
    for name, model in models.items():
        ours, theirs = loaded[name](serrate.from_numpy(input.numpy()))[0], model(input)[0]
        np.testing.assert_allclose(ours.detach().numpy(), theirs.detach().numpy(), atol=1e-5)


if __name__ == "__main__":
    import safetensors.torch
    import torch as peer

    folder = Path(__file__).parent.parent / "fixtures"
    serrate.save([checkpoint(serrate), jagged(serrate)], folder / "serrate-v3.pt")
    both = [checkpoint(peer), jagged(peer)]
    peer.save(both, folder / "pytorch-v3.pt")
    peer.save(both, folder / "pytorch-legacy.pt", _use_new_zipfile_serialization=False)
    weights = {"weight": peer.arange(6.0).reshape(2, 3), "bias": peer.ones(2).bfloat16()}
    safetensors.torch.save_file(weights, folder / "weights.safetensors", {"format": "pt"})
