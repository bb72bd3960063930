"""PyTorch's operator database: nothing is silently wrong, and what fails is known.

The whole takes ten minutes of one core, so `make test-peers` runs every fourth entry and
`make test-database` all. After a change to what passes, run `python -m tests.peers.database --pin`.
"""

import importlib
from pathlib import Path

import pytest

import serrate

pytestmark = pytest.mark.peers
FAILING = set((Path(__file__).parent / "database/failing.txt").read_text().split())
# Few, since each process that runs one spends many seconds importing the database.
PARTS = 4


@pytest.fixture(scope="module")
def database(torch):
    """The entries by name, and the function that judges one."""
    entries = importlib.import_module("tests.peers.database.entries").counted()
    verdict = importlib.import_module("tests.peers.database.running").verdict
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield {entry.full_name: entry for entry in entries}, verdict
    torch.set_num_threads(threads)


@pytest.mark.parametrize(
    "part", [0, *(pytest.param(part, marks=pytest.mark.slow) for part in range(1, PARTS))]
)
def test_the_failing_entries_are_the_pinned_ones(database, part):
    entries, verdict = database
    names = list(entries)[part::PARTS]
    failures = {name: found for name in names if (found := verdict(entries[name]))}
    assert {name: each.reason for name, each in failures.items() if each.kind == "WRONG"} == {}
    assert {name: each.reason for name, each in failures.items() if name not in FAILING} == {}
    assert sorted(FAILING.intersection(names) - failures.keys()) == []


def test_most_entries_pass(database):
    entries, _ = database
    assert entries.keys() >= FAILING
    assert len(FAILING) <= 0.15 * len(entries)


def refusing(right):
    def call(*args, **kwargs):
        raise NotImplementedError

    return call


def changing_its_argument(right):
    return lambda x: (right(x), x.detach().zero_())[0]


def naming_one_element_twice(right):
    return lambda x, *args, **kwargs: right(x, *args, **kwargs).clamp(min=1)


# The entry, how its function is spoilt, and what the run should say.
FAULTS = [
    ("sin", lambda right: lambda x: right(x) * 1.0001, "WRONG"),
    ("sin", lambda right: lambda x: right(x).double(), "WRONG"),
    ("sin", lambda right: lambda x: right(x.detach()), "WRONG"),
    ("sin", changing_its_argument, "WRONG"),
    ("sin", refusing, "raises"),
    ("argsort", naming_one_element_twice, "WRONG"),
    ("randn", lambda right: lambda *args, **kwargs: right(*args, **kwargs) * 1.5, "WRONG"),
    ("randn", lambda right: serrate.rand, "WRONG"),
    (
        "empty_strided",
        lambda right: lambda size, _, **kwargs: serrate.empty(size, **kwargs),
        "WRONG",
    ),
]


def test_the_run_notices_faults(database, monkeypatch):
    entries, verdict = database
    for name, spoilt, kind in FAULTS:
        assert verdict(entries[name]) is None
        with monkeypatch.context() as patch:
            patch.setattr(serrate, name, spoilt(getattr(serrate, name)))
            assert verdict(entries[name]).kind == kind
    monkeypatch.delattr(serrate, "sin")
    assert verdict(entries["sin"]).kind == "lacking"
