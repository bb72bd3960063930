"""The import hook. The modules in `site/` install it when a program first imports one of them."""

import re
import sys
from functools import cache
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import FrameType, ModuleType
from typing import Any

from serrate.core.errors import lacking
from serrate.redirect.paths import VIEWS, is_redirected, twin_of
from serrate.version import __version__

API_VERSION = "2.13.0"


class _Finder:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if not is_redirected(name):
            return None
        if name not in VIEWS and not twin_of(name):
            raise ModuleNotFoundError(
                f"No module named {name!r}: serrate lacks it; docs/coverage.md lists what it has",
                name=name,
            )
        return ModuleSpec(name, self)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        """An import gives whatever is in `sys.modules` after this."""
        _enter_all(module.__name__)


def _enter_all(name: str) -> None:
    """Loading one of our packages may load others."""
    _enter(name)
    _enter("torch")


def _enter(name: str) -> ModuleType:
    """Enter a module under their name, and what their module would have imported."""
    twin = twin_of(name)
    module = sys.modules[name] = import_module(twin) if twin else _view(name)
    if twin and "__all__" in vars(module):  # Not our inner modules, which this would slow.
        _hook_attributes(module, name)
    # Importing a submodule later would set it on its package, over any function of that name.
    for child in list(vars(module)) if twin else ():
        if f"{twin}.{child}" in sys.modules:
            _enter(f"{name}.{child}")
    for path in VIEWS:
        parent, _, child = path.rpartition(".")
        if parent == name and path not in sys.modules and not twin_of(path):
            view = _enter(path)
            if child not in getattr(module, "__all__", ()):
                setattr(module, child, view)
    return module


@cache
def _hook_attributes(module: ModuleType, path: str) -> None:
    """Say what we lack, and enter the submodules that are loaded when they are first asked for."""
    load_lazily = vars(module).get("__getattr__")

    def __getattr__(name: str) -> Any:
        if (path, name) == ("torch", "__version__"):
            return _version_for(sys._getframe(1))
        if load_lazily is None:
            raise lacking(path, name)
        loaded = len(sys.modules)
        try:
            found = load_lazily(name)
        except AttributeError as error:
            if repr(name) not in str(error):  # Something that it loads is at fault.
                raise
            raise lacking(path, name) from None
        if len(sys.modules) != loaded:
            _enter_all(path)
        return found

    vars(module)["__getattr__"] = __getattr__


@cache
def _view(name: str) -> ModuleType:
    def __getattr__(wanted: str) -> Any:
        is_shown = wanted == "__all__" or not wanted.startswith("__")
        for source in map(import_module, VIEWS[name] if is_shown else ()):
            if hasattr(source, wanted):
                return getattr(source, wanted)
        raise lacking(name, wanted)

    module = ModuleType(name)
    spec = ModuleSpec(name, None, is_package=True)
    vars(module).update(__getattr__=__getattr__, __path__=[], __spec__=spec)
    return module


def _numbers(version: Any) -> tuple[int, ...]:
    if not isinstance(version, tuple):
        version = re.findall(r"\d+", re.split(r"[^\d.]", str(version))[0])
    return (*map(int, version), 0, 0, 0)[:3]


class Version(str):
    """It is ordered by its numbers, against text such as "2.4" or a tuple such as `(2, 4)`."""

    def __lt__(self, other: Any) -> bool:
        return _numbers(str(self)) < _numbers(other)

    def __le__(self, other: Any) -> bool:
        return _numbers(str(self)) <= _numbers(other)

    def __gt__(self, other: Any) -> bool:
        return not self <= other

    def __ge__(self, other: Any) -> bool:
        return not self < other


def _version_for(caller: FrameType) -> str:
    """`torch` and `serrate` are one object, so its version depends on which the caller means."""
    if "serrate" in caller.f_globals or "serrate" in caller.f_code.co_names:
        return __version__
    return Version(f"{API_VERSION}+serrate.{__version__}")


def stand_in(name: str) -> None:
    """Take the place of the module in `site/` that is being imported, and of all below it."""
    if not any(isinstance(each, _Finder) for each in sys.meta_path):
        sys.meta_path.insert(0, _Finder())
        del vars(_enter("torch"))["__version__"]  # From now on, `_version_for` gives it.
    _enter_all(name)
