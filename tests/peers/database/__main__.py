"""Print each failing entry with its reason, and the score."""

import argparse
import collections
import time
import traceback
from pathlib import Path

import torch

from tests.peers.database.entries import counted
from tests.peers.database.running import verdict


def main(arguments=None):
    parser = argparse.ArgumentParser("python -m tests.peers.database", description=__doc__)
    parser.add_argument("regex", nargs="?", default="", help="run only the entries that match")
    parser.add_argument("--traceback", action="store_true", help="show where each error arose")
    parser.add_argument("--times", action="store_true", help="show the slowest entries")
    parser.add_argument("--pin", action="store_true", help="update failing.txt for these entries")
    options = parser.parse_args(arguments)

    torch.set_num_threads(1)
    entries, failing, times = counted(options.regex), {}, collections.Counter()
    for entry in entries:
        start = time.process_time()
        failure = verdict(entry)
        times[entry.full_name] = time.process_time() - start
        if failure is not None:
            failing[entry.full_name] = failure.kind
            print(f"{failure.kind:8}{entry.full_name}: {failure.reason}", flush=True)
            if options.traceback:
                traceback.print_exception(failure.error)

    if options.times:
        slowest = ", ".join(f"{name} {seconds:.1f}" for name, seconds in times.most_common(20))
        print(f"{times.total():.1f} s of CPU: {slowest}")
    if options.pin:
        pinned = Path(__file__).with_name("failing.txt")
        names = set(pinned.read_text().split()) - times.keys() | failing.keys()
        pinned.write_text("".join(f"{name}\n" for name in sorted(names)))
    passed = len(entries) - len(failing)
    kinds = "".join(f", {n} {kind}" for kind, n in collections.Counter(failing.values()).items())
    print(f"{passed} of {len(entries)} entries pass ({passed / max(len(entries), 1):.1%}){kinds}")


if __name__ == "__main__":
    main()
