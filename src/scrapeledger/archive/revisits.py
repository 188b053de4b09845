"""What a revisit record means."""

from scrapeledger.archive.record import Headers, Record

IDENTICAL = "http://netpreserve.org/warc/1.1/revisit/identical-payload-digest"
NOT_MODIFIED = "http://netpreserve.org/warc/1.1/revisit/server-not-modified"

_FRAMING = {"content-encoding", "content-length", "transfer-encoding"}


def revisited(record: Record, original: Record) -> tuple[int | None, Headers]:
    """The status and headers that go with the payload of `original`, as of the time of `record`."""
    if record is original or record.status is None:
        return original.status, original.headers
    if record.status != 304:
        framing = [pair for pair in original.headers if pair[0].lower() in _FRAMING]
        return record.status, [pair for pair in record.headers if pair[0].lower() not in _FRAMING] + framing
    # Some servers give a 304 their default content type.
    newer = [pair for pair in record.headers if pair[0].lower() not in {*_FRAMING, "content-type"}]
    replaced = {name.lower() for name, _ in newer}
    return original.status, [pair for pair in original.headers if pair[0].lower() not in replaced] + newer
