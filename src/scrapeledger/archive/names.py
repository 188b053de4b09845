"""Which files are archives."""

import re
from pathlib import Path

OPEN_SUFFIX = ".open"
STUB_SUFFIX = ".cold"

_ARCHIVE = re.compile(r"[^.].*\.(?:w?arc(?:\.gz|\.zstd?)?|wacz)", re.IGNORECASE | re.DOTALL)


def is_archive_name(name: str) -> bool:
    return bool(_ARCHIVE.fullmatch(name))


def finished_name(path: Path) -> Path:
    """What an `.open` file is called once it is finished."""
    return path.with_name(path.name.removesuffix(OPEN_SUFFIX))


def archives_in(folder: Path) -> list[Path]:
    """The finished archives directly in a folder. One in cold storage goes by the name that it had."""
    names = {path.name.removesuffix(STUB_SUFFIX) for path in folder.glob("*") if path.is_file()}
    return [folder / name for name in sorted(names) if is_archive_name(name)]


def folders_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("[!.]*") if path.is_dir())


def archives_under(folder: Path) -> list[Path]:
    inner = (path for child in folders_in(folder) if not child.is_symlink() for path in archives_under(child))
    return [*archives_in(folder), *inner]
