"""Telling people the news: `alerts.toml` applied to the delivery feed and to `status`.

notify    the command: what is due to each destination, sent and then remembered
state     what each alert has told each destination
spans     which runs are news, and which are history
digest    one message, in words that fit a phone
inert     text and links from pages that no service takes for markup
services  Apprise, kept quiet and on a time limit
"""

__all__ = ["notify"]
