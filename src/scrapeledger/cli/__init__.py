"""The command line. It parses arguments, calls `Workspace` and prints the result. No other package prints.

main            the entry point, where errors become exit codes
app, options    the list of commands, and the options that they share
start, learning, stages, queries, rivals, health, repair, upkeep, demo
                the commands, each with the code that prints its result
output, tables  writing rows in each format, and tables for people
workbook        files for Excel
chart           the plot in `history`
terminal        progress, notes and warnings on standard error

Arrow, rich and XlsxWriter are imported only where they are used, so that `--help` is quick.
"""
