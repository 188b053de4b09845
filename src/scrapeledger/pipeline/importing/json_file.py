"""JSON snapshots: objects one after another, in an array or not."""

import json
import re
from collections.abc import Iterator
from decimal import Decimal
from itertools import islice
from pathlib import Path
from typing import Any

from scrapeledger.pipeline.importing.snapshot import CHUNK_ROWS, Chunk, open_text
from scrapeledger.workspace.errors import ScrapeError

_DECODER = json.JSONDecoder(parse_float=Decimal, parse_constant=Decimal, strict=False)
_BETWEEN = re.compile(r"[\s,\[\]\ufeff]*")
_BLOCK = 1 << 20
_LONGEST_OBJECT = 64 << 20


class JsonFile:
    line_word = "line"

    def __init__(self, path: Path) -> None:
        self._path = path
        # Any object may be the first to have a key.
        self.columns = list({name: None for _, record in self._records() for name in record})

    def chunks(self, columns: set[str]) -> Iterator[Chunk]:
        records = self._records()
        while some := list(islice(records, CHUNK_ROWS)):
            cells = {name: [record.get(name) for _, record in some] for name in columns}
            yield Chunk([line for line, _ in some], dict(cells))

    def _records(self) -> Iterator[tuple[int, dict[str, Any]]]:
        text, at, line, open_arrays = "", 0, 1, 0
        with open_text(self._path) as file:
            while True:
                gap = found[0] if (found := _BETWEEN.match(text, at)) else ""
                at, line = at + len(gap), line + gap.count("\n")
                open_arrays += gap.count("[") - gap.count("]")
                try:
                    record, end = _DECODER.raw_decode(text, at)
                except (ValueError, ArithmeticError, RecursionError) as error:
                    # The object may only be cut by the end of the block.
                    rest = text[at:]
                    if len(rest) < _LONGEST_OBJECT and (more := file.read(max(_BLOCK, len(rest)))):
                        text, at = rest + more, 0
                        continue
                    if rest or open_arrays:
                        raise self._invalid(line, rest, getattr(error, "msg", "out of range")) from None
                    return
                if not isinstance(record, dict):
                    raise self._invalid(line, text[at:], "not an object")
                yield line, record
                at, line = end, line + text.count("\n", at, end)

    def _invalid(self, line: int, rest: str, problem: str) -> ScrapeError:
        if not rest:
            return ScrapeError(f"{self._path}: the array has no closing ]. If no row is missing, add it.")
        start = rest[:60].splitlines()[0]
        return ScrapeError(
            f"{self._path}: line {line}: the row that starts {start!r} is not valid JSON ({problem}). "
            "Correct it or remove it."
        )
