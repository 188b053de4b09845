"""nginx on loopback, and a source that crawls it."""

import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

CONCURRENCY = 16
"""Scrapy's default."""

_CONFIG = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {{}}
http {{
    access_log off; sendfile on; keepalive_requests 1000000; default_type "text/html; charset=utf-8";
    client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp; uwsgi_temp_path temp; scgi_temp_path temp;
    server {{ listen 127.0.0.1:{port}; root site; {locations} }}
}}
"""

# Loopback is not to be reached through a proxy.
os.environ["no_proxy"] = "127.0.0.1"


@contextmanager
def nginx(folder: Path, locations: str = "") -> Iterator[str]:
    """Serves `folder`/site, and gives its URL."""
    program = shutil.which("nginx") or shutil.which("/usr/sbin/nginx") or sys.exit("This benchmark needs nginx.")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    (folder / "site").mkdir(parents=True, exist_ok=True)
    (folder / "site/robots.txt").write_text("User-agent: *\nDisallow: /checkout\n")
    (folder / "nginx.conf").write_text(_CONFIG.format(port=port, locations=locations))
    with subprocess.Popen([program, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]) as server:
        try:
            while not (folder / "nginx.pid").exists():
                if server.poll() is not None:
                    sys.exit("nginx did not start.")
                time.sleep(0.02)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.terminate()


def publish(folder: Path, pages: list[bytes], count: int) -> list[str]:
    """Puts `count` pages on the site, going round `pages` if need be, and gives their paths."""
    (folder / "site").mkdir(parents=True, exist_ok=True)
    for number in range(count):
        path = folder / f"site/{number}"
        path.unlink(missing_ok=True)
        if number < len(pages):
            path.write_bytes(pages[number])
        else:
            path.hardlink_to(path.with_name(str(number % len(pages))))
    return [f"/{number}" for number in range(count)]


def write_source(workspace: Path, urls: list[str], extract: str = "") -> Path:
    """The source `shop`. Gives its list of URLs."""
    (workspace / "sources").mkdir(parents=True, exist_ok=True)
    fetch = f'[fetch]\nurls_file = "urls.txt"\ndelay = 0\nconcurrency = {CONCURRENCY}\nconditional = true\n'
    (workspace / "sources/shop.toml").write_text(f'schema = "product"\n{fetch}{extract}')
    (workspace / "sources/urls.txt").write_text("\n".join(urls))
    return workspace / "sources/urls.txt"


def wget_command(urls_file: Path, warc: Path) -> list[object]:
    """`warc` is a path without its suffix, .warc.gz."""
    return ["wget", "--no-config", "--no-proxy", "-q", "-O", os.devnull, "-i", urls_file, f"--warc-file={warc}"]
