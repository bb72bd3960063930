"""The edge cases that are kept beside the repository, run where they are."""

import subprocess
import sys
from pathlib import Path

import pytest

CASES = Path(__file__).resolve().parents[2] / "shared" / "cases"
pytestmark = pytest.mark.skipif(not CASES.parent.exists(), reason="../shared is absent")


def run(*arguments):
    done = subprocess.run([sys.executable, "-B", *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("family", ["embedding", "jagged", "quantize", "sparse"])
def test_cases(family):
    run(CASES / "run.py", "serrate", CASES / "cases.json", "--family", family)


def test_reported_troubles():
    run("-m", "pytest", "-p", "no:cacheprovider", CASES / "test_reports.py")
