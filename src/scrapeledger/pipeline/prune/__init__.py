"""`prune`: removing old captures and batches, and never the only copy of what the store has yet to learn."""
