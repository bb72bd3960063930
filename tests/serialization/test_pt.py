import gzip
import io
import os
import zipfile
from pathlib import Path

import pytest

import serrate
from serrate import nn
from serrate.serialization import archive
from tests.serialization.samples import check_checkpoint, checkpoint, described, jagged

FIXTURES = Path(__file__).parent.parent / "fixtures"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "modèle.pt"


def round_trip(thing, **options):
    file = io.BytesIO()
    serrate.save(thing, file)
    file.seek(0)
    return serrate.load(file, **options)


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
@pytest.mark.parametrize("options", [{}, {"mmap": True}, {"weights_only": False}], ids=str)
def test_round_trip(path, protocol, options):
    serrate.save(checkpoint(serrate), path, pickle_protocol=protocol)
    before = path.read_bytes()
    check_checkpoint(serrate.load(path, **options), serrate)
    assert path.read_bytes() == before


@pytest.mark.parametrize("name", ["serrate-v3.pt", "pytorch-v3.pt", "pytorch-legacy.pt"])
@pytest.mark.parametrize("weights_only", [True, False])
def test_stored_files(name, weights_only):
    loaded, rows = serrate.load(FIXTURES / name, weights_only=weights_only)
    check_checkpoint(loaded, serrate)
    assert rows.tolist() == jagged(serrate).tolist()


def test_jagged_tensors():
    values = serrate.arange(12.0).reshape(6, 2)
    offsets = [serrate.tensor([0, 1, 3]), serrate.tensor([0, 2, 2, 6])]
    deep = serrate.nested.nested_tensor_from_jagged(values, offsets)
    things = [deep, jagged(serrate).transpose(1, 2), jagged(serrate).requires_grad_()]
    for loaded, thing in zip(round_trip(things), things, strict=True):
        assert (loaded.tolist(), loaded.requires_grad) == (thing.tolist(), thing.requires_grad)


def test_a_storage_is_written_once_under_any_dtypes(path):
    base = serrate.ones(1000)
    serrate.save([base, base.view(serrate.int32), base.untyped_storage(), base[3:]], path)
    assert path.stat().st_size < 6000
    floats, bits, storage, _ = serrate.load(path)
    bits[0] = 0
    assert (floats[0].item(), bits[1].item(), storage.nbytes()) == (0, 0x3F800000, 4000)


def test_a_whole_module_needs_trust():
    model = nn.Sequential(nn.Linear(3, 2), nn.BatchNorm1d(2))
    with pytest.raises(RuntimeError, match="Sequential.*weights_only=False"):
        round_trip(model)
    loaded = round_trip(model, weights_only=False)
    assert described(loaded.state_dict()) == described(model.state_dict())
    assert isinstance(loaded[0].weight, nn.Parameter)
    lazy = round_trip(nn.LazyLinear(2), weights_only=False)
    assert lazy(serrate.ones(1, 3)).shape == (1, 2)


class Settings:
    def __init__(self, rate):
        self.rate = rate


def test_safe_globals():
    serialization = serrate.serialization
    with serialization.safe_globals([Settings]):
        assert round_trip(Settings(0.5)).rate == 0.5
    with pytest.raises(RuntimeError, match="Settings"):
        round_trip(Settings(0.5))
    serialization.add_safe_globals([(Settings, f"{__name__}.Settings")])
    try:
        assert round_trip(Settings(2)).rate == 2
    finally:
        serialization.clear_safe_globals()
    assert serialization.get_safe_globals() == []
    with pytest.raises(TypeError, match="classes and functions"):
        serialization.add_safe_globals(["Settings"])


def test_file_objects(path):
    with gzip.open(path, "wb") as file:
        serrate.save(checkpoint(serrate), file)
    with gzip.open(path) as file:
        check_checkpoint(serrate.load(file), serrate)
    with pytest.raises(RuntimeError, match="gzip.open"):
        serrate.load(path)

    file = io.BytesIO()
    file.write(b"a header")
    serrate.save(serrate.ones(2), file)
    with pytest.raises(EOFError, match=r"seek\(0\)"):
        serrate.load(file)
    file.seek(8)
    assert serrate.load(file).tolist() == [1, 1]

    reader, writer = os.pipe()
    with open(writer, "wb") as pipe:
        serrate.save(serrate.ones(2), pipe)
    with open(reader, "rb") as pipe:
        assert serrate.load(pipe).tolist() == [1, 1]


