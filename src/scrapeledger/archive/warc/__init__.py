"""The WARC format: `frames` packs and unpacks a file's bytes, and `records` reads and builds what they hold.

This is our own code and not a library's, because one bad byte must cost one page and no more. With one of 1,000
gzip records damaged, it gives the other 999 and names the damage; plain loops over warcio and FastWARC stop at 500.
warcio also has no zstd, gives a cut record as a short one without an error, and rewrites non-ASCII headers.
"""
