import importlib
import json
import pickle
import shutil
import socket
import sqlite3
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from scrapeledger.config.source import load_source
from scrapeledger.errors import Error, UsageError
from scrapeledger.extract.extractor import load_extractor
from scrapeledger.page.page import Page
from scrapeledger.workspace.layout import Layout

from support.folders import write

TABLE = 'python = "shop.py"'
HEAD = "import functools, glob, importlib, os, pathlib, sys\nHERE = pathlib.Path(__file__).parent\n"


@pytest.fixture
def load(workspace, extractor, monkeypatch):
    """An extractor that runs `top` on import, and gives `key` as each page's key."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", False)

    def load_with(top, key):
        write(workspace, "sources/shop.py", f"{HEAD}{top}\ndef extract(page):\n    yield {{'source_id': {key}}}")
        return extractor(TABLE)

    return load_with


def key_of(extractor, body=""):
    (row,) = extractor.read(Page("https://shop.example/", 200, [], body.encode())).rows
    return row.reason or row.values["source_id"]


@pytest.mark.parametrize(
    ("top", "key"),
    [
        ("NAME = (HERE / 'data' / ('na' + 'me.xml')).read_text()[3:-4]", "NAME"),
        ("", "(HERE / 'data' / 'name.xml').read_text()[3:-4]"),
        ("", "open(f'{HERE}/data/name.xml').read()[3:-4]"),
        ("from lxml import etree", "etree.parse(str(HERE.parent / 'sources/data/name.xml')).getroot().text"),
    ],
)
def test_an_edited_table_is_a_new_version_wherever_the_workspace_lies(workspace, load, tmp_path, top, key):
    versions = []
    for name in ("Mugs", "Cups"):
        write(workspace, "sources/data/name.xml", f"<a>{name}</a>")
        loaded = load(top, key)
        assert key_of(loaded) == name
        versions.append(loaded.version)
    assert versions[0] != versions[1]
    assert sorted(loaded.python_files) == ["sources/data/name.xml", "sources/shop.py"]
    moved = Layout.at(shutil.copytree(workspace.root, tmp_path / "moved"))
    assert load_extractor(moved, load_source(moved, "shop")).version == loaded.version


@pytest.mark.parametrize("listing", ["HERE.glob('*.txt')", "HERE.rglob('*.txt')", "glob.glob(f'{HERE}/*.txt')"])
def test_a_listing_counts_by_the_names_that_match(workspace, load, listing):
    versions = []
    for name in ("a.txt", "other.csv", "b.txt"):
        write(workspace, f"sources/{name}", "")
        versions.append(load(f"COUNT = len(list({listing}))", "COUNT").version)
    assert versions[0] == versions[1] != versions[2]


def test_a_read_that_is_not_covered_fails_each_page_that_needs_it(workspace, load):
    write(workspace, "sources/de.txt", "Tassen")
    top = "@functools.cache\ndef name(language):\n    try: return (HERE / f'{language}.txt').read_text()\n"
    loaded = load(top + "    except Exception: return 'none'", "name(page.text)")
    first, absent, again = (key_of(loaded, language) for language in ("de", "fr", "de"))
    assert "it reads sources/de.txt, which its version does not cover. Read it at the top" in first
    assert (absent, again) == ("none", first)


@pytest.mark.parametrize(
    ("key", "reason"),
    [
        ("len(os.listdir(HERE))", "it lists sources/*"),
        ("os.system('true')", "it starts a program"),
        ("socket.create_connection(('127.0.0.1', int(page.text)))", "it uses the network"),
        ("sqlite3.connect(HERE / ('na' + 'mes.db'))", "it reads sources/names.db"),
    ],
)
def test_other_reads_are_refused(workspace, load, key, reason):
    write(workspace, "sources/names.db", "")
    with socket.create_server(("127.0.0.1", 0)) as server:
        assert reason in key_of(load("import socket, sqlite3", key), str(server.getsockname()[1]))


def test_a_program_cannot_be_started_on_import_either(load):
    with pytest.raises(UsageError, match="line 3: it starts a program"):
        load("os.system('true')", "1")


def test_libraries_read_their_own_files_freely(load, extract, captures):
    top = """
def busy():
    import babel.dates, importlib.metadata, logging, mimetypes, traceback, warnings, zoneinfo, dateutil.tz
    babel.Locale.parse("fi_FI").months, zoneinfo.ZoneInfo("Asia/Tokyo"), dateutil.tz.gettz("Europe/Oslo")
    "a".encode("cp1140"), mimetypes.guess_type("a.png"), importlib.metadata.version("lxml"), warnings.warn("Odd")
    try: 1 / 0
    except Exception: logging.exception(traceback.format_exc())
    with open(HERE / "debug.log", "a") as log: log.write("Read")
    return "A"