def repacked(source, target, change=lambda name, contents: contents, **options):
    with zipfile.ZipFile(source) as old:
        records = {name: change(name, old.read(name)) for name in old.namelist()}
    with zipfile.ZipFile(target, "w", **options) as new:
        for name, contents in records.items():
            new.writestr(name, contents)


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_an_archive_that_was_packed_again(path, compression):
    serrate.save(checkpoint(serrate), path)
    repacked(path, path, compression=compression)
    loaded = serrate.load(path, mmap=True)
    assert all(each.data_ptr() % each.itemsize == 0 for each in loaded["dtypes"])
    check_checkpoint(loaded, serrate)


def test_map_location(path):
    serrate.save(serrate.ones(2), path)
    repacked(path, path, lambda _, raw: raw.replace(b"\3\0\0\0cpu", b"\6\0\0\0cuda:1"))
    for stays in (None, {"cuda:0": "cpu"}, lambda storage, place: None):
        with pytest.raises(RuntimeError, match="cuda:1.*map_location='cpu'"):
            serrate.load(path, stays)
    for moves in ("cpu", serrate.device("cpu"), {"cuda:1": "cpu"}, lambda storage, place: storage):
        assert serrate.load(path, moves).tolist() == [1, 1]
    assert serrate.load(path, "meta").is_meta


def test_every_kind_of_tensor_loads_on_the_meta_device():
    loaded, rows = serrate.load(FIXTURES / "pytorch-v3.pt", "meta")
    assert rows.is_meta and loaded["sparse"].is_meta and loaded["views"][1].stride() == (1, 4)


def test_records_with_64_bit_sizes_stay_aligned(path, monkeypatch):
    monkeypatch.setattr(archive, "_ZIP64_FROM", 0)
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 10)
    serrate.save(checkpoint(serrate), path)
    loaded = serrate.load(path, mmap=True)
    assert all(each.data_ptr() % 64 == 0 for each in loaded["dtypes"])
    check_checkpoint(loaded, serrate)


@pytest.mark.parametrize("name", ["model.pt", "model.safetensors"])
def test_a_failed_save_keeps_the_old_file(tmp_path, monkeypatch, name):
    path = tmp_path / name
    serrate.save({"a": serrate.ones(2)}, path)
    with pytest.raises((ValueError, TypeError)):
        serrate.save({"a": serrate.zeros(2), "b": (each for each in ())}, path)

    def full_disk(descriptor):
        raise OSError("no space left")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="no space"):
        serrate.save({"a": serrate.zeros(2)}, path)
    assert list(tmp_path.iterdir()) == [path]
    assert serrate.load(path)["a"].tolist() == [1, 1]


@pytest.mark.skipif(os.name != "posix", reason="needs links, modes, and replacing a mapped file")
def test_saving_keeps_links_modes_and_what_is_mapped(tmp_path, path):
    serrate.save(serrate.ones(5000), path)
    path.chmod(0o600)
    mapped, link = serrate.load(path, mmap=True), tmp_path / "latest.pt"
    link.symlink_to(path)
    serrate.save(mapped[:1] + 1, link)
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o600
    assert (mapped.sum().item(), serrate.load(path).tolist()) == (5000, [2])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda p: serrate.save(1, p / "x.pt"), RuntimeError, "no folder"),
        (lambda p: serrate.save(p, {"a": 1}), AttributeError, "`f` is a dict"),
        (lambda p: serrate.save(1, p, metadata={}), ValueError, "only a .safetensors"),
        (lambda p: serrate.load(p), FileNotFoundError, "modèle"),
        (lambda p: serrate.load(io.StringIO()), AttributeError, "binary mode"),
        (lambda p: serrate.load(io.BytesIO(), mmap=True), ValueError, "only a path"),
        (lambda p: serrate.load(p, weight_only=True), TypeError, "weight_only"),
        (lambda p: serrate.load(p, 3), TypeError, "map_location is 3"),
    ],
)
def test_bad_arguments(path, call, error, message):
    with pytest.raises(error, match=message):
        call(path)


def test_a_storage_on_a_file(path):
    path.write_bytes(bytes(range(8)))
    private = serrate.UntypedStorage.from_file(path, nbytes=6)
    serrate.asarray(private[2:4], dtype=serrate.int16).zero_()
    assert private.tolist() == [0, 1, 0, 0, 4, 5] and path.read_bytes() == bytes(range(8))
    serrate.UntypedStorage.from_file(path, shared=True, nbytes=8)[7] = 70
    assert path.read_bytes()[7] == 70
    with pytest.raises(RuntimeError, match="has 8 bytes"):
        serrate.UntypedStorage.from_file(path, nbytes=9)
