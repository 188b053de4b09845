"""JSON that carries its format version."""

from pathlib import Path
from typing import TypeVar

import msgspec

from scrapeledger.workspace.errors import newer_format

Document = TypeVar("Document", bound=msgspec.Struct)


class _Versioned(msgspec.Struct):
    format: int


def decode_versioned(text: bytes | str, kind: type[Document], supported: int, path: Path) -> Document:
    """The version is read first: a newer document may not fit `kind`, and must not be called damaged."""
    if (found := msgspec.json.decode(text, type=_Versioned).format) > supported:
        raise newer_format(path, found, supported)
    return msgspec.json.decode(text, type=kind)
