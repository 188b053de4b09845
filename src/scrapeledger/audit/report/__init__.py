"""`report`: one self-contained HTML page about a period.

gather   everything that it says, as data
render   that data as HTML, through `templates/`
charts   the geometry of its charts
"""
