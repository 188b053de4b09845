"""Which revisits have lost their original, found without unpacking the originals that are sound."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator

from scrapeledger.archive import format
from scrapeledger.archive.model import Capture, DamagedCaptureError, Pointer, loss_of
from scrapeledger.archive.originals import NO_ORIGINAL
from scrapeledger.archive.own import find_index
from scrapeledger.archive.reader import CaptureReader
from scrapeledger.archive.storage import ColdCheck, open_warc
from scrapeledger.archive.walk import Walk
from scrapeledger.workspace.layout import Workspace


def with_losses_failed(
    workspace: Workspace, captures: Iterable[Capture], on_loss: Callable[[str], object]
) -> Iterator[Capture]:
    """`on_loss` gets a line for each revisit whose original is missing, damaged, or out of reach in cold storage."""
    checksums, cold = _Checksums(workspace), ColdCheck(workspace)
    with CaptureReader(workspace, max_body_bytes=0) as reader:
        for capture in captures:
            # In another tool's archive, which records no roles, finding an original has meant reading it.
            problem = capture.failure if (capture.failure or "").startswith(NO_ORIGINAL) else None
            if capture.body_at and capture.role and not capture.failure:
                try:
                    if obstacle := cold.obstacle(capture.body_at.file):
                        problem = str(obstacle)
                    elif not checksums.vouch_for(capture.body_at):
                        reader.record(capture.body_at)
                except DamagedCaptureError as error:
                    problem = str(error)
            if problem:
                on_loss(loss_of(capture, problem))
            yield capture._replace(failure=problem) if problem else capture


class _Checksums:
    """Those that our own archives keep for each span. A span is checked once, and only if it is asked about."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._spans: dict[str, list[format.Span]] = {}
        self._is_sound: dict[tuple[str, int], bool] = {}

    def vouch_for(self, at: Pointer) -> bool:
        if at.file not in self._spans:
            with open_warc(self._workspace, at.file) as file:
                index = find_index(Walk(file, at.file))
            self._spans[at.file] = index[1] if index else []
        spans = self._spans[at.file]
        number = bisect_right(spans, at.offset, key=lambda span: span.end)
        if number == len(spans):
            return False
        # The first span holds the dictionary, without which no record can be read.
        return self._check(at.file, 0) and self._check(at.file, number)

    def _check(self, name: str, number: int) -> bool:
        if (name, number) not in self._is_sound:
            spans = self._spans[name]
            start, span = spans[number - 1].end if number else 0, spans[number]
            with open_warc(self._workspace, name) as file:
                self._is_sound[name, number] = format.crc32_of(file, start, span.end) == span.crc32
        return self._is_sound[name, number]
