"""The `verify` command."""

from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING

import typer

from scrapeledger.cli.options import AsJson, SourceNames, workspace_of
from scrapeledger.cli.terminal import reporter
from scrapeledger.showing import counted, printable

if TYPE_CHECKING:
    from scrapeledger.audit.verify.findings import FileFinding, Verification

_HEADINGS = {"loss": "Lost or damaged", "unchecked": "Could not be checked", "leftover": "Harmless leftovers"}
_LEFTOVERS_NAMED = 5


def verify(context: typer.Context, sources: SourceNames = None, as_json: AsJson = False) -> None:
    """Check every digest, every row's pointer to its capture, and the store against the batches.

    Changes nothing. Exits 0 for harmless leftovers, and 3 if something is lost, damaged or out of reach.

    \b
    Examples:
      scrape-cli verify
      scrape-cli verify shop --json
    """
    from scrapeledger.audit.verify.verify import verify
    from scrapeledger.cli.output import print_json

    verdict = verify(workspace_of(context), sources or [], reporter)
    if as_json:
        print_json(verdict)
    else:
        _print_verdict(verdict)
    if not verdict.sound:
        first, *others = dict.fromkeys(each.file for each in verdict.findings if each.severity != "leftover")
        more = f" and {counted(len(others), 'other file')}" if others else ""
        reporter.warn(f"verify: look at {first}{more}.")


def _print_verdict(verdict: "Verification") -> None:
    from scrapeledger.cli.tables import print_heading

    files = f"{counted(verdict.archives, 'archive')}, {counted(verdict.batches, 'batch', 'batches')}"
    print_heading("Nothing is lost or damaged." if verdict.sound else "Something needs a look.")
    print(f"Checked {files} and the pointers of {counted(verdict.rows, 'row')}.")
    if replayed := ", ".join(verdict.sources_replayed):
        print(printable(f"Compared the store with the batches of {replayed}."))
    if waiting := ", ".join(verdict.sources_not_replayed):
        print(printable(f"The store can be compared with the batches of {waiting} once the files below are seen to."))
    for severity, heading in _HEADINGS.items():
        if findings := [finding for finding in verdict.findings if finding.severity == severity]:
            print()
            print_heading(heading)
            for line in _lines(findings, _LEFTOVERS_NAMED if severity == "leftover" else len(findings)):
                print(printable(line).replace("\n", " "))


def _lines(findings: list["FileFinding"], most_named: int) -> Iterator[str]:
    """Files in the same state share one remedy."""
    alike: defaultdict[tuple[str, str], list[FileFinding]] = defaultdict(list)
    for finding in findings:
        alike[finding.problem, finding.remedy].append(finding)
    for (problem, remedy), group in alike.items():
        for finding in group[:most_named]:
            yield f"  {finding.file} {problem}."
            yield from (f"      {detail}" for detail in finding.details)
        if unnamed := group[most_named:]:
            yield f"  The same goes for {len(unnamed):,} more, which --json lists."
        yield f"    → {remedy}"
