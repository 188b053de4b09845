"""`ingest --accept --source`: lifting the guards for whatever a source has on hold."""

from scrapeledger.audit.health.status import held_now
from scrapeledger.batch.files import accept, run_order
from scrapeledger.showing import counted, show_days
from scrapeledger.workspace.layout import Layout
from scrapeledger.workspace.reporting import Reporter


def accept_held(workspace: Layout, sources: list[str], reporter: Reporter, wait: float) -> None:
    """Mark those batches as accepted, for the next ingest to apply. One that the store lacks has not been seen yet."""
    for source in sources:
        batches = held_now(workspace, source, wait)
        for batch in batches:
            accept(batch.path)
        accepted = "nothing is held"
        if batches:
            accepted = f"{counted(len(batches), 'run')} ({show_days(sorted(map(run_order, batches)))})"
        reporter.note(f"accept {source}: {accepted}")
