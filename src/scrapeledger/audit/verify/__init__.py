"""`verify`: whether every file is still what was written, and the store is what the batches say."""
