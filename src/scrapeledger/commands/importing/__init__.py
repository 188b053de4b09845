"""`import`: batches from an earlier scraper's snapshots, or from a file's history in git.

- `importer`: the command, and one snapshot's batch
- `options`: which column fills which field, and where the times are
- `snapshots`: CSV, JSON and Parquet files, as chunks of cells
- `cells`: those cells, as typed columns
- `replacing`: how a corrected file takes the place of an earlier one
- `git_history`: `import --git`: which versions are new, and when each was seen
- `repository`: a file's versions and their bytes, from git
"""
