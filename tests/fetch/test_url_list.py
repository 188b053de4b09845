import pytest

from scrapeledger.errors import UsageError
from scrapeledger.fetch.crawl import start_urls

from support.folders import workbook, write, write_source

A, B = "https://shop.example/p/a?size=1,2", "https://shop.example/p/b;v=1"


def read(workspace, content):
    write(workspace, "sources/urls.csv", content)
    return start_urls(write_source(workspace, '[fetch]\nurls_file = "urls.csv"'))


@pytest.mark.parametrize(
    "content",
    [
        f"\ufeff{A}\r\n\r\n  {B} \r\n{A}",
        f"{A}\r{B}\r",
        f"{A}\r\n{B}\r\n".encode("utf-16"),
        f"# Pans\n{A}  # cheap\n# https://shop.example/old\n{B}\n",
        f"Watch list, May\n- {A}\n- {B}\n",
        f'URL\n"{A}"\n{B}\n',
        f'Watch list\n\nName;URL\nPoêle;{A}\n"Pot; big";"{B}"\n;\n'.encode("cp1252"),
        f'url,name\n"{A}",Pan\n{B},"Pot,\nbig"\nTotal,2\n',
        f'"{A}",Pan\n{B},Pot\n',
        f"Pan, small\t{A}\t9,99\nPot\t{B}\t\n".encode("utf-16"),
        f"Pan | {A}\nPot | {B}\n",
        f'sep=;\n#;Link;Image\n1;{A};https://shop.example/a.png\n2;"{B}";https://shop.example/b.png\n',
        f'Name,Link\nPan,"=HYPERLINK(""{A}"",""see"")"\nNo link yet,\nPot,{B}\n',
        f'Shop,Page\nwww.shop.example,"{A}"\nshop.example,{B}\n',
        f'Name\tURL\n"Big" pan\t{A}\n12" pot\t{B}\n',
        f'Name,URL\n#1 pan,"{A}"\n#2 pot,{B}\n',
        f'Name,URL\nPan\tbig,"{A}"\nPot\tsmall,{B}\n',
        f'Pan\tbig,"{A}"\nPot,{B}\n',
        f'"{A}",Pan\tbig\n{B},Pot\n',
        f"{A}\tPan\n{B}\tPot\n",
        f'"{A}",Pan; small\n"{B}",Pot; big\n',
        f"Page|Price|Name\n{A}|9,99|Pan, small\n{B}|19,99|Pot, big\n",
        workbook(["Name", "Link"], ["Pan", A], ["Pot", f'=HYPERLINK("{B}","see")']),
    ],
    ids=range(23),
)
def test_a_list_as_people_save_it(workspace, content):
    assert read(workspace, content) == [A, B]


@pytest.mark.parametrize("delimiter", ",;")
def test_columns_after_the_url_without_titles(workspace, delimiter):
    content = "https://shop.example/a,Pan\nhttps://shop.example/b,Pot\n".replace(",", delimiter)
    with pytest.raises(UsageError, match="title row"):
        read(workspace, content.replace("example/", "example/?id="))
    assert read(workspace, content) == ["https://shop.example/a", "https://shop.example/b"]
    assert read(workspace, f"url{delimiter}name\n{content}") == ["https://shop.example/a", "https://shop.example/b"]
    assert read(workspace, f"url\n{content}") == content.split()


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (f"{B}\nhtps://shop.example/b\n", "line 2"),
        (f"{B}\n\nshop.example/b\n", "line 3"),
        (f"{B}\nhttp:/shop.example/b\n", "line 2"),
        (f"{A}\nhttps://shop example/b\n", "line 2"),
        (f"{B}\n{A} {B}\n", "line 2"),
        (f"Name;URL\nPan;{A}\nPot;www.shop.example\n", "line 3"),
        (f"Name;URL\nPan;{A}\nPot;big;https://shop.example/b\n", "line 3"),
        (f'Name;URL\n"Pan;{A}\nPot;{A}\n', "quote"),
        (f"{A}\t{B}\n", "columns 1 and 2"),
        ("https://shop.example/a|Pan, small\nhttps://shop.example/b|Pot, big\n", "title row"),
        ("https://shop.example/?id=1;9,99\nhttps://shop.example/?id=2;19,99\n", "title row"),
        ("Name\nPan\n", "holds no URL"),
        (b"PK\x03\x04\x14\x00", "not a workbook that can be read"),
    ],
)
def test_what_cannot_be_read_is_named(workspace, content, said):
    with pytest.raises(UsageError, match=f"urls.csv.*{said}"):
        read(workspace, content)
