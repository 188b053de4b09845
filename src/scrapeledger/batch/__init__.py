"""Parquet files: what one extractor version read from one run."""
