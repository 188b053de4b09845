"""WARC files, ours and other tools'."""
