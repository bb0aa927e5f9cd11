"""A real Postgres with its default settings, on loopback, in a folder that goes when it stops."""

import os
import pwd
import secrets
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

from tests.support.programs import program
from tests.support.redis_server import free_port, until


@dataclass(frozen=True)
class Postgres:
    programs: Path
    url: str
    pid: int

    def ask(self, query: str) -> str:
        command = [self.programs / "psql", "--no-psqlrc", "--no-align", "--tuples-only", "-c", query]
        return subprocess.check_output([*command, self.url], text=True).strip()

    def describe(self) -> str:
        settings = (f"{name}={self.ask(f'SHOW {name}')}" for name in ("fsync", "synchronous_commit"))
        return f"Postgres {self.ask('SHOW server_version').split()[0]}, {', '.join(settings)}"


@contextmanager
def running_postgres() -> Iterator[Postgres]:
    with tempfile.TemporaryDirectory(prefix="fleet-postgres-") as name:
        folder, port, password = Path(name), str(free_port()), secrets.token_hex()
        owner: dict[str, Any] = {}
        cache = {}
        if os.geteuid() == 0:
            # Postgres refuses to run as root, and no other user can read root's cache of programs.
            nobody = pwd.getpwnam("nobody")
            os.chown(folder, nobody.pw_uid, nobody.pw_gid)
            owner = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            cache = {"XDG_CACHE_HOME": name}
        with mock.patch.dict(os.environ, cache):
            programs = Path(program("postgres", "postgresql")).resolve().parent

        (folder / "password").write_text(password)
        create = [programs / "initdb", "-D", "data", "-U", "postgres", "-E", "UTF8", "--locale", "C"]
        create += ["--auth", "scram-sha-256", "--pwfile", "password"]
        subprocess.run(create, cwd=folder, stdout=subprocess.DEVNULL, check=True, **owner)
        serve = [programs / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", port, "-k", ""]
        with (folder / "log").open("wb") as log:
            server = subprocess.Popen(serve, cwd=folder, stdout=log, stderr=log, **owner)

        def is_ready() -> bool:
            assert server.poll() is None, (folder / "log").read_text()
            return subprocess.call([programs / "pg_isready", "-q", "-h", "127.0.0.1", "-p", port]) == 0

        try:
            until(is_ready, every=0.1)
            yield Postgres(
                programs, f"postgresql://postgres:{password}@127.0.0.1:{port}/postgres", server.pid
            )
        finally:
            server.send_signal(signal.SIGQUIT)  # at once, and its children with it
            server.wait()
