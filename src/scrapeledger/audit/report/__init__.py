"""`report`: one self-contained HTML page about a period.

gather  collects all that the page says, as data
gaps    finds the outages and bad runs in the period
render  turns the data into HTML, through `templates/`
charts  works out the lines of the charts
"""
