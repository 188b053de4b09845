"""CSS selectors for an element, each with a cost: the less likely it is to last, the more it costs."""

import re
from collections.abc import Iterator
from itertools import islice

from selectolax.lexbor import LexborNode

from scrapeledger.learn.areas import ancestors, children, element_before
from scrapeledger.page.markup import folded_text

Costs = dict[str, float]
"""Selectors or JSON paths, with what each costs."""

POSITION = 4.0
"""What it costs to go by an element's place among its siblings."""

_GENERATED_NAME = 5.0
_MOST_ANCESTORS = 12
_LONGEST_CAPTION = 40
_NAMING_ATTRIBUTES = {
    **{"itemprop": 0.5, "property": 1.0, "name": 1.5, "itemtype": 1.5, "rel": 2.0, "slot": 2.0, "role": 2.8},
    **{"aria-label": 2.5, "headers": 2.0, "type": 3.0},
}
_TAG_COSTS = {
    **{"h1": 1.3, "title": 2.5, "div": 3.5, "span": 3.5},
    **dict.fromkeys(("h2", "h3", "time", "address", "article", "main", "ins", "tr"), 2.3),
}
_IDENTIFIER = re.compile(r"-?[A-Za-z_][\w-]*", re.ASCII)
_GENERATED = re.compile(
    r"""^(?:css|sc|jsx|jss|svelte|astro|emotion|ng|tw|yui|ember|ext)[-_\d] | ^_[A-Za-z]*\d | \d{3} | \d[A-Za-z]+\d
      | [a-z]\d+[A-Za-z]{2} | (?:[A-Z][a-z]?){3}$ | (?:[a-z][A-Z]+[a-z]?){2}$ | (?i:[b-df-hj-np-tv-xz]{6})
      | ^[a-zA-Z]{1,2}\d*$""",
    re.VERBOSE,
)
_UTILITY = re.compile(
    r"""-?(?:[mp][trblxyse]?|[wh]|(?:min|max)-[wh]|gap|space|z|d|fs|fw|col|cols|span|order|top|left|right|bottom|inset
          |text|font|bg|border|rounded|shadow|leading|tracking|flex|grid|items|justify|align|self|overflow|opacity
          |line-clamp|float|pull|whitespace|object|aspect|cursor|transition|duration|list|u|is|has|size|color)
        (?:-(?:\d[\w-]*|x?[sl]|sm|md|lg|xl|xs|base|auto|full|none|left|right|center|start|end|between|col|row|wrap|bold
          |semibold|medium|normal|light|black|white|muted|primary|secondary|hidden|tight|cover|[xytb]|disc|decimal
          |[a-z]+-\d+)[\w-]*)?
      |row|block|inline(?:-\w+)?|hidden|relative|absolute|container|wrapper|clear(?:fix)?|bold|small|large|truncate
      |uppercase|capitalize|italic|underline|group|grow|shrink(?:-0)?|active|selected|first|last|odd|even""",
    re.VERBOSE,
)
_MODULE_CLASS = re.compile(r"([A-Za-z][A-Za-z_-]{3,}?[a-z]_{1,3})(?=[\w-]*[\dA-Z])[\w-]{5,6}(?:_\d+)?")
_LINK_KIND = re.compile(r"^(?:tel|mailto):|(?<![/:])/[A-Za-z_-]{1,20}/(?=.)")


