"""What a Python extractor consists of: its modules, held as text, and the libraries and files that they name."""

import ast
import hashlib
import importlib.util
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from scrapeledger.config.source import Source
from scrapeledger.extract.python_inputs import Input, Inputs, is_released
from scrapeledger.workspace.files import read_text
from scrapeledger.workspace.layout import Layout

_OWN_PACKAGE = "<own>"
"""A placeholder for a library's own package, so that its relative imports are not taken for other libraries."""


class PythonFile(NamedTuple):
    """One of the workspace's modules, as it was when the extractor was loaded."""

    name: str
    """Its path from the workspace's root."""
    path: Path
    text: str

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.text.encode()).hexdigest()


@dataclass
class PythonCode:
    """A Python extractor, with all that its version covers."""

    main: str
    inputs: Inputs
    files: dict[str, PythonFile] = field(default_factory=dict)
    """By module name."""
    installed: set[str] = field(default_factory=set)
    """The other top-level modules that they import."""


class ImportedLibraries(NamedTuple):
    """The libraries that an extractor may import, even late or through an unreleased library."""

    names: set[str]
    files: set[Path]
    """The code and data of those that are unreleased."""
    trees: dict[Path, ast.AST]


def collect_code(workspace: Layout, source: Source, name: str) -> PythonCode:
    """The extractor `name` with the modules that it imports, which lie beside it or in the workspace's root."""
    path = Path(os.path.normpath(source.path.parent / name))
    if not path.is_file():
        raise source.mistake("extract.python", f"there is no file {path}. The path starts from the source file")
    code = PythonCode(path.stem.replace(".", "_"), Inputs(workspace.root.resolve()))
    waiting = [(code.main, path)]
    while waiting:
        module, file_path = waiting.pop()
        if module in code.files:
            continue
        text = read_text(file_path).replace("\r\n", "\n")
        file = PythonFile(os.path.relpath(file_path, workspace.root), file_path, text)
        code.files[module] = file
        try:
            tree = ast.parse(text, file.name)
        except (SyntaxError, ValueError) as error:
            raise source.mistake("extract.python", f"{file.name} is not valid Python: {error}") from None
        package = module.split(".")
        if file_path.name != "__init__.py":
            package.pop()
        for imported in _imports(tree, package):
            if found := _find(imported, (path.parent, workspace.root)):
                waiting.append((imported, found))
            else:
                code.installed.add(imported.partition(".")[0])
    code.installed -= {module.partition(".")[0] for module in code.files.keys() - {code.main}}
    return code


def find_libraries(code: PythonCode) -> ImportedLibraries:
    """Follows the extractor's imports along the present `sys.path`, without running any."""
    found = ImportedLibraries(set(code.installed), set(), {})
    waiting = [Path(read.path) for read in code.inputs.digests if read.path.endswith(".py")]
    for module in code.installed:
        waiting += _unreleased_files(module)
    while waiting:
        path = waiting.pop()
        found.files.add(path)
        if path.suffix != ".py" or path in found.trees:
            continue
        try:
            found.trees[path] = ast.parse(path.read_bytes())
        except (OSError, SyntaxError, ValueError):
            continue  # Then it cannot be imported either.
        for module in _imports(found.trees[path], [_OWN_PACKAGE]):
            if "." not in module and module not in found.names:
                found.names.add(module)
                waiting += _unreleased_files(module)
    return found


def add_named_inputs(code: PythonCode, written: set[str]) -> None:
    """Add the inputs that the code may read later or from C: unreleased libraries, and files named in its strings.

    Call it after the code has been loaded, and so has set `sys.path`. `written` are the files that it writes.
    """
    libraries = find_libraries(code)
    code.installed = libraries.names
    for path in libraries.files:
        code.inputs.add(Input(os.path.realpath(path)))
    trees = libraries.trees | {file.path: ast.parse(file.text) for file in code.files.values()}
    # One module may name the folder, and another the file.
    strings = {string for tree in trees.values() for string in _strings(tree)}
    for named in _named_files(strings, {code.inputs.root, *(path.parent for path in trees)}):
        if named not in written and not named.endswith(".log") and not is_released(named):
            code.inputs.add(Input(named))


def _unreleased_files(module: str) -> list[Path]:
    """The files of an unreleased library, which is an editable install or one on PYTHONPATH."""
    if module in sys.stdlib_module_names:
        return []
    try:
        spec = importlib.util.find_spec(module)
    except (ImportError, ValueError):
        return []
    if spec is None or is_released(os.path.realpath(spec.origin or "")):
        return []
    if not spec.submodule_search_locations:
        return [Path(spec.origin)] if spec.origin else []
    files = []
    for location in spec.submodule_search_locations:
        if is_released(f"{os.path.realpath(location)}/"):
            continue
        for folder, folders, names in os.walk(location):
            folders[:] = [name for name in folders if not name.startswith((".", "__pycache__"))]
            files += [Path(folder, name) for name in names if not name.startswith(".") and not name.endswith(".log")]
    return files


def _named_files(strings: set[str], folders: set[Path]) -> Iterator[str]:
    """The real paths of the files that these strings name, from one of the folders or from a folder that they name."""
    names = {string.removeprefix("file:").partition("?")[0] for string in strings}
    # An f-string leaves "/names.json", and SQL holds its file's name in quotes.
    names |= {name.lstrip("/") for name in names}
    names |= {name for string in strings for name in string.split("'")[1::2]}
    names = {name for name in names if name.strip("./") and name.isprintable()}
    seen = set(map(os.path.realpath, folders))
    waiting = list(seen)
    while waiting:
        folder = waiting.pop()
        for name in names:
            path = Path(folder, name)
            if os.path.isfile(path):  # noqa: PTH113 - `Path` raises for a long string.
                yield os.path.realpath(path)
            elif os.path.isdir(path) and os.path.realpath(path) not in seen:  # noqa: PTH112
                seen.add(os.path.realpath(path))
                waiting.append(os.path.realpath(path))


def _strings(tree: ast.AST) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.value


def _imports(tree: ast.AST, package: list[str]) -> Iterator[str]:
    """Every name that may be a module, with the packages above it."""
    names = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names += [alias.name.split(".") for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            above = package[: len(package) - node.level + 1] if node.level else []
            if node.module:
                above += node.module.split(".")
            names += [[*above, alias.name] for alias in node.names]
        elif isinstance(node, ast.Call) and _is_dynamic_import(node):
            # Where the name is computed, any string in the module may be it.
            is_written_out = node.args and isinstance(node.args[0], ast.Constant)
            strings = _strings(node.args[0] if is_written_out else tree)
            names += [string.split(".") for string in strings if all(map(str.isidentifier, string.split(".")))]
    for parts in names:
        yield from (".".join(parts[: count + 1]) for count in range(len(parts)))


def _is_dynamic_import(call: ast.Call) -> bool:
    function = getattr(call.func, "attr", None) or getattr(call.func, "id", None)
    return function in ("import_module", "__import__")


def _find(module: str, folders: tuple[Path, ...]) -> Path | None:
    stem = module.replace(".", "/")
    candidates = (folder / name for folder in folders for name in (f"{stem}/__init__.py", f"{stem}.py"))
    return next((path for path in candidates if os.path.isfile(path)), None)  # noqa: PTH113
