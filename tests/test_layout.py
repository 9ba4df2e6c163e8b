"""The boundaries of docs/architecture.md, held against the source."""

import ast
from importlib.util import resolve_name

import pytest
from helpers import ROOT, python

#: Top to bottom. A part imports only from the rows below its own, and from itself.
LEVELS = [
    "__main__",
    "cli",
    "board loading",
    "plot",
    "music estimator tracker layer",
    "clusters admission",
    "audio tables particles series",
    "patterns foam",
    "scale",
    "landscape",
    "storage",
    "space",
    "kernels",
    "gradients",
    "archive tensors",
    "cents checks draws saving _compat",
]
DEPTH = {part: depth for depth, row in enumerate(LEVELS) for part in row.split()}
MODEL = {"patterns", "foam", "scale", "landscape", "storage"}
SOURCES = sorted(set((ROOT / "torchfoam").rglob("*.py")) - {ROOT / "torchfoam" / "__init__.py"})
each_source = pytest.mark.parametrize("path", SOURCES, ids=lambda path: str(path.relative_to(ROOT)))


def part_of(path):
    return path.relative_to(ROOT).parts[1].removesuffix(".py")


def nodes(path, kind):
    tree = ast.parse(path.read_text(encoding="utf-8"))
    return [node for node in ast.walk(tree) if isinstance(node, kind)]


def imported(path):
    package = ".".join(path.relative_to(ROOT).parts[:-1])
    for node in nodes(path, ast.ImportFrom):
        module = resolve_name("." * node.level + (node.module or ""), package)
        yield from (f"{module}.{alias.name}" for alias in node.names)


def parts_imported(path):
    names = [name.split(".") for name in imported(path)]
    return {name[1] for name in names if name[0] == "torchfoam"} & set(DEPTH) - {part_of(path)}


@each_source
def test_imports_run_downwards(path):
    assert not {part for part in parts_imported(path) if DEPTH[part] <= DEPTH[part_of(path)]}
    if part_of(path) in ("audio", "tables"):
        assert not parts_imported(path) & MODEL


@each_source
def test_only_the_model_touches_a_storage(path):
    if part_of(path) not in MODEL:
        assert "storage" not in parts_imported(path)
        assert not {node.attr for node in nodes(path, ast.Attribute)} & {"storage", "_storage"}


@each_source
def test_private_calls_are_in_one_file(path):
    names = [ast.unparse(node) for node in nodes(path, ast.Attribute)] + list(imported(path))
    private = [
        name
        for name in names
        if name.startswith(("torch.", "sklearn.")) and "._" in name.replace(".__", "")
    ]
    assert bool(private) == (part_of(path) == "_compat"), private


@pytest.mark.slow
@pytest.mark.parametrize(
    ("statement", "absent"),
    [
        (
            "from torchfoam import *",
            "torchaudio tensorboard matplotlib sklearn numba triton torch._dynamo",
        ),
        ("from torchfoam import board, plot", "torchaudio torchfoam.audio"),
    ],
)
def test_importing_loads_only_what_it_needs(statement, absent):
    code = f"import sys, torch; before = set(sys.modules); {statement}\n"
    code += "print(*set(sys.modules) - before)"
    assert not set(absent.split()) & set(python("-c", code).split())