def selectors_for(node: LexborNode, top: LexborNode) -> Costs:
    """Ways to name `node` from within `top`, cheapest first. Any of them may match other elements too."""
    own = _names(node) | _by_caption(node, top)
    costs = dict(own)
    if top.tag == "tr" and node.tag not in ("tr", "td", "th"):
        # Its cell names the column. Another column may be added that has the same kind of link or badge.
        costs = {selector: cost + 1 for selector, cost in own.items()}
    tails = list(cheapest(own, 4).items())
    tag = _tag(node)
    if tag not in dict(tails):
        tails.append((tag, own[tag]))
    path, path_cost = "", 0.0
    below = node
    for depth, ancestor in enumerate(islice(ancestors(node, top), _MOST_ANCESTORS)):
        step, step_cost = _step(below)
        path = f" > {step}{path}"
        path_cost += step_cost
        anchors = cheapest(_names(ancestor), 3)
        if depth < 4:
            anchors |= _by_caption(ancestor, top)
        if ancestor.mem_id == top.mem_id and ancestor.tag != "html":
            _offer(costs, path.removeprefix(" > "), path_cost + 2)
        for anchor, anchor_cost in anchors.items():
            _offer(costs, anchor + path, anchor_cost + path_cost + 0.4)
            for tail, tail_cost in tails:
                # Two names must both last, but a vague one is the better for a good one around it.
                cost = 0.7 * max(anchor_cost, tail_cost) + 0.3 * min(anchor_cost, tail_cost) + 0.5 + 0.05 * depth
                _offer(costs, f"{anchor} {tail}", cost)
        below = ancestor
    return cheapest(costs, len(costs))


def cheapest(costs: Costs, count: int) -> Costs:
    """The `count` cheapest, in order. Of two that cost the same, the shorter comes first."""
    return dict(sorted(costs.items(), key=lambda entry: (entry[1], len(entry[0])))[:count])


def is_generated(name: str) -> bool:
    """Whether a class, an id or a key looks made by a program, and so may change with the next build or item."""
    return bool(_GENERATED.search(name))


def css_string(text: str) -> str:
    """Text as a CSS string."""
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def with_text(node: LexborNode, text: str) -> str | None:
    """A selector for `node` by a text that it shows, if that is in one piece."""
    for inner in islice(node.traverse(), 12):
        if inner.is_element_node and any(text in piece for piece in _own_texts(inner)):
            test = f":lexbor-contains({css_string(text)})"
            if inner.mem_id == node.mem_id:
                return _tag(node) + test
            child_mark = "> " if inner.parent and inner.parent.mem_id == node.mem_id else ""
            return f"{_tag(node)}:has({child_mark}{_tag(inner)}{test})"
    return None


def headings_above(row: LexborNode) -> list[str]:
    """The headings of a row's table, if it has one for each of the row's cells."""
    table = next((node for node in ancestors(row) if node.tag == "table"), None)
    top = table.css_first("tr") if table and row.tag == "tr" else None
    headings = cell_texts(top) if top else []
    return headings if len(headings) == len(cell_texts(row)) else []


def cell_texts(row: LexborNode) -> list[str]:
    return [" ".join(cell.text().split()) for cell in row.iter() if cell.tag in ("td", "th")]


def cell_under(heading: str) -> str:
    """XPath for a row's cell by its heading, so that a new column does not take its place."""
    # It counts the headings as far as this one. If that has gone, the count is 0 and no cell is found.
    is_up_to_it = f"(. | following-sibling::*)[normalize-space() = '{heading}']"
    return f"*[count(ancestor::table[1]/descendant::tr[1]/*[{is_up_to_it}])]"


def _offer(costs: Costs, selector: str, cost: float) -> None:
    costs[selector] = min(cost, costs.get(selector, cost))


def _tag(node: LexborNode) -> str:
    tag = node.tag or ""
    return tag if _IDENTIFIER.fullmatch(tag) else "*"


def _names(node: LexborNode) -> Costs:
    """Selectors by the element's own tag, id, classes and attributes."""
    tag = _tag(node)
    costs = {tag: _TAG_COSTS.get(tag, 3.0)}
    for name, value in node.attributes.items():
        if not _IDENTIFIER.fullmatch(name):
            continue
        if name == "class":
            costs |= _by_class(tag, (value or "").split())
        elif name == "id" and value and _IDENTIFIER.fullmatch(value):
            costs[f"#{value}"] = _GENERATED_NAME if is_generated(value) or re.search(r"\d\d", value) else 1.2
        else:
            costs |= _by_attribute(tag, name, value or "")
    return costs


