"""`compare-versions`: what two extractor versions read differently from the same captures.

compare      the command: it finds the rows that differ, and adds them up
versions     which two versions are meant, and how their settings differ
pairs        the two readings of each run, or why there are not two
comparison   the result, as data and in sentences
"""
