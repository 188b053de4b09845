"""A Python extractor and the workspace modules that it imports, held as text so that they can be hashed and sent."""

import ast
import builtins
import hashlib
import importlib
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from scrapeledger.workspace.files import read_text
from scrapeledger.workspace.layout import Workspace
from scrapeledger.workspace.source import Source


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
    main: str
    files: dict[str, PythonFile] = field(default_factory=dict)
    """By module name."""
    installed: set[str] = field(default_factory=set)
    """The other top-level modules that they import."""

    def load(self) -> ModuleType:
        """Runs the text under a package name of its own, since two extractors may each have a `helpers`."""
        identity = repr(sorted((module, file.path, file.digest) for module, file in self.files.items()))
        importer = _Importer(f"_extractor_{hashlib.sha256(identity.encode()).hexdigest()[:12]}", self.files)
        if importer.package not in sys.modules:
            sys.meta_path.insert(0, importer)
        return importlib.import_module(f"{importer.package}.{self.main}")


def collect_code(workspace: Workspace, source: Source, name: str) -> PythonCode:
    """Follows `import` statements, looking beside the extractor and then in the workspace's root."""
    path = Path(os.path.normpath(source.path.parent / name))
    if not path.is_file():
        raise source.mistake("extract.python", f"there is no file {path}. The path starts from the source file")
    code = PythonCode(main=path.stem.replace(".", "_"))
    waiting = [(code.main, path)]
    while waiting:
        module, file_path = waiting.pop()
        if module in code.files:
            continue
        text = read_text(file_path).replace("\r\n", "\n")
        code.files[module] = file = PythonFile(os.path.relpath(file_path, workspace.root), file_path, text)
        for imported in _imports(source, module, file):
            if found := _find(imported, (path.parent, workspace.root)):
                waiting.append((imported, found))
            else:
                code.installed.add(imported.partition(".")[0])
    code.installed -= {module.partition(".")[0] for module in code.files.keys() - {code.main}}
    return code


def _imports(source: Source, module: str, file: PythonFile) -> Iterator[str]:
    """Every name that may be a module, with the packages above it."""
    try:
        tree = ast.parse(file.text, file.name)
    except (SyntaxError, ValueError) as error:
        raise source.mistake("extract.python", f"{file.name} is not valid Python: {error}") from None
    package = module.split(".") if file.path.name == "__init__.py" else module.split(".")[:-1]
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            above = []
            if isinstance(node, ast.ImportFrom):
                above = package[: len(package) - node.level + 1] if node.level else []
                above += node.module.split(".") if node.module else []
            for alias in node.names:
                parts = above + alias.name.split(".")
                yield from (".".join(parts[: count + 1]) for count in range(len(parts)))


def _find(module: str, folders: tuple[Path, ...]) -> Path | None:
    stem = module.replace(".", "/")
    candidates = (folder / name for folder in folders for name in (f"{stem}/__init__.py", f"{stem}.py"))
    return next((path for path in candidates if path.is_file()), None)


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

    def _import(self, name: str, scope: Any = None, _: Any = None, fromlist: Any = (), level: int = 0) -> Any:
        top = f"{self.package}.{name.partition('.')[0]}"
        # An extractor named csv.py still means the library by `import csv`.
        if level or not self._has(top) or (top in self._files and scope and scope.get("__name__") == top):
            return builtins.__import__(name, scope, None, fromlist, level)
        module = builtins.__import__(f"{self.package}.{name}", scope, None, fromlist)
        return module if fromlist else sys.modules[top]
