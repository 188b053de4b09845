"""The user's folder, and what every command that works in it needs.

layout     where things live
files      files that appear whole or not at all
locks      who may work on what at the same time
times      the clock, and times as people type them
reporting  how a command reports its progress, warnings and result
"""
