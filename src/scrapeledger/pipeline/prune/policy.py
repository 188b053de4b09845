"""What a prune is asked to do, and what it did."""

from dataclasses import dataclass, field
from datetime import datetime


@dataclass(frozen=True)
class Policy:
    before: datetime
    rows: bool = False
    cold_url: str | None = None
    dry_run: bool = False


@dataclass
class Pruned:
    """What was done to one source, or in a dry run would be."""

    source: str
    captures: list[str] = field(default_factory=list)
    batches: list[str] = field(default_factory=list)
    bytes_freed: int = 0
    kept: dict[str, str] = field(default_factory=dict)
    """Old archives that stay, and why."""
    repairable_from: datetime | None = None
    """Every run from this time on can still be reparsed."""
