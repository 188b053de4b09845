"""The extractor version, which is a hash of all that decides the rows, and the git commit that stands beside it."""

import hashlib
import os
import re
import subprocess
import sys
from functools import cache
from importlib import metadata
from pathlib import Path

import msgspec

from scrapeledger.extract.python_files import PythonCode
from scrapeledger.workspace.source import Source

OUR_CODE = "scrapeledger"

# frostwork is w3lib's decoder.
_LIBRARIES = ("babel", "cssselect", "frostwork", "iso4217", "jmespath", "lxml", "selectolax", "w3lib")
_PACKAGE = Path(__file__).parents[1]
_PRODUCT_READER = ("page/product/**/*.py", "extract/products.py")
_PYTHON_SUPPORT = ("extract/python_*.py", "values.py")
_DECIDES_NO_ROW = (
    *("page/links.py", "page/worker*.py", "extract/executors.py", "extract/cluster.py", "extract/probe.py"),
    *("extract/run.py", "extract/tally.py", "extract/reuse.py", "extract/version.py"),
)
_STRING = r'''""".*?"""|"(?:\\.|[^"\\\n])*+"|'(?:\\.|[^'\\\n])*+\''''
_PROSE_OR_STRING = re.compile(rf'\n *"""(?:[^"]++|"(?!""))*+"""(?=\n)|\#[^\n]*|({_STRING})', re.S)


def version_of(source: Source, code: PythonCode | None, libraries: dict[str, str]) -> str:
    modules = {module: file.digest for module, file in code.files.items()} if code else {}
    deciding = msgspec.json.encode([source.extract, source.schema, modules, libraries], order="sorted")
    return hashlib.sha256(deciding).hexdigest()[:12]


def libraries_for(source: Source, code: PythonCode | None) -> dict[str, str]:
    """The versions installed here, and a hash of the part of our own code that this extractor runs."""
    rules = [rule for rules in source.extract.fields.values() for rule in rules]
    reads_products = any(rule.product for rule in rules) or not (rules or code)
    names = {*_LIBRARIES, *(_distributions(code.installed) if code else ())}
    return {name: _installed(name) for name in sorted(names)} | {OUR_CODE: _our_code(reads_products, bool(code))}


def git_commit(root: Path, files: list[Path]) -> str | None:
    in_repository = any((folder / ".git").exists() for folder in (root, *root.parents))
    answer = _git(root, "rev-parse", "--show-toplevel", "HEAD") if in_repository else None
    if answer is None:
        return os.environ.get("SCRAPE_CLI_GIT_COMMIT", "").strip() or None
    top, _, commit = answer.rstrip("\n").rpartition("\n")
    inside = [str(path) for path in map(Path.resolve, files) if path.is_relative_to(top)]
    changed = _git(root, "status", "--porcelain", "--ignored", "--untracked-files=all", "--", *inside)
    return commit[:7] + ("" if inside and changed == "" else "-dirty")


def without_prose(code: str) -> str:
    """Drops comments, docstrings and blank lines. It suits our own style, at a small part of the cost of `ast`."""
    lines = _PROSE_OR_STRING.sub(lambda found: found[1] or "", "\n" + code).splitlines()
    return "\n".join(filter(None, map(str.rstrip, lines)))


@cache
def _our_code(reads_products: bool, runs_python: bool) -> str:
    files = _files("page/*.py", "extract/*.py", *_PRODUCT_READER, *_PYTHON_SUPPORT) - _files(*_DECIDES_NO_ROW)
    files -= _files(*(() if reads_products else _PRODUCT_READER), *(() if runs_python else _PYTHON_SUPPORT))
    code = "\0".join(without_prose(path.read_text(encoding="utf-8")) for path in sorted(files))
    return hashlib.sha256(code.encode()).hexdigest()[:12]


def _files(*patterns: str) -> set[Path]:
    return {path for pattern in patterns for path in _PACKAGE.glob(pattern)}


@cache
def _installed(distribution: str) -> str:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return "none"


def _distributions(modules: set[str]) -> set[str]:
    """The libraries that a Python extractor brings. Looking them up is slow, so only if there are any."""
    modules = modules - {*sys.stdlib_module_names, *_LIBRARIES, OUR_CODE}
    providers = metadata.packages_distributions() if modules else {}
    return {name.lower() for module in modules for name in providers.get(module, ())}


def _git(folder: Path, *arguments: str) -> str | None:
    command = ["git", "--no-optional-locks", "--literal-pathspecs", "-C", str(folder), *arguments]
    try:
        return os.fsdecode(subprocess.run(command, capture_output=True, check=True, stdin=subprocess.DEVNULL).stdout)
    except (OSError, subprocess.CalledProcessError):
        return None
