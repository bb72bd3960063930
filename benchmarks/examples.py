"""The scripts in examples/, as modules of either framework."""

import re
from pathlib import Path
from types import ModuleType

FOLDER = Path(__file__).parent.parent / "examples"


def example(name: str, framework: ModuleType) -> ModuleType:
    """The script with the framework's name in its imports, and no other change."""
    path = FOLDER / f"{name}.py"
    source = re.sub(
        r"^(import|from) serrate\b", rf"\1 {framework.__name__}", path.read_text(), flags=re.M
    )
    module = ModuleType(name)
    exec(compile(source, path, "exec"), vars(module))
    return module
