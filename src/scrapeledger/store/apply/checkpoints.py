"""Checkpoints: copies of a timeline's items at earlier times, so that repairing last week does not replay a year.

They are only a cache. Each is named by the key of its run group, and without one a replay starts further back.
"""

from pathlib import Path

from scrapeledger.sql import Connection, copy_to, parquet
from scrapeledger.store import ledger
from scrapeledger.store.plan import Plan
from scrapeledger.workspace.files import draft_for, publish, sha256_of
from scrapeledger.workspace.layout import Layout

SPACING = 8
"""The fewest run groups between two checkpoints."""


class Checkpoints:
    """The checkpoints of one timeline that fit its plan."""

    def __init__(self, workspace: Layout, source: str, table: str, plan: Plan) -> None:
        self._folder = workspace.scratch / "checkpoints" / str(ledger.FORMAT) / source / table
        self._plan = plan
        self._keys = plan.keys

    def newest(self, at_most: int) -> tuple[int, str] | None:
        """The latest intact one within the first `at_most` run groups: how many it covers, and its items as SQL."""
        by_key = {path.stem.partition("-")[0]: path for path in self._folder.glob("[!.]*.parquet")}
        for done in range(at_most, self._plan.groups_in_base, -1):
            path = by_key.get(self._keys[done - 1])
            if path and _is_sound(path):
                return done, parquet(path)
        return None

    def offer(self, db: Connection, items: str, done: int) -> None:
        """`items` holds the state after `done` run groups. Save it if it is worth keeping."""
        if not self._worth_keeping(done):
            return
        with draft_for(self._folder / "items") as draft:
            copy_to(db, f"FROM {items}", draft)
            name = f"{self._keys[done - 1]}-{sha256_of(draft)[:16]}.parquet"
            publish(draft, self._folder / name, replace=True)

    def last_stop(self, done: int, end: int) -> int:
        """The last number of run groups, past `done` and up to `end`, that is worth saving. If none is, `end`."""
        return next((stop for stop in range(end, done, -1) if self._worth_keeping(stop)), end)

    def thin(self) -> None:
        """Delete the checkpoints that are no longer worth keeping."""
        wanted = {key for done, key in enumerate(self._keys, 1) if self._worth_keeping(done)}
        for path in self._folder.glob("[!.]*.parquet"):
            if path.stem.partition("-")[0] not in wanted:
                path.unlink()

    def _worth_keeping(self, done: int) -> bool:
        """The gaps double with age: few files, and a replay is at most a few times as long as the repair itself.

        Each is about as large as a month's pack, so none is kept from the first two thirds of a history.
        """
        gap = done & -done  # The largest power of two that divides it.
        age = len(self._keys) - done
        spared = done - self._plan.groups_in_base
        return gap >= SPACING and age < 2 * gap and spared > 2 * age


def _is_sound(path: Path) -> bool:
    try:
        return sha256_of(path).startswith(path.stem.partition("-")[2])
    except FileNotFoundError:
        return False  # An ingest thinned it out just now.
