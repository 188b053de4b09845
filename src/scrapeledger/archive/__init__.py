"""Runs as they are kept: WARC files of ours and of other tools. Only this package knows where a record lives.

model       captures, responses, pointers, runs and errors
storage     where archives are kept, and opening them: on disk, in a WACZ, in cold storage
runs        finding a source's runs, and opening one
reader      a capture's response, from its pointer
writer      a crawl's archive, written an exchange at a time
history     an archive for each version of a file in git
recovery    abandoned `.open` files: what they hold, and sealing them
revisits    unchanged and little changed pages: reading them, finding their originals, and losses
bodies      undoing chunking and compression in an HTTP body
check       reading every byte of a run, for `verify`
export      a run as one `.warc.gz` for other tools

own         what our archives add to WARC, and listing one from its index
foreign     finding the pages in another tool's archive
seek        one record, from its pointer
originals   whether a body is stored in full, as a delta or not at all
deltas      making a delta, and restoring the full record
run_file    appending records to a run's file, with its index and ending
warc/       the WARC format itself
"""
