"""A Python extractor's code: its workspace modules, held as text to be hashed and sent, and what they name."""

import ast
import builtins
import hashlib
import importlib
import importlib.util
import os
import secrets
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from scrapeledger.config.source import Source
from scrapeledger.extract.python_inputs import Input, Inputs, forget_unreleased_modules, is_released
from scrapeledger.workspace.files import read_text
from scrapeledger.workspace.layout import Layout

_OWN_PACKAGE = "<own>"
"""Stands for a library's package in its relative imports, which bring nothing new."""


class PythonFile(NamedTuple):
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
    package: str = field(default_factory=lambda: f"_extractor_{secrets.token_hex(6)}")
    """The name that it runs under, since two extractors may each have a `helpers`."""

    def load(self) -> ModuleType:
        """Runs the text, once in each process."""
        if self.package not in sys.modules:
            forget_unreleased_modules()
            sys.meta_path.insert(0, _Importer(self.package, self.files))
        return importlib.import_module(f"{self.package}.{self.main}")

    def unload(self) -> None:
        """Drops all that the modules remember."""
        sys.meta_path[:] = [finder for finder in sys.meta_path if getattr(finder, "package", None) != self.package]
        for name in list(sys.modules):
            if name.partition(".")[0] == self.package:
                del sys.modules[name]


def collect_code(workspace: Layout, source: Source, name: str) -> PythonCode:
    """Follows imports, looking beside the extractor and then in the workspace's root."""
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
        code.files[module] = file = PythonFile(os.path.relpath(file_path, workspace.root), file_path, text)
        try:
            tree = ast.parse(text, file.name)
        except (SyntaxError, ValueError) as error:
            raise source.mistake("extract.python", f"{file.name} is not valid Python: {error}") from None
        package = module.split(".") if file_path.name == "__init__.py" else module.split(".")[:-1]
        for imported in _imports(tree, package):
            if found := _find(imported, (path.parent, workspace.root)):
                waiting.append((imported, found))
            else:
                code.installed.add(imported.partition(".")[0])
    code.installed -= {module.partition(".")[0] for module in code.files.keys() - {code.main}}
    return code


def add_named_inputs(code: PythonCode, written: set[str]) -> None:
    """Adds what the code may read later, or unseen from C: unreleased libraries, and the files that it names.

    It is for code that has been loaded, and so has set `sys.path`. `written` are the files that it writes.
    """
    trees = {file.path: ast.parse(file.text) for file in code.files.values()}
    waiting = [Path(read.path) for read in code.inputs.digests if read.path.endswith(".py")]
    for module in code.installed:
        waiting += _unreleased_files(module)
    while waiting:
        path = waiting.pop()
        code.inputs.add(Input(os.path.realpath(path)))
        if path.suffix != ".py" or path in trees:
            continue
        try:
            trees[path] = ast.parse(path.read_bytes())
        except (OSError, SyntaxError, ValueError):
            continue  # Then it cannot be imported either.
        for module in _imports(trees[path], [_OWN_PACKAGE]):
            if "." not in module and module not in code.installed:
                code.installed.add(module)
                waiting += _unreleased_files(module)
    # One module may name the folder, and another the file.
    strings = {string for tree in trees.values() for string in _strings(tree)}
    for named in _named_files(strings, {code.inputs.root, *(path.parent for path in trees)}):
        if named not in written and not named.endswith(".log") and not is_released(named):
            code.inputs.add(Input(named))


def _unreleased_files(module: str) -> list[Path]:
    """The code and data of a library that has no release behind it: an editable one, or one on PYTHONPATH."""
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
        if isinstance(node, ast.Import | ast.ImportFrom):
            above = []
            if isinstance(node, ast.ImportFrom):
                above = package[: len(package) - node.level + 1] if node.level else []
                above += node.module.split(".") if node.module else []
            names += [above + alias.name.split(".") for alias in node.names]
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


def _print_aside(*values: object, file: Any = None, **options: Any) -> None:
    """Standard output carries our results. Swapping `sys.stdout` would take it from other threads as well."""
    print(*values, file=sys.stderr if file in (None, sys.stdout) else file, **options)


class _Importer(MetaPathFinder, Loader):
    def __init__(self, package: str, files: dict[str, PythonFile]) -> None:
        self.package = package
        self._files = {f"{package}.{module}": file for module, file in files.items()}

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        file = self._files.get(name)
        if file is None and not self._has(name):
            return None
        return ModuleSpec(name, self, is_package=file is None or file.path.name == "__init__.py")

    def exec_module(self, module: ModuleType) -> None:
        if file := self._files.get(module.__name__):
            module.__file__ = str(file.path)
            vars(module)["__builtins__"] = vars(builtins) | {"__import__": self._import, "print": _print_aside}
            exec(compile(file.text, str(file.path), "exec", dont_inherit=True), vars(module))

    def _has(self, name: str) -> bool:
        return any(f"{known}.".startswith(f"{name}.") for known in self._files)

    def _importlib(self) -> ModuleType:
        """`importlib`, with an `import_module` that finds the workspace's modules as `import` does."""

        def import_module(name: str, package: str | None = None) -> ModuleType:
            if self._has(f"{self.package}.{name}"):
                name = f"{self.package}.{name}"
            return importlib.import_module(name, package)

        module = ModuleType("importlib")
        vars(module).update(vars(importlib), import_module=import_module, __getattr__=partial(getattr, importlib))
        return module

    def _import(self, name: str, scope: Any = None, _: Any = None, fromlist: Any = (), level: int = 0) -> Any:
        top = f"{self.package}.{name.partition('.')[0]}"
        if name == "importlib" and not level:
            return self._importlib()
        # An extractor named csv.py still means the library by `import csv`.
        if level or not self._has(top) or (top in self._files and scope and scope.get("__name__") == top):
            return builtins.__import__(name, scope, None, fromlist, level)
        module = builtins.__import__(f"{self.package}.{name}", scope, None, fromlist)
        return module if fromlist else sys.modules[top]