"""
    loaded = load(top, "busy()")
    rows, _ = extract(loaded, captures({"a": "<b></b>"}))
    assert [(row["source_id"], row["errors"]) for row in rows] == [("A", {})]
    assert load(top, "busy()").version == loaded.version


def test_a_file_that_is_edited_after_hashing_gives_no_rows(workspace, load, extract, captures):
    def save(name):
        with closing(sqlite3.connect(workspace.root / "names.db")) as database:
            database.executescript(f"DROP TABLE IF EXISTS t; CREATE TABLE t AS SELECT '{name}'")

    save("Mugs")
    loaded = load(
        "import sqlite3", "sqlite3.connect(HERE.parent / 'names.db').execute('SELECT * FROM t').fetchone()[0]"
    )
    pages = captures({"a": "<b></b>"})
    assert extract(loaded, pages)[0][0]["source_id"] == "Mugs"
    save("Cups")
    assert "names.db changed while it was in use" in key_of(pickle.loads(pickle.dumps(loaded)))
    with pytest.raises(Error, match=r"names\.db is not as it was"):
        extract(loaded, pages)


@pytest.mark.parametrize(("top", "key"), [("import aisles", "aisles.NAME"), ("", "__import__('aisles').NAME")])
def test_an_unreleased_library_counts_by_its_code_and_data(load, tmp_path, top, key):
    package = tmp_path / "library" / "aisles"
    package.mkdir(parents=True)
    sys.path.append(str(package.parent))
    versions = set()
    for name, end in [("Mugs", "!"), ("Cups", "!"), ("Cups", "?")]:
        (package / "name.json").write_text(json.dumps(name))
        code = f"import json, pkgutil\nNAME = json.loads(pkgutil.get_data('aisles', 'na' + 'me.json')) + {end!r}"
        (package / "__init__.py").write_text(code)
        loaded = load(top, key)
        assert key_of(loaded) == name + end
        assert load(top, key).version == loaded.version
        versions.add(loaded.version)
    assert len(versions) == 3


@pytest.mark.parametrize(
    ("top", "key"),
    [
        ("", "importlib.import_module('naming').NAME"),
        ("sys.path.append(str(HERE))\nNAME = importlib.import_module('nam' + 'ing').NAME", "NAME"),
    ],
)
def test_a_module_that_is_imported_by_a_call_counts(workspace, load, top, key):
    versions = set()
    for name in ("Mugs", "Cups"):
        write(workspace, "sources/naming.py", f"NAME = {name!r}")
        loaded = load(top, key)
        assert key_of(loaded) == name
        versions.add(loaded.version)
    assert len(versions) == 2


def test_loading_leaves_the_process_as_it_was(workspace, load, capfd):
    def traces():
        ours = [name for name in sys.modules if name.startswith(("_extractor", "naming", "aisles"))]
        return ours, list(sys.meta_path), list(sys.path)

    write(workspace, "sources/naming.py", "NAME = 'Mugs'")
    write(workspace, "sources/lib/aisles.py", "END = '!'")
    top = "from naming import NAME\nsys.path.append(str(HERE / 'lib'))\nprint('Loaded')"
    before = traces()
    assert key_of(load(top, "NAME + __import__('aisles').END")) == "Mugs!"
    with pytest.raises(UsageError, match="ZeroDivisionError"):
        load(f"{top}\nimport aisles\n1 / 0", "1")
    assert traces() == before
    assert capfd.readouterr() == ("", "")


def test_the_caller_keeps_its_libraries_and_the_extractor_sees_their_edits(workspace, load, request):
    write(workspace, "library/shelves/__init__.py", "from shelves.names import NAME")
    write(workspace, "library/shelves/names.py", "from wording import NAME")
    write(workspace, "library/wording.py", "NAME = 'Mugs'")
    sys.path.append(str(workspace.root / "library"))
    unimported_version = load("import shelves", "shelves.NAME").version
    callers = {name: importlib.import_module(name) for name in ("shelves", "shelves.names", "wording")}
    request.addfinalizer(lambda: [sys.modules.pop(name) for name in callers])
    assert load("import shelves", "shelves.NAME").version == unimported_version
    write(workspace, "library/wording.py", "NAME = 'Cups'")
    assert key_of(load("import shelves", "shelves.NAME")) == "Cups"
    assert {name: sys.modules[name] for name in callers} == callers
    assert callers["shelves"].NAME == "Mugs"


def test_extractors_in_threads_each_find_their_own_modules(workspace, load):
    top = """
import dataclasses, pickle, time
@dataclasses.dataclass
class Named:
    name: "str"
def name():
    time.sleep(0.001)
    import naming
    return pickle.loads(pickle.dumps(Named(naming.NAME))).name
"""
    extractors = []
    for name in ("Mugs", "Cups"):
        write(workspace, "sources/naming.py", f"NAME = {name!r}")
        extractors.append(load(top, "name()"))
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(key_of, extractors * 10)) == ["Mugs", "Cups"] * 10
