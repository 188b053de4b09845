"""`deliver`: a mirror of the store's items and changes in Postgres.

- `deliver`: what is due, and the order of the work
- `positions`: how far each source has come, as Postgres keeps it
- `tables`: the mirror's tables, and the SQL that makes and fills them
- `server`: connecting, waiting for another delivery, and Postgres's errors in our words
"""
