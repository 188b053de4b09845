"""What batch files and packs have in common: the metadata key, and a hash of the content in the file name."""

import re
from functools import cache
from pathlib import Path

from scrapeledger.errors import Error
from scrapeledger.workspace.files import sha256_of

METADATA_KEY = b"scrapeledger"
REMEDY = "Restore it from a backup, or run `scrape-cli parse` to make its rows again from the captures."

_HASH_LENGTH = 16
_HASH_IN_NAME = re.compile(rf"(?:pack-)?\d{{8}}T\d{{6}}Z-\w+-([0-9a-f]{{{_HASH_LENGTH}}})\.parquet")


def hashed_name(start: str, content: Path) -> str:
    """A name that ends in the file's hash, so that any changed bit shows."""
    return f"{start}-{sha256_of(content)[:_HASH_LENGTH]}.parquet"


def has_hashed_name(path: Path) -> bool:
    """Whether the name ends in a hash. It does unless the user renamed the file."""
    return bool(_HASH_IN_NAME.fullmatch(path.name))


def fails_checksum(path: Path) -> bool:
    """Whether the name has a hash that the content does not match."""
    named = _HASH_IN_NAME.fullmatch(path.name)
    return named is not None and not _hash_once(path, path.stat().st_ctime_ns).startswith(named[1])


def damage_error(path: Path) -> Error:
    """The error for a file that fails its checksum."""
    return Error(f"{path} is damaged: its content does not match the hash in its name. {REMEDY}")


@cache
def _hash_once(path: Path, _last_touched: int) -> str:
    return sha256_of(path)
