"""The first stage: a crawl, written to one WARC file."""
