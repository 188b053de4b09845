"""`Workspace`: every command as a method. `docs/python.md` is its manual.

Each method imports its command when it is called, since DuckDB, Arrow and aiohttp take most of a second to load.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from datetime import date
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from scrapeledger.arguments import checking_arguments
from scrapeledger.errors import Error, Failures, UsageError, from_os_error
from scrapeledger.results import Delivery, Results, StageResult
from scrapeledger.workspace.layout import Layout
from scrapeledger.workspace.locks import DEFAULT_WAIT
from scrapeledger.workspace.reporting import Listener, Reporter
from scrapeledger.workspace.times import Window, now, parse_time, refuse_bare_m

if TYPE_CHECKING:
    import pyarrow as pa

    from scrapeledger.alerts.notify import Message
    from scrapeledger.audit.compare.comparison import Comparison
    from scrapeledger.audit.health.status import SourceStatus
    from scrapeledger.audit.stats import Stats
    from scrapeledger.audit.trace import Trace
    from scrapeledger.audit.verify import Verification
    from scrapeledger.commands.init.new_source import NewSource
    from scrapeledger.commands.learning.edit import RuleEdit
    from scrapeledger.commands.prune import Pruned
    from scrapeledger.commands.trial import Trial
    from scrapeledger.config.schema import Schema
    from scrapeledger.config.source import Source
    from scrapeledger.demo.week import DemoWeek
    from scrapeledger.store.read.item import ItemSummary
    from scrapeledger.store.read.selection import Selection

__all__ = ["DEFAULT_WAIT", "Workspace"]

When = str | date
"""A date, a datetime, ISO 8601 text, or an age such as `7d`. With no zone it is UTC."""
Names = str | Iterable[str]
AnyPath = str | PathLike[str]
Paths = AnyPath | Iterable[AnyPath]
RowsHandler = Callable[["pa.RecordBatchReader"], None]


@checking_arguments
class Workspace:
    """A workspace's folder, with a method for each command.

    A method takes its own locks, prints nothing, and raises only `Error`. Where one failure does not stop the command,
    the error comes at the end, with what was done as its `result`. `listener` hears of the work as it happens, and
    `wait` is how many seconds to wait for a busy store.
    """

    def __init__(self, path: AnyPath = ".", *, listener: Listener | None = None, wait: float = DEFAULT_WAIT) -> None:
        self._layout = Layout.at(Path(path))
        self._listener = listener
        self._wait = wait

    def __repr__(self) -> str:
        return f"Workspace({str(self.path)!r})"

    @property
    def path(self) -> Path:
        """The folder, as an absolute path."""
        return self._layout.root

    def sources(self) -> list[str]:
        """The names of the source files."""
        return self._layout.source_names()

    # Start

    def init(
        self,
        name: str,
        url: AnyPath,
        *,
        saved_from: str | None = None,
        examples: Mapping[str, str | Sequence[str]] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> NewSource:
        """Write a source file from one URL, making the folder if need be. No file is replaced.

        A sheet of links in place of `url` makes a watchlist, with a source for each shop.
        With `saved_from`, `url` is a file that was saved from that address, and no request is made.
        `examples` are fields' values as the page shows them, for one item or, as lists, for several.
        `headers` are sent, and written to the file with a variable in place of each credential.
        """
        from scrapeledger.commands.init.new_source import init

        with _translated():
            target: str | Path = str(url)
            if "://" not in str(url) and (saved_from or Path(url).is_file()):
                target = self._find(url)
            reporter = Reporter(self._listener)
            return init(self._layout, name, target, headers, url=saved_from, examples=examples, reporter=reporter)

    def learn(self, source: str, examples: AnyPath, *, write: bool = False) -> RuleEdit:
        """Find rules from a CSV or JSON Lines file of examples. Only `write` puts them into the source file."""
        from scrapeledger.commands.learning.learn import learn

        with self._command() as reporter:
            return learn(self._layout, self._source(source), self._find(examples), reporter, write=write)

    def try_(
        self,
        source: str,
        target: AnyPath | None = None,
        *,
        url: str | None = None,
        fetched_at: When | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Trial:
        """Run the extractor on a URL, a saved page or an archive, or else on a recent capture. Nothing is written.

        `fetched_at` is when a saved page was saved, by default now. With `headers`, the page is always fetched.
        """
        from scrapeledger.commands.trial import is_url, try_page

        with self._command() as reporter:
            loaded = self._source(source)
            if target is None or (isinstance(target, str) and is_url(target)):
                return try_page(self._layout, loaded, target, reporter, url=url, headers=headers)
            saved_at = parse_time(str(fetched_at)) if fetched_at else None
            return try_page(
                self._layout, loaded, self._find(target), reporter, url=url, fetched_at=saved_at, headers=headers
            )

    def extract(
        self,
        source: str,
        body: bytes | str,
        *,
        url: str = "",
        status: int = 200,
        headers: Mapping[str, str] = {},
        fetched_at: When | None = None,
        card: bytes | str | None = None,
    ) -> list[dict[str, Any]]:
        """The rows that a batch would hold for one saved page: `outcome`, `source_id`, each field, and `errors`.

        `fetched_at` is when the page was saved, by default now. `card` is a saved list page that has its card.
        The extractor runs in this process, so a debugger reaches it, and the limits on time and memory do not.
        """
        from scrapeledger.commands.trial import extract_rows

        with self._command():
            saved_at = parse_time(str(fetched_at)) if fetched_at else None
            return extract_rows(self._layout, self._source(source), body, url, status, headers, saved_at, card)

    def demo(self) -> DemoWeek:
        """Fill an empty folder with a week of a practice shop, whose extractor breaks on the way."""
        from scrapeledger.demo.week import live_week

        with _translated():
            return live_week(self._layout)

    # Collect

    def run(self, *sources: str, resume: bool = False) -> StageResult:
        """Fetch, parse and ingest these sources, or else all, and `notify`. One that fails does not stop the rest."""
        from scrapeledger.commands.run import run

        with self._stage() as reporter:
            run(self._layout, list(sources), reporter, resume=resume, wait=self._wait)
        return reporter.result

    def fetch(self, source: str, *, resume: bool = False) -> StageResult:
        """Crawl a source into one archive."""
        from scrapeledger.commands.fetch import fetch

        with self._stage_of(source) as reporter:
            fetch(self._layout, self._source(source), reporter, resume=resume)
        return reporter.result

    def parse(self, source: str, files: Paths | None = None, *, cluster: str | None = None) -> StageResult:
        """Make a batch of each of these archives, or else of each run that has none."""
        from scrapeledger.commands.parse import parse

        with self._stage_of(source) as reporter:
            parse(self._layout, self._source(source), reporter, files=self._find_all(files), cluster=cluster)
        return reporter.result

    def ingest(
        self, files: Paths | None = None, *, accept: bool = False, give_up: bool = False, source: Names = ()
    ) -> StageResult:
        """Apply these batches to the store, or else all that it lacks, of `source` if that is given.

        `accept` applies the changes that were held back as suspicious, in the batches named or in `source`.
        `give_up` stops asking for the batches and bases of `source` that are lost.
        """
        from scrapeledger.store.ingest import ingest

        sources = _names(source)
        if files is not None and sources:
            raise UsageError("Give either batches or --source, and not both.")
        if accept and files is None and not sources:
            raise UsageError("Say what to accept: --source with a source's name, or a batch.")
        if give_up and not sources:
            raise UsageError("Say whose lost files to give up: --source with a source's name.")
        # Batches alone make a workspace of any folder.
        with self._stage(in_any_folder=files is not None and self.path.is_dir()) as reporter:
            sources = [self._layout.check_source(name) for name in sources]
            if accept and sources:
                from scrapeledger.commands.accept import accept_held

                accept_held(self._layout, sources, reporter, self._wait)
            paths = self._find_all(files)
            ingest(
                self._layout,
                reporter,
                files=paths,
                sources=sources or None,
                lift_guards=accept,
                give_up=give_up,
                wait=self._wait,
            )
        return reporter.result

    def notify(self, *, dry_run: bool = False, test: bool = False) -> Results[Message]:
        """Send the messages that are due under `alerts.toml`, or with `test` a test. `dry_run` only gives them."""
        from scrapeledger.alerts.notify import notify
        from scrapeledger.commands.learning.mend import mend_advice

        reporter = Reporter(self._listener)
        messages: Results[Message] = Results([], reporter.result.findings)
        with _translated(messages):
            self._load_matches(reporter)
            notify(self._layout.require(), reporter, messages, mend_advice, dry_run=dry_run, test=test, wait=self._wait)
        return messages

    # Read

    def changes(
        self,
        *,
        since: When | None = None,
        until: When | None = None,
        source: Names = (),
        field: Names = (),
        drops: bool = False,
        min: str | None = None,
        cursor: AnyPath | None = None,
    ) -> pa.Table:
        """The changes, oldest first. With `cursor`, the delivery feed; the cursor has moved on when this returns."""
        stream = self.stream_changes(
            since=since, until=until, source=source, field=field, drops=drops, min=min, cursor=cursor
        )
        with stream as rows:
            return rows.read_all()

    @contextmanager
    def stream_changes(
        self,
        *,
        since: When | None = None,
        until: When | None = None,
        source: Names = (),
        field: Names = (),
        drops: bool = False,
        min: str | None = None,
        cursor: AnyPath | None = None,
        biggest_drop_first: bool = False,
    ) -> Iterator[pa.RecordBatchReader]:
        """As `changes`, a batch of rows at a time. The cursor moves only if the block ends well, with all rows read."""
        from scrapeledger.store.read.changes import read_changes
        from scrapeledger.store.read.feed import follow_cursor

        selection = _selection(since, until, source, field, drops, min)
        if cursor is None:
            stream = read_changes(self._layout, selection, self._wait, biggest_drop_first=biggest_drop_first)
        else:
            stream = follow_cursor(self._layout, selection, Path(cursor), self._wait)
        with self._streaming(stream) as rows:
            yield rows

    def items(
        self,
        *,
        since: When | None = None,
        until: When | None = None,
        source: Names = (),
        field: Names = (),
        drops: bool = False,
        min: str | None = None,
        delisted: bool = False,
    ) -> pa.Table:
        """The listed items of one table, and with `delisted` the rest. `field` chooses columns.

        The other filters of `changes` keep the items that have such a change; a time alone also keeps those new in it.
        """
        with self.stream_items(
            since=since, until=until, source=source, field=field, drops=drops, min=min, delisted=delisted
        ) as rows:
            return rows.read_all()

    @contextmanager
    def stream_items(
        self,
        *,
        since: When | None = None,
        until: When | None = None,
        source: Names = (),
        field: Names = (),
        drops: bool = False,
        min: str | None = None,
        delisted: bool = False,
    ) -> Iterator[pa.RecordBatchReader]:
        """As `items`, a batch of rows at a time."""
        from scrapeledger.store.read.changes import read_items

        selection = _selection(since, until, source, field, drops, min)
        with self._streaming(read_items(self._layout, selection, self._wait, delisted=delisted)) as rows:
            yield rows

    def history(
        self, source: str, source_id: str, *, field: Names = (), since: When | None = None, until: When | None = None
    ) -> pa.Table:
        """One item's changes, with the columns of `changes`."""
        from scrapeledger.store.read.item import history

        with self._command():
            return history(self._layout, source, source_id, _names(field), _window(since, until), self._wait)

    def item(
        self, source: str, source_id: str, *, field: Names = (), since: When | None = None, until: When | None = None
    ) -> ItemSummary:
        """What one item is, and its price over time, or the first number in `field`."""
        from scrapeledger.store.read.item import summarise

        with self._command():
            return summarise(self._layout, source, source_id, _names(field), _window(since, until), self._wait)

    def sql(self, statement: str) -> pa.Table:
        """The result of DuckDB SQL over the store, which is read-only. Paths in it start from the workspace."""
        with self.stream_sql(statement) as rows:
            return rows.read_all()

    @contextmanager
    def stream_sql(self, statement: str) -> Iterator[pa.RecordBatchReader]:
        """As `sql`, a batch of rows at a time."""
        from scrapeledger.store.read.query import query

        with self._streaming(query(self._layout, statement, self._wait)) as rows:
            yield rows

    def schemas(self) -> dict[str, Schema]:
        """The schema of each table in the store."""
        from scrapeledger.store.read.changes import stored_schemas

        with self._command():
            return stored_schemas(self._layout, self._wait)

    def report(self, *, since: When | None = None, until: When | None = None, source: Names = ()) -> str:
        """One HTML page of changes, charts and data health. By default, for the seven days up to the newest run."""
        from scrapeledger.audit.report.gather import gather
        from scrapeledger.audit.report.render import render

        with self._command() as reporter:
            self._load_matches(reporter)
            return render(gather(self._layout, _names(source), _window(since, until), reporter))

    def deliver(self, url: str | None = None, *, source: Names = (), replace: bool = False) -> Delivery:
        """Bring a mirror in Postgres up to date. The `PG*` variables say what `url` does not.

        With `replace`, rows that another workspace delivered there are removed.
        """
        try:
            import psycopg  # noqa: F401
        except ImportError:
            raise UsageError(
                'deliver needs the postgres extra. In the checkout, run: pip install ".[postgres]"'
            ) from None
        from scrapeledger.commands.mirror.deliver import deliver

        with self._command() as reporter:
            return deliver(self._layout, url, _names(source), reporter, replace=replace, wait=self._wait)

    # Compare prices

    def match(self, mine: str, *others: str, write: bool = False) -> pa.Table:
        """Up to three candidates for each item of `mine` at these sources, or else at all, best first.

        `write` adds the certain and the likely ones to `matches.csv`.
        """
        from scrapeledger.rivals.match import match

        with self._command() as reporter:
            return match(self._layout, mine, list(others), reporter, write=write, wait=self._wait)

    def rivals(self, mine: str, *, cheaper: bool = False) -> pa.Table:
        """Each pair that `matches.csv` says yes to, with the gap, and since when the rival is cheaper."""
        from scrapeledger.rivals.match import rivals

        with self._command() as reporter:
            return rivals(self._layout, mine, reporter, cheaper=cheaper, wait=self._wait)

    # Repair and audit

    def mend(self, source: str, *, write: bool = False) -> RuleEdit:
        """Find a fallback for each rule that stopped working. Only `write` puts them into the source file."""
        from scrapeledger.commands.learning.mend import mend

        with self._command() as reporter:
            return mend(self._layout, self._source(source), reporter, write=write, wait=self._wait)

    def compare_versions(
        self,
        source: str,
        old: str | None = None,
        new: str | None = None,
        *,
        since: When | None = None,
        until: When | None = None,
        fail_over: str | None = None,
        affected: RowsHandler | None = None,
        cluster: str | None = None,
    ) -> Comparison:
        """What two extractor versions read differently from the same captures.

        More affected rows than `fail_over`, such as `5%`, are a finding. `affected` is handed each such row and field.
        """
        from scrapeledger.audit.compare.compare import compare_versions

        with self._command() as reporter:
            return compare_versions(
                self._layout,
                source,
                reporter,
                old,
                new,
                window=_window(since, until),
                fail_over=fail_over,
                cluster=cluster,
                on_lines=affected,
            )

    def reparse(
        self,
        source: str,
        *,
        since: When | None = None,
        until: When | None = None,
        force: bool = False,
        cluster: str | None = None,
    ) -> StageResult:
        """Read kept runs again with today's extractor. The next `ingest` repairs history with the new batches."""
        from scrapeledger.commands.parse import reparse

        with self._stage_of(source) as reporter:
            reparse(self._layout, self._source(source), reporter, _window(since, until), force=force, cluster=cluster)
        return reporter.result

    def void(self, source: str, *, since: When, until: When | None = None, undo: bool = False) -> StageResult:
        """Set the runs of that time aside, or with `undo` take them back, and repair the store. Nothing is deleted."""
        from scrapeledger.commands.void import void

        with self._stage_of(source) as reporter:
            if not since:
                raise UsageError("Say from when the runs are bad, as in --since 2026-12-01.")
            void(self._layout, self._source(source), reporter, _window(since, until), undo=undo, wait=self._wait)
        return reporter.result

    def trace(
        self,
        source: str,
        source_id: str,
        *,
        field: Names = (),
        at: When | None = None,
        known_at: When | None = None,
        body: bool = False,
        bundle: bool = False,
        diff: bool = False,
    ) -> Trace:
        """Which code, which fetch and which page gave an item's values.

        `body`, `bundle` and `diff` fill the attributes of those names, and make an unreadable capture an error.
        """
        from scrapeledger.audit.trace import trace

        with self._command() as reporter:
            return trace(
                self._layout,
                source,
                source_id,
                reporter,
                fields=_names(field),
                at=_window(None, at).until,
                known_at=_window(None, known_at).until,
                with_body=body,
                with_bundle=bundle,
                with_diff=diff,
                wait=self._wait,
            )

    def stats(
        self,
        source: str,
        *,
        by: Literal["day", "version"] = "day",
        since: When | None = None,
        until: When | None = None,
        field: Names = (),
    ) -> Stats:
        """Each field's fill rate, true rate or median, and the rules that read it, for each day or version."""
        from scrapeledger.audit.stats import stats

        with self._command() as reporter:
            return stats(self._layout, source, reporter, by, _window(since, until), _names(field))

    # Look after

    def status(self, *sources: str) -> Results[SourceStatus]:
        """Each of these sources, or else of all, at a glance, with what needs a look."""
        from scrapeledger.audit.health.status import status
        from scrapeledger.commands.learning.mend import mend_advice

        with self._command():
            statuses = status(self._layout, list(sources), now())
            for each in statuses:
                each.findings += mend_advice(self._layout, each.source, each.findings)
        return Results(statuses, [finding for each in statuses for finding in each.findings])

    def verify(self, *sources: str) -> Verification:
        """Check every digest, every row's pointer to its capture, and the store against the batches."""
        from scrapeledger.audit.verify import verify

        with self._command() as reporter:
            return verify(self._layout, list(sources), reporter)

    def prune(
        self, *sources: str, older_than: When, rows: bool = False, to: str | None = None, dry_run: bool = False
    ) -> Results[Pruned]:
        """Delete the captures of old runs, or move them `to` cold storage. With `rows`, their batches go too."""
        from scrapeledger.commands.prune import Policy, prune

        reporter = Reporter(self._listener)
        results: Results[Pruned] = Results([], reporter.result.findings)
        with _translated(results):
            refuse_bare_m(str(older_than))
            policy = Policy(parse_time(str(older_than)), rows, to, dry_run)
            prune(self._layout.require(), list(sources), policy, reporter, results)
        return results

    def import_(
        self,
        source: str,
        files: Paths,
        *,
        time_field: str | None = None,
        time_format: str | None = None,
        time_from_name: str | None = None,
        map: Mapping[str, str] = {},
        amount: Mapping[str, str] = {},
        encoding: str | None = None,
        git: AnyPath | None = None,
    ) -> StageResult:
        """Turn old CSV, Excel, JSON or Parquet snapshots into batches. `map` and `amount` give a column for a field.

        With `git`, the folder of a repository, `files` is one path in it, and each version of that file becomes a run.
        """
        from scrapeledger.commands.importing.git_history import import_history
        from scrapeledger.commands.importing.importer import import_files
        from scrapeledger.commands.importing.options import ImportOptions

        options = ImportOptions(time_field, time_format, time_from_name, dict(map), dict(amount), encoding)
        with self._stage_of(source) as reporter:
            if git is None:
                import_files(self._layout, self._source(source), self._find_all(files) or [], options, reporter)
            else:
                path = options.git_path([files] if isinstance(files, str | PathLike) else list(files))
                import_history(self._layout, self._source(source), self._find_clone(git), path, reporter)
        return reporter.result

    def export(
        self,
        source: str,
        files: Paths | None = None,
        *,
        output: AnyPath,
        since: When | None = None,
        until: When | None = None,
    ) -> StageResult:
        """Copy these archives, or else all runs, into the folder `output`, as files that any WARC tool reads."""
        from scrapeledger.commands.export import export

        with self._stage_of(source) as reporter:
            self._layout.check_source(source)
            folder = Path(output).absolute()
            export(self._layout, source, folder, reporter, _window(since, until), files=self._find_all(files))
        return reporter.result

    @contextmanager
    def _command(self) -> Iterator[Reporter]:
        with _translated():
            self._layout.require()
            yield Reporter(self._listener)

    @contextmanager
    def _stage(self, *, in_any_folder: bool = False) -> Iterator[Reporter]:
        reporter = Reporter(self._listener)
        try:
            with _translated(reporter.result):
                if not in_any_folder:
                    self._layout.require()
                yield reporter
        except Error as error:
            reporter.result.errors += str(error).splitlines()
            raise

    @contextmanager
    def _stage_of(self, source: str) -> Iterator[Reporter]:
        """Whatever goes wrong is also among the errors of `source`."""
        with self._stage() as reporter, Failures() as failures, reporter.carrying_on(failures, source):
            yield reporter

    @contextmanager
    def _streaming(self, stream: AbstractContextManager[pa.RecordBatchReader]) -> Iterator[pa.RecordBatchReader]:
        """An error in the caller's own block is not ours to reword."""
        with ExitStack() as stack:
            with self._command():
                rows = stack.enter_context(stream)
            yield rows
            with _translated():
                stack.close()

    def _load_matches(self, reporter: Reporter) -> None:
        if self._layout.matches_file.exists():
            from scrapeledger.rivals.matches_file import load_matches

            load_matches(self._layout, reporter, self._wait)

    def _source(self, name: str) -> Source:
        from scrapeledger.config.source import load_source

        return load_source(self._layout, name)

    def _find_all(self, files: Paths | None) -> list[Path] | None:
        if files is None:
            return None
        if isinstance(files, str | PathLike):
            files = [files]
        return [self._find(file) for file in files]

    def _find_clone(self, folder: AnyPath) -> Path:
        for place in (Path(folder).absolute(), self.path / folder):
            if place.is_dir():
                return place
        raise UsageError("--git names no folder. Check the path; a repository elsewhere must be cloned first.")

    def _find(self, file: AnyPath) -> Path:
        """A path is sought from the current folder, and then from the workspace."""
        places = (Path(file).absolute(), self.path / file)
        for place in places:
            if place.exists() or Path(f"{place}.cold").exists():
                return place
        from scrapeledger.batch.packs import file_of

        for place in places:
            if file_of(place).exists():  # A batch that has been packed.
                return place
        raise UsageError(f"{file} does not exist. Check the path.")


@contextmanager
def _translated(result: object = None) -> Iterator[None]:
    """Whatever goes wrong leaves as an `Error` that holds `result`."""
    try:
        try:
            yield
        except OSError as error:
            raise from_os_error(error) from error
    except Error as error:
        error.result = result
        raise


def _names(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _selection(
    since: When | None, until: When | None, source: Names, field: Names, drops: bool, least: str | None
) -> Selection:
    from scrapeledger.store.read.selection import Selection, parse_percent

    window = _window(since, until)
    return Selection(
        sources=frozenset(_names(source)),
        fields=frozenset(_names(field)),
        drops=drops,
        min_percent=parse_percent(least),
        since=window.since,
        until=window.until,
    )


def _window(since: When | None, until: When | None) -> Window:
    return Window.parse(str(since or ""), str(until or ""))
