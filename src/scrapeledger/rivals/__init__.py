"""Who undercuts us: a sheet of rivals' links, and which of their products are ours.

watchlist     a sheet of links, with a source for each shop in it
likeness      how alike two products are
search        each of our products' likeliest partners at another shop
match         the `match` command
matches_file  `matches.csv`, where a person answers
"""

__all__ = ["match", "matches_file", "watchlist"]
