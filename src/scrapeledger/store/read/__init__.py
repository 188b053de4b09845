"""The queries that read the store's private tables. They return Arrow tables or plain data.

selection      choosing tables, sources, fields and times
changes        the lists that `changes` and `items` print
feed, stamps   the delivery feed with its cursors, and where its rows came from
item           one item, and its values at any time
provenance     the row and the capture behind each of those values, for `trace`
news           the changes that meet an alert's conditions
sent_news      whether what an alert has sent is still true
listings       the lists in the report
counts         counts over one source's items, for `status`
public_tables  checksums and copies of the public tables, for `deliver`
query          the user's own SQL
"""
