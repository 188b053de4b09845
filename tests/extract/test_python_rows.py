import pickle
import re

import pytest

from scrapeledger.errors import UsageError
from scrapeledger.page.page import Page

from support.folders import write

TABLE = 'python = "shop.py"'
PAGE = Page("https://shop.example/", 200, [], b"")


@pytest.fixture
def yielding(workspace, read):
    def read_with(*items):
        lines = "".join(f"    yield {item}\n" for item in items)
        write(workspace, "sources/shop.py", f"from scrapeledger import *\ndef extract(page):\n{lines}")
        return read(TABLE, "<b>$2</b>").rows

    return read_with


def test_money_in_its_three_forms(yielding):
    prices = ["Branch('api', Amount(19.99))", "Cents(5)", "page.css('b')[0].text()", "Branch('none', Amount(None))"]
    rows = yielding(*(f"dict(source_id=7, price={price})" for price in prices))
    found = [(row.outcome, row.values.get("price"), row.branches.get("price")) for row in rows]
    assert found == [("item", 1999, "api"), ("item", 5, "python"), ("item", 200, "python"), ("item", None, None)]


@pytest.mark.parametrize(
    ("item", "reason"),
    [
        ("dict(source_id=1, price=19.99)", "Amount(19.99) or Cents(1999)"),
        ("dict(source_id=1, prize='$1')", "no field 'prize'. Did you mean 'price'?"),
        ("dict(price='$1')", "source_id is required"),
        ("'text'", "must yield dicts"),
    ],
)
def test_a_mistaken_row_fails_alone(yielding, item, reason):
    bad, good = yielding(item, "dict(source_id=2)")
    assert (bad.outcome, good.outcome) == ("failed", "item")
    assert reason in bad.reason


def test_an_exception_fails_the_whole_page(yielding, capsys):
    (row,) = yielding("dict(source_id=print('debug') or 1)", "1 / 0")
    assert row.reason == "sources/shop.py line 4: ZeroDivisionError: division by zero"
    assert capsys.readouterr().out == ""


def test_modules_travel_with_the_extractor_and_stay_apart(workspace, extractor):
    main = "import lib.words, json\nfrom naming import name\n"
    main += "def extract(page):\n    return {'source_id': name + lib.words.end}"
    write(workspace, "sources/shop.py", main)
    write(workspace, "lib/words.py", "from .deep import end")
    write(workspace, "lib/deep/__init__.py", "from . import last\nend = last.end")
    write(
        workspace,
        "lib/deep/last.py",
        "from dataclasses import dataclass\n@dataclass\nclass A:\n    a: 'int'\nend = '!'",
    )
    write(workspace, "sources/unused.py", "")
    sent = []
    for name in ("old", "new"):
        write(workspace, "sources/naming.py", f"name = {name!r}")
        sent.append(pickle.dumps(extractor(TABLE)))
    (workspace.root / "sources/naming.py").unlink()
    old, new = map(pickle.loads, sent)
    assert [each.read(PAGE).rows[0].values["source_id"] for each in (old, new)] == ["old!", "new!"]
    assert old.version != new.version
    assert sorted(old.python_files) == [
        "lib/deep/__init__.py",
        "lib/deep/last.py",
        "lib/words.py",
        "sources/naming.py",
        "sources/shop.py",
    ]


def test_an_extractor_may_share_the_name_of_a_library(workspace, extractor):
    write(workspace, "sources/html.py", "import html\ndef extract(page):\n    yield {'source_id': html.escape('&')}")
    assert extractor('python = "html.py"').read(PAGE).rows[0].values["source_id"] == "&amp;"


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("def extract(page:", "sources/shop.py is not valid Python"),
        ("import not_installed_anywhere", "sources/shop.py line 1: ModuleNotFoundError"),
        ("raise SystemExit", "line 1: SystemExit"),
        ("def parse(page): ...", "needs a function extract(page)"),
    ],
)
def test_a_broken_file_is_named(workspace, extractor, code, message):
    write(workspace, "sources/shop.py", code)
    with pytest.raises(UsageError, match=f"extract.python: .*{re.escape(message)}"):
        extractor(TABLE)
