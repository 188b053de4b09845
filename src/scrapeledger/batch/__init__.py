"""Batches, packs and bases: the Parquet files between the captures and the store. No other package opens one.

columns      the columns of a batch
info         `Batch`, and what it says about itself
history      what a source has stored, and what of it is damaged or lost
files        reading, checking, naming and accepting one batch
void         the runs that a person has set aside
rows         reading batches' rows, as SQL or as Arrow
writer       writing a batch
packs        the files that hold many older batches each
packing      which batches go into which pack, and when
pack_writer  writing a pack, and proving it equal to its batches
container    what the file of a batch and that of a pack share
base         what stands in for the batches that were pruned
"""
