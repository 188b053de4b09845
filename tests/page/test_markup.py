import pytest
from selectolax.lexbor import LexborHTMLParser

from scrapeledger.page.markup import visible_text


def text_of(inner, **options):
    return visible_text(LexborHTMLParser(f"<main>{inner}</main><p>after</p>").css_first("main"), **options)


@pytest.mark.parametrize(
    ("inner", "text"),
    [
        ("", ""),
        (" Blue\n\tmug&nbsp;set ", "Blue mug set"),
        ("<b>M</b>ug<!-- note -->s", "Mugs"),
        ("one<br>two<p>three</p>four<ul><li>five<li>six</ul>", "one two three four five six"),
        ("a<script>b</script><style>c</style><template>d</template>e", "ae"),
        ("$19<sup>99</sup>", "$1999"),
    ],
)
def test_text_as_a_reader_sees_it(inner, text):
    assert text_of(inner) == text


def test_only_raised_digits_are_marked():
    assert text_of("<sup>$</sup>19<sup>.<b>99</b></sup> for 2", mark_raised=True) == "$19.⁹⁹ for 2"


def test_nesting_deeper_than_python_recurses():
    assert text_of("<span>" * 3000 + "deep") == "deep"
