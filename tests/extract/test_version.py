import ast
import io
import json
import pickle
import shutil
import subprocess
import sys
import tokenize
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import scrapeledger
from scrapeledger.config.source import load_source
from scrapeledger.extract.extractor import load_extractor
from scrapeledger.extract.version import LIBRARIES, our_code, without_prose
from scrapeledger.workspace.layout import Layout

from support.folders import write

KEY, WHEN = 'source_id = { css = "b" }\n', "when = { value = 2026-01-01 }\n"
PACKAGE = Path(scrapeledger.__file__).parent
TABLE = f"[extract.fields]\n{KEY}{WHEN}"


def test_the_version_follows_only_what_decides_the_rows(workspace, extractor, tmp_path):
    first = extractor(TABLE)
    moved = Layout.at(shutil.copytree(workspace.root, tmp_path / "moved"))
    assert load_extractor(moved, load_source(moved, "shop")).version == first.version
    assert extractor(f"# Note\n[extract.fields]\n{WHEN}{KEY}[fetch]\ndelay = 9").version == first.version
    assert extractor(TABLE.replace('"b"', '"i"')).version != first.version
    schema = workspace.schema_file("thing")
    schema.write_text(schema.read_text().replace("Any.", "Other."))
    assert extractor(TABLE).version != first.version
    assert json.loads(json.dumps(first.info.extract))["fields"]["when"] == [{"value": "2026-01-01"}]


def test_libraries_count_only_where_they_are_used(workspace, extractor):
    write(workspace, "sources/shop.py", "import json, yarl\ndef extract(page): ...")
    rules, python, products = extractor(TABLE), extractor('python = "shop.py"'), extractor("", "product")
    assert python.libraries.keys() - rules.libraries.keys() == {"yarl"}
    assert len({each.libraries["scrapeledger"] for each in (rules, python, products)}) == 3


@pytest.mark.parametrize(
    ("table", "reads_products", "runs_python"),
    [(TABLE, False, False), ('python = "shop.py"', False, True), ("", True, False)],
)
def test_all_our_code_that_a_worker_runs_counts(
    workspace, extractor, extract, captures, table, reads_products, runs_python
):
    write(workspace, "sources/shop.py", "def extract(page):\n    yield {'source_id': page.css('b')[0].text()}")
    pages = captures({"a": "<b>A</b>", "b": '<?xml version="1.0"?><b>B</b>', "c": "id,b\n1,2"})
    loaded = pickle.loads(pickle.dumps(extractor(table, "thing" if table else "product")))
    ran = set()

    def note_call(frame, event, _):
        if frame.f_code.co_name != "<module>":
            ran.add(Path(frame.f_code.co_filename))

    with ThreadPoolExecutor(1, initializer=sys.setprofile, initargs=(note_call,)) as worker:
        extract(loaded, pages, worker)
    ours = {path for path in ran if path.is_relative_to(PACKAGE)}
    assert len(ours) > 10
    assert ours - our_code(reads_products, runs_python).keys() == set()


def test_all_that_our_counted_code_imports_counts():
    counted = our_code(True, True)
    imported = set()
    for path in counted:
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                imported |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, path
                imported |= {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}
    stems = [PACKAGE.parent / name.replace(".", "/") for name in imported if name.startswith("scrapeledger.")]
    files = {path for stem in stems for path in (stem.with_suffix(".py"), stem / "__init__.py") if path.is_file()}
    assert files - counted.keys() == set()
    libraries = {name.partition(".")[0] for name in imported} - sys.stdlib_module_names
    only_carry_bytes = {"fsspec", "botocore"}
    counted_libraries = {name.replace("beautifulsoup4", "bs4") for name in LIBRARIES}
    assert libraries - {"scrapeledger", *counted_libraries, *only_carry_bytes} == set()


def test_the_api_and_the_commands_do_not_count():
    tops = {path.relative_to(PACKAGE).parts[0] for path in our_code(True, True)}
    assert "extract" in tops
    assert tops & {"__init__.py", "api.py", "cli", "commands", "audit", "fetch", "store"} == set()


def test_rules_do_not_count_the_product_reader():
    assert [path for path in our_code(False, False) if "product" in str(path.relative_to(PACKAGE))] == []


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

    for path in our_code(True, True):
        code = path.read_text()
        assert tokens(without_prose(code)) == tokens(without_docstrings(code)), path
        assert without_prose(code) == without_prose(f'"""More."""\n# "Note\n\n{code}'), path


def test_the_commit_is_dirty_only_for_the_extractors_own_files(workspace, extractor, monkeypatch):
    def git(*arguments):
        command = ["git", "-c", "user.name=Test", "-c", "user.email=test@shop.example", *arguments]
        return subprocess.run(command, cwd=workspace.root, check=True, capture_output=True, text=True).stdout

    monkeypatch.setenv("SCRAPE_CLI_GIT_COMMIT", "0a1b2c3")
    write(workspace, "sources/shop.py", "import naming\ndef extract(page): open('names.csv')")
    write(workspace, "names.csv", "")
    write(workspace, "sources/naming.py", "")
    assert extractor('python = "shop.py"').git_commit == "0a1b2c3"
    git("init"), git("add", "."), git("commit", "-m", "Add a source")
    commit = git("rev-parse", "HEAD")[:7]
    write(workspace, "notes.txt", "")
    assert extractor('python = "shop.py"').git_commit == commit
    write(workspace, "sources/naming.py", "changed = True")
    assert extractor('python = "shop.py"').git_commit == f"{commit}-dirty"
    git("checkout", ".")
    assert extractor('python = "shop.py"').git_commit == commit
    write(workspace, "names.csv", "changed")
    assert extractor('python = "shop.py"').git_commit == f"{commit}-dirty"


def test_a_source_that_went_to_another_process_has_the_same_version(workspace, extractor):
    here = extractor('total = { css = "h2" }\n' + TABLE)
    there = load_extractor(workspace, pickle.loads(pickle.dumps(here.source)))
    assert there.info == here.info
