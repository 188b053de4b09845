"""Git repositories whose commits have chosen dates."""

import json
import os
import subprocess

from support.folders import on_day


def prices(**by_key):
    return json.dumps({"items": [{"id": key, "price": price} for key, price in by_key.items()]}, indent=1)


class Repo:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()
        self.git("init", "--initial-branch=main")

    def git(self, *arguments, day=1, committed=None):
        dates = {"GIT_AUTHOR_DATE": on_day(day), "GIT_COMMITTER_DATE": on_day(committed or day)}
        env = {name: f"@{moment.timestamp():.0f} +0000" for name, moment in dates.items()}
        env |= {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
        command = ["git", "-c", "user.name=Scraper", "-c", "user.email=scraper@shop.example", *arguments]
        return subprocess.run(command, cwd=self.folder, env=env, check=True, capture_output=True, text=True).stdout

    def commit(self, day, content, path="feed.json", *, committed=None):
        """Gives the commit's hash. With no content, it deletes the file."""
        file = self.folder / path
        file.parent.mkdir(exist_ok=True)
        if content is None:
            file.unlink()
        else:
            file.write_bytes(content if isinstance(content, bytes) else content.encode())
        self.git("add", "--all")
        self.git("commit", "-m", "Latest", day=day, committed=committed)
        return self.git("rev-parse", "HEAD").strip()
