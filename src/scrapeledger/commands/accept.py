"""`ingest --accept --source`: accepting all the suspicious changes that a source has held back."""

from scrapeledger.audit.health.status import batches_to_accept
from scrapeledger.batch.files import accept, run_order
from scrapeledger.showing import counted, show_days
from scrapeledger.workspace.layout import Layout
from scrapeledger.workspace.reporting import Reporter


def accept_held(workspace: Layout, sources: list[str], reporter: Reporter, wait: float) -> None:
    """Mark the batches as accepted, for the next ingest to apply. Those not yet ingested are left alone."""
    for source in sources:
        batches = batches_to_accept(workspace, source, wait)
        for batch in batches:
            accept(batch.path)
        accepted = "nothing is held"
        if batches:
            accepted = f"{counted(len(batches), 'run')} ({show_days(sorted(map(run_order, batches)))})"
        reporter.note(f"accept {source}: {accepted}")
