"""`store.duckdb`: each item's current state and its changes. No other package knows its private tables.

ingest       taking in the batches that the store lacks
connection   opening the store beside other processes and threads
plan         which batch of each run counts, and the order of the runs
ingested     the batches that the store has taken in, and what came of each
troubles     what can be wrong with a run, and the words for it
identifiers  telling items apart by their titles and codes
neighbours   the comparison at a deploy, for `parse`
rivals       matched pairs, and the view of who undercuts us
judging      what a change means, beside the item's past and its site
losses       noticing a lost batch or base, and giving it up
cutoff       closing old history into a base, for `prune`
check        comparing the store with a replay, for `verify`
ledger       the private bookkeeping: timelines, schemas and commits
tables       the private tables of items and events
views        the public views over them
past         what the store said at an earlier time
apply/       turning batches into items and events
read/        answering questions
"""
