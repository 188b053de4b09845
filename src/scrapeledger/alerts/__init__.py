"""Alerts: sending the changes and warnings that `alerts.toml` asks for.

notify    the command, which works out what is due to each destination and sends it
state     what each alert has sent to each destination
fresh     which runs and which undercuts are still news to an alert
message   the text of one message
inert     making text from pages safe to send
services  sending through Apprise

The conditions, such as `drop`, are queries on the store, and are in `store/read/news.py`.
"""
