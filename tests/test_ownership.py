"""The lines between packages that the import layers cannot draw: what is private, and who owns each format."""

import ast
import re
from collections import defaultdict
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import scrapeledger

ROOT = Path(scrapeledger.__file__).parent
TEXTS = {path.relative_to(ROOT).as_posix(): path.read_text() for path in sorted(ROOT.rglob("*.py"))}
TREES = {file: ast.parse(text) for file, text in TEXTS.items()}
PACKAGES = sorted(path.parent.name for path in ROOT.glob("*/__init__.py"))


def imports_of(tree):
    """Each of our modules that is imported, with a name from it, or None for the module itself."""
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("scrapeledger."):
            module = node.module.removeprefix("scrapeledger.")
            for alias in node.names:
                if f"{module}/{alias.name}.py".replace(".", "/", module.count(".")) in TEXTS:
                    yield f"{module}.{alias.name}", None
                else:
                    yield module, alias.name


def test_no_module_imports_a_private_name():
    imported = [(file, name or "") for file, tree in TREES.items() for _, name in imports_of(tree)]
    assert [(file, name) for file, name in imported if name.startswith("_")] == []


def test_imports_form_no_cycle():
    """Imports inside functions count too."""
    modules = {file.removesuffix(".py").replace("/", "."): tree for file, tree in TREES.items()}
    TopologicalSorter({name: {used for used, _ in imports_of(tree)} for name, tree in modules.items()}).prepare()


@pytest.mark.parametrize(
    ("sign", "owners"),
    [
        (r"_ledger\b|store\.(tables|ledger|apply)\b|from scrapeledger\.store import .*ledger", ["store/"]),
        (r"read_parquet", ["sql.py"]),
        # Beside batches and bases, Parquet is the store's copies of itself, a snapshot to import, and a result.
        (r"(?<![\w.])parquet\(", ["batch/", "sql.py", "store/apply/checkpoints.py", "store/check.py"]),
        (r"pyarrow\.parquet", ["batch/", "commands/importing/snapshots.py", "cli/output.py"]),
        (r"import (warcio|zstandard|fsspec)|from (warcio|zstandard|fsspec)|archive\.warc\b", ["archive/"]),
        (r'(partition|split)\("#"\)', ["archive/", "fetch/", "page/", "products/"]),
        (r"import duckdb|from duckdb", ["sql.py", "store/"]),
        (r"(?<![\w.])print\(|sys\.std(out|err)", ["cli/", "extract/python_imports.py"]),
        (r"signal\.signal\(", ["cli/main.py", "workers/process.py"]),
        (r"\bchdir\(", []),
    ],
)
def test_each_format_has_one_owner(sign, owners):
    assert [file for file, text in TEXTS.items() if re.search(sign, text) and not file.startswith(tuple(owners))] == []


def test_no_two_types_share_a_name():
    places = defaultdict(list)
    for file, tree in TREES.items():
        for node in tree.body:
            names = (
                [node.name]
                if isinstance(node, ast.ClassDef)
                else [t.id for t in getattr(node, "targets", []) if isinstance(t, ast.Name)]
            )
            for name in names:
                if re.fullmatch(r"[A-Z][a-z]\w*", name):
                    places[name].append(file)
    assert {name: files for name, files in places.items() if len(files) > 1} == {}


@pytest.mark.parametrize("package", [*PACKAGES, "top"])
def test_each_module_and_public_type_says_what_it_is(package):
    silent = []
    for file, tree in TREES.items():
        if (file.partition("/")[0] if "/" in file else "top") == package:
            classes = [node for node in tree.body if isinstance(node, ast.ClassDef) and not node.name.startswith("_")]
            silent += [
                f"{file} {getattr(node, 'name', '')}" for node in (tree, *classes) if not ast.get_docstring(node)
            ]
    assert silent == []
