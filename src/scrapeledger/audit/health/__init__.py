"""`status`: which sources need a look, why, and what to do.

status   each source at a glance, and the rules on its files and its last run
runs     a source's past runs, and when the next is overdue
items    the rules on its items in the store
steps    the rules on rates that have stepped
"""
