"""Running what the docs say."""

import os
import re
import subprocess
from pathlib import Path

from support.command import SCRAPE_CLI

CHECKOUT = Path(__file__).parents[2]


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.S | re.M)


def section(page, title):
    return (CHECKOUT / page).read_text().partition(f"\n## {title}\n")[2].partition("\n## ")[0]


def run_shell(script, folder):
    """Gives all that the script prints. Any command that fails, in a pipe too, fails the test."""
    path = f"{Path(SCRAPE_CLI).parent}:{os.environ['PATH']}"
    command = ["bash", "-e", "-o", "pipefail", "-c", script]
    done = subprocess.run(command, cwd=folder, env=os.environ | {"PATH": path}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout
