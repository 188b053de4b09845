"""What the product reader gives for one field."""

from typing import NamedTuple


class Found(NamedTuple):
    """A value and where it came from. An unreadable one is None, with the `raw` text and the `problem`."""

    value: object
    branch: str
    raw: str | None = None
    problem: str | None = None


Row = dict[str, Found]
