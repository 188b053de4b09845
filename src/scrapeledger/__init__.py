"""Keep each response, stamp each row, store only what changed.

`Workspace` has a method for each command. `Amount`, `Branch` and `Cents` are for Python extractors.
"""

from contextlib import suppress
from importlib import import_module
from typing import TYPE_CHECKING

from scrapeledger.errors import BusyError, Error, UsageError
from scrapeledger.values import Amount, Branch, Cents
from scrapeledger.version import VERSION

# Conda's SQLite needs conda's C++ library, and does not load once pyarrow has brought in the system's older one.
with suppress(ImportError):
    import_module("_sqlite3")

__version__ = VERSION
__all__ = [
    "Amount",
    "Branch",
    "BusyError",
    "Cents",
    "Error",
    "Finding",
    "Listener",
    "SourceResult",
    "StageResult",
    "UsageError",
    "Workspace",
]

_MODULES = {
    "Finding": "results",
    "Listener": "workspace.reporting",
    "SourceResult": "results",
    "StageResult": "results",
    "Workspace": "api",
}

if TYPE_CHECKING:
    from scrapeledger.api import Workspace
    from scrapeledger.results import Finding, SourceResult, StageResult
    from scrapeledger.workspace.reporting import Listener
else:

    def __getattr__(name: str) -> object:
        """Every worker imports this package, and needs none of these."""
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
