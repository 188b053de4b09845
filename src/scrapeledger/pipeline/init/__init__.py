"""`init`: from one URL to a source file."""
