"""Tells installed libraries from the user's own code, which may have the same names and never runs ahead."""

from __future__ import annotations

import importlib.util
import os
import sys
from collections.abc import Collection
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

_STANDARD_LIBRARY = Path(os.__file__).parent


class Libraries:
    def __init__(self, script_folder: str, named: Collection[str]) -> None:
        """Those that the user has named, and regroup, count wherever they are but in the script's folder."""
        self._folder = script_folder
        self._named = {"regroup", *named}
        self._loaded_by_python = set(sys.modules)

    def find(self, name: str) -> ModuleSpec | None:
        """A top-level module as the script would, for which Python puts its folder first on sys.path."""
        if in_folder := self._find_in_folder(name):
            return in_folder
        if name in sys.modules:
            spec: ModuleSpec | None = getattr(sys.modules[name], "__spec__", None)
            return spec
        return importlib.util.find_spec(name) or PathFinder.find_spec(name, [self._folder])

    def _find_in_folder(self, name: str) -> ModuleSpec | None:
        """A folder with no __init__.py hides no other module, and so does not count."""
        spec = PathFinder.find_spec(name, [self._folder])
        return spec if spec is not None and spec.origin is not None else None

    def has(self, name: str) -> bool:
        if self._find_in_folder(name):
            return False
        spec = self.find(name)
        if spec is None:
            return name in sys.modules  # made up by another module
        if not spec.has_location and not spec.submodule_search_locations:
            return True  # built in
        path = Path(spec.origin or next(iter(spec.submodule_search_locations or [])))
        if not {"site-packages", "dist-packages"}.isdisjoint(path.parts):
            return True
        if path.is_relative_to(_STANDARD_LIBRARY) or name in self._named:
            return True
        folder = path.parent.parent if path.stem == "__init__" else path.parent
        return any(folder.glob("*.dist-info"))  # as after pip install --target

    def find_own_among_imported(self) -> str:
        """A module that a library has imported, and that is the user's or is hidden by one. Or nothing."""
        for name in [name for name in sys.modules if "." not in name and name != "__main__"]:
            if self._find_in_folder(name) or (name not in self._loaded_by_python and not self.has(name)):
                return name
        return ""

    def has_own_customization(self) -> bool:
        """Such a module is there to run in each process. Debian's only sets up its crash reports."""
        specs = [PathFinder.find_spec(name) for name in ("sitecustomize", "usercustomize")]
        return any(spec and spec.origin and Path(spec.origin).parent != _STANDARD_LIBRARY for spec in specs)
