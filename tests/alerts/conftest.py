import json

import pytest

from scrapeledger import Workspace

from support.folders import write
from support.site import Answer


class Hooks:
    """A workspace whose alerts go to webhooks on loopback."""

    def __init__(self, workspace, site):
        (workspace.root / "sources").mkdir()
        write(workspace, "sources/shop.toml", "")
        self.layout, self.site, self.api = workspace, site, Workspace(workspace.root)
        self.down, self.taken = set(), []

    def url(self, name="hook"):
        def take(visit):
            if name in self.down:
                return Answer(status=500)
            message = json.loads(visit.body)
            self.taken.append((name, f"{message['title']}\n{message['message']}"))
            return "ok"

        self.site.routes[f"/{name}"] = take
        return f"json://127.0.0.1:{self.site.server_port}/{name}"

    def watch(self, conditions, *, name="a", to=("hook",)):
        write(self.layout, "alerts.toml", f"[{name}]\nto = {json.dumps([self.url(each) for each in to])}\n{conditions}")
        return self.notify()

    def notify(self):
        """What each webhook took, by its name."""
        self.taken.clear()
        self.result = self.api.notify()
        assert len(dict(self.taken)) == len(self.taken)
        return dict(self.taken)

    def lines(self):
        return [line[2:] for line in self.notify().get("hook", "").splitlines() if line.startswith("• ")]


@pytest.fixture
def hooks(workspace, site):
    return Hooks(workspace, site)
