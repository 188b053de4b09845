"""`import`: making batches from an earlier scraper's snapshot files, or from a file's history in git.

`importer` is the command for files, and `git_history` the one for `--git`.
"""
