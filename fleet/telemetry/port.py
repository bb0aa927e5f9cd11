"""A worker's metrics port: /metrics, /healthz and /readyz, served from threads so that a stuck loop can be seen."""

import socket
import socketserver
import threading
from collections.abc import Callable, Mapping, Sequence
from http.server import BaseHTTPRequestHandler
from typing import Any

from prometheus_client import CollectorRegistry
from prometheus_client.exposition import choose_encoder

from fleet.errors import Refused

Check = Callable[[], Sequence[str]]  # gives what is wrong


class MetricsPort(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = 64

    def __init__(
        self, host: str, port: int, registry: CollectorRegistry, checks: Mapping[str, Check]
    ) -> None:
        self.registry, self.checks = registry, checks
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            super().__init__((host, port), _Handler)
        except (OSError, OverflowError) as error:
            cause = getattr(error, "strerror", None) or error
            raise Refused(
                f"Cannot serve metrics on {host}:{port}: {cause}. Give each worker a --metrics-port of its own, "
                "and set FLEET_METRICS_HOST to an address of this machine."
            ) from None
        threading.Thread(target=self.serve_forever, args=(0.2,), name="fleet-metrics", daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A scraper that hangs up is not worth a traceback."""


class _Handler(BaseHTTPRequestHandler):
    server: MetricsPort
    timeout = 10

    def do_GET(self) -> None:
        path = self.path.partition("?")[0]
        if path == "/metrics":
            encode, content_type = choose_encoder(self.headers.get("Accept", ""))
            self._answer(200, encode(self.server.registry), content_type)
        elif check := self.server.checks.get(path):
            problems = check()
            self._answer(503 if problems else 200, "\n".join([*(problems or ["ok"]), ""]).encode())
        else:
            self._answer(404, b"This port serves /metrics, /healthz and /readyz.\n")

    def log_message(self, format: str, *args: Any) -> None:
        """Probes would fill the log."""

    def _answer(self, status: int, body: bytes, content_type: str = "text/plain; charset=utf-8") -> None:
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
