"""The Python package's public names and parameters, read from its source so that PyTorch is not needed."""

import ast

MODULES = ("regroup", "regroup.tcp", "regroup.backend", "regroup.torch")


def parse(root, module):
    path = root / module.replace(".", "/")
    return ast.parse((path / "__init__.py" if path.is_dir() else path.with_suffix(".py")).read_text())


def assigned(node):
    targets = node.targets if isinstance(node, ast.Assign) else [getattr(node, "target", None)]
    return [target for target in targets if target]


def names_of(node):
    if isinstance(node, (ast.FunctionDef, ast.ClassDef)):
        return [node.name]
    return [target.id for target in assigned(node) if isinstance(target, ast.Name)]


def find(root, module, name):
    """The definition, wherever it was imported from. None for a module."""
    for node in parse(root, module).body:
        if name in names_of(node):
            return node
        if isinstance(node, ast.ImportFrom) and name in (alias.name for alias in node.names):
            return find(root, node.module, name) if node.module != module else None
    raise LookupError(f"{module} has no {name}")


def public_names(tree):
    for node in tree.body:
        if "__all__" in names_of(node):
            return ast.literal_eval(node.value)
    return [name for node in tree.body for name in names_of(node) if not name.startswith("_")]


def function_facts(path, function):
    if any(ast.unparse(decorator).endswith("property") for decorator in function.decorator_list):
        return
    signature = function.args
    positional = [argument.arg for argument in signature.posonlyargs + signature.args]
    yield from (f"{path}: takes {name} at {at}" for at, name in enumerate(positional) if name != "self")
    yield from (f"{path}: takes {argument.arg}" for argument in signature.kwonlyargs)
    yield from (
        f"{path}: takes {mark}" for mark, rest in (("*", signature.vararg), ("**", signature.kwarg)) if rest
    )
    # A new parameter that has no default takes the lowest of these away.
    most = len(positional) + len(signature.kwonlyargs)
    fewest = most - len(signature.defaults) - sum(default is not None for default in signature.kw_defaults)
    yield from (f"{path}: runs with {count} arguments" for count in range(fewest, most + 1))


def class_facts(path, definition):
    yield from (f"{path}: is a {ast.unparse(base)}" for base in definition.bases)
    for node in definition.body:
        for name in names_of(node):
            if not name.startswith("_") or name.endswith("__"):
                yield from facts_of(f"{path}.{name}", node)
    for node in ast.walk(definition):
        for target in assigned(node):
            if (
                (text := ast.unparse(target)).startswith("self.")
                and text[5] != "_"
                and text[5:].isidentifier()
            ):
                yield f"{path}.{text[5:]}"


def facts_of(path, node):
    yield path
    if isinstance(node, ast.FunctionDef):
        yield from function_facts(path, node)
    elif isinstance(node, ast.ClassDef):
        yield from class_facts(path, node)


def facts(root):
    for module in MODULES:
        for name in public_names(parse(root, module)):
            yield from facts_of(f"{module}.{name}", find(root, module, name))
