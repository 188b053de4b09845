"""The extractor version, which is a hash of everything that decides the rows, and the workspace's git commit."""

import hashlib
import os
import re
import subprocess
import sys
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import fields

from scrapeledger.config.source import Source
from scrapeledger.extract.python_files import PythonCode

OUR_CODE = "scrapeledger"

# frostwork is w3lib's decoder, and pyarrow unpacks Brotli.
LIBRARIES = (
    *("babel", "beautifulsoup4", "cssselect", "frostwork", "iso4217", "jmespath", "lxml", "msgspec", "pyarrow"),
    *("python_calamine", "selectolax", "w3lib", "warcio", "zstandard"),
)
_PACKAGE = Path(__file__).parents[1]
# These are the starts of module names, below the package.
_WORKER_ENTRY = "extract.task"
_PRODUCT_READER = ("products", "extract.product_rows")
_PYTHON_SUPPORT = ("extract.python_",)
_OUR_IMPORT = re.compile(rf"from {OUR_CODE}\.?([\w.]*) import (\([^)]*\)|.*)")
_STRING = r'''""".*?"""|"(?:\\.|[^"\\\n])*+"|'(?:\\.|[^'\\\n])*+\''''
_PROSE_OR_STRING = re.compile(rf'\n *"""(?:[^"]++|"(?!""))*+"""(?=\n)|\#[^\n]*|({_STRING})', re.S)


def version_of(source: Source, code: PythonCode | None, libraries: dict[str, str]) -> str:
    """Twelve hex digits that change whenever the same page might give other rows."""
    modules = {}
    inputs = []
    if code:
        modules = {module: file.digest for module, file in code.files.items()}
        inputs = _portable_inputs(code)
    settings = _without_defaults(source.extract)
    deciding = msgspec.json.encode([settings, source.schema, modules, inputs, libraries], order="sorted")
    return hashlib.sha256(deciding).hexdigest()[:12]


def settings_of(source: Source) -> dict[str, Any]:
    """The source's `[extract]` as plain JSON values, without the keys that have their defaults."""
    return msgspec.json.decode(msgspec.json.encode(_without_defaults(source.extract)), type=dict[str, Any])


def _without_defaults(value: Any) -> Any:
    """Settings without their defaults. msgspec's `omit_defaults` compares by identity, which pickling loses."""
    if isinstance(value, msgspec.Struct):
        blank = type(value)()
        stated = [each for each in fields(value) if getattr(value, each.name) != getattr(blank, each.name)]
        return {each.encode_name: _without_defaults(getattr(value, each.name)) for each in stated}
    if isinstance(value, dict):
        return {key: _without_defaults(member) for key, member in value.items()}
    return list(map(_without_defaults, value)) if isinstance(value, tuple) else value


def libraries_for(source: Source, code: PythonCode | None) -> dict[str, str]:
    """The versions installed here, and a hash of the part of our own code that this extractor runs."""
    rules = [rule for rules in source.extract.fields.values() for rule in rules]
    reads_products = any(rule.product for rule in rules) or source.extract.uses_reader
    names = set(LIBRARIES)
    if code:
        names |= _distributions(code.installed)
    releases = {name: _installed(name) for name in sorted(names)}
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    return releases | {"python": python, OUR_CODE: _our_digest(reads_products, bool(code))}


def look_up_libraries() -> None:
    """Fill the caches of `libraries_for`, which are slow to fill, before a Python extractor needs them."""
    for name in LIBRARIES:
        _installed(name)
    _our_digest(False, True)


