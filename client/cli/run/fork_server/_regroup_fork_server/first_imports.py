"""Reads a script, without running it, to find the imports that it begins with.

Only those can be made ahead with no change to what the script does. Any statement before an import may be
there for its sake, as one that sets CUDA_VISIBLE_DEVICES or sys.path is."""

from __future__ import annotations

import ast
import importlib.util
import os
import re
import sys
from collections.abc import Iterable
from importlib.machinery import ModuleSpec, PathFinder
from typing import NamedTuple

# These keep nothing from their import that must differ between processes, but the seeds that member.py sets.
_SHARED = {
    "accelerate",
    "datasets",
    "numpy",
    "peft",
    "regroup",
    "safetensors",
    "tokenizers",
    "torch",
    "torchvision",
    "transformers",
}

# Each member imports these itself, and they do not mind if the shared ones have come first.
_PASSED_OVER = {
    "PIL",
    "click",
    "einops",
    "hydra",
    "matplotlib",
    "mlflow",
    "omegaconf",
    "pandas",
    "requests",
    "rich",
    "scipy",
    "sklearn",
    "tqdm",
    "typing_extensions",
    "wandb",
    "yaml",
}

# So too Lightning, whose import reads RANK. It imports PyTorch, which can be shared.
_LIGHTNING = {"lightning", "pytorch_lightning", "regroup.lightning"}

# PyTorch imports its compiler for the first optimizer or DDP wrapper, which would hold up all the members
# that wait for a replacement. The import reads these variables, so it must not come before a script sets one.
_COMPILER = "torch._dynamo"
_COMPILERS_VARIABLE = re.compile(
    rb"""["'][A-Z_]*(DYNAMO|INDUCTOR|COMPILE|TRITON|AOT|AUTOTUN|CUTLASS|_TMA|CXX|TMPDIR)[A-Z_]*["']"""
)

# What modules commonly call to define their constants.
_HARMLESS_CALLS = {
    "Path",
    "TypeVar",
    "int",
    "logging.getLogger",
    "os.environ.get",
    "os.getenv",
    "os.path.abspath",
    "os.path.dirname",
    "os.path.join",
    "re.compile",
}

_FILES_MAX = 500


class Import(NamedTuple):
    module: str
    names: tuple[str, ...] = ()  # those after "from module import"


