"""help() is the reference for the Python package, so each public call must be documented in full."""

import dataclasses
import inspect
import re
import typing

import pytest
import regroup
import regroup.backend
import regroup.store
import regroup.subgroups
import regroup.torch
import regroup.transfer

# The special methods that a program uses. The arguments of __init__ are documented with their class.
SPECIAL_METHODS = ("__enter__", "__exit__", "__iter__", "__len__")


def public_names(module):
    if hasattr(module, "__all__"):
        return module.__all__
    names = []
    for name, value in vars(module).items():
        if not name.startswith("_") and getattr(value, "__module__", None) == module.__name__:
            names.append(name)
    return names


def public_methods(cls):
    """Gives the methods that the class itself defines, and its properties."""
    for name, member in vars(cls).items():
        if name.startswith("_") and name not in SPECIAL_METHODS:
            continue
        if isinstance(member, property):
            yield name, member
        elif inspect.isfunction(getattr(cls, name)):
            yield name, getattr(cls, name)


def public_api():
    api = {}
    for module in (
        regroup,
        regroup.tcp,
        regroup.backend,
        regroup.store,
        regroup.transfer,
        regroup.subgroups,
        regroup.torch,
    ):
        for name in public_names(module):
            value = getattr(module, name)
            path = f"{module.__name__}.{name}"
            if inspect.isfunction(value) or inspect.isclass(value):
                api[path] = value
            if inspect.isclass(value):
                for method_name, method in public_methods(value):
                    api[f"{path}.{method_name}"] = method
    return api


API = public_api()
FUNCTIONS = [path for path, value in API.items() if inspect.isfunction(value)]
CLASSES = [path for path, value in API.items() if inspect.isclass(value)]


def section(documented, title):
    """Gives the text under a heading such as "Args:". A docstring that is only inherited does not count."""
    docstring = inspect.cleandoc(documented.__doc__ or "")
    found = re.search(rf"^{title}:\n((?:    .*\n?)+)", docstring, re.MULTILINE)
    return found[1] if found else ""


def names_in(documented, title):
    return re.findall(r"^    \**(\w+): \S", section(documented, title), re.MULTILINE)


def parameters_of(function):
    return [name for name in inspect.signature(function).parameters if name != "self"]


def test_each_kind_of_public_name_is_found():
    assert {
        "regroup.join",
        "regroup.Group.steps",
        "regroup.Group.busy",
        "regroup.tcp.recv",
        "regroup.backend.Backend.report_mismatch",
        "regroup.torch.Batches.__iter__",
        "regroup.torch.State",
    } <= API.keys()


@pytest.mark.parametrize("path", API)
def test_it_has_a_docstring(path):
    assert API[path].__doc__


@pytest.mark.parametrize("path", FUNCTIONS)
def test_a_function_documents_its_parameters_and_its_result(path):
    function = API[path]
    assert names_in(function, "Args") == parameters_of(function)
    has_result = function.__annotations__["return"] not in (None, "None")
    assert bool(section(function, "Returns") or section(function, "Yields")) == has_result


@pytest.mark.parametrize("path", CLASSES)
def test_a_class_documents_its_parameters_or_its_fields(path):
    cls = API[path]
    if dataclasses.is_dataclass(cls) or typing.is_typeddict(cls):
        fields = [name for name in cls.__annotations__ if not name.startswith("_")]
        assert names_in(cls, "Attributes") == fields
    elif "__init__" in vars(cls):
        assert names_in(cls, "Args") == parameters_of(cls.__init__)
