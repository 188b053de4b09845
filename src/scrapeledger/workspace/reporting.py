"""How library code talks to a person without printing."""


class Reporter:
    """Discards everything but the warnings. The command line shows it all."""

    def __init__(self) -> None:
        self.warnings: list[str] = []

    def progress(self, label: str, done: int, total: int | None = None) -> None:
        """Cheap enough to call for every page. A label is finished once `done` equals `total`."""

    def note(self, message: str) -> None:
        """Worth a line in the log, such as a stage's summary."""

    def warn(self, message: str) -> None:
        """A person should look: the command goes on, and exits 3."""
        self.warnings.append(message)


def counted(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def byte_size(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.{0 if unit == 'B' or size >= 99.95 else 1}f} {unit}"
        size /= 1000
    return f"{size:,.1f} TB"
