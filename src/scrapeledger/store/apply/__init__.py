"""Turning batches into items and events. Start with `rules`, which says how an observation becomes a change.

The rules are plain Python, and each stands once:

run_order     the order in which a run meets the rules
identity      which item a row is about
redirects     which keys a permanent redirect leads from and to
guards        holding back a field that many items lose at once, or whose numbers all jump
rules         how an observation becomes a change
absence       misses, and the delisting that they lead to
records       the items, rows, runs and events that all of these work on

The rest carries data to them and back:

update        one commit to one timeline: in place, or by a replay
replay        applying many run groups in scratch tables
checkpoints   saved items from which a replay can start
working_set   choosing the rows and items that the rules must look at
item_table    reading and writing those
readings      finding how other versions read a page
log           adding events to the log, and retracting those that a replay no longer gives
"""
