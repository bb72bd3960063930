"""Writes docs/coverage.md from the operator registry and the public `__all__` lists.

With `--check` it only says whether the page is current.
"""

import sys
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator
from importlib import import_module
from pathlib import Path
from types import ModuleType

import serrate
import serrate.operators.everything
from serrate.core.operator import Api, Operator
from serrate.core.registry import FUNCTIONS, OPERATORS

PAGE = Path(__file__).parent.parent / "docs" / "coverage.md"
FORMS = {Api.FUNCTION: "f", Api.METHOD: "m", Api.INPLACE: "i", Api.FBGEMM: "fbgemm"}
# Public packages that `serrate.__all__` does not lead to.
OTHER_PACKAGES = ["serrate.rec", "serrate.tables"]

INTRODUCTION = """\
# Coverage

Every operator and public name. `make stubs` writes this page from the code.

## Operators

There are {count}, not counting aliases. Those of a family that are alike share a row.

| Column | Meaning |
|---|---|
| Forms | f: `serrate.NAME`; m: `tensor.NAME`; i: `tensor.NAME_`; o: takes `out=`; \
fbgemm: `serrate.ops.fbgemm.NAME` |
| Grad | It has a derivative |
| Jagged | It takes a [jagged tensor](jagged.md), at least along its dense dimensions |
| Complex | It takes complex numbers |

"parts" marks an operator that is written in others, and can do what they can.
"""


def traits(op: Operator) -> tuple[str, ...]:
    """The cells of its row."""
    forms = [letter for form, letter in FORMS.items() if form in op.api]
    if op.out and Api.FUNCTION in op.api:
        forms.append("o")
    otherwise = "parts" if op.kind == "composite" else "no"
    abilities = (
        any(op.formulas.values()),
        op.elementwise or op.meets_jagged,
        op.kind == "view" or op.takes_complex or op.for_complex is not None,
    )
    return " ".join(forms), *("yes" if each else otherwise for each in abilities)


def family(op: Operator) -> str:
    module = op.definition.__module__.removeprefix("serrate.").removeprefix("operators.")
    return module.partition(".")[0].replace("_", " ")


def public_operators() -> list[Operator]:
    return [op for op in OPERATORS.values() if op.api is not Api.INTERNAL]


def operator_table() -> Iterator[str]:
    rows: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for op in public_operators():
        rows[family(op), *traits(op)] += [op.name, *op.aliases]
    yield "| Family | Operators | Forms | Grad | Jagged | Complex |\n|---|---|---|---|---|---|"
    previous = None
    for (name, *cells), operators in sorted(rows.items()):
        heading = "" if name == previous else f"**{name}**"
        yield f"| {heading} | `{' '.join(sorted(operators))}` | {' | '.join(cells)} |"
        previous = name


def public_modules() -> dict[str, list[str]]:
    """The names in each, less its submodules."""
    found: dict[str, list[str]] = {}
    waiting = [serrate, *map(import_module, OTHER_PACKAGES)]
    for module in waiting:
        things = {name: getattr(module, name) for name in getattr(module, "__all__", ())}
        inner = [name for name, each in things.items() if isinstance(each, ModuleType)]
        found[module.__name__] = sorted(things.keys() - inner)
        waiting += [things[name] for name in inner if things[name] not in waiting]
    found["serrate"] = [name for name in found["serrate"] if name not in FUNCTIONS]
    return found


def listing(title: str, names: Iterable[str]) -> str:
    return f"### {title}\n\n```text\n{textwrap.fill(' '.join(names), 100)}\n```\n"


def name_lists() -> Iterator[str]:
    modules = public_modules()  # First, since a module may register operators as it loads.
    operators = {name for op in public_operators() for name in (op.name, *op.aliases)}
    modules["serrate.Tensor"] = [
        name
        for name in dir(serrate.Tensor)
        if name[0] != "_" and name.removesuffix("_") not in operators
    ]
    del modules["serrate.nn.modules"]  # The names of `serrate.nn` again.
    for module, names in sorted(modules.items()):
        if names:
            yield listing(f"`{module}`", names)


def page() -> str:
    names = list(name_lists())
    return "\n".join(
        [
            INTRODUCTION.format(count=len(public_operators())),
            *operator_table(),
            "\n## Other names\n\nThe operators above are not listed again under `serrate` and "
            "`serrate.Tensor`.\n",
            *names,
        ]
    )


def main() -> int:
    text = page()
    if "--check" not in sys.argv:
        PAGE.write_text(text, encoding="utf-8")
    elif not PAGE.exists() or PAGE.read_text(encoding="utf-8") != text:
        print(f"{PAGE.name} is out of date; run `make stubs`")
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
