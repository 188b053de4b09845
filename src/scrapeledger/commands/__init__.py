"""The commands that make or remove files. Each joins packages that do not know one another.

- `run`: the three stages in a row
- `fetch`: one source's crawl
- `source_pool`: a source's share of the workers
- `parse`, `reparse`: which runs get a batch
- `run_parser`: making one run's batch
- `shared_skus`: keeping apart the products that share a SKU
- `parse_log`: what is told of those runs
- `deploy`: what a new extractor version reads from the captures around its batch
- `source_batches`: the batches that a source has, and the runs that lack one
- `importing`: batches from an earlier scraper's snapshots
- `export`: copies of runs for other tools
- `mirror`: `deliver`, which keeps a copy in Postgres
- `prune`: removing old captures and batches
- `accept`: lifting the guards for what a source has on hold
- `void`: setting runs aside
- `init`: a first source file from one URL
- `learning`: `learn` and `mend`, which find rules
- `trial`: `try` and `extract`, which read one page and write nothing
"""
