"""The result of `learn` and `mend`: a change to the source file, which is the only thing that they write."""

import codecs
import difflib
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from scrapeledger.config.editing import with_rules_written
from scrapeledger.config.source import Source, load_source
from scrapeledger.errors import Error
from scrapeledger.learn.results import LearnedRules, RuleEvidence
from scrapeledger.learn.targets import rules_under
from scrapeledger.results import Finding
from scrapeledger.workspace.files import atomic, read_text
from scrapeledger.workspace.layout import Layout


@dataclass(frozen=True)
class RuleEdit:
    """The rules that were found for a source, as a change to its file. `--json` prints it as it is."""

    source: str
    file: Path
    diff: str
    """A unified diff. It is empty if the file needs no change."""
    written: bool
    rules: dict[str, list[dict[str, Any]]]
    """All the rules of each key that changes, such as `extract.fields.title`."""
    evidence: list[RuleEvidence]
    findings: list[Finding] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        """Every rule that was sought was found: the command would exit 0."""
        return not self.findings


def edit_source(
    workspace: Layout, source: Source, learned: LearnedRules, findings: list[Finding], *, write: bool
) -> RuleEdit:
    """The learned rules as a change to the source file, which is made only with `write`."""
    old = new = read_text(source.path)
    if learned.rules:
        if load_source(workspace, source.name) != source:
            raise Error(f"{source.path} was edited while its rules were sought. Run the command again.")
        before = {key: rules_under(source, key) for key in learned.rules}
        new = with_rules_written(old, before, learned.rules, reader=learned.source.extract.reader)
    if write and new != old:
        path = source.path.resolve()
        has_bom = path.read_bytes().startswith(codecs.BOM_UTF8)
        with atomic(path, replace=True) as draft:
            draft.write_bytes(new.encode("utf-8-sig" if has_bom else "utf-8"))
            shutil.copymode(path, draft)
    name = workspace.relative(source.path)
    lines = difflib.unified_diff(old.splitlines(), new.splitlines(), name, name, n=1, lineterm="")
    return RuleEdit(
        source=source.name,
        file=source.path,
        diff="\n".join(lines),
        written=write and new != old,
        rules={key: msgspec.to_builtins(list(rules)) for key, rules in learned.rules.items()},
        evidence=learned.evidence,
        findings=findings,
    )
