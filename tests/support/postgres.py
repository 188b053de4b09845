"""A PostgreSQL server of our own, on loopback, for the tests and the benchmark of `deliver`."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path


def find_programs():
    """The folder with `initdb`, which Debian keeps off the PATH. None if PostgreSQL is not installed."""
    initdb = max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=shutil.which("initdb"))
    return initdb and Path(initdb).parent


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listening:
        return listening.getsockname()[1]


@contextmanager
def running_server(*settings):
    """Gives its port. The superuser is `admin`, and nobody needs a password."""
    # PostgreSQL refuses to run as root.
    owner = "postgres" if os.geteuid() == 0 else None
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        if owner:
            shutil.chown(folder, owner)

        def run(program, *arguments):
            command = [find_programs() / program, "--pgdata=data", *arguments]
            subprocess.run(command, cwd=folder, user=owner, check=True, stdout=subprocess.DEVNULL)

        run("initdb", "--username=admin", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync")
        settings = ["listen_addresses=127.0.0.1", f"port={port}", "unix_socket_directories=", *settings]
        run("pg_ctl", "start", "--log=server.log", *(f"--options=--{setting}" for setting in settings))
        try:
            yield port
        finally:
            run("pg_ctl", "stop", "--mode=immediate")
