"""`init`, which writes a first source file from one page.

It makes proposals in turn (`examples`, `templates`, `feeds` or `pages`), runs each on a sample of the site (`checks`),
and writes the first that passes (`new_source`).
"""
