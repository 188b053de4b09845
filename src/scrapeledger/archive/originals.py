"""Finding the response that a revisit in another tool's archive refers to."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path

from scrapeledger.archive.answers import Answer, read_answers
from scrapeledger.archive.cold import is_cold, stored_bytes
from scrapeledger.archive.model import ColdStorageError, UnreadableCaptureError
from scrapeledger.archive.names import archives_in, archives_under
from scrapeledger.archive.storage import ColdCheck, warc_names
from scrapeledger.workspace.layout import Workspace

NO_ORIGINAL = "it repeats an earlier response that is in no archive here"


class Originals:
    """Finds what revisits refer to: in the run itself, then in the archives around it, nearest name first."""

    def __init__(
        self, workspace: Workspace, path: Path, source_name: str | None, answers: list[Answer], insists_on_cold: bool
    ) -> None:
        self._insists_on_cold = insists_on_cold
        self._out_of_reach: list[ColdStorageError] = []
        self._indexes = [_Index(answers)]
        self._unread = _neighbours(workspace, path, source_name, self._out_of_reach)

    def resolve(self, revisit: Answer) -> None:
        if original := next(filter(None, (index.original_of(revisit) for index in self._all())), None):
            revisit.body_at, revisit.payload_digest = original.at, original.payload_digest
            if revisit.status in (None, 304):
                revisit.status, revisit.location = original.status, original.location
                revisit.content_type = original.content_type
        elif not revisit.location:
            revisit.failure = revisit.failure or self._why_not_found()

    def _why_not_found(self) -> str:
        if not self._out_of_reach:
            return NO_ORIGINAL
        if self._insists_on_cold:
            raise self._out_of_reach[0]
        return f"{NO_ORIGINAL}, unless in cold storage. {self._out_of_reach[0]}"

    def _all(self) -> Iterator["_Index"]:
        yield from self._indexes
        for index in self._unread:
            self._indexes.append(index)
            yield index


class _Index:
    def __init__(self, answers: Iterable[Answer]) -> None:
        self._by_id: dict[str, Answer] = {}
        self._by_digest: dict[str | None, Answer] = {}
        self._by_url: dict[str, list[Answer]] = defaultdict(list)
        for answer in answers:
            if not answer.is_revisit and not answer.failure:
                self._by_id[answer.id] = answer
                self._by_digest.setdefault(answer.payload_digest, answer)
                self._by_url[answer.url].append(answer)

    def original_of(self, revisit: Answer) -> Answer | None:
        """Only on evidence: the latest response to the same URL may not be the one that was meant."""
        record_id, url, date = revisit.refers_to or ("", "", None)
        if original := self._by_id.get(record_id):
            return original
        same_url = self._by_url.get(url or revisit.url, [])
        if digest := revisit.payload_digest:
            original = next((one for one in same_url if one.payload_digest == digest), self._by_digest.get(digest))
            if original:
                return original
        if date:
            dated = [one for one in same_url if one.date and abs((one.date - date).total_seconds()) < 1]
            dated = [one for one in dated if not _contradict(one.payload_digest, digest)]
            return dated[0] if len({one.payload_digest for one in dated}) == 1 else None
        tagged = (one for one in same_url if revisit.etag and one.etag == revisit.etag and one.status == 200)
        return None if digest else next(tagged, None)


def _contradict(one: str | None, other: str | None) -> bool:
    """Two digests of one algorithm and spelling that differ."""
    return bool(one and other and len(one) == len(other) and one.lower() != other.lower())


def _neighbours(
    workspace: Workspace, path: Path, source_name: str | None, out_of_reach: list[ColdStorageError]
) -> Iterator[_Index]:
    path = workspace.root / workspace.relative(path)
    paths = set(archives_in(path.parent))
    if source_name:
        paths.update(archives_under(workspace.captures(source_name)))
    for folder in path.parents:
        if folder.parent == workspace.root / "captures":
            paths.update(archives_under(folder))
    others = sorted(other for other in paths if not other.is_relative_to(path))
    place = bisect_left(others, path)
    cold = ColdCheck(workspace)
    for other in sorted([*reversed(others[:place]), *others[place:]], key=is_cold):
        if obstacle := cold.obstacle(workspace.relative(other)):
            if isinstance(obstacle, ColdStorageError):
                out_of_reach.append(obstacle)
            continue
        try:
            changed = other.stat().st_mtime_ns if other.exists() else 0
            yield _index_of(workspace, other, (changed, stored_bytes(other)))
        except UnreadableCaptureError:
            continue  # That file is reported when its own turn comes.


@lru_cache(maxsize=32)
def _index_of(workspace: Workspace, path: Path, _version: tuple[int, int]) -> _Index:
    """Remembered, since each day's archive tends to refer to the same few."""
    return _Index(answer for name in warc_names(workspace, path) for answer in read_answers(workspace, name, []))
