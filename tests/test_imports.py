"""Imports run one way, those inside functions and those for typing included."""

import ast
import importlib
import re
from pathlib import Path

import pytest
from numba.core.dispatcher import Dispatcher

PACKAGE = Path(__file__).parent.parent / "connectionmind"
ORDER = [
    "errors", "support", "datasets", "graphs", "exploration", "students", "policies", "training", "storage", "answers",
    "recommender", "tasks", "evaluation", "serving", "cli", "__main__",
]  # fmt: skip


def unit_of(file):
    return file.relative_to(PACKAGE).parts[0].removesuffix(".py")


def imported_by(file):
    names = []
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.ImportFrom):
            assert not node.level
            names += [f"{node.module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
    return {name.split(".")[1] for name in names if name.startswith("connectionmind.")}


def test_every_unit_has_its_place():
    assert {unit_of(file) for file in PACKAGE.rglob("*.py")} == {*ORDER, "__init__"}


@pytest.mark.parametrize("unit", ORDER)
def test_a_unit_knows_only_what_comes_before_it(unit):
    imported = {
        name
        for file in PACKAGE.rglob("*.py")
        if unit_of(file) == unit
        for name in imported_by(file)
    }
    assert imported <= set(ORDER[: ORDER.index(unit) + 1])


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
