"""Runs as they are kept: WARC files of ours and of other tools. Only this package knows where a record lives."""

__all__ = ["bodies", "check", "export", "model", "reader", "revisits", "runs", "storage", "writer"]
