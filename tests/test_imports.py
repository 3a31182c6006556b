"""The layout that docs/architecture.md describes, and the names that the package gives out."""

import ast
import importlib
import inspect
import re
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import pytest
from numba.core.dispatcher import Dispatcher

import connectionmind

ROOT = Path(__file__).parent.parent
PACKAGE = ROOT / "connectionmind"
MODULES = {
    ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): ast.parse(
        file.read_text(encoding="utf-8")
    )
    for file in PACKAGE.rglob("*.py")
}


def imported_by(module):
    """Inside functions and for typing too."""
    names = set()
    for node in ast.walk(MODULES[module]):
        if isinstance(node, ast.ImportFrom):
            assert not node.level
            for alias in node.names:
                submodule = f"{node.module}.{alias.name}"
                names.add(submodule if submodule in MODULES else node.module)
        elif isinstance(node, ast.Import):
            names.update(alias.name for alias in node.names)
    return names & MODULES.keys()


def test_no_modules_import_each_other():
    TopologicalSorter({module: imported_by(module) for module in MODULES}).prepare()


def test_a_package_imports_only_those_above_it_in_the_manual():
    manual = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
    table = manual.partition("## Packages")[2].partition("\n## ")[0]
    order = ["errors", *re.findall(r"^\| `(\w+)", table, re.M), "__main__"]
    for module in MODULES.keys() - {"connectionmind"}:
        place = order.index(module.split(".")[1])
        for imported in imported_by(module):
            assert order.index(imported.split(".")[1]) <= place, f"{module} imports {imported}"


def test_no_two_classes_share_a_name():
    names = Counter(
        node.name
        for tree in MODULES.values()
        for node in tree.body
        if isinstance(node, ast.ClassDef) and not node.name.startswith("_")
    )
    assert [name for name, count in names.items() if count > 1] == []


@pytest.mark.parametrize("name", connectionmind.__all__)
def test_a_public_call_describes_each_of_its_arguments(name):
    public = getattr(connectionmind, name)
    assert public.__doc__
    calls = [public]
    if inspect.isclass(public):
        calls = [getattr(public, each) for each in vars(public) if not each.startswith("_")]
    for call in calls:
        if not inspect.isfunction(call) and not inspect.ismethod(call):
            continue
        assert call.__doc__, call
        if "for the package's own use" not in call.__doc__:
            for argument in inspect.signature(call).parameters.keys() - {"self"}:
                assert f"{argument}:" in call.__doc__, (call, argument)


def is_in_the_caches_digest(module_name):
    source = Path(importlib.import_module(module_name).__file__).read_text()
    return (
        "@compiled" in source or "@inner" in source or module_name == "connectionmind.graphs.schema"
    )


def test_a_compiled_loop_takes_no_constant_from_a_file_that_its_cache_ignores():
    files = [
        file
        for file in PACKAGE.rglob("*.py")
        if re.search("^@(compiled|inner)", file.read_text(), re.M)
    ]
    assert files
    for file in files:
        module = importlib.import_module(
            ".".join(file.relative_to(PACKAGE.parent).with_suffix("").parts)
        )
        imports = (
            node for node in ast.parse(file.read_text()).body if isinstance(node, ast.ImportFrom)
        )
        homes = {alias.name: node.module for node in imports for alias in node.names}
        loops = [value.py_func for value in vars(module).values() if isinstance(value, Dispatcher)]
        for name in homes.keys() & {name for loop in loops for name in loop.__code__.co_names}:
            assert is_in_the_caches_digest(homes[name]), f"{file.name}: {name}"
