"""Imports follow the flow of data, those inside functions included."""

import ast
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parent.parent / "connectionmind"
BASICS = {"compiled", "errors", "hardware", "progress", "stages"}
ALLOWED = {
    "datasets": set(),
    "graphs": {"datasets"},
    "evidence": {"graphs"},
    "students": {"evidence", "graphs"},
    "policies": {"evaluation", "evidence", "graphs"},
    "context": {"datasets", "evaluation", "evidence", "graphs"},
    "planning": {"datasets", "evaluation", "graphs", "policies", "storage"},
}


def imported_by(files):
    nodes = [node for file in files for node in ast.walk(ast.parse(file.read_text()))]
    names = [
        f"{node.module}.{alias.name}" for node in nodes if isinstance(node, ast.ImportFrom) for alias in node.names
    ]
    return {name.split(".")[1] for name in names if name.startswith("connectionmind.")}


@pytest.mark.parametrize("package", ALLOWED)
def test_a_package_knows_only_what_comes_before_it(package):
    assert imported_by((PACKAGE / package).rglob("*.py")) - BASICS - {package} == ALLOWED[package]


def test_only_the_command_line_imports_serving():
    importers = {
        file.relative_to(PACKAGE).parts[0] for file in PACKAGE.rglob("*.py") if "serving" in imported_by([file])
    }
    assert importers == {"cli", "serving"}
