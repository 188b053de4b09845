"""One reader each for text, CSV, JSON, dates and gzip. They import nothing of ours, and raise ValueError."""
