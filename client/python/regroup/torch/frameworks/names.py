"""Checks at import that a framework has the private names that regroup needs of it."""

import inspect
import operator
from collections.abc import Iterable
from typing import Any


class NameCheck:
    def __init__(self, framework: str, version: str, tested_version: str) -> None:
        self._framework = framework
        self._version = version
        self._tested_version = tested_version

    def require(self, owner: Any, names: str) -> None:
        """For the dotted names, apart by spaces, of a module or a class."""
        for name in names.split():
            try:
                operator.attrgetter(name)(owner)
            except AttributeError:
                raise self._lack(f"{owner.__name__}.{name}") from None

    def require_parameters(self, function: Any, names: str) -> None:
        for name in names.split():
            if name not in inspect.signature(function).parameters:
                raise self._lack(f"the parameter {name} of {function.__qualname__}")

    def require_in_instances(self, kind: type, names: str) -> None:
        used = names_used_by(kind.__mro__)
        for name in names.split():
            if name not in used:
                raise self._lack(f"the attribute {name} of a {kind.__name__}")

    def _lack(self, what: str) -> ImportError:
        return ImportError(
            f"regroup.{self._framework} needs {what}, which {self._framework} {self._version} lacks: "
            f"it is tested with {self._framework} {self._tested_version}"
        )


def names_used_by(kinds: Iterable[type]) -> set[str]:
    """A class does not show what its instances have, but the code of its methods names it."""
    members = [member for kind in kinds for member in vars(kind).values()]
    methods = [inspect.unwrap(member) for member in members if inspect.isfunction(member)]
    return {name for method in methods for name in method.__code__.co_names}