class FirstImports:
    """Follows the script from its first line, and into the modules that it imports.

    Attributes:
        imports: Those that can be shared, in their order. Empty unless they lead to PyTorch.
        obstacle: Why they do not, in a script that uses PyTorch. Otherwise empty.
    """

    def __init__(self, folder: str, more_shared: Iterable[str]) -> None:
        """The folder is the one that Python will put first on sys.path."""
        self.imports: list[Import] = []
        self.obstacle = ""
        self._folder = folder
        self._shared = _SHARED | set(more_shared)
        self._specs: dict[str, ModuleSpec | None] = {}
        self._sources: list[bytes] = []
        self._first_action = ""  # the place of the first statement that may do more than define a name

    def read_script(self, path: str) -> None:
        self._read_file(path, package="", is_main=True)
        self._finish()

    def read_module(self, name: str) -> None:
        spec = self._read_module(name, is_main=True)
        if spec is not None and spec.submodule_search_locations is not None:
            self._read_module(f"{name}.__main__", is_main=True)
        self._finish()

    def _finish(self) -> None:
        needs_pytorch = {"torch", "regroup.torch", "regroup.accelerate", "regroup.transformers"}
        needs_pytorch |= {"accelerate", "peft", "torchvision", "transformers"}
        if not any(_is_within(item.module, needs_pytorch) for item in self.imports):
            self.imports = []
            if self._first_action and self._mentions(re.compile(rb"(import|from) (regroup\.)?torch\b")):
                self.obstacle = f"{self._first_action} comes before the import of PyTorch"
            return
        if not self._mentions(_COMPILERS_VARIABLE):
            self.imports.append(Import(_COMPILER))

    def _mentions(self, pattern: re.Pattern[bytes]) -> bool:
        return any(pattern.search(source) for source in self._sources)

    def _note_action(self, place: str) -> None:
        self._first_action = self._first_action or place

    def _read_file(self, path: str, *, package: str, is_main: bool) -> None:
        with open(path, "rb") as file:
            source = file.read()
        self._sources.append(source)
        for statement in ast.parse(source, path).body:
            if isinstance(statement, (ast.Import, ast.ImportFrom)):
                self._follow_statement(statement, package)
            elif not _only_defines(statement, is_main=is_main):
                self._note_action(f"line {statement.lineno} of {path}")

    def _follow_statement(self, statement: ast.Import | ast.ImportFrom, package: str) -> None:
        if isinstance(statement, ast.Import):
            for alias in statement.names:
                self._follow(Import(alias.name))
            return
        module = importlib.util.resolve_name("." * statement.level + (statement.module or ""), package)
        self._follow(Import(module, tuple(alias.name for alias in statement.names)))

    def _follow(self, item: Import) -> None:
        top = item.module.partition(".")[0]
        is_own = is_in_folder(top, self._folder)
        whole_names = [item.module, *(f"{item.module}.{name}" for name in item.names)]
        if not is_own and any(_is_within(name, _LIGHTNING) for name in whole_names):
            self._share(Import("torch"))
        elif not is_own and top in self._shared:
            self._share(item)
        elif not is_own and (top in _PASSED_OVER or top in sys.stdlib_module_names):
            return
        elif is_own or not self._first_action:  # after which own modules are read only for what they mention
            if self._read_module(item.module) is None:
                self._note_action(f"the import of {item.module}")
            for name in whole_names[1:]:  # some of which may be modules
                self._read_module(name)

    def _share(self, item: Import) -> None:
        if not self._first_action:
            self.imports.append(item)

    def _read_module(self, name: str, *, is_main: bool = False) -> ModuleSpec | None:
        """Reads it once, after the packages that it is in. None if there is no such module."""
        if name in self._specs:
            return self._specs[name]
        package = name.rpartition(".")[0]
        spec = self._find(name, self._read_module(package) if package else None)
        if name in self._specs:  # its package has imported it
            return spec
        self._specs[name] = spec
        if spec is None or spec.origin is None:  # the latter is a folder with no __init__.py
            return spec
        if spec.origin.endswith(".py") and os.path.isfile(spec.origin) and len(self._sources) < _FILES_MAX:
            self._read_file(spec.origin, package=spec.parent or "", is_main=is_main)
        else:
            self._note_action(f"the import of {name}")
        return spec

    def _find(self, name: str, package: ModuleSpec | None) -> ModuleSpec | None:
        if "." not in name:
            in_folder = PathFinder.find_spec(name, [self._folder])
            if in_folder is not None and in_folder.origin is not None:
                return in_folder
            return importlib.util.find_spec(name) or in_folder
        if package is None or package.submodule_search_locations is None:
            return None
        # Under its last name alone, since the finder would look for the package among the imported modules.
        found = PathFinder.find_spec(name.rpartition(".")[2], list(package.submodule_search_locations))
        if found is not None:
            found.name = name
        return found


def is_in_folder(module: str, folder: str) -> bool:
    """Whether the folder has a module that would hide any other of that name."""
    spec = PathFinder.find_spec(module, [folder])
    return spec is not None and spec.origin is not None


def _is_within(module: str, packages: set[str]) -> bool:
    return any(f"{module}.".startswith(f"{package}.") for package in packages)


def _only_defines(statement: ast.stmt, *, is_main: bool) -> bool:
    """Whether it leaves later imports as they are. Decorators and the bodies of classes are trusted to."""
    if isinstance(statement, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Pass)):
        return True
    if isinstance(statement, ast.Expr):
        return isinstance(statement.value, ast.Constant)  # a docstring
    if isinstance(statement, ast.If) and not statement.orelse:
        condition = ast.unparse(statement.test)
        return condition.endswith("TYPE_CHECKING") or (condition == "__name__ == '__main__'" and not is_main)
    if isinstance(statement, (ast.Assign, ast.AnnAssign)):
        targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
        called = {ast.unparse(node.func) for node in ast.walk(statement) if isinstance(node, ast.Call)}
        return all(isinstance(target, ast.Name) for target in targets) and called <= _HARMLESS_CALLS
    return False
