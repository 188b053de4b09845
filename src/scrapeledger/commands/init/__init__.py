"""`init`: a first source file from one URL.

- `new_source`: the command
- `proposal`: the few pages that it fetches, and the source file in the making
- `pages`, `feeds`: a proposal for HTML or a sitemap, and one for JSON, CSV or XML
- `cards`: the repeated elements of a list page
"""
