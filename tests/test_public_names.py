"""Public names are promised for good, so adding one is a decision, and removing one is a break."""

import importlib
import inspect
import subprocess
import sys
from pathlib import Path

import serrate

PINNED = Path(__file__).with_name("public_names.txt")
MODULES = [
    *(f"serrate.{name}" for name in ("amp", "cpu", "cpu.amp", "cuda.amp", "func", "library")),
    *(f"serrate.{name}" for name in ("multiprocessing", "profiler", "utils")),
    *(f"serrate.autograd.{name}" for name in ("functional", "graph", "profiler")),
    *(f"serrate.utils.{name}" for name in ("checkpoint", "data")),
    *(f"serrate.{name}" for name in ("masked", "signal", "signal.windows", "special")),
    "serrate",
    "serrate.linalg",
    "serrate.export",
    "serrate.serialization",
    *(f"serrate.distributions{name}" for name in ("", ".constraints", ".transforms", ".utils")),
    *(
        f"serrate.{name}"
        for name in ("autograd", "cuda", "fft", "lang", "nested", "optim", "random")
    ),
    *(f"serrate.{name}" for name in ("accelerator", "backends", "mps", "sparse", "testing", "xpu")),
    *(f"serrate.backends.{name}" for name in ("cuda", "cudnn", "mkldnn", "mps")),
    *(f"serrate.nn{name}" for name in ("", ".attention", ".functional", ".init", ".utils")),
    *(f"serrate.nn.{name}" for name in ("grad", "parallel", "parameter")),
    *(f"serrate.nn.modules.{name}" for name in ("module", "utils")),
    *(f"serrate.nn.utils.{name}" for name in ("parametrizations", "parametrize", "rnn")),
    *(f"serrate.optim.{name}" for name in ("lr_scheduler", "swa_utils")),
    *(f"serrate.{name}" for name in ("rec", "rec.quant", "tables")),
    *(f"serrate.ao.{name}" for name in ("quantization", "nn.quantized.dynamic")),
]


def public_things():
    things = {}
    for name in MODULES:
        module = importlib.import_module(name)
        things |= {f"{name}.{each}": getattr(module, each) for each in module.__all__}
    for name, owner in {
        "serrate.Tensor": serrate.Tensor,
        "serrate.nn.Module": serrate.nn.Module,
        "serrate.ops.fbgemm": serrate.ops.fbgemm,
    }.items():
        things |= {f"{name}.{each}": getattr(owner, each) for each in dir(owner) if each[0] != "_"}
    return things


def test_the_names_are_the_pinned_ones():
    """After adding a name, run this file as a script to pin it."""
    assert sorted(public_things()) == PINNED.read_text().split()


def test_every_function_and_class_has_a_docstring():
    documented = {
        name: each
        for name, each in public_things().items()
        if inspect.isroutine(each) or inspect.isclass(each) or isinstance(each, property)
    }
    assert [name for name, each in documented.items() if not inspect.getdoc(each)] == []


def test_importing_loads_only_what_a_first_tensor_needs():
    script = "import sys, serrate; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert not loaded & {"llvmlite", "ml_dtypes", "duckdb", "rich", "typer", "safetensors", "torch"}


if __name__ == "__main__":
    PINNED.write_text("".join(f"{name}\n" for name in sorted(public_things())))
