"""Comparing our prices with other shops': a sheet of their links, and which of their products are ours.

watchlist     a sheet of links, with a source for each shop in it
likeness      how alike two products are, and the search for the most alike
match         the commands `match` and `rivals`
matches_file  `matches.csv`, where the user confirms or rejects a match
"""
