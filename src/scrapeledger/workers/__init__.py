"""Processes that read pages, so that a page or an extractor that hangs or crashes costs one task and no more.

pool     The local workers, as their parent sees them.
process  The inside of a worker, and its limits on time and memory.
cluster  Choosing between local workers and a Dask cluster, and running tasks on one.
"""
