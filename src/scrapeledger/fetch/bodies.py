"""Response bodies, which move to a temporary file once they are large."""

import io
import tempfile
from collections.abc import Iterator
from contextlib import closing, suppress
from functools import partial
from typing import BinaryIO

from scrapeledger.archive.bodies import TooLargeError, decode_body
from scrapeledger.archive.unpack import BrokenError
from scrapeledger.fetch.secrets import Echoes
from scrapeledger.formats.gzip import GzipError, gunzip_chunks, is_gzip

CHUNK = 1 << 18
_MOST_IN_MEMORY = 1 << 20


class Spool:
    def __init__(self) -> None:
        self.file: BinaryIO = io.BytesIO()
        self.size = 0

    def write(self, data: bytes) -> None:
        self.size += len(data)
        if self.size > _MOST_IN_MEMORY and isinstance(self.file, io.BytesIO):
            data = self.file.getvalue() + data
            self.file = tempfile.TemporaryFile()  # noqa: SIM115 - closed by `close`
        self.file.write(data)

    def rewound(self) -> BinaryIO:
        self.file.seek(0)
        return self.file

    def chunks(self) -> Iterator[bytes]:
        return iter(partial(self.rewound().read, CHUNK), b"")

    def close(self) -> None:
        self.file.close()


def decoded(body: Spool, encoding: str, most_bytes: int) -> Spool:
    """Takes over `body`. Raises TooLargeError and BrokenError. Only gzip is asked for, so only gzip is streamed."""
    plain = Spool()
    try:
        if encoding.lower() == "gzip" and _is_gzip(body):
            _gunzip(body, plain, most_bytes)
        else:
            plain.write(decode_body(body.rewound().read(), [("Content-Encoding", encoding)], most_bytes))
    except BaseException:
        plain.close()
        raise
    finally:
        body.close()
    return plain


def _gunzip(body: Spool, plain: Spool, most_bytes: int) -> None:
    try:
        for chunk in gunzip_chunks(body.rewound(), allow_stray_end=True):
            plain.write(chunk)
            if plain.size > most_bytes:
                raise TooLargeError
    except GzipError as error:
        raise BrokenError("the gzip body is cut short or corrupt") from error


def without_secrets(body: Spool, echoes: Echoes, most_bytes: int) -> Spool:
    """Takes over `body`. A gzip file that holds a secret, such as a sitemap, is kept unpacked."""
    if not echoes.longest:
        return body
    with closing(Spool()) as unpacked, suppress(BrokenError, TooLargeError):
        if _is_gzip(body):
            _gunzip(body, unpacked, most_bytes)
        if _holds_secret(unpacked, echoes):
            body.close()
            return _hidden(unpacked, echoes)
    with closing(body):
        return _hidden(body, echoes)


def _holds_secret(body: Spool, echoes: Echoes) -> bool:
    held = b""
    for chunk in body.chunks():
        if echoes.hide(held + chunk) != held + chunk:
            return True
        held = chunk[-echoes.longest :]
    return False


def _hidden(body: Spool, echoes: Echoes) -> Spool:
    """The end of each chunk is read again with the next, since a secret may span the two."""
    clean, held = Spool(), b""
    for chunk in body.chunks():
        hidden = echoes.hide(held + chunk, more_follows=True)
        clean.write(hidden[: -echoes.longest])
        held = hidden[-echoes.longest :]
    clean.write(echoes.hide(held))
    return clean


def _is_gzip(body: Spool) -> bool:
    return is_gzip(body.rewound().read(2))
