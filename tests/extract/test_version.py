import ast
import io
import json
import shutil
import subprocess
import tokenize
from pathlib import Path

import scrapeledger
from scrapeledger.extract.extractor import load_extractor
from scrapeledger.extract.version import without_prose
from scrapeledger.workspace.layout import Workspace
from scrapeledger.workspace.source import load_source

from support.folders import write

KEY, WHEN = 'source_id = { css = "b" }\n', "when = { value = 2026-01-01 }\n"
TABLE = f"[extract.fields]\n{KEY}{WHEN}"


def test_the_version_follows_only_what_decides_the_rows(workspace, extractor, tmp_path):
    first = extractor(TABLE)
    moved = Workspace.at(shutil.copytree(workspace.root, tmp_path / "moved"))
    assert load_extractor(moved, load_source(moved, "shop")).version == first.version
    assert extractor(f"# Note\n[extract.fields]\n{WHEN}{KEY}[fetch]\ndelay = 9").version == first.version
    assert extractor(TABLE.replace('"b"', '"i"')).version != first.version
    schema = workspace.schema_file("thing")
    schema.write_text(schema.read_text().replace("Any.", "Other."))
    assert extractor(TABLE).version != first.version
    assert json.loads(json.dumps(first.extract_table))["fields"]["when"] == [{"value": "2026-01-01"}]


def test_libraries_count_only_where_they_are_used(workspace, extractor):
    write(workspace, "sources/shop.py", "import json, yarl\ndef extract(page): ...")
    rules, python, products = extractor(TABLE), extractor('python = "shop.py"'), extractor("", "product")
    assert python.libraries.keys() - rules.libraries.keys() == {"yarl"}
    assert len({each.libraries["scrapeledger"] for each in (rules, python, products)}) == 3


def test_dropping_prose_drops_nothing_else_from_our_code():
    def tokens(code):
        found = [
            token for token in tokenize.generate_tokens(io.StringIO(code).readline) if token.type != tokenize.COMMENT
        ]
        return ["".join(token.string.split()) for token in found if token.string.strip()]

    def without_docstrings(code):
        lines = code.split("\n")
        for node in ast.walk(ast.parse(code)):
            if isinstance(node, ast.Expr) and isinstance(getattr(node.value, "value", None), str):
                lines[node.lineno - 1 : node.end_lineno] = [""] * (node.end_lineno - node.lineno + 1)
        return "\n".join(lines)

    package = Path(scrapeledger.__file__).parent
    for path in [*package.glob("page/**/*.py"), *package.glob("extract/*.py")]:
        code = path.read_text()
        assert tokens(without_prose(code)) == tokens(without_docstrings(code)), path
        assert without_prose(code) == without_prose(f'"""More."""\n# "Note\n\n{code}'), path


def test_the_commit_is_dirty_only_for_the_extractors_own_files(workspace, extractor, monkeypatch):
    def git(*arguments):
        command = ["git", "-c", "user.name=Test", "-c", "user.email=test@shop.example", *arguments]
        return subprocess.run(command, cwd=workspace.root, check=True, capture_output=True, text=True).stdout

    monkeypatch.setenv("SCRAPE_CLI_GIT_COMMIT", "0a1b2c3")
    write(workspace, "sources/shop.py", "import naming\ndef extract(page): ...")
    write(workspace, "sources/naming.py", "")
    assert extractor('python = "shop.py"').git_commit == "0a1b2c3"
    git("init"), git("add", "."), git("commit", "-m", "Add a source")
    commit = git("rev-parse", "HEAD")[:7]
    write(workspace, "notes.txt", "")
    assert extractor('python = "shop.py"').git_commit == commit
    write(workspace, "sources/naming.py", "changed = True")
    assert extractor('python = "shop.py"').git_commit == f"{commit}-dirty"
