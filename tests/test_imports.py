"""No module imports itself by way of others, not even for types or inside a function."""

import ast
import graphlib
import importlib.util

from support.basics import ROOT

FOLDERS = [path.parent for path in ROOT.glob("*/__init__.py") if path.parent.name not in ("tests", "benchmarks")]


def module_name(path):
    return ".".join(("pilotq", *path.relative_to(ROOT).with_suffix("").parts))


def imported_by(path):
    package = module_name(path).rpartition(".")[0]
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.ImportFrom):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (base, *(f"{base}.{alias.name}" for alias in node.names))


def test_there_is_no_import_circle():
    files = {module_name(path): path for folder in FOLDERS for path in folder.rglob("*.py")}
    graph = {name: files.keys() & set(imported_by(path)) for name, path in files.items()}
    assert "pilotq.model.states" in graph["pilotq.agent.loop"]
    graphlib.TopologicalSorter(graph).prepare()  # Its error names the modules of a circle.
