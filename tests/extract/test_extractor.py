import re

import pytest

from scrapeledger.errors import UsageError

KEY = '[extract.fields]\nsource_id = { css = "b" }\n'


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (KEY + 'text = { css = "b::txt" }', "extract.fields.text.css: 'b::txt' is not a CSS selector"),
        (KEY + 'text = [{ css = "b" }, { css = "li:frist-child" }]', "extract.fields.text[1].css"),
        (KEY + 'text = { json = "@type" }', "extract.fields.text.json: '@type' is not JMESPath"),
        (KEY + 'text = { json = "lenght(a)" }', "Did you mean 'length'?"),
        (KEY + 'price = { product = "price_cent" }', "extract.fields.price.product: the product reader has no field"),
        (KEY + 'flag = { css = "b", map = { on = "perhaps" } }', "extract.fields.flag.map.on"),
        (KEY + 'currency = { value = "$" }', "extract.fields.currency.value"),
        (KEY + 'price = { css = "b", exists = true }', "extract.fields.price.exists"),
        (KEY + 'text = { css = "b", all = true }', "extract.fields.text.all: is for json fields"),
        (KEY + 'price = { css = "b", scale = 0 }', "extract.fields.price.scale"),
        (KEY + 'when = { css = "b", format = "DD.MM.YYYY" }', "extract.fields.when.format"),
        ('locale = "german"\n' + KEY, "extract.locale"),
        ('required = ["price"]\n' + KEY, "extract.required: price has no rule"),
        ('expect = { flag = "so-so" }\n' + KEY + 'flag = { css = "i" }', "extract.expect.flag"),
        ('items = { css = "p", each = { css = "[[" } }\n' + KEY, "extract.items.each.css"),
        ("gone = { url = true }\n" + KEY, "extract.gone: `url` alone matches every page"),
        ('items = { css = "p" }', "extract.items: needs [extract.fields]"),
        ("", "extract: the built-in reader is for products"),
        ('python = "lost.py"', "extract.python: there is no file"),
    ],
)
def test_a_mistake_is_named(extractor, table, message):
    with pytest.raises(UsageError, match=f"shop.toml: .*{re.escape(message)}"):
        extractor(table)
