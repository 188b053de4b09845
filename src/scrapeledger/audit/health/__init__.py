"""`status`: which sources need a look, why, and what to do."""
