"""Every question that is put to the store's private tables. The answers are Arrow tables or plain data.

changes    the log of every schema, as one list
feed       the rows of the delivery feed, and whether a cursor still fits this store
stamps     the stamps of the rows of the feed that the log has none for
cursor_files  reading and saving a cursor file around those rows
news       the rows of the feed that meet an alert's conditions, and those that it told wrongly
public_tables  digests and copies of the public tables, for a mirror
item       one item: its state, its events and its values at any time
items      the current list of one table
listings   the report's lists
timelines  counts over one source's items, for `status` and `report`
query      a person's own SQL
money_columns  which columns of its result are money
scopes     which tables a choice of sources comes to, and which fields people go by
"""