def _by_class(tag: str, classes: list[str]) -> Costs:
    costs = {}
    for name in filter(_IDENTIFIER.fullmatch, classes):
        module = _MODULE_CLASS.fullmatch(name)
        if module and is_generated(name.removeprefix(module[1])):
            costs[f"[class*={css_string(module[1])}]"] = 2.2
        elif _UTILITY.fullmatch(name):
            costs[f".{name}"] = POSITION
        else:
            costs[f".{name}"] = _GENERATED_NAME if is_generated(name) else 1.5
    best = list(cheapest(costs, 3).items())
    for number, (name, cost) in enumerate(best):
        costs[tag + name] = cost + 0.3
        for other, other_cost in best[number + 1 :]:
            costs[name + other] = other_cost + 0.5
    return costs


def _by_attribute(tag: str, name: str, value: str) -> Costs:
    costs = {}
    is_word = 0 < len(value) <= 50 and value.isprintable() and not re.search(r"\d\d|[{\[]", value)
    test = f"[{name}={css_string(value)}]"
    if tag in ("meta", "link", "script", "input", "button", "a"):
        test = tag + test
    if name in _NAMING_ATTRIBUTES and is_word:
        costs[test] = _NAMING_ATTRIBUTES[name]
    elif name.startswith("data-") and not is_generated(name):
        costs[f"[{name}]"] = 2.0
        if is_word and not is_generated(value):
            costs[test] = 1.3
    elif name == "href":
        for kind in _LINK_KIND.findall(value)[:2]:
            costs[f"{tag}[href*={css_string(kind)}]"] = 2.6
    return costs


def _by_caption(node: LexborNode, top: LexborNode) -> Costs:
    """Selectors by the words before the element's value: in the element before it, or at its own start."""
    costs = {}
    tag = _tag(node)
    # The cell before an item's cell is another of its values.
    is_cell = top.tag == "tr" and node.tag == "td"
    before = None if is_cell or node.mem_id == top.mem_id else element_before(node)
    is_title = before is not None and before.tag in ("h2", "h3", "h4") and before.css_first("a[href]") is not None
    if before is not None and not is_title and len(before.text(strip=True)) <= _LONGEST_CAPTION:
        text = folded_text(before, mark_raised=False)
        selector = with_text(before, text) if _is_caption(text) else None
        if selector:
            is_plain = text.endswith(":") or before.tag in ("dt", "th", "label", "h2", "h3", "h4")
            costs[f"{selector} + {tag}"] = 1.6 if is_plain else 2.2
    pieces = list(islice(_texts(node), 2))
    first = pieces[0] if pieces else ""
    label, colon, rest = first.partition(":")
    if _is_caption(label) and (rest.strip() or len(pieces) > 1):
        selector = with_text(node, label + colon)
        if selector and (colon or tag not in ("div", "body", "html")):
            costs[selector] = 1.9 if colon else 3.0
    return costs


def _is_caption(text: str) -> bool:
    is_short = 1 < len(text) <= _LONGEST_CAPTION and text.isprintable()
    return is_short and any(map(str.isalpha, text)) and not re.search(r"\d{3}|^\W*\d", text)


def _step(node: LexborNode) -> tuple[str, float]:
    """The selector that tells an element from its siblings, and its cost."""
    tag = _tag(node)
    alike = [child.mem_id for child in children(node.parent) if child.tag == node.tag] if node.parent else []
    if len(alike) < 2:
        return tag, 0.7
    if alike[0] == node.mem_id:
        return f"{tag}:first-of-type", POSITION / 2
    return f"{tag}:nth-of-type({alike.index(node.mem_id) + 1})", POSITION * 0.75


def _own_texts(node: LexborNode) -> list[str]:
    return [child.text_content or "" for child in node.iter(include_text=True) if child.is_text_node]


def _texts(node: LexborNode) -> Iterator[str]:
    for inner in islice(node.traverse(include_text=True), 30):
        text = (inner.text_content or "").strip() if inner.is_text_node else ""
        if text:
            yield text
