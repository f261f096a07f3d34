"""Reads a script, without running it, to find the imports that it begins with.

Only those can be made ahead with no change to what the script does. Any statement before an import may be
there for its sake, as one that sets CUDA_VISIBLE_DEVICES or sys.path is."""

from __future__ import annotations

import ast
import importlib.util
import os
import re
import sys
from collections.abc import Collection
from importlib.machinery import ModuleSpec, PathFinder
from typing import NamedTuple

from _regroup_fork_server.libraries import Libraries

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
    "filelock",
    "hydra",
    "jinja2",
    "matplotlib",
    "mlflow",
    "omegaconf",
    "pandas",
    "psutil",
    "requests",
    "rich",
    "scipy",
    "sklearn",
    "tiktoken",
    "tqdm",
    "typing_extensions",
    "wandb",
    "yaml",
}

# So too Lightning, whose import reads RANK. It imports PyTorch, which can be shared.
_LIGHTNING = {"lightning", "pytorch_lightning", "regroup.lightning"}

_NEED_PYTORCH = {
    "accelerate",
    "peft",
    "regroup.accelerate",
    "regroup.torch",
    "regroup.transformers",
    "torch",
    "torchvision",
    "transformers",
}

# PyTorch imports its compiler for the first optimizer or DDP wrapper, which would hold up all the members
# that wait for a replacement. The import reads these variables, so it must not come before a script sets one.
COMPILER = "torch._dynamo"
_COMPILERS_VARIABLE = re.compile(rb"(TORCHDYNAMO|TORCH_COMPILE|INDUCTOR|TRITON)_[A-Z]|\bTMPDIR\b")

# What modules commonly call to define their constants.
_HARMLESS_CALLS = {
    "Path",
    "Path(__file__).resolve",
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
        obstacle: Why PyTorch, or a library on top of it, is not among them. Or empty.
        libraries: Tells those from the user's own code.
    """

    def __init__(self, folder: str, more_shared: Collection[str]) -> None:
        """The folder is the one that Python will put first on sys.path."""
        self.imports: list[Import] = []
        self.obstacle = ""
        self.libraries = Libraries(folder, more_shared)
        self._shared = _SHARED | set(more_shared)
        self._specs: dict[str, ModuleSpec | None] = {}
        self._sources: list[bytes] = []
        self._nested: list[Import] = []
        self._too_late: list[str] = []
        self._first_action = ""  # the place of the first statement that may do more than define a name

    def read_script(self, path: str) -> None:
        self._read_file(path, package="", is_main=True)
        self._read_nested_imports()
        self._finish()

    def read_module(self, name: str) -> None:
        spec = self._read_module(name, is_main=True)
        if spec is not None and spec.submodule_search_locations is not None:
            self._read_module(f"{name}.__main__", is_main=True)
        self._read_nested_imports()
        self._finish()

    def _finish(self) -> None:
        if not any(_is_within(item.module, _NEED_PYTORCH) for item in self.imports):
            self.imports = []
        elif not any(_COMPILERS_VARIABLE.search(source) for source in self._sources):
            self.imports.append(Import(COMPILER))
        ahead = {item.module.partition(".")[0] for item in self.imports}
        for module in self._too_late:
            package = module.partition(".")[0]
            if _is_within(module, _NEED_PYTORCH) and package not in ahead and package != "regroup":
                self.obstacle = f"{self._first_action} comes before the import of {package}"
                return

    def _note_action(self, place: str) -> None:
        self._first_action = self._first_action or place

    def _read_file(self, path: str, *, package: str, is_main: bool) -> None:
        with open(path, "rb") as file:
            source = file.read()
        self._sources.append(source)
        tree = ast.parse(source, path)
        for statement in tree.body:
            if isinstance(statement, (ast.Import, ast.ImportFrom)):
                for item in _imports_of(statement, package):
                    self._follow(item)
            elif not _only_defines(statement, is_main=is_main):
                self._note_action(f"line {statement.lineno} of {path}")
        for node in ast.walk(tree):
            if isinstance(node, (ast.Import, ast.ImportFrom)) and node not in tree.body:
                self._nested += _imports_of(node, package)

    def _read_nested_imports(self) -> None:
        """Those inside functions and conditions are never made ahead, but their modules may set variables."""
        self._note_action("the start of a function or condition")
        while self._nested:
            self._follow(self._nested.pop())

    def _follow(self, item: Import) -> None:
        top = item.module.partition(".")[0]
        whole_names = [item.module, *(f"{item.module}.{name}" for name in item.names)]
        is_library = self.libraries.has(top)
        if is_library and any(_is_within(name, _LIGHTNING) for name in whole_names):
            self._share(Import("torch"))
        elif is_library and top in self._shared:
            self._share(item)
        elif is_library and (top in _PASSED_OVER or top in sys.stdlib_module_names):
            return
        elif not is_library or not self._first_action:  # later, own modules are read for what they mention
            had_acted = bool(self._first_action)
            is_found = self._read_module(item.module) is not None
            for name in whole_names[1:]:  # some of which may be modules
                self._read_module(name)
            if not had_acted and (not is_found or (is_library and self._first_action)):
                self._first_action = f"the import of {item.module}"

    def _share(self, item: Import) -> None:
        if self._first_action:
            self._too_late.append(item.module)
        else:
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
            return self.libraries.find(name)
        if package is None or package.submodule_search_locations is None:
            return None
        # Under its last name alone, since the finder would look for the package among the imported modules.
        found = PathFinder.find_spec(name.rpartition(".")[2], list(package.submodule_search_locations))
        if found is not None:
            found.name = name
        return found


def _imports_of(statement: ast.Import | ast.ImportFrom, package: str) -> list[Import]:
    if isinstance(statement, ast.Import):
        return [Import(alias.name) for alias in statement.names]
    if statement.level > len(package.split(".") if package else []):
        return []  # it would raise
    module = importlib.util.resolve_name("." * statement.level + (statement.module or ""), package)
    return [Import(module, tuple(alias.name for alias in statement.names))]


def _is_within(module: str, packages: set[str]) -> bool:
    return any(f"{module}.".startswith(f"{package}.") for package in packages)


def _is_passed_over(statement: ast.stmt) -> bool:
    if not isinstance(statement, (ast.Import, ast.ImportFrom)):
        return False
    imports = _imports_of(statement, "")
    return bool(imports) and all(_is_within(item.module, _PASSED_OVER) for item in imports)


def _only_defines(statement: ast.stmt, *, is_main: bool) -> bool:
    """Whether it leaves later imports as they are. Decorators and the bodies of classes are trusted to."""
    if isinstance(statement, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Pass)):
        return True
    if isinstance(statement, ast.Expr):
        return isinstance(statement.value, ast.Constant)  # a docstring
    if isinstance(statement, ast.If) and not statement.orelse:
        condition = ast.unparse(statement.test)
        return condition.endswith("TYPE_CHECKING") or (condition == "__name__ == '__main__'" and not is_main)
    if isinstance(statement, ast.Try):  # as around an optional import
        handlers = [inner for handler in statement.handlers for inner in handler.body]
        inside = [*statement.body, *handlers, *statement.orelse, *statement.finalbody]
        return all(_is_passed_over(inner) or _only_defines(inner, is_main=is_main) for inner in inside)
    if isinstance(statement, (ast.Assign, ast.AnnAssign)):
        targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
        called = {ast.unparse(node.func) for node in ast.walk(statement) if isinstance(node, ast.Call)}
        return all(isinstance(target, ast.Name) for target in targets) and called <= _HARMLESS_CALLS
    return False
