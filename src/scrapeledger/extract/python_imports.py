"""Keeping a Python extractor's modules separate from those of the process, which may be a notebook or a test.

Much of Python looks for a module in `sys.modules`, so they are there while their code runs, and only then.
"""

import builtins
import importlib
import os
import secrets
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from inspect import getattr_static
from types import ModuleType
from typing import Any

from scrapeledger.extract.python_files import PythonCode
from scrapeledger.extract.python_inputs import is_released

_ONE_AT_A_TIME = threading.RLock()


class ExtractorModules(MetaPathFinder, Loader):
    """One load of an extractor: its modules, its `sys.path`, and its own copy of each unreleased library.

    The process may have imported one of `libraries` before it was edited, so the process's copy is not used.
    """

    def __init__(self, code: PythonCode, libraries: set[str]) -> None:
        # Two extractors may each have a `helpers`.
        self._package = f"_extractor_{secrets.token_hex(6)}"
        self._main = f"{self._package}.{code.main}"
        self._files = {f"{self._package}.{module}": file for module, file in code.files.items()}
        self._path = list(sys.path)
        self._modules: dict[str, ModuleType] = {}
        with _ONE_AT_A_TIME:
            self._own_packages = {self._package, *filter(_needs_own_copy, libraries)}
        self._sought: set[str] = set()
        self._thread = 0
        self._loaded = False

    @contextmanager
    def in_place(self) -> Iterator[None]:
        """Put the extractor's modules and path in place for the block, and then restore the process's own."""
        with _ONE_AT_A_TIME:
            set_aside = _take_out(self._own_packages & sys.modules.keys())
            process_path = sys.path
            self._thread = threading.get_ident()
            try:
                sys.modules.update(self._modules)
                sys.path = self._path
                # A new list, since another thread may be going through the old one.
                sys.meta_path = [self, *sys.meta_path]
                yield
            finally:
                sys.meta_path = [finder for finder in sys.meta_path if finder is not self]
                self._path = sys.path
                self._take_back_modules()
                sys.path = process_path
                sys.modules.update(set_aside)

    def import_main(self) -> ModuleType:
        """Runs the extractor's own file. Call it `in_place`."""
        module = importlib.import_module(self._main)
        self._loaded = True
        return module

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        """Find the workspace's modules, and record what else the extractor imports."""
        if self._has(name):
            self._sought.add(name)
            file = self._files.get(name)
            return ModuleSpec(name, self, is_package=file is None or file.path.name == "__init__.py")
        if threading.get_ident() == self._thread:
            self._sought.add(name)
        return None

    def exec_module(self, module: ModuleType) -> None:
        """Runs the text that was hashed, whatever is on disk."""
        file = self._files.get(module.__name__)
        if file:
            module.__file__ = str(file.path)
            vars(module)["__builtins__"] = vars(builtins) | {"__import__": self._import, "print": self._print}
            exec(compile(file.text, str(file.path), "exec", dont_inherit=True), vars(module))

    def _take_back_modules(self) -> None:
        if not self._sought:
            # Most pages import nothing, so there is no need to search all modules.
            for name in self._modules:
                sys.modules.pop(name, None)
            return
        self._own_packages.update(filter(_needs_own_copy, self._sought))
        self._modules = _take_out(self._own_packages)
        self._sought.clear()

    def _has(self, name: str) -> bool:
        return any(f"{known}.".startswith(f"{name}.") for known in self._files)

    def _import(self, name: str, scope: Any = None, _: Any = None, fromlist: Any = (), level: int = 0) -> Any:
        """The extractor's `import`, which finds the workspace's modules first."""
        if name == "importlib" and not level:
            return self._importlib()
        top = f"{self._package}.{name.partition('.')[0]}"
        # An extractor named csv.py still means the library by `import csv`.
        names_itself = top in self._files and (scope or {}).get("__name__") == top
        if level or names_itself or not self._has(top):
            return builtins.__import__(name, scope, None, fromlist, level)
        module = builtins.__import__(f"{self._package}.{name}", scope, None, fromlist)
        return module if fromlist else sys.modules[top]

    def _importlib(self) -> ModuleType:
        """`importlib`, with an `import_module` that finds the workspace's modules as `import` does."""

        def import_module(name: str, package: str | None = None) -> ModuleType:
            if self._has(f"{self._package}.{name}"):
                name = f"{self._package}.{name}"
            return importlib.import_module(name, package)

        module = ModuleType("importlib")
        vars(module).update(vars(importlib), import_module=import_module, __getattr__=partial(getattr, importlib))
        return module

    def _print(self, *values: object, file: Any = None, **options: Any) -> None:
        """The extractor's `print`, which keeps off our stdout. Swapping `sys.stdout` would affect other threads."""
        if file not in (None, sys.stdout):
            print(*values, file=file, **options)
        elif self._loaded:
            # Every worker loads the extractor, and so does `status`, so what it prints while loading is dropped.
            print(*values, file=sys.stderr, **options)


def _needs_own_copy(package: str) -> bool:
    """Whether it is an unreleased top-level package that has been imported, and can be imported again."""
    if "." in package or package == "__main__" or package in sys.stdlib_module_names or package not in sys.modules:
        return False
    unreleased = False
    for name in _modules_of({package}):
        # Plain `getattr` would wake a module that loads lazily.
        spec = getattr_static(sys.modules.get(name), "__spec__", None)
        if spec is None or not spec.has_location:
            continue
        if not spec.origin.endswith(".py"):
            return False  # Compiled code loads once in a process.
        unreleased = unreleased or not is_released(os.path.realpath(spec.origin))
    return unreleased


def _take_out(packages: set[str]) -> dict[str, ModuleType]:
    if not packages:
        return {}
    return {name: sys.modules.pop(name) for name in _modules_of(packages)}


def _modules_of(packages: set[str]) -> list[str]:
    return [name for name in list(sys.modules) if name.partition(".")[0] in packages]
