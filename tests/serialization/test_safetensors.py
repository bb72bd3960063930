import io
import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import serrate
from serrate.serialization import read_metadata
from tests.serialization.samples import DTYPES

FIXTURE = Path(__file__).parent.parent / "fixtures" / "weights.safetensors"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "weights.safetensors"


@pytest.mark.parametrize("mmap", [None, False])
def test_round_trip(path, mmap):
    base = serrate.arange(6.0).reshape(2, 3)
    state = {name: serrate.arange(3).to(getattr(serrate, name)) for name in DTYPES.split()[:-1]}
    state |= {"base": base, "é": base.t(), "tied": base, "scalar": base[1, 1], "none": base[:0]}
    state["parameter"] = serrate.nn.Parameter(base[:, 1])
    serrate.save(state, path, metadata={"step": "3"})
    loaded = serrate.load(path, mmap=mmap)
    assert list(loaded) == list(state) and read_metadata(path) == {"step": "3"}
    for name, tensor in loaded.items():
        assert (tensor.dtype, tensor.shape) == (state[name].dtype, state[name].shape)
        assert tensor.tolist() == state[name].tolist()
        assert tensor.data_ptr() % tensor.itemsize == 0


def test_the_library_agrees(path):
    arrays = {"a": np.arange(3, dtype=np.int8), "b": np.eye(2), "c": np.ones(1, np.float16)}
    safetensors.numpy.save_file(arrays, path)
    serrate.save(serrate.load(io.BytesIO(path.read_bytes())), path)
    np.testing.assert_equal(safetensors.numpy.load_file(path), arrays)


def test_the_stored_file():
    loaded = serrate.load(FIXTURE)
    assert loaded["weight"].tolist() == [[0, 1, 2], [3, 4, 5]]
    assert (loaded["bias"].dtype, read_metadata(FIXTURE)) == (serrate.bfloat16, {"format": "pt"})
    assert serrate.load(FIXTURE, "meta")["weight"].is_meta


def test_training_mapped_weights_leaves_the_file_alone(path):
    model = serrate.nn.Linear(3, 2)
    serrate.save(model.state_dict(), path)
    before, loaded = path.read_bytes(), serrate.load(path)
    model.load_state_dict(loaded, assign=True)
    model(serrate.ones(3)).sum().backward()
    serrate.optim.SGD(model.parameters(), lr=1).step()
    assert path.read_bytes() == before
    serrate.testing.assert_close(loaded["bias"], serrate.load(path)["bias"] - 1)


def written(size=8, padding=0, **changes):
    entry = {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]} | changes
    text = json.dumps({"a": entry}).encode() + b" " * padding
    return len(text).to_bytes(8, "little") + text + bytes(size)


@pytest.mark.parametrize("padding", range(4))
def test_a_header_of_any_length(path, padding):
    path.write_bytes(written(padding=padding))
    tensor = serrate.load(path)["a"]
    assert tensor.tolist() == [0, 0] and tensor.data_ptr() % 4 == 0


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (written(size=7), "need 8 bytes and there are 7"),
        (written(shape=[3]), r"8 bytes for F32 \[3\]"),
        (written(shape=[-2, -1]), "8 bytes for"),
        (written(shape=[2**40], data_offsets=[0, 2**42]), "there are 8"),
        (written(size=12, data_offsets=[4, 12]), "starts at 4"),
        (written(data_offsets=[0]), "two offsets"),
        (written(dtype="U32"), "U32, which serrate lacks"),
        (written()[:20], "the header claims"),
        (written().replace(b'"a"', b"'a'"), "not JSON"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_damaged_files(path, contents, message):
    path.write_bytes(contents)
    with pytest.raises(RuntimeError, match=f"weights.safetensors, .*{message}"):
        serrate.load(path)


@pytest.mark.parametrize(
    "thing", [[], {"a": 1}, {1: serrate.ones(1)}, {"a": serrate.ones(1, device="meta")}], ids=str
)
def test_what_the_format_cannot_hold(path, thing):
    with pytest.raises(ValueError, match="use a .pt file"):
        serrate.save(thing, path)
    assert not list(path.parent.iterdir())
