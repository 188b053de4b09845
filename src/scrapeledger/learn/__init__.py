"""The learner, which finds ordinary rules from pages and the values that are known to be on them. It does no I/O.

The values come from a person (`examples`) or from the last run in which a rule worked (`mending`, with `history`).
`search` finds a field's rules among the `candidates`, and `lists`, `keys` and `links` find the other kinds of rule.
Each candidate has a cost: the less likely it is to last, the more it costs.
"""
