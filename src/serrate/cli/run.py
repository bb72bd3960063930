"""`serrate run`: Python itself, with our stand-ins for PyTorch first on its path.

So a script starts and ends exactly as it would under `python`, and every process that it starts
inherits the stand-ins through the environment.
"""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

from serrate import redirect

USAGE = "Usage: serrate run SCRIPT [ARGS]...\n       serrate run -m MODULE [ARGS]..."
SUMMARY = "Run a program in which torch, torchrec and fbgemm_gpu are serrate."


def run_program(arguments: list[str]) -> NoReturn:
    if not arguments:
        print(f"{USAGE}\n\nError: name a script or a module.", file=sys.stderr)
        sys.exit(2)
    if arguments[0] in ("-h", "--help"):
        print(f"{USAGE}\n\n  {SUMMARY}\n  Python's own options, such as -u, may come first.")
        sys.exit(0)
    folders = [str(Path(redirect.__file__).with_name("site")), os.environ.get("PYTHONPATH")]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, folders))}
    command = [sys.executable, *arguments]
    if sys.platform != "win32":
        os.execve(sys.executable, command, environment)

    # On Windows, `exec` would give the prompt back while the program still runs.
    import subprocess

    signal.signal(signal.SIGINT, lambda *_: None)  # The program gets Ctrl-C too, and decides.
    sys.exit(subprocess.call(command, env=environment))
