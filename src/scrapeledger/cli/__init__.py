"""Commands, exit codes, progress and tables: the only code that prints."""
