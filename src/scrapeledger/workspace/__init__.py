"""The user's folder: source files, schemas, paths, locks and atomic writes."""
