"""An element's text as a reader sees it."""

from selectolax.lexbor import LexborNode

_UNSEEN = frozenset({"script", "style", "template"})
_BLOCK_NAMES = (
    "address article aside blockquote br caption dd details div dl dt fieldset figcaption figure footer form "
    "h1 h2 h3 h4 h5 h6 header hr legend li main nav ol option p pre section summary table td th title tr ul"
)
_BLOCKS = frozenset(_BLOCK_NAMES.split())
RAISED = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")


def visible_text(node: LexborNode, *, mark_raised: bool = False) -> str:
    """Text with white space folded. `mark_raised` turns digits in a <sup> into superscripts: $19⁹⁹, not $1999."""
    child = node.first_child
    if child is None:
        return ""
    if child.next is None and child.is_text_node:
        return " ".join((child.text_content or "").split())
    return " ".join("".join(_pieces(child, mark_raised)).split())


def _pieces(first: LexborNode, mark_raised: bool) -> list[str]:
    pieces = []
    # A stack, because pages nest deeper than Python recurses: where to go on, whether raised, and what to write first.
    resume: list[tuple[LexborNode | None, bool, str]] = [(first, False, "")]
    while resume:
        node, raised, gap = resume.pop()
        pieces.append(gap)
        while node is not None:
            tag = node.tag
            if tag == "-text":
                text = node.text_content or ""
                pieces.append(text.translate(RAISED) if raised else text)
                node = node.next
            elif tag in _UNSEEN:
                node = node.next
            else:
                gap = " " if tag in _BLOCKS else ""
                pieces.append(gap)
                resume.append((node.next, raised, gap))
                node, raised = node.first_child, raised or (mark_raised and tag == "sup")
    return pieces
