"""`compare-versions`: what two extractor versions read differently from the same captures."""
