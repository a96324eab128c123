"""Lets `pickle.loads` find what has moved or gone.

Pickle imports a class's module by name, which imports convexreg first and so installs this finder.
"""

from __future__ import annotations

import sys
from collections.abc import Collection, Mapping, Sequence
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from pkgutil import resolve_name
from types import ModuleType
from typing import Any


class Retired:
    """The attributes of an object whose class is gone."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:  # pickle does not call it
        raise TypeError("This class is gone from convexreg. Its name serves only old pickles.")


def serve(moved: Mapping[str, str], retired: Collection[str]) -> None:
    sys.meta_path.insert(0, _Finder(moved, retired))


class _Finder:
    """Gives each module that the tables name a fallback for its lost attributes."""

    def __init__(self, moved: Mapping[str, str], retired: Collection[str]) -> None:
        self.moved, self.retired = moved, retired
        names = [name.split(".") for name in (*moved, *retired)]
        self.modules = {".".join(parts[:end]) for parts in names for end in range(2, len(parts))}
        # A module's name, unlike a class's, may itself be imported.
        self.modules |= {name for name in moved if name.islower()}

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self.modules:
            return None
        others = (finder for finder in sys.meta_path if not isinstance(finder, _Finder))
        spec = next(filter(None, (finder.find_spec(name, path) for finder in others)), None)
        if spec is None or spec.loader is None:
            spec = ModuleSpec(name, None, is_package=True)
        spec.loader = _Loader(spec.loader, self)
        return spec

    def look_up(self, module: str, attribute: str) -> Any:
        name = f"{module}.{attribute}"
        if name in self.retired:
            return Retired
        if name in self.moved:
            return resolve_name(self.moved[name])
        if module in self.moved and not attribute.startswith("__"):
            return getattr(resolve_name(self.moved[module]), attribute)
        raise AttributeError(f"module {module!r} has no attribute {attribute!r}")


class _Loader(Loader):
    """Adds the fallback, and leaves the rest to the module's own loader if it still has one."""

    def __init__(self, own: Loader | None, finder: _Finder) -> None:
        self.own, self.finder = own, finder

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = lambda name: self.finder.look_up(module.__name__, name)
        if self.own is not None and module.__spec__ is not None:
            module.__loader__ = module.__spec__.loader = self.own
            self.own.exec_module(module)
