"""The commands that find rules: from examples, and after a redesign."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from scrapeledger.cli.options import AsJson, SourceName, workspace_of
from scrapeledger.cli.output import print_json
from scrapeledger.cli.terminal import terminal
from scrapeledger.showing import counted, printable, shortened

if TYPE_CHECKING:
    from scrapeledger.commands.learning.edit import RuleEdit
    from scrapeledger.learn.results import RuleEvidence

Write = Annotated[bool, typer.Option("--write", help="Put the rules into the source file.")]

_COLOURS = {"+": "green", "-": "red", "@": "cyan"}
_KNOWN = {"example": "the example says", "item": "its last good value was"}


def learn(
    context: typer.Context,
    source: SourceName,
    examples: Annotated[
        Path, typer.Argument(metavar="EXAMPLES", help="CSV or JSON Lines: a `url`, and values as that page shows them.")
    ],
    write: Write = False,
    as_json: AsJson = False,
) -> None:
    """Find a source's rules from examples of their values.

    Pages come from the kept captures, or else are fetched. It prints a diff, with the evidence for each rule.

    It exits 3 if a field gets no rule, or if an example disagrees.

    \b
    Examples:
      scrape-cli learn shop examples.csv
      scrape-cli learn shop examples.csv --write
    """
    edit = workspace_of(context).learn(source, examples, write=write)
    _print_edit(edit, "example", as_json)
    if edit.written:
        terminal.note(f"Wrote {edit.file.name}. See what it reads: scrape-cli try {source}")


def mend(context: typer.Context, source: SourceName, write: Write = False, as_json: AsJson = False) -> None:
    """Find new rules after a redesign.

    It learns on the newest run, from the values that the items had before. Earlier captures read as they did, so
    `reparse` and `ingest` then recover the days between. It fetches nothing.

    It exits 3 if something stays broken.

    \b
    Examples:
      scrape-cli mend shop
      scrape-cli mend shop --write && scrape-cli reparse shop && scrape-cli ingest
    """
    edit = workspace_of(context).mend(source, write=write)
    _print_edit(edit, "item", as_json)
    if not edit.evidence:
        terminal.note(f"No rule of {source} has stopped working.")
    if edit.written and all(key.startswith("fetch.") for key in edit.rules):
        # Pages that were never fetched cannot be read again.
        terminal.note(f"Wrote {edit.file.name}. To catch up: scrape-cli run {source}.")
    elif edit.written:
        terminal.note(f"Wrote {edit.file.name}. To recover the lost days: scrape-cli reparse {source}, then ingest.")
    if "fetch.links" in edit.rules:
        terminal.note(f"The item pages were not reached. Once they have been, mend {source} again for its fields.")


def _print_edit(edit: "RuleEdit", noun: str, as_json: bool) -> None:
    if as_json:
        print_json(edit)
        return
    for line in edit.diff.splitlines():
        typer.secho(printable(line), fg=_COLOURS.get(line[:1]))
    if edit.diff:
        typer.echo()
    for evidence in edit.evidence:
        typer.echo(printable(f"{evidence.key}: {_in_words(evidence, noun)}"))
        for each in evidence.disagreeing:
            typer.echo(printable(f"    {each.item}: reads {_quoted(each.read)}; {_KNOWN[noun]} {_quoted(each.known)}"))
    if edit.diff and not edit.written:
        terminal.note("Nothing was written. Add --write to take these rules.")


def _in_words(evidence: "RuleEvidence", noun: str) -> str:
    if evidence.outcome == "not found":
        return "no rule found"
    if evidence.outcome == "unchecked":
        return "finds nothing, which may be right; look at it with `try`"
    if evidence.key.startswith("fetch."):
        noun = "link"
    parts = ["already right"] if evidence.outcome == "kept" else []
    if evidence.known:
        parts.append(f"{evidence.agreeing:,} of {counted(evidence.known, noun)} agree")
    if evidence.others:
        parts.append(f"found in {evidence.others_filled:,} of {counted(evidence.others, 'other item')}")
    if evidence.samples:
        parts.append(f"such as {', '.join(map(_quoted, evidence.samples))}")
    return "; ".join(parts).replace("; such as", ", such as")


def _quoted(value: str) -> str:
    return f'"{shortened(" ".join(value.split()), 40)}"'
