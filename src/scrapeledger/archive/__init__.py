"""Runs as they are kept: WARC files of ours and of other tools. Only this package knows where a record lives.

model       captures, responses, pointers, runs and errors
storage     where archives are kept, and opening them: on disk, in a WACZ, in cold storage
runs        finding a source's runs, and opening one
reader      a capture's response, from its pointer
writer      a crawl's archive, written an exchange at a time; one for each version of a file in git
revisits    unchanged pages: writing them, finding their originals, reading them, and losses
bodies      undoing chunking and compression in an HTTP body
check       reading every byte of a run, for `verify`
export      a run as one `.warc.gz` for other tools

own         what our archives add to WARC, and listing one from its index
foreign     finding the pages in another tool's archive
seek        one record, from its pointer
recovery    what an abandoned `.open` file holds
dictionary  a zstd dictionary made of a run's first pages
warc/       the WARC format itself
"""

__all__ = ["bodies", "check", "export", "model", "reader", "revisits", "runs", "storage", "writer"]
