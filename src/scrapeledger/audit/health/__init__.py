"""`status`: which sources need a look, why, and what to do.

status   each source at a glance, what is new for `run`, and the rules on files and the last run
runs     a source's past runs, and when the next is overdue
items    the rules on its items in the store
steps    the rules on rates that have stepped
falls    the rule on a sharp fall in rows
deploys  the rule on deploys that changed stored values
"""
