"""`report`: one self-contained HTML page about a period.

gather   everything that it says, as data
lapses   its outages, and the runs that fell short
naming   what it calls an item, and where it links to
render   all that as HTML, through `templates/`
charts   the geometry of its charts
"""
