"""What a program can rely on, read the same way from the release and from today's source."""

import ast
import importlib.util
import inspect
import shutil
import sys

import torch


def copy_as_pip_installs(checkout, site):
    folder = shutil.copytree(checkout / "torch-ext" / "bitsieve", site / "bitsieve")
    shutil.copy(checkout / "scripts" / "ops_namespace.py", folder / "_ops.py")
    return folder


def import_as_pip_installs(checkout, site):
    """Only under the name `bitsieve` are the operators in the namespace that programs store."""
    folder = copy_as_pip_installs(checkout, site)
    spec = importlib.util.spec_from_file_location("bitsieve", folder / "__init__.py")
    sys.modules["bitsieve"] = package = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)
    return package


def public_names(owner, prefix=""):
    """Yield each dotted name under a module or a class, with its value."""
    if inspect.ismodule(owner):
        names = owner.__all__
    else:
        names = [name for name in vars(owner) if not name.startswith("_")]
    for name in names:
        yield prefix + name, (value := getattr(owner, name))
        if inspect.ismodule(value) or inspect.isclass(value):
            yield from public_names(value, f"{prefix}{name}.")


def signature(function):
    """As source text, without annotations."""
    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([p.replace(annotation=p.empty) for p in parameters]))


def flags(script):
    """Read from the source, because some scripts load a model before they could be asked."""
    return [
        argument.value
        for node in ast.walk(ast.parse(script.read_text()))
        if isinstance(node, ast.Call) and getattr(node.func, "attr", "") == "add_argument"
        for argument in node.args
    ]


def operators(program):
    targets = [node.target for node in program.graph.nodes]
    called = {target.name() for target in targets if isinstance(target, torch._ops.OpOverload)}
    return {name for name in called if name.startswith("bitsieve::")}
