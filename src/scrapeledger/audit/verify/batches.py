"""A source's batches and bases, checked against their digests and against the store's list of them."""

from collections.abc import Iterator
from pathlib import Path

from scrapeledger.audit.verify.findings import FileFinding, Severity, from_error
from scrapeledger.batch.base import MANIFEST, Base, read_bases
from scrapeledger.batch.history import History, loss_remedy
from scrapeledger.batch.info import Batch
from scrapeledger.batch.packing import doubled_files
from scrapeledger.errors import Error
from scrapeledger.store.ingested import IngestedBatch
from scrapeledger.store.losses import batches_to_list, lost_bases
from scrapeledger.workspace.files import sha256_of
from scrapeledger.workspace.layout import Layout

_INGEST = "`scrape-cli ingest` takes it in."
_TIDY = "The next `scrape-cli run` leaves one sound copy of each batch."
_PRUNE_AGAIN = "Running that `scrape-cli prune --rows` again removes it."


class Inventory:
    """A source's bases and batches, each read whole, with what is amiss among them."""

    def __init__(self, workspace: Layout, source: str, known: list[IngestedBatch] | None) -> None:
        """`known` are the batches that the store has taken in, or None if it cannot be read."""
        self.workspace = workspace
        self.source = source
        self.known = known or []
        self.findings: list[FileFinding] = []
        self.replayable = True
        """Every file that the store's history was worked out from is here and sound."""
        self._manifests_read = True
        self._history = history = History(workspace, source, thorough=True)
        self.bases = history.bases = self._read_bases()
        self.pruned = {batch.info.id: batch for batch in history.pruned}
        self.sound = {batch.info.id: batch for batch in self._sound_batches()}
        for file in doubled_files(workspace, source):
            self._report(Severity.LEFTOVER, file, "has rows that another file has too", _TIDY)
        # Without the manifest, nothing tells a pruned batch from a missing one.
        if self._manifests_read:
            self._find_lost_bases()
            self._find_missing()
        if known is not None:
            self._find_waiting()

    @property
    def everything(self) -> list[Batch]:
        """Each batch that there is any record of."""
        known = {entry.batch.info.id: entry.batch for entry in self.known}
        return list((known | self.pruned | self.sound).values())

    def _read_bases(self) -> list[Base]:
        folder = self.workspace.base(self.source)
        try:
            bases = read_bases(self.workspace, self.source)
        except Error as error:
            self.findings.append(from_error(self.workspace, folder, error))
            self.replayable = self._manifests_read = False
            return []
        for base in bases:
            for name, digest in base.manifest.digests.items():
                path = base.folder / name
                if not path.is_file() or sha256_of(path) != digest:
                    problem = "is damaged" if path.exists() else "is missing"
                    self._report(Severity.LOSS, path, problem, "Restore it from a backup; nothing else can rebuild it.")
                    self.replayable = False
        for other in sorted(set(folder.glob("*/*/")) - {base.folder for base in bases}):
            state = "replaced" if (other / MANIFEST).exists() else "unfinished"
            self._report(Severity.LEFTOVER, other, f"is a base that an interrupted prune left {state}", _PRUNE_AGAIN)
        return bases

    def _sound_batches(self) -> Iterator[Batch]:
        left_by_prune = {batch.path for batch in self.pruned.values()}
        for file, error in (self._history.damaged | self._history.unreadable).items():
            if file not in left_by_prune:
                self.findings.append(from_error(self.workspace, file, error))
        for batch in self._history.sound:
            if batch.info.source != self.source:
                self._report(
                    Severity.LOSS, batch.path, f"is a batch of {batch.info.source}", "Move it to that source's folder."
                )
            elif batch.info.id not in self.pruned:
                yield batch
        for batch in self.pruned.values():
            if batch.exists():
                self._report(Severity.LEFTOVER, batch.path, "was left by an interrupted prune", _PRUNE_AGAIN)

    def _find_lost_bases(self) -> None:
        for lost in lost_bases(self._history, [entry.batch for entry in self.known]):
            self.findings.append(FileFinding(Severity.LOSS, lost.folder, lost.problem, lost.remedy))
            self.replayable = False

    def _find_missing(self) -> None:
        history = self._history
        history.add(batches_to_list(self.known))
        at_hand = self.sound.keys() | self.pruned.keys()
        if any(entry.standing == "counted" and entry.batch.info.id not in at_hand for entry in self.known):
            self.replayable = False
        missing = [lost for lost in history.lost() if history.state_of(lost) == "missing"]
        needed = {lost.file for lost in missing if not history.is_made_again(lost)}
        for file in sorted({lost.file for lost in missing}):
            if file in needed:
                self._report(Severity.LOSS, history.folder / file, "is missing", loss_remedy(self.source))
            else:
                self._report(Severity.LEFTOVER, history.folder / file, "is missing", "A later batch takes its place.")

    def _find_waiting(self) -> None:
        accepted = {entry.batch.info.id: entry.batch.accepted for entry in self.known}
        for batch_id, batch in self.sound.items():
            if batch_id not in accepted:
                self._report(Severity.LEFTOVER, batch.path, "has not been ingested", _INGEST)
            elif batch.accepted != accepted[batch_id]:
                self._report(
                    Severity.LEFTOVER,
                    batch.path,
                    "has had its guards lifted or put back since it was ingested",
                    _INGEST,
                )
        for base in self.bases:
            if any(entry.info.id not in accepted for entry in base.manifest.entries):
                self._report(Severity.LEFTOVER, base.folder, "has not been ingested", _INGEST)
                self.replayable = False

    def _report(self, severity: Severity, path: Path, problem: str, remedy: str) -> None:
        self.findings.append(FileFinding(severity, self.workspace.relative(path), problem, remedy))
