import json
from datetime import UTC, datetime

import pyarrow as pa
import pytest

from scrapeledger.archive.runs import open_run
from scrapeledger.batch.info import Batch
from scrapeledger.config.source import Limits
from scrapeledger.extract.extractor import load_extractor
from scrapeledger.extract.stage import ParseCounts, extract_captures
from scrapeledger.page.page import Page
from scrapeledger.workers.cluster import open_executor
from scrapeledger.workspace.reporting import Reporter

from support.folders import on_day, write, write_archive, write_source

FIELD_TYPES = {"text": "text", "count": "integer", "score": "decimal", "price": "money", "flag": "boolean"}
FIELD_TYPES |= {"when": "timestamp", "data": "json", "currency": "text"}


@pytest.fixture
def extractor(workspace):
    """Loads an [extract] table. The schema `thing` has a field of each type."""
    fields = "".join(f'{name} = {{ type = "{kind}", meaning = "Any." }}\n' for name, kind in FIELD_TYPES.items())
    versions = '[versions]\n1 = { date = 2026-01-01, note = "First." }\n'
    write(workspace, "schema/thing.toml", f'table = "things"\n{versions}[fields]\n{fields}')

    def load(table, schema="thing"):
        return load_extractor(workspace, write_source(workspace, f'schema = "{schema}"\n[extract]\n{table}'))

    return load


@pytest.fixture
def read(extractor):
    """Reads one page in this process. A body that is not text or bytes is sent as JSON."""

    def read_page(table, body, *, status=200, content_type="text/html", schema="thing", **role):
        if not isinstance(body, bytes):
            body = (body if isinstance(body, str) else json.dumps(body)).encode()
        page = Page("https://shop.example/p/A", status, [("Content-Type", content_type)], body)
        return extractor(table, schema).read(page, **role)

    return read_page


@pytest.fixture
def captures(workspace):
    """Archives `answers`, by path, and gives their captures."""

    def archive(answers, day=0, role=None):
        path = write_archive(workspace, on_day(day), {f"https://shop.example/{at}": it for at, it in answers.items()})
        return [capture._replace(role=role) for capture in open_run(workspace, path, Reporter()).captures()]

    return archive


@pytest.fixture(scope="session")
def pool():
    with open_executor(Limits()) as executor:
        yield executor


@pytest.fixture
def extract(workspace, pool):
    """Runs the stage, and gives its rows, less the column that names the worker, and its tally."""

    def run(extractor, captures, executor=pool, reuse=None):
        tally, parsed_at = ParseCounts(), datetime(2026, 6, 1, tzinfo=UTC)
        tables = list(
            extract_captures(
                workspace, extractor, captures, executor, tally, parsed_at=parsed_at, reuse=reuse and Batch(reuse, None)
            )
        )
        run.table = pa.concat_tables(tables) if tables else None
        rows = [row for table in tables for row in table.drop_columns("worker").to_pylist(maps_as_pydicts="strict")]
        return rows, tally

    return run
