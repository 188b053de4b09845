"""`deliver`: a mirror of the store's items and changes in Postgres.

- `deliver`: what the mirror lacks, and the order of the work
- `tables`: the mirror's tables, and the SQL that makes and fills them
- `server`: connecting, waiting for another delivery, and explaining Postgres's errors
"""
