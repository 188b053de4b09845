"""`status`: which sources need a look, why, and what to do.

status  the command, with the checks of a source's files and its last run
runs    a source's past runs, and when the next is overdue
items   the checks of its items in the store
trends  the checks for a sudden change in a rate, or in the number of rows
"""
