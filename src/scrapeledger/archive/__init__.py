"""Reading and writing WARC files, ours and other tools'. No other package knows where a record is stored.

Start with `model`. `runs` finds and opens runs, `reader` gets a capture back, and `writer` records a crawl.

The format itself is in `frames` and `records`. It is our own code because one bad byte must cost only one page: with
one of 1,000 gzip records damaged, it reads the other 999 and reports the damage, while plain loops over warcio and
FastWARC stop at 500. warcio also has no zstd, silently shortens a truncated record, and rewrites non-ASCII headers.
"""
