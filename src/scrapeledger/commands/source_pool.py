"""One source's share of a command's workers."""

from scrapeledger.config.source import Source
from scrapeledger.workers.pool import WorkerPool, Workers


def pool_for(source: Source, workers: Workers | None, width: int | None = None) -> WorkerPool:
    """Rules run in the workers themselves. A Python extractor runs in copies, which no other source gets."""
    return WorkerPool(source.limits, width, shared=workers, fork_after=_warm_up if source.extract.python else None)


def _warm_up() -> None:
    """Load in a worker what each of its copies would otherwise load again."""
    from scrapeledger.extract.task import warm_up

    warm_up()