def our_code(reads_products: bool, runs_python: bool) -> dict[Path, str]:
    """The code of each of our modules that a worker may import for such an extractor, without comments."""
    unused: tuple[str, ...] = ()
    if not reads_products:
        unused += _PRODUCT_READER
    if not runs_python:
        unused += _PYTHON_SUPPORT
    found: dict[Path, str] = {}
    # The top `__init__` is left out, since its release number and the API that it imports affect no row.
    seen = {""}
    waiting = [_WORKER_ENTRY]
    while waiting:
        module = waiting.pop()
        if module in seen or module.startswith(unused):
            continue
        seen.add(module)
        path = _PACKAGE / f"{module.replace('.', '/')}.py"
        if not path.is_file():
            path = path.with_suffix("") / "__init__.py"
            if not path.is_file():
                continue
        found[path] = without_prose(path.read_text(encoding="utf-8"))
        waiting.append(module.rpartition(".")[0])
        for imported, names in _OUR_IMPORT.findall(found[path]):
            waiting.append(imported)
            if (_PACKAGE / imported.replace(".", "/")).is_dir():
                waiting += [f"{imported}.{name}".lstrip(".") for name in re.findall(r"\w+", names)]
    return found


def git_commit(root: Path, files: list[Path]) -> str | None:
    """The workspace's commit, with `-dirty` if any of `files` differs from it."""
    in_repository = any((folder / ".git").exists() for folder in (root, *root.parents))
    answer = _git(root, "rev-parse", "--show-toplevel", "HEAD") if in_repository else None
    if answer is None:
        return os.environ.get("SCRAPE_CLI_GIT_COMMIT", "").strip() or None
    top, _, commit = answer.rstrip("\n").rpartition("\n")
    inside = [str(path) for path in map(Path.resolve, files) if path.is_relative_to(top)]
    changed = _git(root, "status", "--porcelain", "--ignored", "--untracked-files=all", "--", *inside)
    if inside and changed == "":
        return commit[:7]
    return f"{commit[:7]}-dirty"


def without_prose(code: str) -> str:
    """Drop comments, docstrings and blank lines. This handles only our own style, but is much faster than `ast`."""
    lines = _PROSE_OR_STRING.sub(lambda found: found[1] or "", "\n" + code).splitlines()
    return "\n".join(filter(None, map(str.rstrip, lines)))


def _portable_inputs(code: PythonCode) -> list[tuple[str, str]]:
    """The inputs' names and digests. A file outside the workspace goes by its base name, so that it can move."""
    inside = []
    outside = []
    for read, digest in sorted(code.inputs.digests.items()):
        name = code.inputs.name(read)
        if Path(name).is_absolute():
            outside.append((ascii(Path(name).name), digest))
        else:
            inside.append((ascii(name), digest))
    return inside + outside


@cache
def _our_digest(reads_products: bool, runs_python: bool) -> str:
    code = "\0".join(sorted(our_code(reads_products, runs_python).values()))
    return hashlib.sha256(code.encode()).hexdigest()[:12]


@cache
def _installed(name: str) -> str:
    """A library's version, or `none`."""
    try:
        distribution = metadata.distribution(name)
    except metadata.PackageNotFoundError:
        return "none"
    if distribution.read_text("direct_url.json") is None:
        return distribution.version
    # It was installed from a folder or a repository, where code changes under one version number.
    packaged = [file for file in distribution.files or () if file.parts[0].isidentifier()]
    digests = sorted(f"{file} {file.hash.value}" for file in packaged if file.hash and file.suffix != ".pyc")
    return f"{distribution.version}+{hashlib.sha256(ascii(digests).encode()).hexdigest()[:12]}"


def _distributions(modules: set[str]) -> set[str]:
    """The libraries that a Python extractor brings. Looking them up is slow, so only if there are any."""
    modules = modules - {*sys.stdlib_module_names, *LIBRARIES, OUR_CODE}
    if not modules:
        return set()
    providers = metadata.packages_distributions()
    return {name.lower() for module in modules for name in providers.get(module, ())}


def _git(folder: Path, *arguments: str) -> str | None:
    command = ["git", "--no-optional-locks", "--literal-pathspecs", "-C", str(folder), *arguments]
    try:
        return os.fsdecode(subprocess.run(command, capture_output=True, check=True, stdin=subprocess.DEVNULL).stdout)
    except (OSError, subprocess.CalledProcessError):
        return None
