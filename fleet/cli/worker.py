"""`fleet worker`."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

from typer import Option

from fleet.cli.options import DEFAULT_SLOTS, SlotsOption
from fleet.core.jobs import NAME_RULE, is_name
from fleet.errors import Refused
from fleet.settings import Settings


def worker_command(slots: int, queues: Iterable[str]) -> list[str]:
    """With -P, a user's own module in the current folder cannot stand in for an installed one."""
    return [
        sys.executable,
        "-P",
        "-m",
        "fleet_tasks",
        f"--concurrency={slots}",
        f"--queues={','.join(queues)}",
    ]


def worker_environment(project: Path) -> dict[str, str]:
    # Each slot has a thread, and glibc would spread them over eight heaps for every core.
    return {"MALLOC_ARENA_MAX": "2", **os.environ, "FLEET_PROJECT": str(project)}


def worker(
    concurrency: SlotsOption = DEFAULT_SLOTS,
    queue: Annotated[
        list[str] | None, Option(help="A queue to serve, `default` if none is given. Repeatable.")
    ] = None,
    metrics_port: Annotated[
        int | None, Option(min=1, max=65535, help="Serve /metrics, /healthz and /readyz on this port.")
    ] = None,
) -> None:
    queues = [name.strip() for names in queue or ["default"] for name in names.split(",")]
    if bad := [name for name in queues if not is_name(name)]:
        raise Refused(f"{bad[0]!r} cannot name a queue. A name is {NAME_RULE}.")
    environment = worker_environment(Settings.from_environment().project)
    if metrics_port:
        environment["FLEET_METRICS_PORT"] = str(metrics_port)
    os.execve(sys.executable, worker_command(concurrency, queues), environment)
