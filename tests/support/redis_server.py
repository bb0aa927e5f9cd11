"""A real Redis on loopback that a test can kill and start again."""

import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import redis

from fleet.store.server_binary import find_server


def until(condition, seconds=60, every=0.02):
    """Wait for a condition, and return its value."""
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, (
            f"{getattr(condition, '__name__', condition)} did not hold in {seconds} s"
        )
        time.sleep(every)
    return found


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class RedisServer:
    def __init__(self, folder: Path, *, fsync="no", options=()):
        """With any `fsync`, the append-only file survives a SIGKILL of the server."""
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.port = folder, free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.client = redis.Redis("127.0.0.1", self.port, protocol=2, retry=None)
        self._options = ["--appendonly", "yes", "--appendfsync", fsync, "--save", "", *options]
        self.start()

    def start(self):
        command = [find_server(print), "--port", str(self.port), "--bind", "127.0.0.1", "--dir", self.folder]
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen([*command, *self._options], stdout=log)
        until(self._answers)

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.client.close()

    def keys(self, pattern="*"):
        return sorted(key.decode() for key in self.client.scan_iter(pattern, count=10_000))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    def _answers(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()
        with suppress(redis.ConnectionError):
            return self.client.ping()
        return False
