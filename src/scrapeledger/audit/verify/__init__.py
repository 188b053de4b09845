"""`verify`: whether every file is still what was written, and the store is what the batches say.

verify    all the checks, a source at a time, and those of the store
batches   the checks of batches and bases
captures  the checks of archives, and of the rows' pointers into them
findings  the result
"""
