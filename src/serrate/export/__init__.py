"""Freezes a module into a plan for serving. The package itself can be called, as `export` is."""

import sys
from types import ModuleType

from serrate.export.errors import ExportError
from serrate.export.plans import ExportedProgram, export, load, save

__all__ = ["ExportError", "ExportedProgram", "export", "load", "save"]


class _Callable(ModuleType):
    __call__ = staticmethod(export)


sys.modules[__name__].__class__ = _Callable
